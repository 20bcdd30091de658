"""Matrix products."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import (
    Value,
)
from opspec_lowering.emit.linalg.walker import entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import I8, I32, DType
from opspec_lowering.graph.extents import broadcast_shape
from opspec_lowering.ops.rules import (
    choose_sum_dtypes,
)

_VECTOR_PRODUCTS = {(1, 1): "dot", (2, 1): "matvec", (1, 2): "vecmat"}


@entry
def matmul(a: Value, b: Value, accumulate: DType | None, out: DType | None) -> Value:
    total, result = choose_sum_dtypes(a.dtype, accumulate, out)
    return builder.cast(multiply_matrices(a, b, total), result)


@entry
def matmul_integer(
    a: Value, b: Value, a_zero_point: Value | None, b_zero_point: Value | None
) -> Value:
    if a_zero_point and a_zero_point.rank == 1:
        a_zero_point = builder.reshape(a_zero_point, [*a_zero_point.shape, 1])
    left, right = _as_i32(a_zero_point), _as_i32(b_zero_point)
    if left.rank or right.rank:
        a = builder.elementwise(operator.sub, builder.cast(a, I32), left)
        b = builder.elementwise(operator.sub, builder.cast(b, I32), right)
        return multiply_matrices(a, b, I32)
    (a, left), (b, right) = _make_signed(a, left), _make_signed(b, right)
    return multiply_matrices(a, b, I32, [left, right])


def _as_i32(point: Value | None) -> Value:
    return builder.full(TensorType(I32), 0) if point is None else builder.cast(point, I32)


def _make_signed(x: Value, point: Value) -> tuple[Value, Value]:
    """linalg's quantized ops read i8, so u8 and its zero point both move down by 128."""
    if x.dtype == I8:
        return x, point
    moved = builder.elementwise(lambda a: (a - 128).bitcast(I8), x, dtype=I8)
    return moved, builder.elementwise(lambda z: z - 128, point)


def multiply_matrices(a: Value, b: Value, total: DType, zero_points: Sequence[Value] = ()) -> Value:
    """`a @ b` in the dtype `total`."""
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    is_named = builder.widens_to(a.dtype, total)
    if is_named and (name := _VECTOR_PRODUCTS.get((a.rank, b.rank))):
        return builder.named(name, [a, b], builder.full(TensorType(total, rows + columns), 0))
    a = a if rows else builder.reshape(a, [1, *a.shape])
    b = b if columns else builder.reshape(b, [*b.shape, 1])
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    stack = (math.prod(batch),) if batch else ()

    def stack_up(x: Value) -> Value:
        whole = x if x.shape[:-2] == batch else builder.broadcast(x, batch + x.shape[-2:])
        return builder.reshape(whole, stack + x.shape[-2:])

    def indexing(loops: list[Any]) -> list[list[Any]]:
        *outer, row, column, inner = loops
        return [[*outer, row, inner], [*outer, inner, column], [*outer, row, column]]

    init = builder.full(TensorType(total, (*stack, a.shape[-2], b.shape[-1])), 0)
    if is_named:
        name = ("quantized_" if zero_points else "") + ("batch_" if batch else "") + "matmul"
        y = builder.named(name, [stack_up(a), stack_up(b)], init, zero_points)
    else:
        y = builder.contract(stack_up(a), stack_up(b), init, len(stack) + 3, indexing)
    return builder.reshape(y, batch + rows + columns)
