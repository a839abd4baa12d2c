"""The loop that steps an ensemble with a diffrax solver and its controller.

`diffrax.diffeqsolve` holds host callbacks, which keep a program out of the persistent cache, and
it cannot pause. This loop can stop after any step and go on as if it had not.
"""

import functools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox.internal
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..model.model import RUNAWAY
from ..model.terms.base import Moment
from ..numerics.arrays import clipped, interior, select
from ..numerics.compiling import compiled, is_plain
from ..status import Status
from .ensemble import Ensemble, Observation, Trial
from .noise import BrownianCells, NoiseTerm, cell_length, on_x
from .residuals import ONLY_PAGE, PAGE, Residuals, blank_page, quadrature
from .stepping import Accuracy, longest_step, negative_pace, step_end

MOST_SAVES = 64  # in one step, which bounds its work
PAUSE = 0.25  # seconds between the host's chances to show progress and hear Ctrl-C
STIFF_RUNAWAY = 1e4  # in place of RUNAWAY, once the steps have collapsed


class Problem(NamedTuple):
    """Networks, the times at which to observe them, and how well. Before 0 they do not learn."""

    ensemble: Ensemble
    ts: Array
    accuracy: Accuracy
    noise_key: Array | None
    unbounded: Array


class Progress(NamedTuple):
    """Where an integration stands.

    Attributes:
        length: of the next step.
        jumped: whether the equations jump at `time`.
        speed: each trial's mean square x' at the end of the warm-up.
        scale: the largest mean square that the start, the signals or the noise explain.
        saved: how many rows of `seen` are filled.
        page, written: the residuals of the latest steps, and how many those are.
    """

    trials: Trial
    time: Array
    length: Array
    jumped: Array
    solver_state: Any
    controller_state: Any
    speed: Array
    scale: Array
    saved: Array
    seen: Observation
    status: Status
    page: Any = None
    written: Any = None


def _noise(problem: Problem) -> NoiseTerm | None:
    networks, key = problem.ensemble.networks, problem.noise_key
    if key is None:
        return None
    path = BrownianCells(key, cell_length(networks.model.time_constant), networks.signs.shape)
    return networks.noise_term(path)


def _method(problem: Problem, loop: str) -> tuple[Any, Any, Any]:
    """The term, the solver and the step size controller."""

    def worst_part(error: Any) -> Array:
        # One norm over everything would let a large part, such as P, hide a small one.
        return jnp.sqrt(jnp.max(jnp.array([jnp.mean(x**2) for x in jax.tree.leaves(error)])))

    def field(t: Any, trials: Trial, step: Any) -> Trial:
        learning, inside = step
        return problem.ensemble(jnp.where(learning, clipped(t, inside), 0), trials, learning)

    relative, absolute = lax.stop_gradient(problem.accuracy)
    term, solver = diffrax.ODETerm(field), diffrax.Tsit5(scan_kind=loop)  # pyright: ignore
    if (noise := _noise(problem)) is not None:
        term, solver = diffrax.MultiTerm(term, noise), diffrax.ShARK(scan_kind=loop)  # pyright: ignore
        # ShARK estimates the error of an Euler step, and its own bias is about the square of that.
        relative, absolute = jnp.sqrt(relative), absolute / jnp.sqrt(relative)
    return term, solver, diffrax.PIDController(rtol=relative, atol=absolute, norm=worst_part)


def begin(
    problem: Problem, trials: Trial, start: Array, keep_states: bool, status: Status
) -> Progress:
    ensemble, (term, solver, controller) = problem.ensemble, _method(problem, "lax")
    length = longest_step(ensemble.model) / 2
    span = start, start + length
    arguments = jnp.array(False), span
    seen = jax.eval_shape(lambda: ensemble.observe(trials, keep_states))
    order = solver.error_order(term)
    return Progress(
        trials,
        start,
        length,
        jnp.array(True),
        solver.init(term, *span, trials, arguments),
        controller.init(term, *span, trials, length, arguments, solver.func, order)[1],
        jnp.full(len(trials.state.x), jnp.inf, length.dtype),
        1 + ensemble.activity(trials),
        jnp.zeros((), jnp.int32),
        jax.tree.map(lambda x: jnp.zeros((len(problem.ts), *x.shape), x.dtype), seen),
        status,
    )


