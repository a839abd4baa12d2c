import json
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rnn_dmft as rd

ROOT = Path(__file__).parents[1]


def reference(name):
    return json.loads((ROOT / "tests" / "reference" / f"{name}.json").read_text())


def shifted_tanh(x):
    return jnp.tanh(x - 0.5) + jnp.tanh(0.5)


def reference_signal(value):
    if not isinstance(value, dict):
        return value
    if "periods" in value:
        return sum(map(rd.Sinusoid, value["amplitudes"], value["periods"]))
    return rd.Steps(**value) if "ts" in value else rd.Sinusoid(**value)


def reference_model(fields):
    fields = {name: reference_signal(value) for name, value in fields.items()}
    if "activation" in fields:
        name = fields["activation"]
        fields["activation"] = rd.Erf() if name == "erf" else getattr(jax.nn, name, shifted_tanh)
    if "rule" in fields:
        fields["rule"] = rd.LeastSquares()
    return rd.Model(**fields)


def approx(expected, **tolerances):
    return pytest.approx(float(expected), **tolerances)


def assert_close(actual, expected, tolerance):
    """The package's measure of error: relative to max(1, |value|). NaN never passes."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert expected.ndim == 0 or actual.shape == expected.shape
    with np.errstate(invalid="ignore"):
        error = np.where(
            actual == expected, 0, abs(actual - expected) / np.maximum(1, abs(expected))
        )
    assert np.max(error) <= tolerance, f"error {np.max(error):.3g}, allowed {tolerance:.3g}"


def differences(function, model, step=1e-3, names=None):
    """Derivatives in every nonzero parameter, or in those named, by a five-point rule."""
    result = {}
    for name, value in model.parameters().items():
        value = np.asarray(value)
        if value.size and value.all() and name in (names or [name]):
            slopes = []
            for shift in step * np.diag(value.ravel()).reshape(-1, *value.shape):
                values = [
                    function(model.replace(**{name: value + k * shift})) for k in (-2, -1, 1, 2)
                ]
                slopes.append(np.dot([1, -8, 8, -1], values) / (12 * shift.sum()))
            result[name] = np.reshape(slopes, value.shape)
    return result


def assert_gradient(gradient, expected, rtol=1e-4, atol=1e-6):
    for name, slope in expected.items():
        np.testing.assert_allclose(gradient.parameters()[name], slope, rtol, atol, False, name)


def assert_slopes(function, model, *names, exact=None):
    """Checks a gradient in a few parameters, which compiles far sooner than one in over 8."""
    values = {name: model.parameters()[name] for name in names}
    gradient = jax.grad(lambda values: function(model.replace(**values)))(values)
    expected = differences(exact or function, model, names=names)
    for name in names:
        np.testing.assert_allclose(gradient[name], expected[name], 1e-4, 1e-6, False, name)


def python(*arguments, check=True, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=400,
        **options,
    )
    assert not check or done.returncode == 0, done.stderr
    return done
