"""The functions of a model that `sweep` and `find` offer by name."""

from collections.abc import Callable
from typing import Any, Literal

import rnn_dmft as rd

Quantity = Literal[
    "critical_time",
    "critical_feedback",
    "critical_gain",
    "crossing_time",
    "final_output",
    "lyapunov",
    "test_error",
]
Method = Literal["two_time", "quasi_static"]


def quantity_function(
    name: Quantity, method: Method, t_max: float | None, level: float | None
) -> Callable[[Any], Any]:
    """A function that gives the quantity, and bears its name."""
    from ..checks import MOMENT, NON_NEGATIVE, as_scalar

    if name == "crossing_time" and level is None:
        raise ValueError("crossing_time needs a level, the size of the output to reach")
    if name == "final_output" and t_max is None:
        raise ValueError("final_output needs t_max, the time at which to read the output")
    if name == "test_error" and t_max is None:
        raise ValueError("test_error needs t_max, the end of the test after the learning stop")
    if method != "two_time" and name != "critical_time":
        raise ValueError(f"the method {method} belongs to critical_time, not to {name}")
    as_scalar("t_max", t_max or 0, MOMENT)
    as_scalar("level", level or 0, NON_NEGATIVE)

    def quantity(model: Any) -> Any:
        match name:
            case "critical_time":
                value = rd.critical_time(model, t_max, method)
            case "crossing_time":
                value = rd.crossing_time(model, level or 0, t_max)
            case "final_output":
                value = rd.solve(model, [t_max or 0]).output[0]
            case "test_error":
                if model.learning_stop is None:
                    raise ValueError("test_error needs a learning_stop, at which the test begins")
                value = rd.solve(model, [t_max or 0]).error(model.learning_stop, t_max)
            case "lyapunov":
                value = rd.stationary(model, model.constant_target("lyapunov")).lyapunov
            case _:
                value = getattr(rd, name)(model)
        return value

    quantity.__name__ = name
    return quantity
