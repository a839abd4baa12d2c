"""What ten times the work costs, and what calling without `jit` costs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

import rnn_dmft as rd

from .measure import Settings, best_times, case, in_new_process, table


def solve_for(gain: float, duration: float, times: int) -> Callable[[], Any]:
    model = rd.Model(gain, 0.01, initial_variance=1.0)
    return partial(rd.solve, model, np.linspace(0, duration, times))


def rows() -> Iterator[list[Any]]:
    pairs = {
        "duration 400 to 4000, freezing": [(1.3, 400, 101), (1.3, 4000, 101)],
        "duration 2000 to 20000, chaotic": [(2.0, 2000, 101), (2.0, 20000, 101)],
        "1e4 to 1e5 output times": [(1.3, 400, 10**4), (1.3, 400, 10**5)],
    }
    for name, sizes in pairs.items():
        small, large = best_times(*(solve_for(*size) for size in sizes))
        peaks = [in_new_process(solve_for, *size).peak for size in sizes]
        yield [name, 1e3 * small, 1e3 * large, large / small, *peaks]


def eager_rows() -> Iterator[list[Any]]:
    model, ts = case("paper")
    functions = {
        "solve": lambda model: rd.solve(model, ts),
        "critical_time": rd.critical_time,
        "critical_feedback": rd.critical_feedback,
    }
    for name, function in functions.items():
        eager, jitted = best_times(partial(function, model), partial(jax.jit(function), model))
        yield [name, 1e3 * eager, 1e3 * jitted]


def run(settings: Settings) -> None:
    header = ["Change", "Before, ms", "After, ms", "Ratio", "Peak MB before", "Peak MB after"]
    table("Scaling", header, rows())
    table("Calls without jit", ["Function", "Eager, ms", "Jitted, ms"], eager_rows())
