"""Sweeps in one process."""

import _thread
import threading
import time
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray
from helpers import assert_close

import rnn_dmft as rd
from rnn_dmft import machine
from rnn_dmft.study import grid as grids
from rnn_dmft.study.batches import Batches

MODEL = rd.Model(1.3, 0.1, initial_variance=1.0)
GRID = {"gain": [1.1, 1.5, 2.0], "learning_rate": [0.1, 0.2, 0.3, 0.4]}


def product(model):
    return model.gain * model.learning_rate


@pytest.fixture
def accelerator(monkeypatch):
    """Sweeps take the path of an accelerator that does not report its memory."""
    monkeypatch.setattr(machine, "on_accelerator", lambda: True)


@pytest.fixture(params=["plain calls", "batches"])
def either_path(request):
    if request.param == "batches":
        request.getfixturevalue("accelerator")


@pytest.fixture
def chunks(monkeypatch):
    """The lanes and the points of every batch that is run."""
    seen, run = [], Batches._run

    def recorded(self, program, lanes, indices):
        seen.append((lanes, indices.tolist()))
        return run(self, program, lanes, indices)

    monkeypatch.setattr(Batches, "_run", recorded)
    return seen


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
    data = rd.sweep(lambda model: rd.solve(model, ts), MODEL, {"gain": [1.3, 12, -1]}, tmp_path)
    assert data["output"].dims == ("gain", "time") and np.array_equal(data["time"], ts)
    assert_close(data["output"][0], rd.solve(MODEL, ts).output, 1e-9)
    assert_close(data["output"][1], rd.solve(MODEL.replace(gain=12.0), ts).output, 1e-9)
    assert data["status"][2] == "invalid" and np.isnan(data["output"][2]).all()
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
def test_dicts_of_arrays_at_any_chunk_size(chunk_size, either_path):
    def function(model):
        return {
            "product": product(model),
            "powers": model.gain ** np.arange(3 + (chunk_size or 0)),
            "high": model.gain > 1.2,
        }

    data = rd.sweep(function, MODEL, GRID, chunk_size=chunk_size)
    np.testing.assert_allclose(data["product"], np.outer(*GRID.values()))
    np.testing.assert_allclose(data["powers"].sel(gain=2.0, learning_rate=0.1)[:3], [1, 2, 4])
    assert data["high"].dtype == bool and data["ok"].all()


def test_results_at_different_times_keep_their_own(either_path):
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


def test_nan_from_the_function_marks_its_point(either_path):
    data = rd.sweep(lambda model: jnp.sqrt(1.6 - model.gain), MODEL, {"gain": GRID["gain"]})
    assert data["status"].values.tolist() == ["success", "success", "not_finite"]


def test_parameters_of_the_target_and_unset_ones(either_path):
    model = rd.Model(1.3, target=rd.Sinusoid(1, 10))
    grid = {"target.period": [4, 8], "learning_stop": [1, 2]}
    data = rd.sweep(lambda model: model.target(model.learning_stop), model, grid)
    np.testing.assert_allclose(data["value"], [[1, 0], [0.5**0.5, 1]], atol=1e-12)


@pytest.mark.parametrize(
    ("function", "grid", "error", "words"),
    [
        (product, {"gian": [1]}, ValueError, "gian.*gain"),
        (product, {"gain": []}, ValueError, "empty"),
        (product, {"gain": 1.3}, ValueError, "1-D"),
        (product, {}, TypeError, "grid"),
        (lambda model: {"a": {"b": 1.0}, "a_b": 2.0}, GRID, ValueError, "both named a_b"),
        (lambda model: rd.solve(model, [-1.0]), GRID, ValueError, "ts must be"),
        (lambda model: None, GRID, TypeError, "must return"),
        (product, dict.fromkeys(["gain", "target"], np.ones(10**5)), ValueError, "limit"),
        (lambda model: jnp.ones(10**7), {"gain": np.ones(10**5)}, ValueError, "GB"),
    ],
)
def test_bad_input(function, grid, error, words, either_path):
    with pytest.raises(error, match=words):
        rd.sweep(function, MODEL, grid)


def test_a_second_sweep_compiles_nothing_and_sees_changed_globals(compilations, either_path):
    weights = np.array([1.0, 2.0])
    rd.sweep(lambda model: weights * model.gain, MODEL, GRID)
    compilations.clear()
    weights = np.array([3.0, 4.0])
    data = rd.sweep(lambda model: weights * model.gain, MODEL.replace(target=2), GRID)
    assert not compilations
    np.testing.assert_allclose(data["value"][-1, 0], [6, 8])


