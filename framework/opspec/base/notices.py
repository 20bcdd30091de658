"""Tells the user of a long wait while it lasts, from any thread."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TextIO, TypeVar

_pinned: list[TextIO] = []
_FIRST_SECONDS, _NEXT_SECONDS = 10.0, 15.0  # between the lines that show progress
_Item = TypeVar("_Item")


@dataclass
class _Progress:
    step: str
    # By noun. It is replaced and never changed, since another thread reads it.
    counts: Mapping[str, str] = field(default_factory=dict)


_progress = ContextVar[_Progress | None]("progress", default=None)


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
    """If this takes long, says now and then which step it is at. An outer one does that for it."""
    if _progress.get():
        report_step(step)
        yield
        return
    progress, done, start = _Progress(step), threading.Event(), time.monotonic()

    def tell() -> None:
        seconds = _FIRST_SECONDS
        while not done.wait(seconds):
            where = ", ".join([progress.step, *progress.counts.values()])
            print_notice(f"{subject}: {where}, after {time.monotonic() - start:.0f} s")
            seconds = _NEXT_SECONDS

    (thread := threading.Thread(target=tell, daemon=True)).start()
    token = _progress.set(progress)
    try:
        yield
    finally:
        _progress.reset(token)
        done.set()
        thread.join()


def report_step(step: str) -> None:
    """To the `show_progress` that this thread is in, if any."""
    if progress := _progress.get():
        progress.step = step


def count_progress(noun: str, items: Collection[_Item]) -> Iterator[_Item]:
    """The items. Meanwhile the step is followed by, say, `layer 3 of 40`. Counts may nest."""
    progress = _progress.get() or _Progress("")
    try:
        for number, item in enumerate(items, 1):
            progress.counts = {**progress.counts, noun: f"{noun} {number:,} of {len(items):,}"}
            yield item
    finally:
        progress.counts = {key: text for key, text in progress.counts.items() if key != noun}
