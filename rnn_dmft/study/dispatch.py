"""Run one compiled chunk after another, on every core or device of this process."""

import concurrent.futures
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, PartitionSpec

from ..checks import available_memory, require_memory
from ..numerics.arrays import working_dtype
from .program import Program

ACCELERATOR_LANES = 1024
LIVE_ARRAYS = 32  # a point's memory is taken to be this many of its largest array


class Dispatcher:
    """Maps `function`, which takes a flat index into the grid, over many indices.

    A chunk is one `vmap`, sharded over the local devices. On a CPU `vmap` gains nothing and its
    lanes wait for the slowest, so there a chunk is by default one point, and one thread per core
    takes the next chunk as soon as it is free.
    """

    def __init__(
        self, function: Callable[[Any], Any], program: Program, points: int, size: int | None
    ) -> None:
        devices = jax.local_devices()
        on_cpu = devices[0].platform == "cpu"
        fitting = max(int(available_memory() / (LIVE_ARRAYS * program.largest + 1)), 1)
        if size is None:
            size = len(devices) * (1 if on_cpu else min(ACCELERATOR_LANES, fitting))
        lanes = -(-min(size, points) // len(devices))
        numbers = lanes * program.largest / working_dtype().itemsize
        require_memory(f"a chunk of {size} points", numbers, "pass a smaller chunk_size")
        self.size = lanes * len(devices)
        # jaxlib's batched LAPACK calls wait on a free core, for ever if there is none.
        cores = _cores() - program.calls_lapack
        self.workers = max(min(cores // len(devices), fitting // self.size), 1) if on_cpu else 1

        def batch(indices: Any) -> Any:
            if lanes > 1:
                return jax.vmap(function)(indices)
            return jax.tree.map(lambda leaf: leaf[None], function(indices[0]))

        chunk = batch
        if len(devices) > 1:
            mesh, split = Mesh(np.array(devices), "points"), PartitionSpec("points")
            chunk = jax.shard_map(
                batch, mesh=mesh, in_specs=split, out_specs=split, check_vma=False
            )
        self._compiled = jax.jit(chunk).lower(np.zeros(self.size, np.int32)).compile()

    def _compute(self, indices: np.ndarray) -> tuple[np.ndarray, Any]:
        padded = np.pad(indices.astype(np.int32), (0, self.size - len(indices)), "edge")
        results = self._compiled(padded)
        return indices, jax.tree.map(lambda leaf: np.asarray(leaf)[: len(indices)], results)

    def map(self, indices: np.ndarray) -> Iterator[tuple[np.ndarray, Any]]:
        """Each chunk's indices and results, in the order in which they finish."""
        chunks = (indices[start : start + self.size] for start in range(0, len(indices), self.size))
        pool, running = concurrent.futures.ThreadPoolExecutor(self.workers), set()
        try:
            while True:
                # A queue keeps the workers busy while this thread writes to the store.
                for chunk in itertools.islice(chunks, 16 * self.workers - len(running)):
                    running.add(pool.submit(self._compute, chunk))
                if not running:
                    return
                done, running = concurrent.futures.wait(running, return_when="FIRST_COMPLETED")
                yield from (future.result() for future in done)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _cores() -> int:
    """The cores that this process may use, which under Slurm are not all the machine's."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
