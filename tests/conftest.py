import os
import shutil
import signal
import tempfile
from pathlib import Path

import jax
import matplotlib
import pytest

# Most of the run is compilation. This level takes a fifth off it, and its code is nearly as fast.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
matplotlib.use("Agg")
jax.config.update("jax_enable_x64", True)
# A run started in the background ignores Ctrl-C, and so would the tests that send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    # Workers and subprocesses share one fresh cache.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp()
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)


@pytest.fixture(autouse=True)
def room_for_compiled_code():
    # Each kernel takes memory maps, and XLA crashes once Linux's limit of 65530 is reached.
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()


@pytest.fixture
def float32():
    jax.config.update("jax_enable_x64", False)
    yield
    jax.config.update("jax_enable_x64", True)


@pytest.fixture(params=["float64", "float32"])
def tolerance(request):
    """Runs a test in both precisions, and gives the error promised in each."""
    if request.param == "float64":
        return 1e-6
    request.getfixturevalue("float32")
    return 1e-4


@pytest.fixture
def compilations():
    """A list that gains the name of every program that XLA is asked for."""
    events = LISTENERS[0] = []
    return events


LISTENERS = [[]]
jax.monitoring.register_event_duration_secs_listener(
    lambda name, *_, **details: (
        name.endswith("backend_compile_duration") and LISTENERS[0].append(details.get("fun_name"))
    )
)
