"""The two-time solution at the times that the user asks for."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ...checks import as_times, require_memory, valid_times
from ...model.model import Model
from ...numerics.arrays import concrete, full_precision
from ...numerics.collocation import interpolation_matrix, lagrange, radau
from ...numerics.loops import march
from ...results import CURVES, Columns, Result, curves, to_dataset
from ...status import Status
from ..driver import masked
from .capacity import with_enough_history
from .solver import Piece, State, TwoTimeSolver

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

    def columns(self) -> Columns:
        return curves(self, CURVES)

    def to_xarray(self) -> "xarray.Dataset":
        return to_dataset(self, tolerance=float(self.tolerance))

    def _summary(self) -> dict[str, object]:
        if self.ts.ndim > 1:
            return {"output": self.output}
        final = {"t": self.ts[-1], "output": self.output[-1], "variance": self.variance[-1]}
        return {"start": self.model.start, "times": len(self.ts), **final}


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
    known = concrete(ts)
    duration = None if known is None else float(known[-1])
    # The costly part is compiled for a padded length, which most calls then share.
    padded = ts if known is None else np.append(known, np.repeat(known[-1:], -len(ts) % 128))

    def core(solver: TwoTimeSolver, state: State) -> Solution:
        samples, status, blocks = _advance(solver, state, padded)
        arrays = _observe(solver, model.initial_variance, ts, samples, status)
        return Solution(
            model, ts, **arrays, status=status, tolerance=solver.tolerance, blocks=blocks
        )

    return with_enough_history(core, model, duration, tolerance, history, two_time, throw)


class Samples(NamedTuple):
    """What is kept for each requested time. `row` and `edges` hold Δ(t, ·) as it then stood."""

    output: Array
    variance: Array
    row: Array | None
    edges: Array | None


@jax.jit
@full_precision
def _advance(solver: TwoTimeSolver, state: State, ts: Array) -> tuple[Samples, Status, Array]:
    state = state.failing(Status.first(invalid=~valid_times(ts)))
    count, panels = len(ts), solver.panels + 1
    samples = Samples(
        jnp.zeros((count, len(state.history.output))),
        jnp.full(count, state.history.variance[-1, -1]),
        jnp.full((count, panels, solver.nodes), state.history.row[-1, -1]),
        jnp.zeros((count, panels + 1)),
    )
    if not solver.two_time:
        samples = samples._replace(row=None, edges=None)
    # Even ts = [0] takes a block, which gives it a derivative in time.
    end = jnp.maximum(ts[-1], 1e-6 * solver.model.time_constant)
    state, samples = march(_step, _running, _collect, (solver, ts, end), state, samples)
    return samples, solver.verdict(state, state.time >= end), state.work[0]


@jax.jit
@full_precision
def _observe(
    solver: TwoTimeSolver, start: Array | None, ts: Array, samples: Samples, status: Status
) -> dict[str, Any]:
    """The arrays of a `Solution`."""
    samples = jax.tree.map(lambda values: values[: len(ts)], samples)
    model, variance = solver.model, jnp.maximum(samples.variance, 0)
    output = samples.output.reshape(len(ts), *model.signal.shape)
    stability = model.gain**2 * model.activation.mean_square_slope(variance)
    correlation = covariance = None
    if solver.two_time:
        covariance = _covariance(samples._replace(variance=variance), ts)
        correlation = model.activation.kernel(covariance, variance[:, None], variance[None])
    arrays = output, variance, stability, correlation, covariance
    return masked(status, dict(zip(CURVES, arrays, strict=True)), (model, start))


def _step(problem: Any, state: State) -> tuple[State, Piece]:
    solver, _, end = problem
    return solver.step(state, end)


def _running(problem: Any, state: State) -> Array:
    return state.status.ok & (state.time < problem[2])


def _collect(problem: Any, samples: Samples, pieces: Piece) -> Samples:
    """Evaluate a stack of pieces at the requested times that fall in them."""
    solver, ts, _ = problem
    reached = jax.lax.cummax(jnp.where(pieces.accepted, jax.lax.stop_gradient(pieces.end), -1))
    index = jnp.searchsorted(reached, ts, method="compare_all")
    piece = jax.tree.map(lambda stack: stack.at[index].get(mode="clip"), pieces)
    inside = piece.accepted & (piece.start <= ts) & (ts <= piece.end)
    length = jnp.where(inside, piece.end - piece.start, 1)
    basis = lagrange(radau(solver.nodes).closed, jnp.where(inside, ts - piece.start, 0) / length)

    def update(old: Array, new: Array) -> Array:
        return jax.vmap(jnp.where)(inside, new, old)

    def evaluate(values: Array) -> Array:
        # Interpolating the change keeps a constant, and the value at t = 0, exact.
        return values[:, 0] + jnp.einsum(
            "tn,tn...->t...", basis[:, 1:], values[:, 1:] - values[:, :1]
        )

    new = Samples(evaluate(piece.output), evaluate(piece.variance), None, None)
    if piece.covariance is not None:
        new = new._replace(row=evaluate(piece.covariance), edges=piece.edges)
    return jax.tree.map(update, samples, new)


def _covariance(samples: Samples, ts: Array) -> Array:
    """Δ on ts × ts, from each time's row at the earlier times."""

    def row_at_times(sample: Samples) -> Array:
        row, edges = sample.row, sample.edges
        assert row is not None and edges is not None
        times = jnp.minimum(ts, edges[-1])
        panel = (
            jnp.minimum(jnp.searchsorted(edges, times, "right", method="compare_all"), len(row)) - 1
        )
        start, width = edges[panel], jnp.diff(edges)[panel]
        # The end of the panel before is this one's start, which makes interpolation closed.
        rule = radau(row.shape[1])
        starts = jnp.append(interpolation_matrix(rule.nodes, np.zeros(1)) @ row[0], row[:-1, -1])
        values = jnp.column_stack([starts, row])[panel]
        basis = lagrange(rule.closed, (times - start) / jnp.where(width > 0, width, 1))
        return jnp.sum(basis * values, axis=-1)

    lower = jnp.tril(jax.lax.map(row_at_times, samples, batch_size=64), -1)
    return lower + lower.T + jnp.diag(samples.variance)