def test_a_new_function_reuses_the_solver(compilations):
    ts = np.linspace(0, 100, 21)
    rd.sweep(lambda model: rd.solve(model, ts), MODEL, {"gain": [1.3]})
    compilations.clear()
    gains = np.linspace(1.2, 1.4, 17 * machine.cores())
    data = rd.sweep(lambda model: {"x": rd.solve(model, ts).variance}, MODEL, {"gain": gains})
    assert not compilations
    assert_close(data["x"][-1], rd.solve(MODEL.replace(gain=1.4), ts).variance, 1e-12)


def test_a_cheap_function_of_many_points_is_batched(chunks):
    grid = {"gain": np.linspace(-1, 2, 400), "learning_rate": np.linspace(0, 1, 250)}
    data = rd.sweep(product, MODEL, grid)
    expected = np.outer(np.where(grid["gain"] < 0, np.nan, grid["gain"]), grid["learning_rate"])
    np.testing.assert_allclose(data["product"], expected)
    assert sum(len(indices) for _, indices in chunks) >= 99_990


def test_plain_calls_may_use_python_and_change_their_type():
    def step(model):
        return 0 if model.gain < 1.2 else float(model.gain)

    assert rd.sweep(step, MODEL, {"gain": [1.1, 1.5]})["step"].values.tolist() == [0, 1.5]
    with pytest.raises(ValueError, match="same names and shapes"):
        rd.sweep(lambda model: np.ones(int(model.gain)), MODEL, {"gain": [1, 3]})


@pytest.mark.parametrize("gains", [[1.0, 2.0, 3.0], [1.0]])
def test_an_invalid_model_built_by_the_function_marks_its_point(gains, either_path):
    def level(model):
        return rd.critical_feedback(model.replace(gain=model.gain - 1.7))

    data = rd.sweep(level, MODEL, {"gain": gains})
    assert data["status"].values.tolist() == ["invalid", "success", "success"][: len(gains)]
    np.testing.assert_allclose(data["level"], [np.nan, 0, 0.195822866873][: len(gains)])


def test_masked_grid_values_are_invalid_points():
    data = rd.sweep(product, MODEL, {"gain": np.ma.array([1.0, 2.0], mask=[False, True])})
    assert data["status"].values.tolist() == ["success", "invalid"] and np.isnan(data["gain"][1])


@pytest.mark.parametrize(
    ("target", "name", "words"),
    [
        (rd.Sinusoid(1, 20), "target", "sweep target.amplitude or"),
        (jnp.sin, "target", "moves in time"),
        ([1.0, 2.0], "target", r"shape \(2,\)"),
        (rd.Sinusoid([1, 2], 20), "target.amplitude", r"shape \(2,\)"),
        (rd.Sampled([0, 1], [1, 2]), "target.values", r"shape \(2,\)"),
    ],
)
def test_a_number_never_replaces_a_signal_or_a_vector(target, name, words):
    model = MODEL.replace(target=target)
    with pytest.raises(ValueError, match=words):
        rd.sweep(product, model, {name: [0.5, 1]})
    with pytest.raises(ValueError, match="target"):
        rd.find(product, model, name, 1)


def test_reasons_come_from_inside_the_function():
    grid = {"gain": [1.3, 3.0], "weight_decay": [0, 0.01]}

    def statuses(function):
        return rd.sweep(function, MODEL, grid)["status"].values.tolist()

    def handled(model):
        return jnp.nan_to_num(rd.critical_time(model, throw=False), posinf=0)

    reasons = [["success", "needs_t_max"], ["never", "needs_t_max"]]
    assert statuses(lambda model: 2 * rd.critical_time(model)) == reasons
    assert statuses(lambda model: rd.critical_time(model, throw=False)) == reasons
    assert statuses(lambda model: rd.critical_time(model) < 100)[0] == reasons[0]
    assert statuses(lambda model: rd.critical_time(model, 1.0))[0] == ["not_by_t_max"] * 2
    assert statuses(handled) == [["success"] * 2] * 2


@pytest.mark.slow
def test_reasons_come_from_inside_the_users_own_jit():
    function = jax.jit(lambda model: 2 * rd.critical_time(model))
    data = rd.sweep(function, MODEL, {"gain": [3.0], "weight_decay": [0, 0.01]})
    assert data["status"].values.tolist() == [["never", "needs_t_max"]]


