"""The edge of chaos.

A static field of standard deviation b freezes the network at the variance u where

    g² E φ'(√u z)² = 1,      b_c² = u - g² E φ(√u z)².

With noise the second equation still holds, but Δ goes on to fall by a depth d at long lags.
With C'' the kernel's curvature at Δ = u - (1 - θ) d, and integrals over θ from 0 to 1,

    g² (E φ'² - d ∫ θ C'') = 1,      g² d³ ∫ θ (1 - θ) C'' = D².
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..numerics.roots import bracketed_root
from ..status import Status
from .bulk import VARIANCES, Bulk, depth_rule, fixed_point_variance, is_rough, is_truncated, moments
from .driver import Answer


class Threshold(NamedTuple):
    """The edge of chaos for one gain and activation.

    Attributes:
        variance: u.
        static_variance: b_c², which is negative or zero if no field is needed.
        excess: how far the largest g² E φ'² is above 1; its inverse is a relaxation time.
        peak: the variance at which that is reached.
    """

    variance: Array
    static_variance: Array
    excess: Array
    peak: Array
    status: Status


class Onset(NamedTuple):
    """The edge of chaos at one variance: 1 / g², and b_c²."""

    softness: Array
    static_variance: Array


def onset(bulk: Bulk, variance: Array) -> Onset:
    found = moments(bulk.activation, variance)
    if bulk.noise is None:
        return Onset(found.square_slope, found.surplus / found.square_slope)
    if variance.ndim:
        return jax.vmap(partial(onset, bulk))(variance)
    (theta, weights), noise = depth_rule(), bulk.noise

    def at(fraction: Array) -> tuple[Array, Array]:
        """d ∫ θ C'', and D² less what a fall by this fraction of the variance balances."""
        depth = fraction * variance
        curvature = depth * bulk.phi.curvature(variance - (1 - theta) * depth, variance)
        lost = curvature @ (weights * theta)
        balanced = depth**2 * curvature @ (weights * theta * (1 - theta))
        return lost, noise**2 * (found.square_slope - lost) - balanced

    # If even a fall to 0 is too little, only a negative b² would leave chaos.
    spare = at(jnp.ones(()))[1]
    enough, fixed = spare < 0, lax.stop_gradient
    start = jnp.minimum(jnp.cbrt(fixed(1 / (1 - spare / (noise**2 * found.square_slope)))), 1)
    fraction = bracketed_root(
        lambda x: -at(x)[1], jnp.where(enough, 0.0, 1.0), jnp.ones(()), jnp.where(enough, start, 1)
    )
    lost = at(jnp.where(enough, fraction, 1))[0]
    softness = found.square_slope - lost
    shortfall = jnp.where(enough, 0, spare) / (variance + noise)
    return Onset(softness, (found.surplus - variance * lost - shortfall) / softness)


def threshold(bulk: Bulk) -> Threshold:
    fixed, grid = lax.stop_gradient(bulk), jnp.asarray(VARIANCES)
    excess = fixed.gain**2 * onset(fixed, grid).softness - 1
    # Rounding in the quadrature must not make a network chaotic that is at rest at gain 1.
    at_rest = jnp.mean(fixed.activation.slope(jnp.array([-1e-20, 1e-20])) ** 2)
    excess = excess.at[0].set(fixed.gain**2 * at_rest - 1)
    exists = jnp.any(excess > 0)
    last = jnp.max(jnp.where(excess > 0, jnp.arange(len(grid)), 0))
    gain = jnp.where(exists, bulk.gain, 1)
    variance = bracketed_root(
        lambda u: 1 - gain**2 * onset(bulk, u).softness,
        grid[last],
        jnp.where(exists, grid[last + 1], 0),
    )
    unresolved = (excess[-1] > 0) | is_unresolved(bulk, jnp.where(exists, variance, 1))
    needed = jnp.where(exists, onset(bulk, jnp.where(exists, variance, 1)).static_variance, 0)
    status = Status.first(activation_unresolved=unresolved)
    return Threshold(variance, needed, jnp.max(excess), grid[jnp.argmax(excess)], status)


def is_unresolved(bulk: Bulk, variance: Array) -> Array:
    """Whether an `onset` at this variance cannot be trusted."""
    rough = is_rough(bulk.activation, variance)
    return rough if bulk.noise is None else rough | is_truncated(bulk, variance)


def is_chaotic(bulk: Bulk, edge: Threshold, static_variance: Array, frozen: Array) -> Array:
    """Whether a static field leaves chaos, given the variance of its fixed point."""
    too_weak = static_variance < edge.static_variance
    if bulk.activation.sigmoidal:
        return too_weak
    # An activation that is steepest away from 0 also has stable states below its chaotic range.
    bulk, frozen = lax.stop_gradient((bulk, frozen))
    stable = bulk.gain**2 * bulk.activation.mean_square_slope(frozen) <= 1
    return too_weak & ~(stable & (frozen < edge.peak))


def is_at_rest(bulk: Bulk, edge: Threshold) -> Array:
    """Whether the undriven steady state is silent, and so can never learn."""
    bulk = lax.stop_gradient(bulk)
    frozen = fixed_point_variance(bulk, None)[0]
    silent = (frozen == 0) & (bulk.activation(jnp.zeros(())) == 0)
    return silent & ~is_chaotic(bulk, edge, jnp.zeros(()), frozen)


def critical_field(bulk: Bulk, edge: Threshold) -> Answer:
    """The feedback σ ŷ_c, or 0 if the network is not chaotic without feedback, from any start."""
    needed, bulk = edge.static_variance - bulk.with_held(0), lax.stop_gradient(bulk)
    held = bulk.with_held(0)
    frozen = held if bulk.activation.sigmoidal else quiet_variance(bulk, held)
    chaotic, bistable = is_chaotic(bulk, edge, held, frozen), False
    if not bulk.activation.sigmoidal:
        variances = lax.stop_gradient(edge.variance) * np.geomspace(1e-3, 1, 64)
        floor = held if bulk.noise is None else held + bulk.noise
        grows = bulk.gain**2 * bulk.activation.mean_square(variances) + floor > variances
        bistable = ~chaotic & (needed > 0) & jnp.any(grows & (variances > frozen))
    value = jnp.where(chaotic, jnp.sqrt(jnp.where(chaotic, needed, 1)), 0)
    return Answer(value, edge.status.then(Status.first(bistable=bistable)))


def quiet_variance(bulk: Bulk, static_variance: Array) -> Array:
    """The variance of the lowest state without chaos. With noise it is a close bound from above."""
    noise = 0 if bulk.noise is None else bulk.noise
    return fixed_point_variance(bulk, static_variance + noise)[0]
