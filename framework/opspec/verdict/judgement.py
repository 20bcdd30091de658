"""The verdict on all of a case's outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from opspec.verdict.comparison import Comparison, Expectation, compare, compare_all
from opspec.verdict.report import describe
from opspec_lowering.graph import Array

_MAP_SIDE = 96
_SAMPLE = 4096


@dataclass(frozen=True)
class HeatMap:
    """An output's use of its tolerance: the worst over its leading axes, shrunk to a few cells."""

    title: str
    cells: list[list[float]]


@dataclass(frozen=True)
class Verdict:
    """`ok`, or `str(verdict)` says what is wrong. `used` is the worst element's share of its
    tolerance, and `warnings` say why a pass proves little."""

    ok: bool
    used: float = 0.0
    warnings: tuple[str, ...] = ()
    _report: str = field(default="", repr=False)
    _heat_maps: tuple[HeatMap, ...] = field(default=(), repr=False)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        head = self._report or f"passed, using {self.used:.0%} of the tolerance"
        return "\n".join([head, *(f"warning: {warning}" for warning in self.warnings)])


@dataclass(frozen=True)
class Standard:
    """All that a case's outputs are judged by."""

    expectations: Sequence[Expectation]  # each output's from the reference, then those of `expect`
    warnings: tuple[str, ...] = ()
    # Where the reference disagrees with `expect`. Then no result passes.
    conflict: str = ""

    def judge(self, outputs: Mapping[str, Array]) -> Verdict:
        if self.conflict:
            return refused(self.conflict)
        comparisons = compare_all(self.expectations, outputs)
        used = max((each.used for each in comparisons), default=0.0)
        failed: dict[str, Comparison] = {}
        for comparison in comparisons:
            if not comparison.ok:
                failed.setdefault(comparison.expectation.name, comparison)
        if not failed:
            return Verdict(True, used, self.warnings)
        report = "\n".join(
            f"{each.expectation.location}: ".removeprefix(": ") + describe(each)
            for each in failed.values()
        )
        return Verdict(False, used, (), report, tuple(map(_heat_map, failed.values())))


def refused(why: str) -> Verdict:
    return Verdict(False, float("inf"), (), why)


def weakness(expectation: Expectation, special_inputs: bool) -> str:
    """Why passing would prove little, if it would."""
    value, name = expectation.value, expectation.name
    if not value.size:
        return ""
    if expectation.dtype.is_float:
        odd = value.size - np.count_nonzero(np.abs(value) <= expectation.dtype.highest)
        # With NaN or Inf among the inputs, some in the output are the point of the test.
        if odd == value.size or (odd and not special_inputs):
            return f"the reference for {name} is not finite in {odd:,} of {value.size:,} elements"
    corner = tuple(slice(0, 8) for _ in value.shape)
    allowed = np.broadcast_to(expectation.allowed, value.shape)
    unlikely = expectation.rms is None and (np.abs(value[corner] * 1.0) > 2 * allowed[corner]).any()
    if not unlikely and compare(expectation, np.zeros(value.shape, expectation.dtype.numpy)).ok:
        return f"an all-zero {name} would pass too"
    if value.size > 1 and value.min() == value.max():
        return (
            f"the reference for {name} is {value.flat[0]} everywhere, so a wrong index would pass"
        )
    return _looseness(expectation) if expectation.rms is None else ""


def _looseness(expectation: Expectation) -> str:
    shape, name = expectation.value.shape, expectation.name
    size = expectation.value.size
    # At random, as a stride could land on one channel only.
    sample = (
        np.random.default_rng(0).integers(size, size=_SAMPLE) if size > _SAMPLE else slice(None)
    )
    value, allowed = (
        np.broadcast_to(each, shape).flat[sample].astype(np.float64)
        for each in (expectation.value, expectation.allowed)
    )
    if np.isinf(allowed).mean() > 1 / 2:
        return f"most of {name} may have any value: it overflows, or is too near a pole"
    least = expectation.dtype.smallest_normal if expectation.dtype.is_float else 1
    signal = np.isfinite(value) & (np.abs(value) >= least)
    if 2 * np.count_nonzero(signal & (allowed >= np.abs(value))) > np.count_nonzero(signal):
        return f"in most of {name} the tolerance is larger than the value, so a zero would pass"
    return ""


def _heat_map(comparison: Comparison) -> HeatMap:
    expectation = comparison.expectation
    usage = np.atleast_2d(np.fmin(comparison.usage, 1e9))
    layout = expectation.layout
    if "H" in layout and "W" in layout:
        usage = np.moveaxis(usage, [layout.index("H"), layout.index("W")], [-2, -1])
    plane = usage.reshape(-1, *usage.shape[-2:]).max(0)
    for axis, extent in enumerate(plane.shape):
        plane = np.maximum.reduceat(plane, range(0, extent, -(-extent // _MAP_SIDE)), axis)
    return HeatMap(
        f"{expectation.name} {expectation.type}",
        (np.ceil(plane * 100.0) / 100).astype(float).round(2).tolist(),
    )
