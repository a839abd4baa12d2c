"""The figures that the command line draws."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import rnn_dmft as rd

from ..plot import style


def _panels(count: int) -> tuple[Figure, Any]:
    figure = Figure(figsize=(5.2 * count, 4), layout="constrained")
    return figure, figure.subplots(1, count)


def overview(model: rd.Model) -> Figure:
    """The learning curve beside C(t, s)."""
    solution = rd.solve(model, np.linspace(0, 400, 256), two_time=True)
    figure, (left, right) = _panels(2)
    rd.plot.learning_curve(solution, ax=left)
    rd.plot.correlation_map(solution, ax=right)
    return figure


def argument(model: rd.Model, size: int, trials: int, seed: int) -> Iterator[tuple[str, Figure]]:
    """Learning ends chaos; why it does; when it does; and that networks agree."""
    yield "1-transition", overview(model)

    ts = np.linspace(0, 400, 256)
    solution = rd.solve(model, ts, two_time=True)
    figure, (left, right) = _panels(2)
    rd.plot.correlation_slices(solution, ax=left)
    rd.plot.potential(model, ax=right)
    yield "2-plateau-and-potential", figure

    figure, (left, right) = _panels(2)
    rd.plot.phase_diagram(model, ax=left)
    outputs = np.linspace(0, 2 * rd.critical_feedback(model), 81)
    right.axhline(0, color=style.GREY, linewidth=1)
    right.plot(outputs, [rd.stationary(model, y).lyapunov for y in outputs], color=style.BLUE)
    right.axvline(outputs[40], color=style.GREY, linestyle="--", linewidth=1, label=r"$\hat y_c$")
    right.set(xlabel=style.label("output"), ylabel=style.label("lyapunov"))
    style.legend(right)
    yield "3-phases", figure

    figure, (left, right) = _panels(2)
    slow, long = model.replace(learning_rate=1e-3), np.linspace(0, 9000, 256)
    approximate = rd.quasi_static(slow, long).output
    left.plot(long, approximate, color=style.ORANGE, label="quasi-static")
    rd.plot.learning_curve(rd.solve(slow, long), ax=left)
    left.set_title(rf"$\alpha$ = 0.001, {model.start}", fontsize="medium")
    rd.plot.critical_times(model, ax=right)
    yield "4-slow-learning", figure

    for number, (rate, duration) in enumerate([(0.1, 80), (0.01, 600)], start=5):
        fast, ts = model.replace(learning_rate=rate), np.linspace(0, duration, 256)
        runs = rd.simulate(fast, ts, size=size, trials=trials, key=jax.random.key(seed))
        figure, panels = _panels(2)
        for ax, shown in zip(panels, (runs, runs.aligned()), strict=True):
            rd.plot.learning_curve(rd.solve(fast, ts), shown, ax=ax)
            ax.set_title(rf"$\alpha$ = {rate}, $N$ = {size}, {ax.get_title()}", fontsize="medium")
        yield f"{number}-networks-rate-{rate}", figure
