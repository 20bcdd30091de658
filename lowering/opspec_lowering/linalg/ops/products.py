"""Matrix products."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import I8, I32, U8, DType
from opspec_lowering.graph.errors import require
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Tensor
from opspec_lowering.linalg.ops.rules import accumulation, require_broadcasts, require_number
from opspec_lowering.linalg.registry import Operand, op

_VECTOR_PRODUCTS = {(1, 1): "dot", (2, 1): "matvec", (1, 2): "vecmat"}


@op
def matmul(
    a: Operand, b: Operand, accumulate: DType | None = None, out: DType | None = None
) -> Tensor:
    """`a @ b`, as in NumPy: leading axes broadcast, and a vector is a row or a column."""
    require_number(a)
    _require_chain(a, b)
    total, result = accumulation(a.dtype, accumulate, out)
    return builder.cast(product(a, b, total), result)


@op
def gemm(
    a: Operand,
    b: Operand,
    c: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    accumulate: DType | None = None,
    out: DType | None = None,
) -> Tensor:
    """alpha * (a @ b) + beta * c, for two matrices, rounded once. c is converted to the
    accumulator's dtype and broadcasts to the result. With beta = 0 it is not read."""
    require_number(a)
    require(a.rank == b.rank == 2, f"needs two matrices, got {a} and {b}")
    a = builder.transpose(a, [1, 0]) if trans_a else a
    b = builder.transpose(b, [1, 0]) if trans_b else b
    _require_chain(a, b)
    total, result = accumulation(a.dtype, accumulate, out)

    def scaled(x: Tensor, name: str, factor: float) -> Tensor:
        fits = total.is_float or (factor.is_integer() and total.lowest <= factor <= total.highest)
        require(fits, f"{name} must be a whole number that {total} holds, got {factor}")
        return x if factor == 1 else builder.elementwise(lambda element: element * factor, x)

    y = scaled(product(a, b, total), "alpha", alpha)
    if c:
        require_broadcasts("c", c, y.shape)
    if c and beta:
        y = builder.elementwise(operator.add, y, scaled(builder.cast(c, total), "beta", beta))
    return builder.cast(y, result)


@op
def matmul_integer(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    """(a - a_zero_point) @ (b - b_zero_point) in i32, where a and b are each i8 or u8. A zero
    point broadcasts to its operand, except that a vector holds one for each row of a."""
    require(
        {a.dtype, b.dtype} <= {I8, U8} and min(a.rank, b.rank) >= 2,
        f"needs matrices of i8 or u8, or stacks of them, got {a} and {b}",
    )
    _require_chain(a, b)
    if a_zero_point and a_zero_point.rank == 1:
        a_zero_point = builder.reshape(a_zero_point, [*a_zero_point.shape, 1])
    left, right = _zero_point("a", a_zero_point, a), _zero_point("b", b_zero_point, b)
    if left.rank or right.rank:
        a = builder.elementwise(operator.sub, builder.cast(a, I32), left)
        b = builder.elementwise(operator.sub, builder.cast(b, I32), right)
        return product(a, b, I32)
    (a, left), (b, right) = _signed(a, left), _signed(b, right)
    return product(a, b, I32, [left, right])


def _zero_point(side: str, point: Tensor | None, x: Tensor) -> Tensor:
    if point is None:
        return builder.full(TensorType(I32), 0)
    require(point.dtype.is_integer, f"{side}_zero_point must be an integer, got {point}")
    require_broadcasts(f"{side}_zero_point", point, x.shape)
    return builder.cast(point, I32)


def _signed(x: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
    """linalg's quantized ops read i8, so u8 and its zero point both move down by 128."""
    if x.dtype == I8:
        return x, point
    moved = builder.elementwise(lambda a: (a - 128).bitcast(I8), x, dtype=I8)
    return moved, builder.elementwise(lambda z: z - 128, point)


def _require_chain(a: Tensor, b: Tensor) -> None:
    require(a.rank and b.rank, f"needs at least one axis on each side, got {a} and {b}")
    left, right = a.shape[-1], b.shape[-min(b.rank, 2)]
    require(left == right, f"inner extents must be equal, got {left} of {a} and {right} of {b}")


def product(a: Tensor, b: Tensor, total: DType, zero_points: Sequence[Tensor] = ()) -> Tensor:
    """`a @ b` in the dtype `total`."""
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    is_named = builder.widens_to(a.dtype, total)
    if is_named and (name := _VECTOR_PRODUCTS.get((a.rank, b.rank))):
        return builder.named(name, [a, b], builder.full(TensorType(total, rows + columns), 0))
    a = a if rows else builder.reshape(a, [1, *a.shape])
    b = b if columns else builder.reshape(b, [*b.shape, 1])
    batch = builder.broadcast_shape(a.shape[:-2], b.shape[:-2])
    stack = (math.prod(batch),) if batch else ()

    def stacked(x: Tensor) -> Tensor:
        whole = x if x.shape[:-2] == batch else builder.broadcast(x, batch + x.shape[-2:])
        return builder.reshape(whole, stack + x.shape[-2:])

    def indexing(loops: list[Any]) -> list[list[Any]]:
        *outer, row, column, inner = loops
        return [[*outer, row, inner], [*outer, inner, column], [*outer, row, column]]

    init = builder.full(TensorType(total, (*stack, a.shape[-2], b.shape[-1])), 0)
    if is_named:
        name = ("quantized_" if zero_points else "") + ("batch_" if batch else "") + "matmul"
        y = builder.named(name, [stacked(a), stacked(b)], init, zero_points)
    else:
        y = builder.contract(stacked(a), stacked(b), init, len(stack) + 3, indexing)
    return builder.reshape(y, batch + rows + columns)
