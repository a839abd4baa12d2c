"""The stationary autocovariance, as the orbit of a particle in a potential.

At constant output Δ''(τ) = -V'(Δ), with V'' = g² ∂C/∂Δ - 1. In chaos Δ falls from the variance
Δ₀ onto a hilltop of V at the plateau Δ∞. Near the transition, and near gain 1, V is almost flat
and its differences are lost to rounding. So everything here is an integral of V''' = g² ∂²C/∂Δ²,
which is not small.

The orbit is Δ = Δ∞ + (Δ₀ - Δ∞) θ, with θ = 1 - x² and x = tanh w. For a cubic V the phase w
grows at a constant rate. For any other its rate is a smooth function of x in [0, 1].

Noise starts the orbit at the speed D. For a cubic V that is the same orbit joined part-way, at
tanh w = `entry`. The nodes x then measure the rest of the way in tanh w.
"""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import legendre

from ..numerics.arrays import table
from ..numerics.collocation import gauss_legendre, interpolation_matrix, legendre_sum, to_legendre
from ..numerics.roots import bracketed_root
from ..status import Status
from .bulk import depth_rule


class Tables(NamedTuple):
    """Gauss nodes in x, and linear maps of a function given at them."""

    x: np.ndarray
    x_weights: np.ndarray
    theta: np.ndarray
    weights: np.ndarray  # for integrals over θ
    series: np.ndarray  # its Legendre coefficients in x
    primitive: np.ndarray  # those of its integral from x = 0
    integral: np.ndarray  # its integral from θ = 0
    mean: np.ndarray  # the mean of that integral over [0, θ]
    difference: np.ndarray  # from V''' to the divided difference V[0, 0, 1, θ]


@table
def tables() -> Tables:
    theta, weights = depth_rule()
    x, x_weights = gauss_legendre(len(theta))

    def over_depth(weight: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The integral of weight(t) f(t θ) over t from 0 to 1."""
        # A rectifier's V''' grows as 1 / x, so it is x f that is taken for a polynomial.
        points = x[:, None] + np.outer(1 - x, x)
        factors = 2 * x_weights * weight((1 - points**2) / theta[:, None]) / (1 + x[:, None])
        return np.einsum("nq,nqk->nk", factors, interpolation_matrix(x, points)) * x

    above = np.einsum("q,nqk->nk", weights, interpolation_matrix(x, np.outer(x, x)))
    return Tables(
        x,
        x_weights,
        theta,
        weights,
        series=to_legendre(x),
        primitive=legendre.legint(to_legendre(x), lbnd=-1, scl=0.5),
        integral=theta[:, None] * over_depth(np.ones_like),
        mean=theta[:, None] * over_depth(lambda t: 1 - t),
        difference=above @ over_depth(lambda t: t * (1 - t)),
    )


class Orbit(eqx.Module):
    """A stationary state, on either side of the transition.

    Attributes:
        variance, plateau: Δ₀ and Δ∞, which are equal at a fixed point.
        square_slope: E φ'².
        decay_time: τ / √(-V''(Δ∞)), over which Δ - Δ∞ falls by e at long lags.
        third: V''' at the nodes, scaled so that V''(θ) = -1 + ∫ third dθ.
        speed: -dθ/dτ at lag 0, per decay time; None without noise.
        mean: m, or None if x has no mean.
    """

    chaotic: Array
    variance: Array
    plateau: Array
    square_slope: Array
    decay_time: Array
    third: Array
    speed: Array | None
    status: Status
    mean: Array | None = None

    @property
    def falls(self) -> Array:
        """Whether Δ depends on the lag."""
        return self.chaotic | (self.speed is not None)

    @property
    def entry(self) -> Array | float:
        if self.speed is None:
            return 0.0
        bend = legendre_sum(tables().series @ tables().difference @ self.third, jnp.zeros(()))
        return self.speed * lax.rsqrt(self.speed**2 + 2 * jnp.maximum(bend, 0))

    def along(self, values: Array | np.ndarray) -> Array:
        """A function of θ at the nodes, at the θ of this orbit's own nodes."""
        if self.speed is None:
            return jnp.asarray(values)
        return legendre_sum(jnp.asarray(tables().series @ values), jnp.sqrt(self._fallen()))

    def _fallen(self) -> Array:
        x, entry = tables().x, self.entry
        return jnp.asarray(x * (2 * entry + (1 - entry) * x) / (1 + entry))

    @property
    def tanh(self) -> Array:
        """tanh w at the nodes."""
        return jnp.asarray(self.entry + (1 - self.entry) * tables().x)

    @property
    def slowness(self) -> Array:
        """dτ/dw at the nodes, in decay times. It tends to 2 at long lags."""
        bend = self.along(tables().difference @ self.third)
        if self.speed is None:
            return jnp.sqrt(2 / bend)
        return 2 * self.tanh * lax.rsqrt(self.speed**2 + 2 * self._fallen() * bend)

    @property
    def area(self) -> Array:
        """The integral of Δ - Δ∞ over all positive lags, without noise."""
        decay_time = jnp.where(self.chaotic, self.decay_time, 0)
        return (self.variance - self.plateau) * decay_time * (tables().x_weights @ self.slowness)

    def autocovariance(self, lags: Array) -> Array:
        slowness, entry = self.slowness, self.entry
        delay = tables().primitive @ ((slowness - 2) / ((1 - tables().x) * (1 + self.tanh)))
        # Beyond this many decay times the rest is below rounding, and an infinite lag is fine.
        lags = jnp.abs(jnp.where(jnp.isinf(lags), 1e30, lags))
        lags = jnp.minimum(lags / jnp.where(self.falls, self.decay_time, 1), 60)

        def lateness(phase: Array) -> Array:
            # The shift by 1 makes the root's relative tolerance an absolute one near lag 0.
            tanh = jnp.tanh(phase - 1)
            x = tanh if self.speed is None else (1 + entry) * tanh / (1 + entry * tanh)
            return 2 * (phase - 1) + legendre_sum(delay, x) - lags

        high = 1.01 + lags / jnp.min(slowness)
        phase = bracketed_root(lateness, 0.99 + 0 * lags, high, 1 + lags / 2) - 1
        stretch = (
            jnp.cosh(phase) if self.speed is None else jnp.cosh(phase) + entry * jnp.sinh(phase)
        )
        return self.plateau + (self.variance - self.plateau) / stretch**2
