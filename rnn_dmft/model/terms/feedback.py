"""The output, fed back."""

import jax.numpy as jnp
from jax import Array

from .base import Moment, Term


class Feedback(Term):
    """σ u · ŷ. The stationary theory takes ŷ as given."""

    scale: Array

    @property
    def name(self) -> str:
        return "feedback"

    @property
    def is_static(self) -> bool:
        return True

    def field(self, now: Moment) -> Array:
        return self.scale * now.output


class ForcedFeedback(Feedback):
    """σ u · (ŷ + β (ŷ* - ŷ)) until the learning stop, and σ u · ŷ from then on."""

    forcing: Array
    stop: Array | None

    @property
    def name(self) -> str:
        return "teacher_forcing"

    def field(self, now: Moment) -> Array:
        forcing = (
            self.forcing if self.stop is None else jnp.where(now.time < self.stop, self.forcing, 0)
        )
        return self.scale * (now.output + forcing * (now.target - now.output))
