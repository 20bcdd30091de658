"""What a case comes to before anything is compiled."""

from opspec.errors import SpecError
from opspec.program.case import Case
from opspec.result.outcome import Outcome, diagnose_error


def judge_rejection(case: Case, error: SpecError | None) -> Outcome | None:
    """The outcome that tracing the graph settles, if it settles one."""
    pattern = case.spec.expect_error
    if pattern is None:
        return Outcome.from_error(error) if error else None
    if error and pattern.search(error.message):
        return Outcome("passed", "spec", (diagnose_error(error),))
    got = f"it was rejected with: {error}" if error else "it was accepted"
    wanted = f"the graph should be rejected with a message that matches '{pattern.pattern}'"
    return Outcome.from_error(SpecError(case.spec.location, f"{wanted}, but {got}"))
