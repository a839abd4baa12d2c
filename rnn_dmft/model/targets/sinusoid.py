"""A periodic target."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ...checks import FINITE, POSITIVE
from ...numerics.arrays import concrete
from ..parameters import parameter
from .base import Target


class Sinusoid(Target):
    """amplitude · sin(2π t / period + phase). Vectors give several outputs."""

    amplitude: Array = parameter(FINITE, (0, 1))
    period: Array = parameter(POSITIVE, (0, 1))
    phase: Array = parameter(FINITE, (0, 1))

    def __init__(self, amplitude: Any, period: Any, phase: Any = 0.0) -> None:
        self._convert(amplitude=amplitude, period=period, phase=phase)
        sizes = {value.size for value in (self.amplitude, self.period, self.phase) if value.ndim}
        if len(sizes) > 1:
            raise ValueError(f"amplitude, period and phase must have one length, got {sizes}")

    def __call__(self, t: Array) -> Array:
        cycles = t / self.period
        return self.amplitude * jnp.sin(2 * jnp.pi * (cycles - jnp.round(cycles)) + self.phase)

    @property
    def shape(self) -> tuple[int, ...]:
        return max(self.amplitude.shape, self.period.shape, self.phase.shape)

    def branching(self, name: str = "target") -> None:
        return None  # the rounding only takes out whole turns

    def longest_step(self, time_constant: Array) -> Array:
        return jnp.min(self.period)

    def features(self, duration: float | None) -> float:
        period = concrete(self.period)
        return 48 if period is None or duration is None else 4 * duration / np.min(period)
