"""Finds a short `where` that holds for some of a spec's cases and for none of the rest."""

import itertools
import keyword
import re
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from operator import and_, or_
from typing import Any

from opspec.language.printing import format_value
from opspec.program.case import Case
from opspec_lowering.graph.dtypes import dtype_named

_MOST_VARIABLES = 3  # in one term; with more, the cases' ids read better
_LONGEST_VALUE = 40
_SEARCHES = 200
_NOT_WORDS = ("seed", "spec", "target", "case", "true", "false", "inf", "nan", "none")

# Variable -> the values that it may have.
_Term = dict[str, list[Any]]


def find_condition(chosen: Collection[str], cases: Sequence[Case], is_sample: bool) -> str:
    """A `where` for the `chosen` ids among `cases`, which may be a sample. Empty for all."""
    sets = _Sets(cases, chosen)
    if not sets.others:
        return ""
    terms, loose, left = list[_Term](), list[int](), sets.chosen
    for number, case in enumerate(cases):
        if not left >> number & 1:
            continue
        searched = len(terms) + len(loose) < _SEARCHES
        found = sets.terms_around(case, left) if searched else ()
        term = max(found, key=lambda each: (sets.of(each) & left).bit_count(), default={})
        count = (sets.of(term) & left).bit_count() if term else 0
        # One case of a sample is no evidence of which variables matter.
        if count > 1 or (count and not is_sample):
            terms.append(term)
            left &= ~sets.of(term)
        else:
            loose.append(number)
            left &= ~(1 << number)
    covered = reduce(or_, map(sets.of, terms), 0)
    ids = [repr(cases[number].id) for number in loose if not covered >> number & 1]
    taken = {name for case in cases[:1] for name in case.variables} | sets.names
    parts = [
        " and ".join(
            format_membership(name, [_format_value(v, taken) for v in values])
            for name, values in t.items()
        )
        for t in terms
    ]
    parts += [format_membership("case", ids)] if ids else []
    return " or ".join(
        f"({part})" if len(parts) > 1 and " and " in part else part for part in parts
    )


def format_membership(name: str, values: Sequence[str]) -> str:
    return f"{name} == {values[0]}" if len(values) == 1 else f"{name} in [{', '.join(values)}]"


class _Sets:
    """Sets of cases, as the bits of an integer."""

    def __init__(self, cases: Sequence[Case], chosen: Collection[str]) -> None:
        self.chosen = sum(1 << n for n, case in enumerate(cases) if case.id in chosen)
        self.others = (1 << len(cases)) - 1 - self.chosen
        self._having: dict[str, dict[Any, int]] = {}
        for number, case in enumerate(cases):
            for name, value in case.swept.items():
                values = self._having.setdefault(name, {})
                if _is_comparable(value):
                    values[value] = values.get(value, 0) | 1 << number
        self.names = set(self._having)

    def of(self, term: _Term) -> int:
        unions = (reduce(or_, map(self._having[n].__getitem__, vs)) for n, vs in term.items())
        return reduce(and_, unions, -1)

    def terms_around(self, case: Case, left: int) -> Iterator[_Term]:
        """Those that hold for this case and for none of the others, the shortest first."""
        own = {name: value for name, value in case.swept.items() if _is_comparable(value)}
        for size in range(1, _MOST_VARIABLES + 1):
            for names in itertools.combinations(own, size):
                term = {name: [own[name]] for name in names}
                if not self.of(term) & self.others:
                    yield self._widen(term, left)

    def _widen(self, term: _Term, left: int) -> _Term:
        for name in term:
            rest = self.of({other: values for other, values in term.items() if other != name})
            term[name] = [
                value
                for value, having in self._having[name].items()
                if rest & having & left and not rest & having & self.others
            ]
        return term


def _is_comparable(value: Any) -> bool:
    text = format_value(value)
    return len(text) <= _LONGEST_VALUE and not re.search(r"\bnan\b", text)


def _format_value(value: Any, variables: Collection[str]) -> str:
    """A word goes without quotes where nothing else has its name."""
    if not isinstance(value, str) or not value.isidentifier() or keyword.iskeyword(value):
        return format_value(value)
    is_taken = value in variables or value.lower() in _NOT_WORDS or dtype_named(value)
    return repr(value) if is_taken else value
