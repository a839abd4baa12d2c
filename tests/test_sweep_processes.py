"""Sweeps that are killed, run out of disk, or span devices and processes."""

import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import xarray
from helpers import ROOT, assert_close, python
from sweep_worker import GRID

import rnn_dmft as rd

WORKER = ROOT / "tests" / "sweep_worker.py"


def start(*arguments):
    # A proxy setting would send the coordinator's loopback traffic elsewhere.
    environment = {k: v for k, v in os.environ.items() if "proxy" not in k.lower()}
    command = [sys.executable, WORKER, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)


def stored(folder):
    return {int(p) for f in folder.glob("chunks/*.nc") for p in xarray.load_dataset(f)["point"]}


def computed(output):
    """The points that a worker says it computed."""
    places = [line.split()[1:] for line in output.splitlines() if line.startswith("computed")]
    gains, targets = GRID["gain"].tolist(), GRID["target"]
    return {3 * gains.index(float(gain)) + targets.index(float(y)) for gain, y in places}


def check_only_missing_are_computed(folder):
    finished = stored(folder)
    points = computed(python(WORKER, folder, "--log").stdout)
    assert points | finished == set(range(21)) != finished
    assert len(points & finished) <= 6  # the first point, and those that check the store
    check_result(folder)


def check_result(folder, function=lambda model: rd.critical_feedback(model) / model.target):
    models = [
        [rd.Model(g, 0.1, y, initial_variance=1.0) for y in GRID["target"]] for g in GRID["gain"]
    ]
    data = xarray.load_dataset(folder / "result.nc")
    assert data["ok"].all()
    assert_close(
        data["time_to_freeze"], [[function(model) for model in row] for row in models], 1e-7
    )


@pytest.mark.slow
def test_a_killed_sweep_computes_only_what_is_missing(tmp_path):
    with start(tmp_path, "--log", "--chunk", 1) as process:
        while len(list(tmp_path.glob("chunks/*.nc"))) < 10 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    assert len(stored(tmp_path)) >= 10
    check_only_missing_are_computed(tmp_path)


@pytest.mark.slow
def test_two_independent_writers_share_a_store(tmp_path):
    processes = [start(tmp_path, "--log", "--chunk", chunk) for chunk in (1, 2)]
    for process in processes:
        process.communicate(timeout=200)
    assert [process.returncode for process in processes] == [0, 0]
    check_result(tmp_path)


@pytest.mark.slow
def test_a_full_disk_gives_a_clear_error_and_loses_nothing(tmp_path):
    python(WORKER, tmp_path, "--log", "--chunk", 1)
    for path in [tmp_path / "result.nc", *sorted(tmp_path.glob("chunks/*.nc"))[:3]]:
        path.unlink()
    before = stored(tmp_path)
    failed = python(WORKER, tmp_path, "--log", "--file-limit", 2000, check=False)
    assert failed.returncode and "the same call resumes" in failed.stderr.splitlines()[-1]
    assert stored(tmp_path) == before and len(list(tmp_path.glob("chunks/*"))) == 18
    check_only_missing_are_computed(tmp_path)


@pytest.mark.core
@pytest.mark.slow
def test_virtual_devices_and_an_uneven_batch(tmp_path):
    python(WORKER, tmp_path, "--devices", 4, "--chunk", 8, "--batches")
    check_result(tmp_path, rd.critical_time)


def test_two_processes_share_a_sweep_and_one_resumes_it(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    processes = [start(tmp_path, "--log", "--port", port, "--rank", rank) for rank in (0, 1)]
    outputs = [process.communicate(timeout=200)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    shares = [set(range(rank, 21, 2)) for rank in (0, 1)]
    for output, share in zip(outputs, shares, strict=True):
        assert share <= computed(output) and len(computed(output) - share) <= 5
    assert len({line for output in outputs for line in output.splitlines() if "sum" in line}) == 1
    check_result(tmp_path)

    next(tmp_path.glob("chunks/*.nc")).unlink()
    check_only_missing_are_computed(tmp_path)
    assert np.array_equal(sorted(stored(tmp_path)), np.arange(21))
