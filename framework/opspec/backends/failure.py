"""How a back end says that one case went wrong."""

from typing import Literal

Stage = Literal["spec", "compile", "run", "compare"]
FailureStatus = Literal["unsupported", "compile_error", "crash", "timeout", "wrong_result"]


class Failure(Exception):
    """Ends one case, from wherever its compiler or kernel failed."""

    def __init__(self, status: FailureStatus, stage: Stage, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.stage = stage
        self.message = message


class Unsupported(Failure):
    """The target cannot express the case, which is neither a pass nor the target's fault."""

    def __init__(self, reason: str) -> None:
        super().__init__("unsupported", "spec", reason)
