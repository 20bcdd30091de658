"""How a back end says that one case went wrong."""

from typing import Literal

from opspec.result.findings import Diagnostic, Finding
from opspec.result.outcome import Outcome
from opspec.result.status import Stage
from opspec.result.text import format_findings

FailureStatus = Literal["unsupported", "compile_error", "crash", "timeout", "wrong_result"]


class Failure(Exception):
    """Ends one case, from wherever its compiler or kernel failed. A text is a diagnostic."""

    def __init__(self, status: FailureStatus, stage: Stage, *findings: Finding | str) -> None:
        self.status = status
        self.stage = stage
        self.findings = tuple(Diagnostic(e) if isinstance(e, str) else e for e in findings)

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.status, self.stage, self.findings)

    @property
    def message(self) -> str:
        return format_findings(self.findings)

    def __str__(self) -> str:
        return self.message


class Unsupported(Failure):
    """The target cannot express the case, which is neither a pass nor the target's fault."""

    def __init__(self, reason: object) -> None:
        super().__init__("unsupported", "spec", str(reason))
