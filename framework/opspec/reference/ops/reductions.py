"""Reductions over axes, running sums and softmax."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from opspec.reference.accumulation import choose_accumulator_dtype
from opspec.reference.bounded import (
    UNIFORM,
    ZERO,
    Bounded,
    Error,
    abs_or_zero,
    downcast,
    limit_radius,
    make_constant,
    make_error,
    upcast,
    with_error,
    with_flush_error,
    with_radius,
    with_unknown,
)
from opspec.reference.ops.arithmetic import abs_, add, divide, subtract
from opspec.reference.ops.conversion import convert
from opspec.reference.ops.functions import exp, log
from opspec.reference.ops.logic import convert_to_bool, logical_not, make_bool
from opspec.reference.precision import get_precision
from opspec.reference.propagation import map_square_root, move_elements, select_maxima
from opspec.reference.registry import reference
from opspec.reference.sums import cast_sum, choose_sum_dtypes, compute_dot, compute_sum
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import F64, I32, I64, DType

Axes = tuple[int, ...] | None
Fold = Callable[[np.ufunc, Array], Array]


def count_elements(x: Bounded, axes: Axes) -> int:
    return math.prod(x.shape if axes is None else [x.shape[axis] for axis in axes])


@reference
def reduce_sum(
    x: Bounded,
    axes: Axes,
    keepdims: bool,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> Bounded:
    total, result = choose_sum_dtypes(x.dtype, accumulate, out)
    y = compute_sum(
        lambda a: a.sum(axes, a.dtype, keepdims=keepdims), x, count_elements(x, axes), total
    )
    return cast_sum(y, result)


@reference
def reduce_mean(
    x: Bounded,
    axes: Axes,
    keepdims: bool,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> Bounded:
    total = accumulate or (I32 if x.dtype.is_integer and x.dtype.bits < 32 else x.dtype.working)
    y = upcast(reduce_sum(x, axes, keepdims, total, total))
    if y.dtype.bits < 32:
        y = convert(y, I32)
    return cast_sum(divide_by_count(y, count_elements(x, axes)), out or x.dtype)


def divide_by_count(total: Bounded, elements: int) -> Bounded:
    return divide(total, convert(make_constant(elements, I64), total.dtype))


@reference
def reduce_prod(
    x: Bounded, axes: Axes, keepdims: bool, accumulate: DType | None, out: DType | None
) -> Bounded:
    total, result = choose_sum_dtypes(x.dtype, accumulate, out)

    def fold(combine: np.ufunc, a: Array) -> Array:
        return np.asarray(combine.reduce(a, axes, a.dtype, keepdims=keepdims))

    def find_extreme(side: np.ufunc, sizes: Array) -> Array:
        """In some order of the factors, all the large ones come first, or all the small."""
        return fold(np.multiply, side(sizes, 1))

    y = _multiply_out(convert(x, total), fold, find_extreme, count_elements(x, axes), total)
    return cast_sum(y, result)


def _multiply_out(
    x: Bounded, fold: Fold, find_extreme: Fold, steps: Array | int, held: DType
) -> Bounded:
    """Products of `steps` factors each, whose partial products are kept in `held`.

    `find_extreme` gives the largest or the smallest of those, from the factors' sizes.
    """
    x, product = with_flush_error(x), partial(fold, np.multiply)
    y = Bounded(product(x.value), x.dtype)
    if not x.dtype.is_float:
        return with_unknown(y, fold(np.add, x.radius) > 0)
    row = get_precision(held)
    sizes = np.where(np.isfinite(x.value), np.abs(x.value), 1)
    reach = sizes + x.radius
    most = find_extreme(np.maximum, reach) * (1 + row.unit_roundoff) ** steps
    least = find_extreme(np.minimum, np.where(reach > 0, (sizes - x.radius).clip(0), 1))
    underflows = least < 2 * row.smallest_normal
    if x.error:
        growth = np.expm1(fold(np.add, np.log1p(x.radius / sizes)))
        y = with_radius(y, np.where(y.value == 0, product(reach), product(sizes) * growth))
    unit = np.where(np.isfinite(y.value), product(reach), 0) * row.unit_roundoff
    # Equal factors round alike, so the errors may all have one sign.
    y = with_error(y, limit_radius(Error(unit * steps, ZERO, unit * steps * UNIFORM / 2)))
    lost = np.maximum(2 * row.smallest_normal * most, abs_or_zero(y.value))
    y = with_radius(y, np.where(underflows, lost, 0))
    known = (most <= held.highest) & (np.isfinite(y.value) | ~underflows)
    settled = Bounded(y.value, x.dtype, make_error(np.where(np.isfinite(y.value), y.radius, 0)))
    return with_unknown(settled, ~known)


@reference
def reduce_max(x: Bounded, axes: Axes, keepdims: bool) -> Bounded:
    return select_maxima(lambda a, start: a.max(axes, keepdims=keepdims, initial=start), x)


@reference
def reduce_min(x: Bounded, axes: Axes, keepdims: bool) -> Bounded:
    return reverse_order(reduce_max(reverse_order(x), axes, keepdims))


def reverse_order(x: Bounded) -> Bounded:
    """Reverses the order of a dtype's values, so that a maximum finds the minimum."""
    return Bounded(-x.value if x.dtype.is_float else np.invert(x.value), x.dtype, x.error)


