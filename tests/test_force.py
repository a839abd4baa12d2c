"""Least squares at the rates at which FORCE is run."""

import numpy as np
import pytest
from helpers import assert_close, reference, reference_model

import rnn_dmft as rd


def force(rate, period, **changes):
    target = rd.Sinusoid(1.0, period)
    return rd.Model(1.5, rate, target, rule=rd.LeastSquares(), initial_variance=1.0, **changes)


@pytest.mark.parametrize(("rate", "period"), [(10, 120), (1000, 120), (1e4, 40)])
def test_training_and_the_free_run_after_it_against_a_tighter_solve(rate, period):
    model, ts = force(rate, period, learning_stop=70.0), np.linspace(0, 90, 91)
    solution, tight = rd.solve(model, ts), rd.solve(model, ts, tolerance=1e-8, history=79)
    assert tight.blocks < 79  # so nothing was merged
    assert_close(solution.output, tight.output, 1e-6)
    assert_close(solution.variance, tight.variance, 1e-6)


def test_few_blocks_are_rejected():
    solver = rd.TwoTimeSolver(force(1000, 120), history=63)
    state = solver.init()
    while state.time < 120 and state.status.ok:
        state, _ = solver.step(state, 120.0)
    accepted, rejected, _ = state.work
    assert state.status.ok and rejected < 0.15 * accepted


@pytest.mark.parametrize("rate", [0.5, 1e4])
def test_units_with_one_fixed_activity_follow_scalar_regression(rate):
    # With φ = 1/2 throughout, ŷ = k t / (1 + k t) with k = α / 4.
    model = rd.Model(0.0, rate, feedback_scale=0, initial_variance=0, rule=rd.LeastSquares())
    ts = np.geomspace(1e-5, 1e3, 41)
    solution = rd.solve(model.replace(activation=rd.Smooth(lambda x: 0.5 + 0 * x, 16)), ts)
    assert_close(solution.output, 1 - 1 / (1 + rate * ts / 4), 1e-6)


@pytest.mark.slow
def test_float32_is_right_or_refused(request):
    ts = np.linspace(0, 90, 91)
    models = [
        force(rate, period, learning_stop=70) for rate in (1, 10, 1000) for period in (40, 80)
    ]
    exact = [np.asarray(rd.solve(model, ts).output) for model in models]
    request.getfixturevalue("float32")
    found = [rd.solve(model, ts, throw=False) for model in models]
    assert found[0].ok and found[-1].status == "rounding"
    for solution, output in zip(found, exact, strict=True):
        if solution.status != "rounding":
            assert_close(solution.output, output, 1e-4)


@pytest.mark.slow
def test_the_four_sine_task():
    entry = reference("force")
    solution = rd.solve(reference_model(entry["model"]), entry["ts"])
    assert_close(solution.output, entry["output"], entry["cross_check"])
    assert_close(solution.variance, entry["variance"], entry["cross_check"])
