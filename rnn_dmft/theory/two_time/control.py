"""Error control: how wrong a block is, what a merge would lose, and how long to step next.

docs/method.md explains each constant. `benchmarks/accuracy.py` checks them on random models.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...model.model import Model
from ...numerics.arrays import clipped, epsilon, interior, is_double, largest, tiny
from ...numerics.collocation import interpolation_matrix, radau, to_legendre
from ...numerics.jets import Jet
from ..resolution import finest_tolerance
from .block import Block, Point, Readout
from .history import History, merge_losses


class Evidence(NamedTuple):
    """What a block is judged by. It is linear in the solution, so derivatives have theirs too.

    Attributes:
        rows, variance, output, mean: Δ(t, s), Δ(t, t), ŷ and m, at the block's start and its nodes.
        monitored: the functions of s that a merge must preserve: Δ(t, s), C(t, s), Δ(s, s), m(s)
            and the fields.
        unseen: what the block's polynomial misses of each signal, between the nodes.
    """

    rows: Array
    variance: Array
    output: Array
    mean: Array | None
    monitored: Array
    unseen: Array

    @staticmethod
    def of(block: Block, point: Point, readout: Readout, longer: History) -> "Evidence":
        past, rows = block.history, point.covariance
        functions = longer.row, point.correlation[-1].reshape(longer.row.shape), longer.law
        variance, mean = jax.tree.map(lambda x: jnp.append(x[-2, -1], x[-1]), longer.law)
        return Evidence(
            rows=jnp.concatenate([block.operator.start(rows)[None], rows]),
            variance=variance,
            output=jnp.concatenate([past.output[None], readout.output]),
            mean=mean,
            monitored=jnp.concatenate([jnp.stack(jax.tree.leaves(functions)), longer.fields]),
            unseen=_unseen(block),
        )


class Peaks(NamedTuple):
    """The largest variance and output, and the largest variance that start and signals explain.

    `means` holds the largest -m and m, if x has a mean.
    """

    variance: Array
    output: Array
    explained: Array
    means: Array | None


class Units(NamedTuple):
    """The sizes against which errors in those are measured."""

    row: Array
    variance: Array
    output: Array
    mean: Array | None
    monitored: Array


def _unseen(block: Block) -> Array:
    """The effect of whatever the signals do between the nodes: through learning, and at once."""
    model, signals, start = block.model, block.model.signals, block.history.time
    if not signals.probes:
        return jnp.zeros((2, 1, 1))
    points, length = np.linspace(0, 1, signals.probes, endpoint=False), block.end - start
    exact = signals.at(clipped(start + length * points, interior(start, block.end)))
    missed = exact - interpolation_matrix(block.operator.grid.nodes, points) @ signals.at(
        block.times
    )
    # A target acts through learning, unless it is fed back. Any other signal may act at once.
    direct = (
        np.arange(missed.shape[1])
        >= (model.teacher_forcing is None and model.terms is None) * block.target.shape[1]
    )
    learned = model.learning_rate * jnp.sum(jnp.abs(block.accumulate[-1]))
    reach = jnp.stack([jnp.full(direct.shape, learned), direct * length / model.time_constant])
    return missed * lax.stop_gradient(jnp.minimum(reach, len(points)))[:, None]


def damping(variances: Array) -> Array:
    """Shrinks Δ(t, s), on each panel, where the variance was far larger than it is now."""
    return lax.rsqrt(jnp.maximum(variances[:, -1:] / jnp.maximum(variances[-1, -1], 1), 1))


def negligible(model: Model, peak: Array) -> Array | float:
    """A Δ below which rectified activity has died. Having no scale, it would never turn linear."""
    return epsilon() ** 0.5 * jnp.minimum(peak, 1) if model.activation.kinked else 0.0


def units(model: Model, history: History, evidence: Evidence, peaks: Peaks) -> Units:
    """Relative units, because a small variance or output can grow by orders of magnitude.

    The floors end that for a network that has died out, or has yet to see its target. A past
    peak counts only up to 1, as errors are promised relative to max(1, |value|).
    """
    floor, weights = tiny() * 1e-10, damping(history.variance)
    unnoticed = 1e-3 * jnp.minimum(model.learning_rate * model.time_constant, 1) + floor
    row = largest(history.row * weights) + epsilon() ** 2 * jnp.minimum(peaks.variance, 1) + floor
    variance = jnp.maximum(jnp.min(evidence.variance), jnp.minimum(peaks.variance, 1)) + floor
    output = jnp.maximum(
        jnp.min(jnp.max(jnp.abs(evidence.output), axis=1)), jnp.minimum(peaks.output, 1)
    )
    row += negligible(model, peaks.variance)
    ones, mean, shifted = jnp.ones_like(weights), None, []
    if evidence.mean is not None:
        # A bias that wakes rectified units does so with a kink, from a variance of 0.
        woken = 1e-3 * jnp.clip(model.bias_at(history.time * (1 - 4 * epsilon())), 0, 1) ** 2
        row, variance, spread = row + woken, variance + woken, jnp.sqrt(jnp.minimum(variance, 1))
        # Excitation can grow a small mean, so then the spread of x is no excuse.
        excuse = jnp.where(model.coupling > 0, 1e-6 if is_double() else 0.03, 1)
        mean = jnp.maximum(jnp.min(jnp.abs(evidence.mean)), jnp.minimum(largest(evidence.mean), 1))
        mean = mean + excuse * spread + jnp.sqrt(woken) * excuse
        shifted = [ones * (mean + spread)]
    monitored = [
        row / weights,
        ones * (largest(evidence.monitored[1] * weights) + row / (1 + row)),
        jnp.maximum(history.variance[:, -1:], variance),
        *shifted,
        *[ones * (largest(history.fields) + unnoticed)] * len(history.fields),
    ]
    output = output + unnoticed / jnp.maximum(jnp.abs(model.feedback_scale), 1)
    return Units(row / weights, variance, output, mean, jnp.stack(monitored))


def _grown(unit: Units, slopes: Evidence) -> Units:
    """A derivative's errors count against its own size, or that of the value if that is more."""
    row, variance, output = map(largest, (slopes.rows[-1], slopes.variance, slopes.output))
    monitored = jnp.max(jnp.abs(slopes.monitored), axis=(1, 2), keepdims=True)
    own = Units(row, variance, output, jax.tree.map(largest, slopes.mean), monitored)
    return jax.tree.map(jnp.maximum, unit, own)


