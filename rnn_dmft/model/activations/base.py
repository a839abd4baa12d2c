"""What the network and the theory need from an activation function."""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from ...numerics.arrays import full_precision
from ...numerics.gaussian import gaussian_rule


class Moments(NamedTuple):
    """E φ, E φ', E φ² and E φ'² at the variance u. `surplus` is u E φ'² - E φ²."""

    mean: Array
    mean_slope: Array
    square: Array
    square_slope: Array
    surplus: Array


class Activation(eqx.Module):
    """A function φ with its Gaussian kernel C = E φ(x) φ(x').

    The kernel is split in two because a block has few times and many pairs of times:
    `marginal` holds all the work that depends on one time, and `correlate` the rest.
    Where a method takes the mean of x, None stands for a model that has none.
    """

    # Odd, smooth and steepest at 0, so that checks for kinks and for rival states are needless.
    sigmoidal: ClassVar[bool] = False
    # Its kernel is exact in spite of a kink, and is smooth only on each side of the diagonal.
    kinked: ClassVar[bool] = False

    @abc.abstractmethod
    def __call__(self, x: Array) -> Array:
        """φ(x), elementwise."""

    @abc.abstractmethod
    def marginal(self, variance: Array) -> Array:
        """Features of each variance, on a new first axis."""

    @abc.abstractmethod
    def correlate(self, covariance: Array, left: Array, right: Array) -> Array:
        """The kernel, from a covariance and two marginals that broadcast against it."""

    def with_mean(self) -> "Activation":
        """The same function, with a `marginal` that takes the mean of x after its variance."""
        from .smooth import Smooth  # which is itself an Activation

        return Smooth(self)

    def for_tolerance(self, tolerance: float) -> "Activation":
        """The same function, with a kernel fit for results of this relative accuracy."""
        return self

    def extended(self) -> "Activation | None":
        """The same function, with a kernel that reaches larger variances, if there is one."""
        return None

    def features(self, variance: Array, mean: Array | None = None) -> Array:
        """The `marginal`, with the mean if there is one."""
        return self.marginal(variance, *jax.tree.leaves(mean))

    def slope(self, x: Array) -> Array:
        return jax.jvp(self.__call__, (x,), (jnp.ones_like(x),))[1]

    def saturates(self) -> Array:
        near, far = jnp.max(jnp.abs(self(jnp.array([[1e4, -1e4], [1e8, -1e8]]))), axis=1)
        return far / 2 - near <= 0

    def moments(self, variance: Array, mean: Array | None = None) -> Moments:
        return self.quadrature(variance, mean, gaussian_rule(variance, mean))

    def quadrature(self, variance: Array, mean: Array | None, rule: tuple[Array, Array]) -> Moments:
        """The moments by a `gaussian_rule`."""
        points, weights = rule
        x = points if mean is None else points + mean[..., None]
        value, slope = jax.jvp(self.__call__, (x,), (jnp.ones_like(x),))

        def average(values: Array) -> Array:
            return jnp.sum(weights * values, axis=-1)

        # About 0 the points are in pairs, so an odd function's mean can be exactly 0.
        even = (value + value[..., ::-1]) / 2
        even = even if mean is None else jnp.where(mean[..., None] == 0, even, value)
        # Near gain 1 the surplus is a difference of nearly equal numbers. Taking the linear part
        # out of both first leaves it unchanged and keeps its digits.
        linear = average(slope)[..., None]
        surplus = variance * average((slope - linear) ** 2) - average(
            (value - linear * points) ** 2
        )
        return Moments(average(even), linear[..., 0], average(value**2), average(slope**2), surplus)

    def mean(self, variance: Array, mean: Array | None = None) -> Array:
        """E φ."""
        if self.sigmoidal and mean is None:
            return jnp.zeros_like(variance)
        return self.moments(variance, mean).mean

    def mean_square(self, variance: Array, mean: Array | None = None) -> Array:
        """E φ²."""
        return self.moments(variance, mean).square

    def mean_square_slope(self, variance: Array, mean: Array | None = None) -> Array:
        """E φ'²."""
        return self.moments(variance, mean).square_slope

    def kernel_curvature(self, variance: Array, mean: Array | None = None) -> Callable:
        """∂²C/∂Δ² = E φ''(x) φ''(x') at one variance, as a function of how far Δ is below it."""
        features = self.features(variance, mean)

        def curvature(drop: Array) -> Array:
            side, ones = features.reshape(-1, *[1] * drop.ndim), jnp.ones_like(drop)

            def slope(covariance: Array) -> Array:
                return jax.jvp(lambda c: self.correlate(c, side, side), (covariance,), (ones,))[1]

            return jax.jvp(slope, (variance - drop,), (ones,))[1]

        return curvature

    def kernel(self, covariance: Array, left: Array, right: Array, *means: Array | None) -> Array:
        """C from a covariance, two variances, and two means if there are any."""
        return _kernel(self, covariance, left, right, *jax.tree.leaves(means))

    def partials(self, covariance: Array, left: Array, right: Array, *means: Array) -> list[Array]:
        """The kernel's elementwise derivatives in each of its arguments."""
        laws = (left, *means[:1]), (right, *means[1:])
        sides, changes = zip(*(jax.linearize(self.marginal, *law) for law in laws), strict=True)
        point = covariance, *sides

        def along(index: int, change: Array) -> Array:
            def moved(part: Array) -> Array:
                return self.correlate(*(part if n == index else x for n, x in enumerate(point)))

            return jax.jvp(moved, (point[index],), (change,))[1]

        partials = [along(0, jnp.ones_like(covariance))]
        for moment in range(len(laws[0])):
            for side, law in enumerate(laws):
                unit = (jnp.full_like(x, n == moment) for n, x in enumerate(law))
                partials.append(along(1 + side, changes[side](*unit)))
        return partials

    def own_change(self, change: "Activation", *arguments: Array) -> Array | float:
        """The kernel's derivative along a change of the activation's own parameters."""
        if not jax.tree.leaves(self):
            return 0.0
        return jax.jvp(lambda own: _evaluate(own, *arguments), (self,), (change,))[1]

    def kernel_error(self, variance: Array, mean: Array | None = None) -> Array:
        """The relative error of the kernel where it is largest, at equal times."""
        exact = self.mean_square(variance, mean)
        error = jnp.abs(self.kernel(variance, variance, variance, mean, mean) - exact)
        return error / jnp.maximum(exact, 1e-6)


def _evaluate(
    phi: Activation, covariance: Array, left: Array, right: Array, *means: Array
) -> Array:
    sides = phi.marginal(left, *means[:1]), phi.marginal(right, *means[1:])
    return phi.correlate(covariance, *sides)


_kernel = jax.custom_jvp(_evaluate)


@_kernel.defjvp
@full_precision
def _kernel_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # A few products per entry, in place of a derivative of every term of the series.
    activation, *arguments = primals
    pairs = zip(activation.partials(*arguments), tangents[1:], strict=True)
    change = sum(partial * tangent for partial, tangent in pairs)
    return _kernel(*primals), jnp.asarray(change + activation.own_change(tangents[0], *arguments))
