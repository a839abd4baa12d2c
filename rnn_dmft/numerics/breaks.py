"""The next time at which a function takes another branch, to the last bit."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .arrays import epsilon, working_dtype
from .programs import Captured
from .switches import examine

CELLS = 32  # intervals examined at once
MOST_ROUNDS = 4096
FARTHEST = 1e30


def has_switches(function: Captured) -> bool:
    """Whether a function of time has branches. Raises `HiddenSwitch` if it may hide some."""
    time = jax.ShapeDtypeStruct((), working_dtype())
    return _verdict.eval_shape(function, time, time) is not None


@functools.partial(jax.jit, static_argnames="cautious")
def next_switch(function: Captured, time: Array, horizon: Array, cautious: bool) -> Array:
    """The first float in (time, horizon] at which a switch has flipped, or inf.

    Should the bounds be too loose to get that far, a `cautious` search gives the time up to which
    none has or, if that is hardly past `time`, NaN: a solver must then fail rather than crawl.
    """
    time, horizon = lax.stop_gradient((time, horizon))
    # A flip at the very first floats, as of t > 0, is the start of the run.
    time, horizon = jnp.maximum(time, epsilon() ** 2), jnp.minimum(horizon, FARTHEST)
    clear, _, found, _ = _search(lax.stop_gradient(function), time, horizon)
    undecided = cautious & ~found & (clear < horizon)
    stuck = undecided & (clear - time < jnp.minimum((horizon - time) / 8, 1))
    flip = _flip_time(function, jnp.where(found | undecided, clear, jnp.inf))
    return jnp.where(stuck, jnp.nan, flip)


@jax.jit
def _verdict(function: Captured, start: Array, end: Array) -> Any:
    return examine(jax.make_jaxpr(lambda t: function(t))(start), start, end)


class _Search(NamedTuple):
    """Nothing flips up to `clear`. Cells of `width` are examined from there."""

    clear: Array
    width: Array
    found: Array
    rounds: Array


def _search(function: Captured, time: Array, horizon: Array) -> _Search:
    def going(search: _Search) -> Array:
        return ~search.found & (search.clear < horizon) & (search.rounds < MOST_ROUNDS)

    def step(search: _Search) -> _Search:
        clear = search.clear
        width = jnp.maximum(search.width, jnp.nextafter(clear, jnp.inf) - clear)
        edges = jnp.minimum(clear + width * jnp.arange(CELLS + 1), horizon)
        verdicts = jax.vmap(_verdict, (None, 0, 0))(function, edges[:-1], edges[1:])
        divisible = jnp.nextafter(edges[:-1], jnp.inf) < edges[1:]
        doubtful = (verdicts.flip > 0) | (verdicts.possible & divisible)
        first, none = jnp.argmax(doubtful), ~jnp.any(doubtful)
        found = ~none & ~divisible[first]
        # Without a flip in sight, the doubt may be only the slack in the bounds.
        factor = jnp.where(none, 4, jnp.where(verdicts.flip[first] > 0, 1 / CELLS, 1 / 8))
        clear = edges[jnp.where(none, CELLS, first + found)]
        return _Search(clear, width * factor, found, search.rounds + 1)

    start = _Search(time, (horizon - time) * (1.001 / CELLS), jnp.array(False), jnp.array(0))
    return lax.while_loop(going, step, start)


@jax.custom_jvp
def _flip_time(function: Captured, time: Array) -> Array:
    """`time`, moving with the function's numbers as the root of its switching quantity does."""
    return time


@_flip_time.defjvp
def _flip_time_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    time = _flip_time(*primals)
    at = jnp.where(time < jnp.inf, time, 1)
    fixed = lax.stop_gradient(at)
    spacing = fixed - jnp.nextafter(fixed, 0)

    def quantity(function: Captured, end: Array) -> Array:
        return _verdict(function, end - spacing, end).quantity

    function = primals[0]
    rate = jax.jvp(lambda end: quantity(function, end), (at,), (jnp.ones_like(at),))[1]
    change = jax.jvp(lambda function: quantity(function, at), (function,), tangents[:1])[1]
    usable = (time < jnp.inf) & (rate != 0) & jnp.isfinite(rate)
    return time, jnp.where(usable, -change, 0) / jnp.where(usable, rate, 1)
