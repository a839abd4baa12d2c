"""The usual first-order method, as a baseline, and a plot of error against time."""

import time
from functools import partial
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import rnn_dmft as rd
from rnn_dmft.plot import style

from . import yardstick
from .measure import Settings, best_time, case, error, table, tight_solve, unit


def euler(gain: float, rate: float, target: float, duration: float, step: float) -> np.ndarray:
    """ŷ at every step, from variance 1, by Euler rows and a 24 × 24 Gauss-Hermite kernel."""
    count = round(duration / step)
    z, weights = np.polynomial.hermite_e.hermegauss(24)
    weights /= weights.sum()
    row, variance, output = np.ones(1), np.ones(count + 1), np.zeros(count + 1)
    keep = 1 - step
    fading = keep ** np.arange(count + 1)
    for now in range(count + 1):
        shared = row / np.sqrt(variance[now])
        own = np.sqrt(np.maximum(variance[: now + 1] - shared**2, 0))
        earlier = np.tanh(shared[:, None, None] * z[:, None] + own[:, None, None] * z) @ weights
        correlation = earlier @ (weights * np.tanh(np.sqrt(variance[now]) * z))
        output[now] = rate * step * (target - output[:now]) @ correlation[:now]
        if now < count:
            # field[s] is the covariance of the input now with x(s), for s up to the next step.
            source = gain**2 * correlation + output[now] * output[: now + 1]
            field = np.append(0, step * np.convolve(source, fading[: now + 1])[: now + 1])
            row = keep * row + step * field[:-1]
            variance[now + 1] = keep * row[-1] + step * field[-1]
            row = np.append(row, variance[now + 1])
    return output


def run(settings: Settings) -> None:
    model, ts = case("paper")
    exact = tight_solve(model, ts).output
    rows: list[list[Any]] = []
    for step in 1.0, 0.5, 0.2, 0.1, 0.05:
        start = time.perf_counter()
        output = euler(1.3, 0.01, 1.0, 400.0, step)[:: round(4 / step)]
        rows.append(["textbook", f"step {step}", time.perf_counter() - start, error(output, exact)])
    for tolerance in (1e-2, 1e-4, 1e-6, 1e-8)[: 4 if jax.config.jax_enable_x64 else 2]:
        call = partial(rd.solve, model, ts, tolerance=tolerance)
        setting = f"tolerance {tolerance:g}"
        rows.append(["rnn_dmft", setting, best_time(call), error(call().output, exact)])
    nodes, output, _ = yardstick.run(yardstick.CASES["paper"])
    missed = error(np.ravel(output), tight_solve(model, np.ravel(nodes)).output)
    rows.append(["yardstick", "as tuned", unit(), missed])
    table("Error against time", ["Method", "Setting", "Seconds", "Error of the output"], rows)

    figure = Figure(figsize=(5.6, 3.9), layout="constrained")
    ax = figure.subplots()
    for method, colour, marker in zip(
        ("rnn_dmft", "textbook", "yardstick"), style.PALETTE, "osD", strict=False
    ):
        if points := [row[2:] for row in rows if row[0] == method]:
            ax.loglog(*np.transpose(points), marker=marker, color=colour, label=method)
    ax.set(xlabel="warm time, seconds", ylabel="largest error of the output")
    style.legend(ax, loc="lower right", edgecolor="0.8")
    settings.save(figure, "error-against-time.png")
