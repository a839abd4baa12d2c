"""What reaches the network from outside."""

from jax import Array

from ..targets.base import Target
from .base import Moment, Term, value_at


class Input(Term):
    """w · I(t), with weights of its own for each channel."""

    signal: Array | Target

    @property
    def name(self) -> str:
        return "input" if self.is_static else "a moving input"

    @property
    def is_static(self) -> bool:
        return not self.signals

    def field(self, now: Moment) -> Array:
        return value_at(self.signal, now.time)


class Noise(Term):
    """√(2 D τ) ξ(t), white and independent from unit to unit."""

    variance: Array

    @property
    def name(self) -> str:
        return "noise_variance"

    @property
    def is_static(self) -> bool:
        return True

    def noise(self) -> Array:
        return self.variance
