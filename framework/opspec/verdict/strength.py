"""How much a pass proves: the share of an output that is checked, and why a pass is weak."""

import math
from dataclasses import dataclass

import numpy as np

from opspec.program.rounding import spacing
from opspec.result.findings import Unchecked
from opspec.result.outcome import CoverageGap
from opspec.result.text import format_percent
from opspec.verdict.comparison import Comparison, Expectation, compare, measure_typical_usage
from opspec_lowering.graph import Array

SAMPLE = 1 << 14
# As multiples of a value, or of the output's typical size if that is larger: a tolerance that lets
# even the wrong sign pass, and one that is a large part of it.
_GROSS, _LARGE = 2.0, 0.25
# An output with more than this share unchecked, or with a large tolerance, is worth a word.
_MOST, _SOME = 1 / 2, 1 / 20
# Errors that are this many deviations throughout. Right kernels have been seen to reach 1.8.
_SUSPECT = 2.5
# Truncation loses half an ulp on average. This much, in at least so many values, looks like it.
_LEAN, _FEWEST = 0.35, 16
_TIGHTEN = (
    "shorten the chain or the sum, use a wider dtype or accumulator, "
    "or list an earlier node in `outputs`"
)


@dataclass(frozen=True)
class Coverage:
    name: str
    location: str
    size: int
    unchecked: int  # elements in which a grossly wrong value would pass
    unbounded: int  # those of them that may hold anything at all
    elements: int = 0  # a bit for each that is unchecked
    # If a kernel that computes nothing would pass: why, and what to do.
    stub: tuple[str, str] | None = None
    cause: str = ""  # where the program itself leaves elements undefined

    @property
    def is_mostly_checked(self) -> bool:
        return self.unchecked <= self.size * _MOST

    @property
    def gap(self) -> CoverageGap:
        count, words, elements = self.unchecked, (self.why, self.advice), self.elements
        if self.stub and self.is_mostly_checked:
            count, words, elements = self.size, self.stub, _pack_bits(np.ones(self.size, bool))
        return CoverageGap(
            Unchecked(self.name, self.size, count, *words, location=self.location), elements
        )

    @property
    def why(self) -> str:
        if 2 * self.unbounded < self.unchecked:
            return "their tolerance is over twice their size, or a near-tie leaves them open"
        return (
            self.cause
            or "they may overflow, or come from a value too near a pole or a domain's edge"
        )

    @property
    def advice(self) -> str:
        if self.cause and 2 * self.unbounded >= self.unchecked:
            return "mend the function, or choose its data in a spec that has `mlir:` and `inputs:`"
        if 2 * self.unbounded >= self.unchecked:
            return "choose data that keeps them in range, such as uniform(TYPE, 0.5, 2)"
        return _TIGHTEN


def measure_coverage(checks: list[Expectation]) -> Coverage:
    """How much of one output is checked, by the reference and then by any `expect`."""
    first, unchecked, unbounded = checks[0], np.array(True), np.array(True)
    for check in checks:
        unchecked, unbounded = (
            unchecked & _mark_unchecked(check),
            unbounded & np.isinf(check.allowed),
        )
    free, open_ended = (
        _pack_bits(np.broadcast_to(each, first.value.shape)) if each.any() else 0
        for each in (unchecked, unbounded & unchecked)
    )
    counts = first.value.size, free.bit_count(), open_ended.bit_count()
    stub = _find_stub(first) if len(checks) == 1 and first.value.size else None
    return Coverage(first.name, first.location, *counts, free, stub)


def _pack_bits(marks: Array) -> int:
    return int.from_bytes(np.packbits(marks).tobytes())


def _find_stub(expectation: Expectation) -> tuple[str, str] | None:
    if not expectation.dtype.is_float:
        return None
    value, dtype = expectation.value, expectation.dtype
    if np.isnan(value.flat[0]) and np.isnan(value).all():
        why = "the reference is NaN throughout, as an output that was never written is"
        return why, "choose data inside each op's domain, or say with `expect` that NaN is meant"
    # With NaN or Inf among the inputs, an infinite result is the point of the test.
    may_be_infinite = not (abs(value.flat[0]) <= dtype.highest or expectation.has_special_inputs)
    if may_be_infinite and not np.isfinite(expectation.rounded).any():
        why = "the reference is finite nowhere, so any result that overflows would pass"
        return why, "choose data that keeps it in range, or say with `expect` that Inf is meant"
    # Zero is no wrong result where the reference is zero, or cancels to nothing.
    if _passes_zeros(expectation) and measure_rms(
        _sample_elements(expectation)[0]
    ) >= _estimate_typical_size(expectation):
        return "its tolerance is so wide that all zeros would pass", _TIGHTEN
    return None


