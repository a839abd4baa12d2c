"""Signals: their jumps, their arithmetic, and functions as parts of a model."""

import copy
import datetime
import pickle

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import pytest
from helpers import approx, assert_close, shifted_tanh
from jax import lax

import rnn_dmft as rd

INF, PI = np.inf, np.pi
EDGE = np.arcsin(0.999)
CUES = np.array([31.0, 7.5, 90.0])


def all_breaks(signal, horizon):
    search, times = jax.jit(lambda signal, time: signal.next_break(time, horizon)), [0.0]
    while len(times) < 50 and (time := float(search(signal, times[-1]))) < INF:
        times.append(time)
    return np.array(times[1:])


@jax.custom_jvp
def gate(t):
    return jnp.where(t < 4.25, 0.0, 1.0)


gate.defjvp(lambda primals, tangents: (gate(*primals), 0 * tangents[0]))

# Each function, with its breaks up to t = 100.
JUMPS = {
    "window": (lambda t: jnp.where((t > 50.3) & (t <= 50.3 + 1e-9), 1, 0), [50.3, 50.3 + 1e-9]),
    "square": (lambda t: (t - 70) ** 2 < 1e-12, [70 - 1e-6, 70 + 1e-6]),
    "expanded": (lambda t: t * t - 100 * t + 2500 < 1, [49, 51]),
    "gaussian": (
        lambda t: jnp.exp(-(((t - 8) / 1e-5) ** 2)) > np.exp(-1),
        [8 - 1e-5, 8 + 1e-5],
    ),
    "train": (lambda t: t % 40 < 1e-4, [1e-4, 40, 40.0001, 80, 80.0001]),
    "crests": (
        lambda t: jnp.sin(t / 8) > 0.999,
        8 * np.array([EDGE, PI - EDGE, 2 * PI + EDGE, 3 * PI - EDGE]),
    ),
    "cues": (
        lambda t: jnp.sum((t >= CUES) & (t < CUES + 0.01)),
        [7.5, 7.51, 31, 31.01, 90, 90.01],
    ),
    "sign": (lambda t: jnp.sign(jnp.sin(t / 10)), [10 * PI, 20 * PI, 30 * PI]),
    "rounding": (lambda t: jnp.floor(t / 60) + jnp.ceil(t / 70) + jnp.round(t / 90), [45, 60, 70]),
    "integer": (lambda t: jnp.arange(4.0)[(t / 30).astype(int)], [30, 60, 90]),
    "frozen noise": (
        lambda t: jax.random.normal(jax.random.fold_in(jax.random.key(0), (t / 45).astype(int))),
        [45, 90],
    ),
    "lookup": (lambda t: jnp.searchsorted(np.sort(CUES), t), np.sort(CUES)),
    "cond": (
        lambda t: lax.cond(t < 20, lambda: 1.0 * (t > 3), lambda: 5.0 + (t > 77)),
        [3, 20, 77],
    ),
    "nested": (jax.jit(lambda t: jax.checkpoint(gate)(t / 2)), [8.5]),
    "nearest": (lambda t: jnp.argmin((t - CUES) ** 2), [19.25, 60.5]),
    "period start": (lambda t: t - t % 64 >= 64, [64]),
}
KINKS = {
    "abs": (lambda t: jnp.abs(t - 50) < 1e-7, [50 - 1e-7, 50, 50 + 1e-7]),
    "clip": (lambda t: jnp.clip(t - 5, 0, 1) + lax.clamp(20.0, t, 30.0), [5, 6, 20, 30]),
    "interp": (lambda t: jnp.interp(t, np.array([-1, 3.0, 9, 200]), np.arange(4.0) ** 2), [3, 9]),
    "largest": (lambda t: jnp.max(jnp.stack([t, 2 * t - 10, 3 * t - 60])), [10, 50]),
    "itself": (lambda t: jnp.maximum(jnp.sin(t / 20), jnp.abs(jnp.sin(t / 20))), [20 * PI]),
    "touching": (lambda t: jnp.clip(jnp.sin(t), -1, 1), []),
    "smooth": (lambda t: jax.scipy.special.gammaln(t + 1), []),
}


@pytest.mark.parametrize("name", JUMPS | KINKS)
def test_every_break_of_a_function_is_found_once(name):
    function, expected = (JUMPS | KINKS)[name]
    signal = rd.Signal(function)
    found = all_breaks(signal, 100.0)
    if name == "expanded":  # rounding makes this one flicker at each edge
        found = found[np.diff(found, prepend=0) > 1e-9]
    np.testing.assert_allclose(found, expected, rtol=1e-13)
    if name in JUMPS:
        before, after = jax.jit(rd.Signal.at)(signal, np.stack([np.nextafter(found, 0), found]))
        assert np.all(before != after)


