"""Normalisations."""

import numpy as np

from opspec.reference.bounded import Bounded, constant, finite_size, narrowed, plus, widened, within
from opspec.reference.ops.arithmetic import add, divide, multiply, pow_, subtract
from opspec.reference.ops.conversion import convert
from opspec.reference.ops.functions import sqrt
from opspec.reference.ops.reductions import reduce_mean, root
from opspec.reference.precision import precision, step_roundoff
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
    y = _over_rms(widened(x), axis, epsilon)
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


def _centred(x: Bounded, mean: Bounded, spread: Array | float = 0.0) -> Bounded:
    """x - mean. A kernel may fold the mean into the bias, and so round x and the mean apart."""
    apart = (np.abs(x.value) + 3 * np.abs(mean.value)) * step_roundoff(x.dtype)
    slack = finite_size(apart + spread * precision(x.dtype).unit_roundoff)
    return plus(subtract(x, mean), within(slack))


def _standardised(x: Bounded, first: int, epsilon: float) -> Bounded:
    """The mean's error is carried into the variance too, which covers Welford's method."""
    axes = tuple(range(x.rank))[first:]
    # A running mean rounds even where the plain sum is exact.
    spread = 4 * np.abs(x.value).max(axes, keepdims=True, initial=0)
    return _over_rms(_centred(x, reduce_mean(x, axes, keepdims=True), spread), first, epsilon)


def _over_rms(x: Bounded, first: int, epsilon: float) -> Bounded:
    squares = reduce_mean(_square(x), tuple(range(x.rank))[first:], keepdims=True)
    return divide(x, root(add(squares, constant(epsilon, x.dtype))))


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
