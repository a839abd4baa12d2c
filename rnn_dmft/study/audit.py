"""Whether a store holds the numbers of this function, found by computing a few of them again."""

from collections.abc import Callable

import numpy as np

from ..numerics.arrays import epsilon
from ..status import ANSWERS
from ..theory.resolution import default_tolerance
from .calls import INVALID, NOT_FINITE, SILENT
from .columns import Row
from .points import Points
from .store import Store
from .table import Table

FIXED, VARYING = 3, 2  # how many points are the same on every resume, and how many are drawn
NETWORK_TOLERANCE = 1e-4

Compute = Callable[[int], Row | None]


def audit(store: Store, table: Table, points: Points, compute: Compute) -> np.ndarray:
    """Refuse the store unless its answers repeat. Returns the failed points to try again."""
    for index in _telling(table):
        if (name := _difference(store, table, points, index, compute(index))) is not None:
            place = ", ".join(f"{k} = {x:g}" for k, x in table.grid.values_at(index).items())
            writer = "" if store.same_writer else " (other library versions or devices wrote it)"
            raise store.refusal(
                f"holds a sweep with another function{writer}: at {place} this one gives "
                f"another {name}"
            )
    codes = np.where(table.done, table.arrays["status"], 0)
    failures = {code: int(np.argmax(codes == code)) for code in np.unique(codes[codes >= ANSWERS])}
    mended = [code for code, at in failures.items() if table.parts(compute(at))[0][0] < ANSWERS]
    return np.flatnonzero(np.isin(codes, mended))


def _telling(table: Table) -> list[int]:
    """Stored answers, chiefly those that another function would not share, as it may 0 or `inf`."""
    answers, telling = np.flatnonzero(table.ok), np.zeros(table.grid.size, bool)
    for name, array in table.arrays.items():
        if name not in ("status", "ts"):
            telling |= (np.isfinite(array) & (array != 0)).reshape(len(array), -1).any(axis=1)
    best, rest = answers[telling[answers]], answers[~telling[answers]]
    fixed = [
        group[np.linspace(0, group.size - 1, min(group.size, count)).astype(int)]
        for group, count in ((best, FIXED), (rest, 1))
    ]
    others = np.setdiff1d(answers, np.concatenate(fixed), assume_unique=True)
    drawn = np.random.default_rng().choice(others, min(others.size, VARYING), replace=False)
    return np.concatenate([*fixed, drawn]).tolist()


def _difference(
    store: Store, table: Table, points: Points, index: int, row: Row | None
) -> str | None:
    """The name of a result that differs from the stored one by more than can be explained."""
    status, *values = table.parts(row)
    if row is None or status[0] >= ANSWERS:  # a solver may have grown stricter
        return "status" if status[0] in (INVALID, NOT_FINITE) else None
    names = list(table.arrays)[1:]
    stored = [table.arrays[name][index] for name in names]
    errors = [_distance(*pair) for pair in zip(values, stored, strict=True)]

    def beyond(margins: list[np.ndarray]) -> str | None:
        pairs = zip(names, errors, margins, strict=True)
        return next((name for name, error, margin in pairs if np.any(error > margin)), None)

    sizes = [np.nan_to_num(np.abs(1.0 * value), posinf=0) for value in stored]
    rounding = 0.01 * epsilon() ** 0.5 + 16 * epsilon()
    if beyond([rounding * size for size in sizes]) is None:
        return None
    tolerance = default_tolerance()
    if any("trial" in axes for axes in table.axes.values()):
        tolerance = max(tolerance, NETWORK_TOLERANCE)
    solves = row.heard.worst[0] != SILENT or (points.traced and points.traced.iterates())
    if store.same_writer and not solves:
        step, margins = rounding / 10, [rounding * size for size in sizes]
    else:
        step, margins = tolerance, [30 * tolerance * np.maximum(size, 1) for size in sizes]
    if beyond(margins) is None:
        return None
    # Near a threshold, or in chaos, a small error grows. So does a small change of parameters.
    # The calmer side counts, since the point may sit on a step.
    sides = [table.parts(points.at(index, 1 + sign * step))[1:] for sign in (1, -1)]
    growth = [
        min(np.nan_to_num(_distance(value, side), posinf=0).max(initial=0) for side in nearby)
        for value, *nearby in zip(values, *sides, strict=True)
    ]
    return beyond([margin + 10 * grown for margin, grown in zip(margins, growth, strict=True)])


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num(np.abs(1.0 * first - second), nan=np.inf, posinf=np.inf)
    return np.where((first == second) | (np.isnan(first) & np.isnan(second)), 0, gaps)
