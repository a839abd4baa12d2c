"""One block at a time: the fixed point, its error, and the length of the next."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...checks import as_count, as_scalar, Range, require_memory
from ...model.model import Model, as_model, in_working_precision
from ...numerics.arrays import concrete, epsilon, full_precision, is_double, largest, select, tiny
from ...numerics.collocation import interpolation_matrix, radau
from ...numerics.loops import keep
from ...numerics.roots import implicit_fixed_point, iterate
from ...status import Status
from ..driver import with_activation
from .block import Block
from .history import History, compress
from .newton import Newton
from .start import initial_history

import os
E = lambda n, d: float(os.environ.get(n, d))
MOST_PANELS = 4096
MOST_ITERATIONS = 20


class State(eqx.Module):
    """Where a solve stands.

    Attributes:
        history: the past up to `time`.
        length: the proposed length of the next block.
        pattern: the last block's Δ near the diagonal, less its start; a guess for the next.
        peaks: the largest variance and output so far, which set the scale of errors.
        work: blocks accepted, blocks rejected, and iterations.
    """

    history: History
    length: Array
    pattern: Array
    peaks: Array
    work: Array
    loss: Array
    status: Status

    @property
    def time(self) -> Array:
        return self.history.time

    def failing(self, status: Status) -> "State":
        """This state, stopped if `status` is a failure."""
        return eqx.tree_at(lambda state: state.status, self, status.then(self.status))


class Piece(eqx.Module):
    """The solution over one block, as polynomials through its start and its Radau nodes.

    Attributes:
        accepted: whether the block met the tolerance. If not, the rest means nothing.
        edges: the history's panel edges, then the block's end.
        output: ŷ, of shape (nodes + 1, outputs).
        variance: Δ(t, t), of shape (nodes + 1,).
        covariance: with `two_time`, Δ(t, s), of shape (nodes + 1, panels + 1, nodes).
    """

    accepted: Array
    edges: Array
    output: Array
    variance: Array
    covariance: Array | None

    @property
    def start(self) -> Array:
        return self.edges[..., -2]

    @property
    def end(self) -> Array:
        return self.edges[..., -1]


class TwoTimeSolver(eqx.Module):
    """The two-time mean-field equations of a model, with error control.

        state = solver.init()
        state, piece = solver.step(state, until=100.0)      # one block

    Args:
        model: the model to solve.
        tolerance: the error allowed, relative to max(1, |value|). By default 1e-6 in float64
            and 1e-4 in float32.
        history: the number of history panels. By default enough for a constant target.
        two_time: whether pieces hold Δ(t, s), and its error is controlled between the nodes too.
    """

    model: Model
    tolerance: Array
    nodes: int = eqx.field(static=True)
    panels: int = eqx.field(static=True)
    two_time: bool = eqx.field(static=True)

    def __init__(
        self,
        model: Model,
        tolerance: float | None = None,
        history: int | None = None,
        two_time: bool = False,
    ) -> None:
        default, least = (1e-6, 1e-11) if is_double() else (1e-4, 1e-5)
        allowed = Range(
            f"from {least:g} to 0.1" + ("" if is_double() else " in float32 (use float64 for less)"),
            lambda x: (x >= 0.999 * least) & (x <= 0.1001),
        )
        self.tolerance = as_scalar("tolerance", default if tolerance is None else tolerance, allowed)
        known = concrete(self.tolerance)
        if known is None:
            raise TypeError("tolerance must be a plain number, as it sets array shapes")
        goal = 1.001 * min(float(known), default)
        self.model = with_activation(as_model(model), model.activation.for_tolerance(goal))
        # The eigenvectors that `Newton` uses are too ill-conditioned for more nodes.
        self.nodes = int(E("NODES", 12 if is_double() else 6))
        if history is None:
            history = int(E("PANELS", 15 if is_double() else 23)) + 4 * int(np.log10(1.002 * default / goal) + 0.99)
        self.panels = as_count("history", history, 4, MOST_PANELS)
        self.two_time = bool(two_time)

    @jax.jit
    @full_precision
    def init(self) -> State:
        """The state at t = 0."""
        model = in_working_precision(self.model)
        history, length, status = initial_history(model, self.panels, self.nodes)
        return State(
            history=history,
            length=lax.stop_gradient(length),
            pattern=jnp.zeros((self.nodes, 2, self.nodes)),
            peaks=lax.stop_gradient(jnp.array([history.variance[-1, -1], 0])),
            work=jnp.zeros(3, jnp.int32),
            loss=jnp.zeros(()),
            status=Status.first(invalid=~model.valid()).then(status),
        )

    @jax.jit
    @full_precision
    def step(self, state: State, until: Array | float = np.inf) -> tuple[State, Piece]:
        """Try one block, which ends by `until`. A failed or finished state stays as it is."""
        model, history = in_working_precision(self.model), state.history
        active = state.status.ok & (state.time < until)
        end = _block_end(model, state, jnp.where(active, until, jnp.inf))
        length = lax.stop_gradient(end - state.time)
        block = Block(model, history, end)
        covariance, correlation, marginals, converged, iterations = self._fixed_point(block, state, active)
        output = block.output(correlation)
        rows = jnp.concatenate([block.start(covariance)[None], covariance])
        variance = jnp.append(history.variance[-1, -1], jnp.diagonal(covariance[:, -1]))
        outputs = jnp.concatenate([history.output[None, :, -1, -1], output])
        fields = jnp.concatenate(
            [covariance[-1:], block.variances(covariance)[1][None], block.outputs(output)]
        )
        peaks = lax.stop_gradient(jnp.maximum(state.peaks, jnp.array([variance[-1], largest(output)])))
        units = _units(model, lax.stop_gradient(rows[-1]), peaks)
        error = lax.stop_gradient(self._error(block, length, rows, variance, outputs, units))
        accepted = converged & (error <= 1)

        amounts = block.accumulate[-1][:, None] * (block.target - output)
        old, new, memory = model.rule.learn(history.memory, block.lesson(correlation), amounts)
        readout = jnp.concatenate([block.kept[-1] * history.readout + old, new])
        edges = jnp.append(history.edges, end)
        longer = History(edges, fields, readout, memory, marginals)
        monitored = _monitored(block, fields, correlation[-1], units)
        history, loss = compress(longer, model, lax.stop_gradient(monitored))

        # Aim below the tolerance, and at blocks that converge quickly.
        growth = jnp.minimum(E("SAFE", 0.9) * (error + 1e-30) ** (-1 / (self.nodes - 1)), 2 ** ((E("ITS", 11) - iterations) / 4))
        growth = jnp.where(converged & (error < jnp.inf), jnp.clip(growth, 0.1, 3), 0.4)
        proposal = jnp.where(accepted & (growth > 1), jnp.maximum(growth * length, state.length), growth * length)
        status = Status.first(
            history_full=accepted & (loss > E("MERGE", 100) * self.tolerance),
            step_too_small=~accepted & (proposal < 4 * epsilon() * state.time + 1e-14 * model.time_constant),
        )
        pattern = lax.stop_gradient(covariance[:, -2:] - _near_start(state.history))
        history, pattern, peaks = select(
            accepted, (history, pattern, peaks), (state.history, state.pattern, state.peaks)
        )
        work = jnp.array([accepted, active & ~accepted, iterations], jnp.int32)
        state = State(
            history,
            jnp.where(active, proposal, state.length),
            pattern,
            peaks,
            state.work + work, jnp.maximum(state.loss, jnp.where(accepted, loss, 0)),
            select(active, status, state.status),
        )
        return state, Piece(accepted, edges, outputs, variance, rows if self.two_time else None)

    def verdict(self, state: State, finished: Array) -> Status:
        """The status of a whole solve, which includes a check of the activation's series."""
        activation = lax.stop_gradient(self.model.activation)
        unresolved = activation.kernel_error(state.peaks[0]) > E("KER", 0.1) * self.tolerance
        status = Status.first(activation_unresolved=unresolved & (state.status != "invalid"))
        return status.then(state.status).then(Status.first(too_many_steps=~finished))

    def _fixed_point(self, block: Block, state: State, active: Array) -> tuple[Array, Array, Array]:
        """Δ over the block, whether it converged, and the iterations that took."""
        history = lax.stop_gradient(state.history)
        fixed = lax.stop_gradient(block)
        base = jnp.concatenate([history.row[:-1], _near_start(history)])
        weight = E("PAT", 1) * jnp.minimum(fixed.widths[-1] / jnp.maximum(fixed.widths[-2], 1e-30), 1)
        guess = base + jnp.pad(weight * state.pattern, ((0, 0), (self.panels - 1, 0), (0, 0)))
        first = guess, *fixed.evaluate(guess, jnp.pad(history.marginals, ((0, 0), (0, 1), (0, 0))))
        newton = Newton(fixed, *first)

        def correction(block: Block, covariance: Array, correlation: Array) -> Array:
            return newton(block.residual(covariance, correlation, block.output(correlation)))

        # C is loop state, so that XLA computes it once rather than inside each of its uses.
        def improve(point: tuple[Array, ...]) -> tuple[tuple[Array, ...], Array]:
            covariance, correlation, marginals = point
            change = correction(fixed, covariance, correlation)
            return (covariance + change, *fixed.evaluate(covariance + change, marginals)), change

        goal = lax.stop_gradient(self.tolerance)
        noise = 4 * epsilon() * (4 + jnp.minimum(fixed.widths[-1], 30))
        limit = jnp.where(active, MOST_ITERATIONS, 0)
        point, converged, iterations = iterate(improve, first, largest(history.row), E("ITOL", 1e-3) * goal, noise, limit)
        # A block that failed is thrown away, but must leave no NaN in the derivatives.
        covariance, known, marginals = map(keep, select(converged, point, first))
        converged, iterations = keep(converged), keep(iterations)

        def symmetric_correction(covariance: Array) -> Array:
            # Corrections are symmetric on the square. The derivative also needs an equation
            # for the antisymmetric part, which is that it vanishes.
            square = covariance[:, -1]
            symmetric = covariance.at[:, -1].set((square + square.T) / 2)
            return correction(block, symmetric, block.correlation(symmetric, known)) + symmetric - covariance

        covariance = implicit_fixed_point(symmetric_correction, covariance, goal / 30, noise, converged)
        return covariance, block.correlation(covariance, known), marginals, converged, iterations

    def _error(
        self, block: Block, length: Array, rows: Array, variance: Array, output: Array, units: Array
    ) -> Array:
        """The block's error over what is allowed, from the last Legendre coefficients in t."""
        rule = block.rule
        tail = rule.tail * np.array([[0.4], [1]])
        # At the nodes the rows are far more accurate than their polynomials are in between.
        row_weight = E("ROW2", 0.5) if self.two_time else E("ROW", 0.03)
        errors = [
            row_weight * largest(jnp.tensordot(tail, rows, 1)) / units[0],
            E("VAR", 1) * largest(tail @ variance) / units[0],
            E("VAR", 1) * largest(tail @ output) / units[2],
        ]
        if probes := block.model.signal.probes:
            points = np.linspace(0, 1, probes + 1)[:-1]
            start = lax.stop_gradient(block.history.time)
            times = jnp.maximum(start + length * points, jnp.nextafter(start, jnp.inf))
            missed = block.model.signal.at(times) - interpolation_matrix(rule.nodes, points) @ block.target
            effect = block.model.learning_rate * block.learning * jnp.mean(jnp.abs(missed))
            errors.append(jnp.minimum(effect, largest(missed)) / units[2])
        return jnp.max(jnp.array(errors)) / self.tolerance


