"""Where the largest and smallest elements are, and all of them in order."""

import math
import operator
from typing import Any

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import (
    Scalar,
    Value,
    native,
    select,
)
from opspec_lowering.emit.linalg.ops.shapes import flip_axes
from opspec_lowering.emit.linalg.walker import entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import I32, I64, DType
from opspec_lowering.ops.rules import (
    normalize_axis,
)


@entry
def argmax(
    x: Value, axis: int | None, keepdims: bool, select_last_index: bool, lowering: str
) -> Value:
    return _find_position(x, axis, keepdims, select_last_index, lowering, largest=True)


@entry
def argmin(
    x: Value, axis: int | None, keepdims: bool, select_last_index: bool, lowering: str
) -> Value:
    return _find_position(x, axis, keepdims, select_last_index, lowering, largest=False)


@entry
def top_k(x: Value, k: int, axis: int, largest: bool, lowering: str) -> list[Value]:
    along = normalize_axis(axis, x.rank)
    wide = builder.cast(x, _choose_key_dtype(x.dtype))
    if x.dtype.is_float:
        last = -math.inf if largest else math.nan
    else:
        last = x.dtype.lowest if largest else x.dtype.highest
    values, indices = native.leading(wide, k, along, last, _order(largest), lowering == "native")
    return [builder.cast(values, x.dtype), builder.cast(indices, I64)]


@entry
def sort(x: Value, axis: int, descending: bool) -> Value:
    keys = builder.cast(x, _choose_key_dtype(x.dtype))
    return builder.cast(
        native.sort([keys], normalize_axis(axis, x.rank), _order(descending))[0], x.dtype
    )


@entry
def argsort(x: Value, axis: int, descending: bool) -> Value:
    along, keys = normalize_axis(axis, x.rank), builder.cast(x, _choose_key_dtype(x.dtype))
    places = builder.generate(TensorType(I32, x.shape), lambda at: at[along].to(I32))
    return builder.cast(native.sort([keys, places], along, _order(descending))[1], I64)


def _order(descending: bool) -> native.Binary:
    """Whether one element comes strictly before another, with NaN as the largest."""

    def precedes(a: Scalar, b: Scalar) -> Scalar:
        high, low = (a, b) if descending else (b, a)
        return _or_first_nan(high > low, high, low)

    return precedes


def _choose_key_dtype(dtype: DType) -> DType:
    return dtype.working if dtype.bits == 8 else dtype


def _or_first_nan(wins: Scalar, a: Scalar, b: Scalar) -> Scalar:
    """Also true where only a is NaN."""
    return wins | (a.differs(a) & b.equals(b)) if a.dtype.is_float else wins


def _find_position(
    x: Value, axis: int | None, keepdims: bool, last: bool, lowering: str, largest: bool
) -> Value:
    if axis is None:
        flat = builder.reshape(x, [math.prod(x.shape)])
        found = _find_position(flat, 0, False, last, lowering, largest)
        return builder.reshape(found, [1] * x.rank) if keepdims else found
    along, dtype = normalize_axis(axis, x.rank), _choose_key_dtype(x.dtype)
    low, high = (-math.inf, math.inf) if dtype.is_float else (dtype.lowest, dtype.highest)
    shape = (*x.shape[:along], *([1] if keepdims else []), *x.shape[along + 1 :])
    start = low if largest else high

    def beats(a: Scalar, b: Scalar) -> Scalar:
        return _or_first_nan(a > b if largest else a < b, a, b)

    if lowering == "native":
        # Of equals it takes the first, so the last is the first from the other end.
        keys = builder.cast(flip_axes(x, [along]) if last else x, dtype)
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
