"""What the network and the theory need from a term of the equation."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ..parameters import Parameterised
from ..targets.base import Target, earliest


class Moment(NamedTuple):
    """What a term may depend on. `output` and `target` are vectors, even of one entry.

    Before a steady start, all three are 0.
    """

    time: Array
    output: Array
    target: Array


class Term(Parameterised):
    """One part of  τ x' = -x + g J φ(x) + ...,  or of the pace at which the readout learns.

    A term defines those methods that apply to it. The network's current and the theory's
    source both follow from them, so the two cannot disagree. Whatever depends on time belongs in
    a field that holds a signal, whose kinks and pulses the solvers then respect.
    """

    @property
    def name(self) -> str:
        """What a method that does not cover this term calls it."""
        return type(self).__name__

    @property
    def is_static(self) -> bool:
        """Whether its field and bias never change, as the stationary theory needs."""
        return False

    def field(self, now: Moment) -> Array | None:
        """Amplitudes a(t), which reach each unit through its own weights w ~ N(0, 1).

        The network's current is w · a(t), and the source of Δ(t, s) is a(t) · a(s).
        """
        return None

    def bias(self, time: Array) -> Array | None:
        """A current that is the same for every unit."""
        return None

    def coupling(self) -> Array | None:
        """A factor on the population's mean rate ⟨φ⟩, whose product reaches every unit."""
        return None

    def noise(self) -> Array | None:
        """The variance that its white noise alone would give x."""
        return None

    def pace(self, time: Array) -> Array | None:
        """A factor on all learning, weight decay included."""
        return None

    @property
    def signals(self) -> tuple[Target, ...]:
        return tuple(value for value in vars(self).values() if isinstance(value, Target))

    def next_break(self, time: Array, horizon: Array) -> Array:
        """The first kink or jump in (time, horizon], or inf."""
        return earliest(jnp.array([signal.next_break(time, horizon) for signal in self.signals]))


def value_at(signal: Array | Target, time: Array) -> Array:
    return signal(time) if isinstance(signal, Target) else signal
