"""Products of floats that are held as integers: dynamic quantization, and packed weights."""

import numpy as np

from opspec.frontends.onnx.contrib import translates_contrib
from opspec.frontends.onnx.node import OnnxNode, translates
from opspec.frontends.onnx.ops.fused import add_bias
from opspec_lowering.graph.dtypes import BF16, F16, F32, I8, I32, U8
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.tensor import Tensor

Quantized = tuple[Tensor, Tensor, Tensor | None]  # integers, their scale and their zero point

# What a kernel may round its activations to, by accuracy_level.
_ACCURACIES = {0: None, 1: None, 2: F16, 3: BF16, 4: I8}
# The values of bitsandbytes' codes, by quant_type.
_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4 = (
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
)
_CODES = {0: (*_FP4, *-_FP4), 1: _NF4}


def _choose_quantization(node: OnnxNode, x: Tensor) -> tuple[Tensor, Tensor]:
    """The scale and the zero point, as floats, that spread x and 0 over the 256 values of u8."""
    ops = node.ops
    low = node.label("low", ops.minimum(ops.reduce_min(x), 0))
    span = node.label("span", ops.maximum(ops.reduce_max(x), 0) - low)
    scale = node.label("scale", ops.where(span == 0, 1, span / 255))
    return scale, node.label("zero_point", ops.round(ops.clip(-low / scale, 0, 255)))


