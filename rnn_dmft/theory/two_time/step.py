"""One block: its fixed point, its error, and the length of the next."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ...model.model import RUNAWAY, Model
from ...numerics.arrays import (
    altered,
    epsilon,
    largest,
    select,
)
from ...numerics.jets import Fixed, Jet, push
from ...status import Status
from ..driver import refusal
from . import control
from .block import Block
from .fixed_point import Guess, find_fixed_point, settled
from .history import History
from .start import Origin, first_history, gaussian_origin
from .state import Piece, State

if TYPE_CHECKING:
    from .solver import TwoTimeSolver


def first_state(solver: Jet, steady: Jet) -> State:
    """The state at t = 0. `steady` holds the origin of a steady start, or None."""

    def begin(solver: "TwoTimeSolver", origin: Origin | None) -> tuple[History, Origin]:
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
        peaks=control.Peaks(origin.variance, jnp.zeros(()), origin.variance, _range(origin.mean)),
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
    tolerance *= control.hindsight(model, state.peaks.output, tolerance)
    active = state.status.ok & (past.time < until)

    def make_block(solver: "TwoTimeSolver", history: History) -> Block:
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
    found = find_fixed_point(fixed, state.guess, active, tolerance, state.peaks.variance)
    outcome = push(conclude, block, one_by_one=True)
    longer, evidence, (guess,) = lax.stop_gradient(outcome.value)
    latest = control.Peaks(
        evidence.variance[-1],
        largest(evidence.output),
        _explained(fixed, longer),
        _range(evidence.mean),
    )
    peaks = jax.tree.map(jnp.maximum, state.peaks, latest)
    error, losses = control.judge(model, longer, lax.stop_gradient(outcome[1]), peaks, own.two_time)
    error = control.caution(model) * error / tolerance
    if model.activation.kinked and model.noise is not None:
        error = jnp.maximum(error, control.cusp_error(model, longer, evidence, tolerance))
    error = jnp.where(found.converged, error, jnp.inf)
    accepted = error <= 1

    growth = control.growth(model, error, found.effort, own.nodes)
    length = growth * (longer.time - past.time)
    # A block that was cut short is no reason to shorten the next.
    length = jnp.where(accepted & (growth > 1), jnp.maximum(length, state.length), length)
    stuck = ~accepted & (length < 4 * epsilon() * past.time + 1e-14 * model.time_constant)
    signals = jnp.sum(model.signals.at(fixed.times)) + jnp.sum(evidence.unseen)
    activity = evidence.variance[-1] + (0 if longer.mean is None else longer.mean[-1, -1] ** 2)
    status = Status.first(
        history_full=accepted & (jnp.min(losses) > own.tolerance) & (longer.time < until),
        negative_pace=fixed.pace is not None and jnp.min(fixed.pace) < -10 * epsilon(),
        hidden_jumps=jnp.isnan(fixed.end),
        signal_not_finite=stuck & ~jnp.isfinite(signals),
        diverged=accepted & (activity > RUNAWAY * jnp.maximum(peaks.explained, 1)),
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

    def as_piece(outcome: tuple[History, control.Evidence, Fixed], accepted: Any = None) -> Piece:
        longer, seen, _ = outcome
        return Piece(
            accepted,
            longer.edges,
            seen.output,
            seen.variance,
            seen.rows,
            fixed.triangular,
            seen.mean,
        )

    piece = altered(outcome.rearranged(as_piece), value=as_piece(outcome.value, accepted))
    return State(past, merging, length, guess, peaks, work, status), piece


def _range(mean: Array | None) -> Array | None:
    return None if mean is None else jnp.stack([jnp.max(-mean), jnp.max(mean)])


def _explained(block: Block, history: History) -> Array:
    """The variance that the target, the inputs, the bias and the noise could give."""
    model, outputs = block.model, block.target.shape[1]
    causes = jnp.append(model.feedback_scale * block.target, history.fields[outputs:, -1])
    if block.mean_equation is not None:
        causes = jnp.append(causes, block.mean_equation.bias)
    return largest(causes) ** 2 + (0 if model.noise is None else model.noise)


def rule_coverage(model: Model) -> Status:
    """A rule written without triangles or schedules in mind must not be trusted with them."""
    rule, unit = model.rule, jnp.zeros(())
    paced = any(
        term.pace(unit) is not None for term in model.all_terms if term.name != "learning_stop"
    )
    return refusal(
        model,
        noise_with_this_rule=model.noise is not None and not rule.takes_triangle,
        ReLU_with_this_rule=model.activation.kinked and not rule.takes_triangle,
        a_schedule_with_this_rule=paced
        and not rule.takes_pace
        and rule.theory_memory(1) is not None,
    )
