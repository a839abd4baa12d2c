"""Figures. Each function draws on `ax`, or on a new figure, and returns the axes."""

from .curves import correlation_map, correlation_slices, learning_curve
from .landscape import critical_times, phase_diagram, potential
from .studies import fit_progress, sweep

__all__ = [
    "correlation_map",
    "correlation_slices",
    "critical_times",
    "fit_progress",
    "learning_curve",
    "phase_diagram",
    "potential",
    "sweep",
]
