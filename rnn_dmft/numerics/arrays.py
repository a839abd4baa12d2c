"""Small helpers for arrays and pytrees that may be traced."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array

Tree = TypeVar("Tree")
Arguments = ParamSpec("Arguments")


def working_dtype() -> np.dtype:
    """float64 if the user turned it on, otherwise float32."""
    return jax.dtypes.canonicalize_dtype(float)


def table(build: Callable[..., Tree]) -> Callable[..., Tree]:
    """Cache a function that builds NumPy arrays, once for each precision.

    JAX remembers how it first converted an array. One shared by both precisions would stay
    float32 after the user turned float64 on, so no array is a module-level constant.
    """
    cached = functools.cache(lambda _, *args: build(*args))
    return functools.wraps(build)(lambda *args: cached(working_dtype(), *args))


def is_double() -> bool:
    return working_dtype() == np.float64


def epsilon() -> float:
    return float(np.finfo(working_dtype()).eps)


def tiny() -> float:
    """A floor for variances and scales that leaves room for their derivatives."""
    return 1e-100 if is_double() else 1e-20


def concrete(value: Any) -> np.ndarray | None:
    """The value if it is known now, as it is under `grad`; None under `jit` or `vmap`."""
    if isinstance(value, jax.core.Tracer):
        value = jax.lax.stop_gradient(value)
    return None if isinstance(value, jax.core.Tracer) else np.asarray(value)


def select(condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def altered(module: Tree, **fields: Any) -> Tree:
    """A copy of a module with some fields set, unchecked. Far quicker than `equinox.tree_at`."""
    new = object.__new__(type(module))  # equinox would keep the result of `copy.copy` for ever
    new.__dict__.update(module.__dict__, **fields)
    return new


def interior(start: Array, end: Array) -> tuple[Array, Array]:
    """The times at which a step reads its signals: clear of a jump at either end, and after 0."""
    start, end = jax.lax.stop_gradient((start, end))
    first = jnp.maximum(start * (1 + 4 * epsilon()), epsilon() ** 2)
    return first, jnp.maximum(end * (1 - 4 * epsilon()), first)


def clipped(times: Array, bounds: tuple[Array, Array]) -> Array:
    """Times kept within an `interior`, with their derivatives unchanged."""
    fixed = jax.lax.stop_gradient(times)
    return jnp.clip(fixed, *bounds) + (times - fixed)


def largest(values: Array) -> Array:
    return jnp.max(jnp.abs(values))


def norm(vectors: Array) -> Array:
    """Length along the last axis, with derivative 0 rather than NaN at the origin."""
    if vectors.shape[-1] == 1:
        return jnp.abs(vectors[..., 0])
    square = jnp.sum(vectors**2, axis=-1)
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))


def ratio(size: Array, divisor: Array) -> Array:
    """size / |divisor|, where 0 / 0 is 0 and no derivative is NaN."""
    divisor = jnp.abs(divisor)
    limit = jnp.where(size > 0, jnp.inf, 0)
    return jnp.where(divisor > 0, size / jnp.where(divisor > 0, divisor, 1), limit)


def full_precision(function: Callable[Arguments, Tree]) -> Callable[Arguments, Tree]:
    """Trace `function` with exact contractions; a GPU would otherwise use TF32.

    A derivative rule is traced later than its function, so it needs this too.
    """

    @functools.wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Tree:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapped


def describe(value: Any) -> str:
    """A short text for a value in a `repr`."""
    if isinstance(value, str):
        return value
    if not isinstance(value, jax.Array | np.ndarray):
        return repr(value)
    known = concrete(value)
    if known is None:
        return "traced"
    if known.size > 6 or known.ndim > 1:
        return f"array{known.shape}"
    numbers = ", ".join(f"{number:.7g}" for number in known.flat)
    return f"[{numbers}]" if known.ndim else numbers
