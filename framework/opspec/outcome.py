"""How one case ended on one target."""

from dataclasses import dataclass, field
from typing import Literal

from opspec.verdict.judgement import Verdict

Status = Literal[
    "passed",
    "compiled",
    "wrong_result",
    "compile_error",
    "crash",
    "timeout",
    "bad_spec",
    "known_failure",
    "unexpected_pass",
    "no_device",
    "skipped",
]
Stage = Literal["spec", "compile", "run", "compare"]


@dataclass(frozen=True)
class Outcome:
    status: Status
    stage: Stage
    message: str = ""
    verdict: Verdict | None = None
    seconds: float = field(default=0.0, compare=False)
    # The file and line of each known-failure entry that bears on it.
    entries: tuple[tuple[str, int], ...] = field(default=(), repr=False)

    @property
    def failed(self) -> bool:
        """Whether it fails a run. Only the status `passed` says that the result was right."""
        return self.status not in ("passed", "compiled", "known_failure", "skipped")

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.status.replace("_", " "), self.message]))


def failure_text(status: str, message: str) -> str:
    """What a known failure's `message` is looked for in."""
    return f"{status.replace('_', ' ')}: {message}"


class Failure(Exception):
    """Ends one case, from wherever its compiler or kernel failed."""

    def __init__(self, status: Status, stage: Stage, message: str) -> None:
        super().__init__(message)
        self.outcome = Outcome(status, stage, message)
