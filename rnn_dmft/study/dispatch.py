"""The choice between plain calls and batches, and the work of filling a sweep's table."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import machine
from ..status import code
from ..theory.resolution import default_tolerance
from .batches import Batches
from .calls import SILENT
from .columns import Row
from .points import Points, unexplained, workers
from .table import Table
from .threads import in_threads

ACCELERATOR_LANES = 8192
LOOPING_LANES, STRAIGHT_LANES = 32, 4096  # on a CPU, where looping lanes wait for the slowest
RETRIED = [code("history_full"), code("activation_unresolved")]  # a plain call can mend these

OPERATIONS_PER_SECOND = 1000  # that XLA compiles
LIGHT_OPERATIONS = 3000  # a stationary state has fewer, and the two-time solver more


class Dispatcher:
    """Computes points into a table, and calls `watch` several times a second meanwhile.

    An accelerator runs batches. A CPU makes plain calls on a thread for each core, since `vmap`
    makes a solve no cheaper there, unless the first points show that compiling would pay.
    """

    def __init__(
        self, points: Points, table: Table, chunk_size: int | None, watch: Callable[[], Any]
    ) -> None:
        self.points, self.table, self.chunk_size, self.watch = points, table, chunk_size, watch

    def compute(self, indices: np.ndarray) -> None:
        batches = None
        if indices.size and machine.on_accelerator():
            batches = self._batches(ACCELERATOR_LANES, indices.size, even=True)
        elif indices.size > 16 * machine.cores():
            # Points of middling cost, so that they speak for the rest.
            middle = indices.size // 2 + np.arange(3)
            batches = self._batches_that_pay(indices[middle], indices.size)
            indices = np.delete(indices, middle)
        if batches is not None:
            indices = self._in_batches(batches, indices)
        if indices.size:
            count = workers(self.points.memory) if indices.size > 1 else 1
            in_threads(self._plainly, indices, count, self.watch)

    def _plainly(self, index: int) -> None:
        self.table.add(np.array([index]), self.table.parts(self.points.at(index)))

    def _batches(self, lanes: int, count: int, even: bool = False) -> Batches:
        """With `even`, chunks shrink to equal sizes, so that the last is not mostly padding."""
        devices = len(machine.devices())
        if self.chunk_size:
            lanes = math.ceil(min(self.chunk_size, count) / devices)
        elif even:
            lanes = math.ceil(count / math.ceil(count / (lanes * devices)) / devices)
        assert self.points.traced is not None
        return Batches(self.points.traced, self.points.grid, lanes)

    def _in_batches(self, batches: Batches, indices: np.ndarray) -> np.ndarray:
        """Returns the points that deserve a plain call."""
        again = [indices[:0]]

        def chunks() -> Iterator[np.ndarray]:
            start = 0
            while start < indices.size:
                yield (chunk := indices[start : start + batches.size])
                start += chunk.size

        def work(chunk: np.ndarray) -> None:
            while chunk.size:
                taken, rows = batches(chunk)
                parts, hidden = self.table.parts(rows), unexplained(rows)
                retry = np.isin(parts[0], RETRIED)
                if hidden.any() and self.points.hides_verdicts:
                    retry |= hidden
                if retry.any():
                    again.append(taken[retry])
                self.table.add(taken[~retry], [part[~retry] for part in parts])
                chunk = chunk[taken.size :]

        in_threads(work, chunks(), workers(batches.memory, batches.devices), self.watch)
        return np.concatenate(again)

    def _batches_that_pay(self, trials: np.ndarray, count: int) -> Batches | None:
        """Compute the trial points, and from their cost decide how to do `count` of them."""
        rows, times = [], []
        for index in trials:
            row, seconds = self.points.alone(index, self.watch)
            self.table.add(np.array([index]), self.table.parts(row))
            rows, times = [*rows, row], [*times, seconds]
        valid = [each for each, row in zip(times, rows, strict=True) if row is not None]
        seconds = min(valid or times)
        solves = any(row and row.heard.worst[0] != SILENT for row in rows)
        if not (lanes := self._promising_lanes(seconds, count, solves)):
            return None
        batches, verdict = self._batches(lanes, count), []

        def compare(_: int) -> None:
            found = [batches(trials[n : n + 1])[1] for n in range(len(trials))]
            start = time.perf_counter()
            batches(trials)
            faster = (time.perf_counter() - start) / batches.size < 0.7 * seconds
            verdict.append(faster and all(map(_alike, rows, found)))

        in_threads(compare, [0], 1, self.watch)
        return batches if verdict[0] else None

    def _promising_lanes(self, seconds: float, count: int, solves: bool) -> int:
        """The width of a batch that may repay its compilation, given a plain call's time; or 0."""
        # Even tracing can take a second, and gains little unless Python is most of a call.
        least = 0.3 if not solves else 1 if seconds < 2e-3 else 10
        if seconds * count < least or (function := self.points.traced) is None:
            return 0
        operations = len(function.equations())
        light = operations < LIGHT_OPERATIONS and seconds < 0.01
        if seconds * count < (1 if light else 8) * operations / OPERATIONS_PER_SECOND:
            return 0
        # One lane still saves a function that compiles something of its own on every call.
        return (LOOPING_LANES if function.iterates() else STRAIGHT_LANES) if light else 1


def _alike(plain: Row | None, batched: Row) -> bool:
    """A trace freezes what Python does afresh in each plain call, such as drawing a number."""
    if plain is None or batched.judged()[0][0] in RETRIED:
        return True
    margin = 100 * default_tolerance()
    return plain.axes == batched.axes and all(
        np.allclose(first, second, margin, margin, equal_nan=True)
        for first, second in zip(plain.judged()[1:], batched.judged()[1:], strict=True)
    )
