"""The results of a sweep so far."""

import collections
import threading
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import xarray

from ..results import time_coordinates
from ..status import ANSWERS, NAMES
from .calls import INVALID
from .columns import Row
from .grid import Grid


class Table:
    """Results by flat index, which several threads may fill.

    Args:
        layout: one point's row, of which only shapes and types count.
        stored: whether the results will also be written to a file.

    Attributes:
        fresh: the indices of computed points, for as long as nobody has taken them.
    """

    def __init__(self, grid: Grid, layout: Row, stored: bool) -> None:
        self.grid, self._layout = grid, layout.axes
        self.axes: dict[str, tuple[str, ...]] = {"status": ()}
        parts: dict[str, Any] = {"status": np.int32(0)}
        taken = {*grid.axes, "ok", "status", "point"}.union(*(axes for _, axes in layout.axes))
        self._times = layout.ts is not None
        for (name, axes), value in zip(layout.axes, layout.values, strict=True):
            # A name can be taken: `time` by an axis, or `gain` by the grid.
            while name in taken or name in parts or (name == "ts" and self._times):
                name = f"{name}_value"
            self.axes[name], parts[name] = axes, value
        if self._times:
            self.axes["ts"], parts["ts"] = ("time",), layout.ts
        size = sum(part.size * part.dtype.itemsize for part in parts.values())
        # A file is built in memory, with each status as a string of its own.
        grid.require_room(4 * size + 256 if stored else 2 * size)
        self.arrays = {name: np.zeros((grid.size, *p.shape), p.dtype) for name, p in parts.items()}
        self.done = np.zeros(grid.size, bool)
        self.fresh: collections.deque[np.ndarray] = collections.deque()
        self._lock = threading.Lock()

    @property
    def ok(self) -> np.ndarray:
        return self.done & (self.arrays["status"] < ANSWERS)

    def parts(self, rows: Row | None) -> list[np.ndarray]:
        """A batch of rows in the order of `arrays`. None stands for one invalid point."""
        if rows is None:
            blanks = [
                np.full_like(array[:1], np.nan if jnp.issubdtype(array.dtype, jnp.inexact) else 0)
                for array in self.arrays.values()
            ]
            return [blanks[0] + INVALID, *blanks[1:]]
        parts = rows.judged()
        shapes = [[part.shape[1:] for part in each] for each in (parts, self.arrays.values())]
        if rows.axes != self._layout or shapes[0] != shapes[1]:
            first, now = ([name for name, _ in axes] for axes in (self._layout, rows.axes))
            raise ValueError(
                "the function must return the same names and shapes at every point, but gave "
                f"{first} of shapes {shapes[1][1:]}, and then {now} of shapes {shapes[0][1:]}"
            )
        return parts

    def add(self, indices: np.ndarray, parts: Sequence[np.ndarray]) -> None:
        """Enter points that were just computed."""
        self._fill(indices, parts)
        self.fresh.append(indices)

    def load(self, chunk: xarray.Dataset) -> None:
        """Enter stored points. A point that was stored twice keeps an answer over a failure."""
        indices = chunk["point"].values
        new = ~(self.done[indices] & (self.arrays["status"][indices] < ANSWERS))
        self._fill(indices[new], [chunk[name].values[new] for name in self.arrays])

    def _fill(self, indices: np.ndarray, parts: Sequence[np.ndarray]) -> None:
        with self._lock:
            for (name, array), part in zip(self.arrays.items(), parts, strict=True):
                if part.dtype != array.dtype:  # Python code may give 0 here and 0.5 there
                    array = self.arrays[name] = array.astype(
                        jnp.promote_types(array.dtype, part.dtype), copy=False
                    )
                array[indices] = part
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
        width = max(len(NAMES[code]) for code in np.unique(codes))
        names = np.array(NAMES, f"U{width}")[codes]
        variables |= {"ok": (axes, codes < ANSWERS), "status": (axes, names)}
        data = xarray.Dataset(variables, grid.axes)
        if not self._times:
            return data
        # Times label their axis, unless they differ from point to point. Invalid points have none.
        ts, valid = self.arrays["ts"], self.arrays["status"] != INVALID
        first = ts[valid.argmax()]
        if np.all((ts == first).all(axis=1) | ~valid):
            return time_coordinates(data.drop_vars("ts"), first)
        return data
