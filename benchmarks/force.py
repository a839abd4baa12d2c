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
    exact = tightly(lambda **_: rd.solve(model, ts, tolerance=1e-8, throw=False))
    found = rd.solve(model, ts, throw=False)

    def worst(times: np.ndarray) -> float:
        pairs = (found.output, exact.output), (found.variance, exact.variance)
        return np.max([error(ours[times], theirs[times]) for ours, theirs in pairs])

    return [rate, worst(ts <= model.learning_stop), worst(ts > model.learning_stop)]


def run(settings: Settings) -> None:
    errors, rows = np.array([random_errors(seed) for seed in range(MODELS)]), []
    for power in range(4):
        chosen = errors[np.floor(np.log10(errors[:, 0])) == power, 1:]
        solved = chosen[~np.isnan(chosen).any(axis=1)]
        figures = [*solved.max(axis=0), np.median(solved[:, 1])] if solved.size else [np.nan] * 3
        rows.append(
            [f"1e{power} to 1e{power + 1}", len(chosen), len(chosen) - len(solved), *figures]
        )
    header = ["Rate", "Models", "Refused", "Largest in training", "In the free run", "Its median"]
    table("Errors with least squares", header, rows)
