"""What a case comes to before anything is compiled."""

from opspec.errors import SpecError
from opspec.run.outcome import Outcome
from opspec.spec.loading import SweptCase


def rejection(case: SweptCase, error: SpecError | None) -> Outcome | None:
    """The outcome that tracing the graph settles, if it settles one."""
    pattern = case.spec.expect_error
    if pattern is None:
        return Outcome("bad_spec", "spec", str(error)) if error else None
    if error and pattern.search(error.message):
        return Outcome("passed", "spec", str(error))
    got = f"it was rejected with: {error}" if error else "it was accepted"
    wanted = f"the graph should be rejected with a message that matches '{pattern.pattern}'"
    return Outcome("bad_spec", "spec", f"{case.spec.location}: {wanted}, but {got}")
