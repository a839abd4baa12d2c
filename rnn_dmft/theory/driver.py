"""The path from a public function to its compiled core and back."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from ..model.model import Model, as_model, in_working_precision
from ..model.terms.base import Term
from ..status import Status
from .resolution import Resolution, resolved

Result = TypeVar("Result")


class Answer(NamedTuple):
    value: Array
    status: Status


def _moving_terms(model: Model) -> Status | None:
    moves = not all(term.is_static for term in model.all_terms)
    return coverage(model, lambda term: term.is_static) if moves else None


def attempt(
    core: Callable[..., Result],
    model: Model,
    throw: bool,
    *arguments: Any,
    covered: Callable[[Model], Status | None] = _moving_terms,
) -> Result:
    """Run `core(model, resolution, *arguments)` for a stationary problem, and check its status.

    A model that `covered` is seen to refuse is spared the compilation.
    """
    model = in_working_precision(as_model(model))
    if throw and (status := covered(model)) is not None and status.failed_with("not_covered"):
        status.check()
    result: Any = resolved(
        lambda resolution, _: core(model, resolution, *arguments),
        model,
        Resolution.for_derivatives(),
    )
    result.status.check(throw)
    return result


def coverage(model: Model, covers: Callable[[Term], bool], **others: Any) -> Status:
    """Refuse every term that a method does not claim to cover, and the `others` that hold."""
    refused = {term.name: True for term in model.all_terms if not covers(term)}
    return _refuse(model, refused | _worded(others))


def refusal(model: Model, **conditions: Any) -> Status:
    """Refuse a model that is invalid, or for which a condition holds. Its name is the reason."""
    return _refuse(model, _worded(conditions))


def _worded(conditions: dict[str, Any]) -> dict[str, Any]:
    return {
        name if name == "teacher_forcing" else name.replace("_", " "): holds
        for name, holds in conditions.items()
        if holds is not False
    }


def _refuse(model: Model, reasons: dict[str, Any]) -> Status:
    certain = [name for name, holds in reasons.items() if holds is True]
    status = Status.first(
        invalid=~model.valid(), not_covered=jnp.any(jnp.array([*reasons.values()]))
    )
    return Status(status.code, " or ".join(certain or reasons))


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
