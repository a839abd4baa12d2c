"""Limits on memory and cores, and `setup`."""

import math
import os
import types

import pytest
from helpers import python

from rnn_dmft import machine

VERSION_2 = {
    "self": "0::/job/step\n",
    "job/memory.max": "5000",
    "job/memory.current": "4000",
    "job/memory.stat": "anon 3700\nactive_file 100\ninactive_file 200\n",
    "job/cpu.max": "250000 100000",
    "job/step/memory.max": "max",
    "job/step/cpu.max": "max 100000",
}
# As in Docker, where the container's own group is mounted as the root.
VERSION_1 = {
    "self": "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n",
    "memory/memory.limit_in_bytes": "5000",
    "memory/memory.usage_in_bytes": "4000",
    "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 300\n",
    "cpu/cpu.cfs_quota_us": "300000",
    "cpu/cpu.cfs_period_us": "100000",
    "cpu/docker/cpu.cfs_quota_us": "-1",
    "cpu/docker/cpu.cfs_period_us": "100000",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_control_groups_limit_memory_and_cores(files, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(machine, "GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert machine.cores() == 64 and machine.host_memory() > 1e6
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine.cores() == 3 and machine.host_memory() == 1300


@pytest.mark.parametrize(
    ("statistics", "free"), [(None, math.inf), ({"bytes_limit": 9, "bytes_in_use": 2}, 7)]
)
def test_an_accelerators_memory_is_not_the_hosts(statistics, free, monkeypatch):
    device = types.SimpleNamespace(platform="gpu", memory_stats=lambda: statistics)
    monkeypatch.setattr(machine, "devices", lambda: [device])
    assert machine.available_memory() == free


PROGRAM = """
import jax, numpy, rnn_dmft as rd
jax.jit(lambda x: x + 1)(1)
rd.setup()
print(jax.jit(lambda x: 2 * x)(numpy.ones(3)).dtype)
"""


@pytest.mark.core
def test_setup_works_late_and_a_truncated_entry_heals(tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    for _ in range(2):  # the second run has seen the entry whole
        assert python("-c", PROGRAM, env=environment).stdout == "float64\n"
    (entry,) = tmp_path.rglob("jit*-cache")
    size = entry.stat().st_size
    os.truncate(entry, size // 2)
    assert "Error" not in python("-c", PROGRAM, env=environment).stderr
    assert entry.stat().st_size > 0.9 * size

    environment |= {"JAX_ENABLE_X64": "0", "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "own")}
    assert python("-c", PROGRAM, env=environment).stdout == "float32\n"
    assert list(tmp_path.glob("own/*-cache"))
