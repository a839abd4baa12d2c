"""Sweeps in one process, and their store."""

import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray
from helpers import ROOT, assert_close

import rnn_dmft as rd

MODEL = rd.Model(1.3, 0.1, initial_variance=1.0)
GRID = {"gain": [1.1, 1.5, 2.0], "learning_rate": [0.1, 0.2, 0.3, 0.4]}


def product(model):
    return model.gain * model.learning_rate


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.core
def test_critical_times_with_never_and_invalid_points(capsys):
    data = rd.sweep(rd.critical_time, MODEL, {"gain": [1.3, 3.0, -1.0], "target": [1, 1.5]})
    assert data["critical_time"].dims == ("gain", "target")
    assert data["status"].values[:, 0].tolist() == ["success", "never", "invalid"]
    assert data["ok"].values[:, 1].tolist() == [True, True, False]
    assert_close(data["critical_time"][:2, 0], [rd.critical_time(MODEL), np.inf], 1e-9)
    assert np.isnan(data["critical_time"][2]).all()
    assert capsys.readouterr().err.splitlines()[-1] == "2 of 6 points failed: 2 invalid"


def test_a_sweep_of_solutions(tmp_path):
    ts = np.linspace(0, 100, 21)
    data = rd.sweep(lambda model: rd.solve(model, ts), MODEL, {"gain": [1.3, 12.0]}, tmp_path)
    assert data["output"].dims == ("gain", "time") and np.array_equal(data["time"], ts)
    assert_close(data["output"][0], rd.solve(MODEL, ts).output, 1e-9)
    assert data["status"][1] == "activation_unresolved" and np.isnan(data["output"][1]).all()
    xarray.testing.assert_equal(xarray.load_dataset(tmp_path / "result.nc"), data)


@pytest.mark.slow
def test_a_sweep_of_simulations_resumes(tmp_path):
    def networks(model):
        return rd.simulate(model, [0, 2, 4], size=50, trials=3, key=jax.random.key(0))

    data = rd.sweep(networks, MODEL, {"gain": [1.3, 2.0]}, tmp_path)
    assert data["output"].dims == ("gain", "trial", "time")
    assert_close(data["output"][0], networks(MODEL).output, 1e-8)
    jax.clear_caches()
    xarray.testing.assert_equal(rd.sweep(networks, MODEL, {"gain": [1.3, 2.0]}, tmp_path), data)


@pytest.mark.parametrize("chunk_size", [None, 1, 5, 100])
def test_dicts_of_arrays_at_any_chunk_size(chunk_size, compilations):
    def function(model):
        return {
            "product": product(model),
            "powers": model.gain ** np.arange(3 + (chunk_size or 0)),
            "high": model.gain > 1.2,
        }

    rd.sweep(product, MODEL, GRID)
    compilations.clear()
    data = rd.sweep(function, MODEL, GRID, chunk_size=chunk_size)
    assert len(compilations) == 1
    np.testing.assert_allclose(data["product"], np.outer(*GRID.values()))
    np.testing.assert_allclose(data["powers"].sel(gain=2.0, learning_rate=0.1)[:3], [1, 2, 4])
    assert data["high"].dtype == bool and data["ok"].all()


def test_results_at_different_times_keep_their_own():
    def runs(model):
        times = {"a": [1, 2], "b": [10, 20, 30], "c": [1, 2]}
        return {name: rd.Runs(model, ts, [ts, ts]) for name, ts in times.items()}

    data = rd.sweep(runs, MODEL, {"gain": [1.3]})
    assert data["a_output"].dims == data["c_output"].dims == ("gain", "trial", "time")
    assert data["b_output"].dims == ("gain", "trial", "b_time")
    assert data["time"].values.tolist() == [1, 2] and data["b_ts"][0].values.tolist() == [
        10,
        20,
        30,
    ]


def test_nan_from_the_function_marks_its_point():
    data = rd.sweep(lambda model: jnp.sqrt(1.6 - model.gain), MODEL, {"gain": GRID["gain"]})
    assert data["status"].values.tolist() == ["success", "success", "not_finite"]


def test_parameters_of_the_target_and_unset_ones():
    model = rd.Model(1.3, target=rd.Sinusoid(1, 10))
    grid = {"target.period": [4, 8], "learning_stop": [1, 2]}
    data = rd.sweep(lambda model: model.target(model.learning_stop), model, grid)
    np.testing.assert_allclose(data["value"], [[1, 0], [0.5**0.5, 1]], atol=1e-12)


def scaled(weights):
    def function(model):
        return jax.jit(lambda gain: jnp.sum(gain * np.asarray(weights)))(model.gain)

    return function


