"""The one error that ops raise, and the words that help a user mend it."""

import itertools
from collections.abc import Iterable, Sequence


class RuleError(Exception):
    """A broken rule, in the user's terms. Whoever knows the place in the spec adds it."""

    def __init__(self, rule: str, subject: str = "") -> None:
        super().__init__(rule, subject)
        self.rule = rule
        self.subject = subject  # the node that breaks it, such as "matmul 'y'"

    def __str__(self) -> str:
        return f"{self.subject}: {self.rule}" if self.subject else self.rule


def require(condition: object, message: str) -> None:
    if not condition:
        raise RuleError(message)


def suggestion(word: str, known: Iterable[str]) -> str:
    """`; did you mean 'x'?` if `word` looks like a slip in typing a known word, else nothing."""
    typed = _bare(word)
    meant = [name for name in known if _is_slip(typed, _bare(name))]
    if not meant:
        return ""
    best = min(meant, key=lambda name: (sorted(_bare(name)) != sorted(typed), name))
    return f"; did you mean '{best}'?"


def _bare(word: str) -> str:
    return word.lower().replace("_", "")


def _is_slip(typed: str, meant: str) -> bool:
    """One letter lost, added or changed, or two characters swapped.

    Another digit makes another name (i4, i64), as does a new letter in a short one (sort, sqrt).
    """
    start = len(list(itertools.takewhile(bool, map(str.__eq__, typed, meant))))
    got, wanted = typed[start:], meant[start:]
    if got in (wanted, wanted[1::-1] + wanted[2:]):
        return True
    if got == wanted[1:]:
        return len(meant) > 2 and not wanted[0].isdigit()
    if not got or got[0].isdigit():
        return False
    if got[1:] == wanted:
        is_inside = 0 < start < len(meant)
        return len(meant) > 3 or is_inside or typed[:start].endswith(got[0])
    return got[1:] == wanted[1:] and len(meant) > 4 and not wanted[:1].isdigit()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def abridged(items: Sequence[str], most: int) -> str:
    return ", ".join(items if len(items) <= most else [*items[:most], "..."])
