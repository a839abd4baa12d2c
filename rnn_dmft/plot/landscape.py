"""The transition in theory: the potential, the phases, and the time that it takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from ..checks import FINITE, NON_NEGATIVE, POSITIVE, as_numbers
from ..model.model import Model, as_model, in_working_precision
from ..theory.bulk import Bulk
from ..theory.census import survey
from ..theory.critical import critical_feedback, critical_gain
from ..theory.quasi_static import incubation_time
from ..theory.resolution import Resolution, default_tolerance
from ..theory.stationary import stationary
from ..theory.times import critical_time
from . import style


def potential(model: Model, outputs: Sequence[float] | None = None, ax: Axes | None = None) -> Axes:
    """V(Δ) as the output grows. The orbit runs from the dot, at Δ₀, to the ring, at the plateau."""
    level, ax = float(critical_feedback(as_model(model))), style.axes(ax)
    if outputs is None:
        if not 0 < level < np.inf:
            raise ValueError(f"this model's critical feedback is {level}; pass outputs=")
        outputs = [level * fraction for fraction in (0, 0.15, 0.3, 0.6, 1)]
    outputs = list(as_numbers("outputs", outputs, FINITE, (1,)))
    for output, colour in zip(outputs, style.sequence(len(outputs)), strict=True):
        state = stationary(model, output)
        covariances = np.append(np.linspace(0, state.variance, 200), state.plateau)
        heights = np.asarray(state.potential(covariances))
        # Heights are from the top of the orbit, or the wells would vanish beside the offsets.
        heights = heights - heights[-2]
        text = rf"$\hat y$ = {output:.3g}" + (r" = $\hat y_c$" if output == level else "")
        ax.plot(covariances[:-1], heights[:-1], color=colour, label=text)
        ax.plot(covariances[-1], heights[-1], "o", color=colour, markerfacecolor="white", zorder=3)
        ax.plot(covariances[-2], 0, "o", color=colour, markersize=4, zorder=4)
    rest = stationary(model, min(outputs))
    if rest.chaotic:
        well, top = rest.potential(np.array([rest.well, rest.variance]))
        ax.set_ylim(1.9 * (well - top), 0.2 * (top - well))
    ax.set(xlabel=r"covariance $\Delta$", ylabel=r"potential $V(\Delta) - V(\Delta_0)$")
    ax.ticklabel_format(axis="y", scilimits=(-2, 3), useMathText=True)
    style.legend(ax, loc="lower right")
    return ax


def phase_diagram(model: Model, gains: Any = None, ax: Axes | None = None) -> Axes:
    """Chaos and fixed points in the plane of gain and output, with the model's path up it.

    Where the activity diverges, or several states coexist, that is marked too.
    """
    gain, ax = float(as_model(model).gain), style.axes(ax)
    size = float(np.linalg.norm(model.constant_target("phase_diagram")))
    if gains is None:
        ends = [gain, *(critical_gain(model.replace(target=y), throw=False) for y in (0, size))]
        ends = np.array(ends)[np.isfinite(ends)]
        gains = np.linspace(0.8 * ends.min(), 1.15 * ends.max(), 200 if model.phi.sigmoidal else 80)
    gains = np.sort(as_numbers("gains", gains, NON_NEGATIVE, (1,)))
    models = [model.replace(gain=value) for value in gains]
    levels = np.array([critical_feedback(each, throw=False) for each in models])
    if np.isnan(levels).all():
        critical_feedback(models[0])  # raises the reason
    top = 1.25 * size or np.max(levels[np.isfinite(levels)], initial=0) or 1
    outputs = np.linspace(0, top, 400)
    counts, chaotic = np.ones((len(outputs), len(gains))), outputs[:, None] < levels
    if not model.phi.sigmoidal:  # then feedback can also start chaos, or take the state away
        resolution = Resolution(default_tolerance())
        bulks = [Bulk.of(in_working_precision(each), resolution) for each in models]
        fields = bulks[0].with_held((model.feedback_scale * outputs) ** 2)
        counts, chaotic = np.transpose([survey(bulk, fields) for bulk in bulks], (1, 2, 0))
    for text, colour, alpha, inside in (
        ("chaotic", style.ORANGE, 0.3, (counts == 1) & (chaotic == 1)),
        (
            "fixed point" if model.noise is None else "not chaotic",
            style.SKY,
            0.2,
            (counts == 1) & (chaotic == 0),
        ),
        ("several states", style.PURPLE, 0.4, counts > 1),
        ("diverging", style.GREY, 0.3, counts == 0),
    ):
        if inside.any():
            cells = np.ma.masked_array(inside, ~inside)
            ax.pcolormesh(
                gains, outputs, cells, cmap=ListedColormap([colour]), alpha=alpha, rasterized=True
            )
            ax.fill([], [], color=colour, alpha=alpha, linewidth=0, label=text)
    ax.plot(gains, levels, color=style.BLUE, label=r"$\hat y_c$")
    ax.plot([gain, gain], [0, size], color=style.GREY, marker="^", markevery=[1], label="learning")
    ax.set(xlabel=style.label("gain"), ylabel=r"output $|\hat y|$", ylim=(0, top))
    ax.margins(x=0)
    style.legend(ax, loc="upper left")
    return ax


def critical_times(model: Model, rates: Any = None, ax: Axes | None = None) -> Axes:
    """t_c against α, with the quasi-static approximation and both limiting laws."""
    model, ax = as_model(model), style.axes(ax)
    rates = np.geomspace(3e-4, 1, 15) if rates is None else rates
    rates = np.sort(as_numbers("rates", rates, POSITIVE, (1,)))
    models = [model.replace(learning_rate=rate) for rate in rates]
    exact = np.array([critical_time(each) for each in models])
    if not np.all((exact > 0) & (exact < np.inf)):
        raise ValueError(f"this model's critical time is {exact[0]}, so there is nothing to draw")
    slow = np.array([critical_time(each, method="quasi_static") for each in models])
    ax.loglog(rates, exact, "o-", color=style.BLUE, markersize=4, label="two-time theory")
    ax.loglog(rates, slow, color=style.ORANGE, label="quasi-static")
    incubation = incubation_time(models[0], throw=False) * (rates[0] / rates) ** 2
    if np.all(np.isfinite(incubation)):
        ax.loglog(rates, incubation, "--", color=style.GREY, label=r"incubation, $1/\alpha^2$")
    ax.loglog(
        rates, exact[-1] * rates[-1] / rates, ":", color=style.GREY, label=r"fast, $1/\alpha$"
    )
    ax.set(xlabel=style.label("learning_rate"), ylabel=style.label("critical_time"))
    ax.set_ylim(exact.min() / 2, exact.max() * 2)
    ax.set_title(model.start, fontsize="medium")
    style.legend(ax)
    return ax
