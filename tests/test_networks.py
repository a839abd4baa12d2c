"""Finite networks: the simulator itself, and its agreement with the theory."""

import re

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import approx, assert_close, shifted_tanh

import rnn_dmft as rd
from rnn_dmft.network import integration
from rnn_dmft.network.reservoir import random_matrices
from rnn_dmft.network.start import find_start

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
    network, state = runs.network(5)
    assert_close(network.output(state), runs.output[5, -1], 1e-12)
    rebuilt = rd.Reservoir(MODEL, connectivity=network.connectivity, feedback=network.feedback)
    np.testing.assert_array_equal(rebuilt(0.0, state).x, network(0.0, state).x)
    # Run backwards from the end, it retraces the trial.
    term, solver = diffrax.ODETerm(rebuilt), diffrax.Dopri5()
    earlier = jax.tree.map(
        lambda x: x[0], diffrax.diffeqsolve(term, solver, 30, 27, -0.1, state).ys
    )
    assert rebuilt.output(earlier) == approx(runs.output[5, -2], abs=2e-3)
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


def test_crossings_that_come_early_or_do_not_last_are_counted_and_not_timed():
    runs = rd.Runs(rd.Model(1.3), [100, 150], [[0.5, 0.6], [0.0, 0.1], [0.3, 0.1], [-0.3, 0.0]])
    np.testing.assert_array_equal(runs.critical_times, [np.nan, np.inf, np.inf, np.inf])
    assert runs.counts["crossed_before_first_sample"] == runs.counts["never_crossed"] == 1
    assert runs.counts["fell_back"] == runs.aligned(120.0).counts["fell_back"] == 2


def test_a_sliver_of_a_step_is_no_failure_but_a_nan_is():
    # Steps in a network at rest are 1, 2, 2, ..., and so end just short of each jump.
    target = rd.Steps([3 + 1e-12, 7 + 1e-12, 7 + 2e-12], [1.0, 2.0, 3.0, 4.0])
    model = rd.Model(0.5, 0.01, target, initial_variance=0.0)
    assert rd.simulate(model, [400], size=4, key=KEY).ok
    model = MODEL.replace(target=lambda t: jnp.sqrt(5 - t))
    runs = rd.simulate(model, [10], size=4, key=KEY, throw=False)
    assert runs.status == "signal_not_finite" and np.all(np.isnan(runs.output))
    with pytest.raises(rd.SolverError, match=r"is NaN.*at t = 5\)"):
        rd.simulate(model, [10], size=4, key=KEY)


# Without gain or feedback φ stays at 1/2, so that ŷ' = α (ŷ* - ŷ) / 4.
LINEAR = rd.Model(0.0, 0.04, feedback_scale=0.0, activation=jax.nn.sigmoid)


def after_pulse(onset):
    model = LINEAR.replace(target=lambda t: jnp.where((t > onset) & (t < onset + 1e-3), 1e3, 0))
    return rd.simulate(model, [0, 400], size=2, key=KEY).output[0, 1]


@SLOW
def test_jumps_that_the_search_cannot_settle_fail_at_once():
    model = MODEL.replace(target=lambda t: jnp.sin(t) ** 2 + jnp.cos(t) ** 2 > 1 + 1e-12)
    with pytest.raises(rd.SolverError, match="declare its jumps"):
        rd.simulate(model, [10], size=4, key=KEY)


@pytest.mark.slow
def test_undeclared_pulses_are_exact_and_smooth_ones_are_seen():
    for onset in 137.3, 256.0, 391.9:
        exact = 1e3 * np.expm1(1e-5) * np.exp((onset - 400) / 100)
        assert after_pulse(onset) == approx(exact, rel=1e-8)
    for centre in 137.3, 250.6, 333.1:
        model = LINEAR.replace(
            target=lambda t, c=centre: jnp.exp(-(((t - c) / 0.05) ** 2)), time_constant=100.0
        )
        exact = 5e-4 * np.sqrt(np.pi) * np.exp((centre - 400) / 100)
        assert rd.simulate(model, [400], size=2, key=KEY).output[0, 0] == approx(exact, rel=1e-3)


@SLOW
def test_simulations_are_jitted_mapped_and_differentiated():
    onsets = jnp.array([137.3, 391.9])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(after_pulse)))(onsets)
    np.testing.assert_allclose(values, 1e3 * np.expm1(1e-5) * np.exp((onsets - 400) / 100), 1e-8)
    np.testing.assert_allclose(slopes, values / 100, 1e-6)

    def total(model):
        return rd.simulate(model, TS / 3, size=20, trials=2, key=KEY, tolerance=1e-9).output.sum()

    model = MODEL.replace(learning_stop=6.5)
    gradient = jax.grad(total)(model)
    for name in "gain", "learning_rate", "initial_variance", "learning_stop":
        low, high = (model.replace(**{name: getattr(model, name) + h}) for h in (-1e-4, 1e-4))
        assert getattr(gradient, name) == approx((total(high) - total(low)) / 2e-4, rel=1e-4)


