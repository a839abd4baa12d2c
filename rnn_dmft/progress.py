"""Progress bars for long work."""

import sys
from typing import Any

from tqdm import tqdm  # its text bar works in notebooks too, and needs no widgets


def progress_bar(total: int, description: str, show: bool | None, **options: Any) -> Any:
    """With `show=None`, a bar appears after a second, on a terminal or in a notebook."""
    watched = "ipykernel" in sys.modules or sys.stderr.isatty()
    hidden = not (watched if show is None else show)
    delay = 0 if show else 1
    return tqdm(total=total, desc=description, disable=hidden, delay=delay, leave=False, **options)
