"""The past, held in a fixed number of polynomial panels."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...model.model import Model
from ...numerics.collocation import lagrange, radau


class History(eqx.Module):
    """All that the future depends on, as functions of the earlier time s.

    Attributes:
        edges: where the panels begin and end. The last edge is the present time t.
        fields: shape (2 + outputs, panels, nodes): Δ(t, s), Δ(s, s) and ŷ(s).
        readout: weights on the activities at the nodes, shape (panels * nodes, outputs),
            so that the output at a later time is C(·, s) @ readout.
        memory: the learning rule's own part.
        marginals: the activation's features of Δ(s, s), kept to save computing them again.
    """

    edges: Array
    fields: Array
    readout: Array
    memory: object
    marginals: Array

    @property
    def time(self) -> Array:
        return self.edges[-1]

    @property
    def row(self) -> Array:
        return self.fields[0]

    @property
    def variance(self) -> Array:
        return self.fields[1]

    @property
    def output(self) -> Array:
        return self.fields[2:]


def compress(history: History, model: Model, monitored: Array) -> tuple[History, Array]:
    """Merge the two neighbouring panels that lose least. Returns that loss too.

    `monitored` holds functions on the panels, each in the unit in which its loss counts. The
    newest panel is never merged, since the next block starts from its end.
    """
    _, panels, nodes = history.fields.shape
    edges = jax.lax.stop_gradient(history.edges)
    spread, project = _merge_matrices(edges[:-3], edges[1:-2], edges[2:-1], nodes)
    pairs = jnp.concatenate([monitored[:, :-2], monitored[:, 1:-1]], axis=-1).swapaxes(0, 1)
    losses = jnp.max(jnp.abs(pairs @ project @ spread.mT - pairs), axis=(1, 2))
    losses = jnp.where(edges[:-3] == edges[1:-2], 0, losses)  # an empty panel holds nothing
    best = jnp.argmin(losses)

    left, middle, right = jax.lax.dynamic_slice_in_dim(history.edges, best, 3)
    spread, project = _merge_matrices(left, middle, right, nodes)
    index = jnp.arange(panels - 1)

    # In these helpers panels are on the second of three axes, and nodes on the last.
    def pair(values: Array) -> Array:
        return jax.lax.dynamic_slice_in_dim(values, best, 2, axis=1).reshape(-1, 2 * nodes)

    def replace(values: Array, panel: Array) -> Array:
        kept = jnp.where((index < best)[:, None], values[:, :-1], values[:, 1:])
        return jnp.where((index == best)[:, None], panel[:, None], kept)

    def fold(weights: Array) -> Array:
        # Weights act on functions that the merged panel resolves, so they fold exactly.
        weights = weights.T.reshape(-1, panels, nodes)
        return replace(weights, pair(weights) @ spread).reshape(len(weights), -1).T

    fields = pair(history.fields) @ project
    marginals = model.activation.marginal(jax.lax.stop_gradient(fields[1]))
    merged = History(
        edges=jnp.where(jnp.arange(panels) <= best, history.edges[:-1], history.edges[1:]),
        fields=replace(history.fields, fields),
        readout=fold(history.readout),
        memory=model.rule.compress(history.memory, fold),
        marginals=replace(history.marginals, jax.lax.stop_gradient(marginals)),
    )
    return merged, losses[best]


def _merge_matrices(left: Array, middle: Array, right: Array, nodes: int) -> tuple[Array, Array]:
    """Interpolation from a merged panel to its two parts, and the projection back.

    Both have shape (2 * nodes, nodes).
    """
    rule = radau(nodes)
    split = ((middle - left) / jnp.where(right > left, right - left, 1))[..., None]
    first, zeros = rule.nodes, np.zeros(nodes)
    points = np.append(zeros, first) + split * np.append(first, 1 - first)
    mass = np.append(zeros, rule.weights) + split * np.append(rule.weights, -rule.weights)
    spread = lagrange(rule.nodes, points)
    return spread, spread * mass[..., None] / rule.weights
