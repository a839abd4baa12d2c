"""Users' functions as parts of a model."""

import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from ..numerics.arrays import working_dtype
from ..numerics.programs import Captured


class _Source:
    """The Python function. It takes no part in comparing models while its trace serves."""

    def __init__(self, role: str, function: Callable) -> None:
        self.role, self.function, self.dtype = role, function, working_dtype()

    @property
    def outdated(self) -> bool:
        """Whether the user has changed precision since the function was traced."""
        return self.dtype != working_dtype()

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Source) and (self.function is other.function or not self.outdated)


class Traced(eqx.Module):
    """A function of one number as a pytree, applied to every entry of an array.

    Args:
        role: the argument that it was given as, for messages.
        remedy: what else to try if it cannot be traced.
    """

    captured: Captured
    source: _Source = eqx.field(static=True)
    name: str = eqx.field(static=True)

    def __init__(self, role: str, function: Callable, remedy: str = "") -> None:
        if not callable(function):
            raise TypeError(f"{role} must be a function, got {function!r}")
        self.source = _Source(role, function)
        self.name = getattr(function, "__name__", type(function).__name__)
        number = jax.ShapeDtypeStruct((), working_dtype())
        try:
            self.captured = Captured(
                lambda x: jnp.asarray(function(x), number.dtype), number, hoist=True
            )
        except (TypeError, jax.errors.JAXIndexError) as error:
            raise TypeError(
                f"{role} {self.name} cannot be traced by JAX as a function of one number; write "
                f"it with jax.numpy, and with jnp.where in place of if{remedy}"
            ) from error

    @property
    def shape(self) -> tuple[int, ...]:
        return self.captured.program.layout.shape

    def __call__(self, x: Array) -> Array:
        x = jnp.asarray(x, working_dtype())
        apply = self.source.function if self.source.outdated else self.captured
        for _ in range(x.ndim):
            apply = jax.vmap(apply)
        return jnp.asarray(apply(x), x.dtype)

    def __repr__(self) -> str:
        return self.name

    def __deepcopy__(self, memo: dict) -> "Traced":
        return self  # nothing in it can change

    def __reduce__(self) -> tuple[Any, ...]:
        function = self.source.function
        # Jitted functions, such as jax.nn.sigmoid, do not pickle themselves by name.
        module = getattr(function, "__module__", "")
        if getattr(sys.modules.get(module), self.name, None) is function:
            function = f"{module}:{self.name}"
        return _restored, (self.source.role, function, jax.tree.leaves(self))


def _restored(role: str, function: Callable | str, leaves: list[Array]) -> Traced:
    """A trace cannot be pickled, so it is made again, and given the numbers that it had."""
    traced = Traced(role, pkgutil.resolve_name(function) if isinstance(function, str) else function)
    fresh, layout = jax.tree.flatten(traced)
    fits = [(x.shape, x.dtype) for x in fresh] == [(x.shape, x.dtype) for x in leaves]
    return jax.tree.unflatten(layout, leaves) if fits else traced
