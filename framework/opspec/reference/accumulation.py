"""The roundings of an accumulator: noise, and what may lean one way."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from opspec.program.liberties import SPLIT_SUMS
from opspec.program.rounding import binade, nearest
from opspec.reference import fp8_sums
from opspec.reference.bounded import (
    F32_ROOM,
    MANY,
    UNIFORM,
    ZERO,
    Accumulator,
    Bounded,
    Error,
    abs_or_zero,
    add_errors,
    is_zero,
    with_error,
    with_radius,
    with_rounding_error,
    with_unknown,
)
from opspec.reference.orders import LONG, estimate_peak
from opspec.reference.precision import SIGMAS, allows, get_context, get_highest, get_precision
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import F16, F32, DType

# Up to this many terms, SIGMAS deviations of noise cover the roundings even if all lean one way.
SHORT = 24
# A sum of fewer terms hides one only in a 16-bit accumulator, whose tolerance is plainly wide.
_VERY_LONG = 4096
# The most accumulator grids that one sum's terms are tried on.
_GRIDS = 12
# A lean is a bound, not a deviation: this makes SIGMAS deviations twice as much.
_LEAN_SIGMA = 2 / SIGMAS
# A library splits a sum into at most this many parts, of at least this many terms.
_MOST_PARTS, LEAST_PART = 32, 64

# From the partial sum that the roundings go by, how far they may lean one way.
Lean = Callable[[Array], Array]


@dataclass(frozen=True)
class Terms:
    """What a sum adds up: for each result, products of an element of each operand."""

    operands: Sequence[Bounded]
    length: int
    sizes: Array  # Σ|term|. It is overwritten
    norm: Array | None  # √Σterm² of a long sum. It is overwritten
    lean: Lean
    truncates: bool = False
    least_part: int = LEAST_PART
    fp8_truncation: fp8_sums.Truncation | None = None


def accumulate_terms(
    value: Array, terms: Terms, total: DType, errors: list[Error], start: Bounded | None = None
) -> Bounded:
    """Gives a sum with its operands' `errors` and the roundings of an accumulator of dtype `total`.

    `value` is the exact sum of the terms, and `start` is a bias that the accumulator starts from.
    """
    row, operands, sizes = get_precision(total), terms.operands, terms.sizes
    # Terms that differ by less than the accumulator's last place round alike.
    resolution = min(2 * terms.length * row.unit_roundoff, 1 / 2)
    alike = all(is_repetitive(x.value, x.dtype, resolution) for x in operands)
    accumulator = Accumulator(total, terms.length, alike, terms.truncates)
    addend = np.abs(start.value, dtype=sizes.dtype) if start else ZERO
    before_bias, parts = start and get_context().step_dtype, _count_split_parts(terms, total)
    coarsest = max(
        each.epsilon for each in (total, before_bias, parts and get_context().half_dtype) if each
    )
    coarsest = max(coarsest, fp8_sums.EPSILON if terms.fp8_truncation else 0)
    most = float(np.max(sizes, initial=0) + np.max(addend, initial=0))
    fits = most < 1 / coarsest
    if not fits and coarsest >= F16.epsilon:  # 16 bits have no room to spare
        of_one_sign = np.max((sizes + np.abs(value)) / 2 + addend, initial=0)
        fits = bool(of_one_sign <= 2 / coarsest)
    if not errors and fits and all(map(is_whole, [*operands, *filter(None, [start])])):
        accumulator = dataclasses.replace(accumulator, exact_up_to=most)
        return Bounded(value + start.value if start else value, total, accumulator=accumulator)
    all_terms = float(np.sum(sizes)) if terms.length > _VERY_LONG else math.inf
    # In whatever order it adds, no partial sum is above the sum of the terms of one sign.
    worst = np.add(sizes, np.abs(value, dtype=sizes.dtype), out=sizes)
    worst *= 0.5
    finite, overflows = np.array(True), np.array(False)
    if not np.max(worst, initial=0) + np.max(addend, initial=0) <= min(total.highest, F32_ROOM):
        finite = np.isfinite(value) & np.isfinite(addend)
        overflows = ~(worst + addend <= get_highest(total)) & finite
        worst[overflows | ~finite] = 0
    norm = terms.norm.copy() if terms.fp8_truncation and terms.norm is not None else None
    if terms.norm is None or terms.length <= LONG:
        peak = worst.copy()
    else:
        peak = estimate_peak(value, worst, terms.norm, operands)
        np.copyto(peak, worst, where=np.isnan(peak))
    lean = terms.lean(peak)
    if terms.fp8_truncation:
        errors = [*errors, terms.fp8_truncation(value, peak, norm)]
    if before_bias and (rounding := with_rounding_error(Bounded(value, total), before_bias).error):
        errors = [*errors, rounding]
    if start:
        lean = lean + _bound_loss_beside(addend, value, accumulator)
        worst += abs_or_zero(addend)
        peak += abs_or_zero(addend) * math.sqrt(3)
        value += start.value
    steps = terms.length + 2 + 4 * (total.epsilon > operands[0].dtype.epsilon) + bool(start)
    if parts and (half := get_context().half_dtype):
        errors = [*errors, _bound_split_sums(peak, half, parts)]
    rounds = True if np.min(worst, initial=1) > 0 else (worst > 0) | (value != 0) & finite
    own = _bound_noise(worst, peak, rounds, steps, accumulator, lean)
    if all_terms < math.inf and float(np.sum(own.radius)) * terms.length > all_terms / 2:
        get_context().coarse_sums.append(terms.length)
    error = add_errors([*errors, own])
    if not finite.all():
        error = error.map(lambda part: np.where(finite, part, 0))
    return with_unknown(Bounded(value, total, error, accumulator=accumulator), overflows)


def _bound_noise(
    worst: Array,
    peak: Array,
    rounds: Array | bool,
    steps: int,
    accumulator: Accumulator,
    lean: Array,
) -> Error:
    """Bounds the errors of `steps` additions, with partial sums of about `peak`, at most `worst`.

    It overwrites both of those arrays.
    """
    row = get_precision(accumulator.dtype)
    underflow = row.underflow_error
    underflow *= max(math.sqrt(steps) * 3 / SIGMAS, 1)  # every term may be lost to it
    for unit in (worst, peak):
        unit *= row.unit_roundoff
        np.add(unit, underflow, out=unit, where=rounds)
    radius = np.multiply(worst, steps, out=worst)
    if accumulator.alike:
        drift = np.multiply(peak, steps * UNIFORM / 2, out=peak)
        return Error(np.asarray(np.minimum(radius, SIGMAS * drift)), ZERO, drift)
    scatter = np.multiply(peak, math.sqrt(steps) / 3, out=peak)
    np.minimum(radius, SIGMAS * scatter, out=radius)
    if is_zero(lean):
        return Error(radius, scatter, ZERO)
    radius += lean
    return Error(radius, scatter, np.asarray(lean * _LEAN_SIGMA, radius.dtype))


def choose_accumulator_dtype(total: DType) -> DType:
    """Gives the narrowest dtype that a kernel may add up in, where the op asks for `total`."""
    half = get_context().half_dtype
    return half if half and total == F32 and allows("narrow_sums") else total


def _count_split_parts(terms: Terms, total: DType) -> int:
    """Counts the partial sums that a split kernel may round to the operands' 16-bit dtype."""
    parts = min(terms.length // terms.least_part, _MOST_PARTS)
    return (
        parts
        if parts > 1 and total == F32 and get_context().half_dtype and allows(SPLIT_SUMS)
        else 0
    )


def _bound_split_sums(peak: Array, dtype: DType, steps: int) -> Error:
    """Bounds the error of rounding `steps` partial sums of about `peak` to `dtype`."""
    row = get_precision(dtype)
    unit = np.where(peak > 0, peak * row.unit_roundoff + row.underflow_error, 0)
    sigma = math.sqrt(steps) / 3
    return Error(unit * min(steps, SIGMAS * sigma), unit * sigma, ZERO)


def _bound_loss_beside(addend: Array, value: Array, accumulator: Accumulator) -> Array:
    """Bounds the one-sided error of an accumulator that holds the addend from the start."""
    if accumulator.length <= SHORT:
        return ZERO
    most = abs_or_zero(addend) * (
        accumulator.length * get_precision(accumulator.dtype).unit_roundoff
    )
    if accumulator.alike:
        return np.asarray(np.broadcast_to(most, value.shape))
    # Terms below the addend's last place are lost whole, and larger ones less and less.
    size = np.abs(value, dtype=addend.dtype)
    lost = np.fmin(size, most * (most / size))
    lost = np.where(np.isfinite(lost), lost, 0)
    return np.asarray(lost + most / 2) if accumulator.truncates else lost


def with_initial_value_error(total: Bounded, addend: Bounded) -> Bounded:
    """Adds to a sum the error of starting its accumulator from a later bias or residual."""
    accumulator = total.accumulator
    if not accumulator or total.shape != np.broadcast_shapes(total.shape, addend.shape):
        return total
    size = abs_or_zero(addend.value)
    if accumulator.exact_up_to:
        top = accumulator.exact_up_to + size
        if is_whole(addend) and not addend.error and top.max() < 1 / accumulator.dtype.epsilon:
            return total
        # Whole terms keep the addend's fraction, but for the bits that each larger binade drops.
        lost = top * (2 * get_precision(accumulator.dtype).unit_roundoff)
        return with_radius(total, np.broadcast_to(lost, total.shape))
    unit = np.broadcast_to(size * get_precision(accumulator.dtype).unit_roundoff, total.shape)
    scatter = unit * (math.sqrt(accumulator.length) * UNIFORM)
    radius = np.minimum(unit * accumulator.length, SIGMAS * scatter)
    lean = _bound_loss_beside(size, total.value, accumulator)
    if accumulator.alike:
        lean = np.broadcast_to(unit * accumulator.length, total.shape)
        return with_error(total, Error(lean, ZERO, lean * (UNIFORM / 2)))
    return with_error(total, Error(radius + lean, scatter, lean * _LEAN_SIGMA))


def measure_grid_residue(
    add: Callable[[Array], Array], terms: Array, peak: Array, length: int, total: DType
) -> Array:
    """Measures what a sum gains or loses when its terms are rounded to its accumulator's grid.

    Varied terms leave only noise. Repeated ones, and those too small to count, leave far more.
    """
    if length <= SHORT or not peak.size:
        return ZERO
    row = get_precision(total)
    ulp = binade(peak, row.smallest_normal) * (2 * row.unit_roundoff)
    ulp = np.where(np.isfinite(peak) & (peak > 0), ulp, 0)
    tops = np.unique(ulp[ulp > 0])
    grids = np.unique(np.outer(tops, [1, 1 / 2, 1 / 4]))[-_GRIDS:]
    lost = np.where(ulp < grids.min(initial=np.inf), ulp * (length / 2), 0)
    left = np.empty_like(terms)
    # A large sum's own error in float64 is far below any of these grids.
    whole = add(terms) if terms.size > MANY and total.bits < 64 else None
    for grid in grids:
        shift = grid * 2.0**52  # adding it rounds a float64 to the grid
        np.add(terms, shift, out=left)
        left -= shift
        residue = add(np.subtract(left, terms, out=left)) if whole is None else add(left) - whole
        lost = np.fmax(lost, np.where(grid <= ulp, np.abs(residue), 0))
    return lost


def measure_absorbed_share(factors: Array, length: int, total: DType, reach: float = 1.0) -> float:
    """Measures the share of an operand that is in elements too small to change a typical sum.

    `reach` is the share of Σ|term| that such a sum gets to.
    """
    everything = float(factors.sum()) if length > SHORT else 0.0
    if not 0 < everything < math.inf:
        return 0.0
    least = get_precision(total).unit_roundoff * length * reach * everything / factors.size
    return float(factors.sum(where=factors < least)) / everything


def bound_product_lean(
    peak: Array, share: float, truncates: bool, length: int, total: DType
) -> Array:
    """Bounds how far a dot product's roundings may lean one way.

    `share` is from `measure_absorbed_share`.
    """
    unit = get_precision(total).unit_roundoff
    share = min(share, length * unit)
    if truncates:
        share = max(share, length * unit / 2)
    return ZERO if share <= math.sqrt(length) * unit / 4 else np.asarray(peak * share)


def is_whole(x: Bounded) -> bool:
    """Whether every element of x is a whole number."""
    return all((np.rint(part) == part).all() for part in (x.value.flat[:64], x.value))


def _sample_lines(values: Array) -> Iterator[Array]:
    """Yields a short run of neighbouring elements along each axis, and one across the array."""
    middle = [extent // 2 for extent in values.shape]
    for axis, extent in enumerate(values.shape):
        if extent >= 4:
            run = slice(max(middle[axis] - 16, 0), middle[axis] + 16)
            yield values[(*middle[:axis], run, *middle[axis + 1 :])]
    yield values.flat[:: max(values.size // 32, 1) | 1]


def is_repetitive(values: Array, dtype: DType, resolution: float = 0.0) -> bool:
    """Whether neighbouring elements are so alike that they round alike, which biases the noise."""
    for line in _sample_lines(values) if values.size else ():
        held = [n for n in nearest(line, dtype).astype(np.float64).tolist() if n]
        if len(held) >= 4 and (
            len(set(held)) <= len(held) * 2 / 3 or max(held) - min(held) < resolution * abs(held[0])
        ):
            return True
    return False