def test_a_jump_is_on_the_same_float_however_the_function_is_compiled():
    signal = rd.Signal(lambda t: jnp.floor(0.01 * t * t + 0.3 * t) + jnp.floor(t / 2.7))
    found = all_breaks(signal, 40.0)
    for values in rd.Signal.at, jax.jit(rd.Signal.at):
        assert np.all(values(signal, found) > values(signal, np.nextafter(found, 0)))


def test_breaks_are_found_in_single_precision_and_in_a_batch(float32):
    def first(centre):
        return rd.Signal(lambda t: (t - centre) ** 2 < 1e-4).next_break(1.0, 500.0)

    found = jax.vmap(first)(jnp.array([0.5, 3.0, 400.0, 600.0]))
    np.testing.assert_allclose(found, [INF, 2.99, 399.99, INF], rtol=3e-7)


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (lambda t, p: (t - 10) ** 2 < p**3, lambda p: 10 - p**1.5),
        (lambda t, p: t % p > p - 0.5, lambda p: 2 * p - 0.5),
        (lambda t, p: t % p, lambda p: 2 * p),
        (lambda t, p: jnp.floor(t * p**2 / 20), lambda p: 20 / p**2),
        (lambda t, p: jnp.searchsorted(p * jnp.arange(9.0), t), lambda p: 2 * p),
        (lambda t, p: jnp.abs(t - 4) + (t >= p**2), lambda p: p**2),
    ],
)
def test_a_break_moves_with_the_numbers_that_place_it(function, exact):
    def found(p):
        return rd.Signal(lambda t: function(t, p)).next_break(2.5, INF)

    def derivatives(time):
        return jax.jit(lambda p: (time(p), jax.grad(time)(p), jax.hessian(time)(p)))(2.0)

    assert_close(derivatives(found), derivatives(exact), 1e-12)


class Cue(rd.Target):
    onset: jax.Array = rd.parameter(rd.POSITIVE)

    def __call__(self, t):
        return jnp.where((t > self.onset) & (t < self.onset + 1), 20.0, 0.0)


def test_a_subclass_and_a_declared_jump_need_nothing_more():
    np.testing.assert_allclose(all_breaks(Cue(7.0), INF), [7, 8])
    assert jax.grad(lambda cue: cue.next_break(7.5, 9.0))(Cue(7.0)).onset == 1
    declared = rd.Signal(lambda t: (t > 5) & (t < 9), kinks=[5, 7])
    np.testing.assert_allclose(all_breaks(declared, 100.0), [5, 7, 9])


def on_host(t):
    return jax.pure_callback(np.sign, t, t - 5, vmap_method="expand_dims")


@pytest.mark.parametrize("function", [on_host, lambda t: jax.scipy.special.gammaln(t) > 3])
def test_jumps_that_cannot_be_found_are_refused_until_declared(function):
    with pytest.raises(ValueError, match=r"target .* cannot be found.*kinks="):
        rd.Model(1.3, target=function)
    with pytest.raises(ValueError, match="cannot be found"):
        rd.Sinusoid(1, 10) + function
    assert rd.Model(1.3, target=rd.Signal(function, kinks=[5])).target.next_break(0, 9) == 5


def test_a_search_that_cannot_decide_claims_no_more_than_it_has_shown():
    def function(t):
        return jnp.sin(t) ** 2 + jnp.cos(t) ** 2 > 1 + 1e-12

    assert np.isnan((rd.Signal(function) + rd.Steps([2.0], [0, 1])).next_break(1, 9))
    assert rd.Signal(function, kinks=[0]).next_break(1, 9) == INF


def test_a_function_without_comparisons_is_not_searched():
    signal = rd.Signal(lambda t: jnp.sin(0.3 * t)) + rd.Sinusoid(1, 10)
    assert "while" not in str(jax.make_jaxpr(signal.next_break)(0.0, 1.0))


# Without gain or feedback φ stays at 1/2, so that ŷ' = α (ŷ* - ŷ) / 4.
LINEAR = rd.Model(0.0, 0.04, feedback_scale=0.0, time_constant=100.0, activation=jax.nn.sigmoid)


def after_pulse(onset):
    target = rd.Signal(lambda t: jnp.where((t > onset) & (t < onset + 1e-3), 1e4, 0))
    return rd.solve(LINEAR.replace(target=target), [400.0]).output[0]


@pytest.mark.slow
def test_the_theory_sees_a_pulse_anywhere():
    for onset in 137.3, 250.0, 391.9:
        exact = 1e4 * np.expm1(1e-5) * np.exp((onset - 400) / 100)
        assert after_pulse(onset) == approx(exact, abs=1e-6)


