"""Whether a traced function of time takes another branch anywhere in an interval.

A switch is an operation with branches: a comparison, a rounding, an `abs` or a `max`. The function
is run with bounds in place of whatever moves with time. While no switch flips, all that is
discrete stays as it was at the start. A switch whose bounds keep to one branch cannot flip, however
narrow a pulse it makes.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .intervals import ORDER_PRESERVING, bounds, corners
from .programs import evaluate, interpret

KINK, JUMP = 1, 2
CALLS = "jit closed_call custom_jvp_call custom_vjp_call remat2 checkpoint"
# These can branch in ways that no rule here follows.
OPAQUE = "atan2 cummax cummin ffi_call io_callback pure_callback scatter-max scatter-min sort while"


class HiddenSwitch(Exception):
    """The function may branch in a way that cannot be followed. Its argument is the operation."""


class Span(NamedTuple):
    """A quantity at the two ends of an interval of time, and bounds on it if any are known."""

    first: Array
    last: Array
    low: Any
    high: Any


class Line(Span):
    """A span that is linear in time while no switch flips, so that its ends bound it exactly."""


def _line(first: Array, last: Array) -> Line:
    return Line(first, last, jnp.minimum(first, last), jnp.maximum(first, last))


class Verdict(NamedTuple):
    """What the switches do in an interval.

    Attributes:
        possible: whether any may flip.
        flip: JUMP or KINK if one does differ between the ends, else 0.
        quantity: what flipped it by passing a level. It gives the derivative of the flip's time.
    """

    possible: Array
    flip: Array
    quantity: Array


def examine(traced: Any, start: Array, end: Array) -> Verdict | None:
    """The verdict on a jaxpr of time over [start, end]; None if it has no switch."""
    watcher = _Watcher(Verdict(jnp.array(False), jnp.zeros((), jnp.int32), jnp.zeros_like(start)))
    watcher.run(traced, Line(start, end, start, end))
    return watcher.verdict if watcher.has_switches else None


class _Watcher:
    """Runs a jaxpr on spans. A value that is no `Span` is constant until a switch flips."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict, self.has_switches, self.unbounded = verdict, False, ""

    def run(self, traced: Any, *arguments: Any) -> list[Any]:
        return interpret(traced, arguments, self._apply)

    def _apply(self, equation: Any, inputs: list[Any]) -> Sequence[Any]:
        name, settings = equation.primitive.name, equation.params
        if not any(isinstance(value, Span) for value in inputs):
            return evaluate(equation, inputs)
        if name in CALLS.split():
            return self.run(settings.get("jaxpr", settings.get("call_jaxpr")), *inputs)
        if name == "call_hi_primitive":  # newer jax keeps such as searchsorted whole
            return self.run(_expanded(equation), *inputs)
        if name in ("cond", "scan"):
            return (self._cond if name == "cond" else self._scan)(equation, inputs)

        spans = [_span(value) for value in inputs]
        discrete = not all(_is_continuous(var.aval) for var in equation.outvars)
        rule = _staircase if name == "convert_element_type" and discrete else RULES.get(name)
        if rule is None and (discrete or name in OPAQUE.split()):
            raise HiddenSwitch(name)
        if rule is not None:
            if rule not in (_equality, _finite) and any(span.low is None for span in spans):
                raise HiddenSwitch(self.unbounded)
            result, seen = rule(lambda *x: evaluate(equation, x)[0], *spans, **settings)
            if seen is not None:
                self._note(*seen)
            if result is not None:
                return [result]
        return self._carry(equation, spans, _is_linear(name, inputs))

    def _carry(self, equation: Any, spans: list[Span], linear: bool) -> list[Span]:
        firsts, lasts, lows, highs = map(list, zip(*spans, strict=True))
        firsts, lasts = evaluate(equation, firsts), evaluate(equation, lasts)
        real = all(var.aval.dtype.kind != "c" for var in equation.outvars)
        if real and linear:
            return list(map(_line, firsts, lasts))
        limits = None
        if all(low is not None for low in lows):
            if not real or (limits := bounds(equation, lows, highs)) is None:
                self.unbounded = equation.primitive.name if real else "complex numbers"
            elif equation.primitive.name == "sub":
                limits = [[jnp.where(_identical(*spans), 0, limit) for limit in limits[0]]]
        limits = limits or [(None, None)] * len(equation.outvars)
        ends = zip(firsts, lasts, limits, strict=True)
        return [Span(first, last, *limit) for first, last, limit in ends]

    def _note(self, kind: int, possible: Array, flipped: Array, quantity: Array) -> None:
        """Keep the first jump, or else the first kink: only a jump's time acts at first order."""
        self.has_switches, old = True, self.verdict
        if flipped.size:
            flip = jnp.where(jnp.any(flipped), kind, 0).astype(old.flip.dtype)
            chosen = jnp.broadcast_to(quantity, flipped.shape).ravel()[jnp.argmax(flipped)]
            self.verdict = Verdict(
                old.possible | jnp.any(possible),
                jnp.maximum(flip, old.flip),
                jnp.where(flip > old.flip, chosen.astype(old.quantity.dtype), old.quantity),
            )

    def _inside(self, traced: Any, verdict: Verdict, *inputs: Any) -> tuple[Verdict, list[Any]]:
        """Run a branch or a loop's body, whose results must all have one layout."""
        self.verdict = verdict
        results = [_uniform(value) for value in self.run(traced, *inputs)]
        if any(isinstance(value, Span) and value.low is None for value in results):
            raise HiddenSwitch(self.unbounded)
        return self.verdict, results

    def _cond(self, equation: Any, inputs: list[Any]) -> list[Any]:
        branches = [partial(self._inside, branch) for branch in equation.params["branches"]]
        self.verdict, results = lax.switch(inputs[0], branches, self.verdict, *inputs[1:])
        return results

    def _scan(self, equation: Any, inputs: list[Any]) -> list[Any]:
        body, length, reverse = (equation.params[name] for name in ("jaxpr", "length", "reverse"))
        if any(isinstance(value, Span) and value.low is None for value in inputs):
            raise HiddenSwitch(self.unbounded)

        def unstacked(outer: Any, inner: Any) -> int:
            return sum(var.aval.ndim == aval.ndim for var, aval in zip(outer, inner, strict=True))

        carried = unstacked(equation.outvars, body.out_avals)
        whole = unstacked(equation.invars, body.in_avals)
        fixed = whole - carried

        def step(carry: Any, slices: list[Any]) -> tuple[Any, list[Any]]:
            verdict, results = self._inside(body, carry[0], *inputs[:fixed], *carry[1], *slices)
            return (verdict, results[:carried]), results[carried:]

        start = self.verdict, [_uniform(value) for value in inputs[fixed:whole]]
        (self.verdict, final), stacked = lax.scan(step, start, inputs[whole:], length, reverse)
        return [*final, *stacked]


