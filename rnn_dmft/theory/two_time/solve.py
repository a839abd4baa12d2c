"""The two-time solution at the times that the user asks for."""

from functools import partial
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ...checks import NON_NEGATIVE, as_scalar, as_times, require_memory
from ...model.model import Model
from ...numerics.arrays import concrete
from ...numerics.compiling import compiled, is_plain
from ...numerics.jets import Jet, differentiated, push, stage
from ...results import CURVES, Columns, Result, curves, to_dataset, with_means
from ...status import Status
from ..driver import Answer, masked
from .capacity import refuse_impossible, sized
from .event import Event
from .march import march, usual_parameters
from .saveat import AtTimePairs, AtTimes, OverWindow, Samples, covariance_grid
from .solver import TwoTimeSolver
from .step import rule_coverage

if TYPE_CHECKING:
    import xarray


class Solution(Result):
    """The mean-field prediction at the times `ts`.

    Attributes:
        output: ŷ(t), with a last axis only if the target is a vector.
        variance: Δ(t, t), the variance of x.
        mean, mean_rate: E x and E φ.
        stability: g² E φ'², above 1 in chaos.
        correlation, covariance: C(t, s) and Δ(t, s) on ts × ts, or None without `two_time`.
        blocks: how many time blocks the solver took.
        reached: the time that it got to, which is where it failed if it did.
    """

    model: Model
    ts: Array
    output: Array
    variance: Array
    mean: Array
    mean_rate: Array
    stability: Array
    correlation: Array | None
    covariance: Array | None
    status: Status
    tolerance: Array | np.ndarray
    blocks: Array
    reached: Array
    settings: tuple[float | None, int | None] = eqx.field(static=True)

    def error(
        self, start: ArrayLike | None = None, end: ArrayLike | None = None, throw: bool = True
    ) -> Array:
        """The root mean square of |ŷ* - ŷ| between two times; by default the ends of `ts`.

        It solves again up to `end` and integrates over the blocks, so `ts` has no part in it.
        """
        window = as_window(self.ts, start, end)
        known = concrete(window)
        duration = None if known is None else float(known[1])
        refuse_impossible(self.model, duration)
        solver = sized(TwoTimeSolver(self.model, *self.settings), duration)
        inputs = solver, OverWindow(solver.model.signal, window)
        value, status = differentiated(_error, inputs, usual_parameters)
        status.check(throw)
        return value

    def columns(self) -> Columns:
        return curves(self, with_means(self.model, CURVES))

    def to_xarray(self) -> "xarray.Dataset":
        return to_dataset(self, tolerance=float(self.tolerance))

    def _summary(self) -> dict[str, object]:
        if self.ts.ndim > 1:
            return {"output": self.output}
        if concrete(self.ok) is not None and not self.ok:
            return {"start": self.model.start, "reached": self.reached}
        final = {"t": self.ts[-1], "output": self.output[-1], "variance": self.variance[-1]}
        summary = {"start": self.model.start, "times": len(self.ts), **final}
        variance, output = concrete(self.variance), concrete(self.output)
        if variance is not None and output is not None and not (variance.any() or output.any()):
            summary["note"] = "a network at rest cannot learn (pass initial_variance=)"
        return summary


def solve(
    model: Model,
    ts: ArrayLike | list[float],
    two_time: bool = False,
    tolerance: float | None = None,
    history: int | None = None,
    throw: bool = True,
) -> Solution:
    """Solve the two-time mean-field equations, which are exact for an infinite network.

        (1 + τ ∂_t)(1 + τ ∂_s) Δ(t, s) = g² C(t, s) + σ² ŷ(t) ŷ(s)
        ŷ(t) = α ∫_0^t (ŷ*(s) - ŷ(s)) C(t, s) ds

    Args:
        model: the model. With gain 1.3, rate 0.01 and target 1, ŷ(400) = 0.5018357.
        ts: increasing times from 0 up. They do not affect the accuracy.
        two_time: also return C and Δ on ts × ts.
        tolerance: the error allowed, relative to max(1, |value|). By default 1e-6 in float64
            and 1e-4 in float32; 1e-7 in float64 for least squares with a learning stop.
        history: the number of panels that hold the past. By default it follows the target.
        throw: raise on failure. Otherwise, and always under `jit` or `vmap`, a failure gives
            NaN and a `status` that says why.
    """
    ts = as_times("ts", ts)
    if two_time:
        require_memory(f"two_time=True at {len(ts)} times", 8 * len(ts) ** 2, "ask for fewer times")
    known, solver = concrete(ts), TwoTimeSolver(model, tolerance, history, two_time)
    duration = None if known is None else float(known[-1])
    refuse_impossible(model, duration)
    # The record is compiled for a padded length, which most calls then share.
    padded = ts
    if known is not None and not isinstance(ts, jax.core.Tracer):
        padded = np.append(known, np.repeat(known[-1:], -len(ts) % 128))
    saveat = (AtTimePairs if two_time else AtTimes)(padded)  # pyright: ignore

    def usual(inputs: tuple[TwoTimeSolver, AtTimes]) -> Any:
        return None if two_time else usual_parameters(inputs)

    parts = differentiated(partial(_solve, len(ts)), (sized(solver, duration), saveat), usual)
    parts["status"].check(throw, parts["reached"])
    settings = None if tolerance is None else float(solver.tolerance), history
    return Solution(model, ts, tolerance=solver.tolerance, settings=settings, **parts)


