"""The probability that two correlated Gaussians are both positive, by Owen's T function.

Every term is a tail, so the result stays accurate where it is tiny. T is only ever needed on
[0, 1], where a few Gauss nodes serve any arguments: each one more gains a factor of 34.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .arrays import epsilon


def density(z: Array) -> Array:
    return jnp.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)


class Level(NamedTuple):
    """A number z of standard deviations, and the Gaussian mass beyond |z|."""

    z: Array
    tail: Array

    @staticmethod
    def of(z: Array) -> "Level":
        return Level(z, lax.erfc(jnp.where(z < 0, -z, z) / math.sqrt(2)) / 2)

    @property
    def below(self) -> Array:
        """Φ(z)."""
        return jnp.where(self.z < 0, self.tail, 1 - self.tail)


def conditional_levels(h: Array, k: Array, rho: Array) -> tuple[Array, Level, Level]:
    """√(1 - ρ²), and the level of each of h + z and k + z' given that the other is 0."""
    rho = jnp.clip(rho, epsilon() / 2 - 1, 1 - epsilon() / 2)
    spread, sign = jnp.sqrt((1 - rho) * (1 + rho)), jnp.where(rho < 0, -1, 1)
    # Both differences are exact near |ρ| = 1, where h - ρk would be all rounding.
    levels = (((a - sign * b) + (sign - rho) * b) / spread for a, b in ((h, k), (k, h)))
    return spread, *map(Level.of, levels)  # pyright: ignore


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def orthant(h: Level, k: Level, rho: Array, nodes: int) -> Array:
    """P(h + z > 0 and k + z' > 0), for standard z and z' of correlation ρ."""
    # At h = k = 0 the wedges have no angle, but any limit gives the same sum.
    h, k = (x._replace(z=jnp.where(jnp.abs(x.z) < 1e-20, 1e-20, x.z)) for x in (h, k))
    _, given_k, given_h = conditional_levels(h.z, k.z, rho)
    return ((h.z > 0) & (k.z > 0)) - _wedge(h, given_h, nodes) - _wedge(k, given_k, nodes)


@orthant.defjvp
def _orthant_jvp(nodes: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (h, k, rho), (dh, dk, drho) = primals, tangents
    spread, given_k, given_h = conditional_levels(h.z, k.z, rho)
    joint = jnp.where(jnp.abs(rho) < 1, density(given_h.z) / spread, 0)
    change = density(h.z) * (given_h.below * dh.z + joint * drho)
    return orthant(h, k, rho, nodes), change + density(k.z) * given_k.below * dk.z


def _wedge(own: Level, other: Level, nodes: int) -> Array:
    """sign(h) (Φ(-|h|) / 2 + T(|h|, a / |h|)), for the levels h and a."""
    h, a = jnp.abs(own.z), jnp.abs(other.z)
    far, ratio = jnp.maximum(h, a), jnp.minimum(h, a) / jnp.maximum(h, a)
    points, weights = (each[nodes:].tolist() for each in np.polynomial.legendre.leggauss(2 * nodes))
    secants = (1 + (ratio * point) ** 2 for point in points)
    terms = (w * jnp.exp(-(far**2) / 2 * s) / s for w, s in zip(weights, secants, strict=True))
    owen = ratio / (2 * math.pi) * sum(terms)
    owen = jnp.where(a > h, (own.tail + other.tail) / 2 - own.tail * other.tail - owen, owen)
    return jnp.sign(own.z) * (own.tail / 2 + jnp.sign(other.z) * owen)