def _expanded(equation: Any) -> Any:
    operation = equation.params["_prim"]

    def expand(*inputs: Array) -> Any:
        return operation.expand(*jax.tree.unflatten(operation.in_tree, inputs))

    return jax.make_jaxpr(expand)(*(var.aval for var in equation.invars))


def _is_continuous(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.inexact)


def _span(value: Any) -> Span:
    return value if isinstance(value, Span) else Line(value, value, value, value)


def _uniform(value: Any) -> Any:
    moves = isinstance(value, Span) or _is_continuous(jnp.asarray(value))
    return Span(*_span(value)) if moves else value


def _is_linear(name: str, inputs: list[Any]) -> bool:
    moving = [value for value in inputs if isinstance(value, Span)]
    if not all(isinstance(value, Line) for value in moving):
        return False
    if name in ("mul", "dot_general"):
        return len(moving) == 1
    if name in ("div", "rem"):
        return not isinstance(inputs[1], Span)
    return name in ("abs", "neg", "sub", *ORDER_PRESERVING.split())


# A rule returns the result, or None to leave that to interval arithmetic, and the arguments of
# `_Watcher._note`.
Outcome = tuple[Any, tuple[int, Array, Array, Array] | None]


def _ordering(kind: int, holds: Callable, x: Span, y: Span) -> tuple[int, Array, Array, Array]:
    possible = (holds(x.low, y.high) != holds(x.high, y.low)) & ~_identical(x, y)
    flipped = holds(x.first, y.first) != holds(x.last, y.last)
    if isinstance(x, Line) and isinstance(y, Line):
        possible = flipped
    return kind, possible, flipped, (x.first - y.first) + (x.last - y.last)


