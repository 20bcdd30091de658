"""What a run found and selected, as plain data, since it may cross from an xdist worker."""

from typing import TypedDict

import pytest


class Unchosen(TypedDict):
    """A spec of which the level selects no case."""

    file: str
    points: int
    invalid: int
    invalid_is_exact: bool


class Found(TypedDict):
    specs: int
    exports: int
    tests: int  # ours, before -k and its like
    selected: int
    unchosen: list[Unchosen]


_FOUND = pytest.StashKey[Found]()


def found_by(config: pytest.Config) -> Found:
    return config.stash.setdefault(
        _FOUND, Found(specs=0, exports=0, tests=0, selected=0, unchosen=[])
    )
