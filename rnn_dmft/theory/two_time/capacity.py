"""How many history panels a solve gets. The number is an array shape, so it is chosen outside."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from ...model.model import Model
from ...model.targets.base import Target
from ...numerics.arrays import altered, concrete
from ..driver import attempt
from .solver import MOST_PANELS, State, TwoTimeSolver, default_panels

Result = TypeVar("Result")


def with_enough_history(
    core: Callable[[TwoTimeSolver, State], Result],
    model: Model,
    duration: float | None,
    tolerance: float | None,
    history: int | None,
    two_time: bool,
    throw: bool,
) -> Result:
    """Run `core` from t = 0 with an estimated capacity, and again with more if that fails."""

    def run_with(model: Model, panels: int) -> Any:
        solver = TwoTimeSolver(model, tolerance, panels, two_time)
        # The start is all in the state. Without it, both starts share one compilation.
        started = altered(solver, model=altered(solver.model, initial_variance=None))
        return core(started, solver.init())

    def run(model: Model) -> Result:
        if history is not None:
            return run_with(model, history)
        panels = default_panels(tolerance, two_time)
        if isinstance(model.target, Target) and (features := model.target.features(duration)):
            panels = _rounded(panels * (1 + features / 15))
            # The estimate allows for sharp kinks. Those of a finely sampled signal are slight,
            # so fewer panels are tried first, as long as their failure would be seen.
            many = model.target.breaks().size > 128
            for fewer in (count for count in (64, 256, 1024) if many and count < panels):
                result = run_with(model, fewer)
                if concrete(result.status.code) is None:
                    break
                if not result.status.failed_with("history_full"):
                    return result
        result = run_with(model, panels)
        while panels < MOST_PANELS and result.status.failed_with("history_full"):
            panels = _rounded(2 * panels)
            result = run_with(model, panels)
        return result

    return attempt(run, model, throw)


def _rounded(panels: float) -> int:
    """Powers of two keep the number of compilations small."""
    return min(2 ** math.ceil(math.log2(panels)), MOST_PANELS)
