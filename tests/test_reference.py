"""The theory against independently computed values, at default settings."""

import numpy as np
import pytest
from helpers import approx, assert_close, reference, reference_model

import rnn_dmft as rd

ENTRIES = reference("two_time")
PLAIN = ["paper_steady_start", "paper_gaussian_start", "fast_learning", "strong"]
PLAIN += ["stays_chaotic", "stiff_readout"]


def check_entry(name, tolerance, two_time):
    entry = ENTRIES[name]
    solution = rd.solve(reference_model(entry["model"]), entry["ts"], two_time=two_time)
    assert solution.ok
    assert_close(solution.output, entry["output"], tolerance)
    assert_close(solution.variance, entry["variance"], tolerance)
    if two_time:
        assert_close(solution.correlation[-1], entry["correlation_with_last_time"], tolerance)


@pytest.mark.core
@pytest.mark.parametrize("two_time", [False, True])
@pytest.mark.parametrize("name", PLAIN)
def test_tanh_and_a_constant_target(name, two_time, tolerance):
    check_entry(name, tolerance, two_time)


@pytest.mark.parametrize("name", sorted(set(ENTRIES) - set(PLAIN)))
def test_other_targets_activations_and_rules(name):
    check_entry(name, 1e-6, True)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(ENTRIES) - set(PLAIN)))
def test_other_targets_activations_and_rules_in_float32(name, float32):
    check_entry(name, 1e-4, True)


@pytest.mark.core
@pytest.mark.parametrize("name", [name for name in ENTRIES if "critical_time" in ENTRIES[name]])
def test_critical_time(name, tolerance):
    entry = ENTRIES[name]
    time = rd.critical_time(reference_model(entry["model"]))
    assert_close(time, entry["critical_time"], 10 * tolerance)


@pytest.mark.core
@pytest.mark.parametrize("entry", reference("critical_feedback"), ids=lambda e: str(e["gain"]))
def test_critical_feedback(entry, tolerance):
    allowed = 1e-10 if tolerance == 1e-6 else 5e-4 if entry["gain"] == 1.001 else 1e-4
    level = rd.critical_feedback(rd.Model(entry["gain"]))
    assert level == approx(entry["critical_feedback"], rel=allowed, abs=0)


@pytest.mark.parametrize(
    ("gain", "target", "rate", "start", "first", "lasting"),
    [
        (1.3, 0.2, 9.59, None, 2.36, "17.63"),
        (1.85, 1.0, 28.95, None, 0.461, "4.21"),
        (1.014, 1.0, 0.01, 1.0, 1.29, "103.3"),
        (1.02, 1.0, 0.02, 1.5, 0.48, "36.9"),
    ],
)
def test_only_the_crossing_that_lasts_counts(gain, target, rate, start, first, lasting, tolerance):
    model = rd.Model(gain, rate, target, initial_variance=start)
    last_digit = 10.0 ** -len(lasting.split(".")[1])
    assert rd.critical_time(model) == approx(float(lasting), abs=0.6 * last_digit)
    if tolerance == 1e-6:
        assert rd.crossing_time(model, rd.critical_feedback(model)) == approx(first, abs=0.006)


def test_critical_time_of_very_slow_learning():
    times = [rd.critical_time(rd.Model(1.3, rate, initial_variance=1)) for rate in (1e-3, 3e-4)]
    np.testing.assert_allclose(times, [5635.9, 47684], rtol=2e-5)
