"""A target given as a function of time."""

from collections.abc import Callable
from typing import Any, ClassVar

from jax import Array

from ...checks import FINITE, POSITIVE
from ..functions import Traced
from ..parameters import parameter
from .base import Target


class Signal(Target):
    """Any JAX function of time. `Model` wraps a plain function in this class.

    Args:
        function: takes one time to a number or a vector.
        kinks: times at which it has a kink or a jump. The solver finds undeclared ones too, at
            more cost, but only declared ones have a derivative in their time.
        resolution: the width of its shortest pulse; by default a fiftieth of the time constant.
            The theory looks at the function at least this often.
    """

    function: Traced
    kinks: Array = parameter(FINITE, (1,))
    resolution: Array | None = parameter(POSITIVE)
    probes: ClassVar[int] = 1024

    def __init__(self, function: Callable, kinks: Any = (), resolution: Any = None) -> None:
        self.function = function if isinstance(function, Traced) else Traced("target", function)
        if len(shape := self.function.shape) > 1:
            raise ValueError(f"target must return a number or a vector, got shape {shape}")
        self._convert(kinks=kinks)
        self.resolution = None
        if resolution is not None:
            self._convert(resolution=resolution)

    def __call__(self, t: Array) -> Array:
        return self.function(t)

    def breaks(self) -> Array:
        return self.kinks

    def longest_step(self, time_constant: Array) -> Array:
        return self.probes * (time_constant / 50 if self.resolution is None else self.resolution)

    def features(self, duration: float | None) -> float:
        return 32 + 4 * len(self.kinks)
