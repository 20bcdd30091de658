"""Case ids: the values of the variables that vary, in characters that pytest's -k takes."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from opspec.base.names import digest_briefly, make_safe
from opspec.frontends.yaml.sweep import Grid

_LONGEST_LIST = 5
_LONGEST_TEXT = 32


class Labeller:
    """Labels a case by those of its variables that differ within the sweep."""

    def __init__(self, grids: Sequence[Grid]) -> None:
        columns = [_list_columns(grid) for grid in grids]
        values: dict[str, list[Any]] = {}
        for name, column in (item for grid in columns for item in grid.items()):
            values.setdefault(name, []).extend(column)
        varying = [
            name
            for name, column in values.items()
            if len(set(map(repr, column))) > 1 or any(name not in grid for grid in columns)
        ]
        # Tables of data make poor names, so they show only where nothing else tells cases apart.
        short = [name for name in varying if not any(map(_is_long, values[name]))]
        self._shown = short if short and _tells_cases_apart(short, grids, columns) else varying

    def make_label(self, swept: Mapping[str, Any]) -> str:
        return "-".join(
            _format_variable(name, swept[name]) for name in self._shown if name in swept
        )


def _list_columns(grid: Grid) -> dict[str, tuple[Any, ...]]:
    return {
        name: column
        for axis in grid.axes
        for name, column in zip(axis.names, zip(*axis.rows, strict=True), strict=True)
    }


def _tells_cases_apart(
    names: Sequence[str], grids: Sequence[Grid], columns: Sequence[Mapping[str, tuple[Any, ...]]]
) -> bool:
    for axis in (axis for grid in grids for axis in grid.axes):
        kept = [position for position, name in enumerate(axis.names) if name in names]
        if len({repr([row[position] for position in kept]) for row in axis.rows}) < len(axis.rows):
            return False
    texts = [{n: set(map(repr, grid.get(n, (...,)))) for n in names} for grid in columns]
    pairs = itertools.combinations(texts, 2)
    return all(any(a[name].isdisjoint(b[name]) for name in names) for a, b in pairs)


def _is_long(value: Any) -> bool:
    many = isinstance(value, tuple) and len(value) > _LONGEST_LIST
    return many or len(_format_value(value)) > _LONGEST_TEXT


def _format_value(value: Any) -> str:
    if isinstance(value, tuple):
        nested = any(isinstance(item, tuple) for item in value)
        joined = ("_" if nested else "x").join(map(_format_value, value))
        return joined + "x" if len(value) < 2 else joined  # [3] is not 3
    return str(value).lower() if isinstance(value, bool | None) else str(value)


def _format_variable(name: str, value: Any) -> str:
    if _is_long(value):
        return make_safe(f"{name}_{digest_briefly(repr(value))}")
    if not isinstance(value, int | float | tuple | None):
        return make_safe(str(value))
    text = _format_value(value)
    return make_safe(name + ("" if text[0] in "0123456789-" and name[-1].isalpha() else "_") + text)
