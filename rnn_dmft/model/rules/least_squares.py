"""Recursive least squares, the rule of FORCE learning."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from ...numerics.collocation import radau
from ...numerics.linear import inverse
from ...numerics.loops import any_lane
from .base import Lesson, Rule


class LeastSquares(Rule):
    """v' = (ŷ* - ŷ) Pφ, with P' = -Pφ φᵀP / N and P(0) = α I.

    Both sides hold only what has been taken from P. A network holds the N × N matrix I - P/α.
    The theory holds Q in P = α (I - Φ Q Φᵀ / N), where the columns of Φ are the activities at
    the history's nodes. Q merges with the panels, so its size does not grow with time.
    """

    def network_memory(self, size: int) -> Array:
        return jnp.zeros((size, size))

    def network_direction(self, memory: Array, activity: Array, rate: Array) -> tuple[Array, Array]:
        whitened = activity - memory @ activity
        return rate * whitened, rate / len(activity) * jnp.outer(whitened, whitened)

    def amplification(self, rate: Array) -> Array:
        # The output is extrapolated from the past by regression, with weights that cancel.
        return 1 + 30 * jnp.sqrt(lax.stop_gradient(rate))

    def theory_memory(self, nodes: int) -> Array:
        return jnp.zeros((nodes, nodes))

    def overlap(self, memory: Array, lesson: Lesson) -> Array:
        _, novelty, mixing = _whiten(memory, lesson)
        return novelty @ mixing

    def learn(self, memory: Array, lesson: Lesson, amounts: Array) -> tuple[Array, Array, Array]:
        known, novelty, mixing = _whiten(memory, lesson)
        added = lesson.rate * mixing @ amounts
        count = len(novelty)
        mass = jnp.diag(lesson.duration * radau(count).weights)
        middle = lesson.rate * inverse(jnp.eye(count) + mass @ novelty) @ mass
        basis = jnp.concatenate([-known, jnp.eye(count)])
        return -known @ added, added, jnp.pad(memory, (0, count)) + basis @ middle @ basis.T

    def compress(self, memory: Array, fold: Callable[..., Array]) -> Array:
        return fold(fold(memory), axis=1)


def _whiten(memory: Array, lesson: Lesson) -> tuple[Array, Array, Array]:
    """The block's activities Φ against P₀, the value of P at the block's start.

    Returns the part of Φ that the past explains, S = Φᵀ P₀ Φ / N, and the matrix whose column j
    gives P(t_j) φ(t_j) in terms of P₀Φ. That column is exact by the Woodbury identity, since
    the inverse of P grows by the integral of φ φᵀ / N.
    """
    # The one costly product is skipped once learning has stopped.
    learning = any_lane(lesson.duration > 0)
    known = lax.cond(
        learning, lambda: memory @ lesson.past.T, lambda: jnp.zeros_like(lesson.past.T)
    )
    novelty = lesson.rate * (lesson.square - lesson.past @ known)
    # With F Fᵀ the integral up to node j, (1 + F Fᵀ S)⁻¹ = 1 - F (1 + Fᵀ S F)⁻¹ Fᵀ S.
    identity, root = jnp.eye(len(novelty)), radau(len(novelty)).partial_root
    seen = lesson.duration * root.mT @ novelty
    removed = root @ inverse(identity + seen @ root) @ jnp.einsum("jqj->jq", seen)[..., None]
    return known, novelty, identity - removed[..., 0].T
