"""How a computation ended. Failure is data until `Status.check` raises it."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax.core
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax import Array

from .numerics.arrays import concrete, describe

# Stored results hold positions in this table, so new entries go at the end.
MESSAGES = {
    "success": "the result is within tolerance",
    "never": "that time never comes",
    "not_by_t_max": "that time does not come by t_max",
    "invalid": "a traced argument is NaN or out of range; call with plain values to see which",
    "history_full": "the past does not fit in the history panels; pass a larger history=",
    "activation_unresolved": (
        "the series for the activation is too short at this variance; pass "
        "rd.Tanh(max_variance=...) or rd.Smooth(function, terms=...) with a larger value, and "
        "check that the function is smooth. No series resolves a kink: use rd.ReLU() or rd.simulate"
    ),
    "step_too_small": (
        "no step is short enough to meet the tolerance, as the target or the learning is too fast "
        "there; loosen tolerance=, or leave float32. A Term must take its jumps from a signal"
    ),
    "too_many_steps": (
        "the step limit was reached; shorten the run, or for slow learning use the "
        "quasi-static method"
    ),
    "needs_t_max": (
        "with weight decay, a learning stop or a moving signal no horizon can be found; pass t_max="
    ),
    "not_converged": "the iteration did not converge; use float64 or a closer starting point",
    "not_covered": "this method does not cover the model; rd.solve and rd.simulate cover more",
    "no_solution": "the function does not take that value in the range searched",
    "jump": "the function jumps over that value",
    "not_finite": "the function gave NaN or failed; call it on that model to see why",
    "too_many_iterations": "the stopping rule was not met; allow more steps, or change their size",
    "bistable": (
        "several stationary states coexist, so there is no single steady state or threshold; "
        "choose a start with initial_variance=, and see where rd.solve or rd.simulate settles"
    ),
    "ill_conditioned": (
        "the output is too flat at that level to time the crossing; move the level away from the "
        "target, or pass a smaller tolerance= in float64"
    ),
    "flat": "the loss does not depend on these parameters at the start; start elsewhere",
    "diverged": (
        "the activity grows without bound; lower the gain, or add inhibition with mean_coupling="
    ),
    "signal_not_finite": "a target, input or schedule is NaN or infinite there; check its function",
    "hidden_jumps": (
        "a function of time switches too often to follow there; declare its jumps with "
        "rd.Signal(function, kinks=[...])"
    ),
    "rounding": (
        "the readout's weights cancel so finely that rounding would exceed the tolerance; use "
        "float64, or loosen tolerance="
    ),
    "negative_pace": "the schedule is negative there; a pace must be at least 0",
    "faint_noise": (
        "the noise that alone stirs this network is too faint to follow; keep noise_variance above "
        "1e-14 in float64 and 1e-9 in float32"
    ),
    "no_onset": (
        "as the gain rises the calm state is lost before it turns chaotic; sweep rd.stationary "
        "over the gain to see where"
    ),
}
NAMES = tuple(MESSAGES)
ANSWERS = 3  # the first entries are answers, the rest failures


class SolverError(RuntimeError):
    """A computation could not give a result that it trusts."""


def code(name: str) -> int:
    if name not in MESSAGES:
        raise ValueError(f"{name!r} is not a status; choose from {', '.join(NAMES)}")
    return NAMES.index(name)


class Status(eqx.Module):
    """A verdict, or a batch of them. Compare it with a name: `status == "never"`.

    Attributes:
        uncovered: what a method refuses, if it does.
    """

    code: Array
    uncovered: str = eqx.field(static=True, default="")

    @staticmethod
    def first(**conditions: Any) -> "Status":
        """The first name whose condition holds, or success."""
        result = jnp.zeros((), jnp.int32)
        for name, condition in reversed(conditions.items()):
            result = jnp.where(condition, code(name), result)
        return Status(result)

    def then(self, later: "Status") -> "Status":
        """This verdict, unless it is plain success."""
        chosen = jnp.where(self.code == 0, later.code, self.code)
        return Status(chosen, self.uncovered or later.uncovered)

    @property
    def ok(self) -> Array:
        return self.code < ANSWERS

    @property
    def name(self) -> Any:
        """A string, or an array of strings for a batch."""
        names = np.array(NAMES)[np.asarray(self.code)]
        return names if names.ndim else str(names)

    @property
    def message(self) -> str:
        text = "; ".join(f"{name}: {MESSAGES[name]}" for name in np.unique(self.name))
        return text.replace("cover the model", f"cover {self.uncovered or 'the model'}")

    def failed_with(self, name: str) -> bool:
        """Whether this is known now to be the named failure."""
        known = concrete(self.code)
        return known is not None and bool(np.any(known == code(name)))

    def check(self, throw: bool = True, time: Array | None = None) -> None:
        """Raise if `throw` and the verdict is known now to be a failure, at `time` if given.

        See also `listening`.
        """
        known = concrete(self.code)
        if (listener := _LISTENER.get()) is not None:
            verdicts, trace = listener
            if known is not None or trace == trace_state():  # other tracers must not escape
                verdicts.append(Verdict(self.code if known is None else known, throw))
        elif throw and known is not None and np.any(known >= ANSWERS):
            usage = np.isin(known, [code("invalid"), code("needs_t_max"), code("not_covered")])
            if usage.any():
                raise ValueError(self.message)
            place = "" if time is None else f"at t = {describe(time)}, "
            raise SolverError(place + self.message)

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return self.code == code(other)
        return self.code == (other.code if isinstance(other, Status) else other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def __int__(self) -> int:
        return int(self.code)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.code, dtype)

    def __repr__(self) -> str:
        return "traced" if concrete(self.code) is None else str(self.name)


class Verdict(NamedTuple):
    """A status code, and whether the caller had asked for a failure to be raised."""

    code: Any
    throw: bool


_LISTENER: contextvars.ContextVar = contextvars.ContextVar("listener", default=None)
# The function moved in jax 0.10.
_HOME = jax.extend.core if hasattr(jax.extend.core, "get_opaque_trace_state") else jax.core
trace_state = _HOME.get_opaque_trace_state  # pyright: ignore


@contextlib.contextmanager
def listening() -> Iterator[list[Verdict]]:
    """Collect the verdicts of the package's functions, which meanwhile give NaN and never raise.

    That is how a study learns the reason for a NaN or an `inf` from inside a user's function.
    """
    verdicts: list[Verdict] = []
    token = _LISTENER.set((verdicts, trace_state()))
    try:
        yield verdicts
    finally:
        _LISTENER.reset(token)
