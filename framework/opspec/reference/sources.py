"""The roundings that an error comes from. Errors with a source in common may add up in full."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

# Each step of a long chain has the sources of all before it, so only so many are listed.
_MOST_LISTED = 128
_numbers = itertools.count()


@dataclass(frozen=True, slots=True)
class Sources:
    """A set of roundings, numbered as they arise. It may hold too many, but never too few."""

    listed: frozenset[int] = frozenset()
    pooled: range = range(0)  # covers the older ones

    def __or__(self, other: "Sources") -> "Sources":
        return join_sources([self, other])

    def isdisjoint(self, other: "Sources") -> bool:
        if max(self.pooled.start, other.pooled.start) < min(self.pooled.stop, other.pooled.stop):
            return False
        return self.listed.isdisjoint(other.listed) and not any(
            a.pooled and any(map(a.pooled.__contains__, b.listed))
            for a, b in ((self, other), (other, self))
        )


NO_SOURCES = Sources()


def make_source() -> Sources:
    """Makes the source of a new rounding."""
    return Sources(frozenset([next(_numbers)]))


def join_sources(sets: Iterable[Sources]) -> Sources:
    """Gives the sources of an error that comes from all of these."""
    parts = [each for each in sets if each is not NO_SOURCES]
    if len(parts) == 1:
        return parts[0]
    listed = frozenset[int]().union(*(each.listed for each in parts))
    ends = [end for each in parts if each.pooled for end in (each.pooled[0], each.pooled[-1])]
    if len(listed) > _MOST_LISTED:
        ends += sorted(listed)[: -_MOST_LISTED // 2]
        listed = listed.difference(ends)
    return Sources(listed, range(min(ends), max(ends) + 1)) if ends else Sources(listed)


def count_sharers(sets: Sequence[Sources]) -> int:
    """Counts the most of these sets that one rounding may be in."""
    counts = Counter(source for each in sets if not each.pooled for source in each.listed)
    return max(counts.values(), default=0) + sum(bool(each.pooled) for each in sets)
