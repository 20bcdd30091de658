"""What ONNX Runtime's static quantizer writes in place of an op between its conversions."""

from collections.abc import Callable
from typing import Any

from opspec.frontends.onnx.contrib import translates_contrib
from opspec.frontends.onnx.node import OnnxNode
from opspec.frontends.onnx.ops.fused import look_up_embeddings, normalize_embeddings
from opspec.frontends.onnx.ops.quantization import qlinear_conv
from opspec.frontends.onnx.ops.windows import CONV_ATTRIBUTES, average_pool, max_pool
from opspec_lowering.graph.dtypes import F32, I32
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.tensor import Tensor

_UNARY = "X:Q X_scale X_zero_point:Q? Y_scale Y_zero_point:Q?"
_BINARY = "A:Q A_scale A_zero_point:Q? B:Q B_scale B_zero_point:Q? C_scale C_zero_point:Q?"
_POOLING: dict[str, Any] = {"auto_pad": "NOTSET", "ceil_mode": 0}
_POOLING |= dict.fromkeys(["kernel_shape", "pads", "strides"], list[int])


def _read_parameters(node: OnnxNode, position: int) -> tuple[Tensor, Tensor]:
    """The one scale that stands at this position, and the zero point after it."""
    scale, zero = node.slots[position], node.find_input(position + 1)
    assert scale is not None
    require(scale.size == 1, f"it needs one scale for a whole tensor, got {scale}")
    zero = node.ops.literal(0, node.x.dtype) if zero is None else zero
    return scale.reshape([]), zero.reshape([])


def _dequantize(node: OnnxNode, position: int) -> Tensor:
    return node.ops.dequantize_linear(node.slots[position], *_read_parameters(node, position + 1))


def _quantize(node: OnnxNode, x: Tensor, position: int) -> Tensor:
    return node.ops.quantize_linear(node.label("real", x), *_read_parameters(node, position))


def _apply_channels_first(
    node: OnnxNode, x: Tensor, translate: Callable[[OnnxNode], Tensor]
) -> Tensor:
    """Runs the translator of ONNX's op on x, which stands for the node's first operand."""
    ops, is_last = node.ops, node["channels_last"] or node.op == "NhwcMaxPool"
    if not is_last:
        return translate(node.with_first_operand(x))
    x = ops.transpose(x, [0, x.rank - 1, *range(1, x.rank - 1)])
    return ops.transpose(translate(node.with_first_operand(x)), [0, *range(2, x.rank), 1])


@translates_contrib("QuantizeLinear", "x y_scale y_zero_point:Q?", axis=1)
@translates_contrib("DequantizeLinear", "x:Q x_scale x_zero_point:Q?", axis=1)
def convert_linearly(node: OnnxNode) -> Tensor:
    op = node.ops.quantize_linear if node.op == "QuantizeLinear" else node.ops.dequantize_linear
    return op(*node.inputs, axis=node["axis"])


@translates_contrib("QLinearAdd", _BINARY)
@translates_contrib("QLinearMul", _BINARY)
def combine_quantized(node: OnnxNode) -> Tensor:
    """Kernels add the zero point before they round, and fold all three into one term of a sum."""
    ops, (scale, zero) = node.ops, _read_parameters(node, 6)
    if node.op == "QLinearMul":
        steps = _dequantize(node, 0) * _dequantize(node, 3) / scale + zero.to(F32)
    else:
        steps = zero.to(F32)
        for position in (0, 3):
            own_scale, own_zero = _read_parameters(node, position + 1)
            ratio = own_scale / scale
            steps += ops.convert(node.slots[position], F32) * ratio - own_zero.to(F32) * ratio
    return ops.convert(ops.round(node.label("steps", steps)), zero.dtype, saturate=True)


@translates_contrib("QLinearSigmoid", _UNARY)
def qlinear_sigmoid(node: OnnxNode) -> Tensor:
    return _quantize(node, node.ops.sigmoid(_dequantize(node, 0)), 3)


@translates_contrib("QLinearLeakyRelu", _UNARY, alpha=0.01)
def qlinear_leaky_relu(node: OnnxNode) -> Tensor:
    return _quantize(node, node.ops.leaky_relu(_dequantize(node, 0), node["alpha"]), 3)


