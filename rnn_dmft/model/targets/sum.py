"""Signals that are added and scaled."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array

from ...checks import FINITE, Range, as_array
from ...numerics.arrays import describe
from ..parameters import parameter
from .base import Target
from .composite import Composite
from .signal import as_signal

DIVISOR = Range("finite and not 0", lambda x: (x != 0) & (abs(x) < np.inf))


class Sum(Composite):
    """Σ weights[k] · parts[k](t) + offset, as made by `0.5 * rd.Sinusoid(1, 30) + 1`.

    Its parameters have names such as "parts.0.period", "weights.0" and "offset".
    """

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
