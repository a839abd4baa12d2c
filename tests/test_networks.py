"""Finite networks: the simulator itself, and its agreement with the theory."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import approx, assert_close, shifted_tanh

import rnn_dmft as rd

KEY, TS = jax.random.key(0), np.linspace(0, 30, 11)
MODEL = rd.Model(1.8, 0.3, 1.5, initial_variance=1.0)
ENSEMBLE = {"size": 800, "trials": 24, "key": KEY, "two_time": True}
LIMIT = 4.5  # standard errors; each comparison takes the largest of many


def worst(model, runs):
    solution = rd.solve(model, runs.ts, two_time=runs.correlation is not None)
    return max(rd.compare(solution, runs).largest_deviations.values())


@pytest.mark.core
@pytest.mark.parametrize("start", [1.0, None])
def test_networks_follow_the_theory_and_not_a_wrong_one(start):
    model = MODEL.replace(initial_variance=start)
    runs = rd.simulate(model, TS, **ENSEMBLE)
    assert runs.output.shape == (24, 11) and runs.correlation.shape == (24, 11, 11)
    assert runs.states is None
    assert worst(model, runs) < LIMIT
    assert worst(model.replace(gain=1.95), runs) > 2 * LIMIT
    assert worst(model.replace(learning_rate=0.4), runs) > 2 * LIMIT


SLOW = pytest.mark.slow
FEATURES = [
    pytest.param(
        {"target": rd.Sinusoid([1.5, 1.0], 20.0, [0.0, 1.5]), "activation": rd.Erf()},
        id="sinusoids-erf",
    ),
    pytest.param({"target": rd.Steps([14.0], [1.5, -1.0]), "weight_decay": 0.05}, id="steps-decay"),
    pytest.param(
        {"target": rd.Sampled([0, 9, 20], [0.0, 2.0, 1.0]), "learning_stop": 16.0},
        id="sampled-stop",
        marks=SLOW,
    ),
    pytest.param(
        {
            "target": lambda t: 1 + 8 * jnp.exp(-(((t - 11.3) / 0.2) ** 2)),
            "activation": shifted_tanh,
        },
        id="pulse-not-odd",
        marks=SLOW,
    ),
]


@pytest.mark.parametrize("changes", FEATURES)
def test_features_agree_with_the_theory(changes):
    model = MODEL.replace(**changes)
    runs = rd.simulate(model, TS, **ENSEMBLE | {"two_time": False})
    assert worst(model, runs) < LIMIT
    assert worst(model.replace(learning_rate=0.45), runs) > LIMIT


def test_least_squares_agrees_with_the_theory():
    model = MODEL.replace(rule=rd.LeastSquares(), learning_rate=1.0)
    runs = rd.simulate(model, TS / 2, size=250, trials=12, key=KEY)
    assert worst(model, runs) < LIMIT
    assert worst(model.replace(rule=rd.DeltaRule()), runs) > 2 * LIMIT


def test_the_key_fixes_the_result_and_the_tolerance_biases_nothing():
    runs, again = (rd.simulate(MODEL, TS, **ENSEMBLE) for _ in range(2))
    np.testing.assert_array_equal(runs.output, again.output)
    other = rd.simulate(MODEL, TS, **ENSEMBLE | {"key": jax.random.key(1)})
    assert abs(other.output - runs.output).max() > 0.01
    tight = rd.simulate(MODEL, TS, **ENSEMBLE, tolerance=1e-7)
    for name in "output", "variance":
        values, exact = getattr(runs, name)[:, 1:], getattr(tight, name)[:, 1:]
        assert np.all(abs(values.mean(0) - exact.mean(0)) < 0.05 * exact.std(0) / np.sqrt(24))


def test_a_shared_matrix_gives_the_mean_and_spread_of_independent_ones():
    settings = {"size": 150, "trials": 400, "key": KEY}
    shared, separate = (
        rd.simulate(MODEL, TS / 3, **settings, independent=flag) for flag in (False, True)
    )
    for name in "output", "variance":
        one, other = getattr(shared, name)[:, 1:], getattr(separate, name)[:, 1:]
        assert np.all(abs(one.mean(0) - other.mean(0)) < 4 * other.std(0) * np.sqrt(2 / 400))
        np.testing.assert_allclose(one.std(0), other.std(0), rtol=4 / np.sqrt(400))


def test_the_measured_exponent_changes_sign_at_the_transition():
    model, ts = rd.Model(2.0, 0.05, 2.0), np.linspace(0, 300, 11)
    runs = rd.simulate(model, ts, size=600, trials=8, key=KEY, lyapunov=True)
    assert runs.initial_lyapunov.mean() == approx(rd.stationary(model).lyapunov, rel=0.3)
    assert runs.lyapunov(0, 30).mean() > 0
    assert np.all(runs.lyapunov(210) < 0)
    # At a fixed point the exponent is the largest real part among the Jacobian's eigenvalues.
    reservoir, state = runs.network(0)
    jacobian = jax.jacfwd(reservoir.velocity)(state.x, reservoir.output(state))
    assert runs.lyapunov(210)[0] == approx(np.linalg.eigvals(jacobian).real.max(), abs=0.015)


def test_a_reservoir_from_the_users_own_matrices():
    # With J = 0 and no learning, x = x₀ exp(-t/τ).
    def final(time_constant):
        model = rd.Model(1.0, 0.0, time_constant=time_constant)
        reservoir = rd.Reservoir(model, connectivity=np.zeros((3, 3)), feedback=np.ones(3))
        start = reservoir.init(x=[1.0, 2.0, 3.0])
        term = diffrax.ODETerm(reservoir)
        return diffrax.diffeqsolve(term, diffrax.Dopri5(), 0, 1, 0.05, start).ys.x[0, 2]

    value, slope = jax.value_and_grad(final)(2.0)
    assert_close([value, slope], 3 * np.exp(-0.5) * np.array([1, 0.25]), 1e-8)


def test_the_final_networks_give_the_final_outputs():
    runs = rd.simulate(MODEL, TS, **ENSEMBLE)
    reservoir, state = runs.network(5)
    assert_close(reservoir.output(state), runs.output[5, -1], 1e-12)
    data = runs.to_xarray()
    assert data["correlation"].dims == ("trial", "time", "other_time") and data.attrs["size"] == 800


def test_the_users_own_runs_are_timed_aligned_and_counted():
    model, ts = rd.Model(1.3), np.linspace(0, 400, 81)
    level, delays = rd.critical_feedback(model), np.array([150.0, 222.0, 301.0, 1000.0])
    output = np.maximum(level + 1e-3 * (ts - delays[:, None]), 0)
    output[1, 10] = 1.0  # a crossing that does not last
    runs = rd.Runs(model, ts, output, chaotic=[True, True, False, True])
    np.testing.assert_allclose(runs.critical_times, [150, 222, 301, np.inf])
    np.testing.assert_allclose(runs.quantiles([0.5, 1]), [222, np.inf])
    assert "never_crossed=1" in repr(runs) and "not_chaotic=1" in repr(runs)
    aligned = runs.aligned()
    np.testing.assert_allclose(aligned.critical_times[:3], rd.critical_time(model))
    assert aligned.counts == runs.counts
    comparison = rd.compare(rd.solve(model, ts), runs)
    np.testing.assert_allclose(comparison.standard_error["output"], output.std(0, ddof=1) / 2)
    with pytest.raises(ValueError, match="different times"):
        rd.compare(rd.solve(model, ts / 2), runs)


def test_a_crossing_before_the_first_sample_is_counted_and_not_timed():
    runs = rd.Runs(rd.Model(1.3), [100, 150], [[0.5, 0.6], [0.0, 0.1]])
    np.testing.assert_array_equal(runs.critical_times, [np.nan, np.inf])
    assert runs.counts["crossed_before_first_sample"] == runs.counts["never_crossed"] == 1


def test_a_sliver_of_a_step_is_no_failure_but_a_nan_is():
    # Steps in a network at rest are 1, 2, 2, ..., and so end just short of each jump.
    target = rd.Steps([3 + 1e-12, 7 + 1e-12, 7 + 2e-12], [1.0, 2.0, 3.0, 4.0])
    model = rd.Model(0.5, 0.01, target, initial_variance=0.0)
    assert rd.simulate(model, [400], size=4, key=KEY).ok
    model = MODEL.replace(target=lambda t: jnp.sqrt(5 - t))
    assert rd.simulate(model, [10], size=4, key=KEY, throw=False).status == "step_too_small"


@SLOW
def test_a_short_pulse_is_not_stepped_over_under_jit():
    def final(target):
        model = rd.Model(1.5, 1.0, target, initial_variance=1.0)
        run = jax.jit(lambda model: rd.simulate(model, [0, 500.1, 2000], size=8, key=KEY))
        return run(model.replace(gain=0.0, activation=jax.nn.sigmoid)).output[0, 1]

    pulse = rd.Signal(lambda t: 20.0 * ((t > 500.03) & (t < 500.08)), resolution=0.05)
    # With φ = 1/2 throughout, the output gains α φ² times the pulse's area.
    assert final(pulse) == approx(0.25, rel=0.03)
