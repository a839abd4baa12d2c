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
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import legendre

from ..numerics.arrays import epsilon, select, table
from ..numerics.collocation import gauss_legendre, interpolation_matrix, legendre_sum, to_legendre
from ..numerics.roots import bisect, bracketed_root
from ..status import Status
from .bulk import Bulk, depth_rule, fixed_point_variance, is_rough, is_truncated
from .resolution import default_tolerance
from .threshold import Threshold, is_chaotic, is_unresolved, quiet_variance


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
        speed: -dθ/dτ at lag 0, per decay time; None without noise.
    """

    chaotic: Array
    variance: Array
    plateau: Array
    stability: Array
    decay_time: Array
    third: Array
    speed: Array | None
    status: Status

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

    def along(self, values: Array) -> Array:
        """A function of θ at the nodes, at the θ of this orbit's own nodes."""
        return (
            values
            if self.speed is None
            else legendre_sum(tables().series @ values, jnp.sqrt(self._fallen()))
        )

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


def find_orbit(bulk: Bulk, edge: Threshold, static_variance: Array | None) -> Orbit:
    """The stationary state under a static field of variance b², or under none."""
    if bulk.noise is not None:
        return _noisy_orbit(
            bulk, bulk.noise, edge, jnp.zeros(()) if static_variance is None else static_variance
        )
    theta, weights = depth_rule()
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
    unresolved, rough = is_truncated(bulk, variance), is_rough(bulk.phi, variance)
    status = Status.first(
        activation_unresolved=jnp.where(chaotic, unresolved, ~exists | rough),
        not_converged=chaotic & ~(converged & jnp.all(tables().difference @ third > 0)),
    )
    decay_time, status = bulk.time_constant * lax.rsqrt(gap), edge.status.then(status)
    return Orbit(chaotic, variance, plateau, stability, decay_time, third, None, status)


def _third(bulk: Bulk, variance: Array, low: Array | float, span: Array) -> Array:
    """V''' at the nodes of the covariances from `low` to `low + span`."""
    return bulk.gain**2 * bulk.phi.curvature(low + span * depth_rule()[0], variance)


def _conditions(
    bulk: Bulk,
    static_variance: Array,
    variance: Array,
    plateau: Array,
    depth: Array,
    kick: Array | float,
) -> Array:
    """Both vanish on the orbit. `kick` is the square of its first speed over its depth."""
    theta, weights = depth_rule()
    above, below = _third(
        bulk, variance, jnp.stack([plateau, 0])[:, None], jnp.stack([depth, plateau])[:, None]
    )
    # The heights at both ends, V(Δ∞) - V(Δ₀) = D² / 2, fix V'' at both.
    at_variance = depth * weights @ (theta * (2 - theta) * above) - kick
    at_plateau = -depth * weights @ ((1 - theta) ** 2 * above) - kick
    # The plateau is level: V'(Δ∞) = 0, integrated by parts from Δ = 0.
    held = plateau**2 * weights @ (theta * below) - plateau * at_plateau
    static = static_variance + bulk.gain**2 * bulk.phi.mean(variance) ** 2
    excess = bulk.gain**2 * bulk.phi.mean_square_slope(variance) - 1
    return jnp.stack([excess - at_variance, (held - static) / variance])


def _solve_pair(matrix: Array, right: Array) -> Array:
    (a, b), (c, d) = matrix
    return jnp.stack([d * right[0] - b * right[1], a * right[1] - c * right[0]]) / (a * d - b * c)


def _implicit_pair(conditions: Callable[[Array], Array], root: Array) -> Array:
    def solve(linear: Callable[[Array], Array], right: Array) -> Array:
        return _solve_pair(jax.jacfwd(linear)(jnp.zeros(2)), right)

    return lax.custom_root(conditions, root, lambda _, known: known, solve)


