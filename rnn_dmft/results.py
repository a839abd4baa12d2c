"""What all results share: a verdict, a summary, and export to xarray."""

from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import numpy as np
from jax import Array

from .model.model import Model
from .numerics.arrays import describe
from .status import Status

if TYPE_CHECKING:
    import xarray

CURVES = "output", "variance", "stability", "correlation", "covariance"
Columns = dict[str, tuple[tuple[str, ...], Any]]


class Result(eqx.Module):
    """A result with a `status`. Its numbers are NaN unless it is `ok`."""

    if TYPE_CHECKING:  # each subclass has the field, in a place of its own
        status: ClassVar[Status]

    @property
    def ok(self) -> Array:
        return self.status.ok

    def columns(self) -> Columns:
        """The arrays that go into a dataset, each with the names of its axes."""
        raise NotImplementedError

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
    for name in "target", "input", "schedule", "bias", "terms":
        if name not in attributes and (part := getattr(model, name)) is not None:
            attributes[name] = repr(part)
    return attributes | {
        "activation": repr(model.activation),
        "rule": repr(model.rule),
        "start": model.start,
        "precision": str(model.gain.dtype),
    }


def with_means(model: Model, names: tuple[str, ...]) -> tuple[str, ...]:
    """The names, and those of E x and E φ if the model has a mean or rectified units."""
    return (*names, "mean", "mean_rate") if model.has_mean or model.activation.kinked else names


def curves(result: Any, names: tuple[str, ...], leading: tuple[str, ...] = ()) -> Columns:
    """Those of a result's curves and two-time grids that it holds."""
    columns = {}
    for name in names:
        if (values := getattr(result, name)) is not None:
            axes = (*leading, "time", "output_index" if name == "output" else "other_time")
            columns[name] = axes[: values.ndim], values
    return columns


def scalars(result: Any, *names: str) -> Columns:
    return {name: ((), getattr(result, name)) for name in names}


def to_dataset(result: Any, **attributes: Any) -> "xarray.Dataset":
    """A result over time, with its model and status as attributes."""
    import xarray  # slow to import, and most calls never need it

    if result.ts.ndim > 1:
        raise ValueError("this is a batch of results from vmap; rd.sweep labels such batches")
    variables = {name: (axes, np.asarray(x)) for name, (axes, x) in result.columns().items()}
    attributes = model_attributes(result.model) | {"status": result.status.name} | attributes
    return time_coordinates(xarray.Dataset(variables, attrs=attributes), np.asarray(result.ts))


def time_coordinates(data: "xarray.Dataset", ts: np.ndarray) -> "xarray.Dataset":
    return data.assign_coords({name: ts for name in ("time", "other_time") if name in data.dims})
