"""Where chaos ends: the critical feedback, and the gain and scale that go with it.

A static feedback of standard deviation b = σ|ŷ| freezes the network at the variance u where

    g² E φ'(√u z)² = 1,      b_c² = u - g² E φ(√u z)².
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..model.activations.base import Activation
from ..model.model import Model, as_model
from ..numerics.arrays import norm
from ..numerics.gaussian import gaussian_rule
from ..numerics.roots import bracketed_root
from ..status import Status
from .driver import compiled, default_tolerance, masked

VARIANCES = (0.0, *np.geomspace(1e-3, 1e12, 46))  # where roots are bracketed


class Moments(NamedTuple):
    """Gaussian moments of φ at variance u. `surplus` is u E φ'² - E φ²."""

    mean: Array
    mean_slope: Array
    square: Array
    square_slope: Array
    surplus: Array


def moments(activation: Activation, variance: Array, count: int = 257) -> Moments:
    points, weights = gaussian_rule(variance, count)
    value, slope = jax.jvp(activation, (points,), (jnp.ones_like(points),))

    def mean(values: Array) -> Array:
        return jnp.sum(weights * values, axis=-1)

    # Near gain 1 the surplus is a difference of nearly equal numbers. Taking the linear part
    # out of both first leaves it unchanged and keeps its digits.
    linear = mean(slope)[..., None]
    surplus = variance * mean((slope - linear) ** 2) - mean((value - linear * points) ** 2)
    return Moments(mean(value), linear[..., 0], mean(value**2), mean(slope**2), surplus)


class Threshold(NamedTuple):
    """The edge of chaos for one gain and activation.

    Attributes:
        variance: u.
        field: b_c², which is negative or zero if no feedback is needed.
        excess: how far the largest g² E φ'² is above 1; its inverse is a relaxation time.
        peak: the variance at which that is reached.
    """

    variance: Array
    field: Array
    excess: Array
    peak: Array
    status: Status


@jax.jit
def threshold(model: Model) -> Threshold:
    activation, grid = model.activation, jnp.asarray(VARIANCES)
    excess = jax.lax.stop_gradient(model.gain**2 * moments(activation, grid).square_slope - 1)
    excess = excess.at[0].set(
        jax.lax.stop_gradient((model.gain * activation.slope(grid[0])) ** 2) - 1
    )
    # Rounding in the quadrature must not make a network chaotic that is at rest at gain 1.
    exists = (excess[0] > 0) | jnp.any(excess[1:] > 0)
    last = jnp.max(jnp.where(excess > 0, jnp.arange(len(grid)), 0))
    gain = jnp.where(exists, model.gain, 1)
    variance = bracketed_root(
        lambda u: 1 - gain**2 * moments(activation, u).square_slope,
        grid[last],
        jnp.where(exists, grid[last + 1], 0),
    )
    found = moments(activation, variance)
    unresolved = (excess[-1] > 0) | is_rough(activation, jnp.where(exists, variance, 1))
    status = Status.first(invalid=~model.valid(), activation_unresolved=unresolved)
    field = jnp.where(exists, gain**2 * found.surplus, 0)
    return Threshold(variance, field, jnp.max(excess), grid[jnp.argmax(excess)], status)


def is_rough(activation: Activation, variance: Array) -> Array:
    """Whether a finer quadrature disagrees, or a jump breaks E xφ = u E φ'."""
    activation, variance = jax.lax.stop_gradient((activation, variance))
    found, finer = moments(activation, variance), moments(activation, variance, 401).square_slope
    agrees = jnp.abs(finer - found.square_slope) <= 0.05 * default_tolerance() * finer
    points, weights = gaussian_rule(variance)
    deviation = jnp.sqrt(weights @ points**2)
    hidden = (weights * points / deviation) @ activation(points) - deviation * found.mean_slope
    return ~(agrees & (jnp.abs(hidden) <= default_tolerance() * jnp.sqrt(found.square)))


def fixed_point_variance(model: Model, field: Array) -> tuple[Array, Array]:
    """The lowest root of u = g² E φ² + b², and whether there is one."""
    activation, grid = model.activation, jnp.asarray(VARIANCES)

    def balance(variance: Array) -> Array:
        return variance - model.gain**2 * activation.mean_square(variance) - field

    linear_gain = model.gain * activation.slope(grid[0])
    at_rest = ((model.gain * activation(grid[0])) ** 2 + field == 0) & (linear_gain**2 <= 1)
    above = balance(grid[1:]) >= 0
    first = jnp.argmax(above)
    high = jnp.where(at_rest, 0, grid[first + 1])
    variance = bracketed_root(balance, jnp.minimum(grid[first], high), high, high)
    return jnp.where(at_rest, 0, variance), at_rest | jnp.any(above)


