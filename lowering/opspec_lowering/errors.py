"""The one error that ops raise, and the words that help a user mend it."""

import difflib
from collections.abc import Iterable


class RuleError(Exception):
    """A broken rule, in the user's terms. Whoever knows the place in the spec adds it."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise RuleError(message)


def suggestion(word: str, known: Iterable[str]) -> str:
    """`; did you mean 'x'?` if a known word is close, else nothing."""
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower()[:100], by_lower_case, n=1)
    return f"; did you mean '{by_lower_case[close[0]]}'?" if close else ""
