"""A model with a tolerance and a resolution, which steps one block at a time."""

import math

import equinox as eqx
import numpy as np
from jax import Array

from ...checks import Range, as_count, as_scalar
from ...model.activations.base import Activation
from ...model.model import Model, as_model, in_working_precision
from ...numerics.arrays import (
    concrete,
    is_double,
    working_dtype,
)
from ...numerics.compiling import compiled
from ...numerics.jets import Jet
from ..bulk import Bulk
from ..resolution import (
    MOST_PANELS,
    Resolution,
    block_nodes,
    capacities,
    default_tolerance,
    finest_tolerance,
)
from .start import steady_origin
from .state import Piece, State
from .step import first_state, step


class TwoTimeSolver(eqx.Module):
    """The two-time mean-field equations of a model, with error control.

        state = solver.init()
        state, piece = solver.step(state, until=100.0)      # one block

    Args:
        model: the model to solve.
        tolerance: the error allowed, relative to max(1, |value|). By default 1e-6 in float64
            and 1e-4 in float32; 1e-7 in float64 for least squares with a learning stop.
        history: the number of history panels. By default enough for a constant target, or for
            a moving one about ten periods.
        two_time: whether the error of Δ(t, s) is controlled between the nodes too.
    """

    model: Model
    tolerance: Array | np.ndarray
    two_time: Array | np.ndarray
    resolution: Resolution = eqx.field(static=True)

    def __init__(
        self,
        model: Model,
        tolerance: float | None = None,
        history: int | None = None,
        two_time: bool = False,
    ) -> None:
        self.model = in_working_precision(as_model(model))
        if tolerance is None and is_double() and _runs_free(model):
            tolerance = default_tolerance() / 10
        self.tolerance, self.two_time = _as_tolerance(tolerance), np.asarray(bool(two_time))
        # Looser tolerances share the default's compilation.
        accuracy = 1.001 * min(float(self.tolerance), default_tolerance())
        accuracy = 10.0 ** math.floor(math.log10(accuracy))
        panels = usual_panels(accuracy, bool(two_time))
        if model.is_moving:
            panels = next(count for count in capacities(model)[1:] if count >= panels)
        if history is not None:
            panels = as_count("history", history, 4, MOST_PANELS)
        self.resolution = Resolution(accuracy, panels=panels, growing=history is None)

    @property
    def nodes(self) -> int:
        return block_nodes()

    @property
    def panels(self) -> int:
        return self.resolution.panels

    @property
    def phi(self) -> Activation:
        return self.resolution.phi(self.model.phi)

    @property
    def bulk(self) -> Bulk:
        return Bulk.of(self.model, self.resolution)

    @property
    def steady_panels(self) -> int:
        """How many panels hold the time before a steady start."""
        return min(self.panels, usual_panels(self.resolution.accuracy, False))

    @compiled
    def init(self) -> State:
        """The state at t = 0."""
        origin = None
        if self.model.initial_variance is None:
            origin = steady_origin(self.bulk, None, self.steady_panels)
        return first_state(Jet(self), Jet(origin))

    @compiled
    def step(self, state: State, until: Array | float = np.inf) -> tuple[State, Piece]:
        """Try one block, which ends by `until`. A failed or finished state stays as it is."""
        state, piece = step(Jet(self), state, until, 1.0)
        return state, piece.value


def usual_panels(accuracy: float, two_time: bool) -> int:
    """Enough history for a constant target."""
    digits = round(math.log10(default_tolerance() / accuracy))
    return (11 if is_double() else 19) + 4 * digits + 4 * two_time


def _runs_free(model: Model) -> bool:
    """Whether least squares is tested after training, when the phase adds up its errors."""
    return model.learning_stop is not None and model.rule.theory_memory(1) is not None


def _as_tolerance(tolerance: float | None) -> np.ndarray:
    if tolerance is None:
        return np.asarray(default_tolerance(), working_dtype())
    least, advice = finest_tolerance(), "" if is_double() else " in float32 (use float64 for less)"
    allowed = Range(f"from {least:g} to 0.1{advice}", lambda x: (x > 0.999 * least) & (x < 0.1001))
    known = concrete(as_scalar("tolerance", tolerance, allowed))
    if known is None:
        raise TypeError("tolerance must be a plain number, as it sets array shapes")
    return known
