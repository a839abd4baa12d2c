"""Conversion and checking of arguments. Concrete values raise; traced ones get a status."""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array

from .machine import available_memory
from .numerics.arrays import concrete, working_dtype


class Range(NamedTuple):
    """The values that an argument may take. `holds` serves NumPy and traced arrays alike."""

    description: str
    holds: Callable[[Any], Any]
    lower: float = -np.inf
    upper: float = np.inf


NUMBER = Range("a number, not NaN", lambda x: x == x)
FINITE = Range("finite", lambda x: abs(x) < np.inf)
NON_NEGATIVE = Range("finite and at least 0", lambda x: (x >= 0) & (x < np.inf), 0.0)
POSITIVE = Range("finite and above 0", lambda x: (x > 0) & (x < np.inf), 0.0)
FRACTION = Range("from 0 to 1", lambda x: (x >= 0) & (x <= 1), 0.0, 1.0)
MOMENT = Range("at least 0", lambda x: x >= 0, 0.0)


class TooLarge(ValueError):
    """A request that does not fit in the memory that is free now."""


def as_array(name: str, value: Any, allowed: Range, dimensions: tuple[int, ...] | None) -> Array:
    """`value` as a float array in the working precision, with one of the given ranks."""
    array = as_numbers(name, value, allowed, dimensions)
    traced = isinstance(array, jax.core.Tracer)
    ready = isinstance(value, Array) and value.dtype == working_dtype() and not value.weak_type
    if ready and (traced or not value.committed):  # converting costs more than the checks
        return value
    if traced:
        return jnp.asarray(array, working_dtype())
    with jax.ensure_compile_time_eval():  # a constant stays concrete inside the caller's jit
        return jnp.asarray(np.asarray(array, working_dtype()))


def as_numbers(name: str, value: Any, allowed: Range, dimensions: tuple[int, ...] | None) -> Any:
    """The checks of `as_array`, giving a NumPy array with all its digits unless it is traced.

    Masked entries, and those that pandas marks as missing, become NaN.
    """
    kinds = set(map(type, jax.tree.leaves(value) if isinstance(value, list | tuple) else [value]))
    traced = any(issubclass(kind, jax.core.Tracer) for kind in kinds)
    masked = any(issubclass(kind, np.ma.MaskedArray) for kind in kinds)
    filled = jax.tree.map(_unmasked, value) if masked else value
    try:
        if isinstance(filled, jax.core.Tracer):
            array = filled
        else:
            array = jnp.asarray(filled) if traced else np.asarray(filled)
    except ValueError as error:
        raise ValueError(f"{name} must be a regular array of numbers, got {value!r}") from error
    if array.dtype == object:
        array, masked = _from_objects(array), True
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
        if bad.any():
            found = known[bad].flat[0]
            if masked and np.isnan(found):
                found = "a masked or missing entry; fill it in or leave it out"
            raise ValueError(f"{name} must be {allowed.description}, got {found}")
    return array


def _unmasked(value: Any) -> Any:
    if np.ma.is_masked(value) and value.dtype.kind in "iufO":
        return np.where(value.mask, np.nan, value.data)
    return value


def _from_objects(array: Any) -> np.ndarray:
    """NumPy makes objects of the numbers in a nullable frame. Other objects are left alone."""
    import pandas  # slow to import, and most calls never need it

    kinds = set(map(type, array.flat)) - {type(pandas.NA)}
    if all(issubclass(kind, numbers.Real) and kind is not bool for kind in kinds):
        return np.where(pandas.isna(array), np.nan, array).astype(float)
    return array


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


def require_memory(what: str, numbers: float, remedy: str) -> None:
    """Refuse work that needs more floats than the device has room for."""
    require_bytes(what, numbers * working_dtype().itemsize, available_memory, remedy)


def require_bytes(what: str, needed: float, room: Callable[[], float], remedy: str) -> None:
    if needed > 1e8 and needed > (free := room()):
        raise TooLarge(
            f"{what} needs {needed / 1e9:,.1f} GB of memory and {free / 1e9:,.1f} GB is free; "
            f"{remedy}"
        )


def as_key(key: Any) -> Array:
    if not isinstance(key, jax.Array) or not (
        key.shape == () if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else key.shape == (2,)
    ):
        raise TypeError(f"key must be one JAX random key, such as jax.random.key(0), got {key!r}")
    return key
