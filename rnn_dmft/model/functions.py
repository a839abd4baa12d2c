"""Users' functions as parts of a model."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from ..numerics.arrays import working_dtype
from ..numerics.programs import Captured


class _Source:
    """The Python function, which takes no part in comparing models."""

    def __init__(self, function: Callable) -> None:
        self.function = function

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Source)


class Traced(eqx.Module):
    """A function of one number as a pytree, applied to every entry of an array."""

    captured: Captured
    source: _Source = eqx.field(static=True)
    name: str = eqx.field(static=True)

    def __init__(self, role: str, function: Callable) -> None:
        if not callable(function):
            raise TypeError(f"{role} must be a function, got {function!r}")
        self.source = _Source(function)
        self.name = getattr(function, "__name__", type(function).__name__)
        number = jax.ShapeDtypeStruct((), working_dtype())
        try:
            self.captured = Captured(lambda x: jnp.asarray(function(x), number.dtype), number)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise TypeError(
                f"{role} {self.name} cannot be traced by JAX; write it with jax.numpy, "
                "and with jnp.where in place of if"
            ) from error

    @property
    def shape(self) -> tuple[int, ...]:
        return self.captured.program.layout.shape

    def __call__(self, x: Array) -> Array:
        x = jnp.asarray(x, working_dtype())
        # The trace is no use if the user changed precision after building the model.
        apply = (
            self.captured if x.dtype == self.captured.program.layout.dtype else self.source.function
        )
        for _ in range(x.ndim):
            apply = jax.vmap(apply)
        return jnp.asarray(apply(x), x.dtype)

    def __repr__(self) -> str:
        return self.name
