"""ONNX Runtime's fusions of products, activations and norms."""

from collections.abc import Sequence
from typing import Any

from opspec.frontends.onnx.contrib import translates_contrib
from opspec.frontends.onnx.node import OnnxNode
from opspec.frontends.onnx.ops.norms import compute_moments
from opspec.frontends.onnx.ops.reductions import gemm
from opspec.frontends.onnx.ops.windows import CONV_ATTRIBUTES, read_conv_attributes
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import F32, I32
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.tensor import Tensor

# Our op for each, and how many parameters it takes.
_ACTIVATIONS = {
    **{name: (name.lower(), 0) for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign")},
    "LeakyRelu": ("leaky_relu", 1),
    "Elu": ("elu", 1),
    "ThresholdedRelu": ("thresholded_relu", 1),
    "Selu": ("selu", 2),
    "HardSigmoid": ("hard_sigmoid", 2),
    "Clip": ("clip", 2),
}
_TRANSPOSES: dict[str, Any] = {"transA": 0, "transB": 0}


def add_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return x
    require(bias.shape == x.shape[-1:], f"its bias must be a vector that fits {x}, got {bias}")
    return x + bias


@translates_contrib("Gelu", "X")
@translates_contrib("BiasGelu", "A B")
@translates_contrib("FastGelu", "X bias?")
def gelu(node: OnnxNode) -> Tensor:
    x = add_bias(node.x, node.find_input(1))
    return node.ops.gelu(x, "tanh" if node.op == "FastGelu" else "none")


@translates_contrib("GemmFastGelu", "X W bias?")
def gemm_fast_gelu(node: OnnxNode) -> Tensor:
    return node.ops.gelu(add_bias(node.x @ node.inputs[1], node.find_input(2)), "tanh")


@translates_contrib("BiasSplitGelu", "X bias")
def bias_split_gelu(node: OnnxNode) -> Tensor:
    value, gate = node.ops.split(add_bias(*node.inputs), 2, axis=-1)
    return node.ops.multiply(value, node.ops.gelu(gate))


@translates_contrib("QuickGelu", "X", alpha=1.702)
def quick_gelu(node: OnnxNode) -> Tensor:
    return node.ops.swish(node.x, node["alpha"])


@translates_contrib("BiasAdd", "X bias skip")
def bias_add(node: OnnxNode) -> Tensor:
    x, bias, skip = node.inputs
    return add_bias(x, bias) + skip


@translates_contrib("TransposeMatMul", "A B", alpha=1.0, **_TRANSPOSES)
@translates_contrib("FusedMatMul", "A B", alpha=1.0, transBatchA=0, transBatchB=0, **_TRANSPOSES)
def fused_matmul(node: OnnxNode) -> Tensor:
    operands = []
    for side, x in zip("AB", node.inputs, strict=True):
        axes = list(range(x.rank))
        if node[f"transBatch{side}"]:
            require(x.rank > 2, f"transBatch{side} needs three axes or more, got {x}")
            axes = [*axes[1:-1], 0, axes[-1]]
        if node[f"trans{side}"]:
            axes[-2:] = axes[-2:][::-1]
        operands.append(x if axes == sorted(axes) else node.ops.transpose(x, axes))
    y = node.ops.matmul(*operands)
    return y if node["alpha"] == 1 else y * node["alpha"]


def _activate(node: OnnxNode, x: Tensor, parameters: Sequence[float]) -> Tensor:
    name = node["activation"]
    if name:
        require(name in _ACTIVATIONS, f"its activation '{name}' is not supported")
    op, count = _ACTIVATIONS.get(name, ("", 0))
    require(
        len(parameters) == count,
        f"its activation '{name or ''}' takes {count} parameters, got {len(parameters)}",
    )
    return node.ops.call(op, x, *parameters) if op else x


@translates_contrib(
    "FusedGemm",
    "A B C?",
    alpha=1.0,
    beta=1.0,
    activation=str,
    activation_alpha=float,
    activation_beta=float,
    activation_gamma=float,
    **_TRANSPOSES,
)
def fused_gemm(node: OnnxNode) -> Tensor:
    second = "gamma" if node["activation"] == "Selu" else "beta"
    parameters = (node[f"activation_{name}"] for name in ("alpha", second))
    return _activate(node, gemm(node), [each for each in parameters if each is not None])


@translates_contrib(
    "FusedConv", "X W B? Z?", activation=str, activation_params=list[float], **CONV_ATTRIBUTES
)
def fused_conv(node: OnnxNode) -> Tensor:
    x, w, bias, addend = map(node.find_input, range(4))
    y = node.ops.conv(x, w, bias, **read_conv_attributes(node))
    return _activate(node, y if addend is None else y + addend, node["activation_params"] or [])


def _normalize_rms(node: OnnxNode, x: Tensor, scale: Tensor, axis: int) -> list[Tensor]:
    """The result, and the reciprocal of what x was divided by."""
    ops, epsilon, axes = node.ops, node["epsilon"], list(range(x.rank))[axis:]
    squares = ops.reduce_mean(ops.square(x.wide()), axes, keepdims=True)
    y = ops.rms_norm(x, scale, axis=axis, epsilon=epsilon)
    return [y.to(scale.dtype), ops.rsqrt(squares + epsilon).to(F32)]


@translates_contrib(
    "SimplifiedLayerNormalization", "X scale:V", domain="", axis=-1, epsilon=1e-5, stash_type=1
)
def simplified_layer_norm(node: OnnxNode) -> list[Tensor]:
    return _normalize_rms(node, node.x, node.inputs[1], node["axis"])


def _add_skip(node: OnnxNode, bias: Tensor | None) -> Tensor:
    x, skip = node.inputs[:2]
    total = x + skip
    require(total.shape == x.shape, f"its skip must broadcast to {x}, got {skip}")
    return node.label("sum", add_bias(total, bias))


@translates_contrib("SkipLayerNormalization", "input skip gamma beta? bias?", epsilon=1e-12)
def skip_layer_norm(node: OnnxNode) -> list[Tensor]:
    x, epsilon = _add_skip(node, node.find_input(4)), node["epsilon"]
    y = node.ops.layer_norm(x, node.inputs[2], node.find_input(3), epsilon=epsilon)
    mean, variance = compute_moments(node, x, [-1], F32)
    return [y, mean, node.ops.rsqrt(variance + epsilon), x]


@translates_contrib("SkipSimplifiedLayerNormalization", "input skip gamma bias?", epsilon=1e-12)
def skip_simplified_layer_norm(node: OnnxNode) -> list[Tensor]:
    x = _add_skip(node, node.find_input(3))
    y, reciprocal = _normalize_rms(node, x, node.inputs[2], -1)
    return [y, node.ops.full(reciprocal.type, 0), reciprocal, x]  # it takes no mean away


def look_up_embeddings(
    node: OnnxNode, tables: Sequence[Tensor | None], positions: Tensor | None
) -> list[Tensor | None]:
    """The rows for each token's word, position and segment. The last may be absent."""
    ops, words, segments = node.ops, node.x, node.find_input(1)
    require(words.rank == 2, f"its input_ids must be [batch, sequence], got {words}")
    require(
        (segments is None) == (tables[2] is None),
        "segment_ids and their table go together",
    )
    if positions is None and tables[1] is not None:
        length, most = words.shape[1], tables[1].shape[0]
        require(length <= most, f"it has {most} positions for a sequence of {length}")
        positions = ops.iota(TensorType(I32, (length,)))
    rows: list[Tensor | None] = []
    for table, ids in zip(tables, (words, positions, segments), strict=True):
        if table is not None and ids is not None:
            node.translation.limit_indices(ids, table.shape[0])
        rows.append(None if table is None else ops.gather(table, ids))
    return rows


def normalize_embeddings(
    node: OnnxNode, terms: Sequence[Tensor | None], mask: Tensor | None
) -> list[Tensor]:
    """From the three rows, the scale and the bias: the result, each mask's length and the sum."""
    ops, (word, position, segment, scale, bias) = node.ops, terms
    total = ops.add(word, position)
    total = node.label("sum", total if segment is None else total + segment)
    if mask is None:
        lengths = ops.full(TensorType(I32, node.x.shape[:1]), 0)
    else:
        node.translation.limit_indices(mask, 2)
        lengths = ops.reduce_sum((mask == 1).to(I32), -1)
    return [ops.layer_norm(total, scale, bias, epsilon=node["epsilon"]), lengths, total]


@translates_contrib(
    "EmbedLayerNormalization",
    "input_ids:I segment_ids:I? word_embedding position_embedding segment_embedding? gamma beta "
    "mask:I? position_ids:I?",
    epsilon=1e-12,
    mask_index_type=int,
)
def embed_layer_norm(node: OnnxNode) -> list[Tensor]:
    node.ignore("mask_index_type")  # only shape inference reads it
    rows = look_up_embeddings(node, node.slots[2:5], node.find_input(8))
    return normalize_embeddings(node, [*rows, *node.slots[5:7]], node.find_input(7))
