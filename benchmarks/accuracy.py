"""Errors at default settings over the promised range, and those of the approximations."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import rnn_dmft as rd

from .measure import Settings, error, table, tight_solve, tightly

MODELS = 200


def random_errors(seed: int) -> list[float]:
    random = np.random.default_rng([2027, seed])
    gains = random.uniform(0, 4), random.uniform(1, 2), 1 + 10 ** random.uniform(-2.5, -0.5)
    target = random.choice([random.uniform(-5, 5), 10 ** random.uniform(-2, 0.5)])
    start, rate = random.choice([None, 10 ** random.uniform(-4, 1)]), 10 ** random.uniform(-3, 1.7)
    model = rd.Model(random.choice(gains), rate, target, initial_variance=start)
    duration = 10 ** random.uniform(0.5, 3.7)
    ts = np.sort(np.append(random.uniform(0, duration, 24), np.geomspace(0.01, duration, 24)))
    exact, plain, full = (
        tight_solve(model, ts, two_time=True),
        rd.solve(model, ts),
        rd.solve(model, ts, True),
    )
    errors = [error(getattr(plain, name), getattr(exact, name)) for name in ("output", "variance")]
    errors += [
        error(getattr(full, name), getattr(exact, name)) for name in ("correlation", "covariance")
    ]
    critical_time = partial(rd.critical_time, model, t_max=2e4)
    time, exact_time = critical_time(), tightly(critical_time)
    return [*errors, 0 if time == exact_time else error(time, exact_time)]


def approximation_rows() -> Iterator[list[Any]]:
    for rate in 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4:
        row = [rate]
        for gain in 1.1, 1.3, 1.6:
            model = rd.Model(gain, rate)
            exact = rd.critical_time(model)
            early = [
                1 - t / exact
                for t in (rd.critical_time(model, method="quasi_static"), rd.incubation_time(model))
            ]
            row.append(f"{exact:.4g}; {early[0]:.1%}; {early[1]:.0%}")
        yield row


def run(settings: Settings) -> None:
    errors = np.array([random_errors(seed) for seed in range(MODELS)])
    names = "output", "variance", "correlation", "covariance", "t_c"
    rows = zip(names, np.median(errors, axis=0), errors.max(axis=0), strict=True)
    table(f"Errors of {MODELS} random models", ["Quantity", "Median", "Largest"], rows)
    title = "Exact t_c; how early the quasi-static one is; how early the incubation time is"
    table(title, ["Rate", "Gain 1.1", "Gain 1.3", "Gain 1.6"], approximation_rows())
