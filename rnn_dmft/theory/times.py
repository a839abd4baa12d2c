"""When things happen during learning: the end of chaos, and the crossing of any level."""

from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ..checks import MOMENT, NON_NEGATIVE, as_scalar
from ..model.model import Model, as_model
from ..model.targets.base import Target
from ..numerics.arrays import concrete, full_precision, norm
from ..results import Columns, Result
from ..status import Status
from .climb import check_covered, slow_critical_time
from .driver import attempt, compiled, masked, precise
from .threshold import Level, Threshold, critical_field, ratio, threshold
from .two_time.capacity import with_enough_history
from .two_time.crossing import Found, Goal, search
from .two_time.solver import State, TwoTimeSolver

Method = Literal["two_time", "quasi_static"]


class Transition(Result):
    """The end of chaos.

    Attributes:
        feedback: ŷ_c.
        time: t_c. If it is `inf`, the status is "never" or "not_by_t_max".
    """

    feedback: Array
    time: Array
    status: Status

    def columns(self) -> Columns:
        return {"critical_feedback": ((), self.feedback), "critical_time": ((), self.time)}

    def _summary(self) -> dict[str, object]:
        return {"feedback": self.feedback, "time": self.time}


def transition(
    model: Model,
    t_max: ArrayLike | None = None,
    method: Method = "two_time",
    throw: bool = True,
    *,
    tolerance: float | None = None,
    history: int | None = None,
) -> Transition:
    """ŷ_c and t_c, with a verdict. The arguments are those of `critical_time`."""
    as_model(model).constant_target("the critical time")
    deadline = _as_deadline(t_max)
    if method == "quasi_static":
        check_covered(model)
        return attempt(lambda model: _slow_transition(model, deadline), model, throw)
    if method != "two_time":
        raise ValueError(f'method must be "two_time" or "quasi_static", got {method!r}')
    return with_enough_history(
        partial(_transition, deadline=deadline), model, None, tolerance, history, False, throw
    )


def critical_time(
    model: Model,
    t_max: ArrayLike | None = None,
    method: Method = "two_time",
    throw: bool = True,
    *,
    tolerance: float | None = None,
    history: int | None = None,
) -> Array:
    """t_c, the time at which |ŷ| rises through ŷ_c for good and chaos ends.

    It is 229.9313 for gain 1.3, rate 0.01 and target 1. It is 0 for a network that is not
    chaotic, and `inf` if chaos never ends, or not by `t_max`.

    Args:
        model: a model with a constant target.
        t_max: the latest time of interest. Weight decay or a learning stop needs one, and then
            "for good" means until `t_max`.
        method: "two_time" is exact. "quasi_static" is the slow-learning approximation.
        throw, tolerance, history: as in `solve`. The error of t_c is within 10 tolerances.
    """
    return transition(model, t_max, method, throw, tolerance=tolerance, history=history).time


def crossing_time(
    model: Model,
    level: ArrayLike,
    t_max: ArrayLike | None = None,
    throw: bool = True,
    *,
    tolerance: float | None = None,
    history: int | None = None,
) -> Array:
    """The first time at which |ŷ| reaches `level`, or `inf`: the time to learn.

    A moving target, weight decay or a learning stop needs `t_max`. The other arguments are as in
    `solve`.
    """
    return crossing(model, level, t_max, throw, tolerance=tolerance, history=history).time


def crossing(
    model: Model,
    level: ArrayLike,
    t_max: ArrayLike | None = None,
    throw: bool = True,
    *,
    tolerance: float | None = None,
    history: int | None = None,
) -> Found:
    """`crossing_time` with its status."""
    level, deadline = as_scalar("level", level, NON_NEGATIVE), _as_deadline(t_max)
    known = None if t_max is None else concrete(deadline)
    duration = float(known) if known is not None and known < jnp.inf else None
    core = partial(_crossing, level=level, deadline=deadline)
    return with_enough_history(core, model, duration, tolerance, history, False, throw)


def _as_deadline(t_max: ArrayLike | None) -> Array:
    return as_scalar("t_max", jnp.inf if t_max is None else t_max, MOMENT)


