"""The network at constant output: its Gaussian moments, and its fixed points."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..model.activations.base import Activation
from ..model.model import Model
from ..model.terms.base import Moment
from ..numerics.arrays import is_double, table
from ..numerics.collocation import gauss_legendre
from ..numerics.gaussian import gaussian_rule
from ..numerics.roots import bracketed_root
from ..status import Status
from .driver import coverage
from .resolution import Resolution, default_tolerance

VARIANCES = (0.0, *np.geomspace(1e-3, 1e12, 46))  # where roots are bracketed


class Bulk(eqx.Module):
    """All that the stationary theory depends on. Models that agree in it share compilations.

    Attributes:
        held: the variance of the static field that is there without feedback, if any is.
        noise: D, if there is noise. It is kept above 0, so that its orbit always has a depth.
        padding: how much that added to it.
    """

    gain: Array
    time_constant: Array
    activation: Activation
    held: Array | None
    noise: Array | None
    resolution: Resolution = eqx.field(static=True)
    padding: Array | None = None

    @staticmethod
    def of(model: Model, resolution: Resolution) -> "Bulk":
        noise, accuracy, padding = model.noise, resolution.accuracy, None
        if noise is not None:  # its threshold is written in derivatives of the kernel
            floor = 1e-14 if is_double() else 1e-9
            padding = jax.lax.stop_gradient(jnp.maximum(floor - noise, 0))
            noise = noise + padding
            accuracy = min(accuracy, Resolution.for_derivatives().accuracy)
        held = None
        if model.input is not None or model.terms is not None:
            held = jnp.sum(model.field_at_rest() ** 2)
        resolution = Resolution(accuracy, resolution.extensions)
        network = model.gain, model.time_constant, model.activation
        return Bulk(*network, held, noise, resolution, padding)

    @staticmethod
    def plain(model: Model, resolution: Resolution) -> "Bulk":
        """Without noise or input, for a method that refuses them and need not compile them."""
        return Bulk(model.gain, model.time_constant, model.activation, None, None, resolution)

    @property
    def phi(self) -> Activation:
        return self.resolution.phi(self.activation)

    def with_held(self, static_variance: Array | float) -> Array:
        return jnp.asarray(
            static_variance if self.held is None else static_variance + self.held, float
        )


def static_coverage(model: Model, **others: Any) -> Status:
    for term in model.terms or ():
        ones = jnp.ones(math.prod(model.signal.shape))
        rest, later = (term.field(Moment(jnp.array(x), x * ones / 3, x * ones)) for x in (0.0, 1.0))
        if term.is_static and rest is not None:
            others[f"{term.name}, whose field is not static"] = jnp.any(rest != later)
    return coverage(model, lambda term: term.is_static, **others)


class Moments(NamedTuple):
    """Gaussian moments of φ at variance u. `surplus` is u E φ'² - E φ²."""

    mean: Array
    mean_slope: Array
    square: Array
    square_slope: Array
    surplus: Array


def moments(activation: Activation, variance: Array, count: int = 96) -> Moments:
    points, weights = gaussian_rule(variance, count)
    value, slope = jax.jvp(activation, (points,), (jnp.ones_like(points),))

    def mean(values: Array) -> Array:
        return jnp.sum(weights * values, axis=-1)

    # Near gain 1 the surplus is a difference of nearly equal numbers. Taking the linear part
    # out of both first leaves it unchanged and keeps its digits.
    linear = mean(slope)[..., None]
    surplus = variance * mean((slope - linear) ** 2) - mean((value - linear * points) ** 2)
    return Moments(mean(value), linear[..., 0], mean(value**2), mean(slope**2), surplus)


def is_rough(activation: Activation, variance: Array) -> Array:
    """Whether a finer quadrature disagrees, or a jump breaks E xφ = u E φ'."""
    if activation.sigmoidal:
        return jnp.array(False)
    # At a vanishing variance the tests would compare nothing but rounding.
    activation, variance = jax.lax.stop_gradient((activation, jnp.maximum(variance, 1e-3)))
    found, finer = moments(activation, variance), moments(activation, variance, 149).square_slope
    agrees = jnp.abs(finer - found.square_slope) <= 0.05 * default_tolerance() * finer
    points, weights = gaussian_rule(variance)
    deviation = jnp.sqrt(weights @ points**2)
    hidden = (weights * points / deviation) @ activation(points) - deviation * found.mean_slope
    return ~(agrees & (jnp.abs(hidden) <= default_tolerance() * jnp.sqrt(found.square)))


@table
def depth_rule() -> tuple[np.ndarray, np.ndarray]:
    """Nodes θ = 1 - x² and weights on [0, 1]. The kernel's curvature is sharpest at θ = 1."""
    x, weights = gauss_legendre(40)
    return 1 - x**2, 2 * x * weights


def is_truncated(bulk: Bulk, variance: Array) -> Array:
    """Whether the integral of ∂²C/∂Δ² misses its known value, E φ'² - (E φ')²."""
    (theta, weights), (phi, variance) = depth_rule(), jax.lax.stop_gradient((bulk.phi, variance))
    found = moments(phi, variance)
    integral = variance * weights @ phi.curvature(variance * theta, variance)
    return (
        jnp.abs(1 - (integral + found.mean_slope**2) / found.square_slope)
        > 10 * default_tolerance()
    )


def fixed_point_variance(bulk: Bulk, static_variance: Array | None) -> tuple[Array, Array]:
    """The lowest root of u = g² E φ² + b², and whether there is one. None is no field at all."""
    activation, grid = bulk.activation, jnp.asarray(VARIANCES)
    if static_variance is None:
        if activation.sigmoidal:  # any other root is unstable, and so of no use
            return jnp.zeros(()), jnp.array(True)
        static_variance = jnp.zeros(())

    def balance(variance: Array) -> Array:
        return variance - bulk.gain**2 * activation.mean_square(variance) - static_variance

    # The slope is taken on both sides of 0, in case it has a kink there.
    linear_gain = bulk.gain**2 * activation.mean_square_slope(grid[0])
    silent = (bulk.gain * activation(grid[0])) ** 2 + static_variance == 0
    at_rest = silent & (linear_gain <= 1 + 8 * jnp.finfo(grid.dtype).eps)
    above = balance(grid[1:]) >= 0
    first = jnp.argmax(above)
    high = jnp.where(at_rest, 0, grid[first + 1])
    variance = bracketed_root(balance, jnp.minimum(grid[first], high), high, high)
    response = static_variance / jnp.where(linear_gain < 1, 1 - linear_gain, jnp.inf)  # 0 at rest
    return jnp.where(at_rest, response, variance), at_rest | jnp.any(above)
