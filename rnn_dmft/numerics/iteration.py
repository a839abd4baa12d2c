"""Large fixed points by preconditioned iteration."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .arrays import tiny
from .loops import any_lane

Point = TypeVar("Point")


def iterate(
    step: Callable[[Point, Array], tuple[Point, Array]],
    guess: Point,
    tolerance: Array | float,
    noise: Array | float,
    limit: Array | int,
) -> tuple[Point, Array, Array]:
    """Repeat `step` until little change remains. Also returns whether it did, and the count.

    `step(point, going)` returns a better point and the size of its change. Unless `going`, it
    must leave the point alone, which is cheaper under `vmap` than a copy. A change below `noise`
    may be rounding, so there the iteration also ends once the changes stop shrinking.
    """

    def improve(state: tuple[Point, Array]) -> tuple[Point, Array]:
        going, last, _, count = state[1]
        point, size = step(state[0], going > 0)
        # A step can shrink by luck, so the rate is never trusted to be very fast.
        remaining = size * jnp.clip(2 * size / last, 0.2, 4)
        done = (remaining <= tolerance) | ((size <= noise) & (size > 0.7 * last))
        progress = jnp.stack([~done & (count + 1 < limit) & (size < 1e6), size, done, count + 1])
        return point, jnp.where(going > 0, progress, state[1])

    start = guess, jnp.array([limit > 0, 1e3, 0, 0], float)
    point, (*_, done, count) = lax.while_loop(lambda s: any_lane(s[1][0] > 0), improve, start)
    return point, done > 0, count


def root_mean_square(values: Array) -> Array:
    return jnp.sqrt(jnp.vdot(values, values) / values.size)


class LinearSolver(NamedTuple):
    """How to iterate on a linearised equation.

    Attributes:
        correct: a linear module that takes a residual to a change that nearly cancels it.
        tolerance, noise, limit: as in `iterate`, relative to the first change. With a limit of 0
            the solution is zero.
    """

    correct: Callable[[Array], Array]
    tolerance: Array
    noise: Array
    limit: Array

    def solve(
        self, linear: Callable[[Array], Array], right: Array, transposed: bool = False
    ) -> Array:
        def improve(state: tuple[Array, ...], going: Array) -> tuple[tuple[Array, ...], Array]:
            solution, left_over, unit = state
            if transposed:
                (change,) = jax.vjp(self.correct, jnp.zeros_like(right))[1](left_over)
            else:
                change = self.correct(left_over)
            change = jnp.where(going, change, 0)
            effect = linear(change)
            # Of the two, only the one that is shaped like the point has a uniform scale.
            measured = effect if transposed else change
            floor = 1e-10 * tiny()  # well above the numbers that are flushed to zero
            unit = jnp.where(unit == 0, 1 / (jnp.mean(jnp.abs(measured)) + floor), unit)
            return (solution - change, left_over + effect, unit), root_mean_square(measured * unit)

        start = jnp.zeros_like(right), right, jnp.zeros(())
        (solution, *_), done, _ = iterate(improve, start, self.tolerance, self.noise, self.limit)
        return jnp.where(done | (self.limit == 0), solution, jnp.nan)
