"""When things happen during learning: the end of chaos, and the crossing of any level."""

from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ..checks import MOMENT, NON_NEGATIVE, as_scalar
from ..model.model import Model, as_model
from ..model.targets.base import Target
from ..model.terms.base import Moment
from ..numerics.arrays import concrete, is_double, norm, ratio, select, working_dtype
from ..numerics.collocation import lagrange, radau
from ..numerics.compiling import compiled
from ..numerics.jets import Jet, differentiated, stage
from ..numerics.roots import bracketed_root
from ..results import Columns, Result
from ..status import Status
from .bulk import Bulk, static_coverage
from .climb import slow_coverage, slow_critical_time
from .driver import Answer, attempt, masked
from .resolution import Resolution
from .threshold import Threshold, critical_field, threshold
from .two_time.capacity import sized
from .two_time.event import CELLS, Crossing, Event, Watch
from .two_time.march import find_edge, march, usual_parameters
from .two_time.saveat import AtCrossing, Rise
from .two_time.solver import TwoTimeSolver
from .two_time.step import rule_coverage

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
    deadline = _as_deadline(t_max)
    if method == "quasi_static":
        return attempt(_slow_transition, model, throw, deadline, covered=slow_coverage)
    if method != "two_time":
        raise ValueError(f'method must be "two_time" or "quasi_static", got {method!r}')
    solver = sized(TwoTimeSolver(as_model(model), tolerance, history), None)
    return Transition(*_checked_search(solver, None, deadline, throw))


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
        t_max: the latest time of interest. Weight decay, a schedule or a learning stop needs one,
            and then "for good" means until `t_max`.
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

    A moving signal, weight decay or a learning stop needs `t_max`. The other arguments are as in
    `solve`.
    """
    level, deadline = as_scalar("level", level, NON_NEGATIVE), _as_deadline(t_max)
    known = concrete(deadline)
    duration = float(known) if known is not None and known < np.inf else None
    solver = sized(TwoTimeSolver(model, tolerance, history), duration)
    return _checked_search(solver, level, deadline, throw)[1]


def _as_deadline(t_max: ArrayLike | None) -> Any:
    return np.array(np.inf, working_dtype()) if t_max is None else as_scalar("t_max", t_max, MOMENT)


class Plan(NamedTuple):
    """What is known before a search: its level, whether the time is 0 or `inf`, and any refusal."""

    level: Answer
    at_once: Array
    never: Array
    status: Status


def _checked_search(
    solver: TwoTimeSolver, level: Array | None, deadline: Array, throw: bool
) -> tuple[Array, Array, Status]:
    """The level, its time and the verdict. With no level, ŷ_c and its lasting crossing."""
    found, (time, status), reached = differentiated(
        _search, (solver, level, deadline), usual_parameters
    )
    status.check(throw, reached)
    return found, time, status


def _search(inputs: Jet) -> Jet:
    solver, level, deadline = inputs[0], inputs[1], inputs[2]
    edge = find_edge(solver)
    planned = _plan_search(solver, edge, level, deadline)
    saveat = solver.rearranged(lambda _: AtCrossing())
    solver, progress = march(solver, saveat, planned.value[1], edge)
    state = progress.state
    ending = progress.watch, state.status, state.history.edges
    return _conclude(solver, planned, deadline, progress.record, ending)


def _plan(model: Model, bulk: Bulk, edge: Threshold, level: Array | None, deadline: Array) -> Plan:
    if model.initial_variance is None:
        idle = edge.at_rest
    else:
        idle = (model.initial_variance == 0) & (model.activation(jnp.zeros(())) == 0)
    idle &= ~_is_driven(model)
    idle |= (model.learning_rate == 0) | (_target_size(model) == 0)
    status = Status.first(invalid=~(model.valid() & MOMENT.holds(deadline)))
    if level is not None:
        status = Status.first(invalid=~NON_NEGATIVE.holds(level)).then(status)
        return Plan(Answer(level, status), level == 0, idle, status)
    field, known = critical_field(bulk, edge)
    level, known = ratio(field, model.feedback_scale), static_coverage(model).then(known)
    never = idle | (level == jnp.inf) | (_heads_for_target(model) & (_target_size(model) <= level))
    timeless = {
        "a_nonconstant_target": isinstance(model.target, Target),
        "teacher_forcing": model.teacher_forcing is not None,
    }
    moving = static_coverage(model, **timeless)
    return Plan(Answer(level, known), level == 0, never, status.then(moving).then(known))


def _target_size(model: Model) -> Array:
    """|ŷ*|, or `inf` for a moving target."""
    moving = isinstance(model.target, Target)
    return jnp.array(jnp.inf, float) if moving else norm(jnp.atleast_1d(model.target))  # pyright: ignore


def _is_driven(model: Model) -> Array:
    """Whether anything but the network's own activity may ever stir it."""
    if not all(term.is_static for term in model.all_terms):
        return jnp.array(True)
    target = model.signal.at(0.0)
    fields = model.field(Moment(jnp.zeros(()), 0 * target, target))
    unforced = model.teacher_forcing is None or not isinstance(model.target, Target)
    biased = model.has_mean and model.activation(model.bias_at(0)) != 0
    noisy = model.noise is not None and model.noise > 0
    return jnp.any(fields != 0) | biased | noisy | (not unforced)


