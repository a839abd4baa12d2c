"""What a march records of its blocks."""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...checks import valid_times
from ...model.targets.base import Target
from ...numerics.collocation import gauss_legendre, interpolation_matrix, lagrange, radau
from .event import Watch
from .history import History
from .state import Piece


class SaveAt(eqx.Module):
    """Folds each scan's stack of pieces into a record."""

    rows: ClassVar[bool] = False  # whether it reads Δ(t, s)

    def valid(self) -> Array:
        return jnp.array(True)

    @abc.abstractmethod
    def blank(self, history: History) -> Any:
        """The record at t = 0."""

    @abc.abstractmethod
    def collect(self, record: Any, pieces: Piece, watch: Watch) -> Any: ...


class Rise(NamedTuple):
    """The block in which the output crosses its level."""

    start: Array
    end: Array
    output: Array


class AtCrossing(SaveAt):
    def blank(self, history: History) -> Rise:
        shape = history.row.shape[-1] + 1, len(history.output)
        return Rise(jnp.zeros(()), jnp.zeros(()), jnp.zeros(shape))

    def collect(self, record: Rise, pieces: Piece, watch: Watch) -> Rise:
        holds = pieces.accepted & (pieces.start == watch.start)
        stacks = Rise(pieces.start, pieces.end, pieces.output)
        index, any_does = jnp.argmax(holds), jnp.any(holds)
        return jax.tree.map(
            lambda stack, old: jnp.where(any_does, stack[index], old), stacks, record
        )


class Samples(NamedTuple):
    """What is kept for each requested time. `row` and `edges` hold Δ(t, ·) as it then stood."""

    output: Array
    variance: Array
    mean: Array | None
    row: Array | None
    edges: Array | None


class AtTimes(SaveAt):
    ts: Array

    def valid(self) -> Array:
        return valid_times(self.ts)

    def blank(self, history: History) -> Samples:
        variance, mean = jax.tree.map(lambda past: past[-1, -1], history.law)
        row, edges = (history.row, history.edges) if self.rows else (None, None)
        parts = Samples(history.output, variance, mean, row, edges)
        return jax.tree.map(lambda x: jnp.zeros((len(self.ts), *x.shape)), parts)

    def collect(self, record: Samples, pieces: Piece, watch: Watch) -> Samples:
        ts, ends = self.ts, jnp.where(pieces.accepted, lax.stop_gradient(pieces.end), -1)
        index = jnp.argmax(ends >= ts[:, None], axis=1)
        pieces = pieces if self.rows else pieces.without_rows()
        piece = jax.tree.map(lambda stack: stack[index], pieces)
        inside = piece.accepted & (piece.start <= ts) & (ts <= piece.end)
        length = jnp.where(inside, piece.end - piece.start, 1)
        closed = radau(piece.variance.shape[1] - 1).closed
        basis = lagrange(closed, jnp.where(inside, ts - piece.start, 0) / length)[:, 1:]

        def evaluate(values: Array) -> Array:
            # Interpolating the change keeps a constant, and the value at t = 0, exact.
            weights = basis.reshape(*basis.shape, *[1] * (values.ndim - 2))
            return values[:, 0] + jnp.sum(weights * (values[:, 1:] - values[:, :1]), axis=1)

        new = jax.tree.map(
            evaluate, Samples(piece.output, piece.variance, piece.mean, piece.covariance, None)
        )
        if self.rows:  # a triangle's row at t is on nodes that end at t
            new = new._replace(
                edges=piece.edges.at[:, -1].set(ts) if piece.triangular else piece.edges
            )
        return jax.tree.map(lambda old, new: jax.vmap(jnp.where)(inside, new, old), record, new)


class AtTimePairs(AtTimes):
    rows: ClassVar[bool] = True


class OverWindow(SaveAt):
    """The integral of |ŷ* - ŷ|² between two times."""

    target: Target
    window: Array

    def valid(self) -> Array:
        return valid_times(self.window) & (self.window[0] < self.window[1])

    def blank(self, history: History) -> Array:
        return jnp.zeros(())

    def collect(self, record: Array, pieces: Piece, watch: Watch) -> Array:
        count = pieces.variance.shape[1]
        # Where nothing learns, no block follows the target. So this rule must resolve it.
        (nodes, weights), parts = gauss_legendre(4 * count), 1 + self.target.probes // count
        nodes, weights = (
            (np.arange(parts)[:, None] + nodes).ravel() / parts,
            np.tile(weights, parts),
        )
        start, end = (
            jnp.where(pieces.accepted, edge, n)[:, None]
            for n, edge in enumerate((pieces.start, pieces.end))
        )
        # A block that starts at a window's edge gives that edge its derivative, once.
        low = jnp.where(start > self.window[0], start, self.window[0])
        high = jnp.where(end < self.window[1], end, self.window[1])
        inside = pieces.accepted[:, None] & (low < high)
        times = jnp.where(inside, low + (high - low) * nodes, start)
        basis = lagrange(radau(count - 1).closed, (times - start) / (end - start))
        error = jnp.where(inside[..., None], self.target.at(times) - basis @ pieces.output, 0)
        return record + jnp.sum((high - low) / parts * weights * jnp.sum(error**2, axis=-1))


def covariance_grid(samples: Samples, ts: Array) -> Array:
    """Δ on ts × ts, from each time's row at the earlier times."""

    def row_at_times(sample: Samples) -> Array:
        row, edges = sample.row, sample.edges
        assert row is not None and edges is not None
        times, grid = jnp.minimum(ts, edges[-1]), radau(row.shape[1])
        method = "compare_all" if len(row) <= 64 else "scan_unrolled"
        panel = jnp.minimum(jnp.searchsorted(edges, times, "right", method=method), len(row)) - 1
        start, width = edges[panel], jnp.diff(edges)[panel]
        # The end of the panel before is this one's start, which makes interpolation closed.
        first = interpolation_matrix(grid.nodes, grid.closed[:1]) @ row[0]
        values = jnp.column_stack([jnp.append(first, row[:-1, -1]), row])[panel]
        basis = lagrange(grid.closed, (times - start) / jnp.where(width > 0, width, 1))
        return jnp.sum(basis * values, axis=-1)

    # One batch if that fits, since a remainder would be compiled as well.
    rows = (
        jax.vmap(row_at_times)(samples)
        if len(ts) <= 256
        else lax.map(row_at_times, samples, batch_size=64)
    )
    lower = jnp.tril(rows, -1)
    return lower + lower.T + jnp.diag(samples.variance)
