"""Stationary states and the slow-learning approximation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import approx, assert_close, assert_gradient, differences, reference, shifted_tanh

import rnn_dmft as rd

MODEL = rd.Model(1.3)
SLOW = reference("slow_learning")[0]


@pytest.mark.core
@pytest.mark.parametrize(
    "entry", reference("stationary"), ids=lambda e: f"{e['gain']}-{e['output']}"
)
def test_reference(entry, tolerance):
    state = rd.stationary(rd.Model(entry["gain"]), entry["output"])
    for name in "variance", "plateau", "lyapunov":
        assert_close(getattr(state, name), entry[name], tolerance)
    assert_close(state.autocovariance(entry["lags"]), entry["autocovariance"], tolerance)


@pytest.mark.parametrize(
    ("gain", "variance", "exponent"),
    [
        (1.25, 0.31559375, 0.01696295),
        (1.5, 0.74768631, 0.04674620),
        (2, 1.92480478, 0.11245801),
        (3, 5.44632089, 0.23546064),
    ],
)
def test_published_exponents(gain, variance, exponent):
    """From David G. Clark's rnn-lyapunov data (MIT), which is good to 1e-5."""
    state = rd.stationary(rd.Model(gain))
    np.testing.assert_allclose([state.variance, state.lyapunov], [variance, exponent], rtol=1e-5)


@pytest.mark.parametrize("entry", reference("critical_feedback"), ids=lambda e: str(e["gain"]))
def test_both_sides_meet_at_the_transition(entry):
    model, level = rd.Model(entry["gain"]), entry["critical_feedback"]
    below, above = (rd.stationary(model, level * (1 + gap)) for gap in (-1e-7, 1e-7))
    assert below.chaotic and not above.chaotic
    assert 1e-7 > below.lyapunov > 0 > above.lyapunov > -1e-7
    for value in below.variance, below.plateau, above.variance:
        assert value == approx(entry["variance"], rel=1e-5)


def test_near_gain_one(tolerance):
    # To leading order Δ = ε sech(ετ/√3) and λ = ε²/2.
    excess = 2.0**-12
    state = rd.stationary(rd.Model(1 + excess))
    lags = np.array([0, 1, 2, 4])
    shape = state.autocovariance(lags * np.sqrt(3) / excess) / excess
    np.testing.assert_allclose(shape, 1 / np.cosh(lags), rtol=5e-3)
    assert state.lyapunov == approx(excess**2 / 2, rel=5e-3)


def test_the_orbit_moves_in_the_potential():
    state, lags, step = rd.stationary(rd.Model(2.0), 0.5), np.array([0.5, 2, 5, 10]), 1e-3
    speed = (state.autocovariance(lags + step) - state.autocovariance(lags - step)) / (2 * step)
    energy = speed**2 / 2 + state.potential(state.autocovariance(lags))
    assert_close(energy, state.potential(state.variance), 1e-7)
    assert_close(state.potential(state.hilltop), state.potential(state.variance), 1e-8)
    around = state.potential(state.well + np.array([-1e-3, 0, 1e-3]))
    assert around[1] < min(around[0], around[2]) and state.potential(0.0) == 0
    late = state.autocovariance(state.decay_time * np.array([12, 13])) - state.plateau
    assert late[0] / late[1] == approx(np.e, rel=1e-4)


@pytest.mark.parametrize(
    "activation", [rd.Tanh(), pytest.param(shifted_tanh, marks=pytest.mark.slow)]
)
def test_a_long_solve_settles_on_the_stationary_state(activation):
    model, lags = rd.Model(2.0, 0.3, 0.5, activation=activation), np.linspace(20, 0, 21)
    solution, state = rd.solve(model, 3000 - lags, two_time=True), rd.stationary(model, 0.5)
    assert state.chaotic
    assert_close(solution.covariance[-1], state.autocovariance(lags), 2e-6)
    assert_close(solution.correlation[-1], state.autocorrelation(lags), 2e-6)


def test_stationary_under_vmap_and_grad():
    def measure(output, model):
        state = rd.stationary(model, output)
        return state.lyapunov + state.plateau + state.autocovariance(3.0)

    outputs = np.array([0.1, 0.5])
    gradients = jax.jit(jax.vmap(jax.grad(measure, 1), (0, None)))(outputs, MODEL)
    for index, output in enumerate(outputs):
        expected = differences(lambda model: measure(output, model), MODEL)  # noqa: B023
        assert_gradient(jax.tree.map(lambda x: x[index], gradients), expected, 1e-6, 1e-9)  # noqa: B023


def slow_time(model):
    return rd.critical_time(model, method="quasi_static")


def test_quasi_static_reference():
    times = [slow_time(MODEL.replace(learning_rate=rate)) for rate in SLOW["learning_rates"]]
    np.testing.assert_allclose(times, SLOW["quasi_static_critical_time"], rtol=1e-3)
    constant = rd.incubation_time(MODEL.replace(learning_rate=1))
    assert constant == approx(SLOW["incubation_constant"], rel=1e-5)
    assert slow_time(MODEL.replace(target=0.1)) == np.inf and slow_time(rd.Model(0.9)) == 0


def test_the_three_methods_converge_as_learning_slows():
    models = [MODEL.replace(learning_rate=rate) for rate in (1e-2, 3e-3, 1e-3, 3e-4)]
    exact = np.array([rd.critical_time(model) for model in models])
    for approximation, final_gap in (slow_time, 0.03), (rd.incubation_time, 0.15):
        gaps = 1 - np.array([approximation(model) for model in models]) / exact
        assert np.all(np.diff(gaps) < 0) and 0 < gaps[-1] < final_gap


@pytest.mark.slow
def test_quasi_static_curve_follows_the_exact_one():
    model, after = MODEL.replace(learning_rate=1e-3, target=-1), np.linspace(-500, 8000, 21)
    exact = rd.solve(model, rd.critical_time(model) + after, two_time=True)
    slow = rd.quasi_static(model, slow_time(model) + after, two_time=True)
    assert slow.critical_time == approx(slow_time(model), rel=1e-9)
    for name in "output", "variance", "correlation":
        assert_close(getattr(slow, name), getattr(exact, name), 0.01)
    assert slow.fast[0, 0] > 0.01 and abs(slow.fast[-1]).max() < 1e-9
    assert_close(rd.quasi_static(model, np.full(21, 1e9), two_time=True).output, -1, 1e-9)
    below = rd.quasi_static(model.replace(target=0.1), np.linspace(0, 1e8, 21), two_time=True)
    assert below.critical_time == np.inf and below.output[-1] == approx(0.1)


@pytest.mark.slow
def test_quasi_static_under_vmap_and_grad():
    def measure(model):
        slow = rd.quasi_static(model, [100.0, 400.0])
        return jnp.sum(slow.output) + slow.critical_time / 100 + rd.incubation_time(model) / 100

    models = jax.vmap(lambda rate: MODEL.replace(learning_rate=rate))(np.array([0.01, 0.0]))
    gradients = jax.jit(jax.vmap(jax.grad(measure)))(models)
    assert_gradient(jax.tree.map(lambda x: x[0], gradients), differences(measure, MODEL))
    assert all(np.isfinite(slopes).all() for slopes in gradients.parameters().values())


@pytest.mark.slow
def test_quasi_static_in_float32(float32):
    times = [slow_time(MODEL.replace(learning_rate=rate)) for rate in SLOW["learning_rates"]]
    np.testing.assert_allclose(times, SLOW["quasi_static_critical_time"], rtol=1e-3)
