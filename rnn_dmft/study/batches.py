"""The points of a sweep as one compiled `vmap`, sharded over the local devices."""

import functools
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .. import machine
from ..checks import require_bytes
from .calls import Values, Varied
from .columns import Row
from .grid import Grid

MEMORY_SHARE = 0.8  # of what is free; the rest is for the allocator's gaps


class Batches:
    """Evaluates any number of points, at most `lanes` on each device at a time.

    Attributes:
        lanes: falls whenever memory turns out to be short.
        memory: the bytes that a chunk takes on each device.
    """

    def __init__(self, function: Varied, grid: Grid, lanes: int) -> None:
        devices = machine.devices()
        self.grid, self.lanes, self.devices, self.memory = grid, lanes, len(devices), 0
        self._mesh = Mesh(np.array(devices), "points") if len(devices) > 1 else None
        leaves, self._structure = jax.tree.flatten(function)
        shared = self._mesh and NamedSharding(self._mesh, PartitionSpec())
        self._leaves, self._programs = jax.device_put(leaves, shared), {}

    @property
    def size(self) -> int:
        return self.lanes * self.devices

    def __call__(self, indices: np.ndarray) -> tuple[np.ndarray, Row]:
        """As many of the first points as fit in a chunk, and their rows on the host."""
        while True:
            lanes = self.lanes
            try:
                if (program := self._program(lanes)) is not None:
                    taken = indices[: lanes * self.devices]
                    return taken, self._run(program, lanes, taken)
            except (RuntimeError, ValueError, MemoryError) as error:
                if lanes == 1 or not _is_out_of_memory(error):
                    raise
                self.lanes = lanes // 2

    def _program(self, lanes: int) -> Any:
        """The compiled chunk, or None if it would not fit and `lanes` has been lowered."""
        if lanes not in self._programs:
            example = self.grid.inputs_at(np.zeros(lanes * self.devices, int))
            program = _chunk.lower(self._structure, self._mesh, self._leaves, example).compile()
            if (analysis := program.memory_analysis()) is not None:
                self.memory = analysis.temp_size_in_bytes + analysis.output_size_in_bytes
            room = MEMORY_SHARE * machine.available_memory()
            if self.memory > room and lanes > 1:
                self.lanes = max(int(0.9 * lanes * room / self.memory), 1)
                return None
            require_bytes("one point", self.memory, machine.available_memory, "make it smaller")
            self._programs[lanes] = program
        return self._programs[lanes]

    def _run(self, program: Any, lanes: int, indices: np.ndarray) -> Row:
        # Points are dealt out like cards, so each device has its share from costly to cheap.
        places = np.arange(lanes * self.devices).reshape(lanes, self.devices).T.ravel()
        inputs = self.grid.inputs_at(indices[np.minimum(places, len(indices) - 1)])
        back = np.argsort(places)[: len(indices)]
        return jax.tree.map(lambda leaf: np.asarray(leaf)[back], program(self._leaves, inputs))


def _is_out_of_memory(error: Exception) -> bool:
    text = str(error).lower()
    return isinstance(error, MemoryError) or "resource_exhausted" in text or "out of memory" in text


@functools.partial(jax.jit, static_argnums=(0, 1))
def _chunk(structure: Any, mesh: Mesh | None, leaves: list[Any], values: Values) -> Any:
    def batch(leaves: list[Any], values: Values) -> Any:
        function = jax.tree.unflatten(structure, leaves)
        if len(next(iter(values.values()))) > 1:
            return jax.vmap(function)(values)
        row = function(jax.tree.map(lambda x: x[0], values))
        return jax.tree.map(lambda leaf: jax.numpy.asarray(leaf)[None], row)

    if mesh is None:
        return batch(leaves, values)
    split = PartitionSpec("points")
    specs = {"in_specs": (PartitionSpec(), split), "out_specs": split}
    return jax.shard_map(batch, mesh=mesh, check_vma=False, **specs)(leaves, values)
