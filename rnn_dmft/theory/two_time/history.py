"""The past, held in a fixed number of polynomial panels."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import legendre

from ...model.activations.base import Activation
from ...model.rules.base import Rule
from ...numerics.arrays import epsilon, table
from ...numerics.collocation import lagrange, radau
from ...numerics.jets import Fixed


class History(eqx.Module):
    """All that the future depends on. Functions of s have last axes of panels and nodes.

    Attributes:
        edges: where the panels begin and end. The last edge is the present time t.
        row, variance: Δ(t, s) and Δ(s, s).
        mean: m(s), or None if x has no mean.
        fields: the amplitudes a(s) of the terms' random fields, on a first axis.
        readout: weights on the activities at the nodes, shape (panels * nodes, outputs),
            so that the output at a later time is C(·, s) @ readout.
        output: ŷ(t).
        memory: the learning rule's own part.
        marginals: the activation's features of each s, kept to save computing them again.
    """

    edges: Array
    row: Array
    variance: Array
    mean: Array | None
    fields: Array
    readout: Array
    output: Array
    memory: object
    marginals: Fixed

    @property
    def time(self) -> Array:
        return self.edges[-1]

    @property
    def law(self) -> tuple[Array, Array | None]:
        """The variance and the mean of x(s)."""
        return self.variance, self.mean

    def merged(self, first: Array, phi: Activation, rule: Rule) -> "History":
        """The history with panels `first` and `first + 1` projected onto one."""
        panels, nodes = self.row.shape
        points, mass = _pair_rule(_split(*lax.dynamic_slice_in_dim(self.edges, first, 3)), nodes)
        spread = lagrange(radau(nodes).nodes, points)
        index = jnp.arange(panels - 1)[:, None]

        def pair(values: Array) -> Array:
            return lax.dynamic_slice_in_dim(values, first, 2, -2).reshape(*values.shape[:-2], -1)

        def replaced(values: Array, panel: Array) -> Array:
            kept = jnp.where(index < first, values[..., :-1, :], values[..., 1:, :])
            return jnp.where(index == first, panel[..., None, :], kept)

        def fold(weights: Array, axis: int = 0) -> Array:
            # Weights act on functions that the merged panel resolves, so they fold exactly.
            both = lax.dynamic_slice_in_dim(weights, first * nodes, 2 * nodes, axis)
            panel = spread.T @ both if axis == 0 else both @ spread
            early, late = (
                lax.slice_in_dim(weights, *ends, axis=axis) for ends in ((0, -nodes), (nodes, None))
            )
            kept = jnp.where(
                lax.broadcasted_iota(int, early.shape, axis) < first * nodes, early, late
            )
            return lax.dynamic_update_slice_in_dim(kept, panel, first * nodes, axis)

        pairs = jnp.vstack([*map(pair, jax.tree.leaves((self.row, self.law, self.fields)))])
        projected = (pairs * mass) @ spread / radau(nodes).weights
        law = projected[1], None if self.mean is None else projected[2]
        marginal = lax.stop_gradient(phi).features(*lax.stop_gradient(law))
        variance, mean = jax.tree.map(replaced, self.law, law)
        return History(
            edges=jnp.where(jnp.arange(panels) <= first, self.edges[:-1], self.edges[1:]),
            row=replaced(self.row, projected[0]),
            variance=variance,
            mean=mean,
            fields=replaced(self.fields, projected[-len(self.fields) :]),
            readout=fold(self.readout),
            output=self.output,
            memory=rule.compress(self.memory, fold),
            marginals=Fixed(replaced(self.marginals.value, marginal)),
        )

    def widened(self, panels: int, rule: Rule) -> "History":
        """The same past in more panels. The new ones are empty, and come first."""
        count, nodes = panels - len(self.row), self.row.shape[1]

        def padded(values: Array, mode: str) -> Array:
            return jnp.pad(values, [(0, 0)] * (values.ndim - 2) + [(count, 0), (0, 0)], mode)

        def spread(weights: Array, axis: int = 0) -> Array:
            return jnp.pad(weights, [(count * nodes * (each == axis), 0) for each in range(2)])

        return History(
            edges=jnp.pad(self.edges, (count, 0), "edge"),
            row=padded(self.row, "constant"),
            variance=padded(self.variance, "edge"),
            mean=None if self.mean is None else padded(self.mean, "edge"),
            fields=padded(self.fields, "constant"),
            readout=spread(self.readout),
            output=self.output,
            memory=rule.compress(self.memory, spread),
            marginals=Fixed(padded(self.marginals.value, "edge")),
        )


def merge_losses(edges: Array, functions: Array) -> Array:
    """What merging each panel with the next would take from each function, at a few points.

    The newest panel is left out, since the next block starts from its end. The projection's
    kernel has a closed form, by the Christoffel-Darboux formula.
    """
    edges, nodes = lax.stop_gradient(edges), functions.shape[-1]
    # Rounding must leave the nodes of a narrow panel apart, or what it holds would go unseen.
    split = jnp.clip(_split(edges[:-3], edges[1:-2], edges[2:-1]), 0, 1 - 128 * epsilon())
    points, mass = _pair_rule(split[:, None], nodes)
    roots, factor = _legendre_roots(nodes)
    lower, upper = (jnp.prod(points[..., None] - each, axis=-1) for each in roots)
    checks = 0, nodes // 2 - 1, nodes - 1, 3 * nodes // 2 - 1, 2 * nodes - 1

    def checked(values: Array) -> Array:
        return jnp.stack([values[..., index] for index in checks], axis=-1)[..., None]

    gap = checked(points) - points[:, None]
    crossed = checked(upper) * lower[:, None] - checked(lower) * upper[:, None]
    kernel = factor * mass[:, None] * crossed / jnp.where(gap == 0, 1, gap)
    # The kernel sums to 1, which gives its value on the diagonal.
    own = np.eye(2 * nodes)[checks, :]
    residual = jnp.sum(kernel, axis=-1, keepdims=True) * own - kernel
    pairs = jnp.concatenate([functions[:, :-2], functions[:, 1:-1]], axis=-1)
    # Written out, since XLA's batched products and reductions are slow at this size.
    return jnp.asarray(sum(residual[..., j] * pairs[..., j, None] for j in range(2 * nodes)))


def _split(left: Array, middle: Array, right: Array) -> Array:
    return (middle - left) / jnp.where(right > left, right - left, 1)


def _pair_rule(split: Array, nodes: int) -> tuple[Array, Array]:
    """The nodes and weights of two neighbouring panels, on their union scaled to [0, 1]."""
    grid, zeros = radau(nodes), np.zeros(nodes)
    points = split * np.append(grid.nodes, 1 - grid.nodes) + np.append(zeros, grid.nodes)
    return points, split * np.append(grid.weights, -grid.weights) + np.append(zeros, grid.weights)


@table
def _legendre_roots(degree: int) -> tuple[list[np.ndarray], float]:
    """The roots of the Legendre polynomials of this degree less one and of this degree.

    Also the Christoffel-Darboux factor for their monic forms on [0, 1].
    """
    roots = [(legendre.leggauss(count)[0] + 1) / 2 for count in (degree - 1, degree)]
    return roots, float((2 * degree - 1) / np.prod(1 - roots[0]) ** 2)
