"""Linear quantization, as ONNX defines it, and products of block-scaled floats."""

from collections.abc import Callable, Sequence
from typing import Any

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import E8M0, F4, F32, FP8, I32, I64, U8, DType
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.graph.packing import is_packed
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Reader, Scalar, Tensor
from opspec_lowering.linalg.ops.conversion import saturated
from opspec_lowering.linalg.ops.rules import axis_of, require_float
from opspec_lowering.linalg.registry import Operand, op


@op
def quantize_linear(
    x: Operand,
    scale: Operand,
    zero_point: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    dtype: DType | None = None,
    saturate: bool = True,
) -> Tensor:
    """x / scale, rounded to even, plus zero_point, saturated to `dtype`: by default zero_point's,
    else u8. scale and zero_point hold one value, one for each index of `axis`, or one for each
    `block_size` indices of it and every index of the other axes. A float result is rounded after
    the sum, and fp8 overflows if `saturate` is false."""
    require_float(x)
    out = dtype or (zero_point.dtype if zero_point else U8)
    _require_quantized(out, zero_point)

    def body(a: Scalar, step: Scalar, shift: Scalar | None = None) -> Scalar:
        y = a.to(x.dtype.working) / step.to(x.dtype.working)
        if out.is_integer:
            y = y.apply("math.roundeven")
        if shift is not None:
            y = y + shift.to(y.dtype)
        return saturated(y, out) if saturate and out.is_float else y.to(out)

    return _by_block(body, x, {"scale": scale, "zero_point": zero_point}, axis, block_size, out)


@op
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    dtype: DType | None = None,
) -> Tensor:
    """(x - zero_point)·scale in `dtype`, by default scale's, or f32 for a scale in f8e8m0fnu.
    scale and zero_point are laid out as for quantize_linear."""
    _require_quantized(x.dtype, zero_point)
    require(scale.dtype.is_float, f"scale must be a float tensor, got {scale}")
    out, working = dtype or (F32 if scale.dtype.is_storage else scale.dtype), scale.dtype.working
    _require_result("dtype", out)

    def body(a: Scalar, step: Scalar, shift: Scalar | None = None) -> Scalar:
        if shift is not None:
            wide = working if x.dtype.is_float else I32 if x.dtype.bits < 32 else I64
            a = a.to(wide) - shift.to(wide)
        return (a.to(working) * step.to(working)).to(out)

    return _by_block(body, x, {"scale": scale, "zero_point": zero_point}, axis, block_size, out)


