"""How much of an accelerator's work is useful in a map of t_c. These are counts, not times."""

from typing import Any
from unittest import mock

import jax
import numpy as np

from rnn_dmft import machine
from rnn_dmft.theory.two_time import march

from .measure import Settings, table
from .sweeps import time_map


def run(settings: Settings) -> None:
    useful, step = [], march.step

    def counted(solver: Any, state: Any, *rest: Any) -> Any:
        later, piece = step(solver, state, *rest)
        jax.debug.callback(
            lambda work: useful.append(bool(work)), (later.work - state.work)[:2].sum()
        )
        return later, piece

    with (
        mock.patch.object(machine, "on_accelerator", lambda: True),
        mock.patch.object(march, "step", counted),
    ):
        jax.clear_caches()
        time_map(32, 32)()
        jax.effects_barrier()
    jax.clear_caches()
    row = [len(useful), sum(useful), 100 * np.mean(useful)]
    table("A 32 × 32 map at accelerator chunking", ["Blocks stepped", "Needed", "Useful, %"], [row])
