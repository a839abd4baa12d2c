"""The output, fed back."""

from jax import Array

from .base import Moment, Term


class Feedback(Term):
    """σ u · ŷ."""

    scale: Array

    @property
    def name(self) -> str:
        return "feedback"

    def field(self, now: Moment) -> Array:
        return self.scale * now.output
