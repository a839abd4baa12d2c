"""Targets, activations and rules beyond the paper's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import approx, assert_close

import rnn_dmft as rd

MODEL = rd.Model(1.5, 0.3, initial_variance=1.0)
TS = np.linspace(0, 100, 21)


def pulse(start, width):
    return rd.Steps([start, start + width], [0.5, 20.0, 0.5])


@pytest.mark.parametrize(("start", "width"), [(31.7, 30.0), (61.3, 0.03), (88.8, 0.1)])
def test_undeclared_jumps_and_short_pulses_are_found(start, width):
    edges = jnp.array([start, start + width])
    hidden = MODEL.replace(target=lambda t: jnp.where((edges[0] <= t) & (t < edges[1]), 20.0, 0.5))
    hidden, declared = (
        m.replace(feedback_scale=0.1) for m in (hidden, MODEL.replace(target=pulse(start, width)))
    )
    expected = rd.solve(declared, TS).output
    assert_close(rd.solve(hidden, TS).output, expected, 2e-6)
    assert abs(expected - rd.solve(declared.replace(target=0.5), TS).output).max() > 1e-3


def test_a_jump_changes_the_slope_of_the_output_by_its_known_amount():
    # ŷ' gains α (jump) C(t, t), whatever the past.
    model, step = MODEL.replace(target=rd.Steps([40.0, 500.0], [0.5, -1.0, 0.0])), 1e-3
    solution = rd.solve(model, 40 + step * np.arange(-10, 11))
    bend = np.diff(solution.output, 2)[9] / step
    square = model.activation.mean_square(solution.variance[10])
    assert bend == approx(0.3 * -1.5 * square, rel=2e-3)


def test_equal_outputs_act_as_one_of_their_length():
    single, double = rd.solve(MODEL, TS), rd.solve(MODEL.replace(target=[0.6, -0.8]), TS)
    assert_close(double.output, np.outer(single.output, [0.6, -0.8]), 2e-6)
    assert_close(double.variance, single.variance, 2e-6)


@pytest.mark.slow
def test_a_sinusoid_over_fifty_periods_is_as_accurate_as_over_two():
    model, ts = (
        rd.Model(1.5, 0.5, rd.Sinusoid(1.0, 12.0), initial_variance=1.0),
        np.linspace(0, 600, 401),
    )
    tight = rd.solve(model, ts, tolerance=1e-8, history=640)
    assert tight.blocks < 640  # so nothing was merged
    solution = jax.jit(lambda gain: rd.solve(model.replace(gain=gain), ts))(1.5)
    assert_close(solution.output, tight.output, 1e-6)
    assert_close(solution.variance, tight.variance, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0, 1])
def test_a_finely_sampled_signal_loses_nothing_to_merging(noise):
    times = np.linspace(0, 40, 200)
    values = np.sin(times / 4) + noise * np.random.default_rng(0).normal(size=200)
    model = MODEL.replace(target=rd.Sampled(times, values))
    whole = rd.solve(model, times, history=256)
    assert whole.blocks < 256  # so nothing was merged
    assert_close(rd.solve(model, times).output, whole.output, 1e-6)


def test_a_sinusoid_is_never_compressed_past_the_tolerance():
    model = MODEL.replace(target=rd.Sinusoid(1.0, 12.0))
    assert rd.solve(model, 6 * TS, history=16, throw=False).status == "history_full"


@pytest.mark.parametrize("activation", [rd.Tanh(), rd.Erf(), rd.Smooth(jax.nn.sigmoid)], ids=repr)
def test_kernels_against_direct_quadrature(activation):
    z = np.linspace(-9, 9, 1201)
    weights = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
    cases = np.array([(0.01, 0.02, 0.5), (1, 3, -0.9), (5, 5, 1), (40, 30, 0.99), (40, 0.1, 0.3)])
    left, right, rho = cases.T
    values = jax.jit(type(activation).kernel)(activation, rho * np.sqrt(left * right), left, right)
    for value, (left, right, rho) in zip(values, cases, strict=True):
        other = np.sqrt(right) * (rho * z[:, None] + np.sqrt(1 - rho**2) * z)
        exact = (weights * activation(np.sqrt(left) * z)) @ activation(other) @ weights
        assert value == approx(exact, abs=1e-7)


def test_erf_threshold_has_a_closed_form():
    # g² = √(1 + πu), and E φ² = (2/π) arcsin(πu / (2 + πu)).
    gain = 1.7
    variance = (gain**4 - 1) / np.pi
    square = 2 / np.pi * np.arcsin(np.pi * variance / (2 + np.pi * variance))
    level = rd.critical_feedback(rd.Model(gain, activation=rd.Erf()))
    assert level == approx(np.sqrt(variance - gain**2 * square), rel=1e-10)


@pytest.mark.slow
def test_a_users_function_gives_what_the_built_in_does():
    # φ(x) = tanh(2x) / 2 is tanh with x and the feedback halved.
    own, built_in = rd.Model(1.5, activation=lambda x: jnp.tanh(2 * x) / 2), rd.Model(1.5)
    assert rd.critical_feedback(own) == approx(rd.critical_feedback(built_in) / 2, rel=1e-10)
    state, expected = rd.stationary(own, 0.1), rd.stationary(built_in, 0.2)
    assert_close([4 * state.plateau, state.lyapunov], [expected.plateau, expected.lyapunov], 1e-6)


@pytest.mark.slow
def test_an_activation_with_a_kink_is_reported():
    model = MODEL.replace(activation=lambda x: jnp.clip(x, -1, 1))
    with pytest.raises(rd.SolverError, match="smooth"):
        rd.critical_feedback(model)
    solution = jax.jit(lambda model: rd.solve(model, TS / 10))(model)
    assert solution.status == "activation_unresolved" and np.isnan(solution.output).all()


@pytest.mark.parametrize("activation", [lambda x: jnp.clip(x, -1, 1), jnp.sign])
@pytest.mark.slow
def test_kinks_and_jumps_are_reported_without_chaos_too(activation):
    model = rd.Model(0.9, activation=activation)
    assert jax.jit(rd.stationary)(model, 1.0).status == "activation_unresolved"
    assert np.isnan(rd.critical_feedback(model, throw=False))


@pytest.mark.slow
def test_a_quiet_state_beside_a_chaotic_one_has_no_threshold():
    model = rd.Model(2.2, activation=lambda x: jnp.tanh(x - 1) + jnp.tanh(1.0))
    with pytest.raises(rd.SolverError, match="bistable"):
        rd.critical_feedback(model)
    assert rd.critical_feedback(model.replace(gain=1.0)) == 0
    assert rd.critical_feedback(model.replace(gain=3.0)) > 0


@pytest.mark.slow
def test_a_variance_past_the_default_series_gets_a_longer_one():
    model = rd.Model(12.0, 0.0)
    state = rd.stationary(model)
    assert state.variance > 50
    assert_close(rd.solve(model, TS / 10).variance, state.variance, 1e-6)
