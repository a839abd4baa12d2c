"""Step size control for networks."""

from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import optimistix
from jax import Array

from ..model.model import Model
from ..numerics.arrays import epsilon, largest


def controller(model: Model, relative: Array, absolute: Array) -> "Watchful":
    model, longest = jax.lax.stop_gradient((model, model.signal.longest_step(model.time_constant)))
    longest = jnp.minimum(2 * model.time_constant, longest / 4)
    return Watchful(rtol=relative, atol=absolute, norm=_worst_part, dtmax=longest, model=model)


def _worst_part(error: Any) -> Array:
    # One norm over everything would let a large part, such as P, hide a small one.
    return jnp.max(jnp.array([optimistix.rms_norm(leaf) for leaf in jax.tree.leaves(error)]))


class Watchful(diffrax.PIDController):
    """Looks ahead for pulses of the target, and gives up only after a rejected step.

    diffrax's own `dtmin` also gives up after the sliver that can be left before a stop.
    """

    model: Any = None

    def adapt_step_size(self, t0: Any, t1: Any, *arguments: Any) -> Any:  # pyright: ignore
        kept, start, end, jumped, state, result = super().adapt_step_size(t0, t1, *arguments)
        stuck = ~kept & ((end - start < 1e-9 * self.model.time_constant) | (end >= t1))
        result = diffrax.RESULTS.where(stuck, diffrax.RESULTS.dt_min_reached, result)
        return kept, start, jnp.minimum(end, self.next_pulse(start)), jumped, state, result

    def next_pulse(self, time: Any) -> Array:
        """The next place, within a step of `time`, at which an arbitrary function is rough."""
        signal, time = self.model.signal, jax.lax.stop_gradient(time)
        if not signal.probes:
            return jnp.array(jnp.inf)
        spacing = signal.longest_step(self.model.time_constant) / signal.probes
        grid = time + spacing * jnp.arange(-1, signal.probes // 4 + 4)
        values = signal.at(jnp.maximum(grid, 0))
        # A function that a whole step resolves has tiny fourth differences on so fine a grid.
        slope = jnp.mean(jnp.abs(jnp.diff(values, axis=0))) / spacing
        allowed = 1e-4 * largest(values) + 1e-2 * self.atol + 16 * epsilon() * time * slope
        rough = jnp.max(jnp.abs(jnp.diff(values, 4, axis=0)), axis=1) > allowed
        return jnp.min(jnp.where(rough & (grid[2:-2] > time), grid[2:-2], jnp.inf))
