"""Roots and fixed points whose derivatives come from the implicit function theorem."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .arrays import epsilon, tiny

Point = TypeVar("Point")


def implicit(function: Callable[[Array], Array], root: Array) -> Array:
    """Give a known root of an elementwise `function` its derivatives, of every order."""

    def divide(linear: Callable[[Array], Array], right: Array) -> Array:
        slope = linear(jnp.ones_like(right))
        return right / jnp.where(slope == 0, jnp.inf, slope)

    return lax.custom_root(function, lax.stop_gradient(root), lambda _, known: known, divide)


def bracketed_root(
    function: Callable[[Array], Array], low: Array, high: Array, start: Array | None = None
) -> Array:
    """Where an elementwise `function` rises through zero between `low` and `high`.

    Newton's method, with bisection whenever a step would leave the bracket.
    """

    def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        point, low, high, _, count = state
        value, slope = lax.stop_gradient(jax.jvp(function, (point,), (jnp.ones_like(point),)))
        low, high = jnp.where(value < 0, point, low), jnp.where(value < 0, high, point)
        newton = jnp.where(value == 0, point, point - value / slope)
        inside = (newton >= low) & (newton <= high)
        new = jnp.where(inside, newton, (low + high) / 2)
        # Newton's error is the square of its step; bisection's is the step itself.
        enough = jnp.where(inside, epsilon() ** 0.6, 4 * epsilon()) * jnp.abs(new)
        return new, low, high, jnp.any(jnp.abs(new - point) > enough), count + 1

    start = (low + high) / 2 if start is None else start
    state = lax.stop_gradient((start, low, high, jnp.array(True), jnp.array(0)))
    root = lax.while_loop(lambda state: state[3] & (state[4] < 60), improve, state)[0]
    return implicit(function, root)


def iterate(
    step: Callable[[Point], tuple[Point, Array]],
    guess: Point,
    scale: Array | None,
    tolerance: Array | float,
    noise: Array | float,
    limit: Array | int,
) -> tuple[Point, Array, Array]:
    """Repeat `step`, which returns a better point and its change, until little change remains.

    Changes are measured by their root mean square over `scale`, or over that of the first
    change. One below `noise` may be rounding, so there the iteration also ends once they stop
    shrinking. Returns the point, whether it converged, and the number of iterations.
    """
    floor = 1e-10 * tiny()  # well above the numbers that are flushed to zero

    def improve(state: tuple[Point, Array]) -> tuple[Point, Array]:
        last, _, count, unit = state[1]
        point, change = step(state[0])
        if scale is None:
            unit = jnp.where(count == 0, 1 / (jnp.mean(jnp.abs(change)) + floor), unit)
        size = jnp.sqrt(jnp.mean((change * unit) ** 2))
        # A step can shrink by luck, so the rate is never trusted to be very fast.
        remaining = size * jnp.clip(2 * size / last, 0.2, 4)
        done = (remaining <= tolerance) | ((size <= noise) & (size > 0.7 * last))
        return point, jnp.stack([size, done, count + 1, unit])

    def unfinished(state: tuple[Point, Array]) -> Array:
        size, done, count, _ = state[1]
        return (done == 0) & (count < limit) & (size < 1e6)

    start = jnp.array([1e3, 0, 0, 1 if scale is None else 1 / (scale + floor)], float)
    point, (_, done, count, _) = lax.while_loop(unfinished, improve, (guess, start))
    return point, done > 0, count


class LinearSolver(NamedTuple):
    """How to iterate on a linearised equation.

    Attributes:
        correct: a linear module that takes a residual to a change that nearly cancels it.
        tolerance, noise: as in `iterate`.
        active: where this is false the solution is zero.
    """

    correct: Callable[[Array], Array]
    tolerance: Array
    noise: Array
    active: Array

    def solve(
        self, linear: Callable[[Array], Array], right: Array, transposed: bool = False
    ) -> Array:
        def improve(state: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
            solution, left_over = state
            if transposed:  # `linear_transpose` fails on a scan in jax 0.7
                (change,) = jax.vjp(self.correct, jnp.zeros_like(right))[1](left_over)
            else:
                change = self.correct(left_over)
            effect = linear(change)
            # Of the two, only the one that is shaped like the point has a uniform scale.
            return (solution - change, left_over + effect), effect if transposed else change

        start, limit = (jnp.zeros_like(right), right), jnp.where(self.active, 100, 0)
        (solution, _), done, _ = iterate(improve, start, None, self.tolerance, self.noise, limit)
        return jnp.where(self.active, jnp.where(done, solution, jnp.nan), 0)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def implicit_solution(
    residual: Callable[[Any, Array], Array], problem: Any, point: Array, solver: LinearSolver
) -> Array:
    """Give a known zero of `residual(problem, ·)` its derivatives in `problem`.

    Reverse mode runs the transposed iteration, so no iterate is stored.
    """
    return point


@implicit_solution.defjvp
def _implicit_jvp(residual: Callable, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    problem, _, solver = primals
    point = implicit_solution(residual, *primals)
    right = jax.jvp(lambda problem: -residual(problem, point), (problem,), tangents[:1])[1]
    linear = jax.linearize(partial(residual, problem), point)[1]
    transposed = partial(solver.solve, transposed=True)
    return point, lax.custom_linear_solve(linear, right, solver.solve, transposed)
