"""Solve function(model) = value for one parameter."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ..checks import FINITE, POSITIVE, as_count, as_scalar
from ..model.model import Model, as_model, in_working_precision
from ..numerics.arrays import select
from ..numerics.compiling import compiled, is_plain, repeat
from ..numerics.roots import implicit
from ..results import Columns, Result
from ..status import Status
from ..theory.driver import masked
from ..theory.resolution import default_tolerance
from .calls import Varied, changed, is_transformed
from .guarded_newton import GuardedNewton, Search
from .objective import Objective, slope_of
from .selection import as_limits, parameter_name


class Root(Result):
    """What `find` found.

    Attributes:
        model: the model with the parameter set.
        parameter: its value.
        solves: how often the function and its derivative were evaluated.
    """

    model: Model
    name: str = eqx.field(static=True)
    parameter: Array
    solves: Array
    status: Status

    def columns(self) -> Columns:
        return {self.name: ((), self.parameter)}

    def _summary(self) -> dict[str, object]:
        return {self.name: self.parameter, "solves": self.solves}


def find(
    function: Callable[[Model], Any],
    model: Model,
    name: str,
    value: ArrayLike = 0.0,
    *,
    bracket: tuple[ArrayLike, ArrayLike] | None = None,
    tolerance: float | None = None,
    max_steps: int = 64,
    throw: bool = True,
) -> Root:
    """The value of the parameter `name` at which `function(model)` equals `value`.

        rd.find(rd.critical_time, model, "learning_rate", value=500.0).model

    The search starts from the model's own value. Derivatives of the result are implicit, so
    they cost one more evaluation however long the search was.

    Args:
        function: takes a model to a number. It may be `inf` or NaN in places.
        name: a scalar parameter, such as "gain" or "target.period".
        bracket: limits for the parameter. By default its whole valid range.
        tolerance: of the parameter, relative. By default 1e-6 in float64 and 1e-4 in float32.
        max_steps: the most evaluations to spend.
        throw: raise on failure. Otherwise, and under `jit` or `vmap`, give NaN and the status
            "no_solution", "jump", or the reason for which the function itself failed.
    """
    model = in_working_precision(as_model(model))
    name = parameter_name(model, name)
    if shape := model.parameters()[name].shape:
        raise ValueError(f"find needs a scalar parameter, and {name} has shape {shape}; use rd.fit")
    tolerance = default_tolerance() if tolerance is None else tolerance
    low, high = as_limits("bracket", bracket, model.ranges()[name], (0,))
    solver = GuardedNewton(
        low=low,
        high=high,
        value=as_scalar("value", value, FINITE),
        rtol=as_scalar("tolerance", tolerance, POSITIVE),
    )
    objective, limit = (
        Objective("function", function, model, [name]),
        as_count("max_steps", max_steps),
    )
    if is_transformed():
        root = _find_traced(
            Varied(objective.call, model, objective.examples), model, name, solver, limit
        )
    else:
        root = _find_plainly(objective, model, name, solver, limit)
    root.status.check(throw)
    return root


_step = compiled(GuardedNewton.step)


def _search(evaluate: Callable, solver: GuardedNewton, start: Any, limit: int) -> Search:
    """`evaluate` takes the parameter to the function's value, slope and status code."""

    def step(search: Search) -> Search:
        search = _step(solver, search, *evaluate(search.trial))
        return jax.device_get(search) if is_plain(search) else search

    def going(search: Search) -> Any:
        return ~(search.converged | search.exhausted) & (search.solves < limit)

    return repeat(going, step, solver.init(start))


def _find_plainly(
    objective: Objective, model: Model, name: str, solver: GuardedNewton, limit: int
) -> Root:
    start = np.clip(np.asarray(model.parameters()[name]), solver.low, solver.high)
    search = _search(lambda x: objective.with_slope({name: x}), solver, start, limit)
    if int(search.verdict) == 0:
        model = model.replace(**{name: search.trial})
    else:
        model = changed(model, {name: np.nan * start})[0]
    solves, verdict = jax.device_put((search.solves, search.verdict))
    return Root(model, name, model.parameters()[name], solves, Status(verdict))


@eqx.filter_jit
def _find_traced(
    function: Varied, model: Model, name: str, solver: GuardedNewton, limit: int
) -> Root:
    start = jnp.clip(model.parameters()[name], solver.low, solver.high)
    fixed_solver, fixed_start, fixed = jax.lax.stop_gradient((solver, start, function))

    def evaluate(parameter: Array) -> tuple[Array, Array, Array]:
        value, slope, heard = slope_of(fixed, {name: parameter})
        return value, slope, heard.status(jnp.isnan(value), jnp.isinf(value))

    search = _search(evaluate, fixed_solver, fixed_start, limit)
    valid = model.valid() & FINITE.holds(solver.value) & (solver.low < solver.high)
    status = Status.first(invalid=~valid).then(Status(search.verdict))

    # A failed search may have ended where the function is slow, or has no derivative.
    found = select(status.ok, search.trial, fixed_start)
    found = implicit(lambda parameter: function({name: parameter})[0] - solver.value, found)
    found = masked(status, found, (function, solver.value))
    return Root(model.replace(**{name: found}), name, found, search.solves, status)
