"""Interval arithmetic: bounds on the result of a JAX primitive from bounds on its inputs."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from .programs import evaluate

Bounds = tuple[Any, Any]

# Raising any input of these lowers none of their results.
ORDER_PRESERVING = """
    add add_any broadcast_in_dim clamp concatenate convert_element_type copy cumsum dynamic_slice
    dynamic_update_slice gather max min name pad reduce_max reduce_min reduce_sum reshape rev
    scatter scatter-add select_n slice split squeeze stack stop_gradient tile transpose unstack
"""
RISING = """
    acosh asin asinh atan atanh cbrt erf erf_inv exp exp2 expm1 log log1p logistic sinh sqrt tanh
"""
FALLING = "acos erfc neg rsqrt"
RULES: dict[str, Callable[..., Bounds]] = {}


def bounds(equation: Any, lows: list[Any], highs: list[Any]) -> list[Bounds] | None:
    """Bounds on each result of an equation, or None where no rule is known."""
    name = equation.primitive.name
    if name in ORDER_PRESERVING.split():
        return list(zip(evaluate(equation, lows), evaluate(equation, highs), strict=True))
    if name not in RULES:
        return None

    def function(*inputs: Array) -> Array:
        return evaluate(equation, inputs)[0]

    low, high = RULES[name](function, *zip(lows, highs, strict=True), **equation.params)
    # One NaN means that the function's domain ends in the interval; two, that it lies outside.
    # Finite bounds keep a later 0 × ∞ from looking like that.
    most = jnp.finfo(low.dtype).max
    low, high = (
        jnp.where(jnp.isnan(low) & ~jnp.isnan(high), -most, low),
        jnp.where(jnp.isnan(high) & ~jnp.isnan(low), most, high),
    )
    return [(jnp.clip(low, -most, most), jnp.clip(high, -most, most))]


def _rule(names: str) -> Callable:
    def register(rule: Callable) -> Callable:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


@_rule(RISING)
def _rising(function: Callable, x: Bounds, **_: Any) -> Bounds:
    low, high = function(x[0]), function(x[1])
    return _unless(jnp.isnan(low) & jnp.isnan(high) & _holds_zero(x), (low, high))


@_rule(FALLING)
def _falling(function: Callable, x: Bounds, **_: Any) -> Bounds:
    return _rising(function, x)[::-1]


@_rule("abs cosh square")
def _even(function: Callable, x: Bounds, **_: Any) -> Bounds:
    return function(jnp.clip(0, *x)), function(jnp.maximum(-x[0], x[1]))


@_rule("sub")
def _difference(function: Callable, x: Bounds, y: Bounds, **_: Any) -> Bounds:
    return function(x[0], y[1]), function(x[1], y[0])


@_rule("mul rem")  # a remainder, between its jumps
def corners(function: Callable, x: Bounds, y: Bounds, **_: Any) -> Bounds:
    """For a function that is monotone in each argument."""
    return _extremes(*(function(a, b) for a in x for b in y))


@_rule("div")
def _quotient(function: Callable, x: Bounds, y: Bounds, **_: Any) -> Bounds:
    return _unless(_holds_zero(y), corners(function, x, y))


@_rule("integer_pow")
def _integer_power(function: Callable, x: Bounds, y: int) -> Bounds:
    values = _extremes(function(x[0]), function(jnp.clip(0, *x)), function(x[1]))
    return _unless(_holds_zero(x), values) if y < 0 else values


@_rule("pow")
def _power(function: Callable, x: Bounds, y: Bounds, **_: Any) -> Bounds:
    values = _extremes(*(function(a, b) for a in (*x, jnp.clip(0, *x)) for b in y))
    return _unless(_holds_zero(x) & (y[0] < 0), values)


def _wave(crest: float) -> Callable:
    def rule(function: Callable, x: Bounds, **_: Any) -> Bounds:
        low, high = _extremes(function(x[0]), function(x[1]))
        return (
            jnp.where(_passes(x, crest + jnp.pi, 2 * jnp.pi), -1, low),
            jnp.where(_passes(x, crest, 2 * jnp.pi), 1, high),
        )

    return rule


RULES.update(sin=_wave(jnp.pi / 2), cos=_wave(0))


@_rule("tan")
def _tangent(function: Callable, x: Bounds, **_: Any) -> Bounds:
    return _unless(_passes(x, jnp.pi / 2, jnp.pi), (function(x[0]), function(x[1])))


@_rule("dot_general")
def _contraction(function: Callable, x: Bounds, y: Bounds, **_: Any) -> Bounds:
    (a, da), (b, db) = ((low / 2 + high / 2, high / 2 - low / 2) for low, high in (x, y))
    middle, radius = function(a, b), function(abs(a) + da, db) + function(da, abs(b))
    return middle - radius, middle + radius


def _extremes(*values: Array) -> Bounds:
    return functools.reduce(jnp.fmin, values), functools.reduce(jnp.fmax, values)


def _holds_zero(x: Bounds) -> Array:
    return (x[0] <= 0) & (x[1] >= 0)


def _passes(x: Bounds, phase: float, period: float) -> Array:
    return jnp.floor((x[1] - phase) / period) * period + phase >= x[0]


def _unless(unbounded: Array, values: Bounds) -> Bounds:
    return jnp.where(unbounded, -jnp.inf, values[0]), jnp.where(unbounded, jnp.inf, values[1])
