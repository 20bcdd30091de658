"""Matrix products."""

import math
from typing import Any

from opspec_lowering import builder
from opspec_lowering.builder import Tensor
from opspec_lowering.dtypes import DType
from opspec_lowering.errors import require
from opspec_lowering.graph import TensorType
from opspec_lowering.ops.rules import accumulation, require_number
from opspec_lowering.registry import Operand, op


@op
def matmul(
    a: Operand, b: Operand, accumulate: DType | None = None, out: DType | None = None
) -> Tensor:
    """`a @ b`, as in NumPy: leading axes broadcast, and a vector is a row or a column."""
    require_number(a)
    require(a.rank and b.rank, f"needs at least one axis on each side, got {a} and {b}")
    left = builder.reshape(a, [1, *a.shape]) if a.rank == 1 else a
    right = builder.reshape(b, [*b.shape, 1]) if b.rank == 1 else b
    require(
        left.shape[-1] == right.shape[-2],
        f"inner extents must be equal, got {left.shape[-1]} of {a} and {right.shape[-2]} of {b}",
    )
    total, result = accumulation(a.dtype, accumulate, out)
    y = product(left, right, total)
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    return builder.cast(builder.reshape(y, [*y.shape[:-2], *rows, *columns]), result)


def product(a: Tensor, b: Tensor, total: DType) -> Tensor:
    """The product of matrices, or of stacks of them that broadcast, in the dtype `total`."""
    batch = builder.broadcast_shape(a.shape[:-2], b.shape[:-2])
    stack = (math.prod(batch),) if batch else ()

    def stacked(x: Tensor) -> Tensor:
        whole = x if x.shape[:-2] == batch else builder.broadcast(x, batch + x.shape[-2:])
        return builder.reshape(whole, stack + x.shape[-2:])

    def indexing(loops: list[Any]) -> list[list[Any]]:
        *outer, row, column, inner = loops
        return [[*outer, row, inner], [*outer, inner, column], [*outer, row, column]]

    matrix = (a.shape[-2], b.shape[-1])
    init = builder.full(TensorType(total, stack + matrix), 0)
    if builder.widens_to(a.dtype, total):
        y = builder.named("batch_matmul" if batch else "matmul", [stacked(a), stacked(b)], init)
    else:
        y = builder.contract(stacked(a), stacked(b), init, len(stack) + 3, indexing)
    return builder.reshape(y, batch + matrix)
