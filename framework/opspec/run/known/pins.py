"""An entry's `wrong`: which outputs are wrong, with which data, and about how wrong.

    y: 9% to 16%, off by 0.3 to 1.2
    y, z with whole, sparse: up to 40%, off by up to 2 or not finite

Exports use it too, so it reads no spec.
"""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

from opspec.result.findings import WrongValues
from opspec.result.outcome import GIVEN
from opspec.verdict.datasets.naming import DATA_SETS, REDRAWN
from opspec_lowering.graph.errors import suggestion

ANY_DATA = "any"
# How far a figure that stands alone reaches, as a factor.
ABOUT_SHARE, ABOUT_ERROR = 1.05, 2.0
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_RANGE = rf"(?:up to |({_NUMBER}) ?%? to |())({_NUMBER})"
_AMOUNTS = re.compile(rf"{_RANGE} ?%(?:,? off by {_RANGE})?((?:,|,? or)? not finite)?")
_EXAMPLES = "'12%, off by 0.5', '9% to 16%, off by up to 2 or not finite' or 'up to 3%'"


@dataclass(frozen=True)
class Range:
    low: float
    high: float

    def __contains__(self, value: float) -> bool:
        return self.low * (1 - 1e-9) <= value <= self.high * (1 + 1e-9)


@dataclass(frozen=True)
class Line:
    """One line of a pin: some outputs and data sets, and how wrong those may be."""

    outputs: tuple[str, ...]
    data: tuple[str, ...]  # empty for the entry's own, or else the given data
    percent: Range
    error: Range | None  # None if every wrong element must be NaN or infinite
    not_finite: bool
    text: str

    def allows(self, seen: WrongValues) -> bool:
        has_finite = seen.count > seen.not_finite
        return (
            100 * seen.count / seen.size in self.percent
            and (self.not_finite or not seen.not_finite)
            and (not has_finite or (self.error is not None and seen.error in self.error))
        )


def parse_data_set(word: str) -> str:
    """A data set's name, from any letter case. Raises ValueError for an unknown one."""
    names = [GIVEN, *DATA_SETS]
    if word.lower() not in names:
        hint = suggestion(word, names) or f"; the data sets are {', '.join(names)}"
        raise ValueError(f"unknown data set '{word}'{hint}")
    return word.lower()


def list_aliases(data_set: str) -> tuple[str, ...]:
    """The names by which an entry covers it. Redrawn data is the given data of another seed."""
    return (REDRAWN, GIVEN) if data_set == REDRAWN else (data_set,)


@cache
def read_line(key: str, text: str) -> Line:
    """Parses one `outputs: amounts` line of a pin. Raises ValueError."""
    names, *sets = (
        [word.strip() for word in part.split(",")]
        for part in re.split(r"\s+with\s+", key, maxsplit=1, flags=re.IGNORECASE)
    )
    if not all(re.fullmatch(r"\S+", name) for name in names):
        raise ValueError(f"expected outputs such as 'y' or 'y, z with whole', got '{key}'")
    data = [ANY_DATA if w.lower() == ANY_DATA else parse_data_set(w) for each in sets for w in each]
    text = " ".join(text.split())
    if not (found := _AMOUNTS.fullmatch(text.lower())):
        raise ValueError(f"expected how wrong it is, such as {_EXAMPLES}, got '{text}'")
    percent = _parse_range(found[1], found[2], found[3], ABOUT_SHARE)
    if float(found[3]) > 100:
        raise ValueError(f"no more than 100% of an output can be wrong, got '{text}'")
    error = None if found[7] else Range(0, math.inf)
    if found[6]:
        error = _parse_range(found[4], found[5], found[6], ABOUT_ERROR)
    return Line(tuple(names), tuple(data), percent, error, bool(found[7] or not found[6]), text)


def _parse_range(low: str | None, is_alone: str | None, high: str, about: float) -> Range:
    if is_alone is not None:
        return Range(float(high) / about, float(high) * about)
    if float(low or 0) > float(high):
        raise ValueError(f"a range goes from low to high, got {low} to {high}")
    return Range(float(low or 0), float(high))


class Pin:
    """An entry's `wrong`, which says how wrong a result may be and still count as known."""

    def __init__(self, written: Mapping[str, str], data: Collection[str]) -> None:
        """`data` is the entry's. Raises ValueError."""
        self._lines = [read_line(*pair) for pair in written.items()]
        self._usual = tuple(data) or (GIVEN,)

    @property
    def data_sets(self) -> set[str]:
        """The data sets with which the fault is sure to show or, if there are none, may show."""
        lines = [line for line in self._lines if line.percent.low] or self._lines
        names = {name for line in lines for name in line.data or self._usual}
        return {GIVEN, *DATA_SETS} if ANY_DATA in names else names

    def excess(self, data_set: str, wrong: Sequence[WrongValues]) -> Iterator[str]:
        """Each wrong output that the pin does not allow."""
        for seen in wrong:
            lines = [
                line
                for line in self._find_lines(data_set)
                if any(fnmatchcase(seen.output, name) for name in line.outputs)
            ]
            if not any(line.allows(seen) for line in lines):
                pinned = f"has {lines[0].text}" if lines else "has it right"
                key = format_key([seen.output], [data_set])
                yield f"{key}: {format_observed(seen)}; the entry {pinned}"

    def names(self, data_set: str) -> bool:
        return any(data_set in (line.data or self._usual) for line in self._lines)

    def allows_anywhere(self, seen: WrongValues) -> bool:
        """Whether a line allows it, for whichever data set."""
        return any(
            line.allows(seen) and any(fnmatchcase(seen.output, name) for name in line.outputs)
            for line in self._lines
        )

    def lack(self, data_set: str, wrong: Sequence[WrongValues]) -> Iterator[str]:
        """Each output that should be wrong, and is not."""
        for line in self._find_lines(data_set):
            for name in line.outputs if line.percent.low else ():
                if not any(fnmatchcase(seen.output, name) for seen in wrong):
                    yield f"{format_key([name], [data_set])}: not wrong; the entry has {line.text}"

    def _find_lines(self, data_set: str) -> list[Line]:
        names = {*list_aliases(data_set), ANY_DATA}
        return [each for each in self._lines if names & {*(each.data or self._usual)}]


def format_key(outputs: Sequence[str], data: Sequence[str], usual: Sequence[str] = (GIVEN,)) -> str:
    return ", ".join(outputs) + (f" with {', '.join(data)}" if set(data) != set(usual) else "")


def format_amounts(percent: str, error: str, not_finite: bool) -> str:
    kinds = ([f"off by {error}"] if error else []) + (["not finite"] if not_finite else [])
    return ", ".join(filter(None, [percent, " or ".join(kinds)]))


def format_number(value: float, digits: int = 2) -> str:
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{float(f'{value:.{digits}g}'):.4g}")


def format_observed(seen: WrongValues) -> str:
    """A pin that would allow it, if put in the entry."""
    error = format_number(seen.error) if seen.count > seen.not_finite else ""
    percent = format_number(100 * seen.count / seen.size)
    return format_amounts(f"{percent}%", error, seen.not_finite > 0)
