"""When the readout learns."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from ...checks import NON_NEGATIVE, as_array
from ..targets.base import Target
from ..targets.piecewise import Table
from ..targets.signal import as_signal
from .base import Term, value_at


class LearningStop(Term):
    """The readout is frozen from `time` on."""

    time: Array

    @property
    def name(self) -> str:
        return "learning_stop"

    @property
    def is_static(self) -> bool:
        return True

    def pace(self, time: Array) -> Array:
        return jnp.where(time < self.time, 1.0, 0.0)

    def next_break(self, time: Array, horizon: Array) -> Array:
        return jnp.where((time < self.time) & (self.time <= horizon), self.time, jnp.inf)


class Schedule(Term):
    """Learning goes at the pace k(t), and pauses where that is 0."""

    signal: Array | Target

    @property
    def name(self) -> str:
        return "schedule"

    @property
    def is_static(self) -> bool:
        return True

    def pace(self, time: Array) -> Array:
        return value_at(self.signal, time)


def as_schedule(value: Any) -> Array | Target:
    """A signal of one channel. A table is checked here, and a function as it is met."""
    schedule = as_signal("schedule", value)
    if schedule.shape != ():
        raise ValueError(
            f"schedule must be one number at each time, got shape {schedule.shape}; "
            "episodes are rd.Steps(ts, values)"
        )
    if isinstance(schedule, Table) or not isinstance(schedule, Target):
        as_array("schedule", getattr(schedule, "values", schedule), NON_NEGATIVE, None)
    return schedule
