"""Error control: how wrong a block is, how much a merge may lose, and how long to step next.

The weights were set by comparing random models over the promised range with much tighter solves.
`benchmarks/accuracy.py` repeats that comparison.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...model.model import Model
from ...numerics.arrays import epsilon, is_double, largest, tiny
from ...numerics.collocation import interpolation_matrix
from .block import Block

MOST_ITERATIONS = 28


class Units(NamedTuple):
    """The sizes against which errors in Δ(t, s), in a past variance and in ŷ are measured."""

    row: Array
    variance: Array
    output: Array


def units(model: Model, row: Array, peaks: Array) -> Units:
    """Relative units, because a small variance or output can grow by orders of magnitude.

    The floors end that for a network that has died out, or has yet to see its target.
    """
    rate = jnp.minimum(model.learning_rate * model.time_constant, 1)
    unnoticed = 1e-3 * rate / jnp.maximum(jnp.abs(model.feedback_scale), 1)
    sizes = jnp.array([largest(row) + epsilon() ** 2 * peaks[0], peaks[0], peaks[1] + unnoticed])
    return Units(*(lax.stop_gradient(sizes) + tiny() * 1e-10))


def iteration_tolerance(model: Model, tolerance: Array) -> Array:
    """Iteration errors add up over the whole climb, which lasts longer the slower the learning."""
    return tolerance * jnp.clip(model.learning_rate * model.time_constant, 1e-3, 1e-2)


def block_error(
    block: Block, rows: Array, variance: Array, output: Array, unit: Units, two_time: bool
) -> Array:
    """The error of a block, from the last Legendre coefficients of its polynomials in t."""
    tail = block.rule.tail * np.array([[0.4], [1]])

    def error(values: Array, size: Array, inherited: float, interpolated: Array | float) -> Array:
        # What later blocks inherit counts relative to its size. The larger error between the
        # nodes goes no further, and counts relative to max(1, size).
        weight = jnp.maximum(inherited / size, interpolated / jnp.maximum(size, 1))
        return weight * largest(jnp.tensordot(tail, values, 1))

    # The variance between the nodes feels the rows' error, more so in a saturated network.
    through_variance = (0.28 if is_double() else 0.36) * jnp.maximum(unit.row, 1) ** 0.3
    errors = [
        error(rows, unit.row, 0.03, through_variance + 1.7 * two_time),
        error(variance, unit.variance, 1, 2),
        error(output, unit.output, 1, 2),
    ]
    if block.model.signal.probes:
        errors.append(_unseen_target(block) / unit.output)
    return jnp.max(jnp.array(errors))


def _unseen_target(block: Block) -> Array:
    """The output that is lost with whatever the target does between the nodes."""
    model, start = block.model, block.history.time
    points = np.linspace(0, 1, model.signal.probes, endpoint=False)
    times = start + block.widths[-1] * model.time_constant * points
    exact = model.signal.at(jnp.maximum(times, jnp.nextafter(start, jnp.inf)))
    missed = exact - interpolation_matrix(block.rule.nodes, points) @ block.target
    effect = model.learning_rate * block.learning * jnp.mean(jnp.abs(missed))
    return jnp.minimum(effect, largest(missed))


def monitored(fields: Array, correlation: Array, unit: Units, two_time: bool) -> Array:
    """The functions of s that a merge must preserve, each in the unit in which its loss counts.

    The future sees the past only through integrals, which a projection keeps, so there a loss
    counts for a hundredth. A two-time grid shows the row itself.
    """
    row = 100 / jnp.minimum(unit.row, unit.row**0.5) if two_time else 1 / unit.row
    scale = largest(correlation) + unit.row / (1 + unit.row)
    parts = fields[:1] * row, fields[1:2] / unit.variance, fields[2:] / unit.output
    return jnp.concatenate([*parts, correlation[None] / scale]) / 100


def growth(error: Array, iterations: Array, converged: Array, nodes: int) -> Array:
    """The factor on the next length. It aims below an error of 1, and at quick convergence."""
    accurate = 0.9 * (error + 1e-30) ** (-1 / (nodes - 1))
    factor = jnp.clip(jnp.minimum(accurate, 2 ** ((13 - iterations) / 6)), 0.1, 3)
    return jnp.where(converged & (error < jnp.inf), factor, 0.5)


def block_end(model: Model, time: Array, length: Array, until: Array) -> Array:
    """The proposed end, cut short at a kink or at `until`. Only a kink carries a derivative."""
    length = lax.stop_gradient(jnp.minimum(length, model.signal.longest_step(model.time_constant)))
    kink = model.next_break(time, time + 1.02 * length)
    stop = jnp.where(kink <= until, kink, lax.stop_gradient(until))
    return jnp.where(time + 1.02 * length >= stop, stop, time + length)
