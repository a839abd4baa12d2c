"""Bad input gets an error that names it, and importing the package changes nothing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import python

import rnn_dmft as rd

MODEL, KEY = rd.Model(1.3), jax.random.key(0)
MOVING = MODEL.replace(target=rd.Sinusoid(1, 10))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: rd.Model(np.nan), ValueError, "gain.*nan"),
        (lambda: rd.Model(1.3, -0.1), ValueError, "learning_rate.*at least 0.*-0.1"),
        (lambda: rd.Model("1.3"), TypeError, "gain"),
        (lambda: rd.Model([1.2, 1.3]), ValueError, "gain.*rd.sweep"),
        (lambda: rd.Model(1.3, target=np.inf), ValueError, "target"),
        (lambda: rd.Model(1.3, target=[]), ValueError, "target is empty"),
        (lambda: rd.Model(1.3, target=1j), TypeError, "target"),
        (lambda: rd.Model(1.3, target=np.sin), TypeError, "jax.numpy"),
        (lambda: rd.Model(1.3, time_constant=0), ValueError, "time_constant"),
        (lambda: rd.Model(1.3, initial_variance=-1), ValueError, "initial_variance"),
        (lambda: rd.Model(1.3, activation="tanh"), TypeError, "activation"),
        (lambda: rd.Model(1.3, rule=rd.LeastSquares), TypeError, "call it"),
        (lambda: MODEL.replace(gian=1), ValueError, "gian.*gain"),
        (lambda: rd.Sinusoid(1, 0), ValueError, "period"),
        (lambda: rd.Sampled([0, 1], [1]), ValueError, "2 rows"),
        (lambda: rd.Sampled([1, 1], [1, 2]), ValueError, "increasing"),
        (lambda: rd.solve(1.3, [1]), TypeError, "rd.Model"),
        (lambda: rd.solve(MODEL, [2, 1]), ValueError, "ts must be increasing"),
        (lambda: rd.solve(MODEL, [-1, 1]), ValueError, "ts.*-1"),
        (lambda: rd.solve(MODEL, []), ValueError, "ts is empty"),
        (lambda: rd.solve(MODEL, [1], tolerance=0), ValueError, "tolerance"),
        (lambda: rd.solve(MODEL, [1], history=2.5), TypeError, "history"),
        (lambda: rd.solve(MODEL, np.arange(1e6), two_time=True), ValueError, "GB"),
        (lambda: rd.critical_time(MODEL, method="fast"), ValueError, "method"),
        (lambda: rd.critical_time(MODEL, t_max=-1), ValueError, "t_max"),
        (lambda: rd.critical_time(MOVING), ValueError, "constant target"),
        (lambda: rd.crossing_time(MODEL, np.nan), ValueError, "level"),
        (lambda: rd.stationary(MODEL, np.nan), ValueError, "output"),
        (lambda: rd.quasi_static(MOVING, [1]), ValueError, "constant target"),
        (lambda: rd.quasi_static(MODEL.replace(weight_decay=1), [1]), ValueError, "weight decay"),
        (lambda: rd.incubation_time(MODEL.replace(rule=rd.LeastSquares())), ValueError, "rule"),
        (lambda: rd.simulate(MODEL, [1], size=10**6, key=KEY), ValueError, r"needs [\d,.]+ GB"),
        (lambda: rd.simulate(MODEL, [1], size=0, key=KEY), ValueError, "size"),
        (lambda: rd.simulate(MODEL, [1], size=10, key=0), TypeError, "key"),
        (lambda: rd.Reservoir(MODEL, connectivity=np.ones((2, 3)), key=KEY), ValueError, "shape"),
        (lambda: rd.Runs(MODEL, [0, 1], np.ones((2, 3))), ValueError, r"\(trials, 2\)"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_number_that_float32_cannot_hold_is_refused(float32):
    with pytest.raises(ValueError, match="target"):
        rd.Model(1.3, target=1e40)


def test_equal_models_have_one_structure():
    def build():
        return rd.Model(1, activation=lambda x: jnp.tanh(2 * x), target=lambda t: jnp.sin(t))

    assert jax.tree.structure(build()) == jax.tree.structure(build())
    assert jax.tree.structure(build()) != jax.tree.structure(build().replace(target=jnp.cos))


@pytest.mark.core
def test_import_has_no_global_effects():
    script = """
import jax, matplotlib
before = dict(jax.config.values), dict(matplotlib.rcParams.copy().items())
import rnn_dmft as rd
for name in rd.__all__:
    getattr(rd, name)
assert all(jax.config.values[name] == value for name, value in before[0].items())
assert dict(matplotlib.rcParams.copy().items()) == before[1]
jax.config.update("jax_num_cpu_devices", 3)  # raises once any device has been touched
"""
    python("-c", script)


def test_float64_is_exact_after_work_in_float32():
    script = """
import jax, rnn_dmft as rd
model = rd.Model(1.25, 0.125)
rd.stationary(model), rd.critical_feedback(model)
jax.config.update("jax_enable_x64", True)
print(rd.stationary(model).lyapunov, rd.critical_feedback(model))
"""
    model = rd.Model(1.25, 0.125)
    expected = rd.stationary(model).lyapunov, rd.critical_feedback(model)
    np.testing.assert_allclose(
        np.array(python("-c", script).stdout.split(), float), expected, 1e-12
    )


def test_a_batch_outside_vmap_is_refused():
    models = jax.vmap(rd.Model)(np.array([1.3, 1.5]))
    with pytest.raises(ValueError, match="batch.*vmap"):
        rd.solve(models, [1.0])
    states = jax.vmap(rd.stationary)(models)
    for method in states.autocovariance, states.autocorrelation, states.potential:
        with pytest.raises(ValueError, match="batch.*vmap"):
            method([0.1])
