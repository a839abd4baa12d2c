"""When a march stops: at a horizon, or once the output's crossing of a level is decided."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ...numerics.arrays import norm, select, tiny, working_dtype
from ...numerics.collocation import interpolation_matrix, radau
from ..resolution import finest_tolerance
from .state import Piece

CELLS = 128  # each block is searched for a crossing in this many parts


class Crossing(NamedTuple):
    """A level of |ŷ| to watch for, and what is known of the output beforehand.

    Attributes:
        deadline: the time after which a crossing no longer counts.
        patience: how long the slowest transient takes.
        target: |ŷ*|, which the output creeps up to; `inf` for a moving target.
        lasting: whether the rise that counts is the last one, rather than the first.
        silent: whether activity that has died out stays out, which needs φ(0) = 0.
        forgetful: whether C falls to 0 at long lags, so that the output levels off.
        calm: whether small activity decays.
    """

    level: Array
    deadline: Array
    patience: Array
    target: Array
    lasting: Array
    silent: Array
    forgetful: Array
    calm: Array


class Watch(NamedTuple):
    """The latest rise through the level: the start of its block, and its cell in that block."""

    found: Array
    start: Array
    cell: Array
    decided: Array


class Event(NamedTuple):
    """A time at which to stop whatever has happened, and maybe a crossing to stop at."""

    horizon: Array
    crossing: Crossing | None

    @staticmethod
    def at(horizon: Any, shared: bool) -> "Event":
        """With `shared`, it has a level that never comes, and so a search's compilation."""
        never, no = np.array(np.inf, working_dtype()), np.array(False)
        return Event(horizon, Crossing(*[never] * 4, *[no] * 4) if shared else None)  # pyright: ignore

    def tightening(self, output: Array, tolerance: Array) -> Array | float:
        """Close to the target, a time is only as accurate as the distance that remains."""
        if self.crossing is None:
            return 1.0
        sizes = jnp.array([norm(output), jnp.minimum(self.crossing.level, 1e30)])
        distance = jnp.max(jnp.abs(1 - sizes / (self.crossing.target + tiny())))
        return jnp.clip(30 * distance, jnp.minimum(finest_tolerance() / tolerance, 1), 1)

    def update(self, watch: Watch, piece: Piece, peak: Array, tolerance: Array) -> Watch:
        """The watch after one more block. `peak` is the largest variance so far."""
        if (crossing := self.crossing) is None:
            return watch
        grid = np.linspace(0, 1, CELLS + 1)
        values = jnp.dot(
            interpolation_matrix(radau(len(piece.output) - 1).closed, grid), piece.output
        )
        above = norm(values) >= crossing.level
        # The block before has already judged the instant at which this one starts.
        rises = above[1:] & ~jnp.append(watch.found, above[1:-1])
        order = jnp.where(crossing.lasting, 1, -1)
        cell = order * jnp.max(jnp.where(rises, order * grid[:-1], -2))
        rose = jnp.abs(cell) < 2
        found = jnp.where(crossing.lasting, above[-1], watch.found | rose)
        start, cell = select(rose, (piece.start, cell), (watch.start, watch.cell))
        crossed = start + jnp.where(rose, (piece.end - start) * cell, 0)
        decided = jnp.where(
            crossing.lasting,
            _will_last(crossing, found, crossed, piece),
            found | _is_out_of_reach(crossing, piece, peak, tolerance),
        )
        return select(piece.accepted, Watch(found, start, cell, decided), watch)


def _will_last(crossing: Crossing, found: Array, crossed: Array, piece: Piece) -> Array:
    """Whether the output is above the level to stay, or is still below it past the deadline.

    It can fall back while the start's variance dies away, or while fast learning rings. So the
    crossing must outlast those, and then the output must be on its way to the target.
    """
    size = norm(piece.output)
    rising = jnp.all(jnp.diff(size) >= 0) & (piece.variance[-1] >= piece.variance[0])
    arrived = jnp.max(jnp.abs(size - crossing.target)) < (crossing.target - crossing.level) / 4
    safe = (piece.end >= crossed + crossing.patience) & (rising | arrived)
    late = (piece.end >= crossing.deadline) & (~found | (crossed > crossing.deadline))
    return (found & safe) | late


def _is_out_of_reach(crossing: Crossing, piece: Piece, peak: Array, tolerance: Array) -> Array:
    """Whether the output will never reach the level."""
    size, level, target = norm(piece.output), crossing.level, crossing.target
    # Only an overshoot can pass the target, and none follows once the output has arrived.
    gap = jnp.maximum((level - target) / 2, 10 * tolerance * target)
    arrived = (level >= target) & (jnp.max(jnp.abs(size - target)) <= gap)
    died = crossing.silent & (jnp.abs(piece.variance[0]) <= 1e-10 * jnp.minimum(peak, 1))
    # An output that is small but still growing, as from a faint start, has not levelled off.
    drift = jnp.abs(size[-1] - size[0]) * piece.end / (piece.end - piece.start)
    room = jnp.minimum(level - size[-1], jnp.where(crossing.calm, jnp.inf, size[-1]))
    levelled = crossing.forgetful & (drift <= 0.01 * room)
    return (piece.end >= crossing.patience) & (arrived | died | levelled)