def _passes_zeros(expectation: Expectation) -> bool:
    value, corner = expectation.value, tuple(slice(0, 8) for _ in expectation.value.shape)
    allowed = np.broadcast_to(expectation.allowed, value.shape)
    if expectation.rms is None and (np.abs(value[corner] * 1.0) > 2 * allowed[corner]).any():
        return False
    return compare(expectation, np.zeros(value.shape, expectation.dtype.numpy)).ok


def _mark_unchecked(expectation: Expectation) -> Array:
    if expectation.rms is not None:
        return np.array(expectation.rms >= 1)
    allowed = expectation.allowed
    if not expectation.value.size or not allowed.any():
        return np.array(False)
    if (open_share := getattr(expectation.admits, "open_share", None)) is not None:
        return np.asarray((allowed > 0) & _spread_along_lines(open_share() > _MOST, expectation))
    if expectation.dtype.kind == "bool" or expectation.admits:
        return np.asarray(allowed >= 1)
    # A few values may all be small by chance, as a single sum of mixed signs often is.
    typical = _estimate_typical_size(expectation) * (1 + 32 / expectation.value.size**2)
    if float(allowed.max()) < _GROSS * typical:
        return np.array(False)
    with np.errstate(all="ignore"):
        size = np.fmax(np.abs(expectation.value * 1.0), typical)
        return np.asarray(np.isinf(allowed) | (allowed >= _GROSS * size))


def measure_widest_doubt(expectation: Expectation) -> float:
    """The widest tolerance of an element that is unchecked unless a typical one is larger."""
    allowed = np.broadcast_to(expectation.allowed, expectation.value.shape)
    is_wide = allowed >= np.abs(expectation.value, dtype=np.result_type(allowed, np.float32))
    return float(allowed[is_wide].max(initial=0))


def is_within_typical_size(tolerance: float, expectation: Expectation) -> bool:
    return tolerance < _estimate_typical_size(expectation)


def _spread_along_lines(marks: Array, expectation: Expectation) -> Array:
    axis = getattr(expectation.admits, "axis", None)
    return marks.reshape(expectation.value.shape) if axis is None else np.expand_dims(marks, axis)


def _sample_elements(expectation: Expectation) -> tuple[Array, Array]:
    """Magnitudes and their tolerances. At random, as a stride could land on one channel only."""
    shape, size = expectation.value.shape, expectation.value.size
    picked = np.random.default_rng(0).integers(size, size=SAMPLE) if size > SAMPLE else np.s_[:]
    value, allowed = (
        np.broadcast_to(each, shape).flat[picked].astype(np.float64)
        for each in (expectation.value, expectation.allowed)
    )
    return np.abs(value), allowed


def measure_relative_tolerance(expectation: Expectation) -> float:
    """A float output's median tolerance, over its typical size."""
    if not (expectation.dtype.is_float and expectation.value.size):
        return 0.0
    return float(np.median(_sample_elements(expectation)[1])) / _estimate_typical_size(expectation)


def measure_rms(values: Array) -> float:
    """The RMS of those that are finite."""
    sizes = np.abs(values[np.isfinite(values)])
    largest = float(sizes.max(initial=0))
    return largest * float(np.sqrt(np.mean(np.square(sizes / largest)))) if largest else 0.0


def _estimate_typical_size(expectation: Expectation) -> float:
    dtype, (size, allowed) = expectation.dtype, _sample_elements(expectation)
    bounded = np.isfinite(allowed)
    typical = measure_rms(size[bounded])
    if not dtype.is_float:
        return max(typical, 1.0)
    if typical <= max(1e-4 * measure_rms(allowed), 1e-12 * expectation.data_size):
        # It cancels to nothing, as a residual does, and a wrong value would be of the data's size.
        typical = max(typical, expectation.data_size / 4)
    return max(typical, 2 * dtype.smallest_normal * (1 if dtype.highest > 1e38 else dtype.epsilon))


