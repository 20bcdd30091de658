"""`--shard`: which cases are this run's, and a digest by which `merge` knows shards of one run."""

import hashlib
from collections.abc import Iterable
from pathlib import Path


def deal_cases(keys: Iterable[str], index: int, count: int) -> set[str]:
    """One shard's cases. They are dealt in the order of a hash, which every machine shares."""
    ordered = sorted(set(keys), key=lambda key: hashlib.sha256(key.encode()).digest())
    return set(ordered[index - 1 :: count])


def digest_deal(keys: Iterable[str], selected: Iterable[str], files: Iterable[Path]) -> str:
    """A digest of the cases that were dealt, the tests that are to run, and their specs' text."""
    texts = sorted(path.read_text("utf-8-sig", "replace") for path in set(files))
    return hashlib.sha256(ascii((sorted(set(keys)), sorted(selected), texts)).encode()).hexdigest()
