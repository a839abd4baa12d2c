"""Find the orbit of a stationary state: the variance that it starts from, and its plateau."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..numerics.arrays import epsilon, select, tiny
from ..numerics.roots import implicit
from ..status import Status
from .bulk import Bulk, depth_rule, fixed_point_variance, is_rough, is_truncated
from .census import census
from .fall import Fall, frozen_field
from .orbit import Orbit, tables
from .resolution import default_tolerance
from .threshold import Threshold, is_chaotic, threshold


def find_orbit(bulk: Bulk, static_variance: Array | None, edge: Threshold | None = None) -> Orbit:
    """The stationary state under a static field of variance b², or under none.

    `edge` is the threshold, if that is already known.
    """
    if bulk.is_simple:
        return orbit_from_edge(bulk, edge or threshold(bulk), static_variance)
    return _general_orbit(bulk, jnp.zeros(()) if static_variance is None else static_variance)


def orbit_from_edge(bulk: Bulk, edge: Threshold, static_variance: Array | None) -> Orbit:
    """Without noise or a mean, Newton's method from the edge of chaos is enough, and is quick."""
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
    slope = bulk.phi.mean_square_slope(variance)
    gap = jnp.where(
        chaotic, depth * curvature, jnp.maximum(1 - bulk.gain**2 * slope, epsilon() ** 2)
    )
    third = jnp.where(chaotic, third / curvature, 3)  # a cubic stands in at a fixed point
    unresolved, rough = is_truncated(bulk, variance), is_rough(bulk.phi, variance)
    status = Status.first(
        activation_unresolved=jnp.where(chaotic, unresolved, ~exists | rough),
        not_converged=chaotic & ~(converged & jnp.all(tables().difference @ third > 0)),
    )
    decay_time, status = bulk.time_constant * lax.rsqrt(gap), edge.status.then(status)
    return Orbit(chaotic, variance, plateau, slope, decay_time, third, None, status)


def _third(bulk: Bulk, variance: Array, drop: Array | float, span: Array) -> Array:
    """V''' at the nodes of a span of covariances, whose top is `drop` below the variance."""
    return bulk.gain**2 * bulk.phi.kernel_curvature(variance)(drop + span * (1 - depth_rule()[0]))


def _conditions(
    bulk: Bulk, static_variance: Array, variance: Array, plateau: Array, depth: Array
) -> Array:
    """Both vanish on the orbit. They keep the digits of a small plateau."""
    theta, weights = depth_rule()
    above, below = _third(
        bulk, variance, jnp.stack([0, depth])[:, None], jnp.stack([depth, plateau])[:, None]
    )
    # The equal heights at both ends, V(Δ∞) = V(Δ₀), fix V'' at both.
    at_variance = depth * weights @ (theta * (2 - theta) * above)
    at_plateau = -depth * weights @ ((1 - theta) ** 2 * above)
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
        return _conditions(bulk, static_variance, *state(unknowns))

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
    return (variance, plateau, _third(bulk, variance, 0, depth)), misfit < default_tolerance()


def _general_orbit(bulk: Bulk, static_variance: Array) -> Orbit:
    """The orbit of the one state that a census finds."""
    found = census(bulk, static_variance)

    def mean_at(variance: Array) -> Array | None:
        return (
            None if found.mean is None else implicit(partial(bulk.imbalance, variance), found.mean)
        )

    def conditions(unknowns: Array) -> Array:
        variance, log_depth = unknowns
        mean = mean_at(variance)
        # A fixed point has no depth. A harmless one keeps NaN out of its derivatives.
        fall = Fall.of(bulk, jnp.where(found.falls, variance, 1), mean)(log_depth)
        frozen = frozen_field(bulk, variance, mean)
        first, needed = select(found.falls, (fall.overshoot, fall.field), (log_depth, frozen))
        return jnp.stack([first, needed - static_variance])

    variance, log_depth = _implicit_pair(conditions, jnp.stack([found.variance, found.log_depth]))
    mean = mean_at(variance)
    fall = Fall.of(bulk, jnp.where(found.falls, variance, 1), mean)(log_depth)
    slope = bulk.phi.mean_square_slope(variance, mean)
    # The search stays just clear of 0, but rest should be exact.
    variance, mean = jax.tree.map(
        lambda x: x - lax.stop_gradient(x) * (found.at_rest & (x**2 < 1e4 * tiny())),
        (variance, mean),
    )
    plateau = jnp.where(found.falls, -variance * jnp.expm1(log_depth), variance)
    gap = jnp.where(found.falls, fall.gap, jnp.maximum(1 - bulk.gain**2 * slope, epsilon() ** 2))
    third = jnp.where(found.falls, fall.third / gap, 3)
    speed = None if bulk.noise is None else jnp.sqrt(fall.kick / gap)
    decay_time = bulk.time_constant * lax.rsqrt(gap)
    return Orbit(
        found.chaotic, variance, plateau, slope, decay_time, third, speed, found.status, mean
    )
