"""A researcher's first calls in a new process, in first calls of the yardstick."""

import concurrent.futures
import multiprocessing

from . import cold_start
from .measure import Settings, table


def run(settings: Settings) -> None:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, unit = pool.submit(cold_start.measure).result()
    seconds["total"] = sum(seconds.values())
    rows = ([name, value, value / unit] for name, value in seconds.items())
    table("Waiting", ["Call", "Seconds", "Yardstick first calls"], rows)
