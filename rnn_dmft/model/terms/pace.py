"""When the readout learns."""

import jax.numpy as jnp
from jax import Array

from .base import Term


class LearningStop(Term):
    """The readout is frozen from `time` on."""

    time: Array

    @property
    def name(self) -> str:
        return "learning_stop"

    def pace(self, time: Array) -> Array:
        return jnp.where(time < self.time, 1.0, 0.0)

    def next_break(self, time: Array, horizon: Array) -> Array:
        return jnp.where((time < self.time) & (self.time <= horizon), self.time, jnp.inf)
