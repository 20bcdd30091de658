"""A run's counts, as its page shows them: in all, by tolerance used, and as a matrix."""

import bisect
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from opspec.result.format import Result
from opspec.tools.results.causes import group_results
from opspec_lowering.graph.dtypes import DTYPES

# Worst first. A cell of the matrix takes the colour of its worst test.
KINDS = {
    "failed": "failed",
    "known": "failed as known",
    "compiled": "compiled, not run",
    "unsupported": "unsupported",
    "skipped": "skipped",
    "passed": "passed",
}
_BAND_ENDS = (0, 0.1, 0.25, 0.5, 0.75)
_BANDS = ("exact", "to 10%", "to 25%", "to 50%", "to 75%", "to 100%")


@dataclass(frozen=True)
class Tally:
    counts: dict[str, int]  # by kind, worst first
    weak: int  # of the passes
    used: float | None  # the most that a pass used

    @property
    def worst(self) -> str:
        return next(iter(self.counts))


@dataclass(frozen=True)
class Cell:
    tally: Tally
    dtype_filter: str  # the value that lists just its tests, of those in its row


def classify_result(result: Result) -> str:
    return "failed" if result.is_red else result.status.removesuffix("_failure")


def is_weak(result: Result) -> bool:
    return result.status == "passed" and bool(result.warnings)


def list_selecting_dtypes(result: Result) -> list[str]:
    """The dtypes for which `--dtype` selects a test. One with none is selected for all."""
    return result.dtypes or ([result.dtype] if result.dtype else [])


def count_outcomes(results: Sequence[Result]) -> Tally:
    counts = Counter(map(classify_result, results))
    return Tally(
        {kind: counts[kind] for kind in KINDS if kind in counts},
        sum(map(is_weak, results)),
        max(_list_used_shares(results), default=None),
    )


def count_bands(results: Sequence[Result]) -> dict[str, int]:
    counts = Counter(bisect.bisect_left(_BAND_ENDS, used) for used in _list_used_shares(results))
    return {name: counts[n] for n, name in enumerate(_BANDS)} if counts else {}


def _list_used_shares(results: Sequence[Result]) -> list[float]:
    return [r.used for r in results if r.status == "passed" and r.used is not None]


def sort_dtypes(names: set[str]) -> list[str]:
    return [name for name in DTYPES if name in names] + sorted(names - DTYPES.keys())


def order_columns(results: Sequence[Result]) -> list[str]:
    """The dtypes with a failure first, and then those with most tests."""
    counts = Counter(each.dtype for each in results)
    red = Counter(each.dtype for each in results if each.is_red)
    return sorted(sort_dtypes(set(counts)), key=lambda name: (-red[name], -counts[name]))


def build_matrix(results: Sequence[Result]) -> dict[tuple[str, str], dict[str, Cell]]:
    """A row for each spec and target, those with a failure first. Each test is in one cell."""
    rows = group_results(results, lambda each: (each.spec, each.target))
    order = sorted(rows, key=lambda key: (not any(each.is_red for each in rows[key]), key))
    return {key: _build_row(rows[key]) for key in order}


def _build_row(row: Sequence[Result]) -> dict[str, Cell]:
    selecting = [list_selecting_dtypes(each) for each in row]
    cells = {}
    for dtype, own in group_results(row, lambda each: each.dtype).items():
        # A test of several dtypes is in one column, but `--dtype` selects it for each of them.
        is_exact = dtype and all(
            (each.dtype == dtype) == (not dtypes or dtype in dtypes)
            for each, dtypes in zip(row, selecting, strict=True)
        )
        cells[dtype] = Cell(count_outcomes(own), dtype if is_exact else f"column:{dtype}")
    return cells
