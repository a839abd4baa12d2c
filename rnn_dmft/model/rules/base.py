"""What the network and the theory need from a learning rule."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from jax import Array

from ..parameters import Parameterised


class Lesson(NamedTuple):
    """One block of learning, as a rule sees it. `n` counts the nodes of the history.

    Attributes:
        past: C between the block's nodes and the history's, shape (nodes, n).
        square: C among the block's nodes.
        rate: the learning rate α.
        duration: how long the block learns: its length, or 0 while nothing is learned.
        pace: a schedule's factor on learning at each node, or None.
        triangular: whether `square` is instead on the triangle's nodes, as with noise or ReLU.
    """

    past: Array
    square: Array
    rate: Array
    duration: Array
    pace: Array | None
    triangular: bool


class Rule(Parameterised):
    """A rule of the form v' = (ŷ* - ŷ) d - γ v, which chooses the direction d.

    In a network d is a vector. In the theory every vector is a combination of the activities
    φ(x(s)) at the nodes s, and inner products between activities are the correlation C.
    """

    # Whether its memory follows `Lesson.pace`, and whether it takes a triangular lesson, for
    # which `overlap` is on the triangle too. The theory otherwise refuses what needs them.
    takes_pace: ClassVar[bool] = False
    takes_triangle: ClassVar[bool] = False

    def network_memory(self, size: int) -> Any:
        """The rule's own state in a network, before learning."""
        return None

    @abc.abstractmethod
    def network_direction(self, memory: Any, activity: Array, rate: Array) -> tuple[Array, Any]:
        """d, and the time derivative of the memory."""

    def amplification(self, rate: Array) -> Array | float:
        """How much more than the delta rule this magnifies errors in C, at a rate of α τ."""
        return 1.0

    def theory_memory(self, nodes: int) -> Any:
        """The rule's own part of a history of this many nodes, before learning."""
        return None

    @abc.abstractmethod
    def overlap(self, memory: Any, lesson: Lesson) -> Array:
        """Entry [i, j] is φ(t_i) · d(t_j) / N, for the nodes of a block."""

    @abc.abstractmethod
    def learn(self, memory: Any, lesson: Lesson, amounts: Array) -> tuple[Array, Array, Any]:
        """Σ_j amounts[j] d(t_j) as weights on the past and on the block, and the new memory."""

    def compress(self, memory: Any, fold: Callable[..., Array]) -> Any:
        """The memory after the panels change. `fold(weights, axis=0)` does it for a matrix."""
        return memory
