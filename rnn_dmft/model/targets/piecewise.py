"""Targets given by a table of times and values."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from ...checks import FINITE, as_times
from ..parameters import parameter
from .base import Target


class Table(Target):
    """Increasing times `ts`, and `values` with one row per time or per interval."""

    ts: Array = parameter(FINITE, (1,))
    values: Array = parameter(FINITE, (1, 2))

    def _fill(self, ts: Any, values: Any, extra_rows: int) -> None:
        self.ts = as_times("ts", ts, FINITE, strict=True)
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


class Sampled(Table):
    """Straight lines between samples, constant before the first and after the last.

    `values` has shape (len(ts),) or (len(ts), outputs), and is differentiable.
    """

    def __init__(self, ts: Any, values: Any) -> None:
        self._fill(ts, values, 0)

    def __call__(self, t: Array) -> Array:
        after = jnp.searchsorted(self.ts, t, method="compare_all")
        left, right = jnp.maximum(after - 1, 0), jnp.minimum(after, len(self.ts) - 1)
        width = jnp.where(left == right, 1, self.ts[right] - self.ts[left])
        rise = self.values[right] - self.values[left]
        return self.values[left] + (t - self.ts[left]) / width * rise


class Steps(Table):
    """values[0] until ts[0], then values[1] until ts[1], and so on: one task after another."""

    def __init__(self, ts: Any, values: Any) -> None:
        self._fill(ts, values, 1)

    def __call__(self, t: Array) -> Array:
        return self.values[jnp.searchsorted(self.ts, t, side="right", method="compare_all")]

    def features(self, duration: float | None) -> float:
        return 6 * len(self.ts)  # each jump starts a transient
