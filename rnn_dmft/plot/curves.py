"""One run of learning: the output, and the two-time correlation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..checks import FINITE, as_numbers
from ..model.targets.base import Target
from ..network.runs import Runs
from ..theory.quasi_static import QuasiStatic
from ..theory.times import transition
from ..theory.two_time.solve import Solution
from . import style


def learning_curve(
    solution: Solution | QuasiStatic | Runs | None = None,
    runs: Runs | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The predicted output, over the median and middle 80% of `runs`, with ŷ_c and t_c marked.

    Either may be given alone.
    """
    if isinstance(solution, Runs) and not isinstance(runs, Runs):
        solution, runs = runs, solution
    if solution is not None or runs is None:
        _require_result("solution", solution, Solution, QuasiStatic)
    if runs is not None:
        _require_result("runs", runs, Runs)
    result: Any = runs if solution is None else solution
    ax, model, ts = style.axes(ax), result.model, np.asarray(result.ts)
    fine = np.linspace(ts[0], ts[-1], 2001)
    targets = np.asarray(model.signal.at(fine))
    ax.plot(
        fine, targets, color="0.6", linewidth=1, label=["target", *["_"] * (targets.shape[1] - 1)]
    )
    if runs is not None:
        _draw_runs(ax, runs)
    if solution is not None:
        _draw_theory(ax, solution)
    if not isinstance(model.target, Target):
        _mark_transition(ax, result)
    if model.learning_stop is not None and model.learning_stop < ts[-1]:
        ax.axvspan(model.learning_stop, ts[-1], color="0.93", zorder=0, label="learning off")
    ax.set(xlabel=style.label("time"), ylabel=style.label("output"))
    notes = [
        f"{n} {name.replace('_', ' ')}" for name, n in (runs.counts if runs else {}).items() if n
    ]
    ax.set_title("\n".join(filter(None, [model.start, ", ".join(notes)])), fontsize="medium")
    ax.margins(x=0)
    style.legend_on_top(ax)
    return ax


def _require_result(name: str, result: Any, *kinds: type) -> None:
    style.require(name, result, *kinds)
    if result.ts.ndim > 1:
        raise ValueError(
            f"{name} is a batch from vmap; take one with jax.tree.map(lambda x: x[0], {name})"
        )
    result.status.check()


def _draw_theory(ax: Axes, solution: Any) -> None:
    ts = np.asarray(solution.ts)
    outputs = np.reshape(solution.output, (len(ts), -1))
    name = "quasi-static theory" if isinstance(solution, QuasiStatic) else "theory"
    for index, output in enumerate(outputs.T):
        colour = style.PALETTE[2 * index % 6 + index // 3 % 2]
        ax.plot(
            ts, output, color=colour, label=name if outputs.shape[1] == 1 else f"output {index + 1}"
        )
    if outputs.shape[1] > 1 and not isinstance(solution.model.target, Target):
        ax.plot(ts, np.linalg.norm(outputs, axis=1), color="black", label=r"$|\hat y|$")


def _draw_runs(ax: Axes, runs: Runs) -> None:
    values = np.reshape(runs.output, (runs.trials, len(runs.ts), -1))
    # Aligned trials run out at the ends, and a band of the last few would mislead.
    present = np.isfinite(values[..., 0]).sum(axis=0)
    shown = present >= max(present.max() / 2, 1)
    if not shown.any():
        raise ValueError("no trial has a value to draw; none of them crossed the critical feedback")
    low, median, high = np.nanquantile(values[:, shown], [0.1, 0.5, 0.9], axis=0)
    ts, text = np.asarray(runs.ts)[shown], "networks" if runs.shifts is None else "aligned networks"
    for index in range(values.shape[-1]):
        band = ax.fill_between(
            ts, low[:, index], high[:, index], color=style.ORANGE, alpha=0.3, lw=0
        )
        band.set_label("_" if index else "10–90% of them")
        ax.plot(ts, median[:, index], color=style.ORANGE, label="_" if index else text)


def _mark_transition(ax: Axes, solution: Any) -> None:
    method = "quasi_static" if isinstance(solution, QuasiStatic) else "two_time"
    found = transition(solution.model, solution.ts[-1], method, throw=False)
    if 0 < found.feedback < np.inf:
        target = solution.model.constant_target("the critical feedback")
        level = -found.feedback if target.size == 1 and target.sum() < 0 else found.feedback
        text = rf"$\hat y_c$ = {found.feedback:.4g}"
        ax.axhline(float(level), color=style.GREY, linestyle="--", linewidth=1, label=text)
    if 0 < found.time < np.inf:
        text = f"$t_c$ = {found.time:.4g}"
        ax.axvline(
            float(found.time), ymax=0.8, color=style.GREY, linestyle=":", linewidth=1.2, label=text
        )


def _correlation(result: Any) -> tuple[np.ndarray, np.ndarray]:
    _require_result("result", result, Solution, QuasiStatic, Runs)
    if result.correlation is None:
        raise ValueError("this result holds no C(t, s); compute it with two_time=True")
    values = np.asarray(result.correlation)
    return np.asarray(result.ts), values.mean(axis=0) if isinstance(result, Runs) else values


def correlation_map(result: Any, ax: Axes | None = None) -> Axes:
    """C(t, s) of a solution, or its mean over simulated trials."""
    (ts, values), ax = _correlation(result), style.axes(ax)
    size = np.abs(values).max()
    colours: dict[str, Any] = {"cmap": "viridis"}
    if values.min() < -0.2 * size:
        colours = {"cmap": "RdBu_r", "vmin": -size, "vmax": size}
    mesh = ax.pcolormesh(ts, ts, values, shading="nearest", rasterized=True, **colours)
    ax.figure.colorbar(mesh, ax=ax, label="correlation $C(t, s)$")
    ax.set(xlabel="time $s$", ylabel=style.label("time"), aspect="equal")
    ax.set_title(result.model.start, fontsize="medium")
    return ax


def correlation_slices(
    result: Any,
    times: Sequence[float] | None = None,
    max_lag: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """C(t, t - lag) against the lag, at the samples nearest to `times`."""
    (ts, values), ax = _correlation(result), style.axes(ax)
    times = np.linspace(ts[0], ts[-1], 6)[1:].tolist() if times is None else times
    wanted = as_numbers("times", times, FINITE, (0, 1))
    rows = np.unique(np.abs(ts[:, None] - wanted).argmin(axis=0))
    max_lag = max_lag or (ts[-1] - ts[0]) / 5
    for row, colour in zip(rows, style.sequence(len(rows)), strict=True):
        first = max(np.searchsorted(ts, ts[row] - max_lag) - 1, 0)
        lags = ts[row] - ts[first : row + 1]
        ax.plot(lags, values[row, first : row + 1], color=colour, label=f"$t$ = {ts[row]:.4g}")
    ax.set(xlabel=r"lag $\tau$", ylabel=r"correlation $C(t, t - \tau)$", xlim=(0, max_lag))
    ax.set_title(result.model.start, fontsize="medium")
    style.legend_on_top(ax)
    return ax
