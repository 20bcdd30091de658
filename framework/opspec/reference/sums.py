"""How errors arise in sums and dot products, and pass through them."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from opspec.reference.bounded import (
    UNIFORM,
    ZERO,
    Bounded,
    Error,
    clipped,
    combined,
    flushable,
    is_zero,
    quadrature,
    rectifiable,
    rounded,
    unsure,
    within,
)
from opspec.reference.ops.conversion import convert
from opspec.reference.precision import SIGMAS, precision
from opspec.rounding import binade, nearest
from opspec_lowering.dtypes import F64, I32, DType
from opspec_lowering.graph import Array

# Each keeps its arguments' NumPy dtype.
Linear = Callable[[Array], Array]
Bilinear = Callable[[Array, Array], Array]

# Up to this many terms, SIGMAS deviations of noise cover the roundings even if all lean one way.
_SHORT = 24
# The most accumulator grids that one sum's terms are tried on.
_GRIDS = 12
# The most results for each element of an operand that still have errors of their own.
_FAN_OUT = 4
# A lean is a bound, not a deviation: this makes SIGMAS deviations twice as much.
_LEAN_SIGMA = 2 / SIGMAS


def accumulation(dtype: DType, accumulate: DType | None, out: DType | None) -> tuple[DType, DType]:
    """The dtypes that a sum adds up in and gives."""
    if dtype.is_float or dtype.bits > 8:
        return accumulate or dtype.working, out or dtype
    return accumulate or I32, out or accumulate or I32


def finished(total: Bounded, out: DType) -> Bounded:
    """A sum's one rounding, from its accumulator to its result."""
    if total.dtype == out:
        return total
    if total.dtype.is_float and out.is_float and out.bits <= total.dtype.bits:
        alike = _repetitive(total.value, total.dtype, 2 * out.epsilon)
        return rounded(total, out, independent=not alike)
    return convert(total, out)


def summed(
    add: Linear, x: Bounded, length: int, total: DType, overlapping: bool = False
) -> Bounded:
    """`add` sums up to `length` elements for each result. `overlapping` sums share elements."""
    if not total.is_float:
        y = Bounded(add(x.value.astype(total.numpy)), total)
        return Bounded(y.value, total, within(add(x.radius))) if x.error else y
    x = flushable(x if x.dtype.is_float else convert(x, total))
    value = np.asarray(add(x.value))
    errors = []
    if x.error:
        scatter, drift = (_spread(part, x) for part in (x.error.scatter, x.error.drift))
        scatter, drift = np.sqrt(add(scatter * scatter)), add(drift)
        if overlapping:
            scatter, drift = ZERO, quadrature(scatter, drift)
        errors.append(
            clipped(Error(add(_spread(x.error.radius, x)), scatter, drift, x.error.sources))
        )
    terms = np.abs(x.value)
    sizes = np.array(add(terms))
    lean = _residue(add, terms, (sizes + np.abs(value)) / 2, length, total)
    y = _accumulated(value, sizes, [x], length, total, errors, lean)
    if np.isinf(value).any():  # finite terms may overflow to the other infinity, which makes NaN
        finite = np.where(np.isfinite(terms), x.value, 0)
        up, down = (add(np.maximum(sign * finite, 0)) > total.highest for sign in (1, -1))
        y = unsure(y, np.where(value > 0, down, up) & np.isinf(value))
    return unsure(y, add(np.isinf(x.radius) * 1.0) > 0) if _has_unsure(x) else y


def contracted(
    dot: Bilinear, x: Bounded, w: Bounded, length: int, total: DType, bias: Bounded | None = None
) -> Bounded:
    """`dot` sums up to `length` products for each result. The bias broadcasts to the result."""
    bias = convert(bias, total) if bias else None
    if not total.is_float:
        return _integer_contraction(dot, x, w, length, total, bias)
    x, w = (flushable(each if each.dtype.is_float else convert(each, total)) for each in (x, w))
    x, w = rectifiable(x), rectifiable(w)
    value = np.asarray(dot(x.value, w.value))
    # Only the magnitude of Σ|x·w| matters, and f32 holds it wherever the accumulator does.
    coarse = np.float64 if F64 in (total, x.dtype) else np.float32
    factors = [np.abs(each.value, dtype=coarse) for each in (x, w)]
    sizes = np.asarray(dot(*factors))
    absorbed = 2 * sum(_absorbed(each, length, total) for each in factors)
    del factors
    errors = _through(dot, x, w) + _through(lambda b, a: dot(a, b), w, x)
    if bias:
        bias = flushable(bias)
        value += bias.value
        sizes += np.abs(bias.value)
        if shared := bias.error:
            sigma = quadrature(shared.scatter, shared.drift)
            errors.append(Error(shared.radius, ZERO, sigma, shared.sources))
    lean = _product_lean(value, sizes, absorbed, x.dtype, length, total)
    y = _accumulated(value, sizes, [x, w, bias] if bias else [x, w], length, total, errors, lean)
    if y.error:  # each result mixes its operands' errors in its own way
        y = Bounded(y.value, total, Error(y.error.radius, y.error.scatter, y.error.drift))
    if _has_unsure(x):
        y = unsure(y, dot(np.isinf(x.radius) * 1.0, np.ones(w.shape)) > 0)
    if _has_unsure(w):
        y = unsure(y, dot(np.ones(x.shape), np.isinf(w.radius) * 1.0) > 0)
    return y