def is_chaotic(model: Model, edge: Threshold, field: Array, frozen: Array) -> Array:
    """Whether a static field of variance `field` leaves chaos, given its fixed point's variance."""
    # An activation that is steepest away from 0 also has stable states below its chaotic range.
    model, frozen = jax.lax.stop_gradient((model, frozen))
    stable = model.gain**2 * model.activation.mean_square_slope(frozen) <= 1
    return (field < edge.field) & ~(stable & (frozen < edge.peak))


class Level(NamedTuple):
    value: Array
    status: Status


def critical_field(model: Model, edge: Threshold) -> Level:
    """b_c, or 0 if the network is not chaotic without feedback, from any start."""
    model, zero = jax.lax.stop_gradient(model), jnp.zeros(())
    frozen = fixed_point_variance(model, zero)[0]
    chaotic = is_chaotic(model, edge, zero, frozen)
    variances = jax.lax.stop_gradient(edge.variance) * np.geomspace(1e-3, 1, 64)
    grows = model.gain**2 * model.activation.mean_square(variances) > variances
    bistable = ~chaotic & (edge.field > 0) & jnp.any(grows & (variances > frozen))
    value = jnp.where(chaotic, jnp.sqrt(jnp.where(chaotic, edge.field, 1)), 0)
    return Level(value, edge.status.then(Status.first(bistable=bistable)))


def ratio(field: Array, divisor: Array) -> Array:
    """field / |divisor|, where 0 / 0 is 0 and no derivative is NaN."""
    divisor = jnp.abs(divisor)
    limit = jnp.where(field > 0, jnp.inf, 0)
    return jnp.where(divisor > 0, field / jnp.where(divisor > 0, divisor, 1), limit)


@compiled
def _critical_ratio(model: Model, divisor: Array) -> Level:
    field, status = critical_field(model, threshold(model))
    value = ratio(field, norm(jnp.atleast_1d(divisor)))
    return Level(masked(status, value, model), status)


def critical_feedback(model: Model, throw: bool = True) -> Array:
    """ŷ_c, the size of the output at which chaos ends.

    It is 0.195822866873 at gain 1.3, and near gain 1 it is (2/√3)(g - 1)^(3/2) / σ. It is 0 for a
    network that is not chaotic, and otherwise `inf` if the feedback scale is 0.
    """
    level = _critical_ratio(as_model(model), model.feedback_scale)
    level.status.check(throw)
    return level.value


def critical_feedback_scale(model: Model, throw: bool = True) -> Array:
    """σ_c, the feedback scale above which a network that has learned its target is frozen."""
    level = _critical_ratio(model, as_model(model).constant_target("critical_feedback_scale"))
    level.status.check(throw)
    return level.value


def critical_gain(model: Model, throw: bool = True) -> Array:
    """The largest gain that the model's target can freeze: 1.855589101 for σŷ* = 1.

    The model's own gain is not used.
    """
    level = _critical_gain(model, as_model(model).constant_target("critical_gain"))
    level.status.check(throw)
    return level.value


@compiled
def _critical_gain(model: Model, target: Array) -> Level:
    activation, grid = model.activation, jnp.asarray(VARIANCES)
    field = model.feedback_scale**2 * jnp.sum(target**2)

    def balance(variance: Array) -> Array:
        found = moments(activation, variance)
        return found.surplus / found.square_slope - field

    below = (balance(grid) <= 0).at[0].set(True)
    last = jnp.max(jnp.where(below, jnp.arange(len(grid)), 0))
    variance = bracketed_root(balance, grid[last], grid[last + 1])
    # Without feedback an odd activation has its threshold at rest, a root of third order.
    variance = jnp.where((field == 0) & (last == 0), 0, variance)
    found = moments(activation, variance)
    status = Status.first(
        invalid=~model.valid(),
        activation_unresolved=below[-1] | is_rough(activation, variance),
    )
    return Level(masked(status, jax.lax.rsqrt(found.square_slope), model), status)
