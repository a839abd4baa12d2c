"""Solve function(model) = value for one parameter."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optimistix
from jax import Array
from jax.typing import ArrayLike

from ..checks import FINITE, POSITIVE, as_count, as_scalar
from ..model.model import Model, as_model, in_working_precision
from ..numerics.arrays import select
from ..numerics.roots import implicit
from ..results import Columns, Result
from ..status import Status
from ..theory.driver import default_tolerance, masked
from .guarded_newton import GuardedNewton
from .selection import Varied, as_limits, parameter_name, scalar_function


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
            "no_solution", "jump" or "not_finite".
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
    varied = scalar_function("function", function, model, [name])
    root = _find(varied, model, name, solver, as_count("max_steps", max_steps))
    root.status.check(throw)
    return root


@eqx.filter_jit
def _find(function: Varied, model: Model, name: str, solver: GuardedNewton, limit: int) -> Root:
    def evaluate(parameter: Array, function: Varied) -> Array:
        return function({name: parameter})

    start = jnp.clip(model.parameters()[name], solver.low, solver.high)
    fixed_solver, fixed_start, fixed = jax.lax.stop_gradient((solver, start, function))
    solution = optimistix.root_find(
        evaluate, fixed_solver, fixed_start, fixed, max_steps=limit, throw=False
    )
    search = jax.lax.stop_gradient(solution.state)
    valid = model.valid() & FINITE.holds(solver.value) & (solver.low < solver.high)
    status = Status.first(invalid=~valid).then(search.verdict())

    # A failed search may have ended where the function is slow, or has no derivative.
    found = select(status.ok, search.trial, fixed_start)
    found = implicit(lambda parameter: evaluate(parameter, function) - solver.value, found)
    found = masked(status, found, (function, solver.value))
    return Root(model.replace(**{name: found}), name, found, search.solves, status)
