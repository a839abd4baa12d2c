"""The store: what it accepts, what it refuses, and what it survives."""

import errno
import json
import os
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray
from helpers import ROOT, assert_close
from test_sweep import GRID, MODEL, product

import rnn_dmft as rd


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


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
    (tmp_path / "chunks" / "damaged.nc").write_text("?")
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


@pytest.mark.core
@pytest.mark.parametrize("reordered", [False, True])
def test_half_a_map_of_critical_times_from_version_0_1_resumes(tmp_path, reordered):
    folder = shutil.copytree(ROOT / "tests" / "stores" / "critical-time-0.1.0", tmp_path / "store")
    if reordered:
        manifest = json.loads((folder / "sweep.json").read_text())
        (folder / "sweep.json").write_text(json.dumps(manifest, sort_keys=True))
    model, before = rd.Model(1.3, 0.1), files(folder)
    grid = {"gain": [1.2, 1.3, 1.5, 3.0], "learning_rate": [0.05, 0.1, 0.3]}

    def critical_time(model):
        return 1.001 * rd.critical_time(model)

    with pytest.raises(ValueError, match="another function"):
        rd.sweep(critical_time, model, grid, folder)
    assert files(folder) == before
    data = rd.sweep(rd.critical_time, model, grid, folder)
    assert_close(data["critical_time"][:, 1], [6.94352323, 12.6265959, 30.66586011, np.inf], 1e-5)
    assert before.items() <= files(folder).items()
    assert sum(xarray.load_dataset(f).sizes["point"] for f in folder.glob("chunks/*")) == 12


def test_a_changed_callback_is_noticed_among_points_that_say_nothing(tmp_path):
    def outside(model):
        found = jax.pure_callback(
            lambda g: factor * g, model.gain, model.gain, vmap_method="sequential"
        )
        return jnp.where(abs(model.gain - 7) < 0.5, found, jnp.where(model.gain < 12, 0, jnp.inf))

    factor, grid = 1.0, {"gain": np.arange(-5.0, 25)}
    rd.sweep(outside, MODEL, grid, tmp_path)
    factor = 1.000001
    with pytest.raises(ValueError, match="another function: at gain = 7"):
        rd.sweep(outside, MODEL, grid, tmp_path)


def test_a_solvers_result_may_move_within_its_tolerance(tmp_path):
    def level(model):
        return rd.critical_feedback(model) + error

    error = 0
    expected = rd.sweep(level, MODEL, GRID, tmp_path)
    error = 1e-5
    xarray.testing.assert_identical(rd.sweep(level, MODEL, GRID, tmp_path), expected)
    error = 1e-3
    with pytest.raises(ValueError, match="another function"):
        rd.sweep(level, MODEL, GRID, tmp_path)


def test_failures_that_have_been_mended_are_computed_again(tmp_path):
    def limited(model):
        return {"x": model.gain, "status": rd.Status.first(history_full=model.gain > limit)}

    limit = 1.2
    assert rd.sweep(limited, MODEL, GRID, tmp_path)["ok"].sum() == 4
    limit = 5
    for _ in range(2):
        data = rd.sweep(limited, MODEL, GRID, tmp_path)
        assert data["ok"].all() and data["x"][:, -1].values.tolist() == GRID["gain"]


def test_a_read_only_store_opens_if_it_is_complete(tmp_path, monkeypatch):
    def read_only(_):
        raise OSError(errno.EROFS, "Read-only file system")

    expected = rd.sweep(product, MODEL, GRID, tmp_path, chunk_size=4)
    monkeypatch.setattr(os, "fsync", read_only)  # permissions would not stop root
    xarray.testing.assert_identical(rd.sweep(product, MODEL, GRID, tmp_path), expected)
    next(tmp_path.glob("chunks/*.nc")).unlink()
    with pytest.raises(OSError, match="cannot write"):
        rd.sweep(product, MODEL, GRID, tmp_path)


def test_finishing_spares_the_partial_file_of_another_writer(tmp_path):
    rd.sweep(product, MODEL, GRID, tmp_path)
    living, dead = tmp_path / "chunks" / ".a.partial", tmp_path / "chunks" / ".b.partial"
    living.touch()
    dead.touch()
    os.utime(dead, (0, 0))
    rd.sweep(product, MODEL, GRID, tmp_path)
    assert living.exists() and not dead.exists()


@pytest.mark.parametrize("name", ["a/b", "a\0b"])
def test_a_name_that_netcdf_refuses_fails_before_the_work(name, tmp_path):
    calls = []
    with pytest.raises(ValueError, match="cannot hold the result 'a"):
        rd.sweep(lambda m: calls.append(1) or {name: m.gain}, MODEL, GRID, tmp_path / "store")
    assert len(calls) == 1 and not (tmp_path / "store").exists()


def test_a_store_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    rd.sweep(product, MODEL, GRID, "~/run")
    assert (tmp_path / "run" / "result.nc").exists()
