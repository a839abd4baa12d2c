"""A block's fixed point, and its implicit derivatives."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ...numerics.arrays import epsilon, full_precision, is_double, largest, select, tiny
from ...numerics.iteration import LinearSolver, iterate, root_mean_square
from ...numerics.loops import keep
from . import control
from .block import Block, Point, Readout
from .history import History
from .newton import Newton


class Guess(NamedTuple):
    """What one block suggests for the next.

    Attributes:
        pattern: Δ near the diagonal, less its start.
        correlation: C, whose array the next block writes over.
        error, overlap: the last ŷ* - ŷ, and the rule's overlaps.
    """

    pattern: Array
    correlation: Array
    error: Array
    overlap: Array

    @staticmethod
    def after(block: Block, point: Point, readout: Readout) -> "Guess":
        pattern = point.covariance[:, -2:] - _near_start(block.history)
        return lax.stop_gradient(
            Guess(pattern, point.correlation, readout.error[-1], readout.overlap)
        )


class FixedPoint(NamedTuple):
    """Where the iteration ended, and how to solve for derivatives there.

    `effort` is the number of iterations over the usual number.
    """

    point: Point
    linear: LinearSolver
    converged: Array
    iterations: Array
    effort: Array


def find_fixed_point(
    block: Block, guess: Guess, active: Array, tolerance: Array, peak: Array
) -> FixedPoint:
    """Iterate Δ → C → ŷ → Δ. `peak` is the largest variance so far."""
    past, widths = block.history, block.operator.widths
    weights = jnp.pad(control.damping(past.variance), ((0, 1), (0, 0)), constant_values=1)
    pattern = guess.pattern * jnp.minimum(widths[-1] / jnp.maximum(widths[-2], 1e-30), 1)
    level_row = jnp.concatenate([past.row[:-1], _near_start(past)])
    first = level_row + jnp.pad(pattern, ((0, 0), (len(widths) - 2, 0), (0, 0)))
    level_mean = None if past.mean is None else jnp.full(len(first), past.mean[-1, -1])
    first, level = block.evaluate(first, guess.correlation, level_mean), jnp.ones_like(block.target)
    size = largest(past.row * weights[:-1]) + _stirred(block, first) + tiny()
    size += control.negligible(block.model, peak)
    expected = Readout(past.output * level, guess.error * level, guess.overlap)
    newton, half = (
        block.operator.preconditioned(Newton(block, first, expected, size)),
        len(pattern) // 2,
    )
    weights = weights / size

    # C is loop state, so that XLA computes it once rather than inside each of its uses.
    def improve(point: Point, going: Array) -> tuple[Point, Array]:
        change = jnp.where(going, newton(block.residual(point.covariance, point.correlation)), 0)
        # Errors grow along t, so the middle row and the last stand for all.
        moved = root_mean_square(change[half - 1 :: half] * weights)
        return block.evaluate(point.covariance + change, point.correlation, point.mean), moved

    goal = control.iteration_tolerance(block.model, tolerance)
    noise = 4 * epsilon() * (4 + jnp.minimum(widths[-1], 30))
    noise = noise * control.strictness(block.model) if is_double() else noise
    usual = control.usual_iterations(goal)
    last, converged, count = iterate(improve, first, goal, noise, jnp.where(active, 2.2 * usual, 0))
    # A block that failed is thrown away, but must leave no NaN in the derivatives.
    harmless = Point(level_row, jnp.zeros(()), past.marginals.value[:, -1], level_mean)
    point, converged, count = jax.tree.map(
        keep, (select(converged, last, harmless), converged, count)
    )
    goal = tolerance / (3 * control.strictness(block.model))
    linear = LinearSolver(newton, goal, noise, jnp.where(converged, 100, 0))
    return FixedPoint(point, linear, converged, count, count / usual)


def _stirred(block: Block, point: Point) -> Array | float:
    """Roughly the variance, up to 1, that outside fields give a network at rest in this block."""
    model, width = block.model, block.operator.widths[-1]
    drives = model.input, model.teacher_forcing, model.noise_variance, model.terms, point.mean
    if all(drive is None for drive in drives):
        return 0
    fields, reach = block.fields(jnp.zeros_like(block.target))[:, -1], width / (1 + width)
    noise = 0 if model.noise is None else reach * model.noise
    biased = 0 if point.mean is None else model.gain**2 * point.correlation[-1, -1]
    return jnp.minimum(reach**2 * (largest(fields) ** 2 + biased) + noise, 1)


def _near_start(history: History) -> Array:
    """A constant continuation of Δ on the newest panel and on the square."""
    return jnp.stack([history.row[-1], jnp.full_like(history.row[-1], history.row[-1, -1])])


@jax.custom_jvp
def settled(block: Block, point: Point, solver: LinearSolver) -> Point:
    """The block's known fixed point, with its derivatives in the block."""
    return point


@settled.defjvp
@full_precision
def _settled_jvp(primals: tuple, tangents: tuple) -> tuple[Point, Point]:
    (block, _, solver), moved = primals, tangents[0]
    point = covariance, correlation, marginal, mean = settled(*primals)
    arguments = block.kernel_arguments(covariance, mean)
    partials = [block.phi.partials(*part) for part in arguments]
    mean_of = None
    if block.mean_equation is not None and mean is not None:
        mean_of = block.mean_equation.about(block.operator.diagonal(covariance), mean)

    def follow(block: Block, covariance: Array) -> tuple[list[tuple[Array, ...]], Array | None]:
        """The kernel's arguments, and m, which Δ determines."""
        mean = mean_of and mean_of(block.mean_equation, block.operator.diagonal(covariance))
        return block.kernel_arguments(covariance, mean), mean

    def through(changes: list[tuple[Array, ...]]) -> Array:
        parts = zip(partials, changes, strict=True)
        return jnp.hstack([sum(a * b for a, b in zip(*part, strict=True)) for part in parts])

    in_covariance = jax.linearize(partial(follow, block), covariance)[1]
    direct, shift = jax.jvp(lambda own: follow(own, covariance), (block,), (moved,))[1]
    direct = through(direct)
    if jax.tree.leaves(block.phi):
        direct += jnp.hstack([block.phi.own_change(moved.phi, *part) for part in arguments])
    right = jax.jvp(lambda b, c: -b.residual(covariance, c), (block, correlation), (moved, direct))[
        1
    ]
    linear = jax.linearize(block.residual, covariance, correlation)[1]
    # Reverse mode runs the transposed iteration, so no iterate is stored.
    change = lax.custom_linear_solve(
        lambda change: linear(change, through(in_covariance(change)[0])),
        right,
        solver.solve,
        partial(solver.solve, transposed=True),
    )
    indirect, more = in_covariance(change)
    shift = jax.tree.map(jnp.add, shift, more)
    return point, Point(change, direct + through(indirect), jnp.zeros_like(marginal), shift)