def _near_start(history: History) -> Array:
    """A constant continuation of Δ on the newest panel and on the square."""
    return jnp.stack([history.row[-1], jnp.full_like(history.row[-1], history.row[-1, -1])])


def _block_end(model: Model, state: State, until: Array) -> Array:
    """The proposed end, cut short at a kink or at `until`. Only a kink carries a derivative."""
    time, breaks = state.time, model.breaks()
    length = lax.stop_gradient(jnp.minimum(state.length, model.signal.longest_step(model.time_constant)))
    kink = jnp.min(jnp.where(breaks > time, breaks, jnp.inf), initial=jnp.inf)
    stop = jnp.where(kink <= until, kink, lax.stop_gradient(until))
    return jnp.where(time + 1.02 * length >= stop, stop, time + length)


def _units(model: Model, row: Array, peaks: Array) -> Array:
    """The sizes against which errors in Δ(t, s), in a past variance and in ŷ are measured.

    They are relative, because a small variance or output can grow by orders of magnitude. The
    floors end that for a network that has died out, or has yet to see its target.
    """
    rate = jnp.minimum(model.learning_rate * model.time_constant, 1)
    unnoticed = 1e-3 * rate / jnp.maximum(jnp.abs(model.feedback_scale), 1)
    units = jnp.array([largest(row) + epsilon() ** 2 * peaks[0], peaks[0], peaks[1] + unnoticed])
    return lax.stop_gradient(units) + tiny() * 1e-10


def _monitored(block: Block, fields: Array, correlation: Array, units: Array) -> Array:
    """The functions of s that a merge must preserve, each in its unit."""
    # The past output drives Δ through a filter, which a brief error barely passes.
    lasting = jnp.minimum(block.widths[:, None] * block.rule.weights, 1)
    return jnp.concatenate(
        [
            fields[:1] / units[0],
            fields[1:2] * E("VW", 1) / units[1],
            fields[2:] * E("YW", 1) / units[2],
            correlation[None] / (largest(correlation) + units[0] / (1 + units[0])),
        ]
    )
