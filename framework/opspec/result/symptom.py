"""Says when two outcomes are the same failure, though their programs differ."""

from dataclasses import dataclass

from opspec.result.findings import ChangedInput, Diagnostic, Died, Finding, NotInPlace, UnequalBits
from opspec.result.gist import gist
from opspec.result.outcome import Outcome
from opspec.result.text import format_death


@dataclass(frozen=True)
class Symptom:
    """What stays the same in a failure when its program is made smaller."""

    status: str
    stage: str
    detail: str = ""  # of its first fault, with no places, names, types or numbers

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.status.replace("_", " "), self.detail]))


def classify_failure(outcome: Outcome) -> Symptom | None:
    """None for a pass, and for a failure that is no fault of a compiler's."""
    if not outcome.failed or outcome.status in ("inconclusive", "no_device", "too_large"):
        return None
    fault = next((each for each in outcome.findings if each.role == "fault"), None)
    return Symptom(outcome.status, outcome.stage, _describe_fault(fault, outcome.status))


def _describe_fault(fault: Finding | None, status: str) -> str:
    match fault:
        case Died(who, code, log):
            return "; ".join([f"{who} {format_death(code)}", *map(gist, log.splitlines()[:1])])
        case Diagnostic(text, subject) if status not in ("wrong_result", "timeout"):
            # What was raised may take a line for its type, and one for its message.
            lines = text.splitlines()[: 2 if status == "crash" else 1]
            op = subject.partition(" ")[0]
            return ": ".join(filter(None, [op, gist("; ".join(lines))]))
        case ChangedInput() | NotInPlace() | UnequalBits():
            return fault.kind.replace("_", " ")
    return ""
