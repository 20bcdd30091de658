"""`--shard`: which cases are this run's, and a digest by which `merge` knows shards of one run."""

import hashlib
from collections.abc import Iterable
from pathlib import Path


def deal_cases(keys: Iterable[str], index: int, count: int) -> set[str]:
    """In the order of a hash: even, and the same on every machine."""
    ordered = sorted(set(keys), key=lambda key: hashlib.sha256(key.encode()).digest())
    return set(ordered[index - 1 :: count])


def digest_deal(keys: Iterable[str], selected: Iterable[str], files: Iterable[Path]) -> str:
    """Of the cases that were dealt, the ids of the tests that are to run, and their specs' text."""
    texts = sorted(path.read_text("utf-8-sig", "replace") for path in set(files))
    return hashlib.sha256(ascii((sorted(set(keys)), sorted(selected), texts)).encode()).hexdigest()
