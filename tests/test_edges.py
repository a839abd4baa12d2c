"""Models at the edges of what the solver takes: each is right, or says why not."""

import gc
import re
import signal
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import approx, assert_close, shifted_tanh

import rnn_dmft as rd

MODEL, TS = rd.Model(1.3, 0.5, initial_variance=1.0), np.linspace(0, 60, 21)


@pytest.mark.slow
def test_without_feedback_a_mean_rate_still_learns():
    model = rd.Model(0.8, 1e-4, 1.0, feedback_scale=0.0, activation=jax.nn.sigmoid)
    assert rd.crossing_time(model, 0.5) == approx(26699.53, abs=0.01)
    # At gain 0 the variance dies, φ is 1/2, and the error falls at the rate α / 4.
    assert rd.crossing_time(model.replace(gain=0), 0.5) == approx(4e4 * np.log(2), rel=1e-5)


def test_a_faint_start_is_not_taken_for_a_level_output():
    model = MODEL.replace(feedback_scale=0, initial_variance=1e-20)
    found = rd.crossing_time(model, 0.3)
    assert 50 < found < np.inf
    assert_close(rd.solve(model, [found]).output, 0.3, 1e-6)


@pytest.mark.parametrize(
    "changes",
    [
        {"activation": rd.Erf(), "initial_variance": 1e6},
        {"target": rd.Steps([20.0], [3000.0, 0.5]), "activation": rd.Erf(), "feedback_scale": 0.01},
    ],
    ids=["variance", "output"],
)
def test_a_large_peak_does_not_loosen_later_errors(changes):
    model = MODEL.replace(**changes)
    ts = np.linspace(0, 60, 121)
    solution, tight = rd.solve(model, ts), rd.solve(model, ts, tolerance=1e-9)
    assert_close(solution.variance, tight.variance, 1e-6)
    assert_close(solution.output, tight.output, 1e-6)


class Rectifier(rd.Activation):
    """The arc-cosine kernel."""

    def __call__(self, x):
        return jnp.maximum(x, 0)

    def marginal(self, variance):
        return jnp.sqrt(jnp.maximum(variance, 1e-30))[None]

    def correlate(self, covariance, left, right):
        scale = left[0] * right[0]
        angle = jnp.arccos(jnp.clip(covariance / scale, -1, 1))
        return scale * (jnp.sin(angle) + (jnp.pi - angle) * jnp.cos(angle)) / (2 * jnp.pi)


def test_a_kink_at_zero_is_integrated_exactly():
    solution = rd.solve(rd.Model(1.2, 0.1, activation=Rectifier(), initial_variance=1), TS / 6)
    assert_close(solution.stability, 1.2**2 / 2, 1e-12)


def test_activity_that_runs_away_is_reported_with_its_time():
    model = rd.Model(3.0, 0.0, activation=Rectifier(), initial_variance=1)
    solution = rd.solve(model, TS, throw=False)
    assert solution.status == "diverged" and 5 < solution.reached < 60


def test_a_smooth_network_at_rest_is_not_called_rough():
    assert rd.stationary(rd.Model(0.8, activation=shifted_tanh, time_constant=2)).variance == 0


def test_a_failure_gives_its_time_and_tells_a_nan_from_stiffness():
    with pytest.raises(rd.SolverError, match="signal_not_finite") as failure:
        rd.solve(MODEL.replace(target=lambda t: jnp.sqrt(25 - t)), TS)
    assert float(re.match(r"at t = ([\d.]+)", str(failure.value))[1]) == approx(25, abs=0.01)


def test_a_network_at_rest_says_so():
    assert "initial_variance" in repr(rd.solve(rd.Model(0.8), TS))
    assert "initial_variance" not in repr(rd.solve(MODEL, TS))


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"weight_decay": 0.1}, "weight decay"), ({"learning_stop": 5}, "learning_stop")],
)
@pytest.mark.slow
def test_the_quasi_static_method_refuses_by_status(changes, words):
    found = rd.transition(MODEL.replace(**changes), method="quasi_static", throw=False)
    assert found.status == "not_covered" and words in found.status.message and np.isnan(found.time)


@pytest.mark.slow
def test_quasi_static_at_a_million_times_fits_in_memory():
    program = jax.jit(rd.quasi_static).lower(rd.Model(1.3), np.linspace(0, 400, 10**6)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2e9


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (lambda: rd.Sinusoid(1, 30), "40,000 history panels"),
        (lambda: rd.Sampled(np.linspace(0, 3e5, 10**6), np.ones(10**6)), "less finely"),
    ],
)
def test_impossible_runs_are_refused_before_compiling(target, words, compilations):
    model = MODEL.replace(target=target())
    compilations.clear()
    with pytest.raises(ValueError, match=words):
        rd.solve(model, [3e5])
    assert not [name for name in compilations if name.startswith("jit(_")]  # no stage of a solve


@pytest.mark.slow
def test_a_long_solve_shows_progress_and_hears_ctrl_c():
    script = """
import signal, sys, rnn_dmft as rd
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.stderr.isatty = lambda: True
rd.setup()
rd.solve(rd.Model(1.5, 0.2, rd.Sinusoid(1, 30), initial_variance=1), [27000])
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as process:
        assert b"time:" in process.stderr.read(16)
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]


def test_solving_keeps_no_arrays():
    def alive():
        rd.solve(MODEL, TS)
        gc.collect()
        return len(jax.live_arrays())

    assert alive() == alive()
