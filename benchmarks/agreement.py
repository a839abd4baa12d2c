"""How well the theory predicts finite networks, at gain 1.3 from the steady start."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import rnn_dmft as rd

from .measure import Settings, table

SIZES, DURATIONS, TRIALS = (500, 1000, 2000, 5000), {0.1: 80, 0.01: 600}, 33


def rows(rate: float, panels: Any) -> Iterator[list[Any]]:
    model, ts = rd.Model(1.3, rate), np.linspace(0, DURATIONS[rate], 241)
    solution = rd.solve(model, ts)
    for size in SIZES:
        runs = rd.simulate(model, ts, size=size, trials=TRIALS, key=jax.random.key(0))
        row: list[Any] = [size]
        for shown, ax in zip((runs, runs.aligned()), panels, strict=True):
            comparison = rd.compare(solution, shown)
            # Where few aligned trials remain, they are the unusual ones.
            most = comparison.samples["output"] >= comparison.samples["output"].max() / 2
            row.append(np.abs(comparison.mean["output"] - solution.output)[most].max())
            row.append(np.abs(comparison.deviation["output"])[most].max())
            if size == SIZES[-1]:
                rd.plot.learning_curve(solution, shown, ax=ax)
                ax.set_title(
                    rf"$\alpha$ = {rate}, $N$ = {size}, {ax.get_title()}", fontsize="medium"
                )
        low, median, high = runs.quantiles()
        yield [*row, median, high - low, runs.counts["never_crossed"], runs.counts["not_chaotic"]]


def run(settings: Settings) -> None:
    figure = Figure(figsize=(10.4, 7.6), layout="constrained")
    header = ["N", "Raw gap", "in SE", "Aligned gap", "in SE", "Median t_c", "IQR of t_c"]
    for rate, panels in zip(DURATIONS, figure.subplots(2, 2), strict=True):
        title = f"Rate {rate}, theory t_c = {rd.critical_time(rd.Model(1.3, rate)):.4g}"
        table(title, [*header, "Never crossed", "Not chaotic"], rows(rate, panels))
    settings.save(figure, "networks.png")
