"""A verdict on some outputs, and how one case ended on one target."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

from opspec.errors import SpecError
from opspec.result.findings import (
    AlsoFails,
    Diagnostic,
    Finding,
    InLayers,
    JudgedByLayers,
    Overwrote,
    Unchecked,
    WrongLayer,
    WrongValues,
)
from opspec.result.status import Stage, Status, is_failure, name_status
from opspec.result.text import format_findings, format_headline

GIVEN = "given"  # the name of the data set that a spec itself describes
_LONGEST_HEADLINE = 1000


@dataclass(frozen=True)
class HeatMap:
    """An output's use of its tolerance: the worst over its leading axes, shrunk to a few cells."""

    title: str
    axes: str  # which of them it shows, in words
    cells: list[list[float]]


@dataclass(frozen=True)
class CoverageGap:
    """The elements of an output that a data set leaves unchecked."""

    finding: Unchecked
    elements: int = field(repr=False)  # a bit for each


@dataclass(frozen=True)
class LayerShare:
    """How one layer did, from the device's own inputs to it."""

    name: str
    ops: tuple[str, ...]
    status: str
    used: float  # its worst element's share of its tolerance


@dataclass(frozen=True)
class Verdict:
    """`ok`, or `str(verdict)` says what is wrong or why the result is inconclusive.

    `used` is the worst element's share of its tolerance, `checked` the share of elements in which a
    grossly wrong value would fail, and `warnings` say why a pass proves little.
    """

    status: Literal["passed", "wrong_result", "inconclusive", "crash", "bad_spec"]
    used: float = 0.0
    warnings: tuple[str, ...] = ()
    checked: float = 1.0
    findings: tuple[Finding, ...] = field(default=(), repr=False)
    heat_maps: tuple[HeatMap, ...] = field(default=(), repr=False)
    _gaps: tuple[CoverageGap, ...] = field(default=(), repr=False, compare=False)
    layers: tuple[LayerShare, ...] = field(default=(), repr=False)  # if it was judged by them

    @property
    def ok(self) -> bool:
        return self.status == "passed"

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        head = format_findings(self.findings)
        if self.ok:
            head = f"passed, using {self.used:.0%} of the tolerance\n{head}".strip()
        lines = [f"inconclusive: {head}" if self.status == "inconclusive" else head]
        return "\n".join(lines + [f"warning: {warning}" for warning in self.warnings])


@dataclass(frozen=True)
class Attempt:
    """How a case ended with one data set. The results file holds this much of each."""

    status: Status
    stage: Stage
    findings: tuple[Finding, ...] = ()
    data_set: str = GIVEN

    @property
    def failed(self) -> bool:
        """Whether it fails a run. Only the status `passed` says that the result was right."""
        return is_failure(self.status)

    @property
    def message(self) -> str:
        return format_findings(self.findings)

    @property
    def headline(self) -> str:
        """The start of what went wrong, less where. A crash's second line tells it from others."""
        lines = 2 if self.status == "crash" else 1
        return format_headline(self.findings, lines)[:_LONGEST_HEADLINE]

    @property
    def wrong(self) -> list[WrongValues]:
        is_result = self.status == "wrong_result"  # a spec may also disagree with itself
        return [each for each in self.findings if is_result and isinstance(each, WrongValues)]

    @property
    def wrong_layers(self) -> list[str]:
        notes = (each for each in self.findings if isinstance(each, WrongLayer))
        return [name for note in notes for name in (note.name, *note.others)]

    @property
    def is_in_layers(self) -> bool:
        """Whether it failed only with the values between its layers as further outputs."""
        return any(isinstance(each, InLayers) for each in self.findings)

    def __bool__(self) -> bool:
        """True only for a pass."""
        return self.status == "passed"

    def __str__(self) -> str:
        return "\n".join(filter(None, [name_status(self.status), self.message]))


@dataclass(frozen=True)
class Outcome(Attempt):
    """How a case ended on a target: as its most telling attempt did, or as a known failure."""

    verdict: Verdict | None = None
    seconds: float = field(default=0.0, compare=False)
    # The file and line of each known-failure entry that bears on it.
    entries: tuple[tuple[str, int], ...] = field(default=(), repr=False)
    # The ops that another system was given as other ops, or with a guard.
    replaced: tuple[str, ...] = field(default=(), repr=False)
    is_intermittent: bool = field(default=False, repr=False)  # as a known failure
    # Each data set's own outcome, once there are several or a known failure has been applied.
    parts: tuple["Outcome", ...] = field(default=(), repr=False, compare=False)

    @classmethod
    def from_verdict(cls, verdict: Verdict) -> Self:
        stage: Stage = "spec" if verdict.status == "bad_spec" else "compare"
        return cls(verdict.status, stage, verdict.findings, verdict=verdict)

    @classmethod
    def from_error(cls, error: SpecError) -> Self:
        return cls("bad_spec", "spec", (diagnose_error(error),))

    @property
    def attempts(self) -> tuple["Outcome", ...]:
        """How each data set ended, before any known failure was applied."""
        return self.parts or (self,)

    @property
    def layers(self) -> tuple[LayerShare, ...]:
        """If it was judged by layers: each of them, with the data set that the outcome is of."""
        verdicts = (self.verdict, *(each.verdict for each in self.parts if each.failed))
        return next((each.layers for each in verdicts if each is not None and each.layers), ())

    def with_findings(self, *more: Finding) -> Self:
        return dataclasses.replace(self, findings=(*self.findings, *more))


def diagnose_error(error: SpecError) -> Diagnostic:
    return Diagnostic(error.rule, error.subject, location=str(error.location))


def combine_attempts(parts: Sequence[Outcome]) -> Outcome:
    """One outcome from those of a case's data sets. It is a pass only if each of them is."""
    if len(parts) == 1:
        return parts[0]
    if others := [each for each in parts if each.status != "passed"]:
        first, *more = sorted(others, key=lambda e: (not e.failed, e.status == "inconclusive"))
        wrong = tuple(e.data_set for e in more if e.failed and e.status != "inconclusive")
        first = first.with_findings(AlsoFails(wrong)) if wrong else first
        return dataclasses.replace(first, parts=tuple(parts))
    given, used = parts[0].verdict, max(each.verdict.used for each in parts if each.verdict)
    notes = (note for each in parts for note in each.findings if isinstance(note, Overwrote))
    inputs = tuple(dict.fromkeys(name for note in notes for name in note.inputs))
    judged = [note for each in parts for note in each.findings if isinstance(note, JudgedByLayers)]
    return dataclasses.replace(
        parts[0],
        findings=(*judged[:1], *[Overwrote(inputs)] * bool(inputs)),
        verdict=None if given is None else dataclasses.replace(given, used=used),
        parts=tuple(parts),
    )
