"""The array shapes that a computation needs, and the one place where they are raised."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from ..machine import available_memory
from ..model.activations.base import Activation
from ..model.model import Model
from ..numerics.arrays import is_double, working_dtype
from ..numerics.compiling import compiled
from ..status import Status

Result = TypeVar("Result")

MOST_PANELS = 4096
# Few capacities mean few compilations. A block adds one panel, which makes the rows even.
CAPACITIES = 23, 63, 511, 1023, 2047, MOST_PANELS
# A rule that holds a square over the history loses more to empty panels than to compiling.
SQUARE_CAPACITIES = 31, 63, 95, 127, 191, 255, 383, 511, 767, 1023


def default_tolerance() -> float:
    return 1e-6 if is_double() else 1e-4


def finest_tolerance() -> float:
    return 1e-11 if is_double() else 1e-5


@dataclasses.dataclass(frozen=True)
class Resolution:
    """What travels beside a model and is fixed at compile time.

    Attributes:
        accuracy: the relative accuracy that the activation's kernel is built for.
        extensions: how often the kernel has been extended to larger variances.
        panels: the capacity of the history, if there is one.
        growing: whether that capacity may be raised.
    """

    accuracy: float
    extensions: int = 0
    panels: int = 0
    growing: bool = False

    @staticmethod
    def for_derivatives() -> "Resolution":
        """For the stationary theory, which is written in derivatives of the kernel."""
        return Resolution(1e-8 if is_double() else 1e-6)

    def phi(self, activation: Activation) -> Activation:
        """The same function, with a kernel of this resolution."""
        activation = activation.for_tolerance(self.accuracy)
        for _ in range(self.extensions):
            activation = activation.extended() or activation
        return activation

    def raised(self, model: Model, status: Status) -> "Resolution | None":
        """A resolution that may cure a failure, if there is one."""
        if status.failed_with("activation_unresolved") and self.phi(model.phi).extended():
            longer = dataclasses.replace(self, extensions=self.extensions + 1)
            return None if _has_kink(model.activation) else longer
        if status.failed_with("history_full") and self.growing:
            larger = (panels for panels in capacities(model) if panels > self.panels)
            if (panels := next(larger, 0)) and history_bytes(model, panels) < available_memory():
                return dataclasses.replace(self, panels=panels)
        return None


@compiled
def _has_kink(activation: Activation) -> Array:
    """Whether φ or φ' steps as far on a fine grid as on a coarse one. Then no series helps."""
    x = jnp.linspace(-10.01, 10, 2**14)
    values = jax.lax.stop_gradient(jnp.stack([activation(x), activation.slope(x)]))
    fine, coarse = (jnp.max(jnp.abs(jnp.diff(values[:, ::n])), axis=1) for n in (1, 4))
    return jnp.any((fine > 0.8 * coarse) & (fine > 1e-4))


def block_nodes() -> int:
    """Nodes in a block. The eigenvectors that precondition it are too ill-conditioned for more."""
    return 12 if is_double() else 6


def capacities(model: Model) -> tuple[int, ...]:
    square = _memory_size(model, 8) > 8 * _memory_size(model, 2)
    return SQUARE_CAPACITIES if square else CAPACITIES


def history_bytes(model: Model, panels: int) -> int:
    """The working memory of a solve."""
    nodes = panels * block_nodes()
    return (1000 * nodes + 14 * _memory_size(model, nodes)) * working_dtype().itemsize


def _memory_size(model: Model, nodes: int) -> int:
    memory = jax.eval_shape(lambda: model.rule.theory_memory(nodes))
    return sum(part.size for part in jax.tree.leaves(memory))


def resolved(
    run: Callable[[Resolution, Result | None], Result], model: Model, resolution: Resolution
) -> Result:
    """Run, and again at a higher resolution for as long as its status is seen to ask for one.

    `run` also gets its previous result, which it may resume from.
    """
    result: Any = run(resolution, None)
    while higher := resolution.raised(model, result.status):
        resolution, result = higher, run(higher, result)
    return result
