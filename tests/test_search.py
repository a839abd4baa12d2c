"""`find` and `fit`."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import approx

import rnn_dmft as rd

MODEL = rd.Model(1.3, 0.05, initial_variance=1.0)


@pytest.mark.parametrize("name", ["learning_rate", pytest.param("gain", marks=pytest.mark.slow)])
def test_find_recovers_planted_parameters(name):
    for planted in MODEL, MODEL.replace(gain=1.6, learning_rate=0.2, target=1.5):
        true = getattr(planted, name)
        for factor in 3, 1 / 3:  # for the gain, t_c is inf at one start and 0 at the other
            start = planted.replace(**{name: factor * true})
            root = rd.find(rd.critical_time, start, name, value=rd.critical_time(planted))
            assert getattr(root.model, name) == approx(true, rel=1e-6)
            assert root.solves <= 12


@pytest.mark.core
def test_find_under_vmap_and_grad():
    def gain(level):
        return rd.find(rd.critical_feedback, MODEL.replace(gain=0.5), "gain", level).model.gain

    gains, slopes = jax.vmap(jax.value_and_grad(gain))(np.array([1.0, -1.0]))
    assert gains[0] == approx(1.855589101, rel=1e-9)
    assert slopes[0] == approx(jax.grad(rd.critical_gain)(MODEL).target, rel=1e-6)
    assert np.isnan(gains[1]) and np.isnan(slopes[1])


@pytest.mark.parametrize(
    ("function", "name", "value", "bracket", "expected"),
    [
        (lambda m: m.learning_rate**-2, "learning_rate", 1e20, None, 1e-10),
        (lambda m: m.target + 5, "target", 3, None, -2),
        (lambda m: jnp.tanh(m.target - 30), "target", 0, None, 30),
        (lambda m: (m.gain - 2) ** 2, "gain", 1, (2, 5), 3),
        (lambda m: (m.gain - 1.5) ** 2, "gain", 0.01, (1.55, 2), 1.6),
        (lambda m: m.gain, "gain", 1.5, (2, 3), "no_solution"),
        (lambda m: jnp.where(m.gain < 1, 0, jnp.nan * m.gain), "gain", 1, None, "not_finite"),
        (lambda m: 1e4 * m.weight_decay, "weight_decay", 2, None, 2e-4),
        (lambda m: jnp.sqrt(1 - m.gain), "gain", 0.01, None, 0.9999),
        (lambda m: jnp.where(m.gain < 2, 1 / (2 - m.gain), jnp.inf), "gain", 1e3, None, 1.999),
        (lambda m: m.gain + 1, "gain", 0.5, None, "no_solution"),
        (lambda m: m.gain, "gain", 3, (1, 2), "no_solution"),
        (lambda m: (m.gain - 2) ** 2, "gain", -1, None, "no_solution"),
        (lambda m: jnp.floor(m.gain) + m.gain / 10, "gain", 2.5, None, "jump"),
        (lambda m: jnp.nan * m.gain, "gain", 1, None, "not_finite"),
    ],
)
def test_find_on_awkward_functions(function, name, value, bracket, expected):
    root = rd.find(function, MODEL, name, value, bracket=bracket, throw=False)
    if isinstance(expected, str):
        assert root.status == expected and np.isnan(root.parameter)
        with pytest.raises(rd.SolverError, match=expected):
            rd.find(function, MODEL, name, value, bracket=bracket)
    else:
        assert root.ok and root.parameter == approx(expected, rel=1e-6, abs=0)


def test_fit_recovers_gain_and_rate_from_a_learning_curve():
    ts = np.linspace(0, 60, 21)
    curve = rd.solve(MODEL.replace(gain=1.5, learning_rate=0.1), ts).output
    loss = lambda model: jnp.mean((rd.solve(model, ts).output - curve) ** 2)  # noqa: E731
    result = rd.fit(loss, MODEL, ["gain", "learning_rate"], optimizer=optax.adam(0.05))
    assert result.ok and result.loss == result.losses.min() < 1e-6 * result.losses[0]
    np.testing.assert_allclose([result.model.gain, result.model.learning_rate], [1.5, 0.1], 1e-3)


@pytest.mark.slow
def test_fit_finds_the_gain_that_learns_soonest():
    model = rd.Model(1.8, 0.1)
    result = rd.fit(lambda model: rd.crossing_time(model, 0.9), model, "gain")
    gains = np.linspace(1.3, 1.7, 41)
    times = [rd.crossing_time(model.replace(gain=gain), 0.9) for gain in gains]
    assert result.model.gain == approx(gains[np.argmin(times)], abs=0.01)
    assert result.loss <= min(times) * (1 + 1e-4)


@pytest.mark.slow
def test_fit_designs_a_target_schedule():
    ts = np.linspace(0, 40, 32)
    model = MODEL.replace(target=rd.Sampled(ts, np.ones(32)))
    loss = lambda model: jnp.mean((rd.solve(model, ts).output - 1) ** 2)  # noqa: E731
    with pytest.warns(UserWarning, match="best model so far"):
        result = rd.fit(
            loss, model, ["target"], optax.adam(0.2), bounds={"target": (0, 3)}, steps=30
        )
    assert loss(result.model) < 0.5 * loss(model)
    assert result.model.target.values.max() == 3 and result.model.target.values.min() >= 0


def bowl(model):
    return (model.gain - 2) ** 2 + jnp.sum((model.target + 1) ** 2)


@pytest.mark.parametrize("optimizer", [optax.adam(0.05), optax.sgd(0.05), optax.lbfgs()])
def test_fit_with_any_optimizer_and_bounds(optimizer):
    model, bounds = MODEL.replace(target=[1.0, 2.0]), {"gain": (None, 1.7)}
    result = rd.fit(bowl, model, ["gain", "target"], optimizer, bounds=bounds)
    assert result.ok and result.history["gain"].max() <= 1.7
    np.testing.assert_allclose([result.model.gain, *result.model.target], [1.7, -1, -1], atol=2e-3)


def test_fit_does_not_mistake_slow_progress_for_arrival():
    assert rd.fit(lambda model: 1e4 + bowl(model), MODEL, "gain").model.gain == approx(2, abs=0.02)
    with pytest.warns(UserWarning, match="too_many_iterations"):
        assert not rd.fit(bowl, MODEL, "gain", optax.sgd(1e-7), steps=50).ok
    with pytest.warns(UserWarning, match="flat"):
        assert not rd.fit(lambda model: jnp.maximum(model.gain, 2), MODEL, "gain").ok


def test_fit_steps_back_from_an_infinite_loss():
    loss = lambda model: jnp.where(model.gain < 2.05, bowl(model), jnp.inf)  # noqa: E731
    result = rd.fit(loss, MODEL, "gain", optax.adam(0.3), tolerance=1e-8)
    assert np.isfinite(result.losses).all() and result.model.gain == approx(2, abs=1e-3)
    with pytest.raises(ValueError, match="at the start is inf"):
        rd.fit(loss, MODEL.replace(gain=3), "gain")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: rd.find(bowl, MODEL, "gian", 1), ValueError, "gian.*gain"),
        (lambda: rd.find(bowl, MODEL, "learning_stop", 1), ValueError, "None"),
        (lambda: rd.find(bowl, MODEL, "gain", 1, bracket=(2, 1)), ValueError, "bracket"),
        (lambda: rd.find(lambda m: jnp.ones(2), MODEL, "gain", 1), TypeError, "one number"),
        (lambda: rd.fit(bowl, MODEL, []), ValueError, "names"),
        (lambda: rd.fit(bowl, MODEL, "gain", optax.adam), TypeError, "optimizer"),
        (lambda: rd.fit(bowl, MODEL, "gain", bounds={"target": (0, 1)}), ValueError, "target"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_function_sees_the_present_value_of_what_it_closes_over():
    def miss(model):
        return model.gain - wanted

    def loss(model):
        return miss(model) ** 2

    for wanted in 2.0, 3.0:
        assert rd.find(miss, MODEL, "gain").model.gain == approx(wanted)
        assert rd.fit(loss, MODEL, "gain").model.gain == approx(wanted, rel=1e-3)


def test_find_and_fit_keep_the_solvers_reason():
    model = MODEL.replace(weight_decay=0.01)

    def doubled(model):
        return 2 * rd.critical_time(model)

    assert (
        rd.find(doubled, model, "target", 50, bracket=(1, 2), throw=False).status == "needs_t_max"
    )
    with pytest.raises(ValueError, match="needs_t_max"):
        rd.find(doubled, model, "target", 50, bracket=(1, 2))
    with pytest.raises(ValueError, match="nan .needs_t_max"):
        rd.fit(doubled, model, "gain")
    with pytest.raises(ValueError, match="inf .never"):
        rd.fit(doubled, MODEL.replace(gain=3), "gain")


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["plain", "jit"])
def test_a_failure_inside_the_bracket_is_not_called_a_jump(transform):
    def gapped(model):
        rd.Status.first(step_too_small=abs(model.gain - 2) < 0.1).check()
        return model.gain

    root = transform(lambda m: rd.find(gapped, m, "gain", 2.0, bracket=(1, 3), throw=False))
    assert root(MODEL).status == "step_too_small"


def test_an_invalid_trial_is_a_wall_and_other_errors_are_raised():
    def shifted(model):
        return model.replace(gain=model.gain - 2).gain ** 2

    assert rd.find(shifted, MODEL, "gain", 4.0).parameter == approx(4)
    with pytest.raises(ValueError, match="ts must be"):
        rd.find(lambda model: rd.solve(model, [-1]).output, MODEL, "gain", 1)
    with pytest.raises(TypeError, match="jax.numpy"):
        rd.find(lambda model: np.sin(model.gain), MODEL, "gain", 1)


def test_the_derivative_of_a_root_in_a_closed_over_number():
    def root(scale):
        return rd.find(lambda model: scale * model.gain**2, MODEL, "gain", 4.0).parameter

    assert jax.grad(root)(1.0) == approx(-1)


def test_new_functions_compile_nothing_of_their_own(compilations):
    optimizer = optax.adam(0.1)
    for value in 2.0, 3.0:
        compilations.clear()
        root = rd.find(lambda model: model.gain * model.gain, MODEL, "gain", value**2)
        best = rd.fit(
            lambda model, value=value: (model.gain - value) ** 2, MODEL, "gain", optimizer
        )
        np.testing.assert_allclose([root.parameter, best.model.gain], value, 1e-3)
    assert not compilations


@pytest.mark.slow
def test_find_lengthens_the_series_as_a_plain_call_does():
    def variance(model):
        return rd.solve(model, [100.0]).variance[0]

    root = rd.find(variance, MODEL.replace(gain=10), "gain", variance(MODEL.replace(gain=12)))
    assert root.parameter == approx(12, rel=1e-5)
