"""The block operator for white noise or rectified units, which put a kink on the diagonal."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from ...numerics.collocation import radau
from ...numerics.linear import inverse
from ...numerics.triangle import triangle
from .operator import Operator


def _filters(lengths: Array, count: int) -> Array:
    """For x' = f - x over each length: the matrix from f - x(0) to x - x(0) at the nodes."""
    step = lengths[..., None, None] * radau(count).integrate
    return inverse(jnp.eye(count) + step) @ step


class Triangle(Operator):
    """An `Operator` whose source also has 2 D τ δ(t - s). Its last panel is the lower triangle.

    With H = (1 + τ ∂_t) X, three ordinary equations give X there: H follows the source along s,
    the diagonal follows τ q' = 2 (H + D - q), and X follows H along t from the diagonal.

    Attributes:
        noise: D.
        along_s, along_diagonal, along_t: the linear maps that solve those three.
    """

    noise: Array
    along_s: Array
    along_diagonal: Array
    along_t: Array

    def __init__(self, widths: Array, row: Array, noise: Array) -> None:
        self.widths, self.row, self.noise = widths, row, noise
        count, tables = self.grid.count, triangle(self.grid.count)
        lengths = jnp.concatenate([self.grid.nodes, jnp.array([2]), tables.lags.ravel()])
        filters = _filters(widths[-1] * lengths, count)
        self.along_s, self.along_diagonal = filters[:count], filters[count]
        ends = filters[count + 1 :, -1].reshape(count, count, count, 1)
        self.along_t = ((ends * tables.path[0]).mT @ tables.path[1]).reshape(count**2, -1)

    def start(self, values: Array) -> Array:
        return jnp.concatenate([self.row, jnp.full_like(self.row[-1:], self.row[-1, -1])])

    def diagonal(self, values: Array) -> Array:
        return values[:, -1, -1]

    def spread(self, nodal: Array) -> Array:
        return jnp.einsum("ijk,...k->...ij", triangle(self.grid.count).spread, nodal)

    def spread_from(self, first: Array, nodal: Array) -> Array:
        return first + jnp.dot(triangle(self.grid.count).closed_spread[..., 1:], nodal - first)

    def gather(self, weights: Array) -> Array:
        return jnp.sum(weights[..., None] * triangle(self.grid.count).spread, axis=1)

    def residual(self, values: Array, source: Array) -> Array:
        """On the triangle it is the X that the source gives, less the X that there is."""
        edge, first = values[:, -2, -1], self.row[-1, -1]
        entering = edge + jnp.dot(self.grid.differentiate, edge - first) / self.widths[-1]
        rest = source[:, -1] - entering[:, None]
        filtered = entering[:, None] + jnp.sum(self.along_s * rest[:, None], axis=-1)
        diagonal = first + self.along_diagonal @ (filtered[:, -1] + self.noise - first)
        origin = self.spread_from(first, diagonal).ravel()
        # Differences from one value keep a constant exact in float32.
        moved = self.along_t @ (filtered.ravel() - first) - self.along_t.sum(axis=1) * (
            origin - first
        )
        own = (origin + moved).reshape(filtered.shape) - values[:, -1]
        return jnp.concatenate([super().residual(values, source)[:, :-1], own[:, None]], axis=1)

    def preconditioned(self, correct: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return _TwoLevel(correct, self.widths[-1])


class _TwoLevel(eqx.Module):
    """Corrects the smooth part of a triangle's residual on the square, and the rest by itself."""

    on_square: Callable[[Array], Array]
    length: Array

    def __call__(self, residual: Array) -> Array:
        count, own = len(residual), residual[:, -1]
        tables, operator = (
            triangle(count),
            self.length * jnp.eye(count) + radau(count).differentiate,
        )
        smooth = jnp.tensordot(tables.project, own, 2)
        square = operator @ smooth @ operator.T
        change = self.on_square(jnp.concatenate([residual[:, :-1], square[:, None]], axis=1))
        own = own + jnp.sum((change[:, -1] - smooth)[:, None] * tables.spread, axis=-1)
        return jnp.concatenate([change[:, :-1], own[:, None]], axis=1)
