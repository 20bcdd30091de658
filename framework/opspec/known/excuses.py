"""Whether known failures account for an outcome. Exports use it too, so it reads no spec."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Protocol, TypeVar

from opspec.outcome import Outcome, failure_text


class Excuse(Protocol):
    @property
    def stage(self) -> str | None: ...
    @property
    def message(self) -> re.Pattern[str]: ...
    @property
    def data(self) -> Sequence[str]: ...


Entry = TypeVar("Entry", bound=Excuse)


def excused(entries: Sequence[Entry], outcome: Outcome) -> tuple[Entry | None, Outcome]:
    """The entry for a failed outcome, or else None and the failure that has no entry.

    An entry that names no data set goes by the first failure, and then covers them all.
    """
    failures = [each for each in outcome._parts or [outcome] if each.failed]
    first = next(each for each in failures if each.data_set == outcome.data_set)
    for entry in entries:
        if not entry.data and _fits(entry, first):
            return entry, outcome
    found: list[Entry] = []
    for failure in failures:
        fitting = [e for e in entries if failure.data_set in e.data and _fits(e, failure)]
        if not fitting and not found:
            return None, outcome
        if not fitting:
            return None, dataclasses.replace(
                failure, seconds=outcome.seconds, _parts=outcome._parts
            )
        found += fitting
    return found[0], outcome


def _fits(entry: Excuse, failure: Outcome) -> bool:
    seen = failure_text(failure.status, failure.message)
    return entry.stage in (None, failure.stage) and bool(
        re.search(entry.message.pattern, seen, re.IGNORECASE)
    )
