"""What installed packages offer to opspec."""

import sys
from functools import lru_cache
from importlib.metadata import EntryPoints, entry_points


def entry_points_in(group: str) -> EntryPoints:
    """Of the packages on `sys.path` as it is now, which pytest or a conftest.py may extend."""
    return _on_path(tuple(sys.path)).select(group=group)


@lru_cache(maxsize=1)
def _on_path(_: tuple[str, ...]) -> EntryPoints:
    """It reads a file of each package."""
    found = entry_points()
    return EntryPoints(each for group in found.groups for each in found.select(group=group))
