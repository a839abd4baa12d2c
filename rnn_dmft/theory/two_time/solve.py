"""The two-time solution at the times that the user asks for."""

from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ...checks import as_times, require_memory
from ...model.model import Model
from ...numerics.arrays import concrete
from ...numerics.compiling import compiled, is_plain
from ...numerics.jets import Jet, differentiated, push
from ...results import CURVES, Columns, Result, curves, to_dataset
from ...status import Status
from ..driver import masked
from .capacity import refuse_impossible, sized
from .event import Event
from .march import march, usual_parameters
from .saveat import AtTimePairs, AtTimes, Samples, covariance_grid
from .solver import TwoTimeSolver

if TYPE_CHECKING:
    import xarray


class Solution(Result):
    """The mean-field prediction at the times `ts`.

    Attributes:
        output: ŷ(t), with a last axis only if the target is a vector.
        variance: Δ(t, t), the variance of x.
        stability: g² E φ'², above 1 in chaos.
        correlation, covariance: C(t, s) and Δ(t, s) on ts × ts, or None without `two_time`.
        blocks: how many time blocks the solver took.
        reached: the time that it got to, which is where it failed if it did.
    """

    model: Model
    ts: Array
    output: Array
    variance: Array
    stability: Array
    correlation: Array | None
    covariance: Array | None
    status: Status
    tolerance: Array | np.ndarray
    blocks: Array
    reached: Array

    def columns(self) -> Columns:
        return curves(self, CURVES)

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
            and 1e-4 in float32.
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
    return Solution(model, ts, tolerance=solver.tolerance, **parts)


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
        stability = model.gain**2 * solver.phi.mean_square_slope(variance)
        correlation = covariance = None
        if saveat.rows:
            covariance = covariance_grid(samples._replace(variance=variance), ts)
            correlation = solver.phi.kernel(covariance, variance[:, None], variance[None])
        arrays = dict(
            zip(CURVES, (output, variance, stability, correlation, covariance), strict=True)
        )
        verdict = {"status": status, "blocks": work[0], "reached": jax.lax.stop_gradient(edges[-1])}
        return masked(status, arrays, model) | verdict

    return push(observe, solver, saveat, record)
