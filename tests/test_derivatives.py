"""Derivatives against finite differences, under each transformation."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import approx, assert_close, assert_gradient, assert_slopes, differences

import rnn_dmft as rd

STEADY = rd.Model(1.4, 0.1, 0.9, feedback_scale=1.1, time_constant=1.2)
GAUSSIAN = STEADY.replace(initial_variance=0.8)
TS = np.linspace(0, 50, 6)
MODES = pytest.mark.parametrize("derivative", [jax.jacfwd, jax.jacrev])
SLOW_FORWARD = pytest.mark.parametrize(
    "derivative", [pytest.param(jax.jacfwd, marks=pytest.mark.slow), jax.jacrev]
)


def total(model):
    solution = rd.solve(model, TS)
    return jnp.sum(solution.output) + jnp.sum(solution.variance)


@pytest.mark.slow
@MODES
def test_output_in_every_parameter(derivative):
    target = rd.Sampled([3.0, 14.0, 27.0], [0.5, 1.2, 0.8])
    model = GAUSSIAN.replace(target=target, weight_decay=0.003, learning_stop=33.0)
    expected = differences(total, model)
    assert len(expected) == 9
    assert_gradient(derivative(total)(model), expected)
    on_knot, beside = (derivative(total)(model.replace(learning_stop=t)) for t in (14, 14.0001))
    assert on_knot.learning_stop == approx(beside.learning_stop, rel=1e-3)


@MODES
def test_critical_feedback(derivative):
    expected = differences(rd.critical_feedback, STEADY)
    assert_gradient(derivative(rd.critical_feedback)(STEADY), expected, 1e-8, 1e-10)


@pytest.mark.core
@SLOW_FORWARD
def test_critical_time_in_every_parameter(derivative):
    for model in STEADY, GAUSSIAN, STEADY.replace(learning_rate=0.003):  # the last takes many scans
        assert_gradient(derivative(rd.critical_time)(model), differences(rd.critical_time, model))


def at_gain(gain):
    return rd.critical_time(GAUSSIAN.replace(gain=gain))


@pytest.mark.parametrize(
    "batched",
    [
        pytest.param(jax.vmap(jax.grad(at_gain)), id="vmap-of-grad"),
        pytest.param(
            jax.grad(lambda gains: jax.vmap(at_gain)(gains).sum()),
            id="grad-of-vmap",
            marks=pytest.mark.slow,
        ),
        pytest.param(jax.vmap(jax.jacfwd(at_gain)), id="vmap-of-jacfwd", marks=pytest.mark.slow),
    ],
)
def test_batches_with_infinite_and_invalid_lanes(batched):
    slopes = batched(np.array([1.2, 3.0, 1.5, 0.5, -1.0]))
    for index, gain in (0, 1.2), (2, 1.5):
        expected = (at_gain(gain + 1e-4) - at_gain(gain - 1e-4)) / 2e-4
        assert slopes[index] == approx(expected, rel=1e-4)
    assert slopes[1] == slopes[3] == 0
    assert np.isnan(slopes[4])


@pytest.mark.slow
@MODES
def test_steady_start_and_the_two_time_grid(derivative):
    def summed(model):
        solution = rd.solve(model, TS, two_time=True)
        return jnp.sum(solution.correlation) + jnp.sum(solution.output * solution.stability)

    assert_gradient(derivative(summed)(STEADY), differences(summed, STEADY))
    at_rest = derivative(summed)(STEADY.replace(gain=0.7))
    assert all(slope == 0 for slope in at_rest.parameters().values())


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {
            "target": rd.Sinusoid([1.0, 0.5], 25.0, 0.3),
            "rule": rd.LeastSquares(),
            "activation": rd.Erf(),
        },
        {"target": rd.Steps([21.0], [1.0, -0.5])},
    ],
    ids=["least-squares", "steps"],
)
def test_parameters_of_other_targets(changes):
    model = GAUSSIAN.replace(**changes)
    own = [name for name in model.parameters() if name.startswith("target")]
    assert_slopes(total, model, "gain", "learning_rate", *own)


@pytest.mark.slow
def test_numbers_that_users_functions_close_over():
    def function(numbers):
        steepness, speed = numbers
        activation, target = (lambda x: jnp.tanh(steepness * x)), (lambda t: jnp.cos(speed * t))
        return total(GAUSSIAN.replace(activation=activation, target=target))

    point = jnp.array([1.1, 0.05])
    expected = [(function(point + h) - function(point - h)) / 2e-5 for h in 1e-5 * np.eye(2)]
    np.testing.assert_allclose(jax.grad(function)(point), expected, rtol=1e-4)


@pytest.mark.slow
def test_second_derivative():
    expected = (at_gain(1.402) - 2 * at_gain(1.4) + at_gain(1.398)) / 4e-6
    assert jax.jacfwd(jax.grad(at_gain))(1.4) == approx(expected, rel=1e-3)


@pytest.mark.slow
def test_gradient_in_float32(request):
    expected = differences(rd.critical_time, STEADY)
    request.getfixturevalue("float32")
    model = jax.tree.map(functools.partial(jnp.asarray, dtype=jnp.float32), STEADY)
    assert_gradient(jax.grad(rd.critical_time)(model), expected, 3e-3)


def response(function, step=1e-3):
    """The derivative at 0, by a five-point rule on values, whose steps do see the perturbation."""
    values = [function(k * step, tolerance=1e-10) for k in (-2, -1, 1, 2)]
    return np.tensordot([1, -8, 8, -1], values, 1) / (12 * step)


@pytest.mark.parametrize(
    "target",
    [
        lambda e: lambda t: 1 + e * jnp.sin(3 * t),
        pytest.param(lambda e: 1 + rd.Sinusoid(e, 2.0), marks=pytest.mark.slow),
        pytest.param(lambda e: rd.Steps([50.0], [1, 1 + e]), marks=pytest.mark.slow),
        pytest.param(
            lambda e: lambda t: 1 + e * jnp.exp(-9 * (t - 52) ** 2), marks=pytest.mark.slow
        ),
    ],
    ids=["function", "sinusoid", "step", "pulse"],
)
def test_linear_response_has_features_that_the_value_lacks(target):
    def output(size, **options):
        return rd.solve(
            rd.Model(1.3, 0.5, target(size), initial_variance=1), TS + 10, **options
        ).output

    expected = response(output)
    assert abs(expected[-1]) > 1e-3
    assert_close(jax.jvp(output, (0.0,), (1.0,))[1], expected, 1e-6)
    assert_close(jax.grad(lambda size: output(size)[-1])(0.0), expected[-1], 1e-6)


@pytest.mark.slow
def test_linear_response_in_many_parameters_and_under_jit():
    def output(sizes, **options):
        target = lambda t: 1 + sizes @ jnp.sin(np.linspace(0.3, 3, 10) * t)  # noqa: E731
        return rd.solve(rd.Model(1.3, 0.5, target, initial_variance=1), [60], **options).output[0]

    expected = response(lambda size, **options: output(size * jnp.eye(10)[-1], **options))
    assert_close(jax.jit(jax.grad(output))(jnp.zeros(10))[-1], expected, 1e-6)


@pytest.mark.slow
def test_derivative_in_the_times():
    slopes = jax.grad(lambda ts: rd.solve(GAUSSIAN, ts).output.sum())(TS + 5)
    later, earlier = (rd.solve(GAUSSIAN, TS + 5 + step).output for step in (1e-3, -1e-3))
    assert_close(slopes, (later - earlier) / 2e-3, 1e-6)
