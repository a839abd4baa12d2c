"""Every feature on a small and a large input."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import rnn_dmft as rd

from .measure import Settings, best_time, table, unit

BASE = rd.Model(1.6, 0.2, 1.2, initial_variance=0.7)
STEADY = rd.Model(1.3)
INHIBITED = rd.Model(1.7, 0.1, activation=rd.ReLU(), bias=1, mean_coupling=-5, initial_variance=0.6)


def solving(duration: float, times: int = 101, two_time: bool = False, **changes: Any) -> Callable:
    return partial(rd.solve, BASE.replace(**changes), np.linspace(0, duration, times), two_time)


def rectified(duration: float, coupling: float, **changes: Any) -> Callable:
    model = INHIBITED.replace(mean_coupling=coupling, bias=-coupling / 5, **changes)
    return partial(rd.solve, model, np.linspace(0, duration, 101))


def table_target(kind: type, count: int, duration: float, extra: int) -> Callable:
    values = 1 + np.sin(np.arange(count + extra) * (2.0 if extra else 0.4))
    return solving(duration, target=kind(np.linspace(0, duration, count + 2)[1:-1], values))


def recorded(count: int) -> Callable:
    ts = 0.1 * np.arange(count)
    return solving(ts[-1], target=rd.Sampled(ts, 1 + np.sin(ts / 20) / 2))


def slow_time(rate: float) -> Callable:
    return partial(rd.critical_time, STEADY.replace(learning_rate=rate), method="quasi_static")


def full_state(gain: float) -> Callable:
    model, lags = rd.Model(gain), np.linspace(0, 50, 101)
    return lambda: rd.stationary(model, 0.1).autocovariance(lags)


def features() -> dict[str, list[Callable]]:
    wave, force, durations = rd.Sinusoid(1.0, 25.0), rd.LeastSquares(), (60, 6000)
    return {
        "critical_feedback: gain 1.3, 4": [
            partial(rd.critical_feedback, rd.Model(g)) for g in (1.3, 4)
        ],
        "critical_gain: target 1, 5": [
            partial(rd.critical_gain, BASE.replace(target=y)) for y in (1, 5)
        ],
        "stationary with exponent and 101 lags: gain 1.3, 4": [full_state(g) for g in (1.3, 4)],
        "quasi-static t_c: rate 1e-2, 1e-6": [slow_time(rate) for rate in (1e-2, 1e-6)],
        "quasi_static: 101, 1001 times": [
            partial(rd.quasi_static, STEADY, np.linspace(0, 400, count)) for count in (101, 1001)
        ],
        "critical_time: rate 0.1, 3e-4": [
            partial(rd.critical_time, STEADY.replace(learning_rate=rate)) for rate in (0.1, 3e-4)
        ],
        "crossing_time: rate 0.1, 1e-3": [
            partial(rd.crossing_time, STEADY.replace(learning_rate=rate), 0.9)
            for rate in (0.1, 1e-3)
        ],
        "find the rate: t_c 50, 5000": [
            partial(rd.find, rd.critical_time, STEADY, "learning_rate", time) for time in (50, 5000)
        ],
        "constant target: duration 60, 6000": [solving(t) for t in durations],
        "two_time: 101, 2001 times": [solving(60, count, True) for count in (101, 2001)],
        "outputs: 2, 32": [solving(60, target=np.linspace(0.1, 0.4, n)) for n in (2, 32)],
        "decay and stop: duration 60, 6000": [
            solving(t, weight_decay=0.01, learning_stop=t / 2) for t in durations
        ],
        "Erf: duration 60, 6000": [solving(t, activation=rd.Erf()) for t in durations],
        "own activation: duration 60, 6000": [solving(t, activation=jnp.arctan) for t in durations],
        "Sinusoid: 2, 50 periods": [solving(25 * n, target=wave) for n in (2, 50)],
        "Sampled: 32, 256 values": [table_target(rd.Sampled, n, 2 * n, 0) for n in (32, 256)],
        "smooth signal, step 0.1: 500, 5000 samples": [recorded(count) for count in (500, 5000)],
        "Steps: 1, 16 jumps": [table_target(rd.Steps, n, 40 * n + 40, 1) for n in (1, 16)],
        "function of time: duration 60, 600": [
            solving(t, target=lambda t: 1 + jnp.sin(t / 20) / 2) for t in (60, 600)
        ],
        "noise, paper case: duration 400, 4000": [
            partial(rd.solve, STEADY.replace(noise_variance=0.05), np.linspace(0, t, 101))
            for t in (400, 4000)
        ],
        "noise 0.125, gain 1.8: duration 60, 400": [
            solving(t, gain=1.8, learning_rate=0.1, noise_variance=0.125) for t in (60, 400)
        ],
        "noisy stationary state: gain 1.3, 4": [
            partial(rd.stationary, rd.Model(g, noise_variance=0.1), 0.1) for g in (1.3, 4)
        ],
        "ReLU, inhibition -5: duration 60, 400": [rectified(t, -5) for t in (60, 400)],
        "ReLU, inhibition -100: duration 60, 400": [rectified(t, -100) for t in (60, 400)],
        "ReLU from the steady start, rate 0.01: duration 60, 400": [
            rectified(t, -5, initial_variance=None, learning_rate=0.01) for t in (60, 400)
        ],
        "ReLU with noise 0.05: duration 60, 400": [
            rectified(t, -5, noise_variance=0.05) for t in (60, 400)
        ],
        "stationary state with a mean: ReLU, softplus": [
            partial(rd.stationary, INHIBITED.replace(activation=phi))
            for phi in (rd.ReLU(), jax.nn.softplus)
        ],
        "tanh with a bias: duration 60, 400": [solving(t, bias=0.4) for t in (60, 400)],
        "periodic input: 2, 20 periods": [solving(25 * n, input=wave) for n in (2, 20)],
        "schedule: 1, 8 episodes": [
            solving(40 * n, schedule=rd.Steps(20.0 * np.arange(1, 2 * n), [1, 0] * n))
            for n in (1, 8)
        ],
        "LeastSquares, sinusoid: 2, 20 periods": [
            solving(25 * n, target=wave, rule=force, learning_rate=2.0) for n in (2, 20)
        ],
    }


def rows(settings: Settings) -> Iterator[list[Any]]:
    for name, calls in features().items():
        times = np.array([best_time(call) for call in calls])
        yield [name, *(1e3 * times), *(times / unit())]


def run(settings: Settings) -> None:
    header = ["Feature: small, large", "Small, ms", "Large, ms", "Small, units", "Large, units"]
    table("Features", header, rows(settings))
