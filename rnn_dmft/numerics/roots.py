"""Roots whose derivatives come from the implicit function theorem."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from .arrays import epsilon


def implicit(function: Callable[[Array], Array], root: Array) -> Array:
    """Give a known root of an elementwise `function` its derivatives, of every order."""

    def divide(linear: Callable[[Array], Array], right: Array) -> Array:
        slope = linear(jnp.ones_like(right))
        return right / jnp.where(slope == 0, jnp.inf, slope)

    return lax.custom_root(function, lax.stop_gradient(root), lambda _, known: known, divide)


def bracketed_root(
    function: Callable[[Array], Array],
    low: Array,
    high: Array,
    start: Array | None = None,
    scale: Array | float = 0.0,
) -> Array:
    """Where an elementwise `function` rises through zero between `low` and `high`.

    Newton's method, with bisection whenever a step would leave the bracket or undo the last. The
    error is relative to the root's size plus `scale`.
    """

    def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        point, low, high, _, count, last = state
        value, slope = lax.stop_gradient(jax.jvp(function, (point,), (jnp.ones_like(point),)))
        low, high = jnp.where(value < 0, point, low), jnp.where(value < 0, high, point)
        newton = jnp.where(value == 0, point, point - value / slope)
        size = jnp.abs(newton) + scale
        bounces = ((point - newton) * last > last**2 / 2) & (jnp.abs(last) > 1e-3 * size)
        inside = (newton >= low) & (newton <= high) & ~bounces
        new = jnp.where(inside, newton, (low + high) / 2)
        # Newton's error is the square of its step; bisection's is the step itself.
        enough = jnp.where(inside, epsilon() ** 0.6, 4 * epsilon()) * (jnp.abs(new) + scale)
        return new, low, high, jnp.any(jnp.abs(new - point) > enough), count + 1, new - point

    start = (low + high) / 2 if start is None else start
    scale = lax.stop_gradient(scale)
    state = lax.stop_gradient((start, low, high, jnp.array(True), jnp.array(0), 0 * start))
    root = lax.while_loop(lambda state: state[3] & (state[4] < 60), improve, state)[0]
    return implicit(function, root)


def interpolated_root(
    function: Callable[[Array], Array], low: Array, high: Array, scale: float = 0.0
) -> Array:
    """Where a scalar `function` rises through zero, or the end that it would have to pass.

    Chandrupatla's method: inverse quadratic interpolation where that is safe, and bisection
    elsewhere. It needs no derivative and gives none. NaN counts as positive.
    """

    def best(points: Array, values: Array) -> Array:
        return points[jnp.argmin(jnp.nan_to_num(jnp.abs(values[:2]), nan=jnp.inf))]

    def improve(state: tuple) -> tuple:
        points, values, point, _, count = state
        value = function(point)
        # The newest point, the bracket's other end, and the point that was dropped.
        same = (value < 0) == (values[0] < 0)
        (a, b, c), (fa, fb, fc) = points, values = [
            jnp.stack([new, *jnp.where(same, old[1::-1], old[:2])])
            for new, old in ((point, points), (value, values))
        ]
        place, height = (a - b) / (c - b), (fa - fb) / (fc - fb)
        fraction = fa / (fb - fc) * (fc / (fb - fa) - (c - a) / (b - a) * fb / (fc - fa))
        fraction = jnp.where((height**2 < place) & ((1 - height) ** 2 < 1 - place), fraction, 0.5)
        least = 2 * epsilon() * jnp.maximum((jnp.abs(best(points, values)) + scale) / abs(b - a), 1)
        point = jnp.where(count == 0, high, a + jnp.clip(fraction, least, 1 - least) * (b - a))
        return points, values, point, (least < 0.5) & (value != 0), count + 1

    # The ends are the first two points tried, so the function is compiled once.
    start = jnp.stack([low, high, high]), jnp.array([-jnp.inf, jnp.inf, jnp.inf]), low, True, 0
    return best(*lax.while_loop(lambda state: state[3] & (state[4] < 100), improve, start)[:2])
