"""The result of a user's function as named arrays, with named axes and a status."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..model.model import Model
from ..numerics.arrays import concrete
from ..results import Columns, Result
from ..status import Status
from ..theory.times import critical_time, transition


class Row(eqx.Module):
    """One point of a sweep. `ts` labels the axes "time" and "other_time"."""

    values: dict[str, Array]
    axes: tuple[tuple[str, tuple[str, ...]], ...] = eqx.field(static=True)
    ts: Array | None
    status: Status


def function_name(function: Callable) -> str:
    name = getattr(getattr(function, "func", function), "__name__", "")  # `func` is partial's
    return name if name.isidentifier() else "value"


def evaluate(function: Callable[[Model], Any], model: Model) -> Row:
    """Call the function. Every value of a point that is invalid or has failed becomes NaN."""
    if function is critical_time:  # the same number, with the reason for an inf or a NaN
        found = transition(model)
        result: Any = {"critical_time": found.time, "status": found.status}
    else:
        result = function(model)

    columns: Columns = {}
    status, ts = Status.first(invalid=~model.valid()), None
    leaves = jax.tree.leaves_with_path(result, lambda leaf: isinstance(leaf, Result | Status))
    for path, leaf in leaves:
        name = jax.tree_util.keystr(path, simple=True, separator="_")
        if isinstance(leaf, Status | Result):
            own = leaf if isinstance(leaf, Status) else leaf.status
            status = Status(
                jnp.where(status.ok, jnp.maximum(status.code, own.code.max()), status.code)
            )
        new: Columns = {}
        if isinstance(leaf, Result):
            prefix, own_ts = f"{name}_" if name else "", getattr(leaf, "ts", None)
            ts = own_ts if ts is None else ts
            new = {prefix + part: column for part, column in leaf.columns().items()}
            if own_ts is not None and not _same(own_ts, ts):  # it needs time axes of its own
                new[f"{prefix}ts"] = ("time",), own_ts
                new = {
                    key: (tuple(prefix * axis.endswith("time") + axis for axis in axes), values)
                    for key, (axes, values) in new.items()
                }
        elif not isinstance(leaf, Status):
            if not name[:1].isalpha():
                name = "_".join(filter(None, [function_name(function), name]))
            new[name] = tuple(f"{name}_axis_{n}" for n in range(jnp.ndim(leaf))), leaf
        if twice := new.keys() & columns.keys():
            raise ValueError(f"two results of the function are both named {min(twice)}; rename one")
        columns |= new
    if not columns:
        raise TypeError(f"function must return arrays, a dict of them or a result, got {result!r}")

    values = {name: jnp.asarray(column[1]) for name, column in columns.items()}
    missing = jnp.any(jnp.array([jnp.isnan(value).any() for value in values.values()]))
    blank = {
        name: jnp.where(status.ok, value, jnp.nan) if eqx.is_inexact_array(value) else value
        for name, value in values.items()
    }
    status = Status(jnp.where(status.ok & missing, Status.first(not_finite=True).code, status.code))
    return Row(blank, tuple((name, column[0]) for name, column in columns.items()), ts, status)


def _same(first: Any, second: Any) -> bool:
    known = concrete(first), concrete(second)
    return first is second or (known[0] is not None and np.array_equal(*known))  # pyright: ignore
