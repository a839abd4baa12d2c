"""One block at a time: the fixed point, its error, and the length of the next."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...checks import Range, as_count, as_scalar, require_memory
from ...model.model import Model, as_model, in_working_precision
from ...numerics.arrays import (
    altered,
    concrete,
    epsilon,
    full_precision,
    is_double,
    largest,
    select,
    working_dtype,
)
from ...numerics.loops import keep
from ...numerics.roots import LinearSolver, implicit_solution, iterate
from ...status import Status
from ..driver import default_tolerance, finest_tolerance
from . import control
from .block import Block
from .history import History, compress
from .newton import Newton
from .start import initial_history

MOST_PANELS = 4096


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
    status: Status

    @property
    def time(self) -> Array:
        return self.history.time

    def failing(self, status: Status) -> "State":
        """This state, stopped if `status` is a failure."""
        return altered(self, status=status.then(self.status))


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


class FixedPoint(NamedTuple):
    """Δ and C over a block, with the activation's features of every Δ(s, s)."""

    covariance: Array
    correlation: Array
    marginals: Array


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
    tolerance: Array | np.ndarray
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
        self.tolerance = _as_tolerance(tolerance)
        activation = as_model(model).activation.for_tolerance(_goal(tolerance))
        self.model = altered(model, activation=activation)
        self.two_time = bool(two_time)
        # The eigenvectors that `Newton` uses are too ill-conditioned for more nodes.
        self.nodes = 12 if is_double() else 6
        history = default_panels(tolerance, self.two_time) if history is None else history
        self.panels = as_count("history", history, 4, MOST_PANELS)
        if self.panels > 64:
            size = self.panels * self.nodes
            memory = jax.eval_shape(lambda: model.rule.theory_memory(size))
            numbers = 1000 * size + 8 * sum(part.size for part in jax.tree.leaves(memory))
            what = f"a history of {self.panels} panels with {model.rule!r}"
            require_memory(what, numbers, "shorten the run, or pass a smaller history=")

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
            status=Status.first(invalid=~model.valid()).then(status),
        )

    @jax.jit
    @full_precision
    def step(
        self, state: State, until: Array | float = np.inf, tightening: Array | float = 1.0
    ) -> tuple[State, Piece]:
        """Try one block, which ends by `until`. A failed or finished state stays as it is.

        `tightening` is a factor on the tolerance of this block's length and iteration.
        """
        tolerance = lax.stop_gradient(jnp.multiply(tightening, self.tolerance))
        model, past = in_working_precision(self.model), state.history
        active = state.status.ok & (state.time < until)
        end = control.block_end(model, state.time, state.length, jnp.where(active, until, jnp.inf))
        block = Block(model, past, end)
        point, converged, iterations = self._fixed_point(block, state, active, tolerance)

        longer = block.extend(*point)
        covariance, output = point.covariance, longer.output[:, -1].T
        rows = jnp.concatenate([block.start(covariance)[None], covariance])
        variance = jnp.append(past.variance[-1, -1], jnp.diagonal(covariance[:, -1]))
        outputs = jnp.concatenate([past.output[None, :, -1, -1], output])
        peaks = jnp.maximum(state.peaks, jnp.array([variance[-1], largest(output)]))
        units = control.units(model, rows[-1], peaks)
        seen = lax.stop_gradient((block, rows, variance, outputs))
        error = control.block_error(*seen, units, self.two_time) / tolerance
        accepted = converged & (error <= 1)

        monitored = control.monitored(longer.fields, point.correlation[-1], units, self.two_time)
        history, loss = compress(longer, model, lax.stop_gradient(monitored))

        growth = control.growth(error, iterations, converged, self.nodes)
        length = growth * lax.stop_gradient(end - state.time)
        # A block that was cut short is no reason to shorten the next.
        length = jnp.where(accepted & (growth > 1), jnp.maximum(length, state.length), length)
        shortest = 4 * epsilon() * state.time + 1e-14 * model.time_constant
        status = Status.first(
            history_full=accepted & (loss > self.tolerance),
            step_too_small=~accepted & (length < shortest),
        )
        pattern = covariance[:, -2:] - _near_start(past)
        learned = history, *lax.stop_gradient((pattern, peaks))
        history, pattern, peaks = select(accepted, learned, (past, state.pattern, state.peaks))
        length, status = select(active, (length, status), (state.length, state.status))
        work = state.work + jnp.array([accepted, active & ~accepted, iterations], jnp.int32)
        piece = Piece(accepted, longer.edges, outputs, variance, rows if self.two_time else None)
        return State(history, length, pattern, peaks, work, status), piece

    def verdict(self, state: State, finished: Array) -> Status:
        """The status of a whole solve, which includes a check of the activation's series."""
        activation = lax.stop_gradient(self.model.activation)
        unresolved = activation.kernel_error(state.peaks[0]) > 0.1 * self.tolerance
        status = Status.first(activation_unresolved=unresolved & (state.status != "invalid"))
        return status.then(state.status).then(Status.first(too_many_steps=~finished))

    def _fixed_point(
        self, block: Block, state: State, active: Array, tolerance: Array
    ) -> tuple[FixedPoint, Array, Array]:
        """Iterate Δ → C → ŷ → Δ. Also returns whether that converged, and in how many steps."""
        fixed, pattern = lax.stop_gradient((block, state.pattern))
        past, widths = fixed.history, fixed.widths
        constant = jnp.concatenate([past.row[:-1], _near_start(past)])
        pattern = pattern * jnp.minimum(widths[-1] / jnp.maximum(widths[-2], 1e-30), 1)
        guess = constant + jnp.pad(pattern, ((0, 0), (self.panels - 1, 0), (0, 0)))
        marginals = jnp.pad(past.marginals, ((0, 0), (0, 1), (0, 0)))
        first = FixedPoint(guess, *fixed.evaluate(guess, marginals))
        newton = Newton(fixed, *first)

        # C is loop state, so that XLA computes it once rather than inside each of its uses.
        def improve(point: FixedPoint) -> tuple[FixedPoint, Array]:
            change = newton(fixed.residual(point.covariance, point.correlation))
            covariance = point.covariance + change
            return FixedPoint(covariance, *fixed.evaluate(covariance, point.marginals)), change

        goal = control.iteration_tolerance(fixed.model, tolerance)
        noise = 4 * epsilon() * (4 + jnp.minimum(widths[-1], 30))
        limit = jnp.where(active, control.MOST_ITERATIONS, 0)
        last, converged, iterations = iterate(improve, first, largest(past.row), goal, noise, limit)
        # A block that failed is thrown away, but must leave no NaN in the derivatives.
        result = select(converged, last, first), converged, iterations
        (covariance, known, marginals), converged, iterations = jax.tree.map(keep, result)

        linear = LinearSolver(newton, tolerance / 3, noise, converged)
        covariance = implicit_solution(_residual, (block, known), covariance, linear)
        point = FixedPoint(covariance, block.correlation(covariance, known), marginals)
        return point, converged, iterations


