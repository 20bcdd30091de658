"""Errors that a user can mend. Each prints as one message, without a traceback."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # it loads NumPy
    from opspec_lowering.graph import Location


class OpspecError(Exception):
    """The root of opspec's errors."""


class SpecError(OpspecError):
    """A mistake at a place in a file."""

    def __init__(self, location: "Location", rule: str, subject: str = "") -> None:
        super().__init__(location, rule, subject)
        self.location = location
        self.rule = rule
        self.subject = subject  # the node that breaks the rule, such as "matmul 'y'"
        self.message = f"{subject}: {rule}" if subject else rule

    def __str__(self) -> str:
        return f"{self.location}: {self.message}"


class TooLargeError(OpspecError):
    """Building a case would take more memory than the run may use."""

    def __init__(self, needed: int) -> None:
        super().__init__(f"the case needs {needed >> 20:,} MiB, which is over --max-memory")
        self.needed = needed


class WeakPassWarning(UserWarning):
    """A case passed, but a wrong result would have passed too."""


class KnownFailureWarning(UserWarning):
    """An entry names a variable, a value or a target that does not exist."""
