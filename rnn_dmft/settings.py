"""The JAX settings that most users want, which only `setup` changes."""

import contextlib
import importlib
import json
import os
import sys
import zlib
from pathlib import Path

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

from .files import write_atomically

ENTRIES = f"*-{'[0-9a-f]' * 64}-cache"
ZSTANDARD = b"\x28\xb5\x2f\xfd"  # how such data begins; JAX uses it in place of zlib if it can


def setup() -> None:
    """Turn on float64, and keep compiled programs on disk for later runs.

    They go to `rnn-dmft` in your cache folder, unless JAX already has one. JAX's own environment
    variables win: `JAX_ENABLE_X64=0` keeps float32, and `JAX_COMPILATION_CACHE_DIR` moves the
    cache.
    """
    folder = jax.config.values["jax_compilation_cache_dir"]
    wanted = {
        "jax_enable_x64": True,
        "jax_compilation_cache_dir": folder or str(platformdirs.user_cache_path("rnn-dmft")),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in wanted.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)
    compilation_cache.reset_cache()  # JAX decides at its first compilation whether it has one
    if folder := jax.config.values["jax_compilation_cache_dir"]:
        with contextlib.suppress(OSError):  # a cache that cannot be mended still serves
            _remove_damaged(Path(folder))


def _remove_damaged(folder: Path) -> None:
    """JAX leaves half an entry if it is killed while writing, and never replaces one."""
    record, known, sound = folder / "rnn-dmft-checked.json", {}, {}
    with contextlib.suppress(OSError, ValueError):
        known = json.loads(record.read_bytes())
    for entry in folder.glob(ENTRIES):
        with contextlib.suppress(FileNotFoundError):  # another process has removed it
            facts = entry.stat()
            stamp = [facts.st_size, facts.st_mtime_ns]
            if known.get(entry.name) == stamp or _is_whole(entry.read_bytes()):
                sound[entry.name] = stamp
            else:
                entry.unlink()
    if sound != known:
        write_atomically(record, json.dumps(sound).encode())


def _is_whole(content: bytes) -> bool:
    codec = zlib
    if content.startswith(ZSTANDARD):
        try:
            codec = importlib.import_module(
                "compression.zstd" if sys.version_info >= (3, 14) else "zstandard"
            )
        except ImportError:  # the entry belongs to another environment
            return True
    try:
        return bool(codec.decompress(content))
    except Exception:  # each codec has an error of its own
        return False
