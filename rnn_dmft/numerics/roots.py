"""Roots and fixed points whose derivatives come from the implicit function theorem."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .arrays import epsilon, largest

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
    scale: Array,
    tolerance: Array | float,
    noise: Array | float,
    limit: Array | int,
) -> tuple[Point, Array, Array]:
    """Repeat `step`, which returns a better point and its change, until little change remains.

    Changes are measured by their root mean square over `scale`. One below `noise` may be
    rounding, so there the iteration also ends once they stop shrinking. Returns the point,
    whether it converged, and the number of iterations.
    """
    unit = 1 / (scale + 1e4 * jnp.finfo(scale.dtype).tiny)

    def improve(state: tuple[Point, Array]) -> tuple[Point, Array]:
        last, _, count = state[1]
        point, change = step(state[0])
        size = jnp.sqrt(jnp.mean((change * unit) ** 2))
        # A step can shrink by luck, so the rate is never trusted to be very fast.
        remaining = size * jnp.clip(2 * size / last, 0.2, 4)
        done = (remaining <= tolerance) | ((size <= noise) & (size > 0.7 * last))
        return point, jnp.stack([size, done, count + 1])

    def unfinished(state: tuple[Point, Array]) -> Array:
        size, done, count = state[1]
        return (done == 0) & (count < limit) & (size < 1e6)

    start = jnp.array([1e3, 0, 0], scale.dtype)
    point, (_, done, count) = lax.while_loop(unfinished, improve, (guess, start))
    return point, done > 0, count


def implicit_fixed_point(
    step: Callable[[Array], Array], point: Array, tolerance: Array, noise: Array, active: Array
) -> Array:
    """Give a known zero of `step` its derivatives, by iterating the linearised step.

    Forward mode iterates the Jacobian and reverse mode its transpose, so neither stores the
    iterations. Where `active` is false the derivative is zero.
    """

    def solve(linear: Callable[[Array], Array], right: Array) -> Array:
        def improve(point: Array) -> tuple[Array, Array]:
            change = linear(point) - right
            return point + change, change

        limit = jnp.where(active, 200, 0)
        result, converged, _ = iterate(improve, -right, largest(right), tolerance, noise, limit)
        return jnp.where(active, jnp.where(converged, result, jnp.nan), 0)

    def tangent_solve(linear: Callable[[Array], Array], right: Array) -> Array:
        return lax.custom_linear_solve(linear, right, solve, transpose_solve=solve)

    return lax.custom_root(step, point, lambda _, known: known, tangent_solve)
