"""How many history panels a solve gets. The number is an array shape, so it is chosen outside."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from ...model.model import Model
from ...model.targets.base import Target
from ...numerics.arrays import altered
from ..driver import attempt
from .solver import MOST_PANELS, State, TwoTimeSolver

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

    def run_with(solver: TwoTimeSolver) -> Any:
        # The start is all in the state. Without it, both starts share one compilation.
        started = altered(solver, model=altered(solver.model, initial_variance=None))
        return core(started, solver.init())

    def enlarged(solver: TwoTimeSolver, model: Model, factor: float) -> TwoTimeSolver:
        # Powers of two keep the number of compilations small.
        panels = min(2 ** math.ceil(math.log2(factor * solver.panels)), MOST_PANELS)
        return TwoTimeSolver(model, tolerance, panels, two_time)

    def run(model: Model) -> Result:
        solver = TwoTimeSolver(model, tolerance, history, two_time)
        if history is not None:
            return run_with(solver)
        if isinstance(model.target, Target) and (features := model.target.features(duration)):
            solver = enlarged(solver, model, 1 + features / 15)
        result = run_with(solver)
        while solver.panels < MOST_PANELS and result.status.failed_with("history_full"):
            solver = enlarged(solver, model, 2)
            result = run_with(solver)
        return result

    return attempt(run, model, throw)
