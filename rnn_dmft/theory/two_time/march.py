"""The one march through the blocks. What it records and when it stops are its arguments.

Blocks advance in a compiled `lax.scan`. In a plain call the host repeats that scan, so that it
can show progress, hear Ctrl-C and widen a full history. Otherwise a compiled loop repeats it.
"""

import time
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...numerics.arrays import altered
from ...numerics.compiling import compiled, is_plain
from ...numerics.jets import Jet, push, stage
from ...numerics.loops import MAX_STEPS, SCAN_LENGTH, nested, pooled, scan_while
from ...progress import progress_bar
from ...status import Status
from ..bulk import Bulk, is_rough
from ..resolution import CAPACITIES, Resolution, resolved
from ..threshold import threshold
from .event import Event, Watch
from .saveat import SaveAt
from .solver import TwoTimeSolver
from .start import steady_origin
from .state import Piece, State
from .step import first_state, step

PAUSE = 0.8  # seconds between the host's turns
NUMBERS_PER_SCAN = 1.5e7  # of the history, summed over the blocks that surely fit in that


class Problem(NamedTuple):
    solver: Jet
    saveat: Jet
    event: Event


class Progress(NamedTuple):
    """Where a march stands."""

    state: State
    watch: Watch
    record: Jet
    running: Array

    @property
    def status(self) -> Status:
        return self.state.status


def march(solver: Jet, saveat: Jet, event: Event, edge: Jet | None = None) -> tuple[Jet, Progress]:
    """Solve from t = 0 until the event. Also returns the solver at the resolution that served.

    `edge` is the model's threshold, if that is already known.
    """

    def run(resolution: Resolution, previous: Progress | None) -> Progress:
        nonlocal solver
        solver = solver.rearranged(partial(altered, resolution=resolution))
        problem, plain = Problem(solver, saveat, event), is_plain(solver, saveat, event)
        if previous and previous.status.failed_with("history_full") and not saveat.value.rows:
            progress = _widen(solver, previous)
        else:
            state = _first_state(solver, _steady(solver, edge))
            status, watch, record, running = _begin(saveat, event, state)
            progress = Progress(altered(state, status=status), watch, record, running)
        return (_on_host if plain else _on_device)(problem, progress)

    progress = resolved(run, solver.value.model, solver.value.resolution)
    return solver, progress


def find_edge(solver: Jet) -> Jet:
    return _threshold(_bulk(solver))


def usual_parameters(inputs: tuple) -> Any:
    """Marks the scalar parameters of the solver that leads `inputs`, if its state is small."""
    solver: TwoTimeSolver = inputs[0]
    if solver.panels > CAPACITIES[1] or solver.model.rule.theory_memory(1) is not None:
        return None
    named = {id(value) for value in solver.model.parameters().values() if value.ndim == 0}
    return jax.tree.map(lambda leaf: id(leaf) in named, inputs)


_threshold = stage(threshold)


@stage
def _bulk(solver: TwoTimeSolver) -> Bulk:
    return solver.bulk


def _steady(solver: Jet, edge: Jet | None) -> Jet:
    if solver.value.model.initial_variance is not None:
        return solver.rearranged(lambda _: None)
    bulk, own = _bulk(solver), solver.value
    if not bulk.value.is_simple:  # then its state is not found from the edge
        edge = bulk.rearranged(lambda _: None)
    return _steady_origin(bulk, _threshold(bulk) if edge is None else edge, own.steady_panels)


@partial(compiled, static_argnums=2)
def _steady_origin(bulk: Jet, edge: Jet, panels: int) -> Jet:
    return push(partial(steady_origin, panels=panels), bulk, edge)


@compiled
def _first_state(solver: Jet, steady: Jet) -> State:
    return _strong(first_state(solver, steady))


@compiled
def _begin(saveat: Jet, event: Event, state: State) -> tuple[Status, Watch, Jet, Array]:
    status = Status.first(invalid=~saveat.value.valid()).then(state.status)
    record = push(lambda saveat, history: saveat.blank(history), saveat, state.past)
    watch = Watch(jnp.array(False), jnp.zeros(()), jnp.zeros(()), jnp.array(False))
    return _strong(
        (status, watch, record, _unfinished(event, altered(state, status=status), watch))
    )


def _strong(tree: Any) -> Any:
    """A weak type that the first scan made strong would have it compiled twice."""
    return jax.tree.map(lambda leaf: lax.convert_element_type(leaf, leaf.dtype), tree)


@compiled
def _widen(solver: Jet, progress: Progress) -> Progress:
    own, state = solver.value, progress.state
    past = push(lambda past: past.widened(own.panels + 1, own.model.rule), state.past)
    guess = state.guess._replace(correlation=jnp.zeros((own.nodes, past.value.row.size)))
    state = altered(state, past=past, merging=0 * state.merging, guess=guess, status=Status.first())
    return progress._replace(state=state, running=~progress.watch.decided)


