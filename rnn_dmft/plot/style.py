"""Colours and labels that all figures share. No matplotlib setting is changed."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = PALETTE = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
)
GREY, PALE = "0.35", "0.85"

LABELS = {
    "gain": "gain $g$",
    "learning_rate": r"learning rate $\alpha$",
    "target": r"target $\hat y^*$",
    "feedback_scale": r"feedback scale $\sigma$",
    "weight_decay": r"weight decay $\gamma$",
    "input": "input $I$",
    "noise_variance": "noise variance $D$",
    "teacher_forcing": r"teacher forcing $\beta$",
    "bias": "bias $b$",
    "mean_coupling": "mean coupling $J_0$",
    "time": "time $t$",
    "output": r"output $\hat y$",
    "variance": r"variance $\Delta(t, t)$",
    "critical_time": "critical time $t_c$",
    "critical_feedback": r"critical feedback $\hat y_c$",
    "lyapunov": r"Lyapunov exponent $\lambda$",
}


def label(name: object) -> str:
    return LABELS.get(str(name), str(name).replace("_", " ").replace("$", r"\$"))


def require(name: str, value: object, *kinds: type) -> None:
    """Refuse an argument of the wrong kind, whose arrays could be drawn as something else."""
    if not isinstance(value, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"{name} must be of type {wanted}, got {type(value).__name__}")


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        return plt.subplots(figsize=(5.6, 3.9), layout="constrained")[1]
    require("ax", ax, Axes)
    return ax


def sequence(count: int) -> np.ndarray:
    """Colours for ordered curves, from dark to light."""
    return matplotlib.colormaps["viridis"](np.linspace(0, 0.85, count))


def legend(ax: Axes, **options: object) -> None:
    ax.legend(**{"fontsize": "small", "framealpha": 0.85, "edgecolor": "none", **options})


def legend_on_top(ax: Axes) -> None:
    """A legend in a strip of its own above the curves, which may leave no corner free."""
    rows = -(-len(ax.get_legend_handles_labels()[0]) // 3)
    bottom, top = ax.get_ylim()
    ax.set_ylim(bottom, top + (0.04 + 0.11 * rows) * (top - bottom))
    legend(ax, loc="upper center", ncols=3, columnspacing=1.2)
