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
from jax import Array, lax

from ..numerics.arrays import select
from ..numerics.roots import bracketed_root
from ..status import Status
from .bulk import VARIANCES, Bulk, depth_rule, is_rough, is_truncated
from .census import census
from .driver import Answer
from .resolution import default_tolerance


class Threshold(NamedTuple):
    """The edge of chaos for one gain and activation.

    Attributes:
        variance: u.
        static_variance: b_c²: at most 0 if no field is needed, and `inf` if none helps.
        excess: how far g² E φ'² can be above 1; its inverse is a relaxation time.
        peak: the variance at which it is largest.
        chaotic, at_rest: whether the steady state without feedback is chaotic, or silent.
    """

    variance: Array
    static_variance: Array
    excess: Array
    peak: Array
    chaotic: Array
    at_rest: Array
    status: Status


class Onset(NamedTuple):
    """The edge of chaos at one variance: 1 / g², and b_c²."""

    softness: Array
    static_variance: Array


def onset(bulk: Bulk, variance: Array) -> Onset:
    if variance.ndim and bulk.noise is not None:
        return jax.vmap(partial(onset, bulk))(variance)
    mean = bulk.mean(variance)
    found = bulk.activation.moments(variance, mean)
    if bulk.noise is None:
        return Onset(found.square_slope, found.surplus / found.square_slope)
    (theta, weights), noise = depth_rule(), bulk.noise
    kernel_curvature = bulk.phi.kernel_curvature(variance, mean)

    def at(fraction: Array) -> tuple[Array, Array]:
        """d ∫ θ C'', and D² less what a fall by this fraction of the variance balances."""
        depth = fraction * variance
        curvature = depth * kernel_curvature((1 - theta) * depth)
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
    if bulk.bias is None:
        # Rounding in the quadrature must not make a network chaotic that is at rest at gain 1.
        at_rest = jnp.mean(fixed.activation.slope(jnp.array([-1e-20, 1e-20])) ** 2)
        excess = excess.at[0].set(fixed.gain**2 * at_rest - 1)
    endless = excess[-1] > 0
    exists = jnp.any(excess > 0) & ~endless
    last = jnp.max(jnp.where(exists & (excess > 0), jnp.arange(len(grid)), 0))
    bulk = select(exists, bulk, fixed)  # or an edge that does not exist would give NaN gradients
    gain = bulk.gain
    variance = bracketed_root(
        lambda u: 1 - gain**2 * onset(bulk, u).softness,
        grid[last],
        jnp.where(exists, grid[last + 1], 0),
    )
    found = onset(bulk, jnp.where(exists, variance, 1))
    needed = jnp.where(exists, found.static_variance, jnp.where(endless, jnp.inf, 0))
    unresolved = endless & bulk.activation.saturates()
    unresolved |= is_unresolved(bulk, jnp.where(exists, variance, 1))
    status, chaotic = Status.first(activation_unresolved=unresolved), fixed.with_held(0) < needed
    peak, excess = grid[jnp.nanargmax(excess)], jnp.nanmax(excess)
    if bulk.activation.sigmoidal:
        return Threshold(variance, needed, excess, peak, chaotic, ~chaotic, status)

    # The threshold means something only if a single state leads from no feedback up to it.
    fields = fixed.with_held(0), jnp.where(exists, needed, 0)
    states = jax.vmap(partial(census, fixed))(jnp.stack([fields[0], jnp.maximum(*fields)]))
    chaotic = states.chaotic[0]
    jumps = exists & ~(jnp.abs(1 - gain**2 * found.softness) < default_tolerance())
    own = Status.first(
        bistable=states.several[0] | (chaotic & (states.several[1] | jumps)),
        diverged=(states.status == "diverged")[0],
        not_converged=~states.exists[0],
    )
    excess = excess if bulk.bias is None else states.excess[0]
    silent = bulk.activation(bulk.rest) == 0
    at_rest = silent & states.at_rest[0]
    return Threshold(variance, needed, excess, peak, chaotic, at_rest, status.then(own))


def is_unresolved(bulk: Bulk, variance: Array) -> Array:
    """Whether an `onset` at this variance cannot be trusted."""
    bulk, variance = lax.stop_gradient((bulk, variance))
    mean = jax.tree.map(jnp.nan_to_num, bulk.mean(variance))
    rough = is_rough(bulk.activation, variance, mean)
    return rough if bulk.noise is None else rough | is_truncated(bulk, variance, mean)


def is_chaotic(bulk: Bulk, edge: Threshold, static_variance: Array, frozen: Array) -> Array:
    """Whether a static field leaves chaos, given the variance of its fixed point."""
    too_weak = static_variance < edge.static_variance
    if bulk.activation.sigmoidal:
        return too_weak
    # An activation that is steepest away from 0 also has stable states below its chaotic range.
    bulk, frozen = lax.stop_gradient((bulk, frozen))
    stable = bulk.gain**2 * bulk.activation.mean_square_slope(frozen) <= 1
    return too_weak & ~(stable & (frozen < edge.peak))


def critical_field(bulk: Bulk, edge: Threshold) -> Answer:
    """The feedback σ ŷ_c, or 0 if the network is not chaotic without feedback."""
    needed = edge.static_variance - bulk.with_held(0)
    chaotic = edge.chaotic & (needed > 0)
    return Answer(jnp.where(chaotic, jnp.sqrt(jnp.where(chaotic, needed, 1)), 0), edge.status)
