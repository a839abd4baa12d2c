"""The points of a sweep."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ..checks import Range, as_numbers, require_bytes
from ..machine import host_memory
from ..model.model import Model
from ..numerics.arrays import working_dtype

MOST_POINTS = 2**31 - 1
ANY = Range("a number", lambda x: (x == x) | (x != x))  # a bad value marks its own point
BYTES_PER_POINT = 128  # beside the results: the order of work, and the status as text


class Grid:
    """Every combination of the values of some named parameters, numbered in row-major order."""

    def __init__(self, model: Model, grid: Any) -> None:
        if not isinstance(grid, Mapping) or not grid:
            raise TypeError(f'grid must be a dict such as {{"gain": [1.2, 1.3]}}, got {grid!r}')
        self.model, self.axes = model, {}
        for name, values in grid.items():
            _require_number(model, name)
            self.axes[name] = as_numbers(f"the grid of {name}", values, ANY, (1,)).astype(float)
            if self.axes[name].size == 0:
                raise ValueError(f"the grid of {name} is empty; give at least one value")
        self.shape = tuple(len(values) for values in self.axes.values())
        self.size = math.prod(self.shape)
        if self.size > MOST_POINTS:
            raise ValueError(f"the grid has {self.size:,} points, and the limit is {MOST_POINTS:,}")
        self.require_room(0)

    def require_room(self, result_bytes: int) -> None:
        """Refuse a sweep whose results, of this size for each point, would not fit."""
        needed = self.size * (BYTES_PER_POINT + result_bytes)
        remedy = "sweep fewer points, or return less from each"
        require_bytes(f"a sweep of {self.size:,} points", needed, host_memory, remedy)

    def values_at(self, indices: Any) -> dict[str, np.ndarray]:
        places = zip(self.axes.items(), np.unravel_index(indices, self.shape), strict=True)
        return {name: axis[at] for (name, axis), at in places}

    def inputs_at(self, indices: Any) -> dict[str, np.ndarray]:
        """The values in the working precision."""
        with np.errstate(over="ignore"):
            return {k: np.asarray(x, working_dtype()) for k, x in self.values_at(indices).items()}

    def by_cost(self, indices: np.ndarray) -> np.ndarray:
        """The points from costly to cheap, so that no long one is left to finish alone.

        The estimate is the time to learn ŷ_c by its law near gain 1.
        """
        axes = np.meshgrid(*self.axes.values(), indexing="ij", sparse=True)
        values = jax.device_get(self.model.parameters()) | dict(zip(self.axes, axes, strict=True))
        with np.errstate(all="ignore"):
            cost = np.maximum(values["gain"] - 1, 0.01) ** 1.5 / values["learning_rate"]
        return indices[np.argsort(np.broadcast_to(-cost, self.shape).flat[indices], kind="stable")]


def _require_number(model: Model, name: Any) -> None:
    """A sweep sets a parameter to a number, which must not displace a signal or a vector."""
    present = model.parameters()
    fields = [field.name for field in dataclasses.fields(model) if "range" in field.metadata]
    known = [key for key, value in present.items() if not value.ndim]
    known += [key for key in fields if getattr(model, key) is None]
    if name in known:
        return
    if name in present or name in fields:
        held = f"has shape {present[name].shape}" if name in present else "moves in time"
        parts = [key for key in known if key.startswith(f"{name}.")]
        raise ValueError(
            f"cannot sweep {name!r}: in this model it {held}, and a number would replace it; "
            + (f"sweep {' or '.join(parts)}, or " if parts else "")
            + "give the model a number there and build the rest from it inside the function"
        )
    raise ValueError(f"cannot sweep {name!r}; choose from {', '.join(known)}")
