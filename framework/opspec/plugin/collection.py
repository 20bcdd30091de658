"""What a run found and selected, as plain data, since it may cross from an xdist worker."""

from typing import TypedDict

import pytest


class Sweep(TypedDict):
    """The size of a spec's sweep."""

    file: str
    points: int
    invalid: int
    invalid_is_exact: bool


class CollectionFacts(TypedDict):
    specs: int
    exports: int
    other_dtypes: int  # the tests that --dtype left out
    tests: int  # ours, before -k and its like
    other_shards: int  # those of them that are selected, and another shard's
    dealt: str  # a digest of what all shards share
    asked: dict[str, int]  # those that are to run, by target
    emptied_targets: list[str]  # those on which -k and its like left no test
    lacking_devices: dict[str, str]  # by target, why a device that is required is not there
    idle_kernels: list[str]  # a sentence for each
    unchosen: list[Sweep]  # the specs of which the level selects no case
    strays: list[str]  # files in the folders of specs that no spec names
    notes: list[str]  # what the specs have to say of this run


_FOUND = pytest.StashKey[CollectionFacts]()


def get_collection_facts(config: pytest.Config) -> CollectionFacts:
    if _FOUND not in config.stash:
        config.stash[_FOUND] = CollectionFacts(
            specs=0,
            exports=0,
            other_dtypes=0,
            tests=0,
            other_shards=0,
            dealt="",
            asked={},
            emptied_targets=[],
            lacking_devices={},
            idle_kernels=[],
            unchosen=[],
            strays=[],
            notes=[],
        )
    return config.stash[_FOUND]
