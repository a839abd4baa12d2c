"""What the network and the theory need from a target."""

import abc
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ...checks import FINITE
from ...numerics.arrays import epsilon, working_dtype
from ...numerics.breaks import has_switches, next_switch
from ...numerics.programs import Captured
from ...numerics.switches import HiddenSwitch
from ..parameters import Parameterised, parameter

if TYPE_CHECKING:
    from .sum import Sum


class Target(Parameterised):
    """A signal over time, such as the output ŷ*(t) that the readout learns.

    Signals add, subtract and scale, with each other, with numbers and with functions.
    """

    # How many evenly spaced points of each block are compared with its polynomial.
    probes: ClassVar[int] = 0
    __array_ufunc__ = None  # so that NumPy leaves `array * signal` to the signal

    @abc.abstractmethod
    def __call__(self, t: Array) -> Array:
        """The value at one time: a number, or a vector for several outputs."""

    @property
    def shape(self) -> tuple[int, ...]:
        return _start.eval_shape(self).shape

    def at(self, ts: ArrayLike) -> Array:
        """Values at many times, always with a last axis of outputs."""
        ts = jnp.asarray(ts)
        return jax.vmap(self.__call__)(ts.ravel()).reshape(*ts.shape, -1)

    def breaks(self) -> Array:
        """The declared times of kinks and jumps."""
        return jnp.zeros(0)

    def next_break(self, time: ArrayLike, horizon: ArrayLike) -> Array:
        """The first kink or jump in (time, horizon], declared or not, or inf. Steps end there.

        At that time the signal is on its new branch, and one float earlier on its old. NaN means
        that the search cannot decide, and that the breaks must be declared.
        """
        time, horizon = (jnp.asarray(x, working_dtype()) for x in (time, horizon))
        function, breaks = self.branching(), self.breaks()
        if function is None:
            found = earliest(jnp.where(breaks > time, breaks, jnp.inf))
        else:
            # A break that is both declared and found may differ by rounding, and is one break.
            slack = 1 + 4 * epsilon()
            declared = earliest(jnp.where(breaks > time * slack, breaks, jnp.inf))
            limit = jnp.minimum(declared, horizon) * slack
            found = next_switch(function, time, limit, cautious=not self._is_declared())
            found = jnp.where(found == jnp.inf, declared, found)
        return jnp.where(found > horizon, jnp.inf, found)

    def branching(self, name: str = "target") -> Captured | None:
        """The signal as a function whose branches are to be searched for, if it has any."""
        function = self._captured()
        try:
            return function if has_switches(function) else None
        except HiddenSwitch as error:
            if self._is_declared():
                return None
            raise ValueError(
                f"{name} {self!r} may have jumps or kinks that cannot be found, since it uses "
                f"{error}; declare them with rd.Signal(function, kinks=[...]) or a breaks() "
                "method, with [0] if there are none, or tabulate it with rd.Sampled(ts, values)"
            ) from None

    def _captured(self) -> Captured:
        return Captured(self.__call__, jax.ShapeDtypeStruct((), working_dtype()))

    def _is_declared(self) -> bool:
        return self.breaks().size > 0

    def longest_step(self, time_constant: Array) -> Array:
        """A step short enough that no feature can hide inside it."""
        return jnp.array(jnp.inf)

    def features(self, duration: float | None) -> float:
        """Roughly how many stretches of its past need a history panel of their own."""
        return self.breaks().size or (0 if self.branching() is None else 32)

    def _as_sum(self) -> "Sum":
        from .sum import Sum  # which is itself a Target

        return self if isinstance(self, Sum) else Sum((self,), (1.0,))

    def __add__(self, other: Any) -> "Sum":
        return self._as_sum().plus(other, 1)

    def __sub__(self, other: Any) -> "Sum":
        return self._as_sum().plus(other, -1)

    def __rsub__(self, other: Any) -> "Sum":
        return -self + other

    def __mul__(self, factor: Any) -> "Sum":
        return self._as_sum().times(factor)

    def __truediv__(self, divisor: Any) -> "Sum":
        return self._as_sum().times(divisor, inverse=True)

    def __neg__(self) -> "Sum":
        return self * -1

    __radd__, __rmul__ = __add__, __mul__


def earliest(times: Array) -> Array:
    """The first of some times, or inf. `min` would split the derivative of two that coincide."""
    times = jnp.append(times, jnp.inf)
    return times[jnp.argmin(times)]


@jax.jit
def _start(signal: Target) -> Array:
    return signal(jnp.zeros(()))


class Constant(Target):
    """A number or a vector. `Model.target` holds the bare array."""

    value: Array = parameter(FINITE, (0, 1))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    def branching(self, name: str = "target") -> None:
        return None

    def __call__(self, t: Array) -> Array:
        return self.value