def _residual(problem: tuple[Block, Array], covariance: Array) -> Array:
    block, known = problem
    return block.residual(covariance, block.correlation(covariance, known))


def default_panels(tolerance: float | None, two_time: bool) -> int:
    """Enough history for a constant target."""
    digits = math.ceil(math.log10(default_tolerance() / _goal(tolerance)))
    return (15 if is_double() else 23) + 4 * digits + 4 * bool(two_time)


def _goal(tolerance: float | None) -> float:
    """The tolerance that sets array shapes. Looser ones share the default's compilation."""
    return 1.001 * min(float(_as_tolerance(tolerance)), default_tolerance())


def _as_tolerance(tolerance: float | None) -> np.ndarray:
    if tolerance is None:
        return np.asarray(default_tolerance(), working_dtype())
    least, advice = finest_tolerance(), "" if is_double() else " in float32 (use float64 for less)"
    allowed = Range(f"from {least:g} to 0.1{advice}", lambda x: (x > 0.999 * least) & (x < 0.1001))
    known = concrete(as_scalar("tolerance", tolerance, allowed))
    if known is None:
        raise TypeError("tolerance must be a plain number, as it sets array shapes")
    return known


def _near_start(history: History) -> Array:
    """A constant continuation of Δ on the newest panel and on the square."""
    return jnp.stack([history.row[-1], jnp.full_like(history.row[-1], history.row[-1, -1])])
