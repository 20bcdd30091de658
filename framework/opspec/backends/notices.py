"""Tells the user of a long wait while it lasts, from any thread."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TextIO

_pinned: list[TextIO] = []


def print_notice(text: str) -> None:
    """On a line of its own, since pytest's line of progress is open."""
    with contextlib.suppress(OSError, ValueError):  # a closed stream must not stop a deadline
        print(f"\nopspec: {text}", file=[sys.stderr, *_pinned][-1], flush=True)


@contextlib.contextmanager
def pin_to_stderr() -> Iterator[None]:
    """Notices go where stderr goes now, even while pytest captures it for some other test."""
    with os.fdopen(os.dup(2), "w", errors="backslashreplace") as stream:
        _pinned.append(stream)
        try:
            yield
        finally:
            _pinned.remove(stream)
