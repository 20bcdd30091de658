"""Normalisations."""

import math

import numpy as np

from opspec.reference.bounded import (
    ZERO,
    Bounded,
    Error,
    constant,
    finite_size,
    narrowed,
    plus,
    widened,
    within,
)
from opspec.reference.ops.arithmetic import add, divide, multiply, pow_, subtract
from opspec.reference.ops.conversion import convert
from opspec.reference.ops.functions import sqrt
from opspec.reference.ops.reductions import Axes, count, mean_of, reduce_mean, reduce_sum, root
from opspec.reference.orders import patterned_share
from opspec.reference.precision import SIGMAS, precision, rules, step_roundoff
from opspec.reference.propagation import moved
from opspec.reference.registry import reference
from opspec.reference.sums import summed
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
    wide = widened(from_layout(x, layout))
    centre, spread = (convert(_per_channel(each, x), wide.dtype) for each in (mean, variance))
    y = divide(_centred(wide, centre), sqrt(add(spread, constant(epsilon, wide.dtype))))
    return to_layout(_affine_per_channel(y, x, scale, bias), layout)


@reference
def layer_norm(
    x: Bounded, scale: Bounded | None, bias: Bounded | None, axis: int, epsilon: float
) -> Bounded:
    return _affine(_standardised(widened(x), axis, epsilon), x, scale, bias)


@reference
def rms_norm(x: Bounded, scale: Bounded | None, axis: int, epsilon: float) -> Bounded:
    wide = widened(x)
    y = divide(wide, _deviation(_mean_square(wide, tuple(range(x.rank))[axis:]), epsilon))
    if scale:  # Llama's rounds before the weight
        y = widened(narrowed(y, x.dtype))
    return _affine(y, x, scale, None)


@reference
def instance_norm(
    x: Bounded, scale: Bounded | None, bias: Bounded | None, epsilon: float, layout: str | None
) -> Bounded:
    y = _standardised(widened(from_layout(x, layout)), 2, epsilon)
    return to_layout(_affine_per_channel(y, x, scale, bias), layout)


@reference
def group_norm(
    x: Bounded,
    scale: Bounded | None,
    bias: Bounded | None,
    groups: int,
    epsilon: float,
    layout: str | None,
) -> Bounded:
    wide = widened(from_layout(x, layout))
    samples, channels, *image = wide.shape
    grouped = moved(lambda a: a.reshape(samples, groups, channels // groups, *image), wide)
    y = moved(lambda a: a.reshape(wide.shape), _standardised(grouped, 2, epsilon))
    return to_layout(_affine_per_channel(y, x, scale, bias), layout)


@reference
def lrn(
    x: Bounded, size: int, alpha: float, beta: float, bias: float, layout: str | None
) -> Bounded:
    wide = widened(from_layout(x, layout))

    def around(a: Array) -> Array:
        sums = np.empty_like(a)
        for c in range(a.shape[1]):
            sums[:, c] = a[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1].sum(1)
        return sums

    total = summed(around, _square(wide), size, wide.dtype, overlapping=True)
    share = divide(multiply(total, constant(alpha, wide.dtype)), constant(size, wide.dtype))
    divisor = pow_(add(share, constant(bias, wide.dtype)), constant(beta, wide.dtype))
    return to_layout(narrowed(divide(wide, divisor), x.dtype), layout)


def _square(x: Bounded) -> Bounded:
    return multiply(x, x)


def _centred(x: Bounded, mean: Bounded) -> Bounded:
    return plus(subtract(x, mean), within(bound_folded_mean(x, mean, step_roundoff(x.dtype))))


def bound_folded_mean(x: Bounded, mean: Bounded, unit_roundoff: float) -> Array:
    """What x - mean loses if a kernel folds the mean into a bias, and so rounds the two apart."""
    return finite_size((np.abs(x.value) + 3 * np.abs(mean.value)) * unit_roundoff)


def _standardised(x: Bounded, first: int, epsilon: float) -> Bounded:
    axes = tuple(range(x.rank))[first:]
    mean = _mean(x, axes)
    return divide(_centred(x, mean), _deviation(_variance(x, mean, axes), epsilon))


def _mean(x: Bounded, axes: tuple[int, ...]) -> Bounded:
    """From a sum, or kept as a running mean, which rounds even where the sum is exact."""
    total = reduce_sum(x, axes, keepdims=True)
    mean = mean_of(total, count(x, axes))
    if rules().values_only or not x.value.size:
        return mean
    mean = plus(mean, bound_running_mean(x, axes))
    if total.error:
        return mean
    unit = precision(x.dtype).unit_roundoff
    return plus(mean, within(finite_size(mean.value) * (count(x, axes) / 4 * unit)))


def bound_running_mean(x: Bounded, axes: Axes) -> Error:
    """The noise of a mean that is updated with each element, as in Welford's method."""
    size = finite_size(np.sqrt(np.mean(np.square(x.value), axes, keepdims=True)))
    sigma = size * (precision(x.dtype.working).unit_roundoff / 2)
    return Error(SIGMAS * sigma, sigma, ZERO)


def _variance(x: Bounded, mean: Bounded, axes: tuple[int, ...]) -> Bounded:
    """Deviations sum to nothing, so an error of their mean adds only its square.

    Welford's method takes each from another mean. Their errors cancel as far as the data has no
    trend.
    """
    if not mean.error or not x.value.size:
        return _mean_square(subtract(x, mean), axes)
    share = min(patterned_share(x.value - mean.value) + 3 / math.sqrt(count(x, axes)), 1)
    parts = (part * share for part in (mean.error.radius, mean.error.scatter, mean.error.drift))
    radius, scatter, drift = parts
    steadier = Bounded(mean.value, mean.dtype, Error(radius, scatter, drift, mean.error.sources))
    return plus(_mean_square(subtract(x, steadier), axes), within(np.square(mean.radius * 1.0)))


def _mean_square(x: Bounded, axes: tuple[int, ...]) -> Bounded:
    return reduce_mean(_square(x), axes, keepdims=True)


def _deviation(variance: Bounded, epsilon: float) -> Bounded:
    return root(add(variance, constant(epsilon, variance.dtype)))


def _per_channel(values: Bounded, x: Bounded) -> Bounded:
    return moved(lambda a: a.reshape(a.size, *[1] * (x.rank - 2)), values)


def _affine(y: Bounded, x: Bounded, scale: Bounded | None, bias: Bounded | None) -> Bounded:
    """y * scale + bias, in the dtype of x."""
    if scale:
        y = multiply(y, convert(scale, y.dtype))
    if bias:
        shift = convert(bias, y.dtype)
        y = plus(add(y, shift), within(finite_size(shift.value) * step_roundoff(y.dtype)))
    return narrowed(y, x.dtype)


def _affine_per_channel(
    y: Bounded, x: Bounded, scale: Bounded | None, bias: Bounded | None
) -> Bounded:
    return _affine(y, x, scale and _per_channel(scale, x), bias and _per_channel(bias, x))
