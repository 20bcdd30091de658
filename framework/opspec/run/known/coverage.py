"""Whether known failures account for an outcome. Exports use it too, so it reads no spec."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Protocol, TypeVar

from opspec.result.findings import (
    ChangedInput,
    Diagnostic,
    Finding,
    NotInPlace,
    OtherFailureKnown,
    WrongValues,
)
from opspec.result.outcome import Attempt, Outcome
from opspec.result.status import name_status
from opspec.result.text import format_findings
from opspec.run.known.likeness import may_have_one_cause
from opspec.run.known.pins import Pin, list_aliases
from opspec.verdict.datasets.naming import SUPPLEMENTARY
from opspec_lowering.graph.errors import abridged


class FailurePattern(Protocol):
    """What a known failure says of how a case fails. An export stores just this much."""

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
    def layers(self) -> Sequence[str]: ...
    @property
    def intermittent(self) -> bool: ...
    @property
    def reason(self) -> str: ...


Entry = TypeVar("Entry", bound=FailurePattern)


def is_on_device(entry: FailurePattern, device: str) -> bool:
    return bool(re.search(entry.device.pattern, device, re.IGNORECASE))


def is_for_inconclusive(entry: FailurePattern) -> bool:
    return entry.message.pattern.lower().lstrip("^").startswith("inconclusive")


def was_reached(entry: FailurePattern, attempts: Sequence[Attempt]) -> bool:
    """Whether a data set ran with which the entry's failure could show."""
    sets = Pin(entry.wrong, entry.data).data_sets if entry.wrong else entry.data
    return not sets or any(each.data_set in sets for each in attempts)


def find_covered(entry: FailurePattern, attempts: Sequence[Attempt]) -> list[Attempt]:
    """The failures that the entry accounts for."""
    failures = _find_described(entry, attempts)
    if entry.wrong:
        pin = Pin(entry.wrong, entry.data)
        if _list_missing_faults(entry, attempts):
            return []
        failures = [e for e in failures if e.wrong and not any(pin.excess(e.data_set, e.wrong))]
    others = (each for each in attempts if each.failed and _is_left_open(entry, each.data_set))
    failures += [
        each
        for each in others
        if each not in failures and _is_same_fault(entry, each, failures, attempts)
    ]
    return [each for each in failures if not _list_other_layers(entry, each)]


def _list_other_layers(entry: FailurePattern, failure: Attempt) -> list[str]:
    """The wrong layers that the entry does not allow. A pin on a layer sees only the first."""
    if not entry.layers:
        return failure.wrong_layers[1:] if entry.wrong and failure.is_in_layers else []
    return [
        name
        for name in failure.wrong_layers
        if not any(name == each or fnmatchcase(name, each) for each in entry.layers)
    ]


def _is_left_open(entry: FailurePattern, data_set: str) -> bool:
    """Whether the entry's silence about a data set does not mean that it passes."""
    is_named = data_set in entry.data or Pin(entry.wrong, entry.data).names(data_set)
    return data_set in SUPPLEMENTARY and not is_named


def _is_same_fault(
    entry: FailurePattern, failure: Attempt, known: Sequence[Attempt], attempts: Sequence[Attempt]
) -> bool:
    """`known` are the failures that the entry describes."""
    alike = [
        e
        for e in known
        if e.status == failure.status and _list_fault_kinds(failure) <= _list_fault_kinds(e)
    ]
    if not entry.wrong:
        return bool(alike) and (bool(failure.wrong) or _fits(entry, failure))
    if not failure.wrong or not (alike or _fits(entry, failure)):
        return False
    pin, pinned = Pin(entry.wrong, entry.data), [seen for each in alike for seen in each.wrong]
    others = [seen for each in attempts if each is not failure for seen in each.wrong]
    return all(
        pin.allows_anywhere(seen) or may_have_one_cause(seen, pinned, others)
        for seen in failure.wrong
    )


def find_uncovered(entries: Sequence[FailurePattern], attempts: Sequence[Attempt]) -> list[Attempt]:
    """The failures that no entry accounts for, with those that are only inconclusive last."""
    known = {each.data_set for entry in entries for each in find_covered(entry, attempts)}
    left = (each for each in attempts if each.failed and each.data_set not in known)
    return sorted(left, key=lambda each: each.status == "inconclusive")


