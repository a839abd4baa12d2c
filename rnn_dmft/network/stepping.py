"""Where a step of the networks may end."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..model.model import Model
from ..model.targets.base import Target
from ..numerics.arrays import epsilon, interior, largest, table
from .noise import cell_length, power_of_two


class Accuracy(NamedTuple):
    """The error allowed in one step."""

    relative: Array
    absolute: Array


def longest_step(model: Model) -> Array:
    signal = model.signals.longest_step(model.time_constant)
    own = 2 * model.time_constant if model.noise is None else cell_length(model.time_constant)
    if model.has_mean and model.noise is not None:  # its loose control would let the mean ring
        own = jnp.minimum(own, model.time_constant / (1 + jnp.abs(model.coupling)))
    return lax.stop_gradient(jnp.minimum(own, signal / 4))


def step_end(
    model: Model, time: Array, length: Array, limit: Array, accuracy: Accuracy
) -> tuple[Array, Array]:
    """The end of a step of about `length`, and whether the equations jump there.

    Learning begins at 0, so that is a jump. Only a jump's time carries a derivative. The end is
    NaN if a signal's jumps cannot be found.
    """
    if model.noise is None:
        reach, plain = time + 1.01 * length, time + length
    else:  # on the Brownian path's own grid, where it is cheapest to draw
        length, since = power_of_two(length), lax.stop_gradient(time)
        reach = (jnp.floor(since / length) + 1) * length
        reach = plain = jnp.where(reach > since, reach, jnp.nextafter(since, jnp.inf))
    horizon = lax.stop_gradient(jnp.minimum(reach, limit))
    jump = jnp.where(time < 0, 0, model.next_break(jnp.maximum(time, 0), horizon))
    jumps = ~(jump > horizon)
    end = jnp.where(jumps, jump, jnp.where(horizon == limit, horizon, plain))
    if model.signals.probes:
        fixed = lax.stop_gradient((model.signals, model.time_constant, time, end, accuracy))
        plain = _without_pulses(*fixed)
        end, jumps = jnp.where(plain < end, plain, end), jumps & ~(plain < end)
    return end, jumps


def negative_pace(model: Model, start: Array, end: Array) -> Array:
    """The time within a step at which the pace of learning falls below 0, or inf."""

    def narrow(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        times = jnp.linspace(*bracket, 33)
        negative = jax.vmap(model.pace)(times) < -16 * epsilon()
        first = jnp.argmax(negative)
        return times[jnp.maximum(first - 1, 0)], jnp.where(negative[first], times[first], jnp.inf)

    bracket = narrow(0, interior(start, end))
    return lax.cond(
        bracket[1] < jnp.inf, lambda: lax.fori_loop(0, 3, narrow, bracket)[1], lambda: bracket[1]
    )


def _without_pulses(
    signal: Target, time_constant: Array, start: Array, end: Array, accuracy: Accuracy
) -> Array:
    """`end`, brought closer until no smooth pulse could hide between the solver's stages."""
    resolution = signal.longest_step(time_constant) / signal.probes
    points, basis = _polynomials(signal.probes // 4 + 1)

    def hides(end: Array) -> Array:
        first, last = interior(start, end)
        values = signal.at(first + (last - first) * points)
        rest = largest(values - basis @ (basis.T @ values))
        allowed = 10 * accuracy.relative * largest(values) + accuracy.absolute
        return (rest > allowed) & (end - start > jnp.maximum(resolution, 16 * epsilon() * end))

    return lax.while_loop(hides, lambda end: start + 0.6 * (end - start), end)


@table
def _polynomials(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Even points in [0, 1], and an orthonormal basis of the quartics on them."""
    points = np.linspace(0, 1, count)
    return points, np.linalg.qr(np.vander(points, 5))[0]