def _solve(count: int, inputs: Jet) -> Jet:
    solver, saveat = inputs[0], inputs[1]
    ts, plain = saveat.value.ts, is_plain(inputs)
    # Even ts = [0] takes a block, which gives it a derivative in time.
    last = np.asarray(ts)[-1] if plain else jax.lax.stop_gradient(ts)[-1]
    horizon = last + (last == 0) * np.array(1e-12, ts.dtype)
    solver, progress = march(solver, saveat, Event.at(horizon, shared=plain))
    state = progress.state
    return _observe(
        solver, saveat, progress.record, state.status, state.work, state.history.edges, count
    )


@partial(compiled, static_argnums=6)
def _observe(
    solver: Jet, saveat: Jet, record: Jet, status: Status, work: Array, edges: Array, count: int
) -> Jet:
    """The arrays of a `Solution`."""

    def observe(solver: TwoTimeSolver, saveat: AtTimes, samples: Samples) -> dict[str, Any]:
        samples, ts = jax.tree.map(lambda values: values[:count], (samples, saveat.ts))
        model, variance = solver.model, jnp.maximum(samples.variance, 0)
        output = samples.output.reshape(count, *model.signal.shape)
        law = variance, samples.mean
        stability = model.gain**2 * solver.phi.mean_square_slope(*law)
        correlation = covariance = None
        if saveat.rows:
            covariance = covariance_grid(samples._replace(variance=variance), ts)
            sides = (side for x in jax.tree.leaves(law) for side in (x[:, None], x[None]))
            correlation = solver.phi.kernel(covariance, *sides)
        arrays: dict[str, Any] = dict(
            zip(CURVES, (output, variance, stability, correlation, covariance), strict=True)
        )
        arrays["mean"] = jnp.zeros(count) if samples.mean is None else samples.mean
        arrays["mean_rate"] = solver.phi.mean(*law)
        verdict = {
            "status": rule_coverage(model).then(status),
            "blocks": work[0],
            "reached": jax.lax.stop_gradient(edges[-1]),
        }
        return masked(status, arrays, model) | verdict

    return push(observe, solver, saveat, record)


def as_window(ts: Array, start: ArrayLike | None, end: ArrayLike | None) -> Array:
    start = ts[0] if start is None else as_scalar("start", start, NON_NEGATIVE)
    end = ts[-1] if end is None else as_scalar("end", end, NON_NEGATIVE)
    if (known := concrete(window := jnp.stack([start, end]))) is not None and known[0] >= known[1]:
        raise ValueError(f"start must be before end, got {known[0]:g} and {known[1]:g}")
    return window


def _error(inputs: Jet) -> Jet:
    solver, saveat = inputs[0], inputs[1]
    horizon = jax.lax.stop_gradient(saveat.value.window)[1]
    progress = march(solver, saveat, Event.at(horizon, shared=is_plain(inputs)))[1]
    return _root_mean(solver, saveat, progress.record, progress.status)


@stage
def _root_mean(
    solver: TwoTimeSolver, saveat: OverWindow, integral: Array, status: Status
) -> Answer:
    status, mean = rule_coverage(solver.model).then(status), integral / jnp.diff(saveat.window)[0]
    root = jnp.where(mean > 0, jnp.sqrt(jnp.where(mean > 0, mean, 1)), 0)
    return Answer(masked(status, root, (solver.model, saveat)), status)
