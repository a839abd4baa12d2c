"""The equations of one block of time, against the whole past."""

from itertools import chain
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from ...model.activations.base import Activation
from ...model.model import Model
from ...model.rules.base import Lesson
from ...model.terms.base import Moment
from ...numerics.arrays import clipped, interior
from ...numerics.jets import Fixed
from ...numerics.linear import joined, solve
from .history import History
from .mean import MeanEquation
from .operator import Operator
from .triangle import Triangle


class Point(NamedTuple):
    """Δ over a block, C with one flat axis of s, the activation's features of t, and m."""

    covariance: Array
    correlation: Array
    marginal: Array
    mean: Array | None


class Readout(NamedTuple):
    """ŷ and ŷ* - ŷ at a block's nodes, and the rule's overlaps that gave them."""

    output: Array
    error: Array
    overlap: Array


class Block(eqx.Module):
    """The source of Δ, and the output, for t in the block:

        (1 + τ ∂_t)(1 + τ ∂_s) Δ(t, s) = g² C(t, s) + a(t) · a(s)

    Attributes:
        phi: the activation, with a kernel of the solver's resolution.
        times, target: the block's nodes, and ŷ* at them.
        duration, pace: how long the block learns, and at what pace if that is scheduled.
        kept: the fraction of the old readout that weight decay leaves at each node.
        accumulate: integrates the readout's changes up to each node, with their decay.
        mean_equation: gives m from Δ(t, t), if x has a mean.
    """

    model: Model
    phi: Activation
    history: History
    operator: Operator
    end: Array
    times: Array
    target: Array
    duration: Array
    pace: Array | None
    kept: Array
    accumulate: Array
    mean_equation: MeanEquation | None

    def __init__(self, model: Model, phi: Activation, history: History, end: Array) -> None:
        self.model, self.phi, self.history, self.end = model, phi, history, end
        widths = jnp.diff(jnp.append(history.edges, end)) / model.time_constant
        noise = jnp.zeros(()) if model.noise is None and phi.kinked else model.noise
        self.operator = (
            Operator(widths, history.row) if noise is None else Triangle(widths, history.row, noise)
        )
        grid, length = self.operator.grid, end - history.time
        self.times = clipped(end - length * (1 - grid.nodes), interior(history.time, end))
        self.target = model.signal.at(self.times)
        if model.schedule is None and model.terms is None:
            self.pace, self.duration = None, length * model.pace(self.times[0])
        else:
            self.pace = jax.vmap(model.pace)(self.times)
            self.duration = length
        pace = jnp.ones(grid.count) if self.pace is None else self.pace
        # Each row of a triangle is a block of its own, which ends at its t.
        step = grid.integrate * self.operator.spread(self.duration * pace)[..., None, :]
        step = step[0] if noise is None else step * grid.nodes[:, None, None]
        accumulate = solve(jnp.eye(grid.count) + model.weight_decay * step, step)
        self.accumulate = accumulate if noise is None else accumulate[:, -1]
        self.kept = 1 - model.weight_decay * self.accumulate.sum(axis=1)
        self.mean_equation = None
        if history.mean is not None:
            uniform = jax.vmap(model.bias_at)(self.times), model.coupling
            self.mean_equation = MeanEquation(phi, history.mean[-1, -1], widths[-1], *uniform)

    @property
    def triangular(self) -> bool:
        return isinstance(self.operator, Triangle)

    def own_law(self, diagonal: Array, mean: Array | None) -> tuple[Array, Array | None]:
        """The variance and the mean at the last panel's nodes, from those at the block's."""
        firsts = jax.tree.map(lambda past: past[-1, -1], self.history.law)
        return jax.tree.map(self.operator.spread_from, firsts, (diagonal, mean))

    def evaluate(self, covariance: Array, old: Array, mean: Array | None) -> Point:
        """C and m from Δ, in the array of an `old` C and from a guess of the `mean`."""
        phi, earlier = self.phi, self.history.marginals.value
        diagonal = self.operator.diagonal(covariance)
        if self.mean_equation is not None and mean is not None:
            mean = self.mean_equation.solve(diagonal, mean)
        own = phi.features(*self.own_law(diagonal, mean))
        rows = (own[..., -1] if self.triangular else own[:, 0])[..., None]
        strip, square = jnp.split(covariance.reshape(old.shape), [earlier[0].size], axis=1)
        strip = phi.correlate(strip, rows, earlier.reshape(len(earlier), 1, -1))
        correlation = joined([strip, phi.correlate(square, rows, own)], old)
        return Point(covariance, correlation, rows[..., 0], mean)

    def kernel_arguments(self, covariance: Array, mean: Array | None) -> list[tuple[Array, ...]]:
        """Those of `Activation.kernel`, for consecutive parts of C's axis of s."""
        flat, diagonal = covariance.reshape(len(covariance), -1), self.operator.diagonal(covariance)
        rows = [each[:, None] for each in jax.tree.leaves((diagonal, mean))]
        earlier = [each.reshape(1, -1) for each in jax.tree.leaves(self.history.law)]
        own = jax.tree.leaves(self.own_law(diagonal, mean))
        if self.triangular:
            parts = zip(jnp.split(flat, [earlier[0].size], axis=1), (earlier, own), strict=True)
        else:
            parts = [(flat, [jnp.hstack(pair) for pair in zip(earlier, own, strict=True)])]
        return [(part, *chain(*zip(rows, columns, strict=True))) for part, columns in parts]

    def marginals(self, newest: Array) -> Array:
        return jnp.concatenate([self.history.marginals.value, newest[:, None]], axis=1)

    def lesson(self, correlation: Array) -> Lesson:
        past, square = jnp.split(correlation, [self.history.row.size], axis=1)
        return Lesson(
            past, square, self.model.learning_rate, self.duration, self.pace, self.triangular
        )

    def response(self, overlap: Array) -> Array:
        """The output at each node that an error at each node causes within the block."""
        return self.operator.gather(self.accumulate * overlap)

    def readout(self, correlation: Array) -> Readout:
        """Fast learning is stiff, so its linear system is solved exactly.

        It is solved for the error, whose rounding a long block would otherwise multiply by αh.
        """
        overlap = self.model.rule.overlap(self.history.memory, self.lesson(correlation))
        # Stored, or a GPU would go back to all of C for each use of it.
        response = lax.optimization_barrier(self.response(overlap))
        weights = jnp.pad(self.history.readout, ((0, len(overlap)), (0, 0)))
        recalled = self.kept[:, None] * (correlation @ weights)
        error = solve(jnp.eye(len(response)) + response, self.target - recalled)
        return Readout(recalled + response @ error, error, overlap)

    def fields(self, output: Array) -> Array:
        """a(s) on all panels."""
        newest = jax.vmap(self.model.field)(Moment(self.times, output, self.target))
        return jnp.concatenate([self.history.fields, newest.T[:, None]], axis=1)

    def residual(self, covariance: Array, correlation: Array) -> Array:
        fields = self.fields(self.readout(correlation).output)
        present, earlier = fields[:, -1, :, None, None], fields[:, None]
        if self.triangular:
            own = self.operator.spread(fields[:, -1])[:, :, None]
            earlier = jnp.where(
                jnp.arange(fields.shape[1])[:, None] < fields.shape[1] - 1, earlier, own
            )
        driven = jnp.sum(present * earlier, axis=0)
        recurrent = self.model.gain**2 * correlation.reshape(covariance.shape)
        return self.operator.residual(covariance, recurrent + driven)

    def extended(self, point: Point, readout: Readout) -> History:
        """The history at the block's end, with the block as one more panel."""
        past, amounts = self.history, self.accumulate[-1][:, None] * readout.error
        old, new, memory = self.model.rule.learn(
            past.memory, self.lesson(point.correlation), amounts
        )
        newest = self.operator.diagonal(point.covariance), point.mean
        variance, mean = jax.tree.map(lambda *parts: jnp.vstack(parts), past.law, newest)
        return History(
            edges=jnp.append(past.edges, self.end),
            row=point.covariance[-1],
            variance=variance,
            mean=mean,
            fields=self.fields(readout.output),
            readout=jnp.concatenate([self.kept[-1] * past.readout + old, new]),
            output=readout.output[-1],
            memory=memory,
            marginals=Fixed(lax.stop_gradient(self.marginals(point.marginal))),
        )
