"""Expectations over a zero-mean Gaussian of any variance."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .arrays import table, tiny
from .collocation import gauss_legendre

REACH = 8.6  # standard deviations; the mass beyond is below double rounding


def gaussian_rule(variance: Array, count: int = 96) -> tuple[Array, Array]:
    """Points x and weights w, on a new last axis, such that E f(x) = sum(w * f(x)).

    An activation bends, or has its kink, near x = 0 however wide the Gaussian is. So each side of
    0 gets `count` Gauss-Legendre nodes on a sinh grid, which is fine there and coarse in the
    tails. Gauss-Hermite quadrature would need a number of nodes proportional to the variance.
    """
    nodes, spacing = _both_sides(count)
    deviation = jnp.sqrt(jnp.maximum(variance, tiny()))[..., None]
    stretch = jax.lax.stop_gradient(jnp.log1p(REACH * deviation + 0.1))
    growth, end = jnp.exp(stretch * nodes), jnp.exp(stretch)
    standard = REACH * (growth - 1 / growth) / (end - 1 / end)
    weights = jnp.exp(-(standard**2) / 2) * (growth + 1 / growth) * spacing
    return deviation * standard, weights / jnp.sum(weights, axis=-1, keepdims=True)


@table
def _both_sides(count: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = gauss_legendre(count)
    return np.append(-nodes[::-1], nodes), np.append(weights[::-1], weights)
