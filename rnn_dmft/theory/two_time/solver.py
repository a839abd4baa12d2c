"""One block at a time: the fixed point, its error, and the length of the next."""

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...checks import Range, as_count, as_scalar
from ...model.activations.base import Activation
from ...model.model import Model, as_model, in_working_precision
from ...numerics.arrays import (
    altered,
    concrete,
    epsilon,
    is_double,
    largest,
    select,
    working_dtype,
)
from ...numerics.compiling import compiled
from ...numerics.jets import Fixed, Jet, push
from ...status import Status
from ..bulk import Bulk
from ..driver import refusal
from ..resolution import (
    MOST_PANELS,
    Resolution,
    block_nodes,
    capacities,
    default_tolerance,
    finest_tolerance,
)
from ..threshold import threshold
from . import control
from .block import Block
from .fixed_point import Guess, find_fixed_point, settled
from .history import History
from .start import Origin, first_history, gaussian_origin, steady_origin

RUNAWAY = 1e12  # the factor by which a variance may outgrow its causes


class State(eqx.Module):
    """Where a solve stands.

    Attributes:
        past: the history up to `time`, with its derivatives if any are followed.
        merging: the panel that the next block will merge with its neighbour, to make room.
        length: the proposed length of the next block.
        peaks: the largest variance and output so far, which set the scale of errors, and the
            largest variance that the start or the target explains.
        work: blocks accepted, blocks rejected, and iterations.
    """

    past: Jet
    merging: Array
    length: Array
    guess: Guess
    peaks: Array
    work: Array
    status: Status

    @property
    def history(self) -> History:
        return self.past.value

    @property
    def time(self) -> Array:
        return self.history.time


class Piece(eqx.Module):
    """The solution over one block, as polynomials through its start and its Radau nodes.

    Attributes:
        accepted: whether the block met the tolerance. If not, the rest means nothing.
        edges: the history's panel edges, then the block's end.
        output: ŷ, of shape (nodes + 1, outputs).
        variance: Δ(t, t), of shape (nodes + 1,).
        covariance: Δ(t, s), of shape (nodes + 1, panels + 1, nodes).
        triangular: whether the s of its last panel runs only up to each t, as with noise.
    """

    accepted: Array
    edges: Array
    output: Array
    variance: Array
    covariance: Array | None
    triangular: bool = eqx.field(static=True)

    @property
    def start(self) -> Array:
        return self.edges[..., -2]

    @property
    def end(self) -> Array:
        return self.edges[..., -1]

    def without_rows(self) -> "Piece":
        return altered(self, edges=self.edges[..., -2:], covariance=None)


class TwoTimeSolver(eqx.Module):
    """The two-time mean-field equations of a model, with error control.

        state = solver.init()
        state, piece = solver.step(state, until=100.0)      # one block

    Args:
        model: the model to solve.
        tolerance: the error allowed, relative to max(1, |value|). By default 1e-6 in float64
            and 1e-4 in float32.
        history: the number of history panels. By default enough for a constant target, or for
            a moving one about ten periods.
        two_time: whether the error of Δ(t, s) is controlled between the nodes too.
    """

    model: Model
    tolerance: Array | np.ndarray
    two_time: Array | np.ndarray
    resolution: Resolution = eqx.field(static=True)

    def __init__(
        self,
        model: Model,
        tolerance: float | None = None,
        history: int | None = None,
        two_time: bool = False,
    ) -> None:
        self.model = in_working_precision(as_model(model))
        self.tolerance, self.two_time = _as_tolerance(tolerance), np.asarray(bool(two_time))
        # Looser tolerances share the default's compilation.
        accuracy = 1.001 * min(float(self.tolerance), default_tolerance())
        accuracy = 10.0 ** math.floor(math.log10(accuracy))
        panels = usual_panels(accuracy, bool(two_time))
        if model.is_moving:
            panels = next(count for count in capacities(model)[1:] if count >= panels)
        if history is not None:
            panels = as_count("history", history, 4, MOST_PANELS)
        self.resolution = Resolution(accuracy, panels=panels, growing=history is None)

    @property
    def nodes(self) -> int:
        return block_nodes()

    @property
    def panels(self) -> int:
        return self.resolution.panels

    @property
    def phi(self) -> Activation:
        return self.resolution.phi(self.model.activation)

    @property
    def bulk(self) -> Bulk:
        return Bulk.of(self.model, self.resolution)

    @property
    def steady_panels(self) -> int:
        """How many panels hold the time before a steady start."""
        return min(self.panels, usual_panels(self.resolution.accuracy, False))

    @compiled
    def init(self) -> State:
        """The state at t = 0."""
        origin = None
        if self.model.initial_variance is None:
            origin = steady_origin(self.bulk, threshold(self.bulk), self.steady_panels)
        return first_state(Jet(self), Jet(origin))

    @compiled
    def step(self, state: State, until: Array | float = np.inf) -> tuple[State, Piece]:
        """Try one block, which ends by `until`. A failed or finished state stays as it is."""
        state, piece = step(Jet(self), state, until, 1.0)
        return state, piece.value


