"""The rule of the paper."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from .base import Lesson, Rule


class DeltaRule(Rule):
    """Gradient descent on the squared error: v' = α (ŷ* - ŷ) φ."""

    takes_triangle: ClassVar[bool] = True

    def network_direction(self, memory: None, activity: Array, rate: Array) -> tuple[Array, None]:
        return rate * activity, None

    def overlap(self, memory: None, lesson: Lesson) -> Array:
        return lesson.rate * lesson.square

    def learn(self, memory: None, lesson: Lesson, amounts: Array) -> tuple[Array, Array, None]:
        return jnp.zeros((lesson.past.shape[1], amounts.shape[1])), lesson.rate * amounts, None