@translates_contrib("QLinearSoftmax", _UNARY, "opset", axis=-1, opset=int)
def qlinear_softmax(node: OnnxNode) -> Tensor:
    ops, x, axis = node.ops, _dequantize(node, 0), node.normalize_axis(node["axis"])
    if node["opset"] >= 13:
        return _quantize(node, ops.softmax(x, axis), 3)
    return _quantize(node, ops.softmax(ops.flatten(x, axis), 1).reshape(x.shape), 3)


@translates_contrib(
    "QLinearAveragePool", _UNARY, "kernel_shape", channels_last=0, count_include_pad=0, **_POOLING
)
def qlinear_average_pool(node: OnnxNode) -> Tensor:
    return _quantize(node, _apply_channels_first(node, _dequantize(node, 0), average_pool), 3)


@translates_contrib("QLinearGlobalAveragePool", _UNARY, channels_last=0)
def qlinear_global_average_pool(node: OnnxNode) -> Tensor:
    x = _dequantize(node, 0)
    axes = range(1, x.rank - 1) if node["channels_last"] else range(2, x.rank)
    return _quantize(node, node.ops.reduce_mean(x, list(axes), keepdims=True), 3)


@translates_contrib("NhwcMaxPool", "x", "kernel_shape", dilations=list[int], **_POOLING)
def nhwc_max_pool(node: OnnxNode) -> Tensor:
    return _apply_channels_first(node, node.x, lambda moved: max_pool(moved)[0])


@translates_contrib(
    "QLinearConv",
    "x:A x_scale x_zero_point:A w:B w_scale w_zero_point:B y_scale y_zero_point:C B:I?",
    channels_last=0,
    **CONV_ATTRIBUTES,
)
def nhwc_qlinear_conv(node: OnnxNode) -> Tensor:
    return _apply_channels_first(node, node.x, qlinear_conv)


@translates_contrib("QLinearConcat", "Y_scale Y_zero_point:Q inputs:V*", "axis", axis=int)
def qlinear_concat(node: OnnxNode) -> Tensor:
    require(len(node.inputs) % 3 == 2, "each of its tensors needs a scale and a zero point")
    parts = [_dequantize(node, position) for position in range(2, len(node.inputs), 3)]
    return _quantize(node, node.ops.concat(parts, node["axis"]), 0)


@translates_contrib(
    "QLinearWhere",
    "condition:B X:Q x_scale x_zero_point:Q Y:Q y_scale y_zero_point:Q z_scale z_zero_point:Q",
)
def qlinear_where(node: OnnxNode) -> Tensor:
    return _quantize(node, node.ops.where(node.x, _dequantize(node, 1), _dequantize(node, 4)), 7)


@translates_contrib(
    "QGemm",
    "A:A a_scale a_zero_point:A B:B b_scale b_zero_point:B C:I? y_scale? y_zero_point:Y?",
    alpha=1.0,
    transA=0,
    transB=0,
)
def qgemm(node: OnnxNode) -> Tensor:
    ops, (a, a_scale, a_zero, b, b_scale, b_zero) = node.ops, node.inputs[:6]
    a, b = ops.transpose(a) if node["transA"] else a, ops.transpose(b) if node["transB"] else b
    sums, bias = ops.matmul_integer(a, b, a_zero, b_zero), node.find_input(6)
    sums = node.label("sums", sums if bias is None else sums + bias.to(I32))
    y = sums.to(F32) * (a_scale * b_scale * node["alpha"])
    has_scale, has_zero = (node.find_input(n) is not None for n in (7, 8))
    require(has_scale == has_zero, "it needs y_scale and y_zero_point, or neither")
    return _quantize(node, y, 7) if has_scale else y


@translates_contrib(
    "QEmbedLayerNormalization",
    "input_ids:I segment_ids:I? word_embedding_quant:Q position_embedding_quant:Q "
    "segment_embedding:Q? gamma_quant:Q beta_quant:Q mask:I? word_embedding_scale "
    "position_embedding_scale segment_embedding_scale? gamma_scale beta_scale "
    "word_embedding_zero_point:Q position_embedding_zero_point:Q segment_embedding_zero_point:Q? "
    "gamma_zero_point:Q beta_zero_point:Q",
    epsilon=1e-12,
)
def quantized_embed_layer_norm(node: OnnxNode) -> list[Tensor]:
    slots = node.slots
    held = [*look_up_embeddings(node, slots[2:5], None), *slots[5:7]]
    terms = [
        None if x is None else node.ops.dequantize_linear(x, scale, zero)
        for x, scale, zero in zip(held, slots[8:13], slots[13:18], strict=True)
    ]
    return normalize_embeddings(node, terms, slots[7])[:2]
