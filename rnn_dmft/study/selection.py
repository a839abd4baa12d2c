"""Checks on what a study is asked to vary, and on the function that it is given."""

from collections.abc import Callable, Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..checks import NUMBER, Range, as_array
from ..model.model import Model
from ..numerics.arrays import concrete
from ..numerics.programs import Captured


class Varied(eqx.Module):
    """A function of a model, as a function of some of its parameters. Call it with a dict."""

    captured: Captured
    others: dict[str, Array]

    def __init__(self, function: Callable[[Model], Any], model: Model, examples: dict) -> None:
        # A target's own parameters stay known, since they decide the size of the history.
        self.others = {name: x for name, x in model.parameters().items() if "." not in name}

        def call(others: dict[str, Array], values: dict[str, Array]) -> Any:
            return function(model.replace(**others | values))

        try:
            self.captured = Captured(call, self.others, examples)
        except jax.errors.JAXTypeError as error:
            raise TypeError(
                "the function is traced by JAX, so it cannot turn a parameter into a Python or "
                "NumPy number; write it with jax.numpy, and with jnp.where in place of if"
            ) from error

    def __call__(self, values: dict[str, Any]) -> Any:
        return self.captured(self.others, values)


def as_function(function: Any, role: str = "function") -> Callable[[Model], Any]:
    if not callable(function):
        raise TypeError(f"{role} must be a function of a model, got {function!r}")
    return function


def scalar_function(role: str, function: Any, model: Model, names: Iterable[str]) -> Varied:
    as_function(function, role)

    def scalar(model: Model) -> Array:
        result = function(model)
        if not isinstance(result, jax.Array | np.ndarray | float | int) or jnp.size(result) != 1:
            found = f"shape {np.shape(result)}" if eqx.is_array(result) else type(result).__name__
            raise TypeError(f"{role} must return one number, got {found}")
        return jnp.asarray(result, float).reshape(())

    return Varied(scalar, model, {name: model.parameters()[name] for name in names})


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
