"""Writing files so that a crash or a full disk never leaves half of one."""

import contextlib
import errno
import io
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import xarray

PARTIAL = ".partial"


def write_atomically(path: Path, content: bytes) -> None:
    with _written_beside(path, content) as partial:
        partial.replace(path)


def require_writable(path: Path) -> None:
    """Fail now if `write_atomically` would fail later. Only trying gives a sure answer."""
    with _written_beside(path, b"trial"):
        if path.is_dir():
            raise OSError(errno.EISDIR, "it is a folder")


@contextlib.contextmanager
def _written_beside(path: Path, content: bytes) -> Iterator[Path]:
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield partial
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def netcdf_bytes(data: "xarray.Dataset") -> bytes:
    """A netCDF file made in memory, since HDF5 does not recover from a full disk."""
    buffer = io.BytesIO()
    data.to_netcdf(buffer, engine="h5netcdf")  # pyright: ignore
    return buffer.getvalue()
