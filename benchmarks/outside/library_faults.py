"""Rejections that were shown to be the library's own doing."""

import re
from typing import NamedTuple


class Fault(NamedTuple):
    title: str
    library: str  # this and the next three are regular expressions
    way: str
    problem: str
    data_set: str
    evidence: str


FAULTS: tuple[Fault, ...] = ()


def fault_of(*facts: str) -> Fault | None:
    """The entry for this library, way, problem and data set."""
    return next((each for each in FAULTS if all(map(re.fullmatch, each[1:5], facts))), None)
