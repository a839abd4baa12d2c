"""How many history panels a solve gets. The number is an array shape, so it is chosen outside."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from ...model.model import Model
from ..driver import attempt
from .solver import MOST_PANELS, TwoTimeSolver

Result = TypeVar("Result")


def with_enough_history(
    core: Callable[[TwoTimeSolver], Result],
    model: Model,
    duration: float | None,
    tolerance: float | None,
    history: int | None,
    two_time: bool,
    throw: bool,
) -> Result:
    """Run `core` with an estimated capacity, and again with more if that is seen to fail."""

    def run(model: Model) -> Result:
        solver = TwoTimeSolver(model, tolerance, history, two_time)
        if history is None and (features := model.signal.features(duration)):
            # Powers of two keep the number of compilations small.
            wanted = solver.panels * (1 + features / 15)
            panels = min(2 ** math.ceil(math.log2(wanted)), MOST_PANELS)
            solver = TwoTimeSolver(model, tolerance, panels, two_time)
        result: Any = core(solver)
        while history is None and solver.panels < MOST_PANELS and result.status.failed_with("history_full"):
            panels = min(2 ** math.ceil(math.log2(2 * solver.panels)), MOST_PANELS)
            solver = TwoTimeSolver(model, tolerance, panels, two_time)
            result = core(solver)
        return result

    return attempt(run, model, throw)