@pytest.mark.slow
def test_the_theory_has_the_gradient_in_the_time_of_a_pulse():
    value, slope = jax.value_and_grad(after_pulse)(391.9)
    assert slope == approx(value / 100, rel=1e-4)


def test_the_theory_sees_a_smooth_pulse_far_shorter_than_the_time_constant():
    for centre in 137.3, 250.0, 333.1:
        model = LINEAR.replace(target=lambda t, c=centre: jnp.exp(-(((t - c) / 0.3) ** 2)))
        exact = 0.003 * np.sqrt(PI) * np.exp((centre - 400) / 100 + 0.003**2 / 4)
        assert rd.solve(model, [400.0]).output[0] == approx(exact, abs=1e-6)


@pytest.mark.parametrize("rows", [5, 10**6])
def test_tables_of_any_length_are_read_alike(rows):
    ts = np.arange(rows) * 0.5
    values, t = np.cos(ts), np.array([-1, 0.5, 1.2, ts[-1] - 0.1, ts[-1] + 1])
    sampled, steps = rd.Sampled(ts, values), rd.Steps(ts[1:], values)
    assert_close(sampled.at(t)[:, 0], np.interp(t, ts, values), 1e-12)
    assert_close(steps.at(t)[:, 0], values[[0, 1, 2, -2, -1]], 0)
    assert_close(jax.vmap(steps.next_break)(t, t + 1), [INF, 1, 1.5, ts[-1], INF], 0)
    program = str(jax.make_jaxpr(sampled.at)(t))
    assert rows < 100 or f"5,{rows}]" not in program and f"[{rows},5" not in program


DAYS = np.arange("2024-01-01", "2024-01-04", dtype="datetime64[D]")


@pytest.mark.parametrize(
    ("ts", "error"),
    [
        (1.7e9 + np.arange(3), ValueError),
        (1.7e9 + np.arange(3) * 3e7, ValueError),
        (1_700_000_000_000_000_000 + np.arange(3) * 10**9, ValueError),
        (2460000.5 + np.arange(3), ValueError),
        (DAYS, TypeError),
        (DAYS - DAYS[0], TypeError),
        ([datetime.datetime(2024, 1, day) for day in (1, 2, 3)], TypeError),
    ],
)
def test_times_from_a_clock_are_refused(ts, error):
    for table, rows in (rd.Sampled, 3), (rd.Steps, 4):
        with pytest.raises(error, match=r"ts - ts\[0\]"):
            table(ts, np.ones(rows))


def test_late_steps_are_legal_unless_precision_merges_them(float32):
    assert rd.Steps([1e5], [1, 0])(2e5) == 0
    assert rd.Steps([1e5, 1e5 + 1], [0, 1, 0])(1e5 + 0.5) == 1
    with pytest.raises(ValueError, match="one time in float32"):
        rd.Steps([1e5, 1e5 + 1e-3], [0, 1, 0])


@pytest.mark.parametrize(
    "target", [np.ones((30, 1)), np.ones(200), lambda t: np.interp(t, [0, 1], [0, 1]), float]
)
def test_a_time_series_as_target_points_to_sampled(target):
    with pytest.raises((TypeError, ValueError), match="target.*(rd.Sampled|class)"):
        rd.Model(1.3, target=target)


def test_many_constant_outputs_can_be_asked_for():
    model = rd.Model(1.3, target=rd.Constant(np.ones(200))).replace(gain=2.0)
    assert model.replace(target=np.zeros(200)).target.shape == (200,)


def test_signals_add_and_scale():
    slow, fast, t = rd.Sinusoid(1, 30), rd.Sinusoid(0.2, 10), np.linspace(0, 40, 9)
    a, b = np.sin(2 * PI * t / 30)[:, None], 0.2 * np.sin(2 * PI * t / 10)[:, None]
    cases = [
        (0.5 * slow + fast + 1, 0.5 * a + b + 1),
        (sum([slow, fast, slow]), 2 * a + b),
        (1 - (slow - fast) / 4, 1 - (a - b) / 4),
        (np.float64(2) * -slow, -2 * a),
        (np.array([1, 2]) * slow + jnp.array([0.0, 3.0]), a * [1, 2] + [0, 3]),
        (np.array([1, 2]) - slow, [1, 2] - a),
        (jnp.cos - slow + (lambda t: t), np.cos(t)[:, None] - a + t[:, None]),
    ]
    for signal, expected in cases:
        assert_close(signal.at(t), expected, 1e-14)
        assert signal.shape == signal(1.0).shape
    assert jax.grad(lambda factor: (factor * slow + factor)(7.5))(3.0) == approx(2)
    assert repr(cases[0][0]) == f"0.5 * {slow!r} + {fast!r} + 1"