def lowered_for_gpu(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


def test_every_product_asks_for_full_precision_and_nothing_calls_back(float32):
    model = rd.Model(1.5, 0.3, lambda t: jnp.sin(t) > 0, rule=rd.LeastSquares())

    def simulated(model):
        runs = rd.simulate(model, TS, size=8, trials=2, key=KEY, two_time=True, lyapunov=True)
        return runs.correlation.sum() + runs.growth.sum()

    def stepped(network):
        return sum(x.sum() for x in jax.tree.leaves(network(0.0, network.init(KEY))))

    assert "callback" not in lowered_for_gpu(simulated, model)
    for function, argument in (simulated, model), (stepped, rd.Reservoir(model, 8, KEY)):
        text = lowered_for_gpu(jax.value_and_grad(function), argument)
        products = re.findall(r"dot_general.*", text)
        assert products and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(
    ("gain", "activation"),
    [(1.05, rd.Tanh()), (1.3, rd.Tanh()), (4.0, rd.Tanh()), (0.8, rd.Tanh()), (2.2, shifted_tanh)],
)
@pytest.mark.slow
def test_the_warm_up_starts_at_the_steady_variance_and_outlasts_the_decay(gain, activation):
    model = rd.Model(gain, activation=activation, time_constant=2.0)
    start, state = jax.jit(find_start)(model, 10**6), rd.stationary(model)
    assert start.variance == approx(state.variance, rel=1e-2, abs=1e-9)
    assert np.isfinite(start.least_speed) == state.chaotic
    if state.chaotic:
        assert start.warm_up == approx(40 + 2 * state.decay_time**2, rel=0.03)


SMALL = {"size": 50, "trials": 2, "key": KEY}


@pytest.mark.slow
def test_kinked_units_simulate_print_and_save():
    runs = rd.simulate(rd.Model(1.5, 0.1, activation=lambda x: jnp.clip(x, -1, 1)), TS, **SMALL)
    assert runs.ok and np.all(runs.variance > 0.05) and runs.critical_times.shape == (2,)
    assert "trials=2" in repr(runs) and "crossed_before_first_sample" not in runs.counts
    np.testing.assert_array_equal(runs.to_xarray()["output"], runs.output)


@pytest.mark.slow
def test_rectified_units_rest_below_the_critical_gain_and_diverge_above_it():
    model, settings = rd.Model(1.3, 0.1, activation=jax.nn.relu), SMALL | {"size": 200}
    runs = rd.simulate(model, [0, 1000], **settings)
    assert not np.any(runs.variance) and re.search("at rest.*initial_variance=", repr(runs))
    with pytest.raises(rd.SolverError, match="diverged.*no single steady start"):
        rd.simulate(model.replace(gain=1.6), [0, 1000], **settings)
    model = model.replace(gain=2.0, initial_variance=1.0)
    for rate in 0.0, 0.1:
        runs = rd.simulate(model.replace(learning_rate=rate), [0, 1000], **settings, throw=False)
        assert runs.status == "diverged" and 5 < runs.reached < 100
        assert np.all(np.isnan(runs.output)) and f"at t = {runs.reached:.6g}" in repr(runs)
    # Activity that a large target explains is no divergence.
    model = model.replace(gain=0.5, target=1e6, learning_rate=1e-12, initial_variance=1e12)
    assert rd.simulate(model, [0, 1000], **settings).ok


def test_pauses_for_the_host_change_nothing(monkeypatch, capsys):
    ts = np.sort(np.r_[np.linspace(0, 20, 500), [7.0] * 200])
    runs = rd.simulate(MODEL, ts, **SMALL, progress=True)
    assert "simulate" in capsys.readouterr().err
    calls, advance = [], integration._advance
    monkeypatch.setattr(integration, "PAUSE", 0)
    monkeypatch.setattr(integration, "_advance", lambda *x: calls.append(x[2]) or advance(*x))
    np.testing.assert_array_equal(rd.simulate(MODEL, ts, **SMALL).output, runs.output)
    assert len(calls) > 10 and set(calls) == {1}


def test_a_run_that_could_never_end_is_refused():
    with pytest.raises(ValueError, match="steps.*shorten ts"):
        rd.simulate(MODEL, TS * 1e10, **SMALL)


@pytest.mark.parametrize(("size", "count"), [(3001, None), (7, 3)])
def test_a_matrix_drawn_in_slabs_has_one_key_for_each_row(size, count):
    matrices = random_matrices(KEY, size, count)
    key, matrix = (jax.random.split(KEY, count)[-1], matrices[-1]) if count else (KEY, matrices)
    rows = jax.vmap(lambda key: jax.random.normal(key, (size,)))(jax.random.split(key, size))
    assert_close(matrix, rows / np.sqrt(size), 1e-15)
