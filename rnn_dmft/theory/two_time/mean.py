"""The mean of x over one block:  τ m' = -m + J₀ E φ + b."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from ...model.activations.base import Activation
from ...numerics.arrays import epsilon, largest
from ...numerics.collocation import radau
from ...numerics.linear import inverse

MOST_ITERATIONS = 12


class MeanEquation(eqx.Module):
    """Collocation for m at a block's nodes, given the variance there.

    Strong inhibition makes it stiff, so it is solved by Newton's method whenever Δ changes.

    Attributes:
        first: m at the block's start.
        length: that of the block, in time constants.
        bias, coupling: b at the nodes, and J₀.
    """

    phi: Activation
    first: Array
    length: Array
    bias: Array
    coupling: Array

    def residual(self, variance: Array, mean: Array) -> Array:
        drive = self.coupling * self.phi.mean(variance, mean) + self.bias - mean
        return self.length * drive - jnp.dot(radau(len(mean)).differentiate, mean - self.first)

    def correction(self, variance: Array, mean: Array) -> Array:
        """The matrix from a residual to Newton's step."""
        integrate = radau(len(mean)).integrate
        leak = 1 - self.coupling * self.phi.moments(variance, mean).mean_slope
        return inverse(jnp.eye(len(mean)) + self.length * leak * integrate) @ integrate

    def solve(self, variance: Array, guess: Array) -> Array:
        """m, or NaN if the block is too long to find it."""

        def improve(state: tuple) -> tuple:
            mean, _, count = state
            step = self.correction(variance, mean) @ self.residual(variance, mean)
            size = jnp.max(jnp.abs(mean + step) + jnp.sqrt(jnp.abs(variance)))
            return mean + step, largest(step) > epsilon() ** 0.6 * size, count + 1

        mean, moving, _ = lax.while_loop(
            lambda state: state[1] & (state[2] < MOST_ITERATIONS), improve, (guess, True, 0)
        )
        return jnp.where(moving, jnp.nan, mean)

    def about(self, variance: Array, mean: Array) -> Callable[["MeanEquation", Array], Array]:
        """A solution, as a function of the equation and the variance that has its derivative."""
        correction = self.correction(variance, mean)

        def moved(equation: MeanEquation, variance: Array) -> Array:
            return mean + correction @ equation.residual(variance, mean)

        return moved

    def response(self, variance: Array, mean: Array) -> Array:
        """Roughly the change of m in mid-block, for a unit change of the variance throughout."""
        pushed = jax.jvp(lambda u: self.phi.mean(u, mean), (variance,), (jnp.ones(()),))[1]
        leak = 1 - self.coupling * self.phi.moments(variance, mean).mean_slope
        return self.coupling * pushed / (jnp.maximum(leak, 0) + 1 / self.length)
