"""What the network and the theory need from a target."""

import abc
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ...checks import FINITE
from ..parameters import Parameterised, parameter


class Target(Parameterised):
    """The output ŷ*(t) that the readout learns."""

    # How many evenly spaced points of each block are compared with its polynomial.
    probes: ClassVar[int] = 0

    @abc.abstractmethod
    def __call__(self, t: Array) -> Array:
        """The value at one time: a number, or a vector for several outputs."""

    @property
    def shape(self) -> tuple[int, ...]:
        return jax.eval_shape(lambda: self(jnp.zeros(()))).shape

    def at(self, ts: ArrayLike) -> Array:
        """Values at many times, always with a last axis of outputs."""
        ts = jnp.asarray(ts)
        return jax.vmap(self.__call__)(ts.ravel()).reshape(*ts.shape, -1)

    def breaks(self) -> Array:
        """Times of kinks and jumps, at which steps end."""
        return jnp.zeros(0)

    def longest_step(self, time_constant: Array) -> Array:
        """A step short enough that no feature can hide inside it."""
        return jnp.array(jnp.inf)

    def features(self, duration: float | None) -> float:
        """Roughly how many stretches of its past need a history panel of their own."""
        return self.breaks().size


class Constant(Target):
    """A number or a vector. `Model.target` holds the bare array."""

    value: Array = parameter(FINITE, (0, 1))

    def __call__(self, t: Array) -> Array:
        return self.value