def first_state(solver: Jet, steady: Jet) -> State:
    """The state at t = 0. `steady` holds the origin of a steady start, or None."""

    def begin(solver: TwoTimeSolver, origin: Origin | None) -> tuple[History, Origin]:
        origin = origin or gaussian_origin(solver.model, solver.nodes)
        history = first_history(solver.model, solver.phi, origin)
        return history.widened(solver.panels + 1, solver.model.rule), origin

    begun = push(begin, solver, steady)
    own, (history, origin) = lax.stop_gradient((solver.value, begun.value))
    model, nodes, square = own.model, own.nodes, jnp.minimum(origin.variance, 1)
    learning_time = 3 / (model.learning_rate * square + 1e-30)
    length = jnp.minimum(origin.length, learning_time) * (nodes / 12) ** 2
    overlap = jnp.full((nodes, nodes), model.learning_rate * square / 2)
    return State(
        past=begun[0],
        merging=jnp.zeros((), int),
        length=length,
        guess=Guess(
            jnp.zeros((nodes, 2, nodes)),
            jnp.zeros((nodes, history.row.size)),
            jnp.zeros_like(history.output),
            overlap,
        ),
        peaks=jnp.array([origin.variance, 0, origin.variance]),
        work=jnp.zeros(3, jnp.int32),
        status=Status(rule_coverage(model).code).then(origin.status),
    )