def warn_of_errors(comparison: Comparison) -> str:
    """A warning, if errors that are each within tolerance are too large together to be chance."""
    return _warn_of_truncation(comparison) or _warn_of_excess(comparison)


def _warn_of_truncation(comparison: Comparison) -> str:
    """Where the tolerance has room for a whole ulp, only the errors' mean shows a lost rounding."""
    expectation, dtype = comparison.expectation, comparison.expectation.dtype
    if not (dtype.is_float and dtype.bits <= 16 and expectation.rms is None and comparison.used):
        return ""
    picked = slice(None, None, expectation.value.size // 1024 | 1)
    # Equal values round alike, so each counts once.
    value, first = np.unique(expectation.value.flat[picked], return_index=True)
    with np.errstate(all="ignore"):
        got = comparison.got.flat[picked][first].astype(np.float64)
        ulps = (got - value) * np.sign(value) / spacing(value, dtype)
        ulps = ulps[(np.abs(ulps) < 4) & (np.abs(value) >= dtype.smallest_normal)]
    if ulps.size < _FEWEST or (lean := -float(ulps.mean())) < _LEAN:
        return ""
    if lean * math.sqrt(ulps.size) < 5 * max(float(ulps.std()), 0.29):  # 0.29: of one rounding
        return ""
    return (
        f"{expectation.name} is within tolerance, but {lean:.1f} ulp too near zero on average, "
        "so the kernel may truncate where it should round"
    )


def _warn_of_excess(comparison: Comparison) -> str:
    expectation, usual = comparison.expectation, comparison.expectation.usual_share
    if not usual or comparison.used < _SUSPECT * usual:
        return ""
    times = measure_typical_usage(expectation, comparison.usage) / usual
    if times < _SUSPECT:
        return ""
    return (
        f"{expectation.name} is within tolerance, but its errors are {times:.1f} times what "
        "roundings usually come to, so a constant may be slightly off"
    )


def warn_of_weakness(expectation: Expectation) -> str:
    """Why passing would prove little, apart from elements that are unchecked."""
    value, name = expectation.value, expectation.name
    if not value.size:
        return f"{name} is empty, so no value was checked"
    if not expectation.is_in_range:
        odd = value.size - np.count_nonzero(np.abs(value) <= expectation.dtype.highest)
        # With NaN or Inf among the inputs, some in the output are the point of the test.
        if odd == value.size or (odd and not expectation.has_special_inputs):
            kind = "NaN" if odd == value.size and np.isnan(value).all() else "not finite"
            share = f"{odd:,} of {value.size:,} elements ({format_percent(odd / value.size)})"
            return f"the reference for {name} is {kind} in {share}"
    if _passes_zeros(expectation):
        return f"an all-zero {name} would pass too"
    if value.size > 1 and value.flat[0] == value.flat[-1] and value.min() == value.max():
        return (
            f"the reference for {name} is {value.flat[0]} everywhere, so a wrong index would pass"
        )
    return (
        "" if expectation.rms is not None or expectation.admits else _warn_of_looseness(expectation)
    )


def _warn_of_looseness(expectation: Expectation) -> str:
    dtype, name, (size, allowed) = (
        expectation.dtype,
        expectation.name,
        _sample_elements(expectation),
    )
    if dtype.kind == "bool" or not allowed.any():
        return ""
    bounded = np.isfinite(size) & np.isfinite(allowed)
    signal = bounded & (size >= (dtype.smallest_normal if dtype.is_float else 1))
    if (count := np.count_nonzero(signal & (allowed >= size))) > _MOST * np.count_nonzero(signal):
        share = format_percent(count / size.size)
        return f"in {share} of {name} the tolerance is larger than the value, so a zero would pass"
    # One step of the dtype's own grid is the least that any tolerance could be.
    step = np.fmax(size, dtype.smallest_normal) * dtype.epsilon if dtype.is_float else 1
    large = (allowed > _LARGE * np.fmax(size, _estimate_typical_size(expectation))) & (
        allowed > step
    )
    if (loose := float(np.mean(bounded & large))) > _SOME:
        return f"in {format_percent(loose)} of {name} the tolerance is over a quarter of the value"
    return ""