@reference
def reduce_any(x: Bounded, axes: Axes, keepdims: bool) -> Bounded:
    held = convert_to_bool(x)
    value, doubtful, certain = (
        np.asarray(each.any(axes, keepdims=keepdims))
        for each in (held.value, held.radius > 0, held.value & (held.radius == 0))
    )
    return make_bool(value, doubtful & ~certain)


@reference
def reduce_all(x: Bounded, axes: Axes, keepdims: bool) -> Bounded:
    return logical_not(reduce_any(logical_not(x), axes, keepdims))


@reference
def reduce_l1(
    x: Bounded, axes: Axes, keepdims: bool, accumulate: DType | None, out: DType | None
) -> Bounded:
    total, result = choose_sum_dtypes(x.dtype, accumulate, out)
    return reduce_sum(abs_(convert(x, total)), axes, keepdims, total, result)


@reference
def reduce_sum_square(
    x: Bounded,
    axes: Axes,
    keepdims: bool,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> Bounded:
    total, result = choose_sum_dtypes(x.dtype, accumulate, out)
    y = compute_dot(
        lambda a, b: (a * b).sum(axes, keepdims=keepdims), x, x, count_elements(x, axes), total
    )
    return cast_sum(y, result)


@reference
def reduce_l2(x: Bounded, axes: Axes, keepdims: bool) -> Bounded:
    return downcast(sqrt_nonnegative(reduce_sum_square(upcast(x), axes, keepdims)), x.dtype)


def sqrt_nonnegative(x: Bounded) -> Bounded:
    """Takes the square root of a value that no device makes negative, however wide its interval."""
    return map_square_root(lambda a: np.sqrt(np.maximum(a, 0)), x)


@reference
def reduce_log_sum(x: Bounded, axes: Axes, keepdims: bool) -> Bounded:
    return downcast(log(reduce_sum(upcast(x), axes, keepdims)), x.dtype)


@reference
def reduce_log_sum_exp(x: Bounded, axes: Axes, keepdims: bool) -> Bounded:
    top = x.value.max(axes, keepdims=True, initial=-np.inf)
    peak = Bounded(np.where(np.isfinite(top), top, 0), x.dtype.working)
    below = subtract(upcast(x), peak)
    total = reduce_sum(exp(below), axes, keepdims=True)
    # With no finite term the sum is exactly 0, though each exp has a tolerance.
    empty = (top == -np.inf) & ~np.isinf(x.radius).any(axes, keepdims=True)
    total = move_elements(lambda a, b: np.where(empty, b, a), total, make_constant(0, peak.dtype))
    y = downcast(add(_log_of_total(total, below, axes), peak), x.dtype)
    return y if keepdims else move_elements(lambda a: a.squeeze(axes), y)


@reference
def cumsum(
    x: Bounded,
    axis: int,
    exclusive: bool,
    reverse: bool,
    accumulate: DType | None,
    out: DType | None,
    **_: str,
) -> Bounded:
    add_running = partial(_scan, axis, exclusive, reverse, np.add)
    total, result = choose_sum_dtypes(x.dtype, accumulate, out)
    y = compute_sum(add_running, x, x.shape[axis], total, overlapping=True)
    if y.error:  # each sum inherits the roundings of those before it
        sigma = np.hypot(y.error.scatter, y.error.drift)
        y = Bounded(y.value, total, Error(y.error.radius, ZERO, sigma, y.error.sources))
    return cast_sum(y, result)


@reference
def cumprod(
    x: Bounded,
    axis: int,
    exclusive: bool,
    reverse: bool,
    accumulate: DType | None,
    out: DType | None,
) -> Bounded:
    fold, so_far = partial(_scan, axis, exclusive, reverse), partial(_scan, axis, False, reverse)

    def find_extreme(side: np.ufunc, sizes: Array) -> Array:
        """A parallel scan may multiply out any run of neighbours first."""
        logs = fold(np.add, np.log(sizes.clip(F64.smallest_normal)))
        return np.asarray(np.exp(so_far(side, logs + side(so_far(side, -logs), 0))))

    total, result = choose_sum_dtypes(x.dtype, accumulate, out)
    steps = fold(np.add, np.ones(x.shape))
    y = _multiply_out(convert(x, total), fold, find_extreme, steps, choose_accumulator_dtype(total))
    return cast_sum(y, result)


def _scan(axis: int, exclusive: bool, reverse: bool, combine: np.ufunc, a: Array) -> Array:
    step = -1 if reverse else 1
    terms = np.moveaxis(a, axis, 0)[::step]
    if exclusive:
        terms = np.concatenate([np.full_like(terms[:1], combine.identity), terms[:-1]])
    return np.moveaxis(combine.accumulate(terms, 0, a.dtype)[::step], 0, axis)


@reference
def softmax(x: Bounded, axis: int, **_: str) -> Bounded:
    powers = exp(subtract_maximum(x, axis))
    y = divide(powers, reduce_sum(powers, (axis,), keepdims=True))
    return downcast(_limit_weight_error(y, x, axis), x.dtype)


def _limit_weight_error(y: Bounded, x: Bounded, axis: int) -> Bounded:
    """Limits a softmax's error: however uncertain the scores x are, no weight is above 1."""
    if y.error is None or x.error is None or not x.error.widest > 0.1:
        return y
    peak = x.value.max(axis, keepdims=True)
    least = np.exp(x.value - x.radius - peak).sum(axis, keepdims=True)
    highest = np.fmin(np.exp(x.value + x.radius - peak) / least, 1)
    limit = 1.01 * np.maximum(highest - y.value, y.value) + y.dtype.smallest_normal
    limit = np.where(np.isinf(x.radius).any(axis, keepdims=True), np.inf, limit)
    return Bounded(y.value, y.dtype, y.error.map(lambda part: np.fmin(part, limit)))


@reference
def log_softmax(x: Bounded, axis: int) -> Bounded:
    return downcast(subtract(*split_log_softmax(x, axis)), x.dtype)


def split_log_softmax(x: Bounded, axis: int) -> tuple[Bounded, Bounded]:
    """Gives the two terms that it is the difference of. The second is one for each line."""
    below = subtract_maximum(x, axis)
    total = reduce_sum(exp(below), (axis,), keepdims=True)
    return below, _log_of_total(total, below, (axis,))


def _log_of_total(total: Bounded, x: Bounded, axes: Axes) -> Bounded:
    """Of the sum of exp(x). It moves no further than x does, even if that sum may be near zero."""
    y = log(total)
    reach = x.radius.max(axes, keepdims=True, initial=0)
    if not (at_pole := np.isinf(y.radius) & np.isfinite(reach) & (reach > 0)).any():
        return y
    exact = log(reduce_sum(exp(Bounded(x.value, x.dtype)), axes, keepdims=True))
    capped = with_error(exact, make_error(reach + exact.radius))
    return move_elements(lambda a, b: np.where(at_pole, b, a), y, capped)


def subtract_maximum(x: Bounded, axis: int) -> Bounded:
    """Takes its maximum off x, with no error of its own, since a softmax cancels any shift."""
    peak = x.value.max(axis, keepdims=True, initial=-np.inf)
    return subtract(upcast(x), Bounded(peak, x.dtype.working))
