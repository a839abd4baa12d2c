"""Progress bars for long work."""

import contextlib
import contextvars
import sys
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm  # its text bar works in notebooks too, and needs no widgets

_NESTED = contextvars.ContextVar("nested", default=False)


def progress_bar(total: float, description: str, show: bool | None, **options: Any) -> Any:
    """With `show=None`, a bar appears after a second, on a terminal or in a notebook."""
    watched = not _NESTED.get() and ("ipykernel" in sys.modules or sys.stderr.isatty())
    hidden = not (watched if show is None else show)
    delay = 0 if show else 1
    return tqdm(total=total, desc=description, disable=hidden, delay=delay, leave=False, **options)


@contextlib.contextmanager
def nested() -> Iterator[None]:
    """For one part of some larger work, whose own bar is then the only one."""
    token = _NESTED.set(True)
    try:
        yield
    finally:
        _NESTED.reset(token)
