"""Normalisations."""

import math

import numpy as np

from opspec.reference.accumulation import is_whole
from opspec.reference.bounded import (
    F32_ROOM,
    ZERO,
    Bounded,
    Error,
    abs_or_zero,
    downcast,
    make_constant,
    measure_sizes,
    upcast,
    with_error,
    with_radius,
)
from opspec.reference.ops.arithmetic import add, divide, multiply, pow_, square, subtract
from opspec.reference.ops.conversion import convert
from opspec.reference.ops.functions import sqrt
from opspec.reference.ops.reductions import (
    Axes,
    count_elements,
    divide_by_count,
    reduce_mean,
    reduce_sum,
    sqrt_nonnegative,
)
from opspec.reference.orders import measure_pattern_share
from opspec.reference.precision import SIGMAS, get_context, get_precision, get_step_roundoff
from opspec.reference.propagation import move_elements
from opspec.reference.registry import reference
from opspec.reference.sums import compute_sum
from opspec.reference.windows import from_layout, to_layout
from opspec_lowering.graph import Array


@reference
def batch_norm(
    x: Bounded,
    scale: Bounded,
    bias: Bounded,
    mean: Bounded,
    variance: Bounded,
    epsilon: float,
    layout: str | None,
) -> Bounded:
    wide = upcast(from_layout(x, layout))
    centre, spread = (
        convert(_align_with_channels(each, x), wide.dtype) for each in (mean, variance)
    )
    y = divide(_subtract_mean(wide, centre), sqrt(add(spread, make_constant(epsilon, wide.dtype))))
    return to_layout(_apply_channel_affine(y, x, scale, bias), layout)


@reference
def layer_norm(
    x: Bounded, scale: Bounded | None, bias: Bounded | None, axis: int, epsilon: float
) -> Bounded:
    return _apply_affine(_standardise(upcast(x), axis, epsilon), x, scale, bias)


@reference
def rms_norm(x: Bounded, scale: Bounded | None, axis: int, epsilon: float) -> Bounded:
    wide = upcast(x)
    y = divide(
        wide, _compute_deviation(_compute_mean_square(wide, tuple(range(x.rank))[axis:]), epsilon)
    )
    if scale:  # Llama's rounds before the weight
        y = upcast(downcast(y, x.dtype))
    return _apply_affine(y, x, scale, None)


@reference
def instance_norm(
    x: Bounded, scale: Bounded | None, bias: Bounded | None, epsilon: float, layout: str | None
) -> Bounded:
    y = _standardise(upcast(from_layout(x, layout)), 2, epsilon)
    return to_layout(_apply_channel_affine(y, x, scale, bias), layout)


