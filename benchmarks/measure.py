"""Clocks, memory gauges, tables, and the cases that several suites share."""

import concurrent.futures
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil

import rnn_dmft as rd

from . import yardstick

# gain, learning rate, target, duration; each from a Gaussian start of variance 1
CASES = {
    "paper": (1.3, 0.01, 1.0, 400.0),
    "strong": (2.0, 0.05, 2.0, 150.0),
    "slow": (1.3, 0.001, 1.0, 6000.0),
}


def case(name: str) -> tuple[rd.Model, np.ndarray]:
    *parameters, duration = CASES[name]
    return rd.Model(*parameters, initial_variance=1.0), np.linspace(0, duration, 101)


class Settings(NamedTuple):
    large: bool
    figures: Path

    def save(self, figure: Any, name: str) -> None:
        self.figures.mkdir(parents=True, exist_ok=True)
        figure.savefig(self.figures / name, dpi=130)


def unit() -> float:
    """The yardstick's warm time, measured anew so that a ratio spans only seconds of noise."""
    return best_time(lambda: yardstick.run(yardstick.CASES["paper"]))


def once(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def best_times(*functions: Callable[[], Any], seconds: float = 1.5) -> list[float]:
    """The shortest warm call of each. They take turns, so that noise hits all alike."""
    for function in functions:
        once(function)
    rounds = []
    while np.sum(rounds) < seconds * len(functions) or len(rounds) < 2:
        rounds.append([once(function) for function in functions])
    return list(np.min(rounds, axis=0))


def best_time(function: Callable[[], Any]) -> float:
    return best_times(function, seconds=0.7)[0]


class Cold(NamedTuple):
    """A first call: its time, and the process's megabytes before it and at its peak."""

    seconds: float
    before: float
    peak: float


def in_new_process(prepare: Callable[..., Callable[[], Any]], *arguments: Any) -> Cold:
    """Measure the call that `prepare(*arguments)` returns, with nothing compiled or cached."""
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_cold, jax.config.jax_enable_x64, prepare, arguments).result()


def _cold(double: bool, prepare: Callable[..., Any], arguments: tuple) -> Cold:
    jax.config.update("jax_enable_x64", double)
    jax.config.update("jax_enable_compilation_cache", False)
    jax.local_devices()
    function = prepare(*arguments)
    before = psutil.Process().memory_info().rss / 1e6
    return Cold(once(function), before, _peak_memory())


def _peak_memory() -> float:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # On Linux ru_maxrss starts from the parent's size.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def error(actual: Any, exact: Any) -> float:
    return float(np.max(np.abs(np.asarray(actual) - exact) / np.maximum(1, np.abs(exact))))


def tight_solve(model: rd.Model, ts: Any, **options: Any) -> Any:
    """A float64 solution to 1e-9, as NumPy arrays, whatever the precision being measured."""
    return tightly(lambda **tight: rd.solve(model, ts, **options, **tight))


def tightly(function: Callable[..., Any]) -> Any:
    double = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    try:
        return jax.device_get(function(tolerance=1e-9, history=40))
    finally:
        jax.config.update("jax_enable_x64", double)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    def text(cell: Any) -> str:
        if isinstance(cell, str | int):
            return str(cell)
        return "–" if np.isnan(cell) else f"{cell:.0f}" if 100 <= cell < 1e6 else f"{cell:.3g}"

    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(text, row))} |", flush=True)
