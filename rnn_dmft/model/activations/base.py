"""What the network and the theory need from an activation function."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from ...numerics.gaussian import gaussian_rule


class Activation(eqx.Module):
    """A function φ with its Gaussian kernel C = E φ(x) φ(x').

    The kernel is split in two because a block has few times and many pairs of times:
    `marginal` holds all the work that depends on one variance, and `correlate` the rest.
    """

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

    def kernel(
        self, covariance: Array, left: Array, right: Array, known: Array | None = None
    ) -> Array:
        """C from a covariance and two variances. A `known` value only gains its derivatives."""
        return _kernel(self, covariance, left, right, known)

    def partials(self, covariance: Array, left: Array, columns: Array) -> tuple[Array, ...]:
        """The kernel, and its elementwise derivatives in the covariance and the left variance.

        `columns` is the marginal of the right variance.
        """
        rows, row_change = jax.jvp(self.marginal, (left,), (jnp.ones_like(left),))
        ones = jnp.ones_like(covariance)
        return (
            *jax.jvp(lambda c: self.correlate(c, rows, columns), (covariance,), (ones,)),
            jax.jvp(lambda r: self.correlate(covariance, r, columns), (rows,), (row_change,))[1],
        )

    def kernel_error(self, variance: Array) -> Array:
        """The relative error of the kernel where it is largest, at equal times."""
        exact = self.mean_square(variance)
        error = jnp.abs(self.kernel(variance, variance, variance) - exact)
        return error / jnp.maximum(exact, 1e-6)


@jax.custom_jvp
def _kernel(
    activation: Activation, covariance: Array, left: Array, right: Array, known: Array | None
) -> Array:
    if known is not None:
        return known
    return activation.correlate(covariance, activation.marginal(left), activation.marginal(right))


@_kernel.defjvp
def _kernel_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # Three products per entry, in place of a derivative of every term of the series.
    activation, covariance, left, right, _ = primals
    _, *partials = activation.partials(covariance, left, activation.marginal(right))
    partials.append(activation.partials(covariance, right, activation.marginal(left))[2])
    change = sum(
        partial * tangent for partial, tangent in zip(partials, tangents[1:4], strict=True)
    )
    if jax.tree.leaves(activation):

        def evaluate(own: Activation) -> Array:
            return own.correlate(covariance, own.marginal(left), own.marginal(right))

        change = change + jax.jvp(evaluate, (activation,), (tangents[0],))[1]
    return _kernel(*primals), jnp.asarray(change)
