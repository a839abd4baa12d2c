"""Errors of random models with moving targets, inputs, noise, teacher forcing and schedules."""

from functools import partial
from typing import Any

import numpy as np

import rnn_dmft as rd

from .measure import Settings, error, table, tightly

MODELS = 60


def noisy(random: np.random.Generator) -> dict[str, Any]:
    return {
        "noise_variance": 10 ** random.uniform(-6, 0.5),
        "input": random.choice([0, random.uniform(0, 1.5)]),
        "learning_rate": 10 ** random.uniform(-2.5, 1.5),
    }


def periodic(random: np.random.Generator) -> dict[str, Any]:
    target = rd.Sinusoid(random.uniform(0.3, 3), random.uniform(8, 60))
    return {
        "target": target,
        "learning_rate": 10 ** random.uniform(-1, 1.5),
        "initial_variance": 1.0,
    }


def task(random: np.random.Generator) -> dict[str, Any]:
    return {
        "target": rd.Sinusoid(random.uniform(0.3, 2), random.uniform(10, 60)),
        "input": rd.Sinusoid(random.uniform(0, 2), random.uniform(10, 60)),
        "schedule": rd.Sampled(np.sort(random.uniform(0, 60, 3)), random.uniform(0, 2, 3)),
        "teacher_forcing": random.uniform(0, 1),
        "learning_stop": random.uniform(20, 80),
        "learning_rate": 10 ** random.uniform(-1.5, 1),
        "initial_variance": 10 ** random.uniform(-2, 0.5),
    }


def noisy_force(random: np.random.Generator) -> dict[str, Any]:
    changes = {"noise_variance": 10 ** random.uniform(-4, 0), "rule": rd.LeastSquares()}
    return task(random) | changes | {"learning_rate": 10 ** random.uniform(-1, 3)}


KINDS = {
    "periodic target": (periodic, 80),
    "noise and a constant input, steady start": (noisy, 500),
    "moving input, forcing and schedule": (task, 80),
    "the same with noise and least squares": (noisy_force, 50),
}


def random_errors(kind: str, seed: int) -> list[float]:
    random, (draw, longest) = np.random.default_rng([2029, seed]), KINDS[kind]
    fields = {"gain": random.uniform(0, 3.5), "target": random.uniform(-3, 3)} | draw(random)
    ts = np.sort(random.uniform(0, longest ** random.uniform(0.6, 1), 40))
    call = partial(rd.solve, rd.Model(**fields), ts, throw=False)
    exact, found = tightly(lambda **_: call(tolerance=1e-8)), call()
    return [error(found.output, exact.output), error(found.variance, exact.variance)]


def run(settings: Settings) -> None:
    rows = []
    for kind in KINDS:
        errors = np.array([np.max(random_errors(kind, seed)) for seed in range(MODELS)])
        rows.append([kind, int(np.isnan(errors).sum()), np.nanmedian(errors), np.nanmax(errors)])
    table(
        f"{MODELS} random models of each kind", ["Kind", "Refused", "Median error", "Largest"], rows
    )
