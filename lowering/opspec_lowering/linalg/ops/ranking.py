"""Where the largest and smallest elements are, and all of them in order."""

import math
import operator
from typing import Any

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import Lowering
from opspec_lowering.graph.dtypes import I32, I64, DType
from opspec_lowering.graph.errors import require
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Scalar, Tensor, native, select
from opspec_lowering.linalg.ops.rules import axis_of, require_number
from opspec_lowering.linalg.ops.shapes import flipped
from opspec_lowering.linalg.registry import op


@op
def argmax(
    x: Tensor,
    axis: int | None = None,
    keepdims: bool = False,
    select_last_index: bool = False,
    lowering: Lowering = "default",
) -> Tensor:
    """The i64 index of the first largest element along the axis, or in the flattened tensor if
    there is no axis. NaN counts as the largest."""
    return _position(x, axis, keepdims, select_last_index, lowering, largest=True)


@op
def argmin(
    x: Tensor,
    axis: int | None = None,
    keepdims: bool = False,
    select_last_index: bool = False,
    lowering: Lowering = "default",
) -> Tensor:
    """The i64 index of the first smallest element along the axis, or in the flattened tensor if
    there is no axis. NaN counts as the smallest."""
    return _position(x, axis, keepdims, select_last_index, lowering, largest=False)


@op
def hardmax(x: Tensor, axis: int = -1) -> Tensor:
    """1 at the first largest element along the axis, and 0 elsewhere."""
    require_number(x)
    along = axis_of(axis, x.rank)
    if x.type.size == 0:
        return x
    places = builder.generate(TensorType(I64, x.shape), lambda at: at[along].to(I64))
    winner = argmax(x, along, keepdims=True)
    return builder.elementwise(lambda i, j: i.equals(j).to(x.dtype), places, winner, dtype=x.dtype)


@op
def top_k(
    x: Tensor, k: int, axis: int = -1, largest: bool = True, lowering: Lowering = "default"
) -> list[Tensor]:
    """Two results: the k largest (or smallest) elements along the axis, in order, and their i64
    indices. NaN is larger than any number. Ties go to the lower index; with `lowering=native`
    to any, since IREE's op promises no order."""
    require_number(x)
    along = axis_of(axis, x.rank)
    require(0 <= k <= x.shape[along], f"k must be 0 to {x.shape[along]} for {x}, got {k}")
    wide = builder.cast(x, _compared_in(x.dtype))
    if x.dtype.is_float:
        last = -math.inf if largest else math.nan
    else:
        last = x.dtype.lowest if largest else x.dtype.highest
    values, indices = native.leading(wide, k, along, last, _order(largest), lowering == "native")
    return [builder.cast(values, x.dtype), builder.cast(indices, I64)]


@op
def sort(x: Tensor, axis: int = -1, descending: bool = False) -> Tensor:
    """The elements along the axis in order. NaN is larger than any number."""
    require_number(x)
    keys = builder.cast(x, _compared_in(x.dtype))
    return builder.cast(native.sort([keys], axis_of(axis, x.rank), _order(descending))[0], x.dtype)


@op
def argsort(x: Tensor, axis: int = -1, descending: bool = False) -> Tensor:
    """The i64 indices that put the axis in `sort`'s order. Equal elements keep their own."""
    require_number(x)
    along, keys = axis_of(axis, x.rank), builder.cast(x, _compared_in(x.dtype))
    places = builder.generate(TensorType(I32, x.shape), lambda at: at[along].to(I32))
    return builder.cast(native.sort([keys, places], along, _order(descending))[1], I64)


def _order(descending: bool) -> native.Binary:
    """Whether one element comes strictly before another, with NaN as the largest."""

    def precedes(a: Scalar, b: Scalar) -> Scalar:
        high, low = (a, b) if descending else (b, a)
        return _or_first_nan(high > low, high, low)

    return precedes


def _compared_in(dtype: DType) -> DType:
    return dtype.working if dtype.bits == 8 else dtype


def _or_first_nan(wins: Scalar, a: Scalar, b: Scalar) -> Scalar:
    """Also true where only a is NaN."""
    return wins | (a.differs(a) & b.equals(b)) if a.dtype.is_float else wins


def _position(
    x: Tensor, axis: int | None, keepdims: bool, last: bool, lowering: str, largest: bool
) -> Tensor:
    if axis is None:
        flat = builder.reshape(x, [math.prod(x.shape)])
        found = _position(flat, 0, False, last, lowering, largest)
        return builder.reshape(found, [1] * x.rank) if keepdims else found
    along, dtype = axis_of(axis, x.rank), _compared_in(x.dtype)
    require(x.shape[along] > 0, f"needs an element along axis {axis}, got {x}")
    low, high = (-math.inf, math.inf) if dtype.is_float else (dtype.lowest, dtype.highest)
    shape = (*x.shape[:along], *([1] if keepdims else []), *x.shape[along + 1 :])
    start = low if largest else high

    def beats(a: Scalar, b: Scalar) -> Scalar:
        return _or_first_nan(a > b if largest else a < b, a, b)

    if lowering == "native":
        # Of equals it takes the first, so the last is the first from the other end.
        keys = builder.cast(flipped(x, [along]) if last else x, dtype)
        found = native.first_index(keys, along, start, beats)
        if last:
            found = builder.elementwise(
                operator.sub, builder.extent(x.shape[along] - 1, I32), found
            )
        return builder.reshape(builder.cast(found, I64), shape)

    def body(element: Scalar, best: Scalar, index: Scalar) -> list[Scalar]:
        a = element.to(dtype)
        taken = ~beats(best, a) if last else beats(a, best)
        extreme = builder.maximum(a, best) if largest else builder.minimum(a, best)
        return [extreme, select(taken, builder.loop_index(along).to(I64), index)]

    def indexing(loops: list[Any]) -> list[list[Any]]:
        return [loops, [*loops[:along], *([0] if keepdims else []), *loops[along + 1 :]]]

    inits = [builder.full(TensorType(dtype, shape), start), builder.full(TensorType(I64, shape), 0)]
    return builder.generic([x], inits, x.rank, indexing, body)[1]
