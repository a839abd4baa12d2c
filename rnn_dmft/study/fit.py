"""Minimise a loss over some of a model's parameters."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from ..checks import POSITIVE, as_count, as_scalar
from ..model.model import Model, as_model, in_working_precision
from ..numerics.arrays import concrete, epsilon, select
from ..progress import progress_bar
from ..results import Result
from ..status import Status
from ..theory.driver import default_tolerance
from .selection import Varied, as_limits, parameter_name, scalar_function

Values = dict[str, Array]
MOST_RETREATS = 12
ADAM = optax.adam(0.05)


class Fit(Result):
    """What `fit` found. Unlike other results it keeps its numbers when it is not `ok`.

    Attributes:
        model, loss: the best model seen, and its loss.
        losses: the loss at every step.
        history: for each parameter, its value at every step.
    """

    model: Model
    loss: Array
    losses: Array
    history: Values
    status: Status

    def _summary(self) -> dict[str, object]:
        best = {name: self.model.parameters()[name] for name in self.history}
        return {"loss": self.loss, "steps": len(self.losses), **best}


class Chart(NamedTuple):
    """The optimizer's coordinate for one parameter: its logarithm, if it is positive by nature."""

    logarithmic: Array
    low: Array
    high: Array

    def coordinate(self, value: Array) -> Array:
        return jnp.where(self.logarithmic, jnp.log(value), value)

    def value(self, coordinate: Array) -> Array:
        growth = jnp.exp(jnp.where(self.logarithmic, coordinate, 0))
        return jnp.where(self.logarithmic, growth, coordinate)

    def confine(self, coordinate: Array) -> Array:
        return jnp.clip(coordinate, self.coordinate(self.low), self.coordinate(self.high))


def fit(
    loss: Callable[[Model], Any],
    model: Model,
    names: str | Sequence[str],
    optimizer: optax.GradientTransformation = ADAM,
    *,
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    steps: int = 1000,
    tolerance: float | None = None,
    patience: int = 10,
    progress: bool | None = None,
) -> Fit:
    """Minimise `loss(model)` over the parameters `names`, by reverse-mode gradients.

    Gains, rates and other positive parameters are optimised in their logarithm, so a step of
    0.05 changes them by 5%. A step into a region where the loss is `inf` or NaN is halved, as
    are all later steps.

    Args:
        names: parameters, which may be arrays. "target" is the values of a `Sampled` target.
        optimizer: any optax optimizer, `optax.lbfgs()` included.
        bounds: (low, high) for any of the names, with None for no limit.
        steps: the most steps to take. Reaching it gives a warning and a result that is not `ok`.
        tolerance, patience: stop when, over `patience` steps, the loss or all the parameters
            change by less than this, relatively, and by under 0.1% of their whole change. By
            default 1e-5, or 1e-4 in float32.
        progress: show a bar. By default one appears on a terminal or in a notebook.
    """
    model = in_working_precision(as_model(model))
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer must be one such as optax.adam(0.05), got {optimizer!r}")
    steps, patience = as_count("steps", steps), as_count("patience", patience)
    tolerance = max(default_tolerance(), 1e-5) if tolerance is None else tolerance
    tolerance = float(as_scalar("tolerance", tolerance, POSITIVE))
    charts = _charts(model, [names] if isinstance(names, str) else names, bounds or {})
    varied, start = scalar_function("loss", loss, model, charts), model.parameters()
    point = {name: chart.confine(chart.coordinate(start[name])) for name, chart in charts.items()}

    state, path, losses = optimizer.init(point), [], []
    with progress_bar(steps, "fit", progress) as bar:
        retreats, stride, settled, flat = 0, 1.0, False, True
        while not settled and len(losses) < steps and retreats <= MOST_RETREATS:
            value, slope, following, new_state = _step(varied, optimizer, charts, point, state)
            if np.isfinite([value, slope]).all():
                flat = flat and slope == 0 and value != 0
                path.append(jax.device_get(point))
                losses.append(float(value))
                point, state, retreats = _towards(point, following, stride), new_state, 0
                settled = _settled(path, losses, charts, patience, tolerance)
                bar.set_postfix(loss=losses[-1], refresh=False)
                bar.update()
            elif path:
                point, stride = _towards(path[-1], point, 0.5), stride if retreats else stride / 2
                state, retreats = optimizer.init(point), retreats + 1  # momentum led it there
            else:
                raise ValueError(
                    f"the loss at the start is {float(value)}, and it and its gradient must be "
                    "finite; call it on the model to see why, or start elsewhere"
                )

    status = Status.first(not_finite=retreats > 0, flat=flat, too_many_iterations=not settled)
    if not status.ok:
        warnings.warn(f"fit gives its best model so far; {status.message}", stacklevel=2)
    history = {
        name: jnp.clip(chart.value(jnp.asarray(np.stack([p[name] for p in path]))), *chart[1:])
        for name, chart in charts.items()
    }
    best = int(np.argmin(losses))
    model = model.replace(**{name: values[best] for name, values in history.items()})
    return Fit(model, jnp.asarray(losses[best]), jnp.asarray(losses), history, status)


