"""The result of a user's function as named arrays, with named axes and a status."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from ..model.model import Model
from ..numerics.arrays import concrete
from ..results import Columns, Result
from ..status import ANSWERS, Status
from .calls import INVALID, Heard, listen, worst


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["values", "ts", "stated", "heard"],
    meta_fields=["axes"],
)
@dataclasses.dataclass
class Row:
    """One point of a sweep, or a batch of them.

    Attributes:
        axes: the name of each value, with the names of its axes.
        ts: labels the axes "time" and "other_time".
        stated: the status code that the function returned, or that of an invalid model.
    """

    values: list[Any]
    axes: tuple[tuple[str, tuple[str, ...]], ...]
    ts: Any
    stated: Any
    heard: Heard

    def judged(self) -> list[np.ndarray]:
        """Of a batch on the host: the status codes, the values and the times, if any."""
        has_nan = has_inf = np.zeros(len(self.stated), bool)
        inexact = [jnp.issubdtype(value.dtype, jnp.inexact) for value in self.values]
        for value, counts in zip(self.values, inexact, strict=True):
            if counts and not np.isfinite(value).all():
                within = tuple(range(1, value.ndim))
                has_nan = has_nan | np.isnan(value).any(within)
                has_inf = has_inf | np.isinf(value).any(within)
        heard = self.heard.status(has_nan, has_inf)
        status = np.where(self.stated >= ANSWERS, self.stated, np.maximum(self.stated, heard))
        # Where a NaN already shows which value failed, the others are worth keeping.
        blank, values = (self.stated >= ANSWERS) | ((status >= ANSWERS) & ~has_nan), self.values
        if blank.any():
            values = [
                np.where(blank, np.nan, value.T).T if counts else value
                for value, counts in zip(values, inexact, strict=True)
            ]
        return [status.astype(np.int32), *values, *([] if self.ts is None else [self.ts])]


def function_name(function: Callable) -> str:
    name = getattr(getattr(function, "func", function), "__name__", "")  # `func` is partial's
    return name if name.isidentifier() else "value"


def evaluate(function: Callable[[Model], Any], model: Model) -> Row:
    """Call the function, plainly or in a trace. A plain call's model is known to be valid."""
    result, heard = listen(function, model)
    (columns, ts, codes), later = listen(lambda _: _columns(result, function_name(function)), model)
    if isinstance(model.gain, jax.core.Tracer):
        codes.insert(0, jnp.where(model.valid(), 0, INVALID))
    values = [_as_value(name, value) for name, (_, value) in columns.items()]
    axes = tuple((name, axes) for name, (axes, _) in columns.items())
    return Row(values, axes, ts, worst(codes), heard._replace(worst=worst(later[1:], heard.worst)))


def _as_value(name: str, value: Any) -> Any:
    if isinstance(value, jax.Array):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"function must return numbers, but {name} is {value!r}")
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype))


def _columns(result: Any, default_name: str) -> tuple[Columns, Any, list[Any]]:
    """The named arrays in a result, their times, and the status codes among them."""
    columns: Columns = {}
    codes, ts = [], None
    leaves = jax.tree.leaves_with_path(result, lambda leaf: isinstance(leaf, Result | Status))
    for path, leaf in leaves:
        name = jax.tree_util.keystr(path, simple=True, separator="_")
        new: Columns = {}
        if isinstance(leaf, Status):
            codes.append(leaf.code)
        elif isinstance(leaf, Result):
            codes.append(leaf.status.code)
            prefix, own_ts = f"{name}_" if name else "", getattr(leaf, "ts", None)
            ts = own_ts if ts is None else ts
            new = {prefix + part: column for part, column in leaf.columns().items()}
            if own_ts is not None and not _same(own_ts, ts):  # it needs time axes of its own
                new[f"{prefix}ts"] = ("time",), own_ts
                new = {
                    key: (tuple(prefix * axis.endswith("time") + axis for axis in axes), values)
                    for key, (axes, values) in new.items()
                }
        else:
            if not name[:1].isalpha():
                name = "_".join(filter(None, [default_name, name]))
            new[name] = tuple(f"{name}_axis_{n}" for n in range(np.ndim(leaf))), leaf
        if twice := new.keys() & columns.keys():
            raise ValueError(f"two results of the function are both named {min(twice)}; rename one")
        columns |= new
    if not columns:
        raise TypeError(f"function must return arrays, a dict of them or a result, got {result!r}")
    return columns, ts, codes


def _same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    known = concrete(first), concrete(second)
    return known[0] is not None and np.array_equal(*known)  # pyright: ignore