@pytest.mark.slow
def test_batches_keep_reasons_and_retry_as_plain_calls(accelerator):
    grid = {"gain": [1.3, 12.0, -1], "target": [1, 20], "weight_decay": [0, 0.01]}
    data = rd.sweep(lambda model: 2 * rd.critical_time(model), MODEL, grid)
    assert data["status"].values[:, 0, 0].tolist() == ["success", "never", "invalid"]
    assert data["status"].values[0, 0, 1] == "needs_t_max"
    expected = 2 * rd.critical_time(MODEL.replace(gain=12, target=20))
    assert_close(data["value"][1, 1, 0], expected, 1e-9)


def test_batches_run_from_costly_to_cheap(accelerator, chunks):
    rd.sweep(product, MODEL, {"learning_rate": np.linspace(1, 0.01, 2 * 8192)})
    assert [lanes for lanes, _ in chunks] == [8192, 8192]
    assert chunks[0][1] + chunks[1][1] == list(range(2 * 8192))[::-1]


def test_chunks_fit_the_memory_and_shared_arrays_count_once(accelerator, chunks, monkeypatch):
    monkeypatch.setattr(machine, "available_memory", lambda: 2e6)
    matrix, gains = jnp.ones((500, 500)), np.linspace(1, 2, 1000)
    data = rd.sweep(lambda model: matrix @ jnp.full(500, model.gain), MODEL, {"gain": gains})
    np.testing.assert_allclose(data["value"][:, 0], 500 * gains)
    assert all(100 < lanes < 2e6 / (8 * 500) for lanes, _ in chunks)


def test_a_chunk_that_runs_out_of_memory_is_halved(accelerator, monkeypatch):
    tried, run = [], Batches._run

    def cramped(self, program, lanes, indices):
        tried.append(lanes)
        if lanes > 3:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return run(self, program, lanes, indices)

    monkeypatch.setattr(Batches, "_run", cramped)
    np.testing.assert_allclose(rd.sweep(product, MODEL, GRID)["product"], np.outer(*GRID.values()))
    assert tried == [12, 6, 3, 3, 3, 3]


@pytest.mark.parametrize("stored", [False, True])
def test_the_memory_guard_covers_what_a_sweep_takes(stored, tmp_path, monkeypatch):
    grid, asked = {"gain": np.linspace(-1, 2, 400), "learning_rate": np.linspace(0, 1, 250)}, []
    rd.sweep(product, MODEL, grid)
    monkeypatch.setattr(grids, "require_bytes", lambda _, needed, *__: asked.append(needed))
    tracemalloc.start()
    rd.sweep(product, MODEL, grid, tmp_path if stored else None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < max(asked)


@pytest.mark.core
def test_settings_of_this_thread_reach_the_workers(float32, either_path):
    enable_x64 = jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64
    with enable_x64(True):
        data = rd.sweep(product, rd.Model(1.3), GRID)
    np.testing.assert_allclose(data["product"], np.outer(*GRID.values()), 1e-15)


def test_batched_lapack_calls_leave_a_core_free():
    threads = set()

    def spectrum(model):
        threads.add(threading.current_thread())
        time.sleep(0.01)
        return jnp.linalg.eigvalsh(model.gain * jnp.ones((2, 3, 3))).max()

    data = rd.sweep(spectrum, MODEL, GRID)
    np.testing.assert_allclose(data["spectrum"][:, 0], 3 * np.array(GRID["gain"]))
    assert len(threads) <= 1 + max(machine.cores() - 1, 1)  # the first point has its own


def test_ctrl_c_stops_the_workers_and_keeps_finished_points(tmp_path):
    finished, lock, before = [], threading.Lock(), set(threading.enumerate())

    def endless(model):
        with lock:
            if len(finished) < 5:
                finished.append(model.gain)
                return model.gain
            time.sleep(0.1)  # for other workers to hand in their points
            _thread.interrupt_main()
            while True:
                time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        rd.sweep(endless, MODEL, GRID, tmp_path, chunk_size=100)
    assert sum(xarray.load_dataset(f).sizes["point"] for f in tmp_path.glob("chunks/*.nc")) == 5
    for thread in set(threading.enumerate()) - before:
        if type(thread) is threading.Thread:
            thread.join(30)
            assert not thread.is_alive()
