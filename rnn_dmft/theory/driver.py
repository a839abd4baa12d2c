"""The path from a public function to its compiled core and back."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from ..model.model import Model, as_model, in_working_precision
from ..numerics.arrays import altered, full_precision, is_double
from ..status import Status

Result = TypeVar("Result")


def default_tolerance() -> float:
    return 1e-6 if is_double() else 1e-4


def finest_tolerance() -> float:
    return 1e-11 if is_double() else 1e-5


def compiled(core: Callable[..., Result], **options: Any) -> Callable[..., Result]:
    """Jit a function whose first argument is a model."""

    @functools.wraps(core)
    def prepared(model: Model, *args: Any, **kwargs: Any) -> Result:
        return core(in_working_precision(model), *args, **kwargs)

    return jax.jit(full_precision(prepared), **options)


def precise(model: Model) -> Model:
    """The model with a kernel whose derivatives are accurate too."""
    return altered(model, activation=model.activation.for_tolerance(1e-8 if is_double() else 1e-6))


def attempt(core: Callable[[Model], Result], model: Model, throw: bool) -> Result:
    """Run `core`, again with a longer kernel if it is seen to need one, and check its status."""
    result: Any = core(as_model(model))
    while result.status.failed_with("activation_unresolved"):
        if (activation := model.activation.extended()) is None:
            break
        model = altered(model, activation=activation)
        result = core(model)
    result.status.check(throw)
    return result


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
