"""Finds the few entries that could cover a case, so that a long list costs no more for each."""

import ast
import itertools
from collections.abc import Sequence
from typing import Any

from opspec.program.case import Case
from opspec.run.known.entries import KnownFailure


class Index:
    """Goes by demands such as `N == 3` and `case in ['a[N1]', 'a[N2]']`."""

    def __init__(self, entries: Sequence[KnownFailure]) -> None:
        self._entries = entries
        # Names -> their values -> the entries' positions.
        self._tables: dict[tuple[str, ...], dict[tuple[Any, ...], list[int]]] = {}
        for position, entry in enumerate(entries):
            demanded = _find_demanded_values(entry)
            table = self._tables.setdefault(tuple(demanded), {})
            for values in itertools.product(*demanded.values()):
                table.setdefault(values, []).append(position)

    def candidates(self, case: Case) -> list[KnownFailure]:
        if not self._entries:
            return []
        has = {"case": case.id} | case.variables
        positions: set[int] = set()
        for names, table in self._tables.items():
            if has.keys() >= set(names):
                positions.update(table.get(tuple(has[name] for name in names), ()))
            else:
                positions.update(*table.values())
        return [self._entries[position] for position in sorted(positions)]


def _find_demanded_values(entry: KnownFailure) -> dict[str, list[Any]]:
    """Only one name has several values, so that their product stays small."""
    single: dict[str, list[Any]] = {}
    several: dict[str, list[Any]] = {}
    for demand in entry.demands:
        match demand:
            case ast.Compare(ast.Name(name), [ast.Eq()], [ast.Constant(value)]):
                single[name] = [value]
            case ast.Compare(ast.Name(name), [ast.In()], [ast.List(items)]):
                values = [item.value for item in items if isinstance(item, ast.Constant)]
                several = {name: values} if len(values) == len(items) else several
    return several | single
