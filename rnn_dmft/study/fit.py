"""Minimise a loss over some of a model's parameters."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from ..checks import POSITIVE, as_count, as_scalar
from ..model.model import Model, as_model, in_working_precision
from ..numerics.arrays import epsilon, working_dtype
from ..progress import progress_bar
from ..results import Result
from ..status import ANSWERS, Status, code
from ..theory.resolution import default_tolerance
from .calls import NOT_FINITE, Values, is_transformed
from .objective import Objective
from .optimizers import Stepper
from .selection import as_limits, parameter_name, parameter_range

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
    history: dict[str, Array]
    status: Status

    def _summary(self) -> dict[str, object]:
        best = {name: self.model.parameters()[name] for name in self.history}
        return {"loss": self.loss, "steps": len(self.losses), **best}


class Chart(NamedTuple):
    """The optimizer's coordinate for one parameter: its logarithm, if it is positive by nature."""

    logarithmic: bool
    low: np.ndarray
    high: np.ndarray

    def coordinate(self, value: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(value) if self.logarithmic else value

    def value(self, coordinate: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            value = np.exp(coordinate) if self.logarithmic else coordinate
        return np.clip(value, self.low, self.high)

    def confine(self, coordinate: np.ndarray) -> np.ndarray:
        return np.clip(coordinate, self.coordinate(self.low), self.coordinate(self.high))


class Landscape:
    """The loss in the optimizer's coordinates. It remembers a line search's last point."""

    def __init__(self, objective: Objective, charts: dict[str, Chart]) -> None:
        self.objective, self.charts, self._latest = objective, charts, {}

    def confine(self, point: Values) -> Values:
        return {name: self.charts[name].confine(x) for name, x in point.items()}

    def at(self, point: Values) -> tuple[Any, Values, Any]:
        """The loss, its gradient, and a status code."""
        values = {name: self.charts[name].value(x) for name, x in point.items()}
        if (key := b"".join(values[name].tobytes() for name in self.charts)) not in self._latest:
            self._latest = {key: self.objective.with_gradient(values)}
        loss, slopes, status = self._latest[key]
        gradient = {
            name: slope * values[name] if self.charts[name].logarithmic else slope
            for name, slope in slopes.items()
        }
        return loss, gradient, status

    def free(self, point: Values, gradient: Values) -> Values:
        """A coordinate that is pressed against its bound has nothing to teach the optimizer."""
        nudged = self.confine(
            {name: x - 1e-3 * (1 + abs(x)) * np.sign(gradient[name]) for name, x in point.items()}
        )
        return {name: gradient[name] * (nudged[name] != x) for name, x in point.items()}

    def confined(self, point: Values) -> tuple[Any, Values]:
        """The loss and its gradient anywhere, level beyond the bounds."""
        inside = self.confine(point)
        loss, gradient, _ = self.at(inside)
        return loss, {name: gradient[name] * (inside[name] == x) for name, x in point.items()}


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
        names: parameters, which may be arrays. "target", "input" or "schedule" is the values of
            a `Sampled` or `Steps` one. Each stays within its valid range.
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
    if is_transformed():
        raise TypeError("fit runs a Python loop and cannot be traced; rd.find can")
    charts = _charts(model, [names] if isinstance(names, str) else names, bounds or {})
    landscape = Landscape(Objective("loss", loss, model, charts), charts)
    stepper, start = Stepper(optimizer, landscape.confined), jax.device_get(model.parameters())
    point = landscape.confine({name: c.coordinate(start[name]) for name, c in charts.items()})

    state, path, losses = stepper.init(point), {name: [] for name in charts}, []
    reason: Any = 0  # the status code of the latest loss
    with progress_bar(steps, "fit", progress) as bar:
        retreats, stride, settled, flat, last = 0, 1.0, False, True, point
        while not settled and len(losses) < steps and retreats <= MOST_RETREATS:
            value, gradient, reason = landscape.at(point)
            if all(np.isfinite(part).all() for part in (value, *gradient.values())):
                flat = flat and value != 0 and not any(map(np.any, gradient.values()))
                for name, x in point.items():
                    path[name].append(x)
                losses.append(float(value))
                updates, state = stepper.update(
                    state, point, value, landscape.free(point, gradient)
                )
                moved = {name: x + np.asarray(updates[name], x.dtype) for name, x in point.items()}
                last, point, retreats = point, _towards(point, landscape.confine(moved), stride), 0
                settled = _settled(path, losses, charts, patience, tolerance)
                bar.set_postfix(loss=losses[-1], refresh=False)
                bar.update()
            elif losses:
                point, stride = _towards(last, point, 0.5), stride if retreats else stride / 2
                state, retreats = stepper.init(point), retreats + 1  # momentum led it there
            else:
                remedy = f" ({Status(reason).message})" if reason else ""
                raise ValueError(
                    f"the loss at the start is {float(value)}{remedy}, and it and its gradient "
                    "must be finite; mend that, or start elsewhere"
                )

    ending = "flat" if flat else "success" if settled else "too_many_iterations"
    verdict = (reason if reason >= ANSWERS else NOT_FINITE) if retreats else code(ending)
    status = Status(jax.device_put(np.int32(verdict)))
    if verdict:
        cause = f" ({Status(reason).message})" if retreats and 0 < reason < ANSWERS else ""
        warnings.warn(f"fit gives its best model so far; {status.message}{cause}", stacklevel=2)
    history = {name: chart.value(np.array(path[name])) for name, chart in charts.items()}
    best = int(np.argmin(losses))
    model = model.replace(**{name: values[best] for name, values in history.items()})
    series = np.array(losses, working_dtype())
    least, series, history = jax.device_put((series[best], series, history))
    return Fit(model, least, series, history, status)


def _towards(start: Values, end: Values, fraction: float) -> Values:
    return {name: x + (1 - fraction) * (start[name] - x) for name, x in end.items()}


def _charts(model: Model, names: Sequence[str], bounds: Mapping[str, Any]) -> dict[str, Chart]:
    names = [parameter_name(model, name) for name in names]
    bounds = {parameter_name(model, name): limits for name, limits in bounds.items()}
    if not names:
        raise ValueError("names is empty; give at least one parameter to fit")
    if unused := [name for name in bounds if name not in names]:
        raise ValueError(f"bounds names {unused[0]}, which is not among those fitted")
    charts = {}
    for name in names:
        start, allowed = np.asarray(model.parameters()[name]), parameter_range(model, name)
        low, high = as_limits(f"bounds of {name}", bounds.get(name), allowed, (0, start.ndim))
        logarithmic = allowed.lower == 0 and np.all(np.maximum(start, low) > 0)
        charts[name] = Chart(bool(logarithmic), low, high)
    return charts


def _settled(
    path: dict[str, list],
    losses: list[float],
    charts: dict[str, Chart],
    patience: int,
    tolerance: float,
) -> bool:
    if len(losses) <= patience:
        return False

    def still(series: np.ndarray, unit: float) -> bool:
        # Against the whole change too, or tiny steps and a large offset would pass for arrival.
        recent, whole = (np.ptp(part, axis=0).max() for part in (series[-patience - 1 :], series))
        return recent <= min(tolerance * unit, max(1e-3 * whole, 100 * epsilon() * unit))

    def arrived(name: str) -> bool:
        series = np.array(path[name])
        return still(series, 1 if charts[name].logarithmic else np.abs(series[[0, -1]]).max())

    return still(np.array(losses), abs(losses[-1])) or all(map(arrived, charts))
