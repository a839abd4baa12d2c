"""A function of the model over a grid of parameters."""

import importlib.metadata
import os
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray

from ..checks import as_count
from ..model.model import Model, as_model, in_working_precision
from ..numerics.arrays import working_dtype
from ..numerics.programs import Captured
from ..progress import progress_bar
from ..results import model_attributes
from ..theory.driver import default_tolerance
from .columns import evaluate, function_name
from .dispatch import Dispatcher
from .grid import Grid, Table
from .selection import Varied, as_function
from .store import Store

WRITE_INTERVAL = 0.5  # seconds; chunks that finish within it share a file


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
            of `solve` or `simulate`. It is traced once, so it must be written in JAX.
        model: gives the parameters that are not swept.
        grid: for each parameter, its values.
        store: a folder in which finished chunks are kept. The same call resumes from it. Under
            `jax.distributed` it is required, and all processes must see it.
        chunk_size: points per `vmap`, and per file. By default one per CPU core at a time, or up
            to 1024 per accelerator.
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
    points = Grid(model, grid)
    chunk_size = None if chunk_size is None else as_count("chunk_size", chunk_size)
    if store is None and jax.process_count() > 1:
        raise ValueError("under jax.distributed, sweep needs store=, a folder shared by all")

    number = jax.ShapeDtypeStruct((), working_dtype())
    at_point = Varied(partial(evaluate, function), model, dict.fromkeys(points.axes, number))
    table = Table(points, at_point.captured.program.layout)
    folder = None if store is None else _open(store, function_name(function), table, at_point)
    if folder is not None:
        _read(folder, table)
        if not folder.proven:
            _spot_check(folder, table, at_point)

    own = np.arange(jax.process_index(), points.size, jax.process_count())
    own = points.by_cost(own[~table.done[own]])
    with progress_bar(points.size, "sweep", progress, initial=table.done.sum()) as bar:
        if own.size:
            dispatcher = Dispatcher(at_point, points.values_at, own.size, chunk_size)
            _compute(dispatcher, own, table, folder, 0 if chunk_size else WRITE_INTERVAL, bar)
        while folder is not None and not table.done.all():  # the other processes' share
            time.sleep(0.2)
            _read(folder, table)
            bar.update(table.done.sum() - bar.n)

    attributes = {k: v for k, v in model_attributes(model).items() if k not in points.axes}
    if "initial_variance" in points.axes:
        attributes["start"] = "Gaussian start"
    data = table.dataset().assign_attrs(attributes, function=function_name(function))
    if folder is not None and jax.process_index() == 0:
        folder.finish(data)
    return data


def summary(data: xarray.Dataset) -> str:
    """How many points failed, and why."""
    reasons, counts = np.unique(data["status"].values[~data["ok"].values], return_counts=True)
    listed = ", ".join(f"{count} {reason}" for reason, count in zip(reasons, counts, strict=True))
    return f"{counts.sum()} of {data['ok'].size} points failed" + (listed and f": {listed}")


def _compute(
    dispatcher: Dispatcher, own: np.ndarray, table: Table, store: Store | None, gap: float, bar: Any
) -> None:
    unwritten, written_at = [], -np.inf
    try:
        for indices, rows in dispatcher.map(own):
            table.fill(indices, table.as_arrays(rows))
            bar.update(len(indices))
            unwritten.extend(indices)
            if store is not None and time.monotonic() - written_at >= gap:
                chunk, unwritten = table.chunk(np.array(unwritten)), []
                store.add(chunk)
                written_at = time.monotonic()
    finally:
        if store is not None and unwritten:
            store.add(table.chunk(np.array(unwritten)))


def _open(folder: str | os.PathLike, name: str, table: Table, at_point: Varied) -> Store:
    def numbers(arrays: Mapping[str, Any]) -> list[str]:
        return [f"{name} = {np.asarray(array).tolist()}" for name, array in arrays.items()]

    model = table.grid.model
    parts = model.signal, model.activation, model.rule
    identity = {
        "precision": str(working_dtype()),
        "grid": numbers(table.grid.axes),
        "model": sorted(numbers(model.parameters())) + [type(part).__name__ for part in parts],
        "function": [name, {name: array.shape[1:] for name, array in table.arrays.items()}],
    }
    libraries = "rnn-dmft", "jax", "equinox", "diffrax", "optimistix"
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in libraries)
    # Inside the solver, a table that a user's class reads would pass for one of the package's.
    curves = Captured(lambda x: (model.signal(x), model.activation(x)), jnp.zeros(()))
    program = at_point.captured.fingerprint() + curves.fingerprint()[:16]
    return Store(folder, identity, program, versions)


def _read(store: Store, table: Table) -> None:
    for chunk in store.new_chunks():
        table.fill(chunk["point"].values, chunk)


def _spot_check(store: Store, table: Table, at_point: Varied) -> None:
    """After an upgrade every program differs, so the function must reproduce stored points."""
    done, margin = np.flatnonzero(table.done), 30 * default_tolerance()
    for index in np.unique(done[np.linspace(0, done.size - 1, min(done.size, 8)).astype(int)]):
        values = {name: jnp.asarray(x, float) for name, x in table.grid.values_at(index).items()}
        for name, value in table.as_arrays(at_point(values)).items():
            if not np.allclose(value, table.arrays[name][index], margin, margin, equal_nan=True):
                raise store.refusal(
                    f"was written by other library versions, and this function gives another {name}"
                )
