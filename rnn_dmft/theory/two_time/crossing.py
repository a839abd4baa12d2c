"""Run the solver until the output crosses a level."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...model.targets.base import Target
from ...numerics.arrays import is_double, norm, select, tiny
from ...numerics.collocation import interpolation_matrix, lagrange, radau
from ...numerics.loops import march
from ...numerics.roots import bracketed_root
from ...status import Status
from ..driver import finest_tolerance
from .solver import Piece, State, TwoTimeSolver

CELLS = 128  # each block is searched for a crossing in this many parts


class Goal(NamedTuple):
    """A level of |ŷ| to watch for.

    Attributes:
        level: the level.
        horizon: the time at which to stop, whatever has happened.
        deadline: the time after which a crossing no longer counts.
        patience: how long the slowest transient takes.
    """

    level: Array
    horizon: Array
    deadline: Array
    patience: Array


class Crossing(NamedTuple):
    """The latest rise through the level: its block, and a bracket within that block."""

    found: Array
    start: Array
    end: Array
    output: Array
    low: Array


class Watch(NamedTuple):
    state: State
    crossing: Crossing
    decided: Array


class Found(NamedTuple):
    """A time that is `inf` if it never came, with the status of the solve."""

    time: Array
    status: Status


def search(solver: TwoTimeSolver, state: State, goal: Goal, needed: Array, lasting: bool) -> Found:
    """When |ŷ| first reaches the level or, with `lasting`, rises through it for good."""

    def step(problem: Any, watch: Watch) -> tuple[Watch, None]:
        solver, goal = problem
        until = jnp.where(watch.decided, 0, goal.horizon)
        output = norm(watch.state.history.output[:, -1, -1])
        state, piece = solver.step(watch.state, until, _tightening(solver, goal, output))
        crossing = select(
            piece.accepted, _update(watch.crossing, piece, goal, lasting), watch.crossing
        )
        decide = _will_last if lasting else _is_settled
        decided = decide(*lax.stop_gradient((solver, goal, crossing, piece, state.peaks)))
        decided = watch.decided | (piece.accepted & decided) | (state.time >= goal.horizon)
        return Watch(state, crossing, decided), None

    def running(_: Any, watch: Watch) -> Array:
        return watch.state.status.ok & ~watch.decided

    zero = jnp.zeros(())
    output = jnp.zeros((solver.nodes + 1, len(state.history.output)))
    watch = Watch(state, Crossing(jnp.array(False), zero, zero, output, zero), ~needed)
    problem = solver, lax.stop_gradient(goal)
    (state, crossing, decided), _ = march(step, running, lambda *_: None, problem, watch, None)

    level = jnp.where(crossing.found, goal.level, 0)

    def shortfall(position: Array) -> Array:
        return norm(lagrange(radau(solver.nodes).closed, position) @ crossing.output) - level

    position = bracketed_root(shortfall, crossing.low, crossing.low + 1 / CELLS)
    time = crossing.start + (crossing.end - crossing.start) * position
    rise = jax.grad(shortfall)(position) * time / (crossing.end - crossing.start)  # t d|ŷ|/dt
    flat = rise < (3 if is_double() else 10) * solver.tolerance * level
    # An output that only approaches its target can pass it by its own error.
    found = crossing.found & (time <= goal.deadline) & ~(flat & (level >= _target_size(solver)))
    status = solver.verdict(state, decided).then(Status.first(ill_conditioned=found & flat))
    return Found(jnp.where(found, time, jnp.inf), select(needed, status, Status.first()))


def _target_size(solver: TwoTimeSolver) -> Array:
    """|ŷ*|, which the output creeps up to; `inf` for a moving target."""
    target = solver.model.target
    return jnp.array(jnp.inf) if isinstance(target, Target) else norm(jnp.atleast_1d(target))


def _tightening(solver: TwoTimeSolver, goal: Goal, output: Array) -> Array:
    """Close to the target, a time is only as accurate as the distance that remains."""
    target = lax.stop_gradient(_target_size(solver)) + tiny()
    distance = jnp.maximum(jnp.abs(1 - output / target), jnp.abs(1 - goal.level / target))
    finest = jnp.minimum(finest_tolerance() / solver.tolerance, 1)
    return lax.stop_gradient(jnp.clip(30 * distance, finest, 1))


def _update(crossing: Crossing, piece: Piece, goal: Goal, lasting: bool) -> Crossing:
    nodes = radau(len(piece.output) - 1).closed
    grid = np.linspace(0, 1, CELLS + 1)
    above = norm(jnp.dot(interpolation_matrix(nodes, grid), piece.output)) >= goal.level
    # The block before has already judged the instant at which this one starts.
    rises = above[1:] & ~jnp.append(crossing.found, above[1:-1])
    low = (
        jnp.max(jnp.where(rises, grid[:-1], 0))
        if lasting
        else jnp.min(jnp.where(rises, grid[:-1], 1))
    )
    new = Crossing(jnp.array(True), piece.start, piece.end, piece.output, low)
    crossing = select(jnp.any(rises), new, crossing)
    return crossing._replace(found=above[-1]) if lasting else crossing


def _will_last(
    solver: TwoTimeSolver, goal: Goal, crossing: Crossing, piece: Piece, peaks: Array
) -> Array:
    """Whether the output is above the level to stay, or is still below it past the deadline.

    It can fall back while the start's variance dies away, or while fast learning rings. So the
    crossing must outlast those, and then the output must be on its way to the target.
    """
    size, target = norm(piece.output), norm(solver.model.signal.at(piece.end))
    crossed = crossing.start + (crossing.end - crossing.start) * crossing.low
    rising = jnp.all(jnp.diff(size) >= 0) & (piece.variance[-1] >= piece.variance[0])
    arrived = jnp.max(jnp.abs(size - target)) < (target - goal.level) / 4
    safe = (piece.end >= crossed + goal.patience) & (rising | arrived)
    late = (piece.end >= goal.deadline) & (~crossing.found | (crossed > goal.deadline))
    return (crossing.found & safe) | late


def _is_settled(
    solver: TwoTimeSolver, goal: Goal, crossing: Crossing, piece: Piece, peaks: Array
) -> Array:
    """Whether the level has been reached, or is out of reach for ever."""
    model, noise = solver.model, solver.tolerance
    size, target = norm(piece.output), norm(model.signal.at(piece.end))
    # Only an overshoot can pass the target, and none follows once the output has arrived.
    gap = jnp.maximum((goal.level - target) / 2, 10 * noise * target)
    arrived = (goal.level >= target) & (jnp.max(jnp.abs(size - target)) <= gap)
    died = jnp.max(jnp.abs(piece.variance)) <= 1e-10 * peaks[0]
    # Without feedback the output levels off short of the target.
    drift = jnp.ptp(size) * piece.end / (piece.end - piece.start)
    level = (model.feedback_scale == 0) & (drift <= 0.01 * (goal.level - jnp.max(size)))
    return crossing.found | ((piece.end >= goal.patience) & (arrived | died | level))
