"""Linear quantization, and products of block-scaled floats."""

from collections.abc import Callable, Sequence
from typing import Any

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import (
    Reader,
    Scalar,
    Value,
)
from opspec_lowering.emit.linalg.ops.conversion import saturate_element
from opspec_lowering.emit.linalg.walker import entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import F32, DType
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.graph.packing import is_packed
from opspec_lowering.ops.quantization import choose_exact_dtype, is_per_tensor
from opspec_lowering.ops.rules import (
    normalize_axis,
)


@entry
def quantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None,
    axis: int,
    block_size: int,
    saturate: bool,
    result: TensorType,
) -> Value:
    out = result.dtype

    def body(a: Scalar, step: Scalar, shift: Scalar | None = None) -> Scalar:
        y = a.to(x.dtype.working) / step.to(x.dtype.working)
        if out.is_integer:
            y = y.apply("math.roundeven")
        if shift is not None:
            y = y + shift.to(y.dtype)
        return saturate_element(y, out) if saturate and out.is_float else y.to(out)

    return _map_by_block(body, x, [scale, zero_point], axis, block_size, out)


@entry
def dequantize_linear(
    x: Value, scale: Value, zero_point: Value | None, axis: int, block_size: int, result: TensorType
) -> Value:
    out, working = result.dtype, scale.dtype.working

    def body(a: Scalar, step: Scalar, shift: Scalar | None = None) -> Scalar:
        if shift is not None:
            wide = choose_exact_dtype(x.dtype, working)
            a = a.to(wide) - shift.to(wide)
        return (a.to(working) * step.to(working)).to(out)

    return _map_by_block(body, x, [scale, zero_point], axis, block_size, out)


@entry
def scaled_matmul(
    a: Value, b: Value, a_scale: Value, b_scale: Value, block_size: int, out: DType
) -> Value:
    blocks = [a.shape[-1] // block_size, block_size]
    blocked = [builder.reshape(x, [*x.shape[:-1], *blocks]) for x in (a, b)]

    def indexing(loops: list[Any]) -> list[list[Any]]:
        *batch, row, column, block, inner = loops
        left, right = [*batch, row, block], [*batch, column, block]
        return [[*left, inner], [*right, inner], left, right, [*batch, row, column]]

    def body(x: Scalar, y: Scalar, x_scale: Scalar, y_scale: Scalar, total: Scalar) -> list[Scalar]:
        return [total + x.scaled(x_scale) * y.scaled(y_scale)]

    zeros = builder.full(TensorType(F32, (*a.shape[:-1], b.shape[-2])), 0)
    (total,) = builder.generic([*blocked, a_scale, b_scale], [zeros], a.rank + 2, indexing, body)
    return builder.cast(total, out)


def _map_by_block(
    body: Callable[..., Scalar],
    x: Value,
    parameters: Sequence[Value | None],
    axis: int,
    block_size: int,
    out: DType,
) -> Value:
    """`body` of each element of x, and of its block's in each parameter that is given."""
    given = [each for each in parameters if each]
    spread = [_spread(each, x, axis, block_size) for each in given]
    types = [TensorType(out, x.shape), *(each.type for each in (x, *given))]
    narrow = [each for each in types if each.dtype.bits == 4]
    # A reshape stores its operand, which IREE cannot do with rows that end inside a byte.
    if block_size and narrow and all(map(is_packed, narrow)) and all(y.rank for y in spread):
        along = normalize_axis(axis, x.rank)
        if not is_dynamic(x.shape[along]) and x.shape[along] % block_size == 0:
            # With an axis for the blocks, as in 4-bit models: IREE's fusions look for that form.
            before, after = (*x.shape[:along], x.shape[along] // block_size), x.shape[along + 1 :]
            spaced = (builder.reshape(each, [*before, 1, *after]) for each in given)
            blocks = builder.reshape(x, [*before, block_size, *after])
            return builder.reshape(builder.elementwise(body, blocks, *spaced, dtype=out), x.shape)
    return builder.elementwise(body, x, *spread, dtype=out)


def _spread(parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """The parameter, such that it broadcasts to x."""
    if is_per_tensor(parameter.type):
        return builder.reshape(parameter, [])
    axis %= x.rank
    if not block_size:
        return builder.reshape(parameter, [*parameter.shape, *[1] * (x.rank - 1 - axis)])

    def body(at: Sequence[Scalar], source: Reader) -> Scalar:
        return source[[*at[:axis], at[axis] / block_size, *at[axis + 1 :]]]

    return builder.generate(TensorType(parameter.dtype, x.shape), body, parameter)
