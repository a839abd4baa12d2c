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
]
Method = Literal["two_time", "quasi_static"]


def quantity_function(
    name: Quantity, method: Method, t_max: float | None, level: float | None
) -> Callable[[Any], dict[str, Any]]:
    """A function whose result holds the quantity under its name, and a status if there is one."""
    from ..checks import MOMENT, NON_NEGATIVE, as_scalar
    from ..theory.times import crossing

    if name == "crossing_time" and level is None:
        raise ValueError("crossing_time needs a level, the size of the output to reach")
    if name == "final_output" and t_max is None:
        raise ValueError("final_output needs t_max, the time at which to read the output")
    if method != "two_time" and name != "critical_time":
        raise ValueError(f"the method {method} belongs to critical_time, not to {name}")
    as_scalar("t_max", t_max or 0, MOMENT)
    as_scalar("level", level or 0, NON_NEGATIVE)

    def quantity(model: Any) -> dict[str, Any]:
        match name:
            case "critical_time":
                found = rd.transition(model, t_max, method)
                return {name: found.time, "status": found.status}
            case "crossing_time":
                time, status = crossing(model, level or 0, t_max)
                return {name: time, "status": status}
            case "final_output":
                solution = rd.solve(model, [t_max or 0])
                return {name: solution.output[0], "status": solution.status}
            case "lyapunov":
                state = rd.stationary(model, model.constant_target("lyapunov"))
                return {name: state.lyapunov, "status": state.status}
        return {name: getattr(rd, name)(model)}

    quantity.__name__ = name
    return quantity
