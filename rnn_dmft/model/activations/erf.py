"""The error function, whose Gaussian kernel is an arcsine."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from ...numerics.arrays import epsilon
from .base import Activation


class Erf(Activation):
    """φ(x) = erf(√π x / 2), scaled to slope 1 at the origin.

    C = (2/π) arcsin(Δ / √((Δ_tt + 2/π)(Δ_ss + 2/π))) at any variance.
    """

    sigmoidal: ClassVar[bool] = True

    def __call__(self, x: Array) -> Array:
        return jax.lax.erf(math.sqrt(math.pi) / 2 * x)

    def marginal(self, variance: Array) -> Array:
        return jax.lax.rsqrt(jnp.maximum(variance + 2 / math.pi, 0.3))[None]

    def correlate(self, covariance: Array, left: Array, right: Array) -> Array:
        bound = 1 - epsilon()
        sine = jnp.clip(covariance * left[0] * right[0], -bound, bound)
        # XLA's arctangent is twice as fast as its arcsine.
        return 2 / math.pi * jnp.arctan(sine * jax.lax.rsqrt((1 - sine) * (1 + sine)))
