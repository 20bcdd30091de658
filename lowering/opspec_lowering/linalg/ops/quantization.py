"""Linear quantization, as ONNX defines it."""

from collections.abc import Sequence

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import FP8, I32, I64, U8, DType
from opspec_lowering.graph.errors import require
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
    `block_size` indices of it and every index of the other axes. An fp8 result is rounded after
    the sum, and overflows if `saturate` is false."""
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

    parameters = _parameters(x, scale, zero_point, axis, block_size)
    return builder.elementwise(body, x, *parameters, dtype=out)


@op
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    dtype: DType | None = None,
) -> Tensor:
    """(x - zero_point)·scale in `dtype`, by default scale's. scale and zero_point are laid out as
    for quantize_linear."""
    _require_quantized(x.dtype, zero_point)
    require(scale.dtype.is_float, f"scale must be a float tensor, got {scale}")
    out, working = dtype or scale.dtype, scale.dtype.working
    require(out.is_float, f"dtype must be a float, got {out}")

    def body(a: Scalar, step: Scalar, shift: Scalar | None = None) -> Scalar:
        if shift is not None:
            wide = working if x.dtype.is_float else I32 if x.dtype.bits < 32 else I64
            a = a.to(wide) - shift.to(wide)
        return (a.to(working) * step.to(working)).to(out)

    parameters = _parameters(x, scale, zero_point, axis, block_size)
    return builder.elementwise(body, x, *parameters, dtype=out)


def _require_quantized(dtype: DType, zero_point: Tensor | None) -> None:
    require(
        dtype in FP8 or (dtype.is_integer and dtype.bits <= 32),
        f"the quantized dtype must be fp8 or an integer of up to 32 bits, got {dtype}",
    )
    if zero_point and dtype.is_integer:
        require(
            zero_point.dtype.is_integer,
            f"zero_point must be an integer for {dtype}, got {zero_point}",
        )


def _parameters(
    x: Tensor, scale: Tensor, zero_point: Tensor | None, axis: int, block_size: int
) -> list[Tensor]:
    require(block_size >= 0, f"block_size must not be negative, got {block_size}")
    given = {"scale": scale, "zero_point": zero_point}
    return [_spread(name, each, x, axis, block_size) for name, each in given.items() if each]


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
