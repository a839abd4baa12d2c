"""Currents that are the same for every unit, and so give x a mean."""

from jax import Array

from ..targets.base import Target
from .base import Term, value_at


class Bias(Term):
    """b(t)."""

    signal: Array | Target

    @property
    def name(self) -> str:
        return "bias" if self.is_static else "a moving bias"

    @property
    def is_static(self) -> bool:
        return not self.signals

    def bias(self, time: Array) -> Array:
        return value_at(self.signal, time)


class MeanCoupling(Term):
    """J₀ ⟨φ⟩, as if each coupling had the mean J₀ / N."""

    strength: Array

    @property
    def name(self) -> str:
        return "mean_coupling"

    @property
    def is_static(self) -> bool:
        return True

    def coupling(self) -> Array:
        return self.strength
