"""Roots whose derivatives come from the implicit function theorem."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .arrays import epsilon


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


def bisect(is_past: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Where a condition starts to hold, to rounding; or `high`. It has no derivative."""

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        past = is_past(middle)
        return jnp.where(past, ends[0], middle), jnp.where(past, middle, ends[1])

    return lax.fori_loop(0, 5 - int(np.log2(epsilon())), halve, (low, high))[1]
