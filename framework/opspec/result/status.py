"""The ways in which a test can end, and which of them count as what."""

from typing import Literal

Stage = Literal["spec", "compile", "run", "compare"]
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
    "too_large",
    "skipped",
    "unsupported",
    # pytest can fail what opspec did not: a weak pass under `-W error`, or any other test.
    "too_weak",
    "failed",
]


def is_failure(status: Status) -> bool:
    """Whether it makes a run red. A status that is not listed here does."""
    return status not in ("passed", "compiled", "known_failure", "skipped", "unsupported")


def is_judged(status: Status) -> bool:
    """Whether the test got an answer, right or wrong."""
    return status not in ("compiled", "no_device", "too_large", "skipped", "unsupported")


def name_status(status: Status) -> str:
    """A status in words, as a report has it."""
    return status.replace("_", " ")