def integrate(
    problem: Problem, progress: Progress, report: Callable[[float], Any]
) -> tuple[Progress, tuple[Residuals, ...]]:
    """Step on to the last time or to a failure. A plain call reports the times that it passes."""
    plain, outputs = is_plain(problem, progress), math.prod(problem.ensemble.model.signal.shape)
    noisy, trials = problem.noise_key is not None, len(progress.speed)
    blank = blank_page(PAGE if plain else ONLY_PAGE, noisy, trials, outputs)
    fresh = {"page": blank, "written": np.int32(0)}
    if not plain:
        fresh = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), fresh)
        progress = _advance(problem, progress._replace(**fresh), None)[0]
        return progress, (progress.page,)
    budget, going, pages = 1, True, []
    progress = progress._replace(**jax.device_put(fresh))
    while going:
        if int(progress.written) == len(blank.spans):
            pages.append(progress.page)
            progress = progress._replace(**jax.device_put(fresh))
        began = time.perf_counter()
        progress, going = _advance(problem, progress, np.int32(budget))
        going = bool(going)
        budget = int(np.clip(budget * PAUSE / (time.perf_counter() - began), 1, 8 * budget))
        budget = min(budget, PAGE)
        report(float(progress.time))
    return progress, (*pages, progress.page)


@compiled
def _advance(problem: Problem, progress: Progress, budget: Any) -> tuple[Progress, Array]:
    """Do about `budget` steps' worth of work, and say if more is left. With None, do it all."""
    # Reverse mode needs checkpoints, which take longer to trace.
    kind = "checkpointed" if budget is None else "lax"
    loop = functools.partial(equinox.internal.while_loop, kind=kind, checkpoints=32)

    def going(now: Progress) -> Array:
        return (now.saved < len(problem.ts)) & now.status.ok

    def in_budget(carry: tuple[Progress, Array]) -> Array:
        work = carry[1] + (carry[0].saved - progress.saved) // 4
        room = carry[0].written < len(progress.page.spans)
        return going(carry[0]) & (budget is None or (work < budget) & room)

    def step(carry: tuple[Progress, Array]) -> tuple[Progress, Array]:
        return _step(problem, carry[0], kind, loop), carry[1] + 1

    def buffers(carry: tuple[Progress, Array]) -> list[Any]:
        return [*_rows(carry[0].seen, progress.seen), *carry[0].page]

    final, _ = loop(in_budget, step, (progress, jnp.zeros((), jnp.int32)), buffers=buffers)
    return final, going(final)


def _rows(seen: Observation, like: Observation) -> list[Any]:
    """The arrays that are only written to, which a checkpoint need not copy."""
    return [rows for rows, used in zip(seen, like, strict=True) if used is not None]


