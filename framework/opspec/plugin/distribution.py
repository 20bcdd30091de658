"""Splits tests among shards and xdist workers. Everyone derives the split from the ids alone."""

import itertools
import math
import re
from collections.abc import Sequence

_SPEC_TEST = re.compile(r"(.*\.ya?ml::.*\[.*?)[^-\[]*\]", re.IGNORECASE)


def assign_batches(test_ids: Sequence[str], workers: int, most: int) -> dict[str, int]:
    """Each spec test's batch. A case's targets stay together."""
    cases: dict[str, list[str]] = {}
    for test_id in test_ids:
        if match := _SPEC_TEST.fullmatch(test_id):
            cases.setdefault(match[1], []).append(test_id)
    # xdist hands out a second batch at once, so an even share takes two rounds at least.
    count = max(math.ceil(len(cases) / most / workers), 2) * workers
    numbers = (position * count // len(cases) for position in itertools.count())
    return {test: n for tests, n in zip(cases.values(), numbers, strict=False) for test in tests}
