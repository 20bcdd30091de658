"""Whether known failures account for an outcome. Exports use it too, so it reads no spec."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

from opspec.run.known.pins import Pin
from opspec.run.outcome import Outcome, failure_text
from opspec.verdict.wrongness import Wrongness


class Excuse(Protocol):
    @property
    def device(self) -> re.Pattern[str]: ...
    @property
    def stage(self) -> str | None: ...
    @property
    def message(self) -> re.Pattern[str]: ...
    @property
    def data(self) -> Sequence[str]: ...
    @property
    def wrong(self) -> Mapping[str, str]: ...
    @property
    def intermittent(self) -> bool: ...


Entry = TypeVar("Entry", bound=Excuse)


@dataclass(frozen=True)
class Attempt:
    """How a case ended with one data set, before any entry was applied. A run records these."""

    data_set: str
    status: str
    stage: str
    message: str
    wrong: tuple[Wrongness, ...] = ()

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(**{**record, "wrong": tuple(Wrongness(**each) for each in record["wrong"])})

    @property
    def failed(self) -> bool:
        return self.status not in ("passed", "compiled", "skipped")

    @property
    def is_inconclusive(self) -> bool:
        return self.status == "inconclusive"


def attempts_of(outcome: Outcome) -> list[Attempt]:
    def attempt(part: Outcome) -> Attempt:
        wrong = () if part.verdict is None else part.verdict._wrong
        return Attempt(part.data_set, part.status, part.stage, part.message, wrong)

    return list(map(attempt, outcome._parts or [outcome]))


def is_on_device(entry: Excuse, device: str) -> bool:
    return bool(re.search(entry.device.pattern, device, re.IGNORECASE))


def is_for_inconclusive(entry: Excuse) -> bool:
    return entry.message.pattern.lower().lstrip("^").startswith("inconclusive")


def was_reached(entry: Excuse, attempts: Sequence[Attempt]) -> bool:
    """Whether a data set ran with which the entry's failure could show."""
    sets = Pin(entry.wrong, entry.data).data_sets if entry.wrong else entry.data
    return not sets or any(each.data_set in sets for each in attempts)


def covered(entry: Excuse, attempts: Sequence[Attempt]) -> list[Attempt]:
    """The failures that the entry accounts for."""
    failures = _described(entry, attempts)
    if not entry.wrong:
        return failures
    pin = Pin(entry.wrong, entry.data)
    if _lack(entry, attempts):
        return []
    return [
        each for each in failures if each.wrong and not any(pin.excess(each.data_set, each.wrong))
    ]


def uncovered(entries: Sequence[Excuse], attempts: Sequence[Attempt]) -> list[Attempt]:
    """The failures that no entry accounts for, with those that are only inconclusive last."""
    known = {each.data_set for entry in entries for each in covered(entry, attempts)}
    left = (each for each in attempts if each.failed and each.data_set not in known)
    return sorted(left, key=lambda each: each.is_inconclusive)


def excused(entries: Sequence[Entry], outcome: Outcome) -> tuple[Entry | None, Outcome]:
    """The entry for a failed outcome, or else None and the failure that has no entry."""
    attempts = attempts_of(outcome)
    outcome = dataclasses.replace(outcome, _parts=outcome._parts or (outcome,))
    if not (left := uncovered(entries, attempts)):
        return next(entry for entry in entries if covered(entry, attempts)), outcome
    if left[0].data_set != outcome.data_set:
        failure = outcome._parts[attempts.index(left[0])]
        outcome = dataclasses.replace(failure, seconds=outcome.seconds, _parts=outcome._parts)
    found = filter(None, (_differences(entry, attempts, left) for entry in entries))
    if lines := min(found, key=len, default=[]):
        text = "\n  ".join([f"{outcome.message}\nthis is not what the known failure pins:", *lines])
        outcome = dataclasses.replace(outcome, message=text)
    return None, outcome


def _described(entry: Excuse, attempts: Sequence[Attempt]) -> list[Attempt]:
    """An entry that names no data set goes by the first failure, and covers those of its kind."""

    def fits(failure: Attempt) -> bool:
        seen = failure_text(failure.status, failure.message)
        return entry.stage in (None, failure.stage) and bool(
            re.search(entry.message.pattern, seen, re.IGNORECASE)
        )

    failures = [e for e in attempts if e.failed and e.is_inconclusive == is_for_inconclusive(entry)]
    if entry.data:
        return [each for each in failures if each.data_set in entry.data and fits(each)]
    if not failures or not fits(failures[0]):
        return []
    return [each for each in failures if each.status == failures[0].status or fits(each)]


def _lack(entry: Excuse, attempts: Sequence[Attempt]) -> list[str]:
    pin = Pin(entry.wrong, entry.data)
    judged = [each for each in attempts if each.wrong or each.status == "passed"]
    return [] if entry.intermittent else [t for e in judged for t in pin.lack(e.data_set, e.wrong)]


def _differences(entry: Excuse, attempts: Sequence[Attempt], left: Sequence[Attempt]) -> list[str]:
    if not entry.wrong or not any(each.wrong for each in left):
        return []
    pin = Pin(entry.wrong, entry.data)
    return [t for each in left for t in pin.excess(each.data_set, each.wrong)] + _lack(
        entry, attempts
    )
