"""Writes pins from what a run saw, with room for the data of other seeds."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from opspec.result.findings import WrongLayer, WrongValues
from opspec.result.outcome import GIVEN, Attempt
from opspec.run.known.pins import format_amounts, format_key, format_number

_DEVIATIONS = 5.0  # of a count, if each element were wrong by chance; two runs differ by 1.4
_LEAST_ROOM = 0.15  # of a count, since neighbours are often wrong together
_MANY = 16  # wrong elements, from which on the worst of them is steady
_FEW = 8  # elements, below which an output may be near 0 by chance, and its error vast beside it
# Cases share a pin while their shares, and their errors, are within these factors.
_LIKE_SHARE, _LIKE_ERROR = 2.0, 16.0
_MANY_LAYERS = 12  # from which on a pin on the outputs may hide a second wrong layer
_MOST_NAMED = 3  # wrong layers whose names differ only in numbers; more get a wildcard


@dataclass(frozen=True)
class Observation:
    """One test's attempts that a pin is to describe, with those that passed."""

    attempts: Sequence[Attempt]
    is_seeded: bool  # whether its given data changes with the seed

    @property
    def wrong(self) -> dict[tuple[str, str], WrongValues]:
        return {(seen.output, e.data_set): seen for e in self.attempts for seen in e.wrong}

    @property
    def form(self) -> tuple[tuple[str, str, bool, bool], ...]:
        return tuple((*k, w.not_finite > 0, w.count > w.not_finite) for k, w in self.wrong.items())


def is_like(one: Observation, other: Observation) -> bool:
    """Whether a pin for both would be nearly as narrow as each one's own."""

    def near(a: float, b: float, factor: float) -> bool:
        return a <= b * factor and b <= a * factor

    return one.form == other.form and all(
        near(a.count / a.size, b.count / b.size, _LIKE_SHARE)
        and near(a.error, b.error, _LIKE_ERROR)
        for a, b in zip(one.wrong.values(), other.wrong.values(), strict=True)
    )


def make_pin(
    observations: Sequence[Observation], data: Sequence[str] = (), intermittent: bool = False
) -> dict[str, str]:
    """The `wrong` of an entry that has this `data`."""
    figures = [(each, each.wrong) for each in observations]
    sets: dict[tuple[str, str], list[str]] = {}
    for output, data_set in dict.fromkeys(key for _, wrong in figures for key in wrong):
        seen = [
            (wrong.get((output, data_set)), each.is_seeded or data_set != GIVEN or intermittent)
            for each, wrong in figures
            if any(attempt.data_set == data_set for attempt in each.attempts)
        ]
        may_be_right = intermittent or not all(each for each, _ in seen)
        text = _format_amounts([(each, varies) for each, varies in seen if each], may_be_right)
        sets.setdefault((output, text), []).append(data_set)
    outputs: dict[tuple[tuple[str, ...], str], list[str]] = {}
    for (output, text), names in sets.items():
        outputs.setdefault((tuple(names), text), []).append(output)
    return {format_key(o, names, data or [GIVEN]): text for (names, text), o in outputs.items()}


def name_wrong_layers(observations: Sequence[Observation]) -> list[str]:
    """The `layers` of an entry. A shallow graph that is wrong as a whole needs none."""
    attempts = [attempt for each in observations for attempt in each.attempts]
    counts = (x.count for each in attempts for x in each.findings if isinstance(x, WrongLayer))
    if max(counts, default=0) < _MANY_LAYERS and not any(each.is_in_layers for each in attempts):
        return []
    kinds: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for each in attempts for name in each.wrong_layers):
        kinds.setdefault(re.sub(r"\d+", "*", name.replace("[", "[[]")), []).append(name)
    return [x for kind, own in kinds.items() for x in ([kind] if own[_MOST_NAMED:] else own)]


def _format_amounts(seen: Sequence[tuple[WrongValues, bool]], may_be_right: bool) -> str:
    percents = [value for pair in seen for value in _widen_percent(*pair)] + (
        [0.0] if may_be_right else []
    )
    errors = [v for pair in seen if pair[0].count > pair[0].not_finite for v in _widen_error(*pair)]
    if len(set(errors)) > 1:  # a figure that stands alone has this room already
        errors += [each.error * factor for each, _ in seen if each.error for factor in (0.5, 2)]
    error = _format_range(errors, 1) if errors else ""
    return format_amounts(
        _format_range(percents, 2, "%"), error, any(w.not_finite for w, _ in seen)
    )


def _widen_percent(seen: WrongValues, varies: bool) -> Iterable[float]:
    chance = (seen.count + 1) / (seen.size + 2)
    room = max(_DEVIATIONS * math.sqrt(seen.size * chance * (1 - chance)), _LEAST_ROOM * seen.count)
    low, high = seen.count - room * varies, min(seen.count + room * varies, seen.size)
    return 100 * low / seen.size * (low >= 1), 100 * high / seen.size


def _widen_error(seen: WrongValues, varies: bool) -> Iterable[float]:
    if not varies:
        return [seen.error]
    if seen.size < _FEW:
        return 0, seen.error * 1000
    is_steady = seen.count - seen.not_finite >= _MANY
    return (seen.error / 10, seen.error * 10) if is_steady else (0, seen.error * 30)


def _format_range(values: Sequence[float], digits: int, unit: str = "") -> str:
    def rounded(value: float, direction: Callable[[float], int]) -> str:
        step = 10.0 ** max(math.floor(math.log10(value)) + 1 - digits, -300)
        return format_number(direction(round(value / step, 9)) * step, digits) + unit

    low, high = min(values), max(values)
    if low == high:
        return format_number(high) + unit
    return f"{rounded(low, math.floor) if low else 'up'} to {rounded(high, math.ceil)}"
