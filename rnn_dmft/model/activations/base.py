"""What the network and the theory need from an activation function."""

import abc
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from ...numerics.arrays import full_precision
from ...numerics.gaussian import gaussian_rule


class Activation(eqx.Module):
    """A function φ with its Gaussian kernel C = E φ(x) φ(x').

    The kernel is split in two because a block has few times and many pairs of times:
    `marginal` holds all the work that depends on one variance, and `correlate` the rest.
    """

    # Odd, smooth and steepest at 0, so that checks for kinks and for rival states are needless.
    sigmoidal: ClassVar[bool] = False

    @abc.abstractmethod
    def __call__(self, x: Array) -> Array:
        """φ(x), elementwise."""

    @abc.abstractmethod
    def marginal(self, variance: Array) -> Array:
        """Features of each variance, on a new first axis."""

    @abc.abstractmethod
    def correlate(self, covariance: Array, left: Array, right: Array) -> Array:
        """The kernel, from a covariance and two marginals that broadcast against it."""

    def for_tolerance(self, tolerance: float) -> "Activation":
        """The same function, with a kernel fit for results of this relative accuracy."""
        return self

    def extended(self) -> "Activation | None":
        """The same function, with a kernel that reaches larger variances, if there is one."""
        return None

    def slope(self, x: Array) -> Array:
        return jax.jvp(self.__call__, (x,), (jnp.ones_like(x),))[1]

    def mean(self, variance: Array) -> Array:
        """E φ, which is exactly 0 for an odd function."""
        points, weights = gaussian_rule(variance)
        return jnp.sum(weights * (self(points) + self(-points)), axis=-1) / 2

    def mean_square(self, variance: Array) -> Array:
        """E φ²."""
        points, weights = gaussian_rule(variance)
        return jnp.sum(weights * self(points) ** 2, axis=-1)

    def mean_square_slope(self, variance: Array) -> Array:
        """E φ'²."""
        points, weights = gaussian_rule(variance)
        return jnp.sum(weights * self.slope(points) ** 2, axis=-1)

    def curvature(self, covariance: Array, variance: Array) -> Array:
        """∂²C/∂Δ² = E φ''(x) φ''(x') for an array of covariances at one common variance."""
        marginal = self.marginal(jnp.reshape(variance, (1,) * covariance.ndim))
        ones = jnp.ones_like(covariance)

        def slope(covariance: Array) -> Array:
            return jax.jvp(lambda c: self.correlate(c, marginal, marginal), (covariance,), (ones,))[
                1
            ]

        return jax.jvp(slope, (covariance,), (ones,))[1]

    def kernel(self, covariance: Array, left: Array, right: Array) -> Array:
        """C from a covariance and two variances."""
        return _kernel(self, covariance, left, right)

    def partials(self, covariance: Array, left: Array, right: Array) -> list[Array]:
        """The kernel's elementwise derivatives in each of its arguments."""
        sides = [jax.jvp(self.marginal, (side,), (jnp.ones_like(side),)) for side in (left, right)]
        point, changes = zip((covariance, jnp.ones_like(covariance)), *sides, strict=True)

        def along(index: int) -> Array:
            def moved(part: Array) -> Array:
                return self.correlate(*(part if n == index else x for n, x in enumerate(point)))

            return jax.jvp(moved, (point[index],), (changes[index],))[1]

        return [along(index) for index in range(3)]

    def own_change(self, change: "Activation", *arguments: Array) -> Array | float:
        """The kernel's derivative along a change of the activation's own parameters."""
        if not jax.tree.leaves(self):
            return 0.0
        return jax.jvp(lambda own: _evaluate(own, *arguments), (self,), (change,))[1]

    def kernel_error(self, variance: Array) -> Array:
        """The relative error of the kernel where it is largest, at equal times."""
        exact = self.mean_square(variance)
        error = jnp.abs(self.kernel(variance, variance, variance) - exact)
        return error / jnp.maximum(exact, 1e-6)


def _evaluate(activation: Activation, covariance: Array, left: Array, right: Array) -> Array:
    return activation.correlate(covariance, activation.marginal(left), activation.marginal(right))


_kernel = jax.custom_jvp(_evaluate)


@_kernel.defjvp
@full_precision
def _kernel_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # Three products per entry, in place of a derivative of every term of the series.
    activation, *arguments = primals
    pairs = zip(activation.partials(*arguments), tangents[1:], strict=True)
    change = sum(partial * tangent for partial, tangent in pairs)
    return _kernel(*primals), jnp.asarray(change + activation.own_change(tangents[0], *arguments))
