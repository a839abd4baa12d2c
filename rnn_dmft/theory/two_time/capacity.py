"""How many history panels a solve starts with. That is an array shape, so it is chosen outside."""

import dataclasses
import math

import jax
import jax.core
import numpy as np

from ...checks import require_memory
from ...model.model import Model
from ...model.targets.base import Target
from ...numerics.arrays import altered, concrete, working_dtype
from ...numerics.compiling import is_staged
from ...numerics.loops import MAX_STEPS
from ..resolution import CAPACITIES, SQUARE_CAPACITIES, capacities, history_bytes
from .solver import TwoTimeSolver, usual_panels


def sized(solver: TwoTimeSolver, duration: float | None) -> TwoTimeSolver:
    """The solver with a capacity for a run of this duration, unless the user has set one.

    A call whose status will be known starts small, and widens its history if it must. Under
    `jit` or `vmap` there is no second chance, so the estimate allows for the worst.
    """
    model, resolution = solver.model, solver.resolution
    panels = resolution.panels
    known = not is_staged() and all(concrete(leaf) is not None for leaf in _tracers(model))
    if resolution.growing and not known:
        ladder, usual = capacities(model), usual_panels(resolution.accuracy, bool(solver.two_time))
        # A rule with a memory merges far less, as it magnifies what a merge loses.
        wanted = usual * (1 + model.signals.features(duration) / 7)
        wanted = 2 * wanted + 16 if ladder is SQUARE_CAPACITIES else wanted
        panels = min(4 * math.ceil((wanted + 1) / 4) - 1, ladder[-1])
    elif resolution.growing and not model.is_moving:
        panels = usual_panels(resolution.accuracy, False)
    if panels > CAPACITIES[1]:
        what = f"a history of {panels} panels with {model.rule!r}"
        numbers = history_bytes(model, panels) / working_dtype().itemsize
        require_memory(what, numbers, "shorten the run, or pass a smaller history=")
    # With a mean, tanh takes the full series, whose first length ends at a variance near 10.
    extensions = int(not known and model.has_mean and model.activation.sigmoidal)
    resolution = dataclasses.replace(resolution, panels=panels, extensions=extensions)
    return altered(solver, resolution=resolution)


def refuse_impossible(model: Model, duration: float | None) -> None:
    """Refuse at once a run that is sure to pass the limit on blocks, or on panels."""
    if duration is None or not model.is_moving:
        return
    kinks = concrete(model.signals.breaks())
    if kinks is not None and (count := np.sum((kinks > 0) & (kinks < duration))) > MAX_STEPS:
        raise ValueError(
            f"the signals have {count:,} samples or kinks by t = {duration:g}, each of which ends "
            f"a block, and the limit is {MAX_STEPS:,}; sample them less finely, or shorten the run"
        )
    stop = None if model.learning_stop is None else concrete(model.learning_stop)
    driven = stop is None or isinstance(model.input, Target) or isinstance(model.bias, Target)
    learning = duration if driven else min(duration, float(stop))  # pyright: ignore
    swings = model.signals.features(learning) - model.signals.features(0.0)
    if swings > (most := capacities(model)[-1]):
        raise ValueError(
            f"by t = {learning:g} the signals need about {swings:,.0f} history panels (4 a "
            f"period), and the limit with {model.rule!r} is {most}; shorten the run"
        )


def _tracers(model: Model) -> list[jax.core.Tracer]:
    return [leaf for leaf in jax.tree.leaves(model) if isinstance(leaf, jax.core.Tracer)]
