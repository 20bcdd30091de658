"""Keeps the garbage collector away from what a command imports."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def never_collected() -> Iterator[None]:
    """Modules last as long as the process. Searching them for garbage, while they load and
    again as pytest and Python end, would take a fifth of a short run."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
