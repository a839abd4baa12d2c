"""A folder that holds a sweep while it runs, and after.

    sweep.json     what is being swept, by which versions, and the version of this format
    chunks/*.nc    finished points, along a dimension `point`: the flat index into the grid
    result.nc      the whole grid, written once it is complete

A chunk lists its own points, so a sweep can resume with any chunk size or number of processes.
"""

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import io
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray

from .. import machine
from ..files import PARTIAL, netcdf_bytes, require_writable, write_atomically
from ..model.model import Model
from ..model.parameters import Parameterised
from ..model.targets.composite import Composite
from ..numerics.arrays import working_dtype
from .grid import Grid
from .table import Table

FORMAT = 1
LIBRARIES = "rnn-dmft", "jax", "equinox", "diffrax", "optimistix"
# A chunk's checksum covers these entries of sweep.json, in this order.
ENTRIES = "format", "precision", "grid", "model", "function", "program", "versions", "device"
ABANDONED = 3600  # seconds after which a partial file cannot be that of a living writer


class Store:
    """Opens a store, and refuses one that holds another sweep. Nothing is written until `begin`.

    Attributes:
        same_writer: whether these library versions began it, on this kind of device.
    """

    def __init__(self, folder: str | os.PathLike, grid: Grid) -> None:
        self.folder, self._seen, self._damaged = Path(folder).expanduser(), set(), set()
        self._identity: dict[str, Any] = {
            "precision": str(working_dtype()),
            "grid": _listed(grid.axes),
            "model": sorted(_listed(grid.model.parameters())) + _kinds(grid.model),
        }
        self._writer = {
            "versions": ", ".join(f"{n} {importlib.metadata.version(n)}" for n in LIBRARIES),
            "device": machine.devices()[0].device_kind,
        }
        self.same_writer, self._salt = True, b""
        self._read_manifest()

    def expect(self, name: str, table: Table) -> None:
        """Complete the identity with the function's name and the shapes of its results."""
        shapes = {key: list(array.shape[1:]) for key, array in table.arrays.items()}
        self._identity["function"] = [name, shapes]
        self._read_manifest()
        _require_storable(table)

    def _read_manifest(self) -> bool:
        """Whether there is one. It must agree with all that is known of this sweep."""
        present = self.folder.iterdir() if self.folder.exists() else ()
        if all(path.name.startswith(".") for path in present):
            return False
        try:
            found = dict(json.loads((self.folder / "sweep.json").read_bytes()))
        except (FileNotFoundError, ValueError, TypeError) as error:
            raise self.refusal("is not empty, and has no readable sweep.json") from error
        if found.get("format") != FORMAT:
            raise self.refusal(f"has format {found.get('format')}, and this version reads {FORMAT}")
        for name, value in self._identity.items():
            if found.get(name) != value:
                raise self.refusal(f"holds a sweep with another {name}")
        self.same_writer = all(found.get(key, own) == own for key, own in self._writer.items())
        found |= self._identity  # equal, but with its inner keys in their first order
        self._salt = json.dumps({key: found[key] for key in ENTRIES if key in found}).encode()
        return True

    def begin(self) -> None:
        """Accept the store as this sweep's, and make sure that it can be written."""
        self.folder.mkdir(parents=True, exist_ok=True)
        while not self._read_manifest():
            manifest = {"format": FORMAT, **self._identity, **self._writer}
            write_atomically(self.folder / "sweep.json", json.dumps(manifest, indent=1).encode())
        (self.folder / "chunks").mkdir(exist_ok=True)
        require_writable(self.folder / "result.nc")
        require_writable(self.folder / "chunks" / "any.nc")
        for path in self._damaged:
            with contextlib.suppress(FileNotFoundError):  # another process has set it aside
                path.replace(path.with_suffix(".damaged"))

    def refusal(self, reason: str) -> ValueError:
        return ValueError(f"the store {self.folder} {reason}; choose another folder")

    def _name(self, content: bytes) -> str:
        """A checksum, which also ties a chunk to this store."""
        return f"{hashlib.sha256(self._salt + content).hexdigest()[:24]}.nc"

    def new_chunks(self) -> Iterator[xarray.Dataset]:
        """The chunks not yet seen. A damaged one is left out, and so computed again."""
        paths = set((self.folder / "chunks").glob("*.nc")) if self._salt else set()
        for path in sorted(paths - self._seen):
            with contextlib.suppress(FileNotFoundError):  # another process has set it aside
                content = path.read_bytes()
                if path.name == self._name(content):
                    self._seen.add(path)
                    yield xarray.load_dataset(io.BytesIO(content), engine="h5netcdf")
                else:
                    self._damaged.add(path)

    def add(self, chunk: xarray.Dataset) -> None:
        self._write(chunk, lambda content: self.folder / "chunks" / self._name(content))

    def finish(self, result: xarray.Dataset) -> None:
        self._write(result, lambda _: self.folder / "result.nc")
        for leftover in self.folder.rglob(f".*{PARTIAL}"):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - leftover.stat().st_mtime > ABANDONED:
                    leftover.unlink()

    def _write(self, data: xarray.Dataset, place: Callable[[bytes], Path]) -> None:
        content = netcdf_bytes(data.assign_attrs(format=FORMAT))
        try:
            write_atomically(path := place(content), content)
        except OSError as error:
            advice = "the chunks already written are safe, and the same call resumes from them"
            raise OSError(error.errno, f"{error.strerror}; {advice}") from error
        self._seen.add(path)


def _kinds(model: Model) -> list[str]:
    """The classes of a model's parts. One that is absent adds nothing, so older stores resume."""
    kinds = [type(part).__name__ for part in (model.signal, model.activation, model.rule)]
    summed = model.target if isinstance(model.target, Composite) else None
    parts = {"target": summed, "input": model.input, "schedule": model.schedule}
    for name, part in (parts | {"terms": model.terms}).items():
        kinds += _nested_kinds(name, part)
    return kinds


def _nested_kinds(name: str, part: Any) -> Iterator[str]:
    if isinstance(part, Parameterised):
        yield f"{name}: {type(part).__name__}"
        for field in dataclasses.fields(part):
            yield from _nested_kinds(f"{name}.{field.name}", getattr(part, field.name))
    elif isinstance(part, tuple):
        for index, item in enumerate(part):
            yield from _nested_kinds(f"{name}.{index}", item)


def _listed(arrays: dict[str, Any]) -> list[str]:
    return [f"{name} = {np.asarray(array).tolist()}" for name, array in arrays.items()]


def _require_storable(table: Table) -> None:
    """Fail before the work if netCDF would refuse a result, or give it back under another name."""
    chunk = table.chunk(np.zeros(1, int))
    for names in list(table.arrays), *([name] for name in table.arrays):
        try:
            content = io.BytesIO(netcdf_bytes(chunk[names]))
            xarray.load_dataset(content, engine="h5netcdf")[names]
        except Exception as error:  # xarray, h5netcdf and h5py each have objections of their own
            if len(names) == 1:
                raise ValueError(
                    f"a store cannot hold the result {names[0]!r}; give it another name or type "
                    f"({error})"
                ) from error
        else:
            if len(names) > 1:
                return
