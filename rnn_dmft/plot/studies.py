"""Results of many models: a sweep, and a fit."""

from typing import Any

import numpy as np
import xarray
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.patches import Patch

from ..study.fit import Fit
from . import style


def sweep(
    data: xarray.Dataset | xarray.DataArray, name: str | None = None, ax: Axes | None = None
) -> Axes:
    """One variable of a sweep, as a line or a map. "Never" is grey, and a failure is red.

    Narrow a larger sweep first, as in `data.sel(target=1.0)`.
    """
    style.require("data", data, xarray.Dataset, xarray.DataArray)
    if isinstance(data, xarray.DataArray):
        data = data.to_dataset(name=data.name or "value")
    names = [str(key) for key in data.data_vars if key not in ("ok", "status")]
    name = name or ("critical_time" if "critical_time" in names else names[0])
    if name not in names:
        raise ValueError(f"the sweep has no {name!r}; choose from {', '.join(names)}")
    values = data[name].squeeze() if data[name].size > 1 else data[name]
    if values.ndim not in (1, 2):
        raise ValueError(f"{name} has the axes {values.dims}; keep one or two with data.sel")
    labelled = [axis for axis in values.dims if axis in values.coords]
    values = values.isel({axis: np.isfinite(values[axis].values) for axis in labelled})
    values = values.sortby(labelled)
    ax, (across, *upward) = style.axes(ax), values.dims
    never, failed = np.isinf(values.values), np.isnan(values.values)
    ax.set(xlabel=style.label(across), xscale=_scale(values[across].values))
    draw = _map if upward else _line
    if handles := draw(ax, values, never, failed):
        options = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 2}
        style.legend(ax, handles=handles, **options)
    return ax


def _scale(values: np.ndarray) -> Any:
    """Logarithmic for positive values that span decades and are not evenly spaced."""
    values = values[np.isfinite(values)]
    wide = values.size > 1 and values.min() > 0 and values.max() > 20 * values.min()
    return "log" if wide and not np.allclose(np.diff(values), values[1] - values[0]) else "linear"


def _line(ax: Axes, values: xarray.DataArray, never: np.ndarray, failed: np.ndarray) -> list[Any]:
    x = values[values.dims[0]].values
    ax.plot(x, np.where(never, np.nan, values), "o-", color=style.BLUE, markersize=3)
    ax.set(ylabel=style.label(values.name), yscale=_scale(values.values))
    marks = (never, 0.97, "^", style.GREY, "never"), (failed, 0.03, "x", style.RED, "failed")
    edge = ax.get_xaxis_transform()
    return [
        ax.plot(
            x[where], np.full(where.sum(), y), marker, color=colour, transform=edge, label=text
        )[0]
        for where, y, marker, colour, text in marks
        if where.any()
    ]


def _map(ax: Axes, values: xarray.DataArray, never: np.ndarray, failed: np.ndarray) -> list[Any]:
    x, y = (_edges(values[axis].values) for axis in values.dims)
    ax.set(ylabel=style.label(values.dims[1]), yscale=_scale(values[values.dims[1]].values))
    shown = np.ma.masked_invalid(values.values.astype(float))
    positive = shown.compressed()[shown.compressed() > 0]
    norm, zero = None, np.zeros_like(never)
    if _scale(positive) == "log" and shown.min() >= 0:
        norm, zero = LogNorm(positive.min(), positive.max()), values.values == 0
    mesh = ax.pcolormesh(x, y, shown.T, norm=norm, cmap="viridis", rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label=style.label(values.name))
    handles = []
    for where, colour, text in (
        (zero, "black", "0"),
        (never, style.PALE, "never"),
        (failed, style.RED, "failed"),
    ):
        if where.any():
            cells = np.ma.masked_array(where, ~where).T
            ax.pcolormesh(x, y, cells, cmap=ListedColormap([colour]), rasterized=True)
            handles.append(Patch(color=colour, label=text))
    return handles


def _edges(centres: np.ndarray) -> np.ndarray:
    """Cell edges midway between the centres, on the scale that they are drawn on."""
    if _scale(centres) == "log":
        return np.exp(_midway(np.log(centres)))
    return _midway(centres)


def _midway(centres: np.ndarray) -> np.ndarray:
    extended = np.pad(centres.astype(float), 1, "reflect", reflect_type="odd")
    return (extended[1:] + extended[:-1]) / 2


def fit_progress(result: Fit, ax: Axes | None = None) -> Axes:
    """The loss at each step of a fit, with the best marked."""
    style.require("result", result, Fit)
    ax, losses = style.axes(ax), np.asarray(result.losses)
    ax.plot(losses, color=style.BLUE)
    ax.plot(
        losses.argmin(), losses.min(), "o", color=style.ORANGE, label=f"best: {losses.min():.4g}"
    )
    ax.set(xlabel="step", ylabel="loss", yscale=_scale(losses))
    style.legend(ax, edgecolor=style.PALE)  # unframed, its marker would pass for a point
    return ax
