"""A folder that holds a sweep while it runs, and after.

    sweep.json     what is being swept, and the version of this format
    chunks/*.nc    finished points, along a dimension `point`: the flat index into the grid
    result.nc      the whole grid, written once it is complete

A chunk lists its own points, so a sweep can resume with any chunk size or number of processes.
"""

import contextlib
import hashlib
import io
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import xarray

from ..files import PARTIAL, netcdf_bytes, write_atomically

FORMAT = 1


class Store:
    """Opens or creates a store, and refuses one that holds another sweep.

    Args:
        identity: what must be equal for two sweeps to be the same, by name.
        program: the digest of the traced function.
        versions: of the libraries that the digest depends on.

    Attributes:
        proven: false if other versions wrote the store, so that the digests say nothing.
    """

    def __init__(
        self, folder: str | os.PathLike, identity: dict[str, Any], program: str, versions: str
    ) -> None:
        self.folder, self._seen = Path(folder), set()
        self.folder.mkdir(parents=True, exist_ok=True)
        manifest = self.folder / "sweep.json"
        wanted = {"format": FORMAT, **identity, "program": program, "versions": versions}
        present = [path for path in self.folder.iterdir() if not path.name.startswith(".")]
        if not present:
            write_atomically(manifest, json.dumps(wanted, indent=1).encode())
        try:
            found = dict(json.loads(manifest.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError) as error:
            raise self.refusal("is not empty, and has no readable sweep.json") from error
        if found.get("format") != FORMAT:
            raise self.refusal(f"has format {found.get('format')}, and this version reads {FORMAT}")
        for name, value in json.loads(json.dumps(identity)).items():
            if found.get(name) != value:
                raise self.refusal(f"holds a sweep with another {name}")
        self.proven = found.get("program") == program
        if not self.proven and found.get("versions") == versions:
            raise self.refusal("holds a sweep with another function")
        self._salt = json.dumps(found).encode()
        (self.folder / "chunks").mkdir(exist_ok=True)

    def refusal(self, reason: str) -> ValueError:
        return ValueError(f"the store {self.folder} {reason}; choose another folder")

    def _name(self, content: bytes) -> str:
        """A checksum, which also ties a chunk to this store."""
        return f"{hashlib.sha256(self._salt + content).hexdigest()[:24]}.nc"

    def new_chunks(self) -> Iterator[xarray.Dataset]:
        """The chunks not yet seen. A damaged one is set aside, and so computed again."""
        for path in sorted(set((self.folder / "chunks").glob("*.nc")) - self._seen):
            with contextlib.suppress(FileNotFoundError):  # another process has set it aside
                content = path.read_bytes()
                if path.name == self._name(content):
                    self._seen.add(path)
                    yield xarray.load_dataset(io.BytesIO(content), engine="h5netcdf")
                else:
                    path.replace(path.with_suffix(".damaged"))

    def add(self, chunk: xarray.Dataset) -> None:
        self._write(chunk, lambda content: self.folder / "chunks" / self._name(content))

    def finish(self, result: xarray.Dataset) -> None:
        self._write(result, lambda _: self.folder / "result.nc")
        for leftover in self.folder.glob(f"chunks/.*{PARTIAL}"):
            leftover.unlink(missing_ok=True)

    def _write(self, data: xarray.Dataset, place: Callable[[bytes], Path]) -> None:
        content = netcdf_bytes(data.assign_attrs(format=FORMAT))
        try:
            write_atomically(path := place(content), content)
        except OSError as error:
            advice = "the chunks already written are safe, and the same call resumes from them"
            raise OSError(error.errno, f"{error.strerror}; {advice}") from error
        self._seen.add(path)
