"""What installed packages offer to opspec."""

from functools import cache
from importlib.metadata import EntryPoints, entry_points

_every_entry_point = cache(entry_points)  # it reads a file of each package


def entry_points_in(group: str) -> EntryPoints:
    return _every_entry_point().select(group=group)
