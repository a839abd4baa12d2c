"""The points of a sweep, and its results so far."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import psutil
import xarray

from ..checks import Range, as_array
from ..model.model import Model
from ..results import time_coordinates
from ..status import ANSWERS, NAMES
from .columns import Row

MOST_POINTS = 2**31 - 1
ANY = Range("a number", lambda x: (x == x) | (x != x))  # a bad value marks its own point


class Grid:
    """Every combination of the values of some named parameters, numbered in row-major order."""

    def __init__(self, model: Model, grid: Any) -> None:
        if not isinstance(grid, Mapping) or not grid:
            raise TypeError(f'grid must be a dict such as {{"gain": [1.2, 1.3]}}, got {grid!r}')
        known = dict.fromkeys([*model.parameters(), "initial_variance", "learning_stop", "target"])
        self.model, self.axes = model, {}
        for name, values in grid.items():
            if name not in known:
                raise ValueError(f"cannot sweep {name!r}; choose from {', '.join(known)}")
            if as_array(f"the grid of {name}", values, ANY, (1,)).size == 0:
                raise ValueError(f"the grid of {name} is empty; give at least one value")
            self.axes[name] = np.asarray(values, float)
        self.shape = tuple(len(values) for values in self.axes.values())
        self.size = math.prod(self.shape)
        if self.size > MOST_POINTS:
            raise ValueError(f"the grid has {self.size:,} points, and the limit is {MOST_POINTS:,}")

    def values_at(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        places = zip(self.axes.items(), np.unravel_index(indices, self.shape), strict=True)
        return {name: axis[at] for (name, axis), at in places}

    def by_cost(self, indices: np.ndarray) -> np.ndarray:
        """The points from cheap to costly, so that those that share a chunk take equally long.

        The estimate is the time to learn ŷ_c by its law near gain 1.
        """
        values = {name: np.asarray(value) for name, value in self.model.parameters().items()}
        values |= self.values_at(indices)
        with np.errstate(all="ignore"):
            cost = np.maximum(values["gain"] - 1, 0.01) ** 1.5 / values["learning_rate"]
        return indices[np.argsort(np.broadcast_to(cost, indices.shape), kind="stable")]


class Table:
    """Results by flat index. `layout` is a row of shapes and types."""

    def __init__(self, grid: Grid, layout: Row) -> None:
        self.grid = grid
        self.axes: dict[str, tuple[str, ...]] = {"status": ()}
        parts: dict[str, Any] = {"status": layout.status.code}
        for name, axes in layout.axes:
            # A name can be taken: `time` by an axis, or `gain` by the grid.
            taken = name in (*grid.axes, "ok", "status", "point") or any(
                name in a for _, a in layout.axes
            )
            self.axes[f"{name}_value" if taken else name] = axes
            parts[f"{name}_value" if taken else name] = layout.values[name]
        self._times = layout.ts is not None
        if layout.ts is not None:
            self.axes["ts"], parts["ts"] = ("time",), layout.ts
        needed = 2 * grid.size * sum(part.size * part.dtype.itemsize for part in parts.values())
        if needed > (free := psutil.virtual_memory().available):
            raise ValueError(
                f"the results need {needed / 1e9:,.1f} GB of memory and {free / 1e9:,.1f} GB is "
                "free; sweep fewer points, or return less from each"
            )
        self.arrays = {name: np.zeros((grid.size, *p.shape), p.dtype) for name, p in parts.items()}
        self.done = np.zeros(grid.size, bool)

    def as_arrays(self, rows: Row) -> dict[str, np.ndarray]:
        parts = [rows.status.code, *(rows.values[name] for name, _ in rows.axes), rows.ts]
        return dict(zip(self.arrays, parts, strict=False))  # pyright: ignore

    def fill(self, indices: np.ndarray, arrays: Mapping[Any, Any]) -> None:
        for name, array in self.arrays.items():
            array[indices] = arrays[name]
        self.done[indices] = True

    def chunk(self, indices: np.ndarray) -> xarray.Dataset:
        """Some points, as the store holds them."""
        arrays = {
            name: (("point", *self.axes[name]), a[indices]) for name, a in self.arrays.items()
        }
        labels = {name: ("point", values) for name, values in self.grid.values_at(indices).items()}
        return xarray.Dataset(arrays, {"point": indices, **labels})

    def dataset(self) -> xarray.Dataset:
        """The whole grid, with one dimension per parameter."""
        grid = self.grid
        variables: dict[str, Any] = {
            name: ((*grid.axes, *self.axes[name]), array.reshape(*grid.shape, *array.shape[1:]))
            for name, array in self.arrays.items()
        }
        axes, codes = variables.pop("status")
        variables |= {"ok": (axes, codes < ANSWERS), "status": (axes, np.array(NAMES)[codes])}
        data = xarray.Dataset(variables, grid.axes)
        if not self._times:
            return data
        # Times label their axis, unless they differ from point to point.
        ts = self.arrays["ts"]
        return time_coordinates(data.drop_vars("ts"), ts[0]) if np.all(ts == ts[0]) else data