def _goal(model: Model, edge: Threshold, level: Array, deadline: Array) -> tuple[Goal, Array]:
    """What to watch for, and whether the output is known to head for the target."""
    heads_for_target = (model.weight_decay == 0) & model.is_learning(
        jnp.array(jnp.finfo(level.dtype).max)
    )
    heads_for_target &= not isinstance(model.target, Target)
    patience = model.time_constant * (10 + 6 / jnp.maximum(jnp.abs(edge.excess), 1e-7))
    # Otherwise nothing can be said early, and the search runs to the deadline.
    horizon = jnp.where(heads_for_target, jnp.inf, deadline)
    patience = jnp.where(heads_for_target, patience, jnp.inf)
    return Goal(level, horizon, deadline, patience), heads_for_target


def _verdict(
    inputs: Any, found: Found, deadline: Array, at_once: Array, never: Array, status: Status
) -> Found:
    """A search's result, together with the cases that needed no search."""
    time = jnp.where(at_once, 0, jnp.where(never, jnp.inf, found.time))
    status = Status.first(invalid=~MOMENT.holds(deadline)).then(status)
    missing = time == jnp.inf
    reason = Status.first(never=missing & (never | (deadline == jnp.inf)), not_by_t_max=missing)
    status = status.then(found.status).then(reason)
    return Found(masked(status, time, inputs), status)


def _obvious(model: Model, edge: Threshold, variance: Array) -> tuple[Level, Array, Array]:
    """ŷ_c, whether t_c is 0, and whether nothing can ever be learned or fed back."""
    field, status = critical_field(model, edge)
    feedback = ratio(field, model.feedback_scale)
    never = (feedback == jnp.inf) | _is_idle(model, variance)
    return Level(feedback, status), feedback == 0, never


def _is_idle(model: Model, variance: Array) -> Array:
    """Whether the output stays 0 for ever, from a start of this variance."""
    idle = (model.learning_rate == 0) | ((variance == 0) & (model.activation(jnp.zeros(())) == 0))
    return idle if isinstance(model.target, Target) else idle | jnp.all(model.target == 0)


@jax.jit
@full_precision
def _transition(solver: TwoTimeSolver, state: State, deadline: Array) -> Transition:
    model, variance = solver.model, state.history.variance[-1, -1]
    edge = threshold(model)
    (feedback, known), at_once, never = _obvious(model, edge, variance)
    goal, heads_for_target = _goal(model, edge, feedback, deadline)
    never |= heads_for_target & (norm(model.constant_target("t_c")) <= feedback)
    needed = ~at_once & ~never
    status = Status.first(
        invalid=state.status == "invalid",
        needs_t_max=needed & ~heads_for_target & (deadline == jnp.inf),
    ).then(known)
    found = search(solver, state, goal, needed & status.ok, lasting=True)
    found = _verdict((model, variance), found, deadline, at_once, never, status)
    return Transition(masked(known, feedback, model), *found)


@compiled
def _slow_transition(model: Model, deadline: Array) -> Transition:
    model = precise(model)
    edge = threshold(model)
    start = edge.variance if model.initial_variance is None else model.initial_variance
    (feedback, known), at_once, never = _obvious(model, edge, start)
    never |= norm(model.constant_target("t_c")) <= feedback
    time, status = slow_critical_time(model, edge, ~at_once & ~never)
    found = Found(jnp.where(time <= deadline, time, jnp.inf), status)
    found = _verdict(model, found, deadline, at_once, never, known)
    return Transition(masked(known, feedback, model), *found)


@jax.jit
@full_precision
def _crossing(solver: TwoTimeSolver, state: State, level: Array, deadline: Array) -> Found:
    model, variance = solver.model, state.history.variance[-1, -1]
    goal, heads_for_target = _goal(model, threshold(model), level, deadline)
    at_once, never = level == 0, _is_idle(model, variance)
    needed = ~at_once & ~never
    status = Status.first(
        invalid=(state.status == "invalid") | ~NON_NEGATIVE.holds(level),
        needs_t_max=needed & ~heads_for_target & (deadline == jnp.inf),
    )
    goal = goal._replace(horizon=deadline)
    found = search(solver, state, goal, needed & status.ok & (deadline > 0), lasting=False)
    return _verdict((model, variance, level), found, deadline, at_once, never, status)
