"""The path from a public function to its compiled core and back."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from ..model.model import Model, as_model, in_working_precision
from ..status import Status
from .resolution import Resolution, resolved

Result = TypeVar("Result")


class Answer(NamedTuple):
    value: Array
    status: Status


def attempt(core: Callable[..., Result], model: Model, throw: bool, *arguments: Any) -> Result:
    """Run `core(model, resolution, *arguments)` for a stationary problem, and check its status."""
    model = in_working_precision(as_model(model))
    result: Any = resolved(
        lambda resolution, _: core(model, resolution, *arguments),
        model,
        Resolution.for_derivatives(),
    )
    result.status.check(throw)
    return result


def coverage(model: Model, covered: Collection[str], **others: Any) -> Status:
    """Refuse every term that is not named as `covered`, and the `others` whose condition holds."""
    refused = {term.name: True for term in model.all_terms if term.name not in covered}
    refused |= {
        name.replace("_", " "): holds for name, holds in others.items() if holds is not False
    }
    certain = [name for name, holds in refused.items() if holds is True]
    status = Status.first(
        invalid=~model.valid(), not_covered=jnp.any(jnp.array([*refused.values()]))
    )
    return Status(status.code, " or ".join(certain or refused))


def masked(status: Status, values: Result, inputs: Any) -> Result:
    """On failure, NaN in `values` and in their derivative with respect to every input.

    A failed solve may have skipped all its work, so nothing else would tie it to its inputs.
    """
    leaves = [leaf for leaf in jax.tree.leaves(inputs) if eqx.is_inexact_array(leaf)]
    tie = _poison(jnp.where(status.ok, 0.0, jnp.nan), sum(jnp.sum(leaf) for leaf in leaves))
    return jax.tree.map(lambda value: value + tie, values)


@jax.custom_jvp
def _poison(flag: Array, dependency: Array) -> Array:
    return flag


_poison.defjvp(lambda primals, tangents: (_poison(*primals), primals[0] * tangents[1]))
