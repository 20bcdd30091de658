"""Reductions over axes."""

import math
import operator
from collections.abc import Sequence

from opspec_lowering import builder
from opspec_lowering.attributes import Ints
from opspec_lowering.builder import Tensor
from opspec_lowering.dtypes import DType
from opspec_lowering.errors import require
from opspec_lowering.ops.rules import (
    accumulation,
    axes_of,
    axis_of,
    keeping,
    require_float,
    require_number,
)
from opspec_lowering.registry import op


@op
def reduce_sum(
    x: Tensor,
    axes: Ints | None = None,
    keepdims: bool = False,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> Tensor:
    """The sum over the axes, or over all of them."""
    over = axes_of(axes, x.rank)
    total, result = accumulation(x.dtype, accumulate, out)
    y = builder.cast(builder.reduce(x, over, 0, operator.add, total), result)
    return keeping(y, x, over) if keepdims else y


@op
def reduce_mean(
    x: Tensor,
    axes: Ints | None = None,
    keepdims: bool = False,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> Tensor:
    """The mean over the axes, in the dtype of x. Integers truncate."""
    require_number(x)
    over = axes_of(axes, x.rank)
    total, _ = accumulation(x.dtype, accumulate, out)
    y = builder.cast(mean(x, over, total), out or x.dtype)
    return keeping(y, x, over) if keepdims else y


@op
def reduce_max(x: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    """The largest element; NaN if there is one, and the dtype's lowest value if there is none."""
    over = axes_of(axes, x.rank)
    y = builder.cast(extreme(x, over, largest=True), x.dtype)
    return keeping(y, x, over) if keepdims else y


@op
def reduce_min(x: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    """The smallest element; NaN if there is one, and the dtype's highest value if there is none."""
    over = axes_of(axes, x.rank)
    y = builder.cast(extreme(x, over, largest=False), x.dtype)
    return keeping(y, x, over) if keepdims else y


@op
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """exp(x) over its sum along the axis."""
    require_float(x)
    over, wide = [axis_of(axis, x.rank)], x.dtype.working
    peak = keeping(builder.cast(extreme(x, over, largest=True), wide), x, over)
    powers = builder.elementwise(lambda m, a: (a.to(wide) - m).apply("math.exp"), peak, x)
    total = keeping(builder.reduce(powers, over, 0, operator.add, wide), x, over)
    return builder.cast(builder.elementwise(operator.truediv, powers, total), x.dtype)


def mean(x: Tensor, axes: Sequence[int], total: DType) -> Tensor:
    """The mean in `total`'s working dtype, without the axes."""
    count = math.prod(x.shape[axis] for axis in axes)
    require(total.is_float or count > 0, f"an integer mean needs an element, got {x}")
    summed = builder.cast(builder.reduce(x, axes, 0, operator.add, total), total.working)
    return builder.elementwise(operator.truediv, summed, builder.extent(count, summed.dtype))


def extreme(x: Tensor, axes: Sequence[int], largest: bool) -> Tensor:
    """The maximum or minimum without the axes. fp8 comes back as f32."""
    dtype = x.dtype.working if x.dtype.bits == 8 else x.dtype
    low, high = (-math.inf, math.inf) if x.dtype.has_infinity else (x.dtype.lowest, x.dtype.highest)
    if largest:
        return builder.reduce(x, axes, low, builder.maximum, dtype)
    return builder.reduce(x, axes, high, builder.minimum, dtype)
