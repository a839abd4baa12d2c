"""Run the benchmarks, and print their results as Markdown tables."""

import importlib
import os
import platform
from pathlib import Path
from typing import Literal

import cyclopts
import jax

from .measure import Settings

Suite = Literal[
    "solver",
    "scaling",
    "derivatives",
    "features",
    "sweeps",
    "waiting",
    "lanes",
    "commands",
    "textbook",
    "networks",
    "agreement",
    "accuracy",
    "force",
    "driven",
    "cortical",
]


def main(
    *suites: Suite,
    float32: bool = False,
    large: bool = False,
    figures: Path = Path("figures"),
) -> None:
    """Run the named suites; by default `solver`.

    Args:
        float32: Use float32.
        large: Take the sweeps to 1e5 points, for a GPU.
        figures: The folder for figures.
    """
    jax.config.update("jax_enable_x64", not float32)
    settings = Settings(large, figures)
    devices = f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}"
    print(f"{devices}, {os.cpu_count()} cores, {platform.machine()}, ", end="")
    print(f"jax {jax.__version__}, {'float32' if float32 else 'float64'}")
    for suite in suites or ["solver"]:
        importlib.import_module(f"benchmarks.{suite}").run(settings)


if __name__ == "__main__":
    cyclopts.run(main)
