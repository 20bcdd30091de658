"""What installed packages offer to opspec."""

import sys
from functools import lru_cache
from importlib.metadata import EntryPoints, entry_points


def find_entry_points(group: str) -> EntryPoints:
    """Of the packages on `sys.path` as it is now, which pytest or a conftest.py may extend."""
    return _read_entry_points(tuple(sys.path)).select(group=group)


@lru_cache(maxsize=1)
def _read_entry_points(_: tuple[str, ...]) -> EntryPoints:
    """It reads a file of each package."""
    found = entry_points()
    return EntryPoints(each for group in found.groups for each in found.select(group=group))
