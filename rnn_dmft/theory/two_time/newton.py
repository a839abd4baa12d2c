"""An approximate inverse of a block's Jacobian. docs/method.md derives it."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...model.terms.base import Moment
from ...numerics.arrays import epsilon, largest
from ...numerics.collocation import radau
from ...numerics.linear import inverse, transform
from .block import Block, Point, Readout
from .operator import Resolvent, times

MOST_AMPLIFICATION = 120


class Newton(eqx.Module):
    """Takes a block's residual to a correction of Δ.

    Plain iteration of Δ → C → Δ advances one time constant per sweep, because g² ∂C/∂Δ is close
    to 1. With that slope replaced by one number per panel, a `Resolvent` inverts the equation.
    Left over are the changes of the variance and of the output. Each is a function of t alone,
    so a small dense system finds them. All this sets how fast the solution is reached, not what
    it is.

    Attributes:
        sensitivity: the derivative of the output in Δ(t, s).
        responses: the change of Δ per unit change of the variance, and of the output.
        feedback: takes the direct changes of those two to the modes of their full changes.
    """

    resolvent: Resolvent
    sensitivity: Array
    responses: tuple[Array, Array]
    feedback: Array

    def __init__(self, block: Block, guess: Point, expected: Readout, size: Array) -> None:
        model, past, grid = block.model, block.history, block.operator.grid
        _, from_modes, to_modes = grid.modes
        slope, swell = _partials(block, guess, size)
        multiple = model.gain**2 * (slope @ grid.weights)
        self.resolvent = Resolvent(block.operator, multiple)

        # Several outputs are followed along their present direction only.
        direction = jnp.where(past.output == 0, block.target[-1], past.output)
        direction = direction / (largest(direction) + 1e-30)
        direction = direction / jnp.maximum(jnp.linalg.norm(direction), 1)
        own = block.accumulate[-1] * model.learning_rate * (expected.error @ direction) / 2
        readout = jnp.append(past.readout @ direction, own).reshape(slope.shape)
        # Weights that cancel would magnify the resolvent's errors, so the output then lags.
        readout = jnp.where(model.amplification < MOST_AMPLIFICATION, readout, 0)
        self.sensitivity = readout * slope

        def field(output: Array) -> Array:
            return model.field(Moment(block.times[-1], output, block.target[-1]))

        turned = jax.jvp(field, (past.output,), (direction,))[1]
        echo = jnp.tensordot(turned, block.fields(expected.output), 1)
        area = (block.operator.widths[-1] * block.operator.widths)[:, None]
        sources = jnp.stack([area * model.gain**2 * swell, area * echo])
        self.responses = tuple(jax.vmap(self.resolvent)(sources))  # pyright: ignore

        # How the modes of those two changes cause the changes again.
        seen = jnp.stack([self._observe(response) for response in self.responses], axis=1)
        both = np.tile(from_modes.T, 2)[:, None]
        loop = ((seen + seen[::-1]) * both + (seen[::-1] - seen) * both[::-1]) / 2
        loop = loop.transpose(2, 1, 0).reshape(2 * grid.count, -1)
        at_nodes = np.kron(np.eye(2), to_modes)
        loop = loop @ at_nodes + jnp.sum(readout * swell) * np.eye(2 * grid.count, k=-grid.count)
        resist = jnp.pad(block.response(expected.overlap), (grid.count, 0))
        kept = jnp.append(np.ones(grid.count), block.kept)
        system = np.eye(2 * grid.count) + resist - kept[:, None] * loop
        self.feedback = jnp.dot(at_nodes, inverse(system)) * kept

    def _observe(self, modes: Array) -> Array:
        """The modes of t that give the variance at each node, and then the output at each."""
        summed = modes.reshape(len(modes), -1) @ self.sensitivity.ravel()
        square = 2 * modes[:, -1]
        return jnp.concatenate([square, jnp.broadcast_to(summed[:, None], square.shape)], axis=1)

    def __call__(self, residual: Array) -> Array:
        count, panels, _ = residual.shape
        _, from_modes, to_modes = radau(count).modes
        # The square is solved as Y + Yᵀ, with half of its residual driving Y.
        square = (np.arange(panels) == panels - 1)[:, None]
        modes = self.resolvent(transform(to_modes, residual * np.where(square, 0.5, 1), 0))
        direct = jnp.sum(np.tile(from_modes.T, 2) * self._observe(modes), axis=0)
        amounts = (self.feedback @ direct).reshape(2, count, 1, 1)
        modes = modes + times(self.responses[0], amounts[0]) + times(self.responses[1], amounts[1])
        change = transform(from_modes, modes, 0)
        return change + jnp.where(square, change[:, -1].T[:, None], 0)


def _partials(block: Block, guess: Point, size: Array) -> tuple[Array, Array]:
    """Rough derivatives of C in Δ(t, s) and in Δ(t, t), along the block's middle row."""
    phi, operator, middle = block.phi, block.operator, len(guess.covariance) // 2
    row, diagonal = guess.covariance[middle], operator.diagonal(guess.covariance)
    # Less covariance and more variance both keep the correlation coefficient below 1.
    shift = 4 * epsilon() ** 0.5 * size
    swollen, mean = shift * np.array([[0], [1]]), None
    if block.mean_equation is not None and guess.mean is not None:  # m follows the variance
        mean = guess.mean[middle]
        mean += swollen * block.mean_equation.response(diagonal[middle] + shift, mean)
    rows, own = phi.features(diagonal[middle] + swollen, mean), guess.marginal
    if block.triangular:
        own = phi.features(*jax.tree.map(lambda x: x[middle], block.own_law(diagonal, guess.mean)))
    columns = block.marginals(own).reshape(len(rows), 1, -1)
    less = shift + 4 * epsilon() ** 0.5 * jnp.abs(row.ravel())
    shifted = phi.correlate(row.ravel() - less * np.array([[1], [0]]), rows, columns)
    # XLA would repeat all this in each use, were the divisor one number.
    change = (shifted - guess.correlation[middle]) / jnp.where(
        np.array([[True], [False]]), -less, shift
    )
    return tuple(change.reshape(2, *row.shape))
