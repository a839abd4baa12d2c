"""Sweeps as users write them, in a TOML file or as flags."""

import dataclasses
import tomllib
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .options import PERIODS, ModelOptions, Numbers
from .quantities import Method, Quantity

SETTINGS = {
    "function": Quantity,
    "method": Method,
    "t_max": float,
    "level": float,
    "store": Path,
    "output": Path,
    "figure": Path,
    "chunk_size": int,
    "model": dict,
    "grid": dict,
}
RANGE = {"start": float, "stop": float, "count": int, "log": bool}
MOST_VALUES = 10**7


def read(path: Path) -> dict[str, Any]:
    """The file's settings, checked. Its paths are taken from the file's own folder."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        settings = _checked(table, SETTINGS, "the file")
        fields = {field.name: field.type for field in dataclasses.fields(ModelOptions)}
        settings["model"] = _checked(settings.get("model", {}), fields, "[model]")
        settings["grid"] = dict(_axes(settings.get("grid", {})))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    paths = [key for key in settings if SETTINGS[key] is Path]
    return settings | {key: path.parent / Path(settings[key]).expanduser() for key in paths}


def _axes(grid: dict[str, Any]) -> Iterator[tuple[str, list[float]]]:
    for name, axis in grid.items():
        # TOML reads the unquoted key target.period as a table named target.
        if name in PERIODS and isinstance(axis, dict) and not axis.keys() & RANGE.keys():
            yield from _axes({f"{name}.{part}": values for part, values in axis.items()})
        else:
            yield name, _axis(name, axis)


def parse_axis(text: str) -> tuple[str, list[float]]:
    """NAME=1,2,3 or NAME=START:STOP:COUNT or NAME=START:STOP:COUNT:log."""
    name, _, values = text.partition("=")
    name, parts = name.strip().replace("-", "_"), values.split(":")
    try:
        if len(parts) == 1:
            return name, [float(value) for value in values.split(",")]
        start, stop, count = parts[:-1] if parts[-1] == "log" else parts
        axis = {"start": float(start), "stop": float(stop), "count": int(count)}
    except ValueError as error:
        raise ValueError(f"cannot read --grid {text}; write {parse_axis.__doc__}") from error
    return name, _axis(name, axis | {"log": parts[-1] == "log"})


def _axis(name: str, axis: Any) -> list[float]:
    import numpy as np

    if isinstance(axis, list) and all(map(_is_number, axis)):
        return axis
    if not isinstance(axis, dict):
        raise ValueError(
            f"the grid of {name} must be a list of numbers or {{start, stop, count}}, got {axis!r}"
        )
    axis = _checked(axis, RANGE, f"the grid of {name}")
    if missing := [key for key in ("start", "stop", "count") if key not in axis]:
        raise ValueError(f"the grid of {name} lacks {missing[0]}")
    if not 1 <= axis["count"] <= MOST_VALUES:
        raise ValueError(f"the count of {name} must be 1 to {MOST_VALUES:,}, got {axis['count']}")
    if axis.get("log") and not axis["start"] * axis["stop"] > 0:
        raise ValueError(f"the grid of {name} is logarithmic, so its ends must have one sign")
    space = np.geomspace if axis.get("log") else np.linspace
    return space(axis["start"], axis["stop"], axis["count"]).tolist()


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _checked(table: dict[str, Any], kinds: dict[str, Any], place: str) -> dict[str, Any]:
    result = dict(table)
    for key, value in table.items():
        if key not in kinds:
            raise ValueError(f"unknown key {key!r} in {place}; choose from {', '.join(kinds)}")
        kind = kinds[key]
        if typing.get_origin(kind) is typing.Literal:
            fits, wanted = value in typing.get_args(kind), f"one of {typing.get_args(kind)}"
        elif kind == Numbers:
            result[key] = tuple(value) if isinstance(value, list) else (value,)
            fits, wanted = all(map(_is_number, result[key])), "a number or a list of numbers"
        elif kind in (float, float | None):
            fits, wanted = _is_number(value), "a number"
        else:
            fits = type(value) is (str if kind is Path else kind)
            wanted = {Path: "a path", int: "an integer", bool: "true or false", dict: "a table"}[
                kind
            ]
        if not fits:
            raise ValueError(f"{key} in {place} must be {wanted}, got {value!r}")
    return result
