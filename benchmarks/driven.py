"""Errors of random models with moving signals, noise, teacher forcing and schedules."""

from collections import Counter
from collections.abc import Callable, Iterator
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


Kinds = dict[str, tuple[Callable[[np.random.Generator], dict[str, Any]], float]]


def random_case(draw: Callable, longest: float, seed: int) -> tuple[rd.Model, np.ndarray]:
    random = np.random.default_rng([2029, seed])
    fields = {"gain": random.uniform(0, 3.5), "target": random.uniform(-3, 3)} | draw(random)
    return rd.Model(**fields), np.sort(random.uniform(0, longest ** random.uniform(0.6, 1), 40))


def outcome(model: rd.Model, ts: np.ndarray) -> tuple[str, float]:
    """The default solve's status, and its largest error against a tighter one."""
    call = partial(rd.solve, model, ts, throw=False)
    if not (found := call()).ok:
        return found.status.name, np.nan
    exact, names = tightly(lambda **_: call(tolerance=1e-8)), ("output", "variance", "mean")
    errors = [error(getattr(found, name), getattr(exact, name)) for name in names]
    return "success" if exact.ok else "unchecked", np.max(errors)


def rows(kinds: Kinds, models: int) -> Iterator[list[Any]]:
    for kind, (draw, longest) in kinds.items():
        cases = (outcome(*random_case(draw, longest, seed)) for seed in range(models))
        names, errors = zip(*cases, strict=True)
        failed = Counter(name for name in names if name != "success").most_common()
        failed = ", ".join(f"{count} {name}" for name, count in failed) or "none"
        yield [kind, failed, np.nanmedian(errors), np.nanmax(errors)]


def study(kinds: Kinds, models: int) -> None:
    header = ["Kind", "Failed", "Median error", "Largest"]
    table(f"{models} random models of each kind", header, rows(kinds, models))


def run(settings: Settings) -> None:
    study(KINDS, MODELS)
