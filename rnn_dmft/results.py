"""What all results share: a verdict, a summary, and export to xarray."""

from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np
from jax import Array

from .model.model import Model
from .numerics.arrays import describe
from .status import Status

if TYPE_CHECKING:
    import xarray


class Result(eqx.Module):
    """A result with a `status`. Its numbers are NaN unless it is `ok`."""

    status: eqx.AbstractVar[Status]

    @property
    def ok(self) -> Array:
        return self.status.ok

    def _summary(self) -> dict[str, object]:
        raise NotImplementedError

    def __repr__(self) -> str:
        verdict = repr(self.status)
        if verdict != "traced" and not np.all(self.ok):
            verdict = f"FAILED, {self.status.message}"
        elif verdict == "success":
            verdict = "ok"
        numbers = (f"{name}={describe(value)}" for name, value in self._summary().items())
        return f"{type(self).__name__}({verdict}; {', '.join(numbers)})"


def model_attributes(model: Model) -> dict[str, Any]:
    """The model as attributes that netCDF can hold."""
    attributes: dict[str, Any] = {
        name: np.asarray(value).ravel() if value.ndim else float(value)
        for name, value in model.parameters().items()
        if value.size
    }
    if "target" not in attributes:
        attributes["target"] = repr(model.target)
    return attributes | {
        "activation": repr(model.activation),
        "rule": repr(model.rule),
        "start": model.start,
        "precision": str(model.gain.dtype),
    }


def to_dataset(
    result: Any, names: tuple[str, ...], leading: tuple[str, ...] = (), **attributes: Any
) -> "xarray.Dataset":
    """Those of a result's curves and two-time grids that it holds, on labelled axes."""
    import xarray  # slow to import, and most calls never need it

    variables = {}
    for name in names:
        if (values := getattr(result, name)) is not None:
            axes = (*leading, "time", "output_index" if name == "output" else "other_time")
            variables[name] = axes[: values.ndim], np.asarray(values)
    data = xarray.Dataset(variables, attrs=model_attributes(result.model) | attributes)
    times = np.asarray(result.ts)
    return data.assign_coords({name: times for name in ("time", "other_time") if name in data.dims})
