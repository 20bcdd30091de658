"""Reductions over axes."""

import math

import numpy as np

from opspec.reference.bounded import Bounded, constant, narrowed, widened
from opspec.reference.ops.arithmetic import divide, subtract
from opspec.reference.ops.conversion import convert
from opspec.reference.ops.functions import exp
from opspec.reference.propagation import selected
from opspec.reference.registry import reference
from opspec.reference.sums import accumulation, finished, summed
from opspec_lowering.dtypes import I64, DType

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
    total, _ = accumulation(x.dtype, accumulate, out)
    y = widened(reduce_sum(x, axes, keepdims, total, total))
    elements = convert(constant(count(x, axes), I64), y.dtype)
    return finished(divide(y, elements), out or x.dtype)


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
def softmax(x: Bounded, axis: int) -> Bounded:
    powers = exp(shifted(x, axis))
    return narrowed(divide(powers, reduce_sum(powers, (axis,), keepdims=True)), x.dtype)


def shifted(x: Bounded, axis: int) -> Bounded:
    """x less its maximum. Whichever maximum the device finds, softmax cancels it."""
    peak = x.value.max(axis, keepdims=True, initial=-np.inf)
    return subtract(widened(x), Bounded(peak, x.dtype.working))