def step(
    solver: Jet, state: State, until: Array | float, tightening: Array | float
) -> tuple[State, Jet]:
    """Try one block. `tightening` is a factor on the tolerance of its length and iteration."""
    own, past, until, tightening = lax.stop_gradient(
        (solver.value, state.history, until, tightening)
    )
    model, tolerance = own.model, tightening * own.tolerance
    active = state.status.ok & (past.time < until)

    def make_block(solver: TwoTimeSolver, history: History) -> Block:
        model, limit = solver.model, jnp.where(active, until, jnp.inf)
        end = control.block_end(model, history.time, state.length, limit)
        return Block(model, solver.phi, history.merged(state.merging, solver.phi, model.rule), end)

    def conclude(block: Block) -> tuple[History, control.Evidence, Fixed]:
        point = settled(block, found.point, found.linear)
        readout = block.readout(point.correlation)
        longer = block.extended(point, readout)
        return (
            longer,
            control.Evidence.of(block, point, readout, longer),
            Fixed(Guess.after(block, point, readout)),
        )

    block = push(make_block, solver, state.past, one_by_one=True)
    fixed = lax.stop_gradient(block.value)
    found = find_fixed_point(fixed, state.guess, active, tolerance)
    outcome = push(conclude, block, one_by_one=True)
    longer, evidence, (guess,) = lax.stop_gradient(outcome.value)
    peaks = jnp.maximum(
        state.peaks,
        jnp.array(
            [
                evidence.variance[-1],
                largest(evidence.output),
                _explained(fixed, longer),
            ]
        ),
    )
    error, losses = control.judge(model, longer, lax.stop_gradient(outcome[1]), peaks, own.two_time)
    error = jnp.where(found.converged, control.caution(model) * error / tolerance, jnp.inf)
    accepted = error <= 1

    growth = control.growth(model, error, found.effort, own.nodes)
    length = growth * (longer.time - past.time)
    # A block that was cut short is no reason to shorten the next.
    length = jnp.where(accepted & (growth > 1), jnp.maximum(length, state.length), length)
    stuck = ~accepted & (length < 4 * epsilon() * past.time + 1e-14 * model.time_constant)
    status = Status.first(
        history_full=accepted & (jnp.min(losses) > own.tolerance) & (longer.time < until),
        negative_pace=fixed.pace is not None and jnp.min(fixed.pace) < -10 * epsilon(),
        hidden_jumps=jnp.isnan(fixed.end),
        signal_not_finite=stuck
        & ~jnp.isfinite(jnp.sum(model.signals.at(fixed.times)) + jnp.sum(evidence.unseen)),
        diverged=accepted & (evidence.variance[-1] > RUNAWAY * jnp.maximum(state.peaks[2], 1)),
        rounding=accepted & (control.rounding_error(model, longer, evidence) > own.tolerance),
        step_too_small=stuck,
    )
    learned = outcome[0], jnp.argmin(losses), guess, peaks
    stale = state.guess._replace(correlation=guess.correlation)  # only its array is used
    past, merging, guess, peaks = select(
        accepted, learned, (state.past, state.merging, stale, state.peaks)
    )
    length, status = select(active, (length, status), (state.length, state.status))
    work = state.work + jnp.array([accepted, active & ~accepted, found.iterations], jnp.int32)

    def as_piece(outcome: tuple[History, control.Evidence, Fixed]) -> Piece:
        longer, evidence, _ = outcome
        return Piece(
            None, longer.edges, evidence.output, evidence.variance, evidence.rows, fixed.triangular
        )  # pyright: ignore

    piece = outcome.rearranged(as_piece)
    piece = altered(piece, value=altered(piece.value, accepted=accepted))
    return State(past, merging, length, guess, peaks, work, status), piece


def _explained(block: Block, history: History) -> Array:
    """The variance that the target, the inputs and the noise could give."""
    model, outputs = block.model, block.target.shape[1]
    causes = jnp.append(model.feedback_scale * block.target, history.fields[outputs:, -1])
    return largest(causes) ** 2 + (0 if model.noise is None else model.noise)


def rule_coverage(model: Model) -> Status:
    """A rule that was written without noise or schedules in mind must not be trusted with them."""
    rule, unit = model.rule, jnp.zeros(())
    paced = any(
        term.pace(unit) is not None for term in model.all_terms if term.name != "learning_stop"
    )
    return refusal(
        model,
        noise_with_this_rule=model.noise is not None and not rule.takes_triangle,
        a_schedule_with_this_rule=paced
        and not rule.takes_pace
        and rule.theory_memory(1) is not None,
    )


def usual_panels(accuracy: float, two_time: bool) -> int:
    """Enough history for a constant target."""
    digits = round(math.log10(default_tolerance() / accuracy))
    return (11 if is_double() else 19) + 4 * digits + 4 * two_time


def _as_tolerance(tolerance: float | None) -> np.ndarray:
    if tolerance is None:
        return np.asarray(default_tolerance(), working_dtype())
    least, advice = finest_tolerance(), "" if is_double() else " in float32 (use float64 for less)"
    allowed = Range(f"from {least:g} to 0.1{advice}", lambda x: (x > 0.999 * least) & (x < 0.1001))
    known = concrete(as_scalar("tolerance", tolerance, allowed))
    if known is None:
        raise TypeError("tolerance must be a plain number, as it sets array shapes")
    return known
