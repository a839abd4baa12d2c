"""Checks on what a study is asked to vary, and on the function that it is given."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ..checks import NON_NEGATIVE, NUMBER, Range, as_array
from ..model.model import Model
from ..numerics.arrays import concrete
from ..numerics.compiling import is_plain


def as_function(function: Any, role: str = "function") -> Callable[[Model], Any]:
    if not callable(function):
        raise TypeError(f"{role} must be a function of a model, got {function!r}")
    return function


def parameter_name(model: Model, name: Any) -> str:
    """The name of a parameter that is set. That of a table stands for its values."""
    known = model.parameters()
    for candidate in (name, f"{name}.values"):
        if isinstance(name, str) and candidate in known:
            return candidate
    if parts := [key for key in known if key.startswith(f"{name}.")]:
        raise ValueError(
            f"{name} is not a number in this model, and one would replace it; choose from "
            f"{', '.join(parts)}"
        )
    if isinstance(name, str) and getattr(model, name, 0) is None:
        raise ValueError(f"{name} is None in this model; give it a value to start from")
    raise ValueError(f"the model has no parameter {name!r}; choose from {', '.join(known)}")


def parameter_range(model: Model, name: str) -> Range:
    """The values that a parameter may take. A table does not know that it is a schedule."""
    return NON_NEGATIVE if name == "schedule.values" else model.ranges()[name]


def as_limits(
    role: str, limits: Any, allowed: Range, dimensions: tuple[int, ...] | None
) -> tuple[Any, Any]:
    """A pair (low, high), either of which may be None, narrowed to a parameter's range."""
    limits = (None, None) if limits is None else limits
    if not hasattr(limits, "__len__") or len(limits) != 2:
        raise TypeError(f"{role} must be a pair (low, high), got {limits!r}")
    low, high = (
        as_array(role, default if limit is None else limit, NUMBER, dimensions)
        for limit, default in zip(limits, (-np.inf, np.inf), strict=True)
    )
    if is_plain(low, high):  # NumPy has nothing to compile
        low, high = jax.device_get((low, high))
    low, high = low.clip(min=allowed.lower), high.clip(max=allowed.upper)
    ordered = concrete(low < high)
    if ordered is not None and not ordered.all():
        raise ValueError(
            f"{role} must be (low, high) with low < high, and hold values that are "
            f"{allowed.description}, got {limits!r}"
        )
    return low, high
