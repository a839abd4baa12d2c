"""Where a solve stands, and what one block gives."""

import equinox as eqx
from jax import Array

from ...numerics.arrays import (
    altered,
)
from ...numerics.jets import Jet
from ...status import Status
from . import control
from .fixed_point import Guess
from .history import History


class State(eqx.Module):
    """Where a solve stands.

    Attributes:
        past: the history up to `time`, with its derivatives if any are followed.
        merging: the panel that the next block will merge with its neighbour, to make room.
        length: the proposed length of the next block.
        peaks: the largest values so far.
        work: blocks accepted, blocks rejected, and iterations.
    """

    past: Jet
    merging: Array
    length: Array
    guess: Guess
    peaks: control.Peaks
    work: Array
    status: Status

    @property
    def history(self) -> History:
        return self.past.value

    @property
    def time(self) -> Array:
        return self.history.time


class Piece(eqx.Module):
    """The solution over one block, as polynomials through its start and its Radau nodes.

    Attributes:
        accepted: whether the block met the tolerance. If not, the rest means nothing.
        edges: the history's panel edges, then the block's end.
        output: ŷ, of shape (nodes + 1, outputs).
        variance: Δ(t, t), of shape (nodes + 1,).
        covariance: Δ(t, s), of shape (nodes + 1, panels + 1, nodes).
        triangular: whether the s of its last panel runs only up to each t, as with noise.
        mean: m, shaped like the variance, or None if x has no mean.
    """

    accepted: Array
    edges: Array
    output: Array
    variance: Array
    covariance: Array | None
    triangular: bool = eqx.field(static=True)
    mean: Array | None

    @property
    def start(self) -> Array:
        return self.edges[..., -2]

    @property
    def end(self) -> Array:
        return self.edges[..., -1]

    def without_rows(self) -> "Piece":
        return altered(self, edges=self.edges[..., -2:], covariance=None)