def _step(problem: Problem, now: Progress, kind: str, loop: Callable) -> Progress:
    (ensemble, ts, accuracy, *_), start = problem, now.time
    model, (term, solver, controller) = ensemble.model, _method(problem, kind)
    last = len(ts) - 1
    # A first step far longer than the time to learn could overflow.
    allowed = jnp.where(start == 0, 1 / (model.learning_rate + 1e-30), jnp.inf)
    length = lax.stop_gradient(jnp.minimum(now.length, jnp.minimum(allowed, longest_step(model))))
    limit = ts[jnp.minimum(now.saved + MOST_SAVES, last)]
    end, jumps = step_end(model, start, length, limit, accuracy)

    inside = interior(start, end)
    trials, error, dense, solver_state, _ = solver.step(
        term, start, end, now.trials, (start >= 0, inside), now.solver_state, now.jumped
    )
    tried = lax.stop_gradient((jnp.zeros_like(start), end - start, now.trials, trials, None, error))
    kept, since, until, _, controller_state, _ = controller.adapt_step_size(
        *tried, solver.error_order(term), now.controller_state
    )
    # A step that was cut short says nothing against a longer one, and NaN says only "shorter".
    proposed = jnp.where(kept, jnp.fmax(until - since, length), jnp.fmax(until, 0.2 * tried[1]))

    between = solver.interpolation_cls(t0=start, t1=end, **dense)
    noise = _noise(problem)

    def at(time: Array) -> Trial:
        if noise is None:
            return between.evaluate(time)
        # The straight line between the ends lacks the Brownian bridge, and so some variance.
        since_start = functools.partial(noise.contr, start)
        part, whole = lax.map(since_start, jnp.stack([time, end])).W
        fraction = lax.stop_gradient((time - start) / jnp.where(end > start, end - start, 1))
        bridge = noise.amplitude * (part - fraction * whole)
        return on_x(between.evaluate(time), lambda x: x + bridge)

    def save(carry: tuple[Array, Observation]) -> tuple[Array, Observation]:
        index, seen = carry
        new = ensemble.observe(at(ts[index]), seen.x is not None)
        return index + 1, jax.tree.map(lambda row, rows: rows.at[index].set(row), new, seen)

    def due(carry: tuple[Array, Observation]) -> Array:
        return kept & (carry[0] <= last) & (ts[jnp.minimum(carry[0], last)] <= end)

    saved, seen = loop(
        due, save, (now.saved, now.seen), buffers=lambda carry: _rows(carry[1], now.seen)
    )

    page, written = _write(ensemble, now, between, end, kept & (start >= 0))

    moved = jnp.mean((trials.state.x - now.trials.state.x) ** 2, axis=-1)
    speed = lax.stop_gradient(jnp.where(start < 0, moved / (end - start) ** 2, now.speed))
    trials, reached, jumps, solver_state, speed = select(
        kept,
        (trials, end, jumps, solver_state, speed),
        (now.trials, start, now.jumped, now.solver_state, now.speed),
    )
    stuck = ~kept & ~((proposed > 1e-9 * model.time_constant) & (start + proposed < end))
    # Learning grows stiffer with the activity, so the steps would collapse long before overflow.
    collapsing = problem.unbounded & (proposed < 0.01 * model.time_constant)
    fixed = lax.stop_gradient((ensemble, trials, now.scale, collapsing))
    scale, status = _verdict(*fixed, inside, stuck)
    if model.schedule is not None or model.terms is not None:
        negative = negative_pace(*lax.stop_gradient((model, start, end)))
        failed = kept & (start >= 0) & (negative < jnp.inf)
        status = Status.first(negative_pace=failed).then(status)
        reached = jnp.where(failed, negative, reached)
    state = solver_state, controller_state, speed, scale
    return Progress(trials, reached, proposed, jumps, *state, saved, seen, status, page, written)


def _write(
    ensemble: Ensemble, now: Progress, between: Any, end: Array, wanted: Array
) -> tuple[Residuals, Array]:
    """Add a step's residuals to the page, if they are wanted and there is room."""
    start, (steps, nodes) = now.time, now.page.values.shape[:2]
    times = start + (end - start) * quadrature(nodes)[0]
    values = jax.vmap(ensemble.residuals)(
        clipped(times, interior(start, end)), jax.vmap(between.evaluate)(times)
    )
    wanted &= now.written < steps
    row, new = jnp.where(wanted, now.written, steps), (jnp.stack([start, end]), values)
    parts = (old.at[row].set(x, mode="drop") for old, x in zip(now.page, new, strict=True))
    return Residuals(*parts), now.written + wanted


def _verdict(
    ensemble: Ensemble,
    trials: Trial,
    scale: Array,
    collapsing: Array,
    times: tuple[Array, Array],
    stuck: Array,
) -> tuple[Array, Status]:
    """The new scale of the activity, and why the integration cannot go on, if it cannot."""
    model = ensemble.model
    signals, target = model.signals.at(jnp.stack(times)), model.signal.at(times[0])
    drive = jnp.sum(model.field(Moment(times[0], target, target)) ** 2)
    drive = drive + model.bias_at(times[0]) ** 2 if model.has_mean else drive
    scale = jnp.fmax(scale, drive if model.noise is None else drive + model.noise)
    most = jnp.where(collapsing, STIFF_RUNAWAY, RUNAWAY)
    return scale, Status.first(
        hidden_jumps=jnp.isnan(times[1]),
        signal_not_finite=stuck & ~jnp.all(jnp.isfinite(signals)),
        diverged=~model.activation.saturates() & (ensemble.activity(trials) > most * scale),
        step_too_small=stuck,
    )
