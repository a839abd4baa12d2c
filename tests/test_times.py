"""Critical and crossing times where they are 0, infinite, or in need of a horizon."""

import jax
import numpy as np
import pytest
from helpers import approx, assert_close

import rnn_dmft as rd

MODEL = rd.Model(1.3, 0.1)


@pytest.mark.parametrize(
    ("changes", "time", "status"),
    [
        ({"gain": 1}, 0, "success"),
        ({"gain": 0}, 0, "success"),
        ({"gain": 0.9, "initial_variance": 1}, 0, "success"),
        ({"gain": 1.86}, np.inf, "never"),
        ({"target": 0.19}, np.inf, "never"),
        ({"target": 0}, np.inf, "never"),
        ({"learning_rate": 0}, np.inf, "never"),
        ({"feedback_scale": 0}, np.inf, "never"),
        ({"initial_variance": 0}, np.inf, "never"),
    ],
)
def test_times_that_need_no_search(changes, time, status):
    found = rd.transition(MODEL.replace(**changes))
    assert found.ok and found.time == time and found.status == status


def test_only_the_size_of_the_target_matters():
    assert_close(rd.critical_time(MODEL.replace(target=-1)), rd.critical_time(MODEL), 1e-9)


def test_t_max():
    time = rd.critical_time(MODEL)
    early = rd.transition(MODEL, t_max=time - 0.01)
    assert early.ok and early.time == np.inf and early.status == "not_by_t_max"
    assert_close(rd.critical_time(MODEL, t_max=time + 0.01), time, 1e-9)


def test_weight_decay_needs_a_horizon():
    model = MODEL.replace(weight_decay=0.01)
    with pytest.raises(ValueError, match="t_max"):
        rd.critical_time(model)
    assert np.isnan(rd.critical_time(model, throw=False))
    time = rd.critical_time(model, t_max=200)
    assert_close(rd.solve(model, [time]).output[0], rd.critical_feedback(model), 1e-6)
    assert rd.critical_time(model.replace(weight_decay=5), t_max=200) == np.inf


def test_a_network_that_stops_learning_too_soon_loses_its_output():
    assert rd.critical_time(MODEL.replace(learning_stop=13), t_max=500) == np.inf
    assert rd.critical_time(MODEL.replace(learning_stop=60), t_max=500) == approx(12.6, abs=0.05)


def test_crossing_time():
    time = rd.crossing_time(MODEL, 0.9)
    assert_close(rd.solve(MODEL, [time]).output[0], 0.9, 1e-6)
    assert rd.crossing_time(MODEL, 0) == 0
    assert rd.crossing_time(MODEL, 0.9, t_max=time / 2) == np.inf
    assert rd.crossing_time(MODEL, 1.1) == np.inf
    for changes in {"gain": 0.5}, {"gain": 0.5, "initial_variance": 0.01}, {"feedback_scale": 0}:
        assert rd.crossing_time(MODEL.replace(**changes), 0.9) == np.inf


def test_levels_close_to_the_target():
    # In a frozen network the error decays at a constant rate, so each decade takes equally long.
    times = [rd.crossing_time(MODEL, 1 - gap) for gap in (1e-4, 1e-5, 1e-6)]
    assert times[2] - times[1] == approx(times[1] - times[0], rel=1e-3)
    assert rd.crossing_time(MODEL, 1) == np.inf
    with pytest.raises(rd.SolverError, match="ill_conditioned"):
        rd.crossing_time(MODEL, 1 - 1e-9)


@pytest.mark.slow
def test_a_target_just_above_the_critical_feedback():
    for model in MODEL, rd.Model(2.5, 0.3):
        model = model.replace(target=(1 + 1e-5) * rd.critical_feedback(model))
        assert_close(rd.critical_time(model), rd.critical_time(model, tolerance=1e-10), 1e-5)


def test_critical_feedback_follows_the_three_halves_law():
    for excess in 1e-4, 1e-6:
        law = 2 / np.sqrt(3) * excess**1.5
        assert rd.critical_feedback(rd.Model(1 + excess)) == approx(law, rel=excess, abs=0)


def test_critical_gain_and_scale_invert_the_critical_feedback():
    assert rd.critical_gain(MODEL) == approx(1.855589101, abs=1e-9)
    assert rd.critical_gain(MODEL.replace(target=0)) == approx(1, abs=1e-12)
    for target in 1e-3, -0.4, 5.0:
        model = MODEL.replace(target=target)
        for changes in (
            {"gain": rd.critical_gain(model)},
            {"feedback_scale": rd.critical_feedback_scale(model)},
        ):
            assert rd.critical_feedback(model.replace(**changes)) == approx(abs(target), rel=1e-9)


def test_derivatives_of_the_threshold():
    slope = jax.grad(rd.critical_feedback)(MODEL).gain
    level = rd.critical_feedback(MODEL)
    assert jax.jacfwd(rd.critical_gain)(MODEL.replace(target=level)).target == approx(1 / slope)
    assert jax.grad(rd.critical_feedback)(MODEL.replace(gain=0.5)).gain == 0
