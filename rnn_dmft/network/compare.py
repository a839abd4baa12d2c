"""How far an ensemble is from the theory, in standard errors."""

import dataclasses
from typing import Any

import numpy as np

from ..results import CURVES, with_means
from .runs import Runs


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """An ensemble beside a solution. Each dictionary is keyed by the name of a quantity.

    Attributes:
        mean, standard_error: over the trials that have a sample at each time.
        samples: how many those are.
        deviation: mean less theory, in standard errors; NaN with fewer than two samples.
        runs: the ensemble.
    """

    ts: np.ndarray
    mean: dict[str, np.ndarray]
    standard_error: dict[str, np.ndarray]
    samples: dict[str, np.ndarray]
    deviation: dict[str, np.ndarray]
    runs: Runs

    @property
    def counts(self) -> dict[str, int]:
        return self.runs.counts

    @property
    def largest_deviations(self) -> dict[str, float]:
        return {name: float(np.fmax.reduce(np.abs(z), None)) for name, z in self.deviation.items()}

    @property
    def largest_deviation(self) -> float:
        """The largest deviation of the output, in standard errors."""
        return self.largest_deviations["output"]

    def __repr__(self) -> str:
        deviations = ", ".join(f"{name} {z:.2f}" for name, z in self.largest_deviations.items())
        counts = ", ".join(f"{name}={count}" for name, count in self.counts.items())
        return f"Comparison(largest deviation in standard errors: {deviations}; {counts})"


def ensemble_statistics(values: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, its standard error and the number of samples, over trials that are not NaN."""
    present = np.ma.masked_invalid(np.asarray(values, float))
    samples = present.count(axis=0)
    error = np.ma.sqrt(present.var(axis=0) / np.ma.masked_less(samples - 1, 1))
    return np.ma.filled(present.mean(axis=0), np.nan), np.ma.filled(error, np.nan), samples


def compare(solution: Any, runs: Runs) -> Comparison:
    """Compare `runs` with the result of `solve` or `quasi_static` at the same times."""
    if not isinstance(runs, Runs):
        raise TypeError(
            f"runs must be an rd.Runs, got {type(runs).__name__}; see rd.Runs(model, ts, output)"
        )
    solution.status.check()
    runs.status.check()
    if solution.ts.shape != runs.ts.shape or not np.allclose(solution.ts, runs.ts):
        raise ValueError("the solution and the runs have different times; solve at runs.ts")
    if solution.output.shape != runs.output.shape[1:]:
        raise ValueError("the solution and the runs have different numbers of outputs")
    if runs.trials < 2:
        raise ValueError(f"a standard error needs at least 2 trials, got {runs.trials}")
    mean, error, samples, deviation = {}, {}, {}, {}
    for name in with_means(runs.model, CURVES):
        theory, measured = getattr(solution, name, None), getattr(runs, name)
        if theory is not None and measured is not None:
            mean[name], error[name], samples[name] = ensemble_statistics(measured)
            # Trials can agree exactly, as at t = 0. The integration's own error is the floor.
            floor = 1e-4 * np.max(np.abs(theory)) + 1e-30
            deviation[name] = (mean[name] - np.asarray(theory)) / np.maximum(error[name], floor)
    return Comparison(np.asarray(runs.ts), mean, error, samples, deviation, runs)
