"""The stationary autocovariance, as the orbit of a particle in a potential.

At constant output Δ''(τ) = -V'(Δ), with V'' = g² ∂C/∂Δ - 1. In chaos Δ falls from the variance
Δ₀ onto a hilltop of V at the plateau Δ∞. Near the transition, and near gain 1, V is almost flat
and its differences are lost to rounding. So everything here is an integral of V''' = g² ∂²C/∂Δ²,
which is not small.

The orbit is Δ = Δ∞ + (Δ₀ - Δ∞) θ, with θ = 1 - x² and x = tanh w. For a cubic V the phase w
grows at a constant rate. For any other its rate is a smooth function of x in [0, 1].
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import legendre

from ..numerics.arrays import epsilon, select, table
from ..numerics.collocation import gauss_legendre, interpolation_matrix, legendre_sum, to_legendre
from ..numerics.roots import bracketed_root
from ..status import Status
from .bulk import Bulk, fixed_point_variance, is_rough, moments
from .resolution import default_tolerance
from .threshold import Threshold, is_chaotic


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
    x, x_weights = gauss_legendre(40)
    theta, weights = 1 - x**2, 2 * x * x_weights

    def average(weights: np.ndarray, points: np.ndarray) -> np.ndarray:
        return np.einsum("q,nqk->nk", weights, interpolation_matrix(x, points))

    below = np.sqrt(1 - np.outer(theta, theta))  # x at the fractions θ of each θ
    slope = average(weights * theta * (1 - theta), below)
    return Tables(
        x,
        x_weights,
        theta,
        weights,
        series=to_legendre(x),
        primitive=legendre.legint(to_legendre(x), lbnd=-1, scl=0.5),
        integral=theta[:, None] * average(weights, below),
        mean=theta[:, None] * average(weights * (1 - theta), below),
        difference=average(weights, np.outer(x, x)) @ slope,
    )


class Orbit(eqx.Module):
    """A stationary state, on either side of the transition.

    Attributes:
        variance, plateau: Δ₀ and Δ∞, which are equal at a fixed point.
        stability: g² E φ'².
        decay_time: τ / √(-V''(Δ∞)), over which Δ - Δ∞ falls by e at long lags.
        third: V''' at the nodes, scaled so that V''(θ) = -1 + ∫ third dθ.
    """

    chaotic: Array
    variance: Array
    plateau: Array
    stability: Array
    decay_time: Array
    third: Array
    status: Status

    @property
    def slowness(self) -> Array:
        """dτ/dw at the nodes, in decay times. It tends to 2 at long lags."""
        return jnp.sqrt(2 / (tables().difference @ self.third))

    @property
    def area(self) -> Array:
        """The integral of Δ - Δ∞ over all positive lags."""
        decay_time = jnp.where(self.chaotic, self.decay_time, 0)
        return (self.variance - self.plateau) * decay_time * (tables().x_weights @ self.slowness)

    def autocovariance(self, lags: Array) -> Array:
        slowness = self.slowness
        delay = tables().primitive @ ((slowness - 2) / tables().theta)
        # Beyond this many decay times the rest is below rounding, and an infinite lag is fine.
        lags = jnp.abs(jnp.where(jnp.isinf(lags), 1e30, lags))
        lags = jnp.minimum(lags / jnp.where(self.chaotic, self.decay_time, 1), 60)

        def lateness(phase: Array) -> Array:
            # The shift by 1 makes the root's relative tolerance an absolute one near lag 0.
            return 2 * (phase - 1) + legendre_sum(delay, jnp.tanh(phase - 1)) - lags

        high = 1.01 + lags / jnp.min(slowness)
        phase = bracketed_root(lateness, 0.99 + 0 * lags, high, 1 + lags / 2) - 1
        return self.plateau + (self.variance - self.plateau) / jnp.cosh(phase) ** 2


def find_orbit(bulk: Bulk, edge: Threshold, static_variance: Array | None) -> Orbit:
    """The stationary state under a static field of variance b², or under none."""
    theta, weights = tables().theta, tables().weights
    frozen, exists = fixed_point_variance(bulk, static_variance)
    static_variance = jnp.zeros(()) if static_variance is None else static_variance
    chaotic = is_chaotic(bulk, edge, static_variance, frozen)
    # Gating what enters the chaotic branch keeps its NaNs out of a fixed point's gradients.
    gated = select(chaotic, (bulk, static_variance), lax.stop_gradient((bulk, static_variance)))
    (variance, plateau, third), converged = _chaotic_state(*gated, lax.stop_gradient(edge), chaotic)
    depth = jnp.maximum(variance - plateau, epsilon() * variance)
    curvature = weights @ ((1 - theta) ** 2 * third)  # -V''(Δ∞) / depth

    variance, plateau = jnp.where(chaotic, variance, frozen), jnp.where(chaotic, plateau, frozen)
    stability = bulk.gain**2 * bulk.phi.mean_square_slope(variance)
    gap = jnp.where(chaotic, depth * curvature, jnp.maximum(1 - stability, epsilon() ** 2))
    third = jnp.where(chaotic, third / curvature, 3)  # a cubic stands in at a fixed point
    unresolved = _kernel_error(bulk, lax.stop_gradient(variance)) > 10 * default_tolerance()
    rough = is_rough(bulk.phi, variance)
    status = Status.first(
        activation_unresolved=jnp.where(chaotic, unresolved, ~exists | rough),
        not_converged=chaotic & ~(converged & jnp.all(tables().difference @ third > 0)),
    )
    decay_time = bulk.time_constant * lax.rsqrt(gap)
    return Orbit(chaotic, variance, plateau, stability, decay_time, third, edge.status.then(status))


def _kernel_error(bulk: Bulk, variance: Array) -> Array:
    """How far the integral of ∂²C/∂Δ² is from its known value, E φ'² - (E φ')²."""
    theta, weights = tables().theta, tables().weights
    found = moments(bulk.phi, variance)
    integral = variance * weights @ bulk.phi.curvature(variance * theta, variance)
    return jnp.abs(1 - (integral + found.mean_slope**2) / found.square_slope)


def _chaotic_state(
    bulk: Bulk, static_variance: Array, edge: Threshold, needed: Array
) -> tuple[tuple[Array, Array, Array], Array]:
    """Δ₀, Δ∞ and V''' between them, by Newton's method in log Δ₀ and Δ∞/Δ₀."""
    theta, weights = tables().theta, tables().weights
    activation, square_gain = bulk.phi, bulk.gain**2

    def state(unknowns: Array) -> tuple[Array, Array, Array]:
        variance = edge.variance * jnp.exp(unknowns[0])
        plateau = variance * unknowns[1]
        points = jnp.stack([plateau + (variance - plateau) * theta, plateau * theta])
        return variance, plateau, square_gain * activation.curvature(points, variance)

    def conditions(unknowns: Array) -> Array:
        variance, plateau, (above, below) = state(unknowns)
        depth = variance - plateau
        # Equal heights, V(Δ₀) = V(Δ∞), fix V'' at both ends of the orbit.
        at_variance = depth * weights @ (theta * (2 - theta) * above)
        at_plateau = -depth * weights @ ((1 - theta) ** 2 * above)
        # The plateau is level: V'(Δ∞) = 0, integrated by parts from Δ = 0.
        held = plateau**2 * weights @ (theta * below) - plateau * at_plateau
        static = static_variance + square_gain * activation.mean(variance) ** 2
        excess = square_gain * activation.mean_square_slope(variance) - 1
        return jnp.stack([excess - at_variance, (held - static) / variance])

    def solve(matrix: Array, right: Array) -> Array:
        (a, b), (c, d) = matrix
        return jnp.stack([d * right[0] - b * right[1], a * right[1] - c * right[0]]) / (
            a * d - b * c
        )

    def improve(loop: tuple[Array, ...]) -> tuple[Array, ...]:
        unknowns, _, _, count = loop
        jacobian, values = jax.jacfwd(lambda u: (conditions(u),) * 2, has_aux=True)(unknowns)
        step = solve(jacobian, values)
        step = step / jnp.maximum(1, jnp.abs(step[0]))
        new = jnp.clip(unknowns - step, np.array([-np.inf, 0]), np.array([np.inf, 1]))
        moving = jnp.max(jnp.abs(new - unknowns)) > epsilon() ** 0.6
        return lax.stop_gradient((new, jnp.max(jnp.abs(values)), moving, count + 1))

    bias = square_gain * activation.mean(edge.variance) ** 2
    start = lax.stop_gradient(
        jnp.array([0, (static_variance + bias) / (edge.static_variance + bias)])
    )
    unknowns, misfit, _, _ = lax.while_loop(
        lambda loop: loop[2] & (loop[3] < 30), improve, (start, jnp.zeros(()), needed, jnp.array(0))
    )
    unknowns = lax.custom_root(
        conditions,
        unknowns,
        lambda _, known: known,
        lambda linear, right: solve(jax.jacfwd(linear)(jnp.zeros(2)), right),
    )
    variance, plateau, (third, _) = state(unknowns)
    return (variance, plateau, third), misfit < default_tolerance()