@op
def scaled_matmul(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, block_size: int = 32, out: DType = F32
) -> Tensor:
    """a @ bᵀ for a [..., M, K] and b [..., N, K] in f4e2m1fn or fp8, summed in f32. Each block of
    `block_size` elements along K is first multiplied by its scale, which is in f8e8m0fnu (MXFP4,
    MXFP8) or fp8 (NVFP4, with blocks of 16)."""
    require(
        a.rank == b.rank >= 2 and a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-1],
        f"needs a [..., M, K] and b [..., N, K], got {a} and {b}",
    )
    length = a.shape[-1]
    require(
        block_size > 0 and not is_dynamic(length) and length % block_size == 0,
        f"block_size must divide the static last extent of {a}, got {block_size}",
    )
    _require_result("out", out)
    blocked = []
    for name, x, scale in (("a", a, a_scale), ("b", b, b_scale)):
        require(x.dtype in (F4, *FP8), f"{name} must be in f4e2m1fn or fp8, got {x}")
        blocks = (*x.shape[:-1], length // block_size)
        require(
            scale.dtype in (E8M0, *FP8) and scale.shape == blocks,
            f"{name}_scale must be in f8e8m0fnu or fp8 and have shape {[int(n) for n in blocks]} "
            f"for blocks of {block_size} of {x}, got {scale}",
        )
        blocked.append(builder.reshape(x, [*blocks, block_size]))

    def indexing(loops: list[Any]) -> list[list[Any]]:
        *batch, row, column, block, inner = loops
        left, right = [*batch, row, block], [*batch, column, block]
        return [[*left, inner], [*right, inner], left, right, [*batch, row, column]]

    def body(x: Scalar, y: Scalar, x_scale: Scalar, y_scale: Scalar, total: Scalar) -> list[Scalar]:
        return [total + x.scaled(x_scale) * y.scaled(y_scale)]

    zeros = builder.full(TensorType(F32, (*a.shape[:-1], b.shape[-2])), 0)
    (total,) = builder.generic([*blocked, a_scale, b_scale], [zeros], a.rank + 2, indexing, body)
    return builder.cast(total, out)


def _require_result(name: str, dtype: DType) -> None:
    fits = dtype.is_float and not dtype.is_storage
    require(fits, f"{name} must be a float such as f16 or f32, got {dtype}")


def _require_quantized(dtype: DType, zero_point: Tensor | None) -> None:
    require(
        dtype in (F4, *FP8) or (dtype.is_integer and dtype.bits <= 32),
        f"the quantized dtype must be f4e2m1fn, fp8 or an integer of up to 32 bits, got {dtype}",
    )
    if zero_point and dtype.is_integer:
        require(
            zero_point.dtype.is_integer,
            f"zero_point must be an integer for {dtype}, got {zero_point}",
        )


def _by_block(
    body: Callable[..., Scalar],
    x: Tensor,
    parameters: dict[str, Tensor | None],
    axis: int,
    block_size: int,
    out: DType,
) -> Tensor:
    """`body` of each element of x, and of its block's in each parameter that is given."""
    require(block_size >= 0, f"block_size must not be negative, got {block_size}")
    given = {name: each for name, each in parameters.items() if each}
    spread = [_spread(name, each, x, axis, block_size) for name, each in given.items()]
    types = [TensorType(out, x.shape), *(each.type for each in (x, *given.values()))]
    narrow = [each for each in types if each.dtype.bits == 4]
    # A reshape stores its operand, which IREE cannot do with rows that end inside a byte.
    if block_size and narrow and all(map(is_packed, narrow)) and all(y.rank for y in spread):
        along = axis_of(axis, x.rank)
        if not is_dynamic(x.shape[along]) and x.shape[along] % block_size == 0:
            # With an axis for the blocks, as in 4-bit models: IREE's fusions look for that form.
            before, after = (*x.shape[:along], x.shape[along] // block_size), x.shape[along + 1 :]
            spaced = (builder.reshape(each, [*before, 1, *after]) for each in given.values())
            blocks = builder.reshape(x, [*before, block_size, *after])
            return builder.reshape(builder.elementwise(body, blocks, *spaced, dtype=out), x.shape)
    return builder.elementwise(body, x, *spread, dtype=out)


def _spread(name: str, parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """The parameter, such that it broadcasts to x."""
    if parameter.type.size == 1 and parameter.rank <= 1:
        return builder.reshape(parameter, [])
    axis = axis_of(axis, x.rank)
    length = x.shape[axis]
    if not block_size:
        require(
            parameter.shape == (length,),
            f"{name} must hold one value, or {length} for axis {axis} of {x}, got {parameter}",
        )
        return builder.reshape(parameter, [*parameter.shape, *[1] * (x.rank - 1 - axis)])
    blocks = [int(n) for n in x.shape]
    blocks[axis] = -(-blocks[axis] // block_size)
    require(
        list(parameter.shape) == blocks,
        f"{name} must have shape {blocks} for blocks of {block_size} on axis {axis} of {x}, "
        f"got {parameter}",
    )

    def body(at: Sequence[Scalar], source: Reader) -> Scalar:
        return source[[*at[:axis], at[axis] / block_size, *at[axis + 1 :]]]

    return builder.generate(TensorType(parameter.dtype, x.shape), body, parameter)
