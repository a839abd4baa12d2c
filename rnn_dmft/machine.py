"""The devices, cores and memory that this process may use.

Slurm and Docker set their limits through control groups, which `psutil` and `os` do not see.
"""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import psutil

MEMBERSHIP, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The files of the limit and the usage, and the prefix in memory.stat, in versions 2 and 1.
MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def devices() -> list[Any]:
    """All local devices, unless the user has chosen a default one."""
    chosen = jax.config.values["jax_default_device"]
    return [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)


def on_accelerator() -> bool:
    return devices()[0].platform != "cpu"


def available_memory() -> float:
    """Bytes free on the default device, or `inf` for an accelerator that does not say."""
    if not on_accelerator():
        return host_memory()
    statistics = devices()[0].memory_stats() or {}
    return statistics.get("bytes_limit", math.inf) - statistics.get("bytes_in_use", 0)


def host_memory() -> float:
    """Bytes that this process can still take."""
    free = psutil.virtual_memory().available
    for group in _groups("memory"):
        for limit, usage, prefix in MEMORY_FILES:
            for most in _numbers(group / limit):
                words = _words(group / "memory.stat")
                counts = dict(zip(words[::2], words[1::2], strict=True))
                # Cached files count as usage, but give way when room is needed.
                cached = sum(int(counts.get(f"{prefix}{k}active_file", 0)) for k in ("", "in"))
                free = min(free, most - sum(_numbers(group / usage)) + cached)
    return max(free, 0)


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [count or 1]
    for group in _groups("cpu"):
        files = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        share = [number for name in files for number in _numbers(group / name)]
        if len(share) == 2:
            limits.append(math.ceil(share[0] / share[1]))
    return min(limits)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, whose limits all hold."""
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            root = GROUPS / controller if controllers else GROUPS
            yield from (root / each for each in (group, *group.parents))


def _numbers(path: Path) -> list[int]:
    """Those in a file, without the "max" or -1 that stands for no limit."""
    return [int(word) for word in _words(path) if word.isdigit()]


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""
