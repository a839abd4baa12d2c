"""Results as files and as text."""

import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..files import netcdf_bytes, require_writable, write_atomically

if TYPE_CHECKING:
    import xarray

TABLES, FIGURES = (".nc", ".csv"), (".png", ".pdf", ".svg")


def check_destination(path: Path | None, suffixes: tuple[str, ...]) -> None:
    """Refuse a file that could not be written, before any work is done for it."""
    if path is None:
        return
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{path} must end in {' or '.join(suffixes)}")
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    require_writable(path)


def save_table(data: "xarray.Dataset", path: Path | None) -> None:
    if path is None:
        return
    if path.suffix.lower() == ".nc":
        content = netcdf_bytes(data)
    elif data.dims:
        # The grid's axes come first, as they do in the variable with the most axes.
        order = list(dict.fromkeys([*max((v.dims for v in data.values()), key=len), *data.dims]))
        content = data.to_dataframe(order).to_csv(na_rep="nan").encode()
    else:
        content = data.expand_dims("row").to_dataframe().to_csv(index=False).encode()
    write_atomically(path, content)
    print(f"wrote {path}")


def save_figure(figure: Any, path: Path) -> None:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=path.suffix[1:], dpi=150)
    write_atomically(path, buffer.getvalue())
    print(f"wrote {path}")


def print_columns(columns: dict[str, Any], most: int = 11) -> None:
    """Evenly spaced rows of some columns of numbers."""
    import numpy as np

    flat = {}
    for name, values in columns.items():
        parts = np.reshape(values, (len(values), -1)).T
        flat |= {name + f"[{n}]" * (len(parts) > 1): part for n, part in enumerate(parts)}
    table = np.column_stack(list(flat.values()))
    print("".join(f"{name:>15}" for name in flat))
    for row in table[np.unique(np.linspace(0, len(table) - 1, most).round().astype(int))]:
        print("".join(f"{number:15.7g}" for number in row))
