"""The criteria that all of a case's outputs must meet, and the verdict by them."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opspec.result.findings import Diagnostic, Finding
from opspec.result.outcome import CoverageGap, HeatMap, Verdict
from opspec.verdict.comparison import Comparison, Expectation, compare_all
from opspec.verdict.gaps import count_unchecked, judge_gaps
from opspec.verdict.report import find_wrong_values
from opspec.verdict.strength import Coverage, measure_coverage, warn_of_errors
from opspec_lowering.graph import Array

_MAP_SIDE = 96


@dataclass(frozen=True)
class PassCriteria:
    """What outputs must meet with one data set and one set of liberties, as plain data.

    It needs no reference any more, so it can be cached or exported.
    """

    expectations: Sequence[Expectation]  # each output's from the reference, then those of `expect`
    warnings: tuple[str, ...] = ()
    # Where the reference disagrees with `expect`. Then no result passes.
    conflict: tuple[Finding, ...] = ()
    causes: tuple[str, ...] = ()  # where the program itself leaves elements undefined

    @cached_property
    def coverages(self) -> list[Coverage]:
        checks: dict[str, list[Expectation]] = {}
        for expectation in self.expectations:
            checks.setdefault(expectation.name, []).append(expectation)
        cause = "; ".join(self.causes[:3])
        return [
            dataclasses.replace(measure_coverage(each), cause=cause) for each in checks.values()
        ]

    @cached_property
    def gaps(self) -> tuple[CoverageGap, ...]:
        return tuple(gap for each in self.coverages if (gap := each.gap).elements)

    @property
    def checked(self) -> float:
        return 1 - count_unchecked(self.gaps) / max(sum(each.size for each in self.coverages), 1)

    def judge(self, outputs: Mapping[str, Array], prefilled: bool = False) -> Verdict:
        """`prefilled` says that the outputs' buffers held `prefill` before the call."""
        if self.conflict:
            return Verdict("bad_spec", math.inf, checked=0.0, findings=self.conflict)
        comparisons = compare_all(self.expectations, outputs)
        used = max((each.used for each in comparisons), default=0.0)
        failed: dict[str, Comparison] = {}
        for comparison in comparisons:
            if not comparison.ok:
                failed.setdefault(comparison.expectation.name, comparison)
        if failed:
            wrong = tuple(find_wrong_values(each, prefilled) for each in failed.values())
            maps = tuple(map(_make_heat_map, failed.values()))
            return Verdict("wrong_result", used, (), self.checked, wrong, maps, self.gaps)
        warnings = (*self.warnings, *filter(None, map(warn_of_errors, comparisons)))
        return judge_gaps(Verdict("passed", used, warnings, self.checked), self.gaps)


def refuse_outputs(why: str) -> Verdict:
    """The verdict on outputs whose names, shapes or dtypes leave nothing to compare."""
    return Verdict("wrong_result", math.inf, checked=0.0, findings=(Diagnostic(why),))


def _make_heat_map(comparison: Comparison) -> HeatMap:
    expectation = comparison.expectation
    usage, layout = np.fmin(comparison.usage, 1e9), expectation.layout
    is_image = "H" in layout and "W" in layout
    shown = [layout.index("H"), layout.index("W")] if is_image else list(range(usage.ndim))[-2:]
    hidden = [axis for axis in range(usage.ndim) if axis not in shown]
    plane = np.atleast_2d(usage.transpose(*hidden, *shown).max(tuple(range(len(hidden)))))
    steps = [-(-extent // _MAP_SIDE) for extent in plane.shape]
    for axis, step in enumerate(steps):
        plane = np.maximum.reduceat(plane, range(0, plane.shape[axis], step), axis)
    return HeatMap(
        f"{expectation.name} {expectation.type}",
        _describe_axes(usage.shape, layout, shown, steps),
        (np.ceil(plane * 100.0) / 100).astype(float).round(2).tolist(),
    )


def _describe_axes(shape: Sequence[int], layout: str, shown: list[int], steps: list[int]) -> str:
    def named(axis: int) -> str:
        return f"axis {axis}" + f" ({layout[axis : axis + 1]})" * (axis < len(layout))

    drawn = zip(("Across", "Down"), reversed(shown), reversed(steps), strict=False)
    parts = [
        f"{way}: {named(axis)}, 0 to {shape[axis] - 1:,}" + f", {step:,} to a cell" * (step > 1)
        for way, axis, step in drawn
    ][::-1]
    if hidden := [named(axis) for axis in range(len(shape)) if axis not in shown]:
        parts.append(f"A cell is the worst over {' and '.join(hidden)}")
    return ". ".join(parts or ["Its one element"]) + "."
