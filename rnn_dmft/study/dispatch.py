"""Run one compiled chunk after another, on every core or device of this process."""

import concurrent.futures
import functools
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ..checks import available_memory, require_memory
from ..numerics.arrays import working_dtype
from .selection import Varied

Values = dict[str, np.ndarray]

ACCELERATOR_LANES = 1024
LIVE_ARRAYS = 32  # a point's memory is taken to be this many of its largest array
LAPACK = {"lu", "triangular_solve", "cholesky", "eig", "eigh", "svd", "qr", "geqrf", "schur"}


class Dispatcher:
    """Maps a function over the points of a grid, whose values `values_at` gives by flat index.

    A chunk is one `vmap`, sharded over the local devices. On a CPU `vmap` makes a solve no
    cheaper and its lanes wait for the slowest. So there a chunk is by default one point, unless
    the program is tiny, and one thread per core takes the next chunk as soon as it is free.
    """

    def __init__(
        self, function: Varied, values_at: Callable[[Any], Values], points: int, size: int | None
    ) -> None:
        devices, program = jax.local_devices(), function.captured.program.summary
        on_cpu = devices[0].platform == "cpu"
        fitting = max(int(available_memory() / (LIVE_ARRAYS * program.largest + 1)), 1)
        if size is None:
            # `unvmap_any` marks the adaptive loops of the solver and of diffrax.
            tiny = program.largest < 2**18 and "unvmap_any" not in program.primitives
            lanes = (32 if tiny else 1) if on_cpu else ACCELERATOR_LANES
            size = len(devices) * min(lanes, fitting)
        lanes = -(-min(size, points) // len(devices))
        numbers = lanes * program.largest / working_dtype().itemsize
        require_memory(f"a chunk of {size} points", numbers, "pass a smaller chunk_size")
        self.size = lanes * len(devices)
        # jaxlib's batched LAPACK calls wait on a free core, for ever if there is none.
        cores = _cores() - bool(LAPACK & program.primitives)
        self.workers = max(min(cores // len(devices), fitting // self.size), 1) if on_cpu else 1

        mesh = Mesh(np.array(devices), "points") if len(devices) > 1 else None
        leaves, structure = jax.tree.flatten(function)
        self._leaves = jax.device_put(leaves, mesh and NamedSharding(mesh, PartitionSpec()))
        self._values_at, self._dtype = values_at, working_dtype()
        example = self._inputs(np.zeros(1, int))
        self._compiled = _chunk.lower(structure, mesh, self._leaves, example).compile()

    def _inputs(self, indices: np.ndarray) -> Values:
        values = self._values_at(indices[np.minimum(np.arange(self.size), len(indices) - 1)])
        return {name: value.astype(self._dtype) for name, value in values.items()}

    def _compute(self, indices: np.ndarray) -> tuple[np.ndarray, Any]:
        results = self._compiled(self._leaves, self._inputs(indices))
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


@functools.partial(jax.jit, static_argnums=(0, 1))
def _chunk(structure: Any, mesh: Mesh | None, leaves: list[Any], values: Values) -> Any:
    def batch(leaves: list[Any], values: Values) -> Any:
        function = jax.tree.unflatten(structure, leaves)
        if len(next(iter(values.values()))) > 1:
            return jax.vmap(function)(values)
        return jax.tree.map(lambda leaf: leaf[None], function(jax.tree.map(lambda x: x[0], values)))

    if mesh is None:
        return batch(leaves, values)
    split = PartitionSpec("points")
    specs = {"in_specs": (PartitionSpec(), split), "out_specs": split}
    return jax.shard_map(batch, mesh=mesh, check_vma=False, **specs)(leaves, values)


def _cores() -> int:
    """The cores that this process may use, which under Slurm are not all the machine's."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