@jax.jit
def _towards(start: Values, end: Values, fraction: float) -> Values:
    return jax.tree.map(lambda a, b: b + (1 - fraction) * (a - b), start, end)


def _charts(model: Model, names: Sequence[str], bounds: Mapping[str, Any]) -> dict[str, Chart]:
    names = [parameter_name(model, name) for name in names]
    bounds = {parameter_name(model, name): limits for name, limits in bounds.items()}
    if not names:
        raise ValueError("names is empty; give at least one parameter to fit")
    if unused := [name for name in bounds if name not in names]:
        raise ValueError(f"bounds names {unused[0]}, which is not among those fitted")
    charts = {}
    for name in names:
        start, allowed = concrete(model.parameters()[name]), model.ranges()[name]
        if start is None:
            raise TypeError("fit runs a Python loop and cannot be traced; rd.find can")
        low, high = as_limits(f"bounds of {name}", bounds.get(name), allowed, (0, start.ndim))
        logarithmic = allowed.lower == 0 and np.all(np.maximum(start, low) > 0)
        charts[name] = Chart(jnp.asarray(logarithmic), low, high)
    return charts


@eqx.filter_jit
def _step(
    loss: Varied, optimizer: Any, charts: dict[str, Chart], point: Values, state: Any
) -> tuple[Array, Array, Values, Any]:
    """The loss at `point`, the length of its gradient, and the next point and state."""

    def confined(point: Values) -> Values:
        return {name: charts[name].confine(x) for name, x in point.items()}

    @jax.jit  # traced once, though a line search calls it too
    def objective(point: Values) -> Array:
        return loss({name: charts[name].value(x) for name, x in point.items()})

    value, gradient = jax.value_and_grad(objective)(point)
    slope = optax.tree.norm(gradient)
    finite = jnp.isfinite(value) & jnp.isfinite(slope)
    # A coordinate that is pressed against its bound has nothing to teach the optimizer.
    nudged = confined(
        {name: x - 1e-3 * (1 + abs(x)) * jnp.sign(gradient[name]) for name, x in point.items()}
    )
    gradient = {
        name: select(finite & (nudged[name] != x), gradient[name], 0.0) for name, x in point.items()
    }
    updates, state = optax.with_extra_args_support(optimizer).update(
        gradient,
        state,
        point,
        value=value,
        grad=gradient,
        value_fn=lambda x: objective(confined(x)),
    )
    return value, slope, confined(optax.apply_updates(point, updates)), state  # pyright: ignore


def _settled(
    path: list[Any], losses: list[float], charts: dict[str, Chart], patience: int, tolerance: float
) -> bool:
    if len(path) <= patience:
        return False

    def still(series: np.ndarray, unit: float) -> bool:
        # Against the whole change too, or tiny steps and a large offset would pass for arrival.
        recent, whole = (np.ptp(part, axis=0).max() for part in (series[-patience - 1 :], series))
        return recent <= min(tolerance * unit, max(1e-3 * whole, 100 * epsilon() * unit))

    def arrived(name: str) -> bool:
        series = np.stack([point[name] for point in path])
        return still(series, 1 if charts[name].logarithmic else np.abs(series[[0, -1]]).max())

    return still(np.array(losses), abs(losses[-1])) or all(map(arrived, charts))
