"""Signals that are added and scaled."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ...checks import FINITE, Range, as_array
from ...numerics.arrays import describe
from ..parameters import parameter
from .base import Target, earliest
from .piecewise import Sampled
from .signal import as_signal

DIVISOR = Range("finite and not 0", lambda x: (x != 0) & (abs(x) < np.inf))


class Sum(Target):
    """Σ weights[k] · parts[k](t) + offset, as made by `0.5 * rd.Sinusoid(1, 30) + 1`.

    Its parameters have names such as "parts.0.period", "weights.0" and "offset".
    """

    parts: tuple[Target, ...]
    weights: tuple[Array, ...] = parameter(FINITE, (0, 1))
    offset: Array = parameter(FINITE, (0, 1))

    def __init__(self, parts: Sequence[Any], weights: Sequence[Any], offset: Any = 0.0) -> None:
        signals = [as_signal("a summand", part) for part in parts]
        self.parts = tuple(signal for signal in signals if isinstance(signal, Target))
        if not 0 < len(self.parts) == len(signals) == len(weights):
            raise ValueError(f"a sum needs one weight for each signal, got {parts} and {weights}")
        self.weights = tuple(as_array("a factor", weight, FINITE, (0, 1)) for weight in weights)
        self._convert(offset=offset)
        _common_shape(*self.parts, *self.weights, self.offset)

    def plus(self, other: Any, sign: int) -> "Sum":
        other = as_signal("a summand", other)
        _common_shape(self, other)
        if not isinstance(other, Target):
            return Sum(self.parts, self.weights, self.offset + sign * other)
        other = other * sign
        parts, weights = self.parts + other.parts, self.weights + other.weights
        return Sum(parts, weights, self.offset + other.offset)

    def times(self, factor: Any, inverse: bool = False) -> "Sum":
        if callable(factor):
            raise TypeError(
                f"a signal is scaled by a number or a vector, got {factor!r}; "
                "write a product of signals as a function, lambda t: one(t) * other(t)"
            )
        if inverse:
            factor = 1 / as_array("a divisor", factor, DIVISOR, (0, 1))
        factor = as_array("a factor", factor, FINITE, (0, 1))
        _common_shape(self, factor)
        return Sum(self.parts, [factor * weight for weight in self.weights], factor * self.offset)

    def __call__(self, t: Array) -> Array:
        terms = zip(self.weights, self.parts, strict=True)
        return sum((weight * part(t) for weight, part in terms), self.offset)

    @property
    def shape(self) -> tuple[int, ...]:
        return _common_shape(*self.parts, *self.weights, self.offset)

    @property
    def probes(self) -> int:  # pyright: ignore
        return max(part.probes for part in self.parts)

    def valid(self) -> Array:
        return functools.reduce(jnp.logical_and, (x.valid() for x in self.parts), super().valid())

    def breaks(self) -> Array:
        return jnp.concatenate([part.breaks() for part in self.parts])

    def branching(self, name: str = "target") -> None:
        return None  # each part searches its own

    def next_break(self, time: ArrayLike, horizon: ArrayLike) -> Array:
        # Where a jump falls on a sample, the derivative that matters is that of the jump's time.
        parts = sorted(self.parts, key=lambda part: isinstance(part, Sampled))
        return earliest(jnp.stack([part.next_break(time, horizon) for part in parts]))

    def longest_step(self, time_constant: Array) -> Array:
        return jnp.min(jnp.stack([part.longest_step(time_constant) for part in self.parts]))

    def features(self, duration: float | None) -> float:
        # Breaks add up, but panels that resolve the fastest oscillation resolve the slower ones.
        counts = [(part.features(duration), part.breaks().size > 0) for part in self.parts]
        smooth = max((count for count, broken in counts if not broken), default=0)
        return smooth + sum(count for count, broken in counts if broken)

    def __repr__(self) -> str:
        terms = zip(map(describe, self.weights), self.parts, strict=True)
        shown = [repr(part) if weight == "1" else f"{weight} * {part!r}" for weight, part in terms]
        offset = describe(self.offset)
        return " + ".join(shown if offset in ("0", "-0") else [*shown, offset])


def _common_shape(*items: Any) -> tuple[int, ...]:
    shapes = [item.shape for item in items]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"signals and their factors must have one number of channels, got shapes {shapes}"
        ) from None
