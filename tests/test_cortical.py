"""Rectified units, a bias and mean coupling."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import approx, assert_close, assert_gradient, assert_slopes, differences
from scipy import integrate, optimize, stats

import rnn_dmft as rd

STEADY = rd.Model(1.7, 0.1, activation=rd.ReLU(), bias=1.0, mean_coupling=-5.0)
MODEL, TS = STEADY.replace(initial_variance=0.6), np.linspace(0, 30, 10)
KEY = jax.random.key(3)


def rate(mean, deviation):
    return mean * stats.norm.cdf(mean / deviation) + deviation * stats.norm.pdf(mean / deviation)


@pytest.mark.core
def test_the_rectifiers_kernel_and_its_derivatives_against_quadrature():
    def exact(covariance, left, right, one, other):
        def integrand(x):
            given = other + covariance / left * (x - one), np.sqrt(right - covariance**2 / left)
            return x * stats.norm.pdf(x, one, np.sqrt(left)) * rate(*given)

        return integrate.quad(integrand, 0, abs(one) + 12 * np.sqrt(left), epsabs=1e-15)[0]

    cases = [(0.3, 1, 2, 0, 0), (-1.3, 1, 2, 0.5, -1), (0.999, 1, 1, -0.4, -0.38), (2, 3, 2, 5, 0)]
    cases = np.array([*cases, (0.8, 1, 1, -4, -3.5)])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(lambda x: rd.ReLU().kernel(*x))))(cases)
    for case, value, slope in zip(cases, values, slopes, strict=True):
        assert value == approx(exact(*case), rel=1e-8)
        expected = [(exact(*(case + h)) - exact(*(case - h))) / 2e-6 for h in 1e-6 * np.eye(5)]
        np.testing.assert_allclose(slope, expected, 1e-5, 1e-9)
    assert rd.ReLU().kernel(*cases[0, :3]) == approx(values[0], rel=1e-10)


def test_jax_relu_selects_the_exact_kernel():
    assert STEADY.replace(activation=jax.nn.relu).activation == rd.ReLU()


@pytest.mark.parametrize(("bias", "coupling"), [(1, -5), (100, -100), (1e-3, -1.5)])
def test_inhibited_rectifiers_turn_chaotic_at_root_two(bias, coupling):
    model = STEADY.replace(bias=bias, mean_coupling=coupling, target=0)
    assert rd.critical_gain(model) == approx(np.sqrt(2), abs=1e-9)
    below, above = (model.replace(gain=np.sqrt(2) + shift) for shift in (-1e-4, 1e-4))
    assert rd.critical_feedback(below) == 0 < rd.critical_feedback(above)
    assert rd.stationary(below).lyapunov < 0 < rd.stationary(above).lyapunov < 1e-4


@pytest.mark.parametrize("scale", [1e-3, 40])
@pytest.mark.parametrize("start", [MODEL, pytest.param(STEADY, marks=pytest.mark.slow)])
def test_a_rectified_network_has_no_scale(start, scale):
    model = start.replace(input=0.3)
    changes = {
        "bias": scale,
        "target": scale,
        "input": 0.3 * scale,
        "learning_rate": 0.1 / scale**2,
    }
    if start is MODEL:
        changes["initial_variance"] = 0.6 * scale**2
    one, other = rd.solve(model, TS), rd.solve(model.replace(**changes), TS)
    for name, power in {"output": 1, "mean": 1, "mean_rate": 1, "variance": 2}.items():
        assert_close(getattr(other, name) / scale**power, getattr(one, name), 1e-6)


def test_uncoupled_units_follow_their_mean():
    # With no variance, m' = -m + J₀ m + b.
    model = MODEL.replace(gain=0, feedback_scale=0, initial_variance=0, time_constant=20)
    solution = rd.solve(model, TS)
    assert_close(solution.mean, (1 - np.exp(-6 * TS / 20)) / 6, 1e-6)
    assert_close(solution.mean_rate, solution.mean, 1e-9)


def test_strong_inhibition_takes_few_more_blocks():
    weak, strong = (
        rd.solve(MODEL.replace(mean_coupling=-size, bias=size / 5), 400 * TS / 30).blocks
        for size in (5, 100)
    )
    assert strong <= 1.3 * weak


@pytest.mark.parametrize(
    "changes",
    [
        {},
        pytest.param(
            {"noise_variance": 0.1, "mean_coupling": -50, "bias": 40}, marks=pytest.mark.slow
        ),
        pytest.param(
            {"activation": jax.nn.softplus, "gain": 2.2, "bias": 8}, marks=pytest.mark.slow
        ),
    ],
)
def test_a_steady_start_stays_steady(changes):
    model = STEADY.replace(learning_rate=0, **changes)
    solution, state = rd.solve(model, TS, two_time=True), rd.stationary(model)
    assert state.plateau < 0.99 * state.variance
    assert_close(solution.covariance, state.autocovariance(TS - TS[:, None]), 1e-6)
    assert_close(solution.correlation[0], state.autocorrelation(TS), 1e-6)
    assert_close(solution.mean, state.mean, 1e-6)
    assert_close(solution.mean_rate, state.mean_rate, 1e-6)


@pytest.mark.slow
def test_the_critical_time_of_rectifiers():
    time = rd.critical_time(STEADY)
    assert_close(rd.solve(STEADY, [time]).output, 0.675217054, 1e-6)
    # Too little inhibition leaves over 1 / g² of the units active, whatever the feedback.
    endless = rd.transition(STEADY.replace(gain=2.55))
    assert endless.feedback == np.inf and endless.status == "never"


@pytest.mark.slow
@pytest.mark.parametrize("noise", [1e-4, 0.05, 1.0])
def test_the_exponent_of_noisy_rectifiers_vanishes_at_their_threshold(noise):
    model = STEADY.replace(gain=1.9, noise_variance=noise, bias=8.0)
    assert abs(rd.stationary(model, rd.critical_feedback(model)).lyapunov) < 2e-7


@pytest.mark.slow
def test_growth_without_bound_is_reported_with_its_time():
    # With no mean, a fixed point's variance grows at the rate 2 (g / √2 - 1) or faster.
    model = MODEL.replace(gain=2.0, bias=0, mean_coupling=0, learning_rate=0)
    solution = rd.solve(model, [500.0], throw=False)
    assert solution.status == "diverged" and 15 < solution.reached < 40
    runs = rd.simulate(model, [500.0], size=400, trials=4, key=KEY, throw=False)
    assert runs.status == "diverged" and runs.reached == approx(solution.reached, rel=0.3)
    with pytest.raises(rd.SolverError, match=r"at t = \d.*diverged"):
        rd.solve(model.replace(learning_rate=0.1), [500.0])
    assert (
        rd.solve(MODEL.replace(gain=0, mean_coupling=1.5), [500.0], throw=False).status
        == "diverged"
    )
    model = model.replace(initial_variance=None, bias=1)
    assert rd.stationary(model, throw=False).status == "diverged"
    assert rd.transition(model, throw=False).status == "diverged"
    assert rd.solve(model, TS, throw=False).status == "diverged"


def test_a_state_is_found_right_up_to_where_it_is_lost():
    # Under a negative bias the field u - g² E φ² peaks where g² Φ = 1.
    model, level = STEADY.replace(gain=2.0, bias=-1, mean_coupling=0), stats.norm.ppf(0.25)
    deviation = -1 / level
    most = np.sqrt(4 * rate(-1, deviation))
    state = rd.stationary(model, most * (1 - 1e-6))
    assert state.variance == approx(deviation**2, rel=1e-2) and state.stability < 1
    assert rd.stationary(model, most * (1 + 1e-6), throw=False).status == "diverged"
    assert rd.stationary(model).variance == 0 and rd.stationary(model).mean == -1


@pytest.mark.slow
def test_states_that_coexist_are_reported():
    model = rd.Model(0.5, 0.1, mean_coupling=2.0, bias=0.1)
    for result in rd.stationary, rd.transition, lambda m, throw: rd.solve(m, TS, throw=throw):
        assert result(model, throw=False).status == "bistable"
    assert rd.simulate(model, TS, size=50, key=KEY, throw=False).status == "bistable"
    for sign in -1, 1:  # a strong bias leaves one, and a start chooses one
        tipped = model.replace(bias=sign * 0.8, learning_rate=0)
        settled = rd.solve(tipped.replace(initial_variance=1.0), [200.0])
        assert_close(settled.mean, rd.stationary(tipped).mean, 1e-6)
    quiet_or_chaotic = rd.Model(2.2, activation=lambda x: jnp.tanh(x - 1) + jnp.tanh(1.0))
    assert rd.stationary(quiet_or_chaotic, throw=False).status == "bistable"


@pytest.mark.slow
def test_the_second_state_appears_at_the_fold():
    def fold(coupling):  # of m = J₀ tanh m + b
        return optimize.minimize_scalar(lambda m: m - coupling * np.tanh(m), bounds=(0, 5)).fun

    model = rd.Model(0.0, mean_coupling=2.0, bias=0.0)
    statuses = [rd.stationary(model.replace(bias=x * fold(2)), throw=False) for x in (0.999, 1.001)]
    assert [state.status.name for state in statuses] == ["bistable", "success"]


@pytest.mark.slow
def test_a_bias_is_a_shift_of_the_activation():
    biased = rd.Model(1.8, 0.1, bias=-0.5, activation=rd.Erf())
    shifted = rd.Model(1.8, 0.1, activation=lambda x: rd.Erf()(x - 0.5))
    assert_close(rd.solve(biased, TS).output, rd.solve(shifted, TS).output, 1e-6)


@pytest.mark.slow
def test_a_class_that_knows_nothing_of_means_takes_one():
    class Sine(rd.Activation):
        def __call__(self, x):
            return jnp.sin(x)

        def marginal(self, variance):
            return jnp.exp(-variance / 2)[None]

        def correlate(self, covariance, left, right):
            return left[0] * right[0] * jnp.sinh(covariance)

    model = MODEL.replace(activation=Sine(), mean_coupling=-0.5)
    solution = rd.solve(model, TS, two_time=True)
    mean, variance, covariance = solution.mean, solution.variance, solution.covariance
    expected = np.exp(covariance) * np.cos(mean - mean[:, None])
    expected -= np.exp(-covariance) * np.cos(mean + mean[:, None])
    assert_close(
        solution.correlation, expected * np.exp(-(variance + variance[:, None]) / 2) / 2, 1e-6
    )
    assert_close(rd.solve(model, [4000.0]).mean, rd.stationary(model, 1.0).mean, 1e-6)


@pytest.mark.slow
def test_tanh_with_a_mean_reaches_large_variances_under_jit():
    model = rd.Model(4.0, 0.5, 5.0, bias=1.0, initial_variance=1.0)
    variance = jax.jit(lambda model: rd.solve(model, [200.0]).variance)(model)
    assert_close(variance, rd.stationary(model, 5.0).variance, 1e-6)


@pytest.mark.slow
def test_a_bias_wakes_silent_rectifiers():
    model = STEADY.replace(bias=rd.Steps([5.0], [-1, 1]), gain=1.2, mean_coupling=-2)
    woken = rd.solve(model, 5 + np.log(2) + TS)  # when the mean passes 0
    fresh = rd.solve(model.replace(bias=rd.Steps([5.0], [1, 1]), initial_variance=0), TS)
    assert_close(woken.output, fresh.output, 1e-6)
    assert_close(woken.variance, fresh.variance, 1e-6)
    assert rd.crossing_time(MODEL.replace(bias=-1), 0.5) == np.inf


@pytest.mark.slow
def test_rectifiers_without_a_mean():
    model = rd.Model(1.2, 0.5, activation=rd.ReLU(), initial_variance=1.0)
    assert_close(rd.solve(model, [400.0]).variance, 1 / (1 - 1.2**2 / 2), 1e-6)
    assert not rd.solve(model.replace(initial_variance=0), TS).output.any()


def test_any_other_kink_is_refused_without_longer_series(compilations):
    with pytest.raises(rd.SolverError, match="kink: use rd.ReLU"):
        rd.solve(MODEL.replace(activation=jax.nn.leaky_relu), TS)
    assert compilations.count("jit(_scan)") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"learning_rate": 1.0, "target": 1.3},  # frozen for most of the time
        {"noise_variance": 0.05},
        {"activation": jax.nn.softplus},
    ],
    ids=["frozen", "noisy", "softplus"],
)
def test_gradients(changes):
    def total(model, tolerance=None):
        solution = rd.solve(model, TS * (10 if "target" in changes else 1), tolerance=tolerance)
        return jnp.sum(solution.output + solution.variance + solution.mean + solution.mean_rate)

    model = MODEL.replace(**changes)
    if "target" in changes:  # in all parameters, which takes the reverse pass
        assert_gradient(jax.grad(total)(model), differences(partial(total, tolerance=1e-8), model))
    else:
        names = {"gain", "mean_coupling", "bias", "noise_variance"} & model.parameters().keys()
        assert_slopes(total, model, *sorted(names), exact=partial(total, tolerance=1e-8))


@pytest.mark.slow
def test_gradients_through_the_steady_state():
    def measure(model):
        chaotic, frozen = rd.stationary(model, 0.3), rd.stationary(model, 1.0)
        states = chaotic.lyapunov + chaotic.plateau + frozen.lyapunov + frozen.mean_rate
        return rd.critical_time(model) + rd.critical_gain(model) + states

    assert_slopes(measure, STEADY, "gain", "bias", "mean_coupling", "target")


@pytest.mark.parametrize(
    "changes",
    [
        {"bias": 30.0, "mean_coupling": -30.0, "gain": 1.6, "target": 1.5},
        pytest.param({"initial_variance": None, "noise_variance": 0.05}, marks=pytest.mark.slow),
        pytest.param(
            {"activation": rd.Tanh(), "bias": rd.Steps([10.0], [0.4, 1]), "mean_coupling": -1},
            marks=pytest.mark.slow,
        ),
    ],
    ids=["balanced", "noisy", "tanh"],
)
def test_networks_follow_the_theory_and_would_not_follow_a_wrong_one(changes):
    model, ts = MODEL.replace(**changes), TS / 2
    runs = rd.simulate(model, ts, size=1000, trials=24, key=KEY)

    def worst(**wrong):
        return max(
            rd.compare(rd.solve(model.replace(**wrong), ts), runs).largest_deviations.values()
        )

    assert {"mean", "mean_rate"} <= runs.to_xarray().keys()
    assert worst() < 4.5 and worst(mean_coupling=1.2 * model.mean_coupling) > 8


def test_the_phase_diagram_shows_chaos_and_divergence_that_feedback_causes():
    model, gains = STEADY.replace(bias=-1), np.array([1.2, 3, 6])
    ax = rd.plot.phase_diagram(model, gains)
    names = [patch.get_label() for patch in ax.patches]
    for column, gain in enumerate(gains):
        for row in 0, 100, 399:
            state = rd.stationary(model.replace(gain=gain), 1.25 * row / 399, throw=False)
            name = "diverging" if not state.ok else "chaotic" if state.chaotic else "fixed point"
            assert ax.collections[names.index(name)].get_array()[row, column]
    assert names == ["chaotic", "fixed point", "diverging"]


@pytest.mark.parametrize(("gain", "rate"), [(1.0, 0), (2.2, 0.1), (2.4, 0)])
def test_rectifiers_that_fall_silent_stay_silent(gain, rate):
    model = MODEL.replace(gain=gain, bias=0, learning_rate=rate, initial_variance=1)
    solution = rd.solve(model, 100 + 30 * TS)
    assert_close([solution.variance, solution.output, solution.mean], 0, 1e-9)
    assert solution.blocks < 500  # no more than a chaotic run takes


def test_the_critical_gain_is_that_of_the_state_that_the_network_is_in():
    assert rd.critical_gain(STEADY.replace(mean_coupling=0)) == approx(np.sqrt(2), abs=1e-7)
    assert rd.critical_gain(STEADY.replace(bias=-1, target=0)) == np.inf
    with pytest.raises(rd.SolverError, match="no_onset"):
        rd.critical_gain(STEADY.replace(bias=-1, mean_coupling=0.5))


def test_rest_without_a_bias_keeps_its_share_of_active_units():
    level = optimize.brentq(lambda h: h + 5 * rate(h, 1), -2, 0)
    state = rd.stationary(STEADY.replace(bias=0))
    assert_close(state.lyapunov, 1.7 * np.sqrt(stats.norm.cdf(level)) - 1, 1e-6)


@pytest.mark.slow
def test_a_large_but_bounded_mean_is_no_divergence():
    model = MODEL.replace(gain=0, learning_rate=0.01, mean_coupling=0.995, feedback_scale=0)
    runs = rd.simulate(model, [0, 400], size=20, key=KEY)
    assert_close(runs.mean[0, -1], 200 * (1 - np.exp(-2)), 1e-2)


@pytest.mark.slow
def test_gradients_where_there_is_no_chaos():
    @jax.grad
    def gradient(model):
        state = rd.stationary(model, model.target)
        return state.variance + state.mean + state.lyapunov + rd.critical_feedback(model)

    silent = gradient(STEADY.replace(gain=1.2, bias=-1, target=0))
    assert_close([silent.gain, silent.bias, silent.mean_coupling], [0, 1, 0], 1e-9)
    assert_close(gradient(STEADY.replace(gain=0, mean_coupling=0)).target, 2, 1e-9)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"bias": [1, 2]}, "bias must be one number"),
        ({"bias": np.nan}, "bias.*finite"),
        ({"mean_coupling": [1, 2]}, "mean_coupling must be a number"),
    ],
)
def test_bad_input(changes, words):
    with pytest.raises(ValueError, match=words):
        MODEL.replace(**changes)
