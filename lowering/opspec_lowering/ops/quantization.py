"""Linear quantization, as ONNX defines it, and products of block-scaled floats."""

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import (
    BF16,
    E8M0,
    F4,
    F16,
    F32,
    FP8,
    I8,
    I32,
    I64,
    U8,
    DType,
)
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import (
    is_dynamic,
)
from opspec_lowering.ops.record import Operand, composite, primitive
from opspec_lowering.ops.rules import (
    normalize_axis,
    replace_item,
    require_float,
)
from opspec_lowering.ops.tensor import Ops, Tensor
from opspec_lowering.ops.traits import Trait


@composite(Trait.JUMPING, Trait.STORAGE)
def quantize_linear(
    ops: Ops,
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
    out = dtype or (U8 if zero_point is None else zero_point.dtype)
    _require_quantized(out, zero_point, block_size)
    y = x.wide() / _spread("scale", scale, x.dtype.working, x, axis, block_size)
    y = ops.round(y) if out.is_integer else y
    if zero_point is not None:
        y += _spread("zero_point", zero_point, y.dtype, x, axis, block_size)
    return ops.convert(y, out, saturate)


quantize_linear.def_zero_gradient()


@composite(Trait.STORAGE)
def dequantize_linear(
    ops: Ops,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    dtype: DType | None = None,
) -> Tensor:
    """(x - zero_point)·scale in `dtype`, by default scale's, or f32 for a scale in f8e8m0fnu.
    scale and zero_point are laid out as for quantize_linear."""
    _require_quantized(x.dtype, zero_point, block_size)
    require(scale.dtype.is_float, f"scale must be a float tensor, got {scale}")
    out, working = dtype or (F32 if scale.dtype.is_storage else scale.dtype), scale.dtype.working
    _require_result("dtype", out)
    centred = x
    if zero_point is not None:
        exact = choose_exact_dtype(x.dtype, working)
        centred = x.to(exact) - _spread("zero_point", zero_point, exact, x, axis, block_size)
    return (centred.to(working) * _spread("scale", scale, working, x, axis, block_size)).to(out)


def choose_exact_dtype(quantized: DType, working: DType) -> DType:
    """One in which a zero point can be taken away with no rounding or wrapping."""
    return working if quantized.is_float else I32 if quantized.bits < 32 else I64


@primitive(Trait.PRODUCT, Trait.STORAGE)
def scaled_matmul(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, block_size: int = 32, out: DType = F32
) -> TensorType:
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
    for name, x, scale in (("a", a, a_scale), ("b", b, b_scale)):
        require(x.dtype in (F4, *FP8), f"{name} must be in f4e2m1fn or fp8, got {x}")
        blocks = (*x.shape[:-1], length // block_size)
        require(
            scale.dtype in (E8M0, *FP8) and scale.shape == blocks,
            f"{name}_scale must be in f8e8m0fnu or fp8 and have shape {[int(n) for n in blocks]} "
            f"for blocks of {block_size} of {x}, got {scale}",
        )
    return TensorType(out, (*a.shape[:-1], b.shape[-2]))


@composite(Trait.PRODUCT, Trait.STORAGE)
def matmul_nbits(
    ops: Ops,
    a: Tensor,
    b: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    block_size: int = 32,
    round_to: DType | None = None,
) -> Tensor:
    """a @ ((b - zero_point)·scale)ᵀ for floats a [..., K] and integers b [N, K], summed in f32 at
    least. scale and zero_point hold one value, or one for each `block_size` elements of each row of
    b; zero_point may be a float. With `round_to`, a kernel may first round a to f16 or bf16, or to
    i8 with the largest magnitude of each such block at 127."""
    _require_result("a", a.dtype)
    require(
        b.dtype.is_integer and b.dtype.bits <= 8 and b.rank == 2 and a.shape[-1:] == b.shape[1:],
        f"needs a [..., K] and b [N, K] in an integer of up to 8 bits, got {a} and {b}",
    )
    require(scale.dtype == a.dtype, f"scale must have the dtype of {a}, got {scale}")
    require(block_size > 0, f"block_size must be above 0, got {block_size}")
    require(round_to in (None, F16, BF16, I8), f"round_to must be f16, bf16 or i8, got {round_to}")
    weights = b.to(a.dtype.working)
    if zero_point is not None:
        weights -= _spread("zero_point", zero_point, weights.dtype, b, 1, block_size)
    weights *= _spread("scale", scale, weights.dtype, b, 1, block_size)
    return a @ ops.transpose(weights.to(a.dtype))


def _require_result(name: str, dtype: DType) -> None:
    fits = dtype.is_float and not dtype.is_storage
    require(fits, f"{name} must be a float such as f16 or f32, got {dtype}")


def _require_quantized(dtype: DType, zero_point: Tensor | None, block_size: int) -> None:
    require(
        dtype in (F4, *FP8) or (dtype.is_integer and dtype.bits <= 32),
        f"the quantized dtype must be f4e2m1fn, fp8 or an integer of up to 32 bits, got {dtype}",
    )
    require(
        zero_point is None or zero_point.dtype.is_integer or not dtype.is_integer,
        f"zero_point must be an integer for {dtype}, got {zero_point}",
    )
    require(block_size >= 0, f"block_size must not be negative, got {block_size}")


def is_per_tensor(parameter: TensorType) -> bool:
    return parameter.size == 1 and parameter.rank <= 1


def _spread(
    name: str, parameter: Tensor, dtype: DType, x: Tensor, axis: int, block_size: int
) -> Tensor:
    """A scale or a zero point in this dtype, such that it broadcasts to x."""
    ops, values = x.ops, parameter.to(dtype)
    if is_per_tensor(parameter.type):
        return values.reshape([])
    axis = normalize_axis(axis, x.rank)
    length = x.shape[axis]
    if not block_size:
        require(
            parameter.shape == (length,),
            f"{name} must hold one value, or {length} for axis {axis} of {x}, got {parameter}",
        )
        return ops.reshape(values, [-1, *[1] * (x.rank - 1 - axis)])
    blocks = [int(n) for n in replace_item(x.shape, axis, -(-int(length) // block_size))]
    require(
        list(parameter.shape) == blocks,
        f"{name} must have shape {blocks} for blocks of {block_size} on axis {axis} of {x}, "
        f"got {parameter}",
    )
    return ops.gather(values, ops.iota(TensorType(I32, (length,))) / block_size, axis)
