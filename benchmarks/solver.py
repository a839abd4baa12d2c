"""`solve` on three cases, beside the yardstick."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import rnn_dmft as rd

from . import yardstick
from .measure import (
    CASES,
    Settings,
    best_times,
    case,
    error,
    in_new_process,
    table,
    tight_solve,
)


def solve_case(name: str) -> Callable[[], Any]:
    return partial(rd.solve, *case(name))


def yardstick_case(name: str) -> Callable[[], Any]:
    return partial(yardstick.run, yardstick.CASES[name])


def worst_error(name: str, ts: Any, output: Any, variance: Any) -> float:
    exact = tight_solve(case(name)[0], np.ravel(ts))
    return max(error(np.ravel(output), exact.output), error(np.ravel(variance), exact.variance))


def rows(settings: Settings) -> Iterator[list[Any]]:
    for name in CASES:
        preparers = {"rnn_dmft": solve_case, "yardstick": yardstick_case}
        ours, theirs = (prepare(name) for prepare in preparers.values())
        solution = ours()
        errors = (
            worst_error(name, solution.ts, solution.output, solution.variance),
            worst_error(name, *theirs()),
        )
        warm = best_times(ours, theirs, seconds=3)
        for (solver, prepare), seconds, missed in zip(preparers.items(), warm, errors, strict=True):
            cold = in_new_process(prepare, name)
            yield [name, solver, 1e3 * seconds, warm[1] / seconds, cold.seconds, cold.peak, missed]


def run(settings: Settings) -> None:
    header = ["Case", "Solver", "Warm, ms", "Speed-up", "First call, s", "Peak MB", "Error"]
    table("Solver", header, rows(settings))
