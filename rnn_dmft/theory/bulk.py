"""The network at constant output: its mean, its fixed points, and checks of its kernel."""

import math
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..model.activations.base import Activation
from ..model.model import Model
from ..model.terms.base import Moment
from ..numerics.arrays import epsilon, is_double, table, tiny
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
        bias, coupling: b and J₀, if x has a mean.
    """

    gain: Array
    time_constant: Array
    activation: Activation
    held: Array | None
    noise: Array | None
    resolution: Resolution = eqx.field(static=True)
    padding: Array | None = None
    bias: Array | None = None
    coupling: Array | None = None

    @staticmethod
    def of(model: Model, resolution: Resolution) -> "Bulk":
        noise, accuracy, padding = model.noise, resolution.accuracy, None
        if noise is not None:
            floor = 1e-14 if is_double() else 1e-9
            padding = jax.lax.stop_gradient(jnp.maximum(floor - noise, 0))
            noise = noise + padding
        if noise is not None or not model.phi.sigmoidal:  # a census is in the kernel's derivatives
            accuracy = min(accuracy, Resolution.for_derivatives().accuracy)
        held = None
        if model.input is not None or model.terms is not None:
            held = jnp.sum(model.field_at_rest() ** 2)
        resolution = Resolution(accuracy, resolution.extensions)
        network = model.gain, model.time_constant, model.phi
        uniform = (model.bias_at(0), model.coupling) if model.has_mean else ()
        return Bulk(*network, held, noise, resolution, padding, *uniform)

    @staticmethod
    def plain(model: Model, resolution: Resolution) -> "Bulk":
        """Without noise, input or mean, for a method that refuses them."""
        return Bulk(model.gain, model.time_constant, model.activation, None, None, resolution)

    @property
    def phi(self) -> Activation:
        return self.resolution.phi(self.activation)

    @property
    def is_simple(self) -> bool:
        """Whether it has one state, which is chaotic up to an edge and a fixed point beyond."""
        return self.activation.sigmoidal and self.noise is None

    @property
    def rest(self) -> Array:
        """x in a network that nothing stirs."""
        return jnp.zeros(()) if self.bias is None else self.bias

    def mean(self, variance: Array, rival: Array | bool = False) -> Array | None:
        """A stable root of m = J₀ E φ + b, or NaN if there is none. None if x has no mean.

        Excitation can give two. The main one is on the side that the bias favours, and for
        unbounded units it is the lower. Newton's method finds each from far on its own side.
        """
        if self.bias is None or self.coupling is None:
            return None
        fixed, deviation = jax.lax.stop_gradient((self, jnp.sqrt(variance + tiny())))
        middle = self.bias + self.coupling * jnp.mean(self.activation(jnp.array([-1e4, 1e4])))
        upper = ((middle > 0) & self.activation.saturates()) ^ rival
        size = jax.lax.stop_gradient(jnp.abs(self.bias) + deviation * (1 + jnp.abs(self.coupling)))
        far = 10 * (size + jnp.abs(jax.lax.stop_gradient(self.coupling)))
        start = jnp.where(upper, far, -far)
        balance = partial(self.imbalance, variance)
        mean = bracketed_root(balance, -1e5 * far, 1e5 * far, start, deviation)
        misfit = fixed.imbalance(*jax.lax.stop_gradient((variance, mean)))
        return jnp.where(
            jnp.abs(misfit) <= epsilon() ** 0.6 * (size + jnp.abs(mean)), mean, jnp.nan
        )

    def imbalance(self, variance: Array, mean: Array) -> Array:
        assert self.bias is not None and self.coupling is not None
        return mean - self.coupling * self.activation.mean(variance, mean) - self.bias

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
        if term.is_static and (bias := term.bias(jnp.zeros(()))) is not None:
            others[f"{term.name}, whose bias is not static"] = bias != term.bias(jnp.ones(()))
    return coverage(model, lambda term: term.is_static, **others)


def is_rough(activation: Activation, variance: Array, mean: Array | None = None) -> Array:
    """Whether a finer quadrature disagrees, or a jump breaks E (x - m) φ = u E φ'."""
    if activation.sigmoidal or activation.kinked:
        return jnp.array(False)
    # At a vanishing variance the tests would compare nothing but rounding.
    variance = jnp.maximum(variance, 1e-3)
    activation, variance, mean = jax.lax.stop_gradient((activation, variance, mean))
    # A kink at 0 costs no accuracy, unless a mean moves it. So then the finer rule bends elsewhere.
    points, weights = rule = gaussian_rule(
        variance, mean, 149, 0.4 * jnp.minimum(variance, 1) ** 0.5
    )
    found, finer = activation.moments(variance, mean), activation.quadrature(variance, mean, rule)
    slopes = finer.square_slope, found.square_slope
    agrees = jnp.abs(slopes[0] - slopes[1]) <= 0.05 * default_tolerance() * jnp.maximum(
        slopes[0], 1e-6
    )
    deviation, x = jnp.sqrt(weights @ points**2), points if mean is None else points + mean
    hidden = (weights * points / deviation) @ activation(x) - deviation * finer.mean_slope
    return ~(agrees & (jnp.abs(hidden) <= default_tolerance() * jnp.sqrt(found.square + 1e-12)))


@table
def depth_rule() -> tuple[np.ndarray, np.ndarray]:
    """Nodes θ = 1 - x² and weights on [0, 1]. The kernel's curvature is sharpest at θ = 1."""
    x, weights = gauss_legendre(40)
    return 1 - x**2, 2 * x * weights


def is_truncated(bulk: Bulk, variance: Array, mean: Array | None = None) -> Array:
    """Whether the integral of ∂²C/∂Δ² misses its known value, E φ'² - (E φ')²."""
    if bulk.activation.kinked:
        return jnp.array(False)
    phi, variance, mean = jax.lax.stop_gradient((bulk.phi, variance, mean))
    (theta, weights), found = depth_rule(), phi.moments(variance, mean)
    integral = variance * weights @ phi.kernel_curvature(variance, mean)(variance * (1 - theta))
    missed = found.square_slope - found.mean_slope**2 - integral
    # What a series misses all lies where the orbit starts, and so counts in full.
    allowed = (10 if phi.sigmoidal else 0.05) * default_tolerance()
    return jnp.abs(missed) > allowed * jnp.maximum(found.square_slope, 1e-3)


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