def _unfinished(event: Event, state: State, watch: Watch) -> Array:
    return state.status.ok & ~watch.decided & (state.time < event.horizon)


@partial(compiled, static_argnums=(5, 6))
def _scan(
    solver: Jet, event: Event, state: State, watch: Watch, budget: Any, length: int, rows: bool
) -> tuple[State, Watch, Array, Jet]:
    """Up to `budget` blocks. Also returns whether more are needed, and the stack of pieces."""
    own, event = lax.stop_gradient((solver.value, event))

    def advance(carry: tuple[State, Watch]) -> tuple[tuple[State, Watch], Any]:
        state, watch = carry
        until = jnp.where(watch.decided, 0, event.horizon)
        tightening = event.tightening(state.history.output, own.tolerance)
        state, piece = step(solver, state, until, tightening)
        watch = event.update(
            watch, lax.stop_gradient(piece.value), state.peaks.variance, own.tolerance
        )
        piece = piece if rows else piece.rearranged(Piece.without_rows)
        return (state, watch), (piece.value, piece.slopes)

    def running(carry: tuple[State, Watch], index: Array) -> Array:
        return _unfinished(event, *carry) & (index < budget)

    (state, watch), stacks = scan_while(running, advance, (state, watch), length, solver.reversible)
    state = altered(state, status=_verdict(own, state, _unfinished(event, state, watch)))
    slopes = jax.tree.map(lambda stack: stack.swapaxes(0, 1), stacks[1])
    pieces = altered(solver, value=stacks[0], slopes=slopes)
    return state, watch, _unfinished(event, state, watch), pieces


def _verdict(solver: TwoTimeSolver, state: State, unfinished: Array) -> Status:
    """The status after a scan, with a check of the kernel at the largest variance so far."""
    phi, variance, status = solver.phi, state.peaks.variance, state.status

    def is_unresolved(mean: Array | None) -> Array:
        wrong = phi.kernel_error(variance, mean) > 0.1 * solver.tolerance
        return wrong | is_rough(phi, variance, mean)

    if (means := state.peaks.means) is None:
        unresolved = is_unresolved(None)
    else:
        unresolved = jnp.any(jax.vmap(is_unresolved)(jnp.linspace(-means[0], means[1], 5)))
    explained = (status == "invalid") | (status == "diverged") | (status == "bistable")
    if not phi.sigmoidal:  # activity on its way to diverging outgrows any series first
        explained |= unfinished & ~phi.saturates()
    spent = unfinished & (state.work[0] + state.work[1] >= MAX_STEPS)
    status = Status.first(activation_unresolved=unresolved & ~explained).then(status)
    return status.then(Status.first(too_many_steps=spent))


@stage
def _collect(saveat: SaveAt, record: Any, pieces: Piece, watch: Watch) -> Any:
    return saveat.collect(record, pieces, watch)


def _round(
    problem: Problem, progress: Progress, length: int, budget: int = SCAN_LENGTH, rows: bool = False
) -> Progress:
    (solver, saveat, event), (state, watch, record, _) = problem, progress
    options = np.int32(budget), length, rows or saveat.value.rows
    state, watch, running, pieces = _scan(solver, event, state, watch, *options)
    return Progress(state, watch, _collect(saveat, record, pieces, watch), running)


@compiled
def _on_device(problem: Problem, progress: Progress) -> Progress:
    loop = nested if problem.solver.reversible else pooled
    return loop(lambda _, progress: progress.running, _round, problem, progress)


def _on_host(problem: Problem, progress: Progress) -> Progress:
    solver, size = problem.solver, sum(leaf.size for leaf in jax.tree.leaves(progress.state.past))
    # Small rows cost little to stack, and then a two-time grid needs no compilation of its own.
    rows = solver.used is None and solver.value.panels <= CAPACITIES[0]
    budget = int(np.clip(NUMBERS_PER_SCAN / size, 1, SCAN_LENGTH))
    if (progress := _round(problem, progress, SCAN_LENGTH, budget, rows)).running:
        horizon = float(problem.event.horizon)
        with progress_bar(np.ceil(horizon), "time", None) as bar:
            while progress.running:
                began = time.perf_counter()
                progress = _round(problem, progress, SCAN_LENGTH, budget, rows)
                bar.update(int(np.asarray(progress.state.history.edges)[-1]) - bar.n)
                budget = int(
                    np.clip(budget * PAUSE / (time.perf_counter() - began), 1, SCAN_LENGTH)
                )
    return progress
