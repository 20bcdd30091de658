"""Reductions over axes, running sums and softmax."""

import math
import operator
from collections.abc import Callable, Sequence

from opspec_lowering.graph.attributes import Ints, Lowering
from opspec_lowering.graph.dtypes import BOOL, I32, DType
from opspec_lowering.graph.errors import require
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Reader, Scalar, Tensor, native, select
from opspec_lowering.linalg.ops.rules import (
    accumulation,
    axes_of,
    axis_of,
    require_float,
    require_number,
)
from opspec_lowering.linalg.registry import op


@op
def reduce_sum(
    x: Tensor,
    axes: Ints | None = None,
    keepdims: bool = False,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> Tensor:
    """The sum over the axes: over all if they are left out, and over none for `[]`."""
    total, result = accumulation(x.dtype, accumulate, out)
    return builder.cast(summed(x, axes_of(axes, x.rank), total, keepdims), result)


@op
def reduce_mean(
    x: Tensor,
    axes: Ints | None = None,
    keepdims: bool = False,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> Tensor:
    """The mean over the axes, in the dtype of x. Integers add up in 32 bits or more, and
    truncate."""
    require_number(x)
    total, _ = accumulation(_for_counting(x.dtype), accumulate, out)
    return builder.cast(mean(x, axes_of(axes, x.rank), total, keepdims), out or x.dtype)


@op
def reduce_prod(
    x: Tensor,
    axes: Ints | None = None,
    keepdims: bool = False,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> Tensor:
    """The product over the axes; 1 if there is no element."""
    total, result = accumulation(x.dtype, accumulate, out)
    y = builder.reduce(x, axes_of(axes, x.rank), 1, operator.mul, total, keepdims)
    return builder.cast(y, result)


@op
def reduce_max(x: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    """The largest element; NaN if there is one, and the dtype's lowest value if there is none."""
    return builder.cast(_extreme(x, axes_of(axes, x.rank), keepdims, largest=True), x.dtype)


@op
def reduce_min(x: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    """The smallest element; NaN if there is one, and the dtype's highest value if there is none."""
    return builder.cast(_extreme(x, axes_of(axes, x.rank), keepdims, largest=False), x.dtype)


@op
def reduce_any(x: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    """Whether any element is not zero, as a bool."""
    return builder.reduce(x, axes_of(axes, x.rank), 0, operator.or_, BOOL, keepdims)


@op
def reduce_all(x: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    """Whether no element is zero, as a bool."""
    return builder.reduce(x, axes_of(axes, x.rank), 1, operator.and_, BOOL, keepdims)


@op
def reduce_l1(
    x: Tensor,
    axes: Ints | None = None,
    keepdims: bool = False,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> Tensor:
    """The sum of the magnitudes."""
    require_number(x)
    total, result = accumulation(x.dtype, accumulate, out)
    return builder.cast(_sum_of(abs, x, axes, total, keepdims), result)


@op
def reduce_sum_square(
    x: Tensor,
    axes: Ints | None = None,
    keepdims: bool = False,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> Tensor:
    """The sum of the squares."""
    require_number(x)
    total, result = accumulation(x.dtype, accumulate, out)
    return builder.cast(_sum_of(lambda a: a * a, x, axes, total, keepdims), result)


@op
def reduce_l2(x: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    """The square root of the sum of the squares."""
    require_float(x)
    squares = _sum_of(lambda a: a * a, x, axes, x.dtype.working, keepdims)
    return builder.cast(builder.elementwise(lambda a: a.apply("math.sqrt"), squares), x.dtype)


@op
def reduce_log_sum(x: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    """The logarithm of the sum."""
    require_float(x)
    total = summed(x, axes_of(axes, x.rank), x.dtype.working, keepdims)
    return builder.cast(builder.elementwise(lambda a: a.apply("math.log"), total), x.dtype)


@op
def reduce_log_sum_exp(x: Tensor, axes: Ints | None = None, keepdims: bool = False) -> Tensor:
    """The logarithm of the sum of exp(x). It does not overflow where exp(x) would."""
    require_float(x)
    over = axes_of(axes, x.rank)
    peak = builder.elementwise(lambda m: select(abs(m) < math.inf, m, 0), _peak(x, over))
    total = summed(_powers(x, peak), over, peak.dtype, keepdims=True)
    y = builder.elementwise(lambda s, m: s.apply("math.log") + m, total, peak)
    kept = [n for axis, n in enumerate(y.shape) if keepdims or axis not in over]
    return builder.reshape(builder.cast(y, x.dtype), kept)


@op
def cumsum(
    x: Tensor,
    axis: int,
    exclusive: bool = False,
    reverse: bool = False,
    accumulate: DType | None = None,
    out: DType | None = None,
    lowering: Lowering = "default",
) -> Tensor:
    """The running sum along the axis. `exclusive` leaves out each element's own value, and
    `reverse` runs from the end."""
    along = axis_of(axis, x.rank)
    total, result = accumulation(x.dtype, accumulate, out)

    def from_end(at: list[Scalar], source: Reader) -> Scalar:
        return source[[*at[:along], source.shape[along] - 1 - at[along], *at[along + 1 :]]]

    def directed(y: Tensor) -> Tensor:
        return builder.generate(y.type, from_end, y) if reverse else y

    sums = native.scan(directed(builder.cast(x, total)), along, inclusive=not exclusive)
    return builder.cast(directed(sums), result)


@op
def softmax(x: Tensor, axis: int = -1, lowering: Lowering = "default") -> Tensor:
    """exp(x) over its sum along the axis."""
    require_float(x)
    over = [axis_of(axis, x.rank)]
    if lowering == "native":
        return builder.cast(native.softmax(builder.cast(x, x.dtype.working), over[0]), x.dtype)
    powers = _powers(x, _peak(x, over))
    total = summed(powers, over, powers.dtype, keepdims=True)
    return builder.cast(builder.elementwise(operator.truediv, powers, total), x.dtype)


@op
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of softmax. It stays finite where softmax underflows."""
    require_float(x)
    over = [axis_of(axis, x.rank)]
    peak = _peak(x, over)
    total = summed(_powers(x, peak), over, peak.dtype, keepdims=True)
    y = builder.elementwise(lambda m, a, s: a.to(m.dtype) - m - s.apply("math.log"), peak, x, total)
    return builder.cast(y, x.dtype)


def masked_softmax(x: Tensor) -> Tensor:
    """Softmax along the last axis, with zeros for a row that is all -inf."""
    over = [x.rank - 1]
    peak = builder.elementwise(lambda m: builder.maximum(m, m.dtype.lowest), _peak(x, over))
    powers = _powers(x, peak)
    total = summed(powers, over, powers.dtype, keepdims=True)
    return builder.elementwise(lambda p, s: p / select(s.equals(0), 1, s), powers, total)


def summed(x: Tensor, axes: Sequence[int], total: DType, keepdims: bool) -> Tensor:
    return builder.reduce(x, axes, 0, operator.add, total, keepdims)


def mean(x: Tensor, axes: Sequence[int], total: DType, keepdims: bool) -> Tensor:
    """The mean, added up in `total` and divided in 32 bits or more."""
    count = math.prod(x.shape[axis] for axis in axes)
    require(total.is_float or count > 0, f"an integer mean needs an element, got {x}")
    sums = builder.cast(summed(x, axes, total, keepdims), _for_counting(total).working)
    return builder.elementwise(operator.truediv, sums, builder.extent(count, sums.dtype))


def _for_counting(dtype: DType) -> DType:
    return I32 if dtype.is_integer and dtype.bits < 32 else dtype


def _sum_of(
    term: Callable[[Scalar], Scalar], x: Tensor, axes: Ints | None, total: DType, keepdims: bool
) -> Tensor:
    terms = builder.elementwise(term, builder.cast(x, total))
    return summed(terms, axes_of(axes, x.rank), total, keepdims)


def _extreme(x: Tensor, axes: Sequence[int], keepdims: bool, largest: bool) -> Tensor:
    """The maximum or minimum. fp8 comes back as f32."""
    dtype = x.dtype.working if x.dtype.bits == 8 else x.dtype
    low, high = (-math.inf, math.inf) if x.dtype.has_infinity else (x.dtype.lowest, x.dtype.highest)
    if largest:
        return builder.reduce(x, axes, low, builder.maximum, dtype, keepdims)
    return builder.reduce(x, axes, high, builder.minimum, dtype, keepdims)


def _peak(x: Tensor, axes: Sequence[int]) -> Tensor:
    return builder.reduce(x, axes, -math.inf, builder.maximum, x.dtype.working, keepdims=True)


def _powers(x: Tensor, peak: Tensor) -> Tensor:
    return builder.elementwise(lambda m, a: (a.to(m.dtype) - m).apply("math.exp"), peak, x)
