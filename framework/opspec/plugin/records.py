"""What each test's report carries, as plain data, since it may cross from an xdist worker."""

from typing import Any, TypedDict

LAST_RUN = "opspec/last-run"  # in pytest's cache


class HeatMapRecord(TypedDict):
    title: str
    axes: str
    cells: list[list[float]]  # each element's error over its tolerance: above 1 is wrong


class Record(TypedDict):
    path: str  # the spec's file, in full
    file: str  # the same, as messages name it
    name: str  # the test's
    case: str
    variables: dict[str, str]  # the swept ones, each as an expression
    dtype: str
    ops: list[str]
    points: int
    invalid: int
    invalid_is_exact: bool
    target: str
    device: str
    flags: list[str]
    family: str  # the target whose `sweep` gave this one
    sweep: dict[str, str]
    iree: str  # the back end's version
    compiler: str  # its name too
    untested: str  # a sentence if opspec has not been tested with that release
    via: str
    liberties: str  # the target's own, in words
    fusion: str
    seed: int
    status: str
    stage: str
    message: str
    used: float | None  # the worst element's share of its tolerance
    checked: float | None  # the share of elements in which a grossly wrong value would fail
    data_set: str  # that of the message
    failed_data: list[str]  # every data set that it failed with
    warnings: list[str]
    heat_maps: list[HeatMapRecord]
    entries: list[tuple[str, int]]  # the file and line of each known failure that bears on it
    is_intermittent: bool  # as a known failure
    attempts: list[dict[str, Any]]  # how each data set ended, unless the case passed
    options: list[str]  # the run's that bear on a verdict
    rerun: str
    seconds: float


def circumstances(record: Record) -> str:
    """The target's device, and what else its results depend on."""
    via = "" if record["via"] == "linalg" else f"via {record['via']}"
    liberties = record["liberties"] and f"allows {record['liberties']}"
    return "; ".join(filter(None, [record["device"], via, liberties]))