@pytest.mark.core
@pytest.mark.parametrize(
    ("function", "model", "grid", "reason"),
    [
        (product, MODEL, GRID, "function"),
        (scaled([1.0, 2.000001]), MODEL, GRID, "function"),
        (scaled([1.0, 2.0]), MODEL.replace(target=2), GRID, "model"),
        (scaled([1.0, 2.0]), MODEL.replace(activation=rd.Erf()), GRID, "model"),
        (scaled([1.0, 2.0]), MODEL, GRID | {"gain": [1.1, 1.5, 2.1]}, "grid"),
        (scaled([1.0, 2.0]), MODEL, dict(reversed(GRID.items())), "grid"),
        (scaled([1.0, 2.0]), MODEL, GRID, "precision"),
    ],
)
def test_another_sweeps_store_is_refused_and_left_alone(
    function, model, grid, reason, tmp_path, request
):
    rd.sweep(scaled([1.0, 2.0]), MODEL, GRID, tmp_path)
    rd.sweep(scaled([1.0, 2.0]), MODEL, GRID, tmp_path)
    before = files(tmp_path)
    if reason == "precision":
        request.getfixturevalue("float32")
    with pytest.raises(ValueError, match=f"another {reason}"):
        rd.sweep(function, model, grid, tmp_path)
    assert files(tmp_path) == before


def test_a_store_tells_apart_tables_that_a_jitted_target_reads(tmp_path):
    def final(values):
        target = jax.jit(lambda t: jnp.interp(t, np.array([0.0, 10.0]), np.array(values)))
        return lambda model: rd.solve(model.replace(target=target), [5.0]).output

    rd.sweep(final([1.0, 1.0]), MODEL, {"gain": [1.3]}, tmp_path)
    rd.sweep(final([1.0, 1.0]), MODEL, {"gain": [1.3]}, tmp_path)
    with pytest.raises(ValueError, match="another function"):
        rd.sweep(final([-1.0, -1.0]), MODEL, {"gain": [1.3]}, tmp_path)


def test_a_folder_of_other_files_and_a_newer_format_are_refused(tmp_path):
    (tmp_path / "result.nc").write_text("mine")
    with pytest.raises(ValueError, match="not empty"):
        rd.sweep(product, MODEL, GRID, tmp_path)
    (tmp_path / "sweep.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(ValueError, match="format 99"):
        rd.sweep(product, MODEL, GRID, tmp_path)
    assert (tmp_path / "result.nc").read_text() == "mine"


def test_damaged_chunks_are_computed_again(tmp_path):
    expected = rd.sweep(product, MODEL, GRID, tmp_path, chunk_size=4)
    cut, flipped, intact = sorted(tmp_path.glob("chunks/*.nc"))
    cut.write_bytes(cut.read_bytes()[:100])
    flipped.write_bytes(flipped.read_bytes()[:-1] + b"?")
    written = intact.stat().st_mtime_ns
    xarray.testing.assert_identical(rd.sweep(product, MODEL, GRID, tmp_path), expected)
    assert len(list(tmp_path.glob("chunks/*.damaged"))) == 2
    assert intact.stat().st_mtime_ns == written


def test_a_store_of_format_1_from_other_versions_resumes(tmp_path):
    """The stored folder has 8 of its 12 points, and must open in every later version."""
    folder = shutil.copytree(ROOT / "tests" / "stores" / "format-1", tmp_path / "store")

    def impostor(model):
        return 1.01 * product(model)

    impostor.__name__ = "product"
    with pytest.raises(ValueError, match="other library versions"):
        rd.sweep(impostor, MODEL, GRID, folder)
    data = rd.sweep(product, MODEL, GRID, folder)
    np.testing.assert_allclose(data["product"], np.outer(*GRID.values()))
    chunks = [xarray.load_dataset(path) for path in folder.glob("chunks/*")]
    assert sum(chunk.sizes["point"] for chunk in chunks) == 12
    assert all(chunk.attrs["format"] == 1 for chunk in chunks)


@pytest.mark.parametrize(
    ("function", "grid", "error", "words"),
    [
        (product, {"gian": [1]}, ValueError, "gian.*gain"),
        (product, {"gain": []}, ValueError, "empty"),
        (product, {"gain": 1.3}, ValueError, "1-D"),
        (product, {}, TypeError, "grid"),
        (lambda model: {"a": {"b": 1.0}, "a_b": 2.0}, GRID, ValueError, "both named a_b"),
        (lambda model: None, GRID, TypeError, "must return"),
        (product, dict.fromkeys(["gain", "target"], np.ones(10**5)), ValueError, "limit"),
        (lambda model: jnp.ones(10**7), {"gain": np.ones(10**5)}, ValueError, "GB"),
    ],
)
def test_bad_input(function, grid, error, words):
    with pytest.raises(error, match=words):
        rd.sweep(function, MODEL, grid)


def test_a_second_sweep_compiles_nothing_and_sees_changed_globals(compilations):
    weights = np.array([1.0, 2.0])
    rd.sweep(lambda model: weights * model.gain, MODEL, GRID)
    compilations.clear()
    weights = np.array([3.0, 4.0])
    data = rd.sweep(lambda model: weights * model.gain, MODEL.replace(target=2), GRID)
    assert not compilations
    np.testing.assert_allclose(data["value"][-1, 0], [6, 8])
