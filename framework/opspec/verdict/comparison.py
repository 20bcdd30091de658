"""Judges every element of a result."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from opspec.base.threads import map_on_threads
from opspec.program.rounding import nearest, spacing
from opspec.reference.gains import measure_gain_share
from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.dtypes import DType

_CHUNK, _SHARE = 1 << 19, 1 << 20  # elements at a time, and for a thread
# The allowance is stored in f32, and a tie lies exactly on it.
_ALLOWANCE_ROUNDING = 1 + 2.0**-20


@dataclass(frozen=True)
class Expectation:
    """What one output should be."""

    name: str
    dtype: DType
    value: Array  # for floats, float64 and not rounded
    allowed: Array  # each element's; infinite where any result is right
    rms: float | None = None  # if set, the one figure that judges the tensor instead
    source: str = "the reference"
    layout: str = ""  # a letter for each axis, where the graph tells
    location: str = ""
    scope: str = ""  # of the node that computes it
    admits: Callable[[Array], Array] | None = None  # a further test of the whole result
    # The infinity that each element may be instead, after an overflow on the way; else 0.
    infinities: Array | None = None
    # The most that the RMS of the errors may be, each over its allowance.
    typical_share: float | None = None
    # The most of this RMS that may lie along the values, as the errors of a gain do.
    gain_share: float | None = None
    # About what that RMS is on a device whose errors are as large as the model takes them to be.
    usual_share: float | None = None
    data_size: float = 1.0  # how large the case's data is, for an output that cancels to nothing
    has_special_inputs: bool = False  # whether NaN or Inf in the data may explain those here
    allowed_suffices: bool = False  # whether, beside `rms`, it is enough to be within `allowed`

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.value.shape)

    @property
    def is_in_range(self) -> bool:
        """Whether all values are numbers that the dtype's range holds."""
        value, top = self.value, self.dtype.highest
        return not (self.dtype.is_float and value.size) or bool(
            -top <= value.min() <= value.max() <= top
        )

    @property
    def rounded(self) -> Array:
        return nearest(self.value, self.dtype)


@dataclass(frozen=True)
class Comparison:
    expectation: Expectation
    got: Array
    # Each element's error over its allowance, so above 1 is wrong.
    usage: Array = field(repr=False)
    used: float

    @property
    def ok(self) -> bool:
        return self.used <= 1


def compare(expectation: Expectation, got: Array) -> Comparison:
    """`got` has the expectation's shape."""
    shape = expectation.value.shape
    usage = np.empty(shape, np.float32)
    arrays = [got, expectation.value, np.broadcast_to(expectation.allowed, shape), usage]
    access = [["readonly"]] * 3 + [["writeonly"]]
    flags = ["external_loop", "buffered", "zerosize_ok", "ranged"]

    def measure(start: int) -> None:
        with np.nditer(arrays, flags, access, buffersize=min(_CHUNK, usage.size)) as parts:  # type: ignore[arg-type]
            parts.iterrange = start, min(start + _SHARE, usage.size)  # type: ignore[misc]
            for result, value, allowed, out in parts:
                out[...] = _measure_usage(result, value, allowed, expectation.dtype)

    with np.errstate(all="ignore"):
        map_on_threads(measure, range(0, usage.size, _SHARE))
        if expectation.infinities is not None:
            usage[np.isinf(got.astype(np.float64)) & (got == expectation.infinities)] = 0
        if expectation.admits:
            usage[~np.broadcast_to(expectation.admits(got), shape)] = np.inf
        if expectation.rms is not None:
            return Comparison(expectation, got, usage, _measure_rms_usage(expectation, got, usage))
    used = float(usage.max(initial=0))
    if used <= 1:
        if expectation.typical_share:
            used = max(used, measure_typical_usage(expectation, usage) / expectation.typical_share)
        if expectation.gain_share:
            along = measure_gain_share(got, expectation.value, expectation.allowed)
            used = max(used, along / expectation.gain_share)
    return Comparison(expectation, got, usage, used)


def measure_typical_usage(expectation: Expectation, usage: Array) -> float:
    """The RMS over the elements that have a tolerance."""
    allowed = np.broadcast_to(expectation.allowed, usage.shape)
    judged = usage[np.isfinite(allowed) & (allowed > 0) & np.isfinite(expectation.value)]
    return math.sqrt(np.mean(np.square(judged, dtype=np.float64))) if judged.size else 0.0


def _measure_usage(got: Array, value: Array, allowed: Array, dtype: DType) -> Array:
    if not dtype.is_float:
        gap = np.maximum(np.abs(got.astype(np.float64) - value), 1)
        return np.where(got == value, 0, gap / (allowed * _ALLOWANCE_ROUNDING))
    usage: Array = np.subtract(got, value, dtype=np.float64)
    np.divide(np.abs(usage, out=usage), allowed * _ALLOWANCE_ROUNDING, out=usage)
    if not usage.max(initial=0) <= 1:
        odd = ~(usage <= 1)
        usage[odd] = _measure_unusual(
            got[odd].astype(np.float64), value[odd], allowed[odd], usage[odd], dtype
        )
    return usage


def _measure_unusual(got: Array, value: Array, allowed: Array, usage: Array, dtype: DType) -> Array:
    """Elements that are wrong, or else exact, not finite or free."""
    right = (got == value) | (np.isnan(got) & np.isnan(value)) | np.isinf(allowed)
    top = np.array(dtype.highest)
    # The allowance already holds the half ulp from the largest value to where overflow starts.
    limit = top + (spacing(top, dtype) if dtype.bits < 64 else 0)
    above, below = value + allowed >= limit, value - allowed <= -limit
    if dtype.has_infinity:
        right |= (above & (got == np.inf)) | (below & (got == -np.inf))
    else:
        right |= (above | below) & np.isnan(got)
    return np.where(right, 0, np.where(np.isnan(usage), np.inf, np.maximum(usage, 1.001)))


def measure_rms_error(value: Array, got: Array) -> float:
    """MIGraphX's and MIOpen's figure: RMS error over the largest magnitude on either side."""
    a, b = value.astype(np.float64), got.astype(np.float64)
    if not a.size:
        return 0.0
    peak = max(np.abs(a).max(), np.abs(b).max(), np.finfo(np.float64).smallest_normal)
    error = float(np.sqrt(np.mean(((a - b) / peak) ** 2)))
    return math.inf if math.isnan(error) else error


def _measure_rms_usage(expectation: Expectation, got: Array, usage: Array) -> float:
    error = measure_rms_error(expectation.rounded, got)
    used = error / expectation.rms if expectation.rms else math.inf * error if error else 0.0
    return min(used, float(usage.max(initial=0))) if expectation.allowed_suffices else used


def compare_all(
    expectations: Sequence[Expectation], outputs: Mapping[str, Array]
) -> list[Comparison]:
    return [compare(expectation, outputs[expectation.name]) for expectation in expectations]
