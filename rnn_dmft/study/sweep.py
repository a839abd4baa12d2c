"""A function of the model over a grid of parameters."""

import errno
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import xarray

from .. import machine
from ..checks import as_count
from ..model.model import Model, as_model, in_working_precision
from ..progress import progress_bar
from ..results import model_attributes
from .audit import audit
from .columns import Row, function_name
from .dispatch import Dispatcher
from .grid import Grid
from .points import Points
from .recorder import Recorder
from .selection import as_function
from .store import Store
from .table import Table

READ_ONLY = errno.EACCES, errno.EPERM, errno.EROFS


def sweep(
    function: Callable[[Model], Any],
    model: Model,
    grid: Mapping[str, Any],
    store: str | os.PathLike | None = None,
    *,
    chunk_size: int | None = None,
    progress: bool | None = None,
) -> xarray.Dataset:
    """Evaluate `function` at every combination of the values in `grid`.

        data = rd.sweep(rd.critical_time, model, {"gain": gains, "learning_rate": rates})

    The dataset has one dimension per parameter, and `ok` and `status` for each point. A point
    that is invalid or fails is NaN, and the rest are unaffected.

    Args:
        function: takes a model to a number, an array, a dict of them, or a result such as that
            of `solve` or `simulate`. Several threads call it at once, and on an accelerator
            it is traced, so write it in JAX and without side effects.
        model: gives the parameters that are not swept.
        grid: for each parameter, its values.
        store: a folder in which finished chunks are kept. The same call resumes from it. Under
            `jax.distributed` it is required, and all processes must see it.
        chunk_size: points per file, and per `vmap` where there is one. By default up to 8192 for
            each accelerator.
        progress: show a bar. By default one appears on a terminal or in a notebook.
    """
    data = sweep_quietly(function, model, grid, store, chunk_size, progress)
    if progress or not data["ok"].all():
        print(summary(data), file=sys.stderr)
    return data


def sweep_quietly(
    function: Callable[[Model], Any],
    model: Model,
    grid: Mapping[str, Any],
    store: str | os.PathLike | None,
    chunk_size: int | None,
    progress: bool | None,
) -> xarray.Dataset:
    """`sweep` without its closing line."""
    function, model = as_function(function), in_working_precision(as_model(model))
    points, name = Points(function, Grid(model, grid)), function_name(function)
    chunk_size = None if chunk_size is None else as_count("chunk_size", chunk_size)
    if store is None and jax.process_count() > 1:
        raise ValueError("under jax.distributed, sweep needs store=, a folder shared by all")
    folder = None if store is None else Store(store, points.grid)

    size = points.grid.size
    own = points.grid.by_cost(np.arange(jax.process_index(), size, jax.process_count()))
    layout, early = _first_points(points, own)
    table = Table(points.grid, layout, folder is not None)
    missing = ~table.done
    if folder is not None:
        folder.expect(name, table)
        missing = _resume(folder, table, points, early)
        try:
            folder.begin()
        except OSError as error:
            if error.errno not in READ_ONLY or not table.done.all():
                raise
            folder = None
    initial = size - missing.sum()
    for index in filter(missing.__getitem__, early):
        table.add(np.array([index]), table.parts(early[index]))
        missing[index] = False

    with progress_bar(size, "sweep", progress, initial=initial) as bar:
        recorder = Recorder(table, folder, chunk_size, bar)
        try:
            Dispatcher(points, table, chunk_size, recorder.update).compute(own[missing[own]])
        finally:
            recorder.update(last=True)
        del own, missing
        while folder is not None and not table.done.all():  # the other processes' share
            time.sleep(0.2)
            _read(folder, table)
            bar.update(table.done.sum() - bar.n)

    swept = points.grid.axes
    attributes = {key: value for key, value in model_attributes(model).items() if key not in swept}
    if "initial_variance" in swept:
        attributes["start"] = "Gaussian start"
    data = table.dataset().assign_attrs(attributes, function=name)
    if folder is not None and jax.process_index() == 0:
        folder.finish(data)
    return data


def summary(data: xarray.Dataset) -> str:
    """How many points failed, and why."""
    reasons, counts = np.unique(data["status"].values[~data["ok"].values], return_counts=True)
    listed = ", ".join(f"{count} {reason}" for reason, count in zip(reasons, counts, strict=True))
    return f"{counts.sum()} of {data['ok'].size} points failed" + (listed and f": {listed}")


def _first_points(points: Points, own: np.ndarray) -> tuple[Row, dict[int, Row | None]]:
    """A row that shows what the function returns, and the points computed to learn it."""
    if not machine.on_accelerator():
        # The cheapest first. Invalid values tend to lie together, so the next are far apart.
        spread = own[np.linspace(own.size - 1, 0, min(own.size, 8)).astype(int)]
        for candidates in spread, own[::-1]:
            for index in candidates:
                if (row := points.alone(index, lambda: None)[0]) is not None:
                    return jax.tree.map(lambda leaf: leaf[0], row), {int(index): row}
            if points.traced is not None or isinstance(points.trace_error, ValueError):
                break  # a trace shows the layout, or that no values would do
    if points.traced is None:
        raise points.refusal or points.trace_error
    return points.traced.captured.program.layout, {}


def _resume(store: Store, table: Table, points: Points, early: dict[int, Row | None]) -> np.ndarray:
    """Load and check what is stored, and say which points remain. `early` gains those checked."""

    def compute(index: int) -> Row | None:
        if index not in early:
            early[index] = points.alone(index, lambda: None)[0]
        return early[index]

    _read(store, table)
    missing = ~table.done
    missing[audit(store, table, points, compute)] = True
    return missing


def _read(store: Store, table: Table) -> None:
    for chunk in store.new_chunks():
        table.load(chunk)
