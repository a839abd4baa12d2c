"""Writing files so that a crash or a full disk never leaves half of one."""

import io
import os
import uuid
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import xarray

PARTIAL = ".partial"


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)


def netcdf_bytes(data: "xarray.Dataset") -> bytes:
    """A netCDF file made in memory, since HDF5 does not recover from a full disk."""
    buffer = io.BytesIO()
    data.to_netcdf(buffer, engine="h5netcdf")  # pyright: ignore
    return buffer.getvalue()