def _residue(add: Linear, terms: Array, peak: Array, length: int, total: DType) -> Array:
    """What a sum gains or loses when its terms are rounded to the grid of its accumulator.

    Varied terms leave only noise. Repeated ones, and those too small to count, leave far more.
    """
    if length <= _SHORT or not peak.size:
        return ZERO
    row = precision(total)
    ulp = binade(peak, row.smallest_normal) * (2 * row.unit_roundoff)
    ulp = np.where(np.isfinite(peak) & (peak > 0), ulp, 0)
    tops = np.unique(ulp[ulp > 0])
    grids = np.unique(np.outer(tops, [1, 1 / 2, 1 / 4]))[-_GRIDS:]
    residue = np.where(ulp < grids.min(initial=np.inf), ulp * (length / 2), 0)
    left = np.empty_like(terms)
    for grid in grids:
        shift = grid * 2.0**52  # adding it rounds a float64 to the grid
        np.add(terms, shift, out=left)
        left -= shift
        left -= terms
        residue = np.fmax(residue, np.where(grid <= ulp, np.abs(add(left)), 0))
    return residue


def _absorbed(factors: Array, length: int, total: DType) -> float:
    """The share of an operand that is in elements too small to change a typical sum."""
    whole = float(factors.sum()) if length > _SHORT else 0.0
    if not 0 < whole < math.inf:
        return 0.0
    least = precision(total).unit_roundoff * length * whole / factors.size
    return float(factors[factors < least].sum()) / whole


def _product_lean(
    value: Array, sizes: Array, absorbed: float, operands: DType, length: int, total: DType
) -> Array:
    """How far a dot product's roundings may lean one way."""
    unit = precision(total).unit_roundoff
    share = min(absorbed, length * unit)
    if operands.bits < total.bits == 32 and length > _SHORT:
        share = max(share, length * unit / 2)  # matrix units truncate as they accumulate
    if share <= math.sqrt(length) * unit / 4:
        return ZERO
    lean = np.asarray(np.abs(value, dtype=sizes.dtype))
    if total.bits < 32:  # it may stall on the way to a small result too
        lean = np.asarray((lean + sizes) / 2)
    lean *= share
    return lean


def _has_unsure(x: Bounded) -> bool:
    return x.error is not None and bool(np.isinf(x.error.radius).any())


def _spread(part: Array, x: Bounded) -> Array:
    """An error's array in full, without the infinities that `unsure` accounts for."""
    return np.broadcast_to(np.where(np.isfinite(part), part, 0).astype(np.float64), x.shape)


def _through(dot: Bilinear, x: Bounded, w: Bounded) -> list[Error]:
    """What the error of x becomes."""
    if x.error is None:
        return []
    weights = np.where(np.isfinite(w.value), w.value, 0)
    sizes, squares = np.abs(weights), weights * weights
    if w.error:
        sizes = sizes + _spread(w.error.radius, w)
        squares = squares + _spread(quadrature(w.error.scatter, w.error.drift), w) ** 2
    radius = dot(_spread(x.error.radius, x), sizes)
    independent, shared = ZERO, ZERO
    if not is_zero(x.error.scatter):
        variance = dot(_spread(x.error.scatter, x) ** 2, squares)
        # The more alike the weights are, the more alike are the errors of different results.
        alike = min(weights.sum() ** 2 / (squares.sum() * weights.size), 1) if squares.any() else 0
        independent, shared = (1 - alike) * variance, alike * variance
    if not is_zero(x.error.drift):
        # Shared errors may have one sign (an offset), their values' (a scale), or any.
        drift = _spread(x.error.drift, x)
        offset = dot(drift, weights) ** 2
        other = dot(drift**2, squares)
        if (x.value < 0).any():
            other = np.maximum(other, dot(np.copysign(drift, x.value), weights) ** 2)
        # An error that a channel shares is still shared after weights that sum to nothing.
        offset = np.maximum(offset, other / 16)
        independent, shared = independent + np.maximum(other - offset, 0), shared + offset
    # A few errors that are spread over many results can be gathered again, as by x·w·wᵀ.
    if (apart := _FAN_OUT * x.value.size / max(np.size(radius), 1)) < 1:
        independent, shared = independent * apart, shared + independent * (1 - apart)
    return [clipped(Error(radius, np.sqrt(independent), np.sqrt(shared), x.error.sources))]


