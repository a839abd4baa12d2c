"""The theory of networks with inputs, noise, teacher forcing and schedules."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    approx,
    assert_close,
    assert_gradient,
    assert_slopes,
    differences,
    reference,
    reference_model,
    shifted_tanh,
)

import rnn_dmft as rd
from rnn_dmft.numerics.collocation import radau

CURVES, STATES = reference("driven_two_time"), reference("driven_stationary")
MODEL, TS = rd.Model(1.6, 0.2, initial_variance=1.0), np.linspace(0, 30, 10)
NOISY = MODEL.replace(noise_variance=0.1)
STEADY = rd.Model(1.7, 0.15, noise_variance=0.1, input=0.2)
COSTLY = "bias_and_mean_coupling", "sigmoid", "softplus", "relu_noise", "noise_least_squares"
PRECISIONS = pytest.mark.parametrize(
    "tolerance", ["float64", pytest.param("float32", marks=pytest.mark.slow)], indirect=True
)


@PRECISIONS
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n in COSTLY)) for n in CURVES]
)
def test_reference_curves(name, tolerance):
    entry = CURVES[name]
    solution = rd.solve(reference_model(entry["model"]), entry["ts"], two_time=True)
    for curve in "output", "variance", "mean", "mean_rate":
        assert_close(getattr(solution, curve), entry[curve], tolerance)
    assert_close(solution.correlation[-1], entry["correlation_with_last_time"], tolerance)


@PRECISIONS
@pytest.mark.parametrize(
    "entry",
    [*STATES[:2], pytest.param(STATES[2], marks=pytest.mark.slow), *STATES[3:]],
    ids=["noise", "input", "bias", "relu", "plain"],
)
def test_reference_states(entry, tolerance):
    model = reference_model(entry["model"])
    assert_close(rd.critical_feedback(model), entry["critical_feedback"], tolerance)
    for expected in entry["states"]:
        state = rd.stationary(model, expected["output"])
        assert state.chaotic == (expected.get("lyapunov", -1) > 0)
        for name in {"variance", "plateau", "mean", "lyapunov"} & expected.keys():
            assert_close(getattr(state, name), expected[name], tolerance)


def test_noise_delays_the_onset_of_chaos():
    """Schuecker, Goedeke and Helias, Phys. Rev. X 8, 041029, put it at gain 1.48."""
    model = rd.Model(1.0, 0.1, 0.0, noise_variance=0.125)
    gain = rd.critical_gain(model)
    assert gain == approx(1.475568, abs=1e-6)
    state = rd.stationary(model.replace(gain=gain))
    assert state.variance == approx(0.7418094, abs=1e-7) and abs(state.lyapunov) < 1e-7
    assert (
        rd.critical_feedback(model.replace(gain=1.47))
        == 0
        < rd.critical_feedback(model.replace(gain=1.48))
    )
    trained = model.replace(target=0.5)
    assert rd.critical_feedback(trained.replace(gain=rd.critical_gain(trained))) == approx(0.5)


def test_noise_alone_is_an_ornstein_uhlenbeck_process():
    model = NOISY.replace(gain=0, learning_rate=0, time_constant=4, noise_variance=0.3)
    lag, total = abs(TS - TS[:, None]) / 4, (TS + TS[:, None]) / 4
    covariance = rd.solve(model, TS, two_time=True).covariance
    assert_close(covariance, 0.3 * np.exp(-lag) + 0.7 * np.exp(-total), 1e-6)
    state = rd.stationary(model)
    assert_close(state.autocovariance(TS), 0.3 * np.exp(-TS / 4), 1e-9)
    assert_close(state.lyapunov, -1 / 4, 1e-6)


def test_weak_noise_in_a_linear_network():
    # Δ(τ) = D exp(-k τ) / k, with k² = 1 - g².
    state, rate = rd.stationary(NOISY.replace(gain=0.6, noise_variance=1e-10)), 0.8
    assert_close(state.autocovariance(TS / 10) / 1e-10, np.exp(-rate * TS / 10) / rate, 2e-4)
    assert_close(state.lyapunov, 0.6 - 1, 1e-6)


@pytest.mark.parametrize("noise", [0.0, 1e-12])
def test_vanishing_noise_is_no_noise(noise):
    model = MODEL.replace(noise_variance=noise)
    assert_close(rd.solve(model, TS).output, rd.solve(MODEL, TS).output, 1e-6)
    assert_close(rd.critical_feedback(model), rd.critical_feedback(MODEL), 1e-6)
    for output in 0.0, 0.3, 2.0:
        state, expected = rd.stationary(model, output), rd.stationary(MODEL, output)
        for name in "variance", "plateau", "lyapunov":
            assert_close(getattr(state, name), getattr(expected, name), 1e-6)


@pytest.mark.parametrize("gain", [0.5, 1.7, 3.0])
def test_a_steady_start_stays_steady(gain):
    model = STEADY.replace(gain=gain, learning_rate=0)
    solution, state = rd.solve(model, TS, two_time=True), rd.stationary(model)
    assert_close(solution.covariance, state.autocovariance(TS - TS[:, None]), 1e-6)


def test_the_critical_time_with_noise_and_input():
    time = rd.critical_time(STEADY)
    assert_close(rd.solve(STEADY, [time]).output, rd.critical_feedback(STEADY), 1e-6)
    assert rd.critical_time(STEADY.replace(input=2.0)) == 0
    assert rd.critical_time(STEADY.replace(target=0.05)) == np.inf


def test_noise_or_an_input_lets_a_resting_network_learn():
    for changes in {"noise_variance": 0.1, "input": 0.0}, {"noise_variance": 0.0, "input": 0.3}:
        model = STEADY.replace(gain=0.5, **changes)
        assert_close(rd.solve(model, [rd.crossing_time(model, 0.5)]).output, 0.5, 1e-6)


def test_errors_fall_at_high_order_as_noisy_blocks_shrink():
    # Without recurrence the answer is known. On the square the kink would leave second order.
    model = NOISY.replace(gain=0, learning_rate=0, noise_variance=1, initial_variance=1)
    solver, nodes, errors = rd.TwoTimeSolver(model, 1e-10), radau(12).nodes, []
    for length in 16.0, 8.0, 4.0:
        state = eqx.tree_at(lambda state: state.length, solver.init(), jnp.array(length, float))
        piece = solver.step(state, length)[1]
        exact = np.exp(-length * np.outer(nodes, 1 - nodes))
        errors.append(abs(piece.covariance[1:, -1] - exact).max())
    assert np.all(np.log2(np.divide(errors[:-1], errors[1:])) > 9)


@pytest.mark.parametrize(
    "changes",
    [
        {"weight_decay": 0.02},
        pytest.param(
            {"rule": rd.LeastSquares(), "noise_variance": 0.05, "learning_rate": 2},
            marks=pytest.mark.slow,
        ),
    ],
    ids=["delta", "least-squares"],
)
def test_a_schedule_is_a_stop_or_a_rate(changes):
    model = MODEL.replace(**changes)
    stopped = rd.solve(model.replace(schedule=rd.Steps([12.0], [1, 0])), TS)
    assert_close(stopped.output, rd.solve(model.replace(learning_stop=12), TS).output, 1e-6)
    # The pace multiplies the rate and the decay, and P' too.
    slower = model.replace(
        learning_rate=model.learning_rate / 2, weight_decay=model.weight_decay / 2
    )
    halved = rd.solve(model.replace(schedule=rd.Steps([99.0], [0.5, 0])), TS)
    assert_close(halved.output, rd.solve(slower, TS).output, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [None, 0.0])
@pytest.mark.parametrize("rule", [rd.DeltaRule(), rd.LeastSquares()], ids=repr)
def test_a_smooth_schedule_follows_its_closed_form(rule, noise):
    # With φ = 1/2 throughout, only the integral K of the pace matters.
    model = rd.Model(0, 0.4, feedback_scale=0, initial_variance=0, rule=rule, noise_variance=noise)
    model = model.replace(
        schedule=1 + rd.Sinusoid(1, 9), activation=rd.Smooth(lambda x: 0.5 + 0 * x, 16)
    )
    learned = 0.1 * (TS + 9 / (2 * np.pi) * (1 - np.cos(2 * np.pi * TS / 9)))
    error = np.exp(-learned) if isinstance(rule, rd.DeltaRule) else 1 / (1 + learned)
    assert_close(rd.solve(model, TS).output, 1 - error, 1e-6)


@pytest.mark.slow
def test_full_forcing_is_an_input():
    wave = rd.Sinusoid(0.8, 15.0)
    forced = rd.solve(MODEL.replace(target=wave, teacher_forcing=1), TS)
    driven = rd.solve(MODEL.replace(target=wave, input=wave, feedback_scale=0), TS)
    assert_close(forced.output, driven.output, 1e-6)


class Saturating(rd.Term):
    """More feedback, which is linear while `size` is large."""

    size: jax.Array = rd.parameter(rd.POSITIVE)

    def field(self, now):
        return self.size * jnp.tanh(now.output / self.size)


def test_a_users_term_joins_the_source():
    solution = rd.solve(MODEL.replace(terms=[Saturating(1e5)]), TS)
    assert_close(solution.output, rd.solve(MODEL.replace(feedback_scale=2**0.5), TS).output, 1e-6)


def test_the_error_does_not_depend_on_the_times():
    model, fine = MODEL.replace(target=rd.Sinusoid(1.0, 15.0)), np.linspace(7.3, 26.1, 2001)
    squares = (rd.solve(model, fine).output - model.target(fine)) ** 2
    simpson = (squares[:-2:2] + 4 * squares[1::2] + squares[2::2]).mean() / 6
    assert_close(rd.solve(model, [0, 30]).error(7.3, 26.1), np.sqrt(simpson), 1e-6)
    assert_close(rd.solve(model.replace(learning_rate=0), [0, 30]).error(), 0.5**0.5, 1e-9)
    with pytest.raises(ValueError, match="start must be before end"):
        rd.solve(model, [0, 30]).error(5, 5)


def total(model):
    solution = rd.solve(model, TS)
    return jnp.sum(solution.output) + jnp.sum(solution.variance)


@pytest.mark.slow
def test_gradients_in_every_term_at_once():
    knots = [4.0, 11.0, 21.0]
    model = NOISY.replace(
        input=rd.Sampled(knots, [0.3, -0.6, 0.5]),
        schedule=rd.Sampled([6.0, 17.0], [1.0, 0.3]),
        teacher_forcing=0.4,
        learning_stop=25.0,
    )
    assert_gradient(jax.grad(total)(model), differences(total, model))


@pytest.mark.slow
def test_gradients_through_a_noisy_steady_state():
    def measure(model):
        return (
            rd.critical_time(model) + rd.stationary(model, 0.1).lyapunov + rd.critical_gain(model)
        )

    assert_slopes(measure, STEADY, "gain", "noise_variance", "input", "target")


@pytest.mark.slow
def test_gradient_of_the_error_with_noisy_least_squares():
    def loss(model):
        return rd.solve(model, TS).error(12.0, 20.0)

    model = NOISY.replace(rule=rd.LeastSquares(), learning_rate=2.0, learning_stop=12.0 - 1)
    assert_slopes(loss, model, "gain", "learning_rate", "noise_variance", "learning_stop")


@pytest.mark.slow
def test_an_activation_that_is_not_odd_settles_on_its_noisy_state():
    model = rd.Model(2.2, 0.0, activation=shifted_tanh, noise_variance=0.1, initial_variance=1.0)
    solution, state = rd.solve(model, 300 + TS, two_time=True), rd.stationary(model)
    assert state.plateau > 0.1
    assert_close(solution.covariance[0], state.autocovariance(TS), 2e-6)


TERMS = {
    "input": {"input": 0.2},
    "a moving input": {"input": rd.Sinusoid(0.5, 10)},
    "noise_variance": {"noise_variance": 0.1},
    "teacher_forcing": {"teacher_forcing": 0.5},
    "schedule": {"schedule": rd.Steps([20.0], [1, 0.5])},
    "a moving bias": {"bias": rd.Sinusoid(0.5, 10), "activation": rd.ReLU(), "gain": 1.2},
    "bias or mean_coupling or ReLU": {"bias": 1, "mean_coupling": -5, "activation": rd.ReLU()},
    "Saturating": {"terms": [Saturating(1.0)]},
}
UNSTEADY = {"a moving input", "a moving bias", "Saturating"}
METHODS = {
    "solve": (lambda m: rd.solve(m, TS).output, set()),
    "crossing_time": (lambda m: rd.crossing_time(m, 0.01, 50), set()),
    "stationary": (lambda m: rd.stationary(m).variance, UNSTEADY),
    "critical_feedback": (rd.critical_feedback, UNSTEADY),
    "critical_feedback_scale": (rd.critical_feedback_scale, UNSTEADY),
    "critical_gain": (rd.critical_gain, UNSTEADY),
    "critical_time": (lambda m: rd.critical_time(m, 200), UNSTEADY | {"teacher_forcing"}),
    "quasi_static": (lambda m: rd.quasi_static(m, TS).output, set(TERMS)),
    "slow_critical_time": (lambda m: rd.critical_time(m, method="quasi_static"), set(TERMS)),
    "incubation_time": (rd.incubation_time, set(TERMS)),
}


@pytest.mark.slow
@pytest.mark.parametrize("term", TERMS)
def test_every_method_covers_each_term_or_names_it(term):
    model = MODEL.replace(**TERMS[term])
    for method, refused in METHODS.values():
        if term in refused:
            with pytest.raises(ValueError, match=f"not_covered.*{term}"):
                method(model)
        else:
            assert np.isfinite(method(model)).all()


def test_a_rule_that_knows_nothing_of_noise_is_not_trusted_with_it():
    class Plain(rd.DeltaRule):
        takes_triangle = False

    solution = rd.solve(NOISY.replace(rule=Plain()), TS, throw=False)
    assert solution.status == "not_covered" and "noise" in solution.status.message


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"noise_variance": -0.1}, ValueError, "noise_variance.*at least 0"),
        ({"noise_variance": [0.1, 0.2]}, ValueError, "noise_variance must be a number"),
        ({"teacher_forcing": 1.1}, ValueError, "teacher_forcing.*from 0 to 1"),
        ({"schedule": -1}, ValueError, "schedule.*at least 0"),
        ({"schedule": rd.Steps([1.0], [1, -1])}, ValueError, "schedule.*at least 0"),
        ({"schedule": [1, 0]}, ValueError, "schedule.*rd.Steps"),
        ({"input": np.ones((50, 2))}, ValueError, "input.*rd.Sampled"),
        ({"terms": [3]}, TypeError, "terms"),
    ],
)
def test_bad_input(changes, error, words):
    with pytest.raises(error, match=words):
        MODEL.replace(**changes)


def test_a_schedule_that_turns_negative_fails_there():
    with pytest.raises(rd.SolverError, match="at t = .*negative_pace"):
        rd.solve(MODEL.replace(schedule=rd.Sinusoid(1, 20)), TS)


def test_the_error_sees_a_pulse_after_learning_has_stopped():
    def target(t):
        return 1 + 2 * jnp.exp(-(((t - 153) / 0.3) ** 2))

    model = rd.Model(1.3, 0.5, target, learning_stop=100.0, initial_variance=1.0)
    ts = np.linspace(100, 200, 2001)
    solution = rd.solve(model, ts)
    mean_square = np.trapezoid((target(ts) - solution.output) ** 2, ts) / 100
    assert_close(solution.error(), np.sqrt(mean_square), 1e-6)


def test_a_function_as_input_needs_no_learning():
    model = rd.Model(0.0, 0.0, input=jnp.sin, initial_variance=0.0)
    response = (np.sin(TS) - np.cos(TS) + np.exp(-TS)) / 2
    assert_close(rd.solve(model, TS).variance, response**2, 1e-6)


@pytest.mark.parametrize(
    "drive",
    [
        {"input": rd.Sinusoid(1.0, 6.0)},
        {"input": rd.Steps([3.0], [0.0, 1.0])},
        {"target": rd.Sinusoid(1.0, 6.0), "teacher_forcing": 1.0},
        {"noise_variance": 0.1},
    ],
    ids=["sinusoid", "step", "forcing", "noise"],
)
@pytest.mark.slow
def test_a_network_at_rest_wakes_like_one_nearly_at_rest(drive):
    rest, nearly = (rd.Model(0.9, 0.3, initial_variance=v, **drive) for v in (0.0, 1e-9))
    assert_close(rd.solve(rest, TS).output, rd.solve(nearly, TS, tolerance=1e-8).output, 1e-6)


@pytest.mark.slow
def test_no_noise_leaves_a_network_at_rest_and_faint_noise_is_refused():
    model = rd.Model(1.0, 1.0, noise_variance=0.0)
    assert not rd.solve(model, [1e5]).output.any()
    assert rd.solve(model.replace(noise_variance=1e-20), [1.0], throw=False).status == "faint_noise"


def test_a_term_that_only_claims_to_be_static_is_refused():
    class Hint(rd.Term):
        is_static = True

        def field(self, now):
            return 0.15 * now.target

    with pytest.raises(ValueError, match="Hint, whose field is not static"):
        rd.critical_feedback(rd.Model(1.3, terms=[Hint()]))


@pytest.mark.slow
def test_a_quiet_network_responds_to_the_square_of_its_input():
    def variance(value):
        return rd.stationary(rd.Model(0.5, input=value)).variance

    assert_close(jax.jacfwd(jax.jacfwd(variance))(0.0), 2 / (1 - 0.5**2), 1e-6)


@pytest.mark.slow
def test_a_jump_that_falls_on_another_signals_sample_keeps_its_derivative():
    sampled = rd.Sampled([0, 5, 10, 15, 20], [0, 0.2, 0.1, 0.3, 0])

    def output(time):
        schedule = rd.Steps(jnp.stack([time]), [1, 0])
        return rd.solve(MODEL.replace(input=sampled, schedule=schedule), [15.0]).output[0]

    assert_close(jax.grad(output)(5.0), jax.grad(output)(5 + 1e-7), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [None, 0.1])
def test_a_stop_that_falls_on_a_jump_has_its_own_derivative(noise):
    def output(times):
        cue = rd.Steps(times[:1], [0.0, 1.0])
        model = MODEL.replace(input=cue, learning_stop=times[1], noise_variance=noise)
        return rd.solve(model, [15.0]).output[0]

    together, apart = (jax.grad(output)(jnp.array([5.0, 5 - gap])) for gap in (0, 1e-6))
    assert_close(together, apart, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [10.0, 100.0, 1000.0])
def test_strong_noise_keeps_its_stationary_variance(noise):
    model = rd.Model(2.0, 0.0, noise_variance=noise, activation=rd.Erf(), time_constant=30.0)
    assert_close(
        rd.solve(model, [0, 90, 900, 9000.0]).variance, rd.stationary(model).variance, 1e-6
    )
