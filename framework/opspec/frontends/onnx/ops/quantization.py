"""Quantized ops. The fused ones are composed as ONNX defines them: integer sums, then a rescale."""

from opspec.frontends.onnx.files import read_dtype
from opspec.frontends.onnx.node import OnnxNode, align_vector, translates
from opspec.frontends.onnx.ops.windows import read_conv_attributes
from opspec_lowering.graph.dtypes import F32, I32
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.tensor import Tensor


@translates("QuantizeLinear", "DequantizeLinear")
def convert_linearly(node: OnnxNode) -> Tensor:
    dtype = read_dtype(node["output_dtype"]) if node["output_dtype"] else None
    layout = {"axis": node["axis"], "block_size": node["block_size"], "dtype": dtype}
    if node.op == "DequantizeLinear":
        return node.ops.dequantize_linear(*node.inputs, **layout)
    return node.ops.quantize_linear(*node.inputs, **layout, saturate=node["saturate"] != 0)


def _centre_operand(node: OnnxNode, x: Tensor, zero_point: Tensor | None) -> Tensor:
    """A filter may have a zero point for each output channel."""
    wide = x.to(I32)
    return wide if zero_point is None else wide - align_vector(zero_point, 0, x.rank).to(I32)


def _convolve_integers(
    node: OnnxNode, x: Tensor, w: Tensor, zero_slots: tuple[int, int], bias: Tensor | None = None
) -> Tensor:
    x_zero, w_zero = map(node.find_input, zero_slots)
    x = node.label("x", _centre_operand(node, x, x_zero))
    w = node.label("w", _centre_operand(node, w, w_zero))
    return node.ops.conv(x, w, bias, **read_conv_attributes(node))


def _requantize_sums(node: OnnxNode, sums: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    y_scale, y_zero = node.inputs[6:8]
    require(y_zero.dtype.is_integer, f"a result in {y_zero.dtype} is not supported")
    real = node.label("sums", sums).to(F32) * (a_scale.to(F32) * b_scale.to(F32))
    return node.ops.quantize_linear(real, y_scale.to(F32), y_zero)


@translates("ConvInteger")
def conv_integer(node: OnnxNode) -> Tensor:
    return _convolve_integers(node, node.x, node.inputs[1], (2, 3))


@translates("QLinearConv")
def qlinear_conv(node: OnnxNode) -> Tensor:
    x, x_scale, _, w, w_scale = node.inputs[:5]
    sums = _convolve_integers(node, x, w, (2, 5), node.find_input(8))
    return _requantize_sums(node, sums, x_scale, align_vector(w_scale, 1, x.rank))


@translates("MatMulInteger")
def matmul_integer(node: OnnxNode) -> Tensor:
    return node.ops.matmul_integer(*node.slots)


@translates("QLinearMatMul")
def qlinear_matmul(node: OnnxNode) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero = node.inputs[:6]
    sums = node.ops.matmul_integer(a, b, a_zero, b_zero)
    if a_scale.rank == 1 and a_scale.shape[0] > 1:  # one for each row
        a_scale = align_vector(a_scale, 0, 2)
    return _requantize_sums(node, sums, a_scale, b_scale)
