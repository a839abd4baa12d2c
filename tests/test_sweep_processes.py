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


def check_result(folder, function=lambda model: rd.critical_feedback(model) / model.target):
    models = [
        [rd.Model(g, 0.1, y, initial_variance=1.0) for y in GRID["target"]] for g in GRID["gain"]
    ]
    data = xarray.load_dataset(folder / "result.nc")
    assert data["ok"].all()
    assert_close(
        data["time_to_freeze"], [[function(model) for model in row] for row in models], 1e-7
    )


def test_a_killed_sweep_computes_only_what_is_missing(tmp_path):
    with start(tmp_path, "--log", "--chunk", 1) as process:
        while len(list(tmp_path.glob("chunks/*.nc"))) < 5 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    finished = stored(tmp_path)
    assert 5 <= len(finished) < 21
    assert python(WORKER, tmp_path, "--log").stdout.count("computed") == 21 - len(finished)
    check_result(tmp_path)


def test_a_full_disk_gives_a_clear_error_and_loses_nothing(tmp_path):
    python(WORKER, tmp_path, "--log", "--chunk", 1)
    for path in [tmp_path / "result.nc", *sorted(tmp_path.glob("chunks/*.nc"))[:3]]:
        path.unlink()
    before = stored(tmp_path)
    failed = python(WORKER, tmp_path, "--log", "--file-limit", 2000, check=False)
    assert failed.returncode and "the same call resumes" in failed.stderr.splitlines()[-1]
    assert stored(tmp_path) == before and len(list(tmp_path.glob("chunks/*"))) == 18
    assert python(WORKER, tmp_path, "--log").stdout.count("computed") == 3
    check_result(tmp_path)


@pytest.mark.core
def test_virtual_devices_and_an_uneven_batch(tmp_path):
    python(WORKER, tmp_path, "--devices", 4, "--chunk", 8)
    check_result(tmp_path, rd.critical_time)


def test_two_processes_share_a_sweep_and_one_resumes_it(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    processes = [start(tmp_path, "--log", "--port", port, "--rank", rank) for rank in (0, 1)]
    outputs = [process.communicate(timeout=200)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    assert [output.count("computed") for output in outputs] == [11, 10]
    assert len({line for output in outputs for line in output.splitlines() if "sum" in line}) == 1
    check_result(tmp_path)

    next(tmp_path.glob("chunks/*.nc")).unlink()
    missing = 21 - len(stored(tmp_path))
    assert python(WORKER, tmp_path, "--log").stdout.count("computed") == missing > 0
    check_result(tmp_path)
    assert np.array_equal(sorted(stored(tmp_path)), np.arange(21))