def _identical(x: Span, y: Span) -> Array:
    """Bounds alone cannot tell that a quantity is compared with itself, as in max(x, |x|)."""
    ends = (x.first == y.first) & (x.last == y.last) & (x.first != x.last)
    return ends & (x.low == y.low) & (x.high == y.high)


def _comparison(function: Callable, x: Span, y: Span) -> Outcome:
    return function(x.first, y.first), _ordering(JUMP, function, x, y)


def _equality(function: Callable, x: Span, y: Span) -> Outcome:
    """Equality at one instant has no effect, so it counts only if it lasts."""
    return jnp.where(x.first == y.first, function(x.last, y.last), function(x.first, y.first)), None


def _finite(function: Callable, x: Span) -> Outcome:
    return function(x.first) | function(x.last), None


def _staircase(function: Callable, x: Span, **_: Any) -> Outcome:
    first, last, low, high = map(function, x)
    if first.dtype == bool:  # x != 0
        return first | last, None
    return first, (JUMP, low < high, (first < last) | (first > last), x.first + x.last)


def _remainder(function: Callable, x: Span, y: Span) -> Outcome:
    def turns(x: Array, y: Array) -> Array:
        return jnp.round((x - function(x, y)) / y)

    xs, ys = (x.low, x.high), (y.low, y.high)
    fewest, most = corners(turns, xs, ys)
    flipped = abs(turns(x.last, y.last) - turns(x.first, y.first)) > 0
    return None, (JUMP, fewest < most, flipped, x.first / y.first + x.last / y.last)


def _extremum(holds: Callable, _: Callable, x: Span, y: Span) -> Outcome:
    # A tie goes to the moving side, so that a signal which only touches its limit has no kink.
    if x.first is x.last:
        x, y = y, x
    return None, _ordering(KINK, holds, x, y)


def _absolute(function: Callable, x: Span, **_: Any) -> Outcome:
    return _extremum(jnp.greater_equal, function, x, _span(0))


def _clamp(function: Callable, low: Span, x: Span, high: Span) -> Outcome:
    _, below, fell, depth = _ordering(KINK, jnp.greater_equal, x, low)
    _, above, rose, height = _ordering(KINK, jnp.less_equal, x, high)
    return None, (KINK, below | above, fell | rose, jnp.where(fell, depth, height))


def _contest(sign: int, function: Callable, x: Span, axes: Any, **settings: Any) -> Outcome:
    """The largest entry along some axes or, with a sign of -1, the smallest."""

    def entries(values: Array) -> Array:
        values = jnp.moveaxis(sign * values, axes, range(len(axes)))
        return values.reshape(-1, *values.shape[len(axes) :])

    def at(values: Array, index: Array) -> Array:
        return jnp.take_along_axis(values, index[None], 0)[0]

    first, last, low, high = map(entries, (x.first, x.last, *(x.low, x.high)[::sign]))
    winner, successor = jnp.argmax(first, 0), jnp.argmax(last, 0)
    leader = Span(*(at(values, winner) for values in (first, last, low, high)))
    threats = (high > leader.low) & ~_identical(Span(first, last, low, high), leader)
    rivals = lax.broadcasted_iota(winner.dtype, first.shape, 0) != winner
    lead = at(first + last, winner) - at(first + last, successor)
    seen = jnp.any(threats & rivals, 0), winner != successor, lead
    if "index_dtype" in settings:
        return function(x.first), (JUMP, *seen)
    return None, (KINK, *seen)


RULES: dict[str, Callable[..., Outcome]] = {
    **dict.fromkeys(["lt", "le", "gt", "ge", "lt_to", "le_to"], _comparison),
    **dict.fromkeys(["eq", "ne", "eq_to"], _equality),
    **dict.fromkeys(["sign", "floor", "ceil", "round"], _staircase),
    **dict.fromkeys(["argmax", "reduce_max"], partial(_contest, 1)),
    **dict.fromkeys(["argmin", "reduce_min"], partial(_contest, -1)),
    "max": partial(_extremum, jnp.greater_equal),
    "min": partial(_extremum, jnp.less_equal),
    "is_finite": _finite,
    "rem": _remainder,
    "abs": _absolute,
    "clamp": _clamp,
}
