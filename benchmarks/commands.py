"""The command line, with an empty compilation cache and then with a full one."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

from .measure import Settings, once, table

COMMANDS = [
    "--help",
    "demo",
    "solve",
    "critical",
    "find learning_rate --value 500",
    "sweep --grid gain=1.1:1.8:8 --grid learning_rate=0.01:1:8:log",
    "simulate --size 500 --duration 100",
]


def rows() -> Iterator[list[Any]]:
    for command in COMMANDS:
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": folder}
            arguments = [sys.executable, "-m", "rnn_dmft", *command.split()]
            options = {"cwd": folder, "env": environment, "capture_output": True, "check": True}
            first, second = (once(partial(subprocess.run, arguments, **options)) for _ in range(2))
        yield [f"`{command.split()[0]}`", first, second, second / first]


def run(settings: Settings) -> None:
    table("Commands", ["Command", "First run, s", "Second run, s", "Ratio"], rows())
