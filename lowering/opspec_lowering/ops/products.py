"""Matrix products."""

import math

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import (
    I8,
    I32,
    U8,
    DType,
)
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import (
    broadcast_shape,
)
from opspec_lowering.ops.record import Gradients, Operand, composite, need, primitive
from opspec_lowering.ops.rules import (
    choose_sum_dtypes,
    require_broadcasts,
    require_number,
    transpose_matrices,
)
from opspec_lowering.ops.tensor import BackwardOps, Ops, Tensor
from opspec_lowering.ops.traits import Trait


@primitive(Trait.PRODUCT)
def matmul(
    a: Operand, b: Operand, accumulate: DType | None = None, out: DType | None = None
) -> TensorType:
    """`a @ b`, as in NumPy: leading axes broadcast, and a vector is a row or a column."""
    require_number(a)
    _require_chain(a, b)
    _, result = choose_sum_dtypes(a.dtype, accumulate, out)
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    return TensorType(result, broadcast_shape(a.shape[:-2], b.shape[:-2]) + rows + columns)


@matmul.def_formula
def _matmul_formula(ops: Ops, result: TensorType, a: Tensor, b: Tensor) -> Tensor:
    need(a.dtype != result.dtype, f"a product of {a.dtype}")
    return a.to(result.dtype) @ b.to(result.dtype)


@matmul.def_gradient()
def _matmul_gradient(ops: BackwardOps, dz: Tensor, z: Tensor, a: Tensor, b: Tensor) -> Gradients:
    is_row, is_column = a.rank == 1, b.rank == 1
    if is_column:
        b, dz = ops.unsqueeze(b, -1), ops.unsqueeze(dz, -1)
    if is_row:
        a, dz = ops.unsqueeze(a, 0), ops.unsqueeze(dz, -2)
    da = ops.matmul(dz, transpose_matrices(b))
    if b.rank == 2:  # a weight: one product over the whole batch
        a, dz = (t.reshape([math.prod(t.shape[:-1]), t.shape[-1]]) for t in (a, dz))
    db = ops.matmul(transpose_matrices(a), dz)
    return {"a": da, "b": ops.squeeze(db, -1) if is_column else db}


@composite(Trait.PRODUCT)
def gemm(
    ops: Ops,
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
    a, b = ops.transpose(a) if trans_a else a, ops.transpose(b) if trans_b else b
    _require_chain(a, b)
    total, result = choose_sum_dtypes(a.dtype, accumulate, out)

    def scale(x: Tensor, name: str, factor: float) -> Tensor:
        fits = total.is_float or (factor.is_integer() and total.lowest <= factor <= total.highest)
        require(fits, f"{name} must be a whole number that {total} holds, got {factor}")
        return x if factor == 1 else x * factor

    y = scale(ops.matmul(a, b, accumulate, total), "alpha", alpha)
    if c is not None:
        require_broadcasts("c", c, y.shape)
        y = y + scale(c.to(total), "beta", beta) if beta else y
    return y.to(result)


@composite(Trait.PRODUCT)
def matmul_integer(
    ops: Ops,
    a: Tensor,
    b: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
) -> Tensor:
    """(a - a_zero_point) @ (b - b_zero_point) in i32, where a and b are each i8 or u8. A zero
    point broadcasts to its operand, except that a vector holds one for each row of a."""
    require(
        {a.dtype, b.dtype} <= {I8, U8} and min(a.rank, b.rank) >= 2,
        f"needs matrices of i8 or u8, or stacks of them, got {a} and {b}",
    )
    _require_chain(a, b)
    if a_zero_point is not None and a_zero_point.rank == 1:
        a_zero_point = ops.unsqueeze(a_zero_point, 1)
    return _subtract_zero_point("a", a, a_zero_point) @ _subtract_zero_point("b", b, b_zero_point)


def _subtract_zero_point(side: str, x: Tensor, point: Tensor | None) -> Tensor:
    if point is None:
        return x.to(I32)
    require(point.dtype.is_integer, f"{side}_zero_point must be an integer, got {point}")
    require_broadcasts(f"{side}_zero_point", point, x.shape)
    return x.to(I32) - point.to(I32)


def _require_chain(a: Tensor, b: Tensor) -> None:
    require(a.rank and b.rank, f"needs at least one axis on each side, got {a} and {b}")
    left, right = a.shape[-1], b.shape[-min(b.rank, 2)]
    require(left == right, f"inner extents must be equal, got {left} of {a} and {right} of {b}")