def _heads_for_target(model: Model) -> Array:
    if model.is_moving or not all(term.is_static for term in model.all_terms):
        return jnp.array(False)
    return (model.weight_decay == 0) & (model.pace(jnp.array(jnp.finfo(working_dtype()).max)) > 0)


@stage
def _plan_search(
    solver: TwoTimeSolver, edge: Threshold, level: Array | None, deadline: Array
) -> tuple[Plan, Event]:
    model, lasting = solver.model, level is None
    plan, heads_for_target = (
        _plan(model, solver.bulk, edge, level, deadline),
        _heads_for_target(model),
    )
    needed = ~plan.at_once & ~plan.never
    endless = Status.first(needs_t_max=needed & ~heads_for_target & (deadline == jnp.inf))
    plan = plan._replace(status=rule_coverage(model).then(plan.status).then(endless))
    # Unless the output heads for its target nothing can be said early, so the search runs on.
    patience = model.time_constant * (10 + 6 / jnp.maximum(jnp.abs(edge.excess), 1e-7))
    horizon = jnp.where(heads_for_target & lasting, jnp.inf, deadline)
    # A mean rate is a static part of C, which the readout goes on learning from.
    odd = jnp.all(model.activation.mean(jnp.array([0.01, 1.0, 100.0])) == 0)
    odd &= model.bias_at(0) == 0
    crossing = Crossing(
        level=plan.level.value,
        deadline=deadline,
        patience=jnp.where(heads_for_target, patience, jnp.inf),
        target=_target_size(model),
        lasting=jnp.array(lasting),
        silent=(model.activation(jnp.zeros(())) == 0) & ~_is_driven(model),
        forgetful=odd & (model.feedback_scale == 0) & jnp.all(model.field_at_rest() == 0),
        calm=(edge.excess <= 0) & ~_is_driven(model),
    )
    return plan, lax.stop_gradient(Event(jnp.where(needed & plan.status.ok, horizon, 0), crossing))


@stage
def _conclude(
    solver: TwoTimeSolver,
    planned: tuple[Plan, Event],
    deadline: Array,
    rise: Rise,
    ending: tuple[Watch, Status, Array],
) -> tuple[Array, Answer, Array]:
    (plan, event), (watch, status, edges) = planned, ending
    level = jnp.where(watch.found, plan.level.value, 0)

    def shortfall(position: Array) -> Array:
        return norm(lagrange(radau(solver.nodes).closed, position) @ rise.output) - level

    position = bracketed_root(shortfall, watch.cell, watch.cell + 1 / CELLS)
    time = rise.start + (rise.end - rise.start) * position
    steepness = jax.grad(shortfall)(position) * time / (rise.end - rise.start)  # t d|ŷ|/dt
    flat = steepness < (3 if is_double() else 10) * solver.tolerance * level
    # An output that only approaches its target can pass it by its own error.
    found = watch.found & (time <= deadline) & ~(flat & (level >= _target_size(solver.model)))
    status = status.then(Status.first(ill_conditioned=found & flat))
    searched = Answer(
        jnp.where(found, time, jnp.inf), select(event.horizon > 0, status, Status.first())
    )
    return *_answers(solver.model, plan, searched, deadline), lax.stop_gradient(edges[-1])


def _answers(model: Model, plan: Plan, searched: Answer, deadline: Array) -> tuple[Array, Answer]:
    """The level and the time, from a search or from the cases that needed none."""
    time = jnp.where(plan.at_once, 0, jnp.where(plan.never, jnp.inf, searched.value))
    missing = time == jnp.inf
    reason = Status.first(
        never=missing & (plan.never | (deadline == jnp.inf)), not_by_t_max=missing
    )
    status, (level, known) = plan.status.then(searched.status).then(reason), plan.level
    inputs = model, jnp.where(level < jnp.inf, level, 0)
    return masked(known, level, model), Answer(masked(status, time, inputs), status)


@partial(compiled, quick=False, static_argnums=1)
def _slow_transition(model: Model, resolution: Resolution, deadline: Array) -> Transition:
    bulk = Bulk.plain(model, resolution)
    edge = threshold(bulk)
    plan = _plan(model, bulk, edge, None, deadline)
    plan = plan._replace(status=slow_coverage(model).then(plan.status))
    time, status = slow_critical_time(model, resolution, edge, ~plan.at_once & ~plan.never)
    searched = Answer(jnp.where(time <= deadline, time, jnp.inf), status)
    level, answer = _answers(model, plan, searched, deadline)
    return Transition(level, *answer)