@translates("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: OnnxNode) -> list[Tensor]:
    """The function body in older releases of ONNX divides by zero where x is all zeros."""
    scale, zero = _choose_quantization(node, node.x)
    point = zero.to(U8)
    return [node.ops.quantize_linear(node.x, scale, point), scale, point]


def _rescale(node: OnnxNode, sums: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    """It is computed in f32, since a sum may be beyond f16."""
    return add_bias(node.label("sums", sums).to(F32) * scale, bias)


def multiply_quantized(node: OnnxNode, a: Quantized, b: Quantized, bias: Tensor | None) -> Tensor:
    (x, x_scale, x_zero), (w, w_scale, w_zero) = a, b
    require(x_scale.rank != 1 or x_scale.size == 1, f"it needs one input scale, got {x_scale}")
    sums = node.ops.matmul_integer(x, w, x_zero, w_zero)
    return _rescale(node, sums, x_scale.to(F32) * w_scale.to(F32), bias).to(x_scale.dtype)


@translates_contrib(
    "MatMulIntegerToFloat", "A:A B:B a_scale b_scale a_zero_point:A? b_zero_point:B? bias?"
)
def matmul_integer_to_float(node: OnnxNode) -> Tensor:
    a, b, a_scale, b_scale = node.inputs[:4]
    a_zero, b_zero, bias = map(node.find_input, range(4, 7))
    return multiply_quantized(node, (a, a_scale, a_zero), (b, b_scale, b_zero), bias)


@translates_contrib("DynamicQuantizeMatMul", "A B:B b_scale b_zero_point:B? bias?")
def dynamic_quantize_matmul(node: OnnxNode) -> Tensor:
    ops, (a, b, b_scale), b_zero = node.ops, node.inputs[:3], node.find_input(3)
    scale, zero = _choose_quantization(node, a)
    # The zero point is not added and taken away again. Where it is a tie, as for every symmetric
    # range, that would leave all elements in doubt and not only those at the ends.
    steps = node.label("steps", ops.clip(ops.round(a / scale), -zero, 255 - zero).to(I32))
    weights = b.to(I32) if b_zero is None else b.to(I32) - b_zero.to(I32)
    return _rescale(node, steps @ weights, scale * b_scale, node.find_input(4))


def _unpack_bits(node: OnnxNode, packed: Tensor, bits: int, count: int) -> Tensor:
    """The first `count` fields of each row of bytes. A byte's first field is in its low bits."""
    require(bits in (2, 4, 8), f"its bits must be 2, 4 or 8, got {bits}")
    require(packed.dtype == U8, f"packed values must be u8, got {packed}")
    *rows, size = packed.shape
    require(count * bits <= size * 8, f"a row of {packed} has no {count} values of {bits} bits")
    if bits < 8:  # not by `bitcast`: there is no u2, and few compilers take every op in u4
        shifts = node.add_table("shifts", np.arange(0, 8, bits, dtype=np.uint8))
        packed = (packed[..., None] >> shifts & (1 << bits) - 1).reshape([*rows, size * 8 // bits])
    return packed if packed.shape[-1] == count else packed.narrow(-1, 0, count)


@translates_contrib(
    "MatMulNBits",
    "A B:B scales zero_points:Z? g_idx:G? bias?",
    "K N block_size",
    K=int,
    N=int,
    block_size=int,
    bits=4,
    accuracy_level=0,
    weight_prepacked=0,
)
def matmul_nbits(node: OnnxNode) -> Tensor:
    ops, (a, packed, scale) = node.ops, node.inputs[:3]
    zero, groups, bias = map(node.find_input, range(3, 6))
    length, columns, size, bits = (node[name] for name in ("K", "N", "block_size", "bits"))
    level, blocks = node["accuracy_level"], -(-length // size)
    require(level in _ACCURACIES, f"its accuracy_level must be from 0 to 4, got {level}")
    b = _unpack_bits(node, packed.reshape([columns, blocks * size * bits // 8]), bits, length)
    scale = scale.reshape([columns, blocks])
    if zero is None:
        zero = ops.literal(1 << bits - 1, U8)
    elif zero.dtype.is_float:
        zero = zero.reshape(scale.shape)
    else:
        zero = _unpack_bits(node, zero.reshape([columns, -(-blocks * bits // 8)]), bits, blocks)
    if groups is not None:  # each index of K names its block
        node.translation.limit_indices(groups, blocks)
        groups, size = groups[:length], 1
        scale, zero = (ops.gather(x, groups, 1) if x.rank else x for x in (scale, zero))
    y = ops.matmul_nbits(a, node.label("weights", b), scale, zero, size, _ACCURACIES[level])
    return add_bias(y, bias)


@translates_contrib(
    "MatMulBnb4",
    "A B:B absmax",
    "K N block_size quant_type",
    K=int,
    N=int,
    block_size=int,
    quant_type=int,
    transB=1,
    training_mode=0,
)
def matmul_bnb4(node: OnnxNode) -> Tensor:
    """Its blocks run on from row to row, and a byte's first code is in its high bits."""
    ops, (a, packed, scale), shape = node.ops, node.inputs, (node["N"], node["K"])
    kind, size = node["quant_type"], node["block_size"]
    require(kind in _CODES, f"its quant_type must be 0 or 1, got {kind}")
    count, blocks = shape[0] * shape[1], scale.size
    require(
        blocks == -(-count // size), f"{scale} does not fit {count} weights in blocks of {size}"
    )
    codes = ops.concat([packed.reshape([-1, 1]) >> 4, packed.reshape([-1, 1]) & 15], 1)
    codes = ops.pad(codes.reshape([-1]), [(0, blocks * size - codes.size)]).reshape([blocks, size])
    table = node.add_table("values", np.array(_CODES[kind], a.dtype.numpy))
    weights = ops.gather(table, codes.to(I32)) * scale.reshape([blocks, 1])
    weights = node.label("weights", weights.reshape([-1])[:count].reshape(shape))
    return a @ (ops.transpose(weights) if node["transB"] else weights)


@translates_contrib(
    "GatherBlockQuantized",
    "data:Q indices:I scales zero_points:Q?",
    gather_axis=0,
    quantize_axis=1,
    block_size=128,
    bits=4,
)
def gather_block_quantized(node: OnnxNode) -> Tensor:
    ops, (data, indices, scale), zero = node.ops, node.inputs[:3], node.find_input(3)
    axis, blocked = (node.normalize_axis(node[name]) for name in ("gather_axis", "quantize_axis"))
    extent, bits, size = data.shape[axis], node["bits"], node["block_size"]
    require(data.dtype.is_integer, f"data in {data.dtype} is not supported")
    node.translation.limit_indices(indices, extent)

    def dequantize(x: Tensor, scale: Tensor, zero: Tensor | None, at: int) -> Tensor:
        if x.dtype == U8:
            x = _unpack_bits(node, x, bits, x.shape[-1] * 8 // bits)
            if zero is None:
                zero = ops.literal(1 << bits - 1, U8)
            else:
                zero = _unpack_bits(node, zero, bits, scale.shape[-1])
        return ops.dequantize_linear(x, scale, zero, at, size)

    if axis == blocked:
        y = ops.gather(dequantize(data, scale, zero, blocked), indices, axis)
    else:  # only the slices that are taken need be dequantized
        x, scale = (ops.gather(each, indices, axis) for each in (data, scale))
        zero = None if zero is None else ops.gather(zero, indices, axis)
        y = dequantize(x, scale, zero, blocked if blocked < axis else blocked + indices.rank - 1)
    is_inside = (indices >= -extent) & (indices < extent)
    return ops.where(is_inside.reshape([*indices.shape, *[1] * (data.rank - 1 - axis)]), y, 0)