def _block_error(evidence: Evidence, unit: Units, two_time: Array) -> Array:
    """The error of a block, from the last Legendre coefficients of its polynomials in t."""
    tail = radau(len(evidence.rows) - 1).tail * np.array([[0.4], [1]])

    def error(values: Array, size: Array, inherited: float, interpolated: Array | float) -> Array:
        # What later blocks inherit counts relative to its size. The larger error between the
        # nodes goes no further, and counts relative to max(1, size).
        weight = jnp.maximum(inherited / size, interpolated / jnp.maximum(size, 1))
        return largest(weight * jnp.tensordot(tail, values, 1))

    # The variance between the nodes feels the rows' error, more so in a saturated network.
    through_variance = (0.28 if is_double() else 0.36) * jnp.maximum(unit.row[-1], 1) ** 0.3
    learned, direct = (jnp.minimum(jnp.mean(jnp.abs(x)), largest(x)) for x in evidence.unseen)
    activity = 0.1 * jnp.sqrt(jnp.minimum(unit.variance, 1))  # the output may be 0 throughout
    errors = [
        error(evidence.rows, unit.row, 0.03, through_variance + 1.7 * two_time),
        error(evidence.variance, unit.variance, 1, 2),
        error(evidence.output, unit.output, 1, 2),
        learned / unit.output + direct / jnp.maximum(unit.output, activity),
    ]
    if evidence.mean is not None and unit.mean is not None:
        errors.append(error(evidence.mean, unit.mean, 1, 2))
    return jnp.max(jnp.array(errors))


def _losses(edges: Array, functions: Array, unit: Array) -> Array:
    """For each function and pair of panels, the relative loss of merging them."""
    lost = jnp.max(jnp.abs(merge_losses(edges, functions)), axis=-1)
    lost = lost / jnp.minimum(unit[:, :-2, 0], unit[:, 1:-1, 0])
    return jnp.where(edges[:-3] == edges[1:-2], 0, lost)  # an empty panel holds nothing


def judge(
    model: Model, history: History, evidence: Jet, peaks: Peaks, two_time: Array
) -> tuple[Array, Array]:
    """The block's error, and that of merging each pair of panels, in value and derivatives."""
    edges, unit = history.edges, units(model, history, evidence.value, peaks)
    # A two-time grid shows the row itself.
    shown = 4 * two_time * jnp.maximum(unit.row[-1, 0], 1) ** 0.5
    error = _block_error(evidence.value, unit, two_time)
    lost = _losses(edges, evidence.value.monitored, unit.monitored)
    # A rule magnifies errors only where it has learned.
    learned = jnp.any(history.readout.reshape(len(history.row), -1) != 0, axis=1)
    amplification = jnp.where(learned[:-2] | learned[1:-1], model.amplification, 1)
    # The future sees the past only through integrals, which a projection keeps.
    losses = jnp.maximum(jnp.max(lost, axis=0) * amplification / 100, shown * lost[0])
    if evidence.used is None:
        return error, losses

    # An integral's error is the product of what its two factors lose. One of them is the value,
    # or the present's sensitivity to the past, which varies on the scale of the lag.
    lags = (edges[-1] - edges[1:, None]) + jnp.diff(edges)[:, None] * (
        1 - radau(history.row.shape[1]).nodes
    )
    recency = 1 / (1 + lags / model.time_constant)
    other = jnp.maximum(
        jnp.max(lost, axis=0), _losses(edges, recency[None], unit.monitored[:1] ** 0)[0]
    )

    def of_slopes(slopes: Evidence) -> tuple[Array, Array]:
        grown = _grown(unit, slopes)
        lost = _losses(edges, slopes.monitored, grown.monitored)
        integrated = jnp.max(lost, axis=0) * jnp.minimum(10 * other, 0.01) * amplification
        return _block_error(slopes, grown, two_time), jnp.maximum(integrated, shown * lost[0])

    # A derivative that does not exist must not spoil the value.
    errors, more = (
        jnp.nan_to_num(each, posinf=0).max(axis=0) for each in evidence.each_direction(of_slopes)
    )
    return jnp.maximum(error, errors), jnp.maximum(losses, more)


