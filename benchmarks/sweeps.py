"""Sweeps, per point."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

import rnn_dmft as rd

from .measure import Settings, best_time, case, in_new_process, table, unit


def time_map(gains: int, rates: int, store: bool = False) -> Callable[[], Any]:
    grid = {"gain": np.linspace(1.1, 1.8, gains), "learning_rate": np.geomspace(0.01, 1, rates)}

    def call() -> Any:
        with tempfile.TemporaryDirectory() as folder:
            data = rd.sweep(rd.critical_time, rd.Model(1.3), grid, folder if store else None)
        return data["critical_time"].values

    return call


def rows(settings: Settings) -> Iterator[list[Any]]:
    model, ts = case("paper")
    gains = np.linspace(1.28, 1.32, 256)
    batched = jax.jit(jax.vmap(lambda gain: rd.solve(model.replace(gain=gain), ts).output))
    line = partial(rd.sweep, model=model, grid={"gain": np.linspace(1, 4, 10**4)})
    work = {
        "solves like the paper case": (
            256,
            partial(rd.sweep, partial(rd.solve, ts=ts), model, {"gain": gains}),
        ),
        "the same by plain vmap": (64, partial(batched, gains[::4])),
        "map of t_c": (1024, time_map(32, 32)),
        "map of t_c, with a store": (1024, time_map(32, 32, True)),
        "critical_feedback": (10**4, partial(line, rd.critical_feedback)),
        "stationary": (10**4, partial(line, rd.stationary)),
    }
    for name, (points, call) in work.items():
        seconds = best_time(call) / points
        yield [name, points, 1e3 * seconds, unit() / seconds]


def size_rows(settings: Settings) -> Iterator[list[Any]]:
    for gains in (10, 100, 1000)[: 2 + settings.large]:
        cold = in_new_process(time_map, gains, 100)
        yield [100 * gains, cold.seconds, cold.peak]


def run(settings: Settings) -> None:
    header = ["Sweep", "Points", "Per point, ms", "Points per unit"]
    table("Sweeps", header, rows(settings))
    table("Maps of t_c in a new process", ["Points", "Seconds", "Peak MB"], size_rows(settings))