@reference
def group_norm(
    x: Bounded,
    scale: Bounded | None,
    bias: Bounded | None,
    groups: int,
    epsilon: float,
    layout: str | None,
) -> Bounded:
    wide = upcast(from_layout(x, layout))
    samples, channels, *image = wide.shape
    grouped = move_elements(lambda a: a.reshape(samples, groups, channels // groups, *image), wide)
    y = move_elements(lambda a: a.reshape(wide.shape), _standardise(grouped, 2, epsilon))
    return to_layout(_apply_channel_affine(y, x, scale, bias), layout)


@reference
def lrn(
    x: Bounded, size: int, alpha: float, beta: float, bias: float, layout: str | None
) -> Bounded:
    wide = upcast(from_layout(x, layout))

    def around(a: Array) -> Array:
        sums = np.empty_like(a)
        for c in range(a.shape[1]):
            sums[:, c] = a[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1].sum(1)
        return sums

    total = compute_sum(around, square(wide), size, wide.dtype, overlapping=True)
    share = divide(
        multiply(total, make_constant(alpha, wide.dtype)), make_constant(size, wide.dtype)
    )
    divisor = pow_(add(share, make_constant(bias, wide.dtype)), make_constant(beta, wide.dtype))
    return to_layout(downcast(divide(wide, divisor), x.dtype), layout)


def _subtract_mean(x: Bounded, mean: Bounded) -> Bounded:
    if get_context().values_only:
        return subtract(x, mean)
    return with_radius(subtract(x, mean), bound_folded_mean(x, mean, get_step_roundoff(x.dtype)))


def bound_folded_mean(x: Bounded, mean: Bounded, unit_roundoff: float) -> Array:
    """Bounds what x - mean loses if a kernel folds the mean into a bias and rounds each."""
    sizes = measure_sizes(x) if np.all(np.abs(mean.value) < F32_ROOM) else np.abs(x.value)
    return abs_or_zero(np.add(sizes, 3 * np.abs(mean.value), dtype=sizes.dtype) * unit_roundoff)


def _standardise(x: Bounded, first: int, epsilon: float) -> Bounded:
    axes = tuple(range(x.rank))[first:]
    mean = _compute_mean(x, axes)
    return divide(
        _subtract_mean(x, mean), _compute_deviation(_compute_variance(x, mean, axes), epsilon)
    )


def _compute_mean(x: Bounded, axes: tuple[int, ...]) -> Bounded:
    mean = divide_by_count(reduce_sum(x, axes, keepdims=True), count_elements(x, axes))
    return with_running_mean_error(mean, x, axes)


def with_running_mean_error(mean: Bounded, x: Bounded, axes: Axes) -> Bounded:
    """Lets the mean of x be updated with each element, which rounds even where a sum is exact."""
    if get_context().values_only or not x.size:
        return mean
    noise = bound_running_mean(x, axes)
    mean = with_error(mean, noise.map(lambda part: np.resize(part, mean.shape)))
    if x.error or not is_whole(x) or reduce_sum(upcast(x), axes, keepdims=True).error:
        return mean  # the roundings of its sum are as large
    unit = get_precision(x.dtype.working).unit_roundoff
    return with_radius(mean, abs_or_zero(mean.value) * (count_elements(x, axes) / 4 * unit))


def bound_running_mean(x: Bounded, axes: Axes) -> Error:
    """Bounds the noise of a mean that is updated with each element, as in Welford's method."""
    size = abs_or_zero(np.sqrt(np.mean(np.square(x.value), axes, keepdims=True)))
    sigma = size * (get_precision(x.dtype.working).unit_roundoff / 2)
    return Error(SIGMAS * sigma, sigma, ZERO)


def _compute_variance(x: Bounded, mean: Bounded, axes: tuple[int, ...]) -> Bounded:
    """Computes a norm's variance, in two passes or by Welford's method.

    Deviations sum to nothing, so an error of their mean adds only its square. Welford's method
    takes each from another mean. Their errors cancel as far as the data has no trend.
    """
    if not mean.error or not x.value.size:
        return _compute_mean_square(subtract(x, mean), axes)
    share = min(
        measure_pattern_share(x.value - mean.value) + 3 / math.sqrt(count_elements(x, axes)), 1
    )
    steadier = Bounded(mean.value, mean.dtype, mean.error.map(lambda part: part * share))
    return with_radius(
        _compute_mean_square(subtract(x, steadier), axes), np.square(mean.radius * 1.0)
    )


def _compute_mean_square(x: Bounded, axes: tuple[int, ...]) -> Bounded:
    return reduce_mean(square(x), axes, keepdims=True)


def _compute_deviation(variance: Bounded, epsilon: float) -> Bounded:
    return sqrt_nonnegative(add(variance, make_constant(epsilon, variance.dtype)))


def _align_with_channels(values: Bounded, x: Bounded) -> Bounded:
    return move_elements(lambda a: a.reshape(a.size, *[1] * (x.rank - 2)), values)


def _apply_affine(y: Bounded, x: Bounded, scale: Bounded | None, bias: Bounded | None) -> Bounded:
    """Computes y * scale + bias, in the dtype of x."""
    if scale:
        y = multiply(y, convert(scale, y.dtype))
    if bias:
        shift = convert(bias, y.dtype)
        y = with_radius(add(y, shift), abs_or_zero(shift.value) * get_step_roundoff(y.dtype))
    return downcast(y, x.dtype)


def _apply_channel_affine(
    y: Bounded, x: Bounded, scale: Bounded | None, bias: Bounded | None
) -> Bounded:
    return _apply_affine(
        y, x, scale and _align_with_channels(scale, x), bias and _align_with_channels(bias, x)
    )
