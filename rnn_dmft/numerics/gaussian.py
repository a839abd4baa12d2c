"""Expectations over a zero-mean Gaussian of any variance."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .arrays import tiny

REACH = 8.6  # standard deviations; the mass beyond is below double rounding


def gaussian_rule(variance: Array, count: int = 257) -> tuple[Array, Array]:
    """Points x and weights w, on a new last axis, such that E f(x) = sum(w * f(x)).

    A saturating function bends near x = 0 however wide the Gaussian is. This is the trapezoid
    rule on a sinh grid, which is fine there and coarse in the tails. It converges geometrically,
    where Gauss-Hermite quadrature needs a number of nodes proportional to the variance.
    """
    deviation = jnp.sqrt(jnp.maximum(variance, tiny()))[..., None]
    stretch = jax.lax.stop_gradient(jnp.arcsinh(REACH * deviation / 3 + 0.1))
    growth = jnp.exp(stretch * np.linspace(-1, 1, count))
    standard = REACH * (growth - 1 / growth) / (2 * jnp.sinh(stretch))
    weights = jnp.exp(-(standard**2) / 2) * (growth + 1 / growth)
    return deviation * standard, weights / jnp.sum(weights, axis=-1, keepdims=True)
