"""Errors of random models with rectified units, a bias and mean coupling."""

from typing import Any

import jax
import numpy as np

import rnn_dmft as rd

from .driven import study
from .measure import Settings

MODELS = 40


def rectified(random: np.random.Generator) -> dict[str, Any]:
    inhibition = 10 ** random.uniform(0, 2.3)
    return {
        "activation": rd.ReLU(),
        "gain": random.uniform(0.5, 2.4),
        "mean_coupling": -inhibition,
        "bias": inhibition * 10 ** random.uniform(-1.5, 0.3),
        "learning_rate": 10 ** random.uniform(-2.5, 1),
        "initial_variance": 10 ** random.uniform(-2, 0.5),
    }


def steady(random: np.random.Generator) -> dict[str, Any]:
    return rectified(random) | {"initial_variance": None}


def noisy(random: np.random.Generator) -> dict[str, Any]:
    return steady(random) | {"noise_variance": 10 ** random.uniform(-4, 0.3)}


def periodic(random: np.random.Generator) -> dict[str, Any]:
    target = rd.Sinusoid(random.uniform(0.3, 2), random.uniform(10, 60))
    return rectified(random) | {"target": target, "learning_rate": 10 ** random.uniform(-1, 1)}


def force(random: np.random.Generator) -> dict[str, Any]:
    changes = {"rule": rd.LeastSquares(), "learning_rate": 10 ** random.uniform(-1, 3)}
    return periodic(random) | changes


def switched(random: np.random.Generator) -> dict[str, Any]:
    bias = rd.Steps(np.sort(random.uniform(0, 40, 2)), random.uniform(-2, 3, 3))
    changes = {"gain": random.uniform(0, 1.8), "mean_coupling": random.uniform(-10, 0.8)}
    return rectified(random) | changes | {"bias": bias}


def smooth(random: np.random.Generator) -> dict[str, Any]:
    activation, gain = [(rd.Tanh(), 3), (jax.nn.softplus, 2), (jax.nn.sigmoid, 8)][
        random.integers(3)
    ]
    coupling = random.choice([random.uniform(-2, 2), -(10 ** random.uniform(0, 2))])
    return rectified(random) | {
        "activation": activation,
        "gain": random.uniform(0, gain),
        "target": random.uniform(-2, 2),
        "mean_coupling": coupling,
        "bias": random.uniform(-0.3, 0.7) * (1 + abs(coupling)),
    }


KINDS = {
    "ReLU, Gaussian start": (rectified, 1000),
    "ReLU, steady start": (steady, 1000),
    "ReLU with noise, steady start": (noisy, 200),
    "ReLU, periodic target": (periodic, 150),
    "the same with least squares": (force, 60),
    "ReLU, a bias that jumps and changes sign": (switched, 80),
    "tanh, softplus or sigmoid": (smooth, 200),
}


def run(settings: Settings) -> None:
    study(KINDS, MODELS)
