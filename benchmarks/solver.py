"""`solve` on three cases, beside the yardstick."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import rnn_dmft as rd

from .measure import (
    CASES,
    Settings,
    best_times,
    case,
    error,
    in_new_process,
    load_yardstick,
    table,
    tight_solve,
)


def solve_case(name: str) -> Callable[[], Any]:
    return partial(rd.solve, *case(name))


def yardstick_case(path: str, name: str) -> Callable[[], Any]:
    yardstick = load_yardstick(path)
    return partial(yardstick.run, yardstick.CASES[name])


def worst_error(name: str, ts: Any, output: Any, variance: Any) -> float:
    exact = tight_solve(case(name)[0], np.ravel(ts))
    return max(error(np.ravel(output), exact.output), error(np.ravel(variance), exact.variance))


def rows(settings: Settings) -> Iterator[list[Any]]:
    for name in CASES:
        calls, colds = [solve_case(name)], [in_new_process(solve_case, name)]
        solution = calls[0]()
        errors = [worst_error(name, solution.ts, solution.output, solution.variance)]
        if settings.yardstick:
            calls.append(yardstick_case(settings.yardstick.__file__, name))
            colds.append(in_new_process(yardstick_case, settings.yardstick.__file__, name))
            errors.append(worst_error(name, *calls[1]()))
        warm = best_times(*calls, seconds=3)
        for index, solver in enumerate(["rnn_dmft", "yardstick"][: len(calls)]):
            speed_up = warm[1] / warm[0] if index + 2 == len(calls) else np.nan
            cold = colds[index]
            yield [
                name,
                solver,
                1e3 * warm[index],
                speed_up,
                cold.seconds,
                cold.peak,
                errors[index],
            ]


def run(settings: Settings) -> None:
    header = ["Case", "Solver", "Warm, ms", "Speed-up", "First call, s", "Peak MB", "Error"]
    table("Solver", header, rows(settings))
