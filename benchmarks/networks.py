"""An ensemble of 33 networks of 5000 units, against other ways to get one."""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import diffrax
import equinox as eqx
import jax
import numpy as np

import rnn_dmft as rd

from .measure import Settings, case, in_new_process, once, table

SIZE, TRIALS = 5000, 33


def ensemble(size: int) -> Callable[[], Any]:
    return partial(rd.simulate, *case("paper"), size=size, trials=TRIALS, key=jax.random.key(0))


@eqx.filter_jit
def one_network(reservoir: rd.Reservoir, state: rd.NetworkState, ts: Any) -> jax.Array:
    """The solver and tolerance of `simulate`."""
    return diffrax.diffeqsolve(
        diffrax.ODETerm(reservoir),
        diffrax.Tsit5(),
        0,
        ts[-1],
        1.0,
        state,
        saveat=diffrax.SaveAt(ts=ts, fn=lambda t, state, args: reservoir.output(state)),
        stepsize_controller=diffrax.PIDController(1e-4, 1e-4, dtmax=2.0),
    ).ys


def reservoirpy_trial(model: rd.Model, duration: float, step: float = 0.1) -> Callable[[], Any]:
    """The same model from ReservoirPy's nodes: the leak of x, then tanh, then an LMS readout."""
    import scipy.sparse
    from reservoirpy import nodes

    random, count = np.random.default_rng(0), round(duration / step)
    # The coupling acts on tanh x, so it enters with the delayed inputs and W is empty.
    weights = {"W": scipy.sparse.csr_array((SIZE, SIZE)), "Win": np.zeros((SIZE, SIZE + 2))}
    leak = nodes.Reservoir(**weights, lr=step, activation="identity", bias=0.0)
    activity = nodes.Tanh()
    activity.initialize(np.zeros(SIZE))
    readout = nodes.LMS(learning_rate=float(model.learning_rate) * step / SIZE, fit_bias=False)
    network = (leak >> activity >> readout) & (leak << activity) & (leak << readout)
    zeros, targets = np.zeros((count, 1)), np.full((count, 1), float(model.target))
    network.initialize(zeros, targets)
    blocks = {
        activity: random.normal(0, float(model.gain) / SIZE**0.5, (SIZE, SIZE)),
        readout: random.normal(size=(SIZE, 1)),
    }
    delayed = [blocks[parent] for parent, *_ in network.feedback_buffers]
    leak.Win = np.hstack([np.zeros((SIZE, 1)), *delayed])
    leak.state = {"out": random.normal(size=SIZE)}
    return partial(network.partial_fit, zeros, targets)


def run(settings: Settings) -> None:
    model, ts = case("paper")
    small, large = (in_new_process(ensemble, size) for size in (50, SIZE))
    matrix = SIZE**2 * model.gain.dtype.itemsize / 1e6
    header = ["Matrix, MB", "Peak MB at 50 units", "Peak MB", "Difference, matrices"]
    table("Memory", header, [[matrix, small.peak, large.peak, (large.peak - small.peak) / matrix]])

    rd.simulate(model, ts / 1000, size=SIZE, trials=TRIALS, key=jax.random.key(0))
    ours = once(ensemble(SIZE))
    reservoir = rd.Reservoir(model, SIZE, jax.random.key(0))
    single = partial(one_network, reservoir, reservoir.init(jax.random.key(1)))
    once(partial(single, ts / 1000))
    solving = once(partial(single, ts))
    drawing = once(partial(rd.Reservoir, model, SIZE, jax.random.key(2)))
    others = {
        "separate diffrax solves": solving,
        "the same, drawing each matrix": solving + drawing,
    }
    if importlib.util.find_spec("reservoirpy"):
        others["ReservoirPy, step 0.1"] = once(reservoirpy_trial(model, ts[-1]))
    rows = [
        [f"{name}: one trial × {TRIALS}", TRIALS * t, TRIALS * t / ours]
        for name, t in others.items()
    ]
    table("Ensemble", ["Method", "Seconds", "Ratio"], [["rd.simulate", ours, 1.0], *rows])
