"""Targets given by a table of times and values."""

import datetime
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ...checks import FINITE, as_times
from ...numerics.arrays import working_dtype
from ..parameters import is_unchanged, parameter
from .base import Target

SHORT = 64  # up to this length, comparing with every time beats a binary search


class Table(Target):
    """Increasing times `ts`, and `values` with one row per time or per interval."""

    ts: Array = parameter(FINITE, (1,))
    values: Array = parameter(FINITE, (1, 2))

    def _fill(self, ts: Any, values: Any, extra_rows: int) -> None:
        self.ts = ts if is_unchanged("ts", ts) else _as_table_times(ts)
        self._convert(values=values)
        if len(self.values) != len(self.ts) + extra_rows:
            raise ValueError(
                f"{type(self).__name__} with {len(self.ts)} times needs "
                f"{len(self.ts) + extra_rows} rows of values, got {len(self.values)}"
            )

    def valid(self) -> Array:
        return super().valid() & jnp.all(jnp.diff(self.ts) > 0)

    def breaks(self) -> Array:
        return self.ts

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[1:]

    def branching(self, name: str = "target") -> None:
        return None

    def next_break(self, time: ArrayLike, horizon: ArrayLike) -> Array:
        found = self.ts[jnp.minimum(self._position(time, "right"), len(self.ts) - 1)]
        return jnp.where((found > time) & (found <= horizon), found, jnp.inf)

    def _position(self, t: ArrayLike, side: str) -> Array:
        method = "compare_all" if len(self.ts) <= SHORT else "scan"
        return jnp.searchsorted(self.ts, t, side=side, method=method)


class Sampled(Table):
    """Straight lines between samples, constant before the first and after the last.

    `values` has shape (len(ts),) or (len(ts), outputs), and is differentiable.
    """

    def __init__(self, ts: Any, values: Any) -> None:
        self._fill(ts, values, 0)

    def __call__(self, t: Array) -> Array:
        after = self._position(t, "left")
        left, right = jnp.maximum(after - 1, 0), jnp.minimum(after, len(self.ts) - 1)
        width = jnp.where(left == right, 1, self.ts[right] - self.ts[left])
        rise = self.values[right] - self.values[left]
        return self.values[left] + (t - self.ts[left]) / width * rise


class Steps(Table):
    """values[0] until ts[0], then values[1] until ts[1], and so on: one task after another."""

    def __init__(self, ts: Any, values: Any) -> None:
        self._fill(ts, values, 1)

    def __call__(self, t: Array) -> Array:
        return self.values[self._position(t, "right")]

    def features(self, duration: float | None) -> float:
        return 6 * len(self.ts)  # each jump starts a transient


def _as_table_times(ts: Any) -> Array:
    """Times since the start of the run. Those of a clock or a calendar are refused."""
    try:
        given = np.asarray(ts)
    except (TypeError, ValueError):  # traced or ragged
        given = np.zeros(0)
    dates = datetime.date, datetime.timedelta
    if given.dtype.kind in "Mm" or (given.size and isinstance(given.flat[0], dates)):
        raise TypeError(
            f"ts must be numbers in the unit of time_constant, got {given.flat[0]!r}; "
            "convert them, as in (ts - ts[0]) / np.timedelta64(1, 's')"
        )
    if given.dtype.kind in "iuf" and given.ndim == 1 and len(given) > 1:
        first, span = float(given[0]), float(given[-1]) - float(given[0])
        if span > 0 and first >= 1e6 and first > span * (1 if first >= 1e8 else 100):
            raise ValueError(
                f"ts looks like timestamps: it starts at {first:.10g} and spans {span:.4g}, but a "
                "run starts at 0; pass ts - ts[0] or, if that wait is meant, add a row at time 0"
            )
        with np.errstate(over="ignore", invalid="ignore"):
            merged = (np.diff(given) > 0) & (np.diff(given.astype(working_dtype())) == 0)
        if merged.any():
            one, other = given[np.argmax(merged) :][:2]
            raise ValueError(
                f"ts holds {one} and {other}, which are one time in {working_dtype()}; "
                "use float64, start ts nearer 0, or keep fewer samples"
            )
    return as_times("ts", ts, FINITE, strict=True)
