"""Recursive least squares, the rule of FORCE learning."""

from collections.abc import Callable
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...numerics.collocation import radau
from ...numerics.linear import inverse, solve
from ...numerics.loops import any_lane
from ...numerics.triangle import triangle
from .base import Lesson, Rule


class LeastSquares(Rule):
    """v' = (ŷ* - ŷ) Pφ, with P' = -Pφ φᵀP / N and P(0) = α I.

    Both sides hold only what has been taken from P. A network holds the N × N matrix I - P/α.
    The theory holds Q in P = α (I - Φ Q Φᵀ / N), where the columns of Φ are the activities at
    the history's nodes. Q merges with the panels, so its size does not grow with time.
    """

    takes_pace: ClassVar[bool] = True
    takes_triangle: ClassVar[bool] = True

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
        novelty = _against_past(memory, lesson)[1]
        if not lesson.triangular:
            return novelty @ _mixing(novelty, lesson)
        # S(t, s) less the integral of S(t, r) G(s, r) up to s, all within the row of t.
        spread = triangle(len(novelty)).spread
        weighed = jnp.einsum("ijk,kc->ijc", spread, _regression(novelty, lesson))
        return novelty - jnp.sum(jnp.einsum("jck,ik->ijc", spread, novelty) * weighed, axis=-1)

    def learn(self, memory: Array, lesson: Lesson, amounts: Array) -> tuple[Array, Array, Array]:
        known, novelty = _against_past(memory, lesson)
        count, tables = len(novelty), triangle(len(novelty)) if lesson.triangular else None
        if tables is None:
            mixing = _mixing(novelty, lesson)
        else:
            mixing = jnp.eye(count) - jnp.einsum(
                "jc,jca->aj", _regression(novelty, lesson), tables.spread
            )
            novelty = jnp.tensordot(tables.project, novelty, 2)  # the future is smooth in s
        added = lesson.rate * mixing @ amounts
        mass = jnp.diag(_pace(lesson)[-1] * radau(count).weights)
        middle = lesson.rate * inverse(jnp.eye(count) + mass @ novelty) @ mass
        basis = jnp.concatenate([-known, jnp.eye(count)])
        return -known @ added, added, jnp.pad(memory, (0, count)) + basis @ middle @ basis.T

    def compress(self, memory: Array, fold: Callable[..., Array]) -> Array:
        return fold(fold(memory), axis=1)


def _against_past(memory: Array, lesson: Lesson) -> tuple[Array, Array]:
    """The block's activities Φ against P₀, the value of P at the block's start.

    Returns the part of Φ that the past explains, and the novelty S = Φᵀ P₀ Φ / N.
    """
    # The one costly product is skipped while nothing is learned.
    learning = any_lane(lesson.duration > 0)
    known = lax.cond(
        learning, lambda: memory @ lesson.past.T, lambda: jnp.zeros_like(lesson.past.T)
    )
    explained = lesson.past @ known
    if lesson.triangular:
        explained = jnp.einsum("ik,ijk->ij", explained, triangle(len(explained)).spread)
    return known, lesson.rate * (lesson.square - explained)


def _pace(lesson: Lesson) -> Array:
    """The block's length times the pace, at the Radau points up to each node."""
    count = len(lesson.square)
    if lesson.pace is None:
        return jnp.full((count, count), lesson.duration)
    return lesson.duration * jnp.dot(triangle(count).spread, lesson.pace)


def _mixing(novelty: Array, lesson: Lesson) -> Array:
    """The matrix whose column j gives P(t_j) φ(t_j) in terms of P₀Φ.

    It is exact by the Woodbury identity, since the inverse of P grows by the integral of φ φᵀ / N.
    """
    # With F K Fᵀ the integral up to node j, (1 + F K Fᵀ S)⁻¹ = 1 - F (1 + K Fᵀ S F)⁻¹ K Fᵀ S.
    identity, root = jnp.eye(len(novelty)), radau(len(novelty)).partial_root
    seen = _pace(lesson)[..., None] * (root.mT @ novelty)
    removed = root @ solve(identity + seen @ root, jnp.einsum("jqj->jq", seen)[..., None])
    return identity - removed[..., 0].T


def _regression(novelty: Array, lesson: Lesson) -> Array:
    """The weights with which the block so far explains each φ(t), times their measure.

    They solve G(t, s) + ∫ S(s, r) G(t, r) dr = S(t, s), with r up to t. G is smooth where S has
    its kink, so Galerkin's method with moments over the triangle converges fast.
    """
    grid, spread = radau(len(novelty)), triangle(len(novelty)).spread
    within = jnp.einsum("jak,kc->jac", spread, novelty)  # S on the triangle up to each t_j
    mass = np.outer(grid.weights * grid.nodes, grid.weights)
    lower = jnp.einsum("jac,acb->jab", within * mass, spread)
    measure = _pace(lesson) * grid.nodes[:, None]
    system = np.diag(grid.weights) + (lower + lower.mT) * measure[:, None]
    return (
        measure
        * grid.weights
        * solve(jnp.asarray(system), (novelty * grid.weights)[..., None])[..., 0]
    )
