"""Users' functions as parts of a model."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from ..numerics.arrays import working_dtype


class _Program:
    """A function of one number, traced once, that equals any other with the same equations."""

    def __init__(self, function: Callable) -> None:
        self.function = function
        self.dtype = working_dtype()
        number = jax.ShapeDtypeStruct((), self.dtype)
        traced = jax.make_jaxpr(lambda x: jnp.asarray(function(x), self.dtype))(number)
        self.jaxpr = traced.jaxpr
        self.shape: tuple[int, ...] = traced.out_avals[0].shape  # pyright: ignore
        self.constants = tuple(traced.consts)
        shapes = [jax.ShapeDtypeStruct(c.shape, c.dtype) for c in self.constants]
        self.text = jax.jit(lambda x, *c: self(x, *c)).lower(number, *shapes).as_text()

    def __call__(self, x: Array, *constants: Array) -> Array:
        if x.dtype != self.dtype:  # the user changed precision after building the model
            return jnp.asarray(self.function(x), x.dtype)
        return jax.core.eval_jaxpr(self.jaxpr, constants, x)[0]

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Program) and self.text == other.text


class Traced(eqx.Module):
    """A function of one number as a pytree, applied to every entry of an array.

    The arrays that it closes over become leaves, so gradients reach them and new values of
    them compile nothing.
    """

    constants: tuple[Array, ...]
    program: _Program = eqx.field(static=True)
    name: str = eqx.field(static=True)

    def __init__(self, role: str, function: Callable) -> None:
        if not callable(function):
            raise TypeError(f"{role} must be a function, got {function!r}")
        self.name = getattr(function, "__name__", type(function).__name__)
        try:
            self.program = _Program(function)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise TypeError(
                f"{role} {self.name} cannot be traced by JAX; write it with jax.numpy, "
                "and with jnp.where in place of if"
            ) from error
        # The program outlives this trace in JAX's caches and must not hold its tracers.
        self.constants, self.program.constants = self.program.constants, ()

    def __call__(self, x: Array) -> Array:
        x = jnp.asarray(x, working_dtype())
        apply = lambda point: self.program(point, *self.constants)  # noqa: E731
        for _ in range(x.ndim):
            apply = jax.vmap(apply)
        return apply(x)

    def __repr__(self) -> str:
        return self.name