def match_outcome(entries: Sequence[Entry], outcome: Outcome) -> tuple[Entry | None, Outcome]:
    """The entry for a failed outcome, or else None and the failure that has no entry."""
    attempts = outcome.attempts
    outcome = dataclasses.replace(outcome, parts=attempts)
    if not (left := find_uncovered(entries, attempts)):
        return next(entry for entry in entries if find_covered(entry, attempts)), outcome
    if left[0].data_set != outcome.data_set:
        failure = attempts[attempts.index(left[0])]
        outcome = dataclasses.replace(
            failure, seconds=outcome.seconds, replaced=outcome.replaced, parts=attempts
        )
    found = filter(None, (_list_differences(entry, attempts, left) for entry in entries))
    if lines := min(found, key=len, default=[]):
        outcome = outcome.with_findings(OtherFailureKnown(tuple(lines)))
    return None, outcome


def accept_failure(outcome: Outcome, entry: FailurePattern) -> Outcome:
    """The outcome as the known failure that an entry describes. Its attempts stay as they were."""
    return dataclasses.replace(
        outcome,
        status="known_failure",
        findings=(Diagnostic(entry.reason),),
        is_intermittent=entry.intermittent,
        parts=outcome.attempts,
    )


def _find_described(entry: FailurePattern, attempts: Sequence[Attempt]) -> list[Attempt]:
    """The failures that fit an entry. With no data set named, those of the first one's kind."""
    failures = [
        each
        for each in attempts
        if each.failed and (each.status == "inconclusive") == is_for_inconclusive(entry)
    ]
    if entry.data:
        named = (each for each in failures if set(list_aliases(each.data_set)) & set(entry.data))
        return [each for each in named if _fits(entry, each)]
    if not failures or not _fits(entry, first := failures[0]):
        return []
    return [
        each
        for each in failures
        if (each.status == first.status and _list_fault_kinds(each) <= _list_fault_kinds(first))
        or _fits(entry, each)
    ]


def _list_fault_kinds(failure: Attempt) -> set[str]:
    return {each.kind for each in failure.findings if each.role == "fault"}


def _fits(entry: FailurePattern, failure: Attempt) -> bool:
    """Whether a failure has the entry's stage and message.

    A call may be wrong in its values and in its buffers, and one does not excuse the other.
    """

    def is_matched(findings: Sequence[Finding]) -> bool:
        text = f"{name_status(failure.status)}: {format_findings(findings)}"
        return bool(re.search(entry.message.pattern, text, re.IGNORECASE))

    report = [each for each in failure.findings if each.role != "note"]
    if entry.stage not in (None, failure.stage) or not is_matched(report):
        return False
    of_buffers = [each for each in report if isinstance(each, ChangedInput | NotInPlace)]
    if not of_buffers or not (entry.wrong or entry.message.pattern):
        return True
    rest = [each for each in report if each not in of_buffers]
    has_values = any(isinstance(each, WrongValues) for each in rest)
    return (
        bool(entry.message.pattern)
        and all(is_matched([each]) for each in of_buffers)
        and (not has_values or bool(entry.wrong) or is_matched(rest))
    )


def _list_missing_faults(entry: FailurePattern, attempts: Sequence[Attempt]) -> list[str]:
    pin = Pin(entry.wrong, entry.data)
    judged = [each for each in attempts if each.wrong or each.status == "passed"]
    judged = [each for each in judged if not _is_left_open(entry, each.data_set)]
    return [] if entry.intermittent else [t for e in judged for t in pin.lack(e.data_set, e.wrong)]


def _list_differences(
    entry: FailurePattern, attempts: Sequence[Attempt], left: Sequence[Attempt]
) -> list[str]:
    names = list(dict.fromkeys(name for e in left for name in _list_other_layers(entry, e)))
    layers = [f"layers: {abridged(names, 5)}: wrong; the entry has it right"] if names else []
    if not entry.wrong or not any(each.wrong for each in left):
        return layers
    pin = Pin(entry.wrong, entry.data)
    excess = [t for each in left for t in pin.excess(each.data_set, each.wrong)]
    return excess + _list_missing_faults(entry, attempts) + layers