def test_a_sum_keeps_the_parameters_and_breaks_of_its_parts():
    target = 0.5 * rd.Sinusoid(1, 30) + rd.Steps([4.0], [0, 1]) + (lambda t: t > 9)
    np.testing.assert_allclose(all_breaks(target, 100.0), [4, 9])
    assert target.probes and target.longest_step(jnp.array(10.0)) == 30
    model = rd.Model(1.3, target=target)
    changes = {"target.parts.0.period": 8.0, "target.weights.0": 2.0, "target.offset": -1.0}
    changed = model.replace(**changes)
    assert {name: changed.parameters()[name] for name in changes} == changes
    assert changed.target(2.0) == approx(1)
    assert not jax.jit(lambda x: model.replace(**{"target.parts.0.period": x}).valid())(-1.0)
    with pytest.raises(ValueError, match="period must be"):
        model.replace(**{"target.parts.0.period": -1.0})
    with pytest.raises(ValueError, match="parts.0.period"):
        model.replace(**{"target.parts.7.period": 1.0})


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda x: x * x, TypeError, "as a function"),
        (lambda x: x / 0, ValueError, "divisor"),
        (lambda x: x * np.nan, ValueError, "factor"),
        (lambda x: x + "1", TypeError, "summand"),
        (lambda x: x * np.ones(2) + np.ones(3), ValueError, "number of channels"),
    ],
)
def test_bad_arithmetic_is_refused(build, error, words):
    with pytest.raises(error, match=words):
        build(rd.Sinusoid(1, 30))


def with_slope(rule):
    function = jax.custom_jvp(lambda x: jnp.tanh(x))
    function.defjvp(lambda x, dx: (function(*x), rule(*x) * dx[0]))
    return function


def through_host(function):
    return lambda x: jax.pure_callback(function, x, x, vmap_method="expand_dims")


def test_functions_that_differ_out_of_sight_share_no_compilation():
    slope = jax.jit(lambda model: model.activation.slope(jnp.array(0.5)))
    for rule in jnp.cos, jnp.sin, lambda x: 2 * x, lambda x: 3 * x:
        assert slope(rd.Model(1, activation=with_slope(rule))) == approx(rule(0.5))
    value = jax.jit(lambda model: model.activation(jnp.array(0.5)))
    for function in np.cos, np.sin:
        assert value(rd.Model(1, activation=through_host(function))) == approx(function(0.5))


def test_a_new_float_in_a_function_compiles_nothing(compilations):
    def build(a):
        inner = jax.jit(lambda t: lax.cond(t > 1, lambda: a * t, lambda: 0.0))
        heights = np.array([0.0, 1, a])
        return rd.Model(
            1.3,
            target=lambda t: (
                jnp.where(t < 10 * a, jnp.sin(a * t), a)
                + inner(t)
                + jnp.interp(t, np.array([5.0, 6, 7]), heights)
            ),
            activation=lambda x: jax.nn.relu(x - a),
        )

    @jax.jit
    def values(model):
        return model.target(2.0), model.activation(2.0), model.target.next_break(2.0, 9.0)

    values(build(0.3))
    compilations.clear()
    assert_close(values(build(0.4)), [np.sin(0.8) + 0.8, 1.6, 4], 1e-15)
    assert not compilations


def test_a_function_traced_in_another_precision_keeps_its_own_numbers(float32):
    signals = [rd.Signal(lambda t, a=a: jnp.where(t < a, a, 0)) for a in (0.3, 0.4)]
    jax.config.update("jax_enable_x64", True)
    values = jax.jit(lambda signal: (signal(0.0), signal.next_break(0.0, 1.0)))
    assert_close([values(signal) for signal in signals], [[0.3, 0.3], [0.4, 0.4]], 1e-15)


def pulse(t):
    return jnp.where(t < 3.5, 0.25, 1.0)


def test_models_with_functions_are_copied_and_pickled():
    model = rd.Model(1.3, target=rd.Sinusoid(1, 8) + pulse, activation=shifted_tanh)
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert jax.tree.structure(twin) == jax.tree.structure(model)
        assert_close([twin.target(2.0), twin.activation(0.5)], [1.25, np.tanh(0.5)], 1e-15)
    assert pickle.loads(pickle.dumps(rd.Model(1.3, activation=jax.nn.relu))).activation(2.0) == 2
    assert copy.deepcopy(rd.Model(1.3, target=lambda t: 2 * t)).target(2.0) == 4