def _accumulated(
    value: Array,
    sizes: Array,
    operands: list[Bounded],
    length: int,
    total: DType,
    errors: list[Error],
    lean: Array,
) -> Bounded:
    """Adds the accumulator's own roundings: noise, and `lean` all one way.

    `sizes` is Σ|term|. It and `lean` are overwritten.
    """
    row = precision(total)
    narrows = total.epsilon > operands[0].dtype.epsilon
    if not errors and np.max(sizes, initial=0) < 1 / total.epsilon and all(map(_whole, operands)):
        return Bounded(value, total)
    # In whatever order it adds, no partial sum is above the sum of the terms of one sign.
    peak = np.add(sizes, np.abs(value, dtype=sizes.dtype), out=sizes)
    peak *= 0.5
    finite = np.isfinite(value)
    overflows = ~(peak <= total.highest) & finite
    if total.highest < 1e38 or not np.isfinite(peak).all():
        peak[overflows | ~finite] = 0
    steps = length + 2 + 4 * narrows + (len(operands) > 2)
    underflow = row.smallest_normal * (1 if row.flushes_subnormals else row.unit_roundoff)
    underflow *= max(math.sqrt(steps) * 3 / SIGMAS, 1)  # every term may be lost to it
    unit = np.multiply(peak, row.unit_roundoff, out=peak)
    np.add(unit, underflow, out=unit, where=(unit > 0) | (value != 0) & finite)
    # Terms that differ by less than the accumulator's last place round alike.
    resolution = min(2 * length * row.unit_roundoff, 1 / 2)
    alike = (_repetitive(x.value, x.dtype, resolution) for x in operands[:2])
    if all(alike):
        own = Error(unit * steps, ZERO, unit * (steps * UNIFORM / 2))
    else:
        sigma = math.sqrt(steps) / 3
        radius = unit * min(steps, SIGMAS * sigma)
        if not is_zero(lean):
            radius += lean
            lean *= _LEAN_SIGMA
        own = Error(radius, np.multiply(unit, sigma, out=unit), lean)
    error = combined([*errors, own])
    if not finite.all():
        radius, scatter, drift = (
            np.where(finite, e, 0) for e in (error.radius, error.scatter, error.drift)
        )
        error = Error(radius, scatter, drift, error.sources)
    return unsure(Bounded(value, total, error), overflows)


def _whole(x: Bounded) -> bool:
    return all((np.rint(part) == part).all() for part in (x.value.flat[:64], x.value))


def _lines(values: Array) -> Iterator[Array]:
    """A few elements along each axis."""
    middle = [extent // 2 for extent in values.shape]
    for axis, extent in enumerate(values.shape):
        if extent >= 4:
            run = slice(max(middle[axis] - 16, 0), middle[axis] + 16)
            yield values[(*middle[:axis], run, *middle[axis + 1 :])]
    yield values.flat[:: max(values.size // 32, 1) | 1]


def _repetitive(values: Array, dtype: DType, resolution: float = 0.0) -> bool:
    """Whether neighbours are so alike that they round alike, which makes a bias of the noise."""
    for line in _lines(values) if values.size else ():
        held = [n for n in nearest(line, dtype).astype(np.float64).tolist() if n]
        if len(held) >= 4 and (
            len(set(held)) <= len(held) * 2 / 3 or max(held) - min(held) < resolution * abs(held[0])
        ):
            return True
    return False


def _integer_contraction(
    dot: Bilinear, x: Bounded, w: Bounded, length: int, total: DType, bias: Bounded | None
) -> Bounded:
    a, b = (each.value.astype(np.float64) for each in (x, w))
    if length * np.abs(a).max(initial=0) * np.abs(b).max(initial=0) < 2.0**53:
        value = np.asarray(dot(a, b)).astype(np.int64)  # exact, and through BLAS
    else:
        value = np.asarray(dot(x.value.astype(np.int64), w.value.astype(np.int64)))
    y = Bounded(value.astype(total.numpy) + (bias.value if bias else 0), total)
    if not (x.error or w.error or (bias and bias.error)):
        return y
    a, b = np.abs(a), np.abs(b)
    reach = dot(a + np.fmin(x.radius, 1e30), b + np.fmin(w.radius, 1e30)) - dot(a, b)
    return Bounded(y.value, total, within(reach + (bias.radius if bias else 0)))
