"""Find the orbit of a stationary state: the variance that it starts from, and its plateau."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..numerics.arrays import epsilon, select
from ..numerics.roots import bisect
from ..status import Status
from .bulk import Bulk, depth_rule, fixed_point_variance, is_rough, is_truncated
from .orbit import Orbit, tables
from .resolution import default_tolerance
from .threshold import Threshold, is_chaotic, is_unresolved, quiet_variance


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
