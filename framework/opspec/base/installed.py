"""What installed packages offer to opspec."""

import sys
from functools import lru_cache
from importlib.metadata import EntryPoints, entry_points


def find_entry_points(group: str) -> EntryPoints:
    """A group's entry points on `sys.path` as it is now, which a conftest.py may extend."""
    return _read_entry_points(tuple(sys.path)).select(group=group)


@lru_cache(maxsize=1)
def _read_entry_points(_: tuple[str, ...]) -> EntryPoints:
    """Reads a file of each installed package, so it is done once for each `sys.path`."""
    found = entry_points()
    return EntryPoints(each for group in found.groups for each in found.select(group=group))
