"""Expectations over a Gaussian of any mean and variance."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .arrays import table, tiny
from .collocation import gauss_legendre

REACH = 8.6  # standard deviations; the mass beyond is below double rounding


def gaussian_rule(
    variance: Array, mean: Array | None = None, count: int = 96, bend: Array | float = 0.0
) -> tuple[Array, Array]:
    """Points x and weights w, on a new last axis, such that E f(mean + x) = sum(w * f(mean + x)).

    An activation bends, or has its kink, near 0 however wide the Gaussian is. So each side of that
    `bend` gets `count` Gauss-Legendre nodes on a sinh grid, which is fine there and coarse in the
    tails. Gauss-Hermite quadrature would need a number of nodes proportional to the variance.
    """
    nodes, sides, spacing = _both_sides(count)
    deviation = jnp.sqrt(jnp.maximum(variance, tiny()))[..., None]
    centre, length = 0.0, REACH
    if mean is not None:
        centre = lax.stop_gradient(jnp.clip((bend - mean)[..., None] / deviation, -REACH, REACH))
        length = REACH - sides * centre
    stretch = lax.stop_gradient(jnp.log1p(length * deviation + 0.1))
    growth, end = jnp.exp(stretch * nodes), jnp.exp(stretch)
    scale = length / (end - 1 / end)
    standard = centre + sides * scale * (growth - 1 / growth)
    weights = jnp.exp(-(standard**2) / 2) * scale * stretch * (growth + 1 / growth) * spacing
    return deviation * standard, weights / jnp.sum(weights, axis=-1, keepdims=True)


@table
def _both_sides(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    nodes, weights = (np.append(each[::-1], each) for each in gauss_legendre(count))
    return nodes, np.repeat([-1.0, 1.0], count), weights
