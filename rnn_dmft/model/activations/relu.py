"""Rectified linear units, whose Gaussian moments all have closed forms."""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from ...numerics.arrays import epsilon, tiny
from ...numerics.orthant import Level, conditional_levels, density, orthant
from .base import Activation, Moments


class ReLU(Activation):
    """φ(x) = max(x, 0). `jax.nn.relu` selects it too.

    With deviations a and c, means m = a h and n = c k, and s = √(1 - ρ²),

        C = (m n + Δ) P + m c Φ'(k) Φ(h') + n a Φ'(h) Φ(k') + a c s Φ'(h) Φ'(k'),

    where P = E φ'(x) φ'(x'), h' = (h - ρ k) / s and k' = (k - ρ h) / s.
    """

    nodes: int = eqx.field(static=True, default=7, repr=False)
    kinked: ClassVar[bool] = True

    def __call__(self, x: Array) -> Array:
        return jax.nn.relu(x)

    def with_mean(self) -> "ReLU":
        return self

    def for_tolerance(self, tolerance: float) -> "ReLU":
        return ReLU(5 if tolerance >= 1e-4 else 7 if tolerance >= 1e-6 else 9)

    def marginal(self, variance: Array, mean: Array | None = None) -> Array:
        inverse = lax.rsqrt(jnp.maximum(variance, 1e-10 * tiny()))
        scales = [jnp.maximum(variance, 0) * inverse, inverse]  # so that rest stays exactly 0
        if mean is None:
            return jnp.stack(scales)
        level = _level(mean * inverse)
        return jnp.stack([*scales, mean, *level, density(level.z)])

    def correlate(self, covariance: Array, left: Array, right: Array) -> Array:
        one, other, spread, both = self._pair(covariance, left, right)
        rest = one.deviation * other.deviation * spread * one.density * density(other.given.z)
        for a, b in (one, other), (other, one):
            rest += a.mean * b.deviation * b.density * a.given.below
        # Rounding takes ρ just past 1. Further out, a negative variance could feed on itself.
        most = 1.01 * one.deviation * other.deviation
        return (one.mean * other.mean + jnp.clip(covariance, -most, most)) * both + rest

    def partials(self, covariance: Array, left: Array, right: Array, *means: Array) -> list[Array]:
        # By Price's theorem, these are E φ'φ', then E φ''φ / 2 and E φ'φ for each side.
        sides = self.marginal(left, *means[:1]), self.marginal(right, *means[1:])
        one, other, spread, both = self._pair(covariance, *sides)
        in_variance, in_mean = [], []
        for a, b in (one, other), (other, one):
            at_kink = b.deviation * spread * _rate(b.given)
            in_variance.append(a.inverse * a.density * at_kink / 2)
            crossed = covariance * a.inverse * a.density * b.given.below
            in_mean.append(b.mean * both + b.deviation * b.density * a.given.below + crossed)
        return [both, *in_variance, *in_mean[: len(means)]]

    def _pair(self, covariance: Array, left: Array, right: Array) -> tuple:
        """Both sides of a pair of times, √(1 - ρ²) and P."""
        rho = covariance * left[1] * right[1]
        if len(left) == 2:
            zero, bound = jnp.zeros(()), 1 - epsilon() / 2
            half, rho = Level(zero, zero + 0.5), jnp.clip(rho, -bound, bound)
            spread = jnp.sqrt((1 - rho) * (1 + rho))
            one, other = (_Side(x[0], x[1], zero, density(zero), half) for x in (left, right))
            return one, other, spread, 0.25 + jnp.arctan(rho / spread) / (2 * math.pi)
        spread, *given = conditional_levels(left[3], right[3], rho)
        one, other = (
            _Side(x[0], x[1], x[2], x[5], y) for x, y in zip((left, right), given, strict=True)
        )
        return one, other, spread, orthant(Level(*left[3:5]), Level(*right[3:5]), rho, self.nodes)

    def moments(self, variance: Array, mean: Array | None = None) -> Moments:
        centre = jnp.zeros_like(variance) if mean is None else mean
        deviation, _, _, level, tail, height = self.marginal(variance, centre)
        active = Level(level, tail).below
        rate = centre * active + deviation * height
        return Moments(rate, active, variance * active + centre * rate, active, -centre * rate)

    def kernel_curvature(self, variance: Array, mean: Array | None = None) -> Callable:
        variance = jnp.maximum(variance, tiny())
        square = 0 if mean is None else _level(mean * lax.rsqrt(variance)).z ** 2

        def curvature(drop: Array) -> Array:
            short = jnp.maximum(drop / variance, 1e-30)  # 1 - ρ
            wide = jnp.maximum(2 - short, epsilon())
            return jnp.exp(-square / wide) * lax.rsqrt(short * wide) / (2 * math.pi * variance)

        return curvature


class _Side(NamedTuple):
    """One time of a pair. `given` is its level when the other's x is 0."""

    deviation: Array
    inverse: Array
    mean: Array
    density: Array
    given: Level


def _level(z: Array) -> Level:
    return Level.of(jnp.clip(z, -40, 40))  # further out, every tail is 0


def _rate(level: Level) -> Array:
    """E φ(z + level) for a standard z."""
    return level.z * level.below + density(level.z)
