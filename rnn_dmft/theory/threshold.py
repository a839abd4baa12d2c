"""The edge of chaos.

A static field of standard deviation b freezes the network at the variance u where

    g² E φ'(√u z)² = 1,      b_c² = u - g² E φ(√u z)².
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..numerics.roots import bracketed_root
from ..status import Status
from .bulk import VARIANCES, Bulk, fixed_point_variance, is_rough, moments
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


def threshold(bulk: Bulk) -> Threshold:
    activation, grid = bulk.activation, jnp.asarray(VARIANCES)
    fixed = jax.lax.stop_gradient(bulk)
    excess = fixed.gain**2 * moments(fixed.activation, grid).square_slope - 1
    # Rounding in the quadrature must not make a network chaotic that is at rest at gain 1.
    at_rest = jnp.mean(fixed.activation.slope(jnp.array([-1e-20, 1e-20])) ** 2)
    excess = excess.at[0].set(fixed.gain**2 * at_rest - 1)
    exists = jnp.any(excess > 0)
    last = jnp.max(jnp.where(excess > 0, jnp.arange(len(grid)), 0))
    gain = jnp.where(exists, bulk.gain, 1)
    variance = bracketed_root(
        lambda u: 1 - gain**2 * moments(activation, u).square_slope,
        grid[last],
        jnp.where(exists, grid[last + 1], 0),
    )
    unresolved = (excess[-1] > 0) | is_rough(activation, jnp.where(exists, variance, 1))
    needed = jnp.where(exists, gain**2 * moments(activation, variance).surplus, 0)
    status = Status.first(activation_unresolved=unresolved)
    return Threshold(variance, needed, jnp.max(excess), grid[jnp.argmax(excess)], status)


def is_chaotic(bulk: Bulk, edge: Threshold, static_variance: Array, frozen: Array) -> Array:
    """Whether a static field leaves chaos, given the variance of its fixed point."""
    too_weak = static_variance < edge.static_variance
    if bulk.activation.sigmoidal:
        return too_weak
    # An activation that is steepest away from 0 also has stable states below its chaotic range.
    bulk, frozen = jax.lax.stop_gradient((bulk, frozen))
    stable = bulk.gain**2 * bulk.activation.mean_square_slope(frozen) <= 1
    return too_weak & ~(stable & (frozen < edge.peak))


def is_at_rest(bulk: Bulk, edge: Threshold) -> Array:
    """Whether the steady state without feedback is silent, and so can never learn."""
    bulk = jax.lax.stop_gradient(bulk)
    frozen = fixed_point_variance(bulk, None)[0]
    silent = (frozen == 0) & (bulk.activation(jnp.zeros(())) == 0)
    return silent & ~is_chaotic(bulk, edge, jnp.zeros(()), frozen)


def critical_field(bulk: Bulk, edge: Threshold) -> Answer:
    """b_c, or 0 if the network is not chaotic without feedback, from any start."""
    bulk = jax.lax.stop_gradient(bulk)
    frozen = fixed_point_variance(bulk, None)[0]
    chaotic, bistable = is_chaotic(bulk, edge, jnp.zeros(()), frozen), False
    if not bulk.activation.sigmoidal:
        variances = jax.lax.stop_gradient(edge.variance) * np.geomspace(1e-3, 1, 64)
        grows = bulk.gain**2 * bulk.activation.mean_square(variances) > variances
        bistable = ~chaotic & (edge.static_variance > 0) & jnp.any(grows & (variances > frozen))
    value = jnp.where(chaotic, jnp.sqrt(jnp.where(chaotic, edge.static_variance, 1)), 0)
    return Answer(value, edge.status.then(Status.first(bistable=bistable)))
