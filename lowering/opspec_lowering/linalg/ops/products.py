"""Matrix products, and attention."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import BOOL, I8, I32, U8, DType
from opspec_lowering.graph.errors import require
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Scalar, Tensor, select
from opspec_lowering.linalg.ops.reductions import masked_softmax, softmax
from opspec_lowering.linalg.ops.rules import (
    accumulation,
    require_broadcasts,
    require_float,
    require_number,
)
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
    return builder.cast(_product(a, b, total), result)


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

    y = scaled(_product(a, b, total), "alpha", alpha)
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
        return _product(a, b, I32)
    (a, left), (b, right) = _signed(a, left), _signed(b, right)
    return _product(a, b, I32, [left, right])


@op
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """softmax(q @ kᵀ * scale + mask) @ v, for q [..., L, E], k [..., S, E] and v [..., S, V].

    Leading axes broadcast, and the scale defaults to 1 / sqrt(E). The mask broadcasts to
    [..., L, S]: a float one is added, and a bool one is true where a key takes part. `causal`
    hides from query i the keys after key i. A query that sees no key gives zeros.
    """
    require_float(q)
    require(
        min(q.rank, k.rank, v.rank) >= 2
        and q.shape[-1] == k.shape[-1]
        and k.shape[-2] == v.shape[-2],
        f"needs q [..., L, E], k [..., S, E] and v [..., S, V], got {q}, {k} and {v}",
    )
    require(scale is not None or q.shape[-1] > 0, f"the default scale needs E above 0, got {q}")
    wide = q.dtype.working
    if scale is None:
        factor = builder.elementwise(
            lambda n: n.apply("math.rsqrt"), builder.extent(q.shape[-1], wide)
        )
    else:
        factor = builder.full(TensorType(wide), scale)
    keys = builder.transpose(k, [*range(k.rank - 2), k.rank - 1, k.rank - 2])
    scores = builder.elementwise(operator.mul, _product(q, keys, wide), factor)
    if mask:
        scores = _masked(scores, mask)
    if causal:
        visible = builder.generate(TensorType(BOOL, scores.shape[-2:]), lambda at: at[1] <= at[0])
        scores = _masked(scores, visible)
    weights = masked_softmax(scores) if mask else softmax(scores)
    return builder.cast(_product(weights, builder.cast(v, wide), wide), q.dtype)


def _masked(scores: Tensor, mask: Tensor) -> Tensor:
    require(not mask.dtype.is_integer, f"mask must be bool or float, got {mask}")
    require_broadcasts("mask", mask, scores.shape)

    def body(score: Scalar, m: Scalar) -> Scalar:
        return select(m, score, -math.inf) if m.dtype == BOOL else score + m.to(score.dtype)

    return builder.elementwise(body, scores, mask)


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


def _product(a: Tensor, b: Tensor, total: DType, zero_points: Sequence[Tensor] = ()) -> Tensor:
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
        name = "quantized_" * bool(zero_points) + "batch_" * bool(batch) + "matmul"
        y = builder.named(name, [stacked(a), stacked(b)], init, zero_points)
    else:
        y = builder.contract(stacked(a), stacked(b), init, len(stack) + 3, indexing)
    return builder.reshape(y, batch + rows + columns)
