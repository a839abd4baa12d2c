"""Errors of random least-squares models with periodic targets, at the rates that FORCE uses."""

import numpy as np

import rnn_dmft as rd

from .measure import Settings, error, table, tightly

MODELS = 40


def random_errors(seed: int) -> list[float]:
    random = np.random.default_rng([2028, seed])
    rate, period, duration = 10 ** random.uniform([0, 1.3, 1.7], [4, 2.3, 2.3])
    model = rd.Model(
        random.uniform(1.1, 1.9),
        rate,
        rd.Sinusoid(random.uniform(0.5, 1.5), period, random.uniform(0, 6)),
        rule=rd.LeastSquares(),
        initial_variance=random.choice([None, 1.0]),
        learning_stop=0.8 * duration,
    )
    ts = np.linspace(0, duration, 101)
    exact = tightly(lambda **_: rd.solve(model, ts, tolerance=1e-8, history=159, throw=False))
    found = rd.solve(model, ts, throw=False)
    return [rate, error(found.output, exact.output), error(found.variance, exact.variance)]


def run(settings: Settings) -> None:
    rates, *errors = np.array([random_errors(seed) for seed in range(MODELS)]).T
    worst, rows = np.max(errors, axis=0), []
    for power in range(4):
        chosen = worst[np.floor(np.log10(rates)) == power]
        solved = chosen[~np.isnan(chosen)]
        figures = (np.median(solved), solved.max()) if solved.size else (np.nan, np.nan)
        rows.append(
            [f"1e{power} to 1e{power + 1}", len(chosen), len(chosen) - len(solved), *figures]
        )
    table("Least squares", ["Rate", "Models", "Refused", "Median error", "Largest"], rows)