def caution(model: Model) -> Array | float:
    """How much worse a block can be than it looks.

    A driven network's variance swings between the nodes. Strong noise sharpens C at the diagonal.
    """
    driven = 6 if model.is_moving else 1
    if model.noise is None:
        return driven
    return jnp.clip(model.noise / 2.5, driven, 20 if is_double() else 6)


def hindsight(model: Model, peak: Array, tolerance: Array) -> Array | float:
    """A factor on the tolerance. The readout keeps a huge output's errors after it has gone."""
    if not model.is_moving:
        return 1.0
    return jnp.minimum(jnp.maximum(100 / (peak + 1), finest_tolerance() / tolerance), 1)


def cusp_error(model: Model, history: History, evidence: Evidence, tolerance: Array) -> Array:
    """Rectified noise puts (t - s)^(3/2) into C, whose integrals then lose the length to the 5/2.

    The result is over the tolerance, and to the power that `growth` expects of an error.
    """
    row, grid = evidence.monitored[1, -1], radau(history.row.shape[1])
    cusp, tail = (1 - grid.nodes) ** 1.5, to_legendre(grid.nodes)[-1]
    missed = abs((grid.weights @ cusp - 0.4) / (tail @ cusp)) * jnp.abs(jnp.dot(tail, row))
    width = (history.time - history.edges[-2]) / model.time_constant
    size = row[-1] + 1e-3 * evidence.variance[-1] + tiny()
    return (3 * width * missed / (size * tolerance)) ** ((grid.count - 1) / 2.5)


def rounding_error(model: Model, history: History, evidence: Evidence) -> Array:
    """What rounding does to the output, whose terms can be far larger than their sum."""
    terms = jnp.max(jnp.sum(jnp.abs(history.readout), axis=0)) * evidence.monitored[1, -1, -1]
    size = jnp.maximum(largest(evidence.output), 1)
    return 0.8 * epsilon() * (model.amplification - 1) * terms / size


def strictness(model: Model) -> Array:
    """The rule's amplification, as far as rounding lets an iteration make up for it."""
    return jnp.minimum(model.amplification, 150)


def iteration_tolerance(model: Model, tolerance: Array) -> Array:
    """Iteration errors add up over the whole climb, which lasts longer the slower the learning."""
    rate = model.learning_rate * model.time_constant
    return tolerance * jnp.clip(rate, 1e-3, 1e-2) / strictness(model)


def usual_iterations(goal: Array) -> Array:
    """How many iterations a block of the best length takes: more than that, and it is shortened."""
    return jnp.maximum(-1.6 * jnp.log10(goal), 13)


def growth(model: Model, error: Array, effort: Array, nodes: int) -> Array:
    """The factor on the next length. It aims below an error of 1, and at an effort of 1."""
    safety = 0.8 if model.is_moving else 0.9  # the error then varies from block to block
    accurate = safety * (error + 1e-30) ** (-1 / (nodes - 1))
    factor = jnp.clip(jnp.minimum(accurate, 4.5 ** (1 - effort)), 0.1, 3)
    return jnp.where(error < jnp.inf, factor, 0.5)


def block_end(model: Model, time: Array, length: Array, until: Array) -> Array:
    """The proposed end, cut short at a kink or at `until`. Only a kink carries a derivative.

    It is NaN if a signal's jumps cannot be found.
    """
    length = lax.stop_gradient(jnp.minimum(length, model.signals.longest_step(model.time_constant)))
    reach = lax.stop_gradient(time) + 1.02 * length
    kink = model.next_break(lax.stop_gradient(time), reach)
    stop = jnp.where(kink > until, lax.stop_gradient(until), kink)
    return jnp.where(reach < stop, time + length, stop)
