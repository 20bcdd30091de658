"""The one norm whose formula is not what front ends give IREE."""

from typing import Any

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import Scalar, Value
from opspec_lowering.emit.linalg.walker import entry
from opspec_lowering.graph import TensorType


@entry
def lrn(x: Value, size: int, alpha: float, beta: float, bias: float, layout: str | None) -> Value:
    channel, wide = layout.index("C") if layout else 1, builder.cast(x, x.dtype.working)
    sides = [((size - 1) // 2, size // 2) if n == channel else (0, 0) for n in range(x.rank)]
    squares = builder.pad(builder.elementwise(lambda a: a * a, wide), sides, 0)

    def indexing(loops: list[Any]) -> list[list[Any]]:
        *at, tap = loops
        return [[*at[:channel], at[channel] + tap, *at[channel + 1 :]], [tap], at]

    def body(a: Scalar, total: Scalar) -> Scalar:
        return a / (total * (alpha / size) + bias).apply("math.powf", beta)

    operands = [squares, builder.placeholder(TensorType(wide.dtype, (size,)))]
    zeros = builder.full(wide.type, 0)
    (sums,) = builder.generic(operands, [zeros], x.rank + 1, indexing, lambda a, _, s: [s + a])
    return builder.cast(builder.elementwise(body, wide, sums), x.dtype)
