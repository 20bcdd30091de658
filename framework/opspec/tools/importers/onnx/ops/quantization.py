"""Quantized ops. The fused ones are composed as ONNX defines them: integer sums, then a rescale."""

from opspec.tools.importers.onnx.draft import DraftTensor
from opspec.tools.importers.onnx.errors import require
from opspec.tools.importers.onnx.files import dtype_for
from opspec.tools.importers.onnx.node import OnnxNode, Term, along, call, converted, translates
from opspec.tools.importers.onnx.ops.windows import conv_attributes
from opspec_lowering.graph.dtypes import F32, I32


@translates("QuantizeLinear", "DequantizeLinear")
def linear(node: OnnxNode) -> Term:
    dtype = dtype_for(node["output_dtype"]) if node["output_dtype"] else None
    layout = {"axis": node["axis"], "block_size": node["block_size"], "dtype": dtype}
    if node.op == "DequantizeLinear":
        return call("dequantize_linear", *node.inputs, **layout)
    return call("quantize_linear", *node.inputs, **layout, saturate=node["saturate"] != 0)


def _centred(x: DraftTensor, zero_point: Term | None) -> Term:
    wide = call("convert", x, I32)
    return wide if zero_point is None else f"{wide} - {call('convert', zero_point, I32)}"


def _integer_conv(
    node: OnnxNode, operands: list[DraftTensor | None], bias: DraftTensor | None = None
) -> str:
    x, x_zero, w, w_zero = operands
    assert x and w
    centred = (
        node.let("x", _centred(x, x_zero)),
        node.let("w", _centred(w, w_zero and along(w_zero, 0, w.rank))),
    )
    return call("conv", *centred, bias, **conv_attributes(node))


def _requantized(node: OnnxNode, sums: str, scales: list[Term]) -> Term:
    y_scale, y_zero = node.inputs[6:8]
    require(y_zero.dtype.is_integer, f"a result in {y_zero.dtype} is not supported")
    factors = (converted(each, y_scale.dtype, F32) for each in scales)
    real = f"convert({node.let('sums', sums)}, f32) * ({' * '.join(map(str, factors))})"
    return call("quantize_linear", real, converted(y_scale, y_scale.dtype, F32), y_zero)


@translates("ConvInteger")
def conv_integer(node: OnnxNode) -> Term:
    return _integer_conv(node, [node.optional(position) for position in (0, 2, 1, 3)])


@translates("QLinearConv")
def qlinear_conv(node: OnnxNode) -> Term:
    x, x_scale, x_zero, w, w_scale, w_zero = node.inputs[:6]
    sums = _integer_conv(node, [x, x_zero, w, w_zero], node.optional(8))
    return _requantized(node, sums, [x_scale, along(w_scale, 1, x.rank)])


@translates("MatMulInteger")
def matmul_integer(node: OnnxNode) -> Term:
    zeros = {"a_zero_point": node.optional(2), "b_zero_point": node.optional(3)}
    return call("matmul_integer", *node.inputs[:2], **zeros)


@translates("QLinearMatMul")
def qlinear_matmul(node: OnnxNode) -> Term:
    a, a_scale, a_zero, b, b_scale, b_zero = node.inputs[:6]
    by_row = a_scale.rank == 1 and a_scale.shape[0] > 1
    sums = call("matmul_integer", a, b, a_zero, b_zero)
    return _requantized(node, sums, [along(a_scale, 0, 2) if by_row else a_scale, b_scale])
