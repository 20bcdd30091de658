"""Why a model is not imported."""

from opspec.errors import OpspecError


class Refusal(OpspecError):
    """One reason or several, a line each. The other models go on."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Refusal(reason)
