"""What is left unchecked by one data set, and by all of a case's together."""

import dataclasses
from collections.abc import Sequence
from functools import reduce

from opspec.result.outcome import CoverageGap, Verdict
from opspec.result.text import format_finding

_LARGEST_SHARE = 1 / 10  # of an output, that may be unchecked in a pass


def is_too_large(gap: CoverageGap) -> bool:
    return gap.finding.count > gap.finding.size * _LARGEST_SHARE


def is_minor(gap: CoverageGap) -> bool:
    return gap.finding.count <= gap.finding.size / 2


def count_unchecked(gaps: Sequence[CoverageGap]) -> int:
    return sum(gap.finding.count for gap in gaps)


def pool_gaps(of_each_data_set: Sequence[Sequence[CoverageGap]]) -> tuple[CoverageGap, ...]:
    """The elements that none of the data sets checks, in the first one's words."""
    first, *others = ({gap.finding.output: gap for gap in gaps} for gaps in of_each_data_set)
    open_in_all = (name for name in first if all(name in each for each in others))
    pooled = (reduce(_intersect, (each[n] for each in others), first[n]) for n in open_in_all)
    return tuple(gap for gap in pooled if gap.elements)


def _intersect(gap: CoverageGap, other: CoverageGap) -> CoverageGap:
    if gap.finding.size != other.finding.size:  # with other extents, no element is the same one
        return gap
    elements = gap.elements & other.elements
    return CoverageGap(dataclasses.replace(gap.finding, count=elements.bit_count()), elements)


def judge_gaps(verdict: Verdict, gaps: Sequence[CoverageGap]) -> Verdict:
    """A verdict that found nothing wrong, as it is with these gaps in place of its own."""
    stale = set(map(_warn_of, verdict._gaps))
    blind = tuple(gap.finding for gap in gaps if is_too_large(gap))
    warnings = [each for each in verdict.warnings if each not in stale]
    warnings += [_warn_of(gap) for gap in gaps if not is_too_large(gap)]
    left = count_unchecked(gaps) / count_unchecked(verdict._gaps) if verdict._gaps else 1
    return dataclasses.replace(
        verdict,
        status="inconclusive" if blind else "passed",
        warnings=tuple(warnings),
        checked=1 - (1 - verdict.checked) * left,
        findings=blind,
        _gaps=tuple(gaps),
    )


def excuse_gaps(verdict: Verdict) -> Verdict:
    """A further data set that found nothing wrong has passed, however little it checks."""
    if verdict.status != "inconclusive":
        return verdict
    warnings = [_warn_of(gap) for gap in verdict._gaps if is_too_large(gap)]
    warned = (*verdict.warnings, *warnings)
    return dataclasses.replace(verdict, status="passed", warnings=warned, findings=(), _gaps=())


def _warn_of(gap: CoverageGap) -> str:
    return format_finding(dataclasses.replace(gap.finding, advice="", location=""))
