"""The way from a sweep's table to its store and its progress bar."""

import math
import time
from typing import Any

import numpy as np

from .store import Store
from .table import Table

WRITE_INTERVAL = 0.5  # seconds; points that finish within it share a file


class Recorder:
    """Passes on the points that were computed since the last `update`."""

    def __init__(self, table: Table, store: Store | None, chunk_size: int | None, bar: Any) -> None:
        self.table, self.store, self.chunk_size, self.bar = table, store, chunk_size, bar
        self.unwritten, self.written_at = np.zeros(0, int), -math.inf

    def update(self, last: bool = False) -> None:
        fresh = list(self.table.fresh.copy())
        if self.store is not None:
            self.unwritten = np.concatenate([self.unwritten, *fresh])
        for indices in fresh:
            self.table.fresh.popleft()
            self.bar.update(len(indices))
        due = not self.chunk_size and time.monotonic() - self.written_at >= WRITE_INTERVAL
        least = 1 if last or due else self.chunk_size or math.inf
        while self.store is not None and self.unwritten.size >= least:
            # On the way out, after Ctrl-C for instance, there is no time for many files.
            indices = self.unwritten[: None if last else self.chunk_size]
            self.store.add(self.table.chunk(indices))
            self.unwritten, self.written_at = self.unwritten[indices.size :], time.monotonic()
