"""The points of a sweep as plain calls, which reuse what the solvers have compiled."""

import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import psutil

from .. import machine
from ..model.model import Model
from ..numerics.arrays import working_dtype
from .calls import SILENT, Function, changed, is_invalid_input
from .columns import Row, evaluate
from .grid import Grid
from .threads import in_threads

BATCHED_LAPACK = re.compile(r'\[\d+,\d+,\d+[^\n]*custom_call_target="lapack_')


class Points(Function):
    """A user's function on a grid.

    Attributes:
        refusal: the latest error that was taken to mean an invalid point.
        memory: the most bytes that one of the calls made by `alone` was seen to take.
    """

    def __init__(self, function: Callable[[Model], Any], grid: Grid) -> None:
        number = jax.ShapeDtypeStruct((), working_dtype())
        super().__init__(partial(evaluate, function), grid.model, dict.fromkeys(grid.axes, number))
        self.grid, self.memory = grid, 0
        self.refusal: Exception | None = None

    def at(self, index: int, scale: float = 1.0) -> Row | None:
        """One point as a batch of one on the host, or None if it is invalid."""
        values = self.grid.inputs_at(index)
        if scale != 1:
            values = {name: np.asarray(scale * x, x.dtype) for name, x in values.items()}
        model, valid = changed(self.model, values)
        if not valid:
            return None
        try:
            row = self._row(model)
            if unexplained(row)[0] and self.hides_verdicts:
                with jax.disable_jit():
                    row = self._row(model)
        except Exception as error:
            if not is_invalid_input(error):
                raise
            self.refusal = error
            return None
        return row

    def _row(self, model: Model) -> Row:
        return jax.tree.map(lambda leaf: np.asarray(leaf)[None], self.call(model))

    def alone(self, index: int, watch: Callable[[], Any]) -> tuple[Row | None, float]:
        """One point and the seconds that it took, while its memory is measured."""
        process, results = psutil.Process(), []
        before = process.memory_info().rss

        def work(index: int) -> None:
            start = time.perf_counter()
            results.append((self.at(index), time.perf_counter() - start))

        def measure() -> None:
            self.memory = max(self.memory, process.memory_info().rss - before)
            watch()

        in_threads(work, [index], 1, measure)
        return results[0]


def unexplained(rows: Row) -> np.ndarray:
    """Which of a batch hold a NaN or an `inf`, with no verdict at all."""
    suspect = (rows.heard.worst == SILENT) & (rows.stated == 0)
    if suspect.any():
        finite = [np.isfinite(value).reshape(len(value), -1).all(axis=1) for value in rows.values]
        return suspect & ~np.all(finite, axis=0)
    return suspect


def workers(memory: float, devices: int = 1) -> int:
    """How many threads to use for tasks that each take this many bytes, and these devices."""
    if machine.on_accelerator():
        return 1
    cores = machine.cores()
    # jaxlib's batched LAPACK calls wait on a free core, for ever if there is none.
    programs = machine.devices()[0].client.live_executables() if cores > 1 else []
    cores -= any(map(_calls_lapack, programs))
    return max(min(cores // devices, int(machine.host_memory() / (1.25 * memory + 1))), 1)


_CALLS_LAPACK: dict[bytes, bool] = {}  # by fingerprint, since a solver's text is megabytes long


def _calls_lapack(program: Any) -> bool:
    if (key := program.fingerprint) not in _CALLS_LAPACK:
        text = "".join(module.to_string() for module in program.hlo_modules())
        _CALLS_LAPACK[key] = "lapack_" in text and bool(BATCHED_LAPACK.search(text))
    return _CALLS_LAPACK[key]
