"""The equations of one block of time, against the whole past."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from ...model.model import Model
from ...model.rules.base import Lesson
from ...numerics.collocation import Radau, radau
from ...numerics.linear import inverse
from .history import History


class Block(eqx.Module):
    """Radau collocation, in both times, of

        (1 + τ ∂_t)(1 + τ ∂_s) Δ(t, s) = g² C(t, s) + σ² ŷ(t) · ŷ(s)

    for t in the block and all s up to its end. The unknown Δ has shape (nodes, panels + 1, nodes):
    t first, then the panel and node of s. The last panel is the block itself, the square.

    Attributes:
        widths: the lengths of those panels, in time constants.
        target: ŷ* at the block's nodes.
        learning: how long the block learns.
        kept: the fraction of the old readout that weight decay leaves at each node.
        accumulate: integrates the readout's changes up to each node, with their decay.
    """

    model: Model
    history: History
    end: Array
    widths: Array
    target: Array
    learning: Array
    kept: Array
    accumulate: Array

    def __init__(self, model: Model, history: History, end: Array) -> None:
        self.model, self.history, self.end = model, history, end
        rule = radau(history.row.shape[-1])
        length = end - history.time
        self.widths = jnp.append(jnp.diff(history.edges), length) / model.time_constant
        # A target that jumps at the block's end counts with its value just before.
        fixed_end = jax.lax.stop_gradient(end)
        inside = end - (fixed_end - jnp.nextafter(fixed_end, 0))
        self.target = model.signal.at(inside - length * (1 - rule.nodes))
        self.learning = jnp.where(model.is_learning(history.time), length, 0)
        step = self.learning * rule.integrate
        decay = inverse(jnp.eye(rule.count) + model.weight_decay * step)
        self.accumulate = decay @ step
        self.kept = 1 - model.weight_decay * self.accumulate.sum(axis=1)

    @property
    def rule(self) -> Radau:
        return radau(len(self.target))

    def variances(self, covariance: Array) -> tuple[Array, Array]:
        """Δ(t, t) and Δ(s, s), shaped to broadcast against Δ(t, s)."""
        variance = jnp.diagonal(covariance[:, -1])
        return variance[:, None, None], jnp.concatenate([self.history.variance, variance[None]])

    def evaluate(self, covariance: Array, marginals: Array) -> tuple[Array, Array]:
        """C, and the activation's features of Δ(s, s), given those of the history's panels."""
        activation = self.model.activation
        newest = activation.marginal(jnp.diagonal(covariance[:, -1]))
        marginals = marginals.at[:, -1].set(newest)
        return activation.correlate(covariance, newest[..., None, None], marginals), marginals

    def correlation(self, covariance: Array, known: Array) -> Array:
        """The value of C from `evaluate`, with its derivatives attached."""
        return self.model.activation.kernel(covariance, *self.variances(covariance), known)

    def start(self, covariance: Array) -> Array:
        """Δ at the block's first instant. By symmetry the square's is a column of Δ itself."""
        return jnp.concatenate([self.history.row, covariance[None, :, -2, -1]])

    def lesson(self, correlation: Array) -> Lesson:
        past = correlation[:, :-1].reshape(len(correlation), -1)
        return Lesson(past, correlation[:, -1], self.model.learning_rate, self.learning)

    def response(self, lesson: Lesson) -> Array:
        """The output at each node that an error at each node causes within the block."""
        return self.accumulate * self.model.rule.overlap(self.history.memory, lesson)

    def readout(self, correlation: Array) -> tuple[Array, Array]:
        """ŷ and ŷ* - ŷ at the nodes.

        Fast learning is stiff, so its linear system is solved exactly, and for the error, whose
        rounding a long block would otherwise multiply by αh.
        """
        lesson = self.lesson(correlation)
        response = self.response(lesson)
        recalled = self.kept[:, None] * (lesson.past @ self.history.readout)
        error = inverse(jnp.eye(len(response)) + response) @ (self.target - recalled)
        return recalled + response @ error, error

    def outputs(self, output: Array) -> Array:
        """ŷ(s) on all panels, with the axis of outputs first."""
        return jnp.concatenate([self.history.output, output.T[:, None]], axis=1)

    def residual(self, covariance: Array, correlation: Array) -> Array:
        """The right side less the left, times both panel widths so that empty panels are fine."""
        model, derivative, output = (
            self.model,
            self.rule.differentiate,
            self.readout(correlation)[0],
        )
        feedback = jnp.sum(output.T[..., None, None] * self.outputs(output)[:, None], axis=0)
        source = model.gain**2 * correlation + model.feedback_scale**2 * feedback
        start = self.start(covariance)
        # Differences go into the derivatives, so that constants stay exact in float32.
        field = self.widths[-1] * covariance + jnp.tensordot(derivative, covariance - start, 1)
        inflow = jnp.pad(field[:, :-1, -1:], ((0, 0), (1, 0), (0, 0)))
        drive = self.widths[:, None] * (self.widths[-1] * source - field)
        return drive - (field - inflow) @ derivative.T

    def extend(self, covariance: Array, correlation: Array, marginals: Array) -> History:
        """The history at the block's end, with the block as one more panel."""
        past, variance = self.history, self.variances(covariance)[1]
        output, error = self.readout(correlation)
        fields = jnp.concatenate([covariance[-1:], variance[None], self.outputs(output)])
        amounts = self.accumulate[-1][:, None] * error
        old, new, memory = self.model.rule.learn(past.memory, self.lesson(correlation), amounts)
        readout = jnp.concatenate([self.kept[-1] * past.readout + old, new])
        return History(jnp.append(past.edges, self.end), fields, readout, memory, marginals)
