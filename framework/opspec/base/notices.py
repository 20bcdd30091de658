"""Tells the user of a long wait while it lasts, from any thread."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TextIO

_pinned: list[TextIO] = []
_FIRST_SECONDS, _NEXT_SECONDS = 5.0, 15.0  # between the lines that show progress
_steps = ContextVar[list[str] | None]("steps", default=None)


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


@contextlib.contextmanager
def show_progress(subject: str, step: str) -> Iterator[None]:
    """If this takes long, says now and then which step it is at."""
    steps, done, start = [step], threading.Event(), time.monotonic()

    def tell() -> None:
        seconds = _FIRST_SECONDS
        while not done.wait(seconds):
            print_notice(f"{subject}: {steps[-1]}, after {time.monotonic() - start:.0f} s")
            seconds = _NEXT_SECONDS

    (thread := threading.Thread(target=tell, daemon=True)).start()
    token = _steps.set(steps)
    try:
        yield
    finally:
        _steps.reset(token)
        done.set()
        thread.join()


def report_step(step: str) -> None:
    """To the `show_progress` that this thread is in, if any."""
    if steps := _steps.get():
        steps[-1] = step
