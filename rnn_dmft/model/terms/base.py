"""What the network and the theory need from a term of the equation."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ..parameters import Parameterised


class Moment(NamedTuple):
    """What a term may depend on. `output` and `target` are vectors, even of one entry."""

    time: Array
    output: Array
    target: Array


class Term(Parameterised):
    """One part of  τ x' = -x + g J φ(x) + ...,  or of the pace at which the readout learns.

    A term defines those methods that apply to it. The network's current and the theory's
    source both follow from them, so the two cannot disagree.
    """

    @property
    def name(self) -> str:
        """What a method that does not cover this term calls it."""
        return type(self).__name__

    def field(self, now: Moment) -> Array | None:
        """Amplitudes a(t), which reach each unit through its own weights w ~ N(0, 1).

        The network's current is w · a(t), and the source of Δ(t, s) is a(t) · a(s).
        """
        return None

    def pace(self, time: Array) -> Array | None:
        """A factor on all learning, weight decay included."""
        return None

    def next_break(self, time: Array, horizon: Array) -> Array:
        """The first kink or jump in (time, horizon], or inf."""
        return jnp.array(jnp.inf)
