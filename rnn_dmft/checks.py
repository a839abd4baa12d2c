"""Conversion and checking of arguments. Concrete values raise; traced ones get a status."""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
import psutil
from jax import Array

from .numerics.arrays import concrete, working_dtype


class Range(NamedTuple):
    """The values that an argument may take. `holds` serves NumPy and traced arrays alike."""

    description: str
    holds: Callable[[Any], Any]
    lower: float = -np.inf


NUMBER = Range("a number, not NaN", lambda x: x == x)
FINITE = Range("finite", lambda x: abs(x) < np.inf)
NON_NEGATIVE = Range("finite and at least 0", lambda x: (x >= 0) & (x < np.inf), 0.0)
POSITIVE = Range("finite and above 0", lambda x: (x > 0) & (x < np.inf), 0.0)
MOMENT = Range("at least 0", lambda x: x >= 0, 0.0)


def as_array(name: str, value: Any, allowed: Range, dimensions: tuple[int, ...] | None) -> Array:
    """`value` as a float array in the working precision, with one of the given ranks."""
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in _items(value))
    try:
        array = jnp.asarray(value) if traced else np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a regular array of numbers, got {value!r}") from error
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be made of real numbers, got {value!r}")
    if dimensions is not None and array.ndim not in dimensions:
        wanted = " or ".join(("a number", "a 1-D array", "a 2-D array")[d] for d in dimensions)
        remedy = "; use rd.sweep or jax.vmap for many values" if dimensions == (0,) else ""
        raise ValueError(f"{name} must be {wanted}, got shape {array.shape}{remedy}")
    known = concrete(array)
    if known is not None:
        with np.errstate(over="ignore"):
            bad = ~allowed.holds(known) | ~allowed.holds(known.astype(working_dtype()))
        if np.any(bad):
            raise ValueError(f"{name} must be {allowed.description}, got {known[bad].flat[0]}")
    if traced:
        return jnp.asarray(array, working_dtype())
    with jax.ensure_compile_time_eval():  # a constant stays concrete inside the caller's jit
        return jnp.asarray(np.asarray(array, working_dtype()))


def _items(value: Any) -> list[Any]:
    return jax.tree.leaves(value) if isinstance(value, list | tuple) else [value]


def as_scalar(name: str, value: Any, allowed: Range) -> Array:
    return as_array(name, value, allowed, (0,))


def as_times(name: str, value: Any, allowed: Range = NON_NEGATIVE, strict: bool = False) -> Array:
    """An increasing sequence of times; with `strict`, one without repeats."""
    times = as_array(name, value, allowed, (1,))
    if times.size == 0:
        raise ValueError(f"{name} is empty; give at least one time")
    known = concrete(times)
    if known is not None:
        wrong = np.flatnonzero(np.diff(known) <= 0 if strict else np.diff(known) < 0)
        if wrong.size:
            first, second = known[wrong[0] : wrong[0] + 2]
            raise ValueError(f"{name} must be increasing, but {second} follows {first}; sort it")
    return times


def valid_times(times: Array) -> Array:
    return jnp.all(NON_NEGATIVE.holds(times)) & jnp.all(jnp.diff(times) >= 0)


def as_count(name: str, value: Any, least: int = 1, most: float = np.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a plain integer, got {value!r}")
    if not least <= int(value) <= most:
        limits = f"at least {least}" if most == np.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be {limits}, got {value}")
    return int(value)


def available_memory() -> float:
    """Bytes free on the default device."""
    statistics = jax.local_devices()[0].memory_stats()
    if statistics:
        return statistics["bytes_limit"] - statistics["bytes_in_use"]
    return psutil.virtual_memory().available


def require_memory(what: str, numbers: float, remedy: str) -> None:
    """Refuse work that needs more floats than the device has room for."""
    needed = numbers * working_dtype().itemsize
    if needed > 1e8 and needed > (free := available_memory()):
        raise ValueError(
            f"{what} needs {needed / 1e9:,.1f} GB of memory and {free / 1e9:,.1f} GB is free; "
            f"{remedy}"
        )


def as_key(key: Any) -> Array:
    if not isinstance(key, jax.Array) or not (
        key.shape == () if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else key.shape == (2,)
    ):
        raise TypeError(f"key must be one JAX random key, such as jax.random.key(0), got {key!r}")
    return key
