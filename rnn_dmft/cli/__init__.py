"""The `rnn-dmft` command. JAX is imported only once a command runs, which keeps --help quick."""

import sys
from collections.abc import Sequence

from .commands import app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. An error that the user can mend is one line, with no traceback."""
    try:
        return app(arguments, result_action="return_value") or 0
    except (ValueError, TypeError, OSError, RuntimeError) as error:
        print(f"rnn-dmft: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("rnn-dmft: interrupted", file=sys.stderr)
        return 130