def _chaotic_state(
    bulk: Bulk, static_variance: Array, edge: Threshold, needed: Array
) -> tuple[tuple[Array, Array, Array], Array]:
    """Δ₀, Δ∞ and V''' between them, by Newton's method in log Δ₀ and Δ∞/Δ₀."""

    def state(unknowns: Array) -> tuple[Array, Array, Array]:
        variance = edge.variance * jnp.exp(unknowns[0])
        return variance, variance * unknowns[1], variance * (1 - unknowns[1])

    def conditions(unknowns: Array) -> Array:
        return _conditions(bulk, static_variance, *state(unknowns), 0.0)

    def improve(loop: tuple[Array, ...]) -> tuple[Array, ...]:
        unknowns, _, _, count = loop
        jacobian, values = jax.jacfwd(lambda u: (conditions(u),) * 2, has_aux=True)(unknowns)
        step = _solve_pair(jacobian, values)
        step = step / jnp.maximum(1, jnp.abs(step[0]))
        new = jnp.clip(unknowns - step, np.array([-np.inf, 0]), np.array([np.inf, 1]))
        moving = jnp.max(jnp.abs(new - unknowns)) > epsilon() ** 0.6
        return lax.stop_gradient((new, jnp.max(jnp.abs(values)), moving, count + 1))

    bias = bulk.gain**2 * bulk.phi.mean(edge.variance) ** 2
    start = lax.stop_gradient(
        jnp.array([0, (static_variance + bias) / (edge.static_variance + bias)])
    )
    unknowns, misfit, _, _ = lax.while_loop(
        lambda loop: loop[2] & (loop[3] < 30), improve, (start, jnp.zeros(()), needed, jnp.array(0))
    )
    variance, plateau, depth = state(_implicit_pair(conditions, unknowns))
    return (variance, plateau, _third(bulk, variance, plateau, depth)), misfit < default_tolerance()


def _noisy_orbit(bulk: Bulk, noise: Array, edge: Threshold, static_variance: Array) -> Orbit:
    """With noise there is an orbit on both sides of the transition, and its depth can be tiny.

    So the unknowns are the logarithms of Δ₀ and of depth / Δ₀, and are found by bisection.
    """

    def state(logarithms: Array) -> tuple[Array, Array, Array]:
        variance = jnp.exp(logarithms[0])
        return variance, -variance * jnp.expm1(logarithms[1]), variance * jnp.exp(logarithms[1])

    def conditions(bulk: Bulk, static_variance: Array, logarithms: Array) -> Array:
        variance, plateau, depth = state(logarithms)
        kick = (bulk.noise / depth) ** 2  # pyright: ignore
        return _conditions(bulk, static_variance, variance, plateau, depth, kick)

    fixed = partial(conditions, *lax.stop_gradient((bulk, static_variance)))

    def with_depth(log_variance: Array) -> Array:
        # The first condition falls with the depth. If it is still positive at a plateau of 0,
        # the variance is too small.
        lowest = jnp.minimum(lax.stop_gradient(jnp.log(noise)) - log_variance - 1, 0)
        fraction = bisect(
            lambda x: fixed(jnp.stack([log_variance, x]))[0] < 0, lowest, jnp.zeros(())
        )
        return jnp.stack([log_variance, fraction])

    def is_enough(log_variance: Array) -> Array:
        logarithms = with_depth(log_variance)
        return (logarithms[1] < 0) & (fixed(logarithms)[1] > 0)

    # The variance lies between the noise's own, and that if the noise were a static field.
    quiet = lax.stop_gradient(quiet_variance(bulk, static_variance))
    chaotic = is_chaotic(bulk, edge, static_variance, quiet)
    ends = lax.stop_gradient(jnp.log(jnp.array([0.99 * noise, 1.01 * quiet])))
    ends = jnp.where(
        chaotic,
        jnp.maximum(ends, lax.stop_gradient(jnp.log(edge.variance * np.array([0, 1.01])))),
        ends,
    )
    logarithms = with_depth(bisect(is_enough, *ends))
    misfit = jnp.max(jnp.abs(fixed(logarithms)))
    variance, plateau, depth = state(
        _implicit_pair(partial(conditions, bulk, static_variance), logarithms)
    )

    (theta, weights), third = depth_rule(), depth * _third(bulk, variance, plateau, depth)
    gap = weights @ ((1 - theta) ** 2 * third) + (noise / depth) ** 2
    status = Status.first(
        activation_unresolved=is_unresolved(bulk, variance),
        not_converged=~(misfit < default_tolerance()),
    )
    stability = bulk.gain**2 * bulk.phi.mean_square_slope(variance)
    decay_time, speed = bulk.time_constant * lax.rsqrt(gap), noise / depth * lax.rsqrt(gap)
    return Orbit(
        chaotic,
        variance,
        plateau,
        stability,
        decay_time,
        third / gap,
        speed,
        edge.status.then(status),
    )
