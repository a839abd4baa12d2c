"""Checks on what a study is asked to vary, and on the function that it is given."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..checks import NUMBER, Range, as_array
from ..model.model import Model
from ..numerics.arrays import concrete


def as_function(function: Any, role: str = "function") -> Callable[[Model], Any]:
    if not callable(function):
        raise TypeError(f"{role} must be a function of a model, got {function!r}")
    return function


def scalar_result(role: str, result: Any) -> Array:
    if not isinstance(result, jax.Array | np.ndarray | float | int) or jnp.size(result) != 1:
        found = f"shape {result.shape}" if hasattr(result, "shape") else type(result).__name__
        raise TypeError(f"{role} must return one number, got {found}")
    return jnp.asarray(result, float).reshape(())


def parameter_name(model: Model, name: Any) -> str:
    """The name of a parameter that is set. "target" stands for the values of a sampled one."""
    known = model.parameters()
    for candidate in (name, f"{name}.values"):
        if isinstance(name, str) and candidate in known:
            return candidate
    if isinstance(name, str) and getattr(model, name, 0) is None:
        raise ValueError(f"{name} is None in this model; give it a value to start from")
    raise ValueError(f"the model has no parameter {name!r}; choose from {', '.join(known)}")


def as_limits(
    role: str, limits: Any, allowed: Range, dimensions: tuple[int, ...] | None
) -> tuple[Array, Array]:
    """A pair (low, high), either of which may be None, narrowed to a parameter's range."""
    limits = (None, None) if limits is None else limits
    if not hasattr(limits, "__len__") or len(limits) != 2:
        raise TypeError(f"{role} must be a pair (low, high), got {limits!r}")
    low, high = (
        as_array(role, default if limit is None else limit, NUMBER, dimensions)
        for limit, default in zip(limits, (-np.inf, np.inf), strict=True)
    )
    low = jnp.maximum(low, allowed.lower)
    ordered = concrete(low < high)
    if ordered is not None and not ordered.all():
        raise ValueError(
            f"{role} must be (low, high) with low < high, and hold values that are "
            f"{allowed.description}, got {limits!r}"
        )
    return low, high
