"""How one case ended on one target."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Self

from opspec.backends.failure import Failure, Stage
from opspec.program.data import GIVEN

if TYPE_CHECKING:
    from opspec.verdict.judgement import Verdict

Status = Literal[
    "passed",
    "compiled",
    "wrong_result",
    "inconclusive",
    "compile_error",
    "crash",
    "timeout",
    "bad_spec",
    "known_failure",
    "unexpected_pass",
    "no_device",
    "skipped",
    "unsupported",
]


@dataclass(frozen=True)
class Outcome:
    status: Status
    stage: Stage
    message: str = ""
    verdict: "Verdict | None" = None
    seconds: float = field(default=0.0, compare=False)
    # The file and line of each known-failure entry that bears on it.
    entries: tuple[tuple[str, int], ...] = field(default=(), repr=False)
    is_intermittent: bool = field(default=False, repr=False)  # as a known failure
    data_set: str = GIVEN  # that which it failed on
    # Each data set's own outcome, if several ran.
    _parts: tuple["Outcome", ...] = field(default=(), repr=False, compare=False)

    @classmethod
    def of(cls, failure: Failure) -> Self:
        return cls(failure.status, failure.stage, failure.message)

    @property
    def failed(self) -> bool:
        """Whether it fails a run. Only the status `passed` says that the result was right."""
        return self.status not in ("passed", "compiled", "known_failure", "skipped", "unsupported")

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.status.replace("_", " "), self.message]))


def over_data_sets(parts: Sequence[Outcome]) -> Outcome:
    """One outcome from those of a case's data sets, of which the given one is the first."""
    if len(parts) == 1:
        return parts[0]
    failures = sorted((each for each in parts if each.failed), key=_is_inconclusive)
    if not failures:
        given, used = parts[0].verdict, max(each.verdict.used for each in parts if each.verdict)
        verdict = given and dataclasses.replace(given, used=used)
        return dataclasses.replace(parts[0], verdict=verdict, _parts=tuple(parts))
    first, *more = failures
    others = ", ".join(each.data_set for each in more if not _is_inconclusive(each))
    note = f"\nnote: it also fails with the data: {others}" if others else ""
    return dataclasses.replace(first, message=first.message + note, _parts=tuple(parts))


def _is_inconclusive(outcome: Outcome) -> bool:
    return outcome.status == "inconclusive"


def failure_text(status: str, message: str) -> str:
    """What a known failure's `message` is looked for in: the report less its notes."""
    report = re.sub(r"\nnote: .*", "", message) if status == "wrong_result" else message
    return f"{status.replace('_', ' ')}: {report}"
