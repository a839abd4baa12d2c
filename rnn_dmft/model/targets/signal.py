"""A signal given as a function of time, and the conversion of whatever stands for a signal."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from ...checks import FINITE, POSITIVE, as_array
from ...numerics.programs import Captured
from ..functions import Traced
from ..parameters import is_unchanged, original, parameter
from .base import Constant, Target

MOST_CHANNELS = 64  # a longer vector is far more likely a time series


class Signal(Target):
    """Any JAX function of time. `Model` wraps a plain function in this class.

    Jumps and kinks are found from the function's own comparisons, however close together.

    Args:
        function: takes one time to a number or a vector.
        kinks: times at which it has a kink or a jump. They are needed only if those cannot be
            found, as inside a callback.
        resolution: the width of its narrowest smooth pulse. The function is looked at this often:
            by default every fiftieth of the time constant, and at least every 0.1.
    """

    function: Traced
    kinks: Array = parameter(FINITE, (1,))
    resolution: Array | None = parameter(POSITIVE)
    probes: ClassVar[int] = 1024

    def __init__(self, function: Callable, kinks: Any = (), resolution: Any = None) -> None:
        self.function = function if isinstance(function, Traced) else _traced("function", function)
        self._convert(kinks=kinks)
        self.resolution = None
        if resolution is not None:
            self._convert(resolution=resolution)

    def __call__(self, t: Array) -> Array:
        return self.function(t)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.function.shape

    def breaks(self) -> Array:
        return self.kinks

    def _captured(self) -> Captured:
        return super()._captured() if self.function.source.outdated else self.function.captured

    def _is_declared(self) -> bool:
        return super()._is_declared() or self.resolution is not None

    def longest_step(self, time_constant: Array) -> Array:
        default = jnp.minimum(time_constant / 50, 0.1)
        return self.probes * (default if self.resolution is None else self.resolution)

    def features(self, duration: float | None) -> float:
        return 32 + 4 * len(self.kinks)


def _traced(name: str, function: Callable) -> Traced:
    traced = Traced(name, function, ", or tabulate it with rd.Sampled(ts, values)")
    if len(traced.shape) > 1:
        raise ValueError(f"{name} must return a number or a vector, got shape {traced.shape}")
    return traced


def as_signal(name: str, value: Any) -> Array | Target:
    """A number or a vector as an array, and a function or a `Target` as a `Target`."""
    if isinstance(value, type):
        raise TypeError(f"{name} is the class {value.__name__}; call it to get an instance")
    if isinstance(value, Constant):
        return value.value
    if is_unchanged(name, value) or (isinstance(value, Target) and value is original(name)):
        return value
    if callable(value):
        signal = value if isinstance(value, Target) else Signal(_traced(name, value))
        signal.branching(name)  # refuses jumps that would be missed
        return signal
    array = as_array(name, value, FINITE, None)
    if array.size == 0:
        raise ValueError(f"{name} is empty; give a number, or one for each channel")
    long = array.size > MOST_CHANNELS and array.shape != getattr(original(name), "shape", None)
    if array.ndim > 1 or long:
        wide = "" if array.ndim > 1 else ", and that many constant channels are rd.Constant(values)"
        raise ValueError(
            f"{name} must be a number or a short vector, got shape {np.shape(array)}; "
            f"values over time are rd.Sampled(ts, values){wide}"
        )
    return array
