"""Reductions over axes, running sums and softmax."""

import math

import numpy as np

from opspec.reference.bounded import (
    UNIFORM,
    ZERO,
    Bounded,
    Error,
    clipped,
    constant,
    flushable,
    narrowed,
    plus,
    unsure,
    widened,
    within,
)
from opspec.reference.ops.arithmetic import abs_, add, divide, subtract
from opspec.reference.ops.conversion import convert
from opspec.reference.ops.functions import exp, log
from opspec.reference.ops.logic import logical_not, nonzero, truth
from opspec.reference.precision import precision
from opspec.reference.propagation import moved, selected, square_root
from opspec.reference.registry import reference
from opspec.reference.sums import accumulation, contracted, finished, summed
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import I32, I64, DType

Axes = tuple[int, ...] | None


def count(x: Bounded, axes: Axes) -> int:
    return math.prod(x.shape if axes is None else [x.shape[axis] for axis in axes])


@reference
def reduce_sum(
    x: Bounded,
    axes: Axes,
    keepdims: bool,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> Bounded:
    total, result = accumulation(x.dtype, accumulate, out)
    y = summed(lambda a: a.sum(axes, a.dtype, keepdims=keepdims), x, count(x, axes), total)
    return finished(y, result)


@reference
def reduce_mean(
    x: Bounded,
    axes: Axes,
    keepdims: bool,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> Bounded:
    total = accumulate or (I32 if x.dtype.is_integer and x.dtype.bits < 32 else x.dtype.working)
    y = widened(reduce_sum(x, axes, keepdims, total, total))
    if y.dtype.bits < 32:
        y = convert(y, I32)
    return finished(mean_of(y, count(x, axes)), out or x.dtype)


def mean_of(total: Bounded, elements: int) -> Bounded:
    return divide(total, convert(constant(elements, I64), total.dtype))


@reference
def reduce_prod(
    x: Bounded, axes: Axes, keepdims: bool, accumulate: DType | None, out: DType | None
) -> Bounded:
    total, result = accumulation(x.dtype, accumulate, out)
    x = flushable(convert(x, total))

    def product(a: Array) -> Array:
        return np.asarray(a.prod(axes, a.dtype, keepdims=keepdims))

    y = Bounded(product(x.value), total)
    if not total.is_float:
        return finished(unsure(y, np.asarray(x.radius.any(axes, keepdims=keepdims))), result)
    row, steps = precision(total), count(x, axes)
    finite = np.isfinite(x.value)
    sizes = np.where(finite, np.abs(x.value), 1)
    reach = sizes + x.radius
    # In some order of the factors, all the large ones come first, and in another all the small.
    most = product(np.maximum(reach, 1)) * (1 + row.unit_roundoff) ** steps
    least = product(np.where(reach > 0, np.minimum(sizes - x.radius, 1).clip(0), 1))
    underflows = least < 2 * row.smallest_normal
    if x.error:
        growth = np.expm1(np.log1p(x.radius / sizes).sum(axes, keepdims=keepdims))
        y = plus(y, within(np.where(y.value == 0, product(reach), product(sizes) * growth)))
    unit = np.where(np.isfinite(y.value), product(reach), 0) * row.unit_roundoff
    # Equal factors round alike, so the errors may all have one sign.
    y = plus(y, clipped(Error(unit * steps, ZERO, unit * steps * UNIFORM / 2)))
    y = plus(y, within(np.where(underflows, 2 * row.smallest_normal * most, 0)))
    known = (most <= total.highest) & (np.isfinite(y.value) | ~underflows)
    settled = Bounded(y.value, total, within(np.where(np.isfinite(y.value), y.radius, 0)))
    return finished(unsure(settled, ~known), result)


@reference
def reduce_max(x: Bounded, axes: Axes, keepdims: bool) -> Bounded:
    return selected(lambda a, start: a.max(axes, keepdims=keepdims, initial=start), x)


@reference
def reduce_min(x: Bounded, axes: Axes, keepdims: bool) -> Bounded:
    return mirrored(reduce_max(mirrored(x), axes, keepdims))


def mirrored(x: Bounded) -> Bounded:
    """Reverses the order of a dtype's values, so that a maximum finds the minimum."""
    return Bounded(-x.value if x.dtype.is_float else np.invert(x.value), x.dtype, x.error)


@reference
def reduce_any(x: Bounded, axes: Axes, keepdims: bool) -> Bounded:
    held = nonzero(x)
    value, doubtful, certain = (
        np.asarray(each.any(axes, keepdims=keepdims))
        for each in (held.value, held.radius > 0, held.value & (held.radius == 0))
    )
    return truth(value, doubtful & ~certain)


@reference
def reduce_all(x: Bounded, axes: Axes, keepdims: bool) -> Bounded:
    return logical_not(reduce_any(logical_not(x), axes, keepdims))


@reference
def reduce_l1(
    x: Bounded, axes: Axes, keepdims: bool, accumulate: DType | None, out: DType | None
) -> Bounded:
    total, result = accumulation(x.dtype, accumulate, out)
    return reduce_sum(abs_(convert(x, total)), axes, keepdims, total, result)


@reference
def reduce_sum_square(
    x: Bounded,
    axes: Axes,
    keepdims: bool,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> Bounded:
    total, result = accumulation(x.dtype, accumulate, out)
    y = contracted(lambda a, b: (a * b).sum(axes, keepdims=keepdims), x, x, count(x, axes), total)
    return finished(y, result)


@reference
def reduce_l2(x: Bounded, axes: Axes, keepdims: bool) -> Bounded:
    return narrowed(root(reduce_sum_square(widened(x), axes, keepdims)), x.dtype)


def root(x: Bounded) -> Bounded:
    """The square root of what no device makes negative, however wide its interval."""
    return square_root(lambda a: np.sqrt(np.maximum(a, 0)), x)


@reference
def reduce_log_sum(x: Bounded, axes: Axes, keepdims: bool) -> Bounded:
    return narrowed(log(reduce_sum(widened(x), axes, keepdims)), x.dtype)


@reference
def reduce_log_sum_exp(x: Bounded, axes: Axes, keepdims: bool) -> Bounded:
    top = x.value.max(axes, keepdims=True, initial=-np.inf)
    peak = Bounded(np.where(np.isfinite(top), top, 0), x.dtype.working)
    total = reduce_sum(exp(subtract(widened(x), peak)), axes, keepdims=True)
    # With no finite term the sum is exactly 0, though each exp has a tolerance.
    empty = (top == -np.inf) & ~np.isinf(x.radius).any(axes, keepdims=True)
    total = moved(lambda a, b: np.where(empty, b, a), total, constant(0, peak.dtype))
    y = narrowed(add(log(total), peak), x.dtype)
    return y if keepdims else moved(lambda a: a.squeeze(axes), y)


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
    def running(a: Array) -> Array:
        step = -1 if reverse else 1
        terms = np.moveaxis(a, axis, 0)[::step]
        if exclusive:
            terms = np.concatenate([np.zeros_like(terms[:1]), terms[:-1]])
        return np.moveaxis(terms.cumsum(0, a.dtype)[::step], 0, axis)

    total, result = accumulation(x.dtype, accumulate, out)
    y = summed(running, x, x.shape[axis], total, overlapping=True)
    if y.error:  # each sum inherits the roundings of those before it
        sigma = np.hypot(y.error.scatter, y.error.drift)
        y = Bounded(y.value, total, Error(y.error.radius, ZERO, sigma, y.error.sources))
    return finished(y, result)


@reference
def softmax(x: Bounded, axis: int, **_: str) -> Bounded:
    powers = exp(shifted(x, axis))
    y = divide(powers, reduce_sum(powers, (axis,), keepdims=True))
    return narrowed(_at_most_one(y, x, axis), x.dtype)


def _at_most_one(y: Bounded, x: Bounded, axis: int) -> Bounded:
    """However uncertain its scores are, a softmax's divisor is not 0, and no weight is above 1."""
    if y.error is None or x.error is None or not x.error.radius.max(initial=0) > 0.1:
        return y
    peak = x.value.max(axis, keepdims=True)
    least = np.exp(x.value - x.radius - peak).sum(axis, keepdims=True)
    highest = np.fmin(np.exp(x.value + x.radius - peak) / least, 1)
    limit = 1.01 * np.maximum(highest - y.value, y.value) + y.dtype.smallest_normal
    limit = np.where(np.isinf(x.radius).any(axis, keepdims=True), np.inf, limit)
    radius, scatter, drift = (
        np.fmin(part, limit) for part in (y.error.radius, y.error.scatter, y.error.drift)
    )
    return Bounded(y.value, y.dtype, Error(radius, scatter, drift, y.error.sources))


@reference
def log_softmax(x: Bounded, axis: int) -> Bounded:
    below = shifted(x, axis)
    return narrowed(subtract(below, log(reduce_sum(exp(below), (axis,), keepdims=True))), x.dtype)


def shifted(x: Bounded, axis: int) -> Bounded:
    """x less its maximum. Whichever maximum the device finds, softmax cancels it."""
    peak = x.value.max(axis, keepdims=True, initial=-np.inf)
    return subtract(widened(x), Bounded(peak, x.dtype.working))
