"""Random weights, scaled so that a deep network's signal neither dies nor explodes."""

import math

from opspec.frontends.onnx.node import OnnxNode
from opspec.program.data import Source
from opspec_lowering.ops.tensor import Tensor

_BIAS = ("uniform", -0.1, 0.1)
# Below 1, or each residual block would double the variance.
_SCALE = ("uniform", 0.5, 1)
_NORMS = ("InstanceNormalization", "LayerNormalization", "GroupNormalization", "RMSNormalization")
_BY_POSITION: dict[str, dict[int, tuple[str, float, float]]] = {
    **{op: {2: _BIAS} for op in ("Conv", "ConvTranspose", "Gemm")},
    **{op: {1: _SCALE, 2: _BIAS} for op in _NORMS},
    "Mul": {1: _SCALE},
    "Add": {0: _BIAS, 1: _BIAS},
    "PRelu": {1: ("uniform", 0, 0.25)},
    "Gather": {0: ("normal", 0, 1)},
    "BatchNormalization": {1: _SCALE, 2: _BIAS, 3: _BIAS, 4: ("uniform", 0.5, 1.5)},
}


def choose_generator(node: OnnxNode, position: int, weight: Tensor) -> Source | None:
    """None if the operand is not a weight."""
    is_constant = node.translation.is_constant
    if not (is_constant(weight) and weight.dtype.is_float and weight.type.size > 1):
        return None
    if all(map(is_constant, node.inputs)):  # a weight in the making, or a shape
        return None
    chosen = _BY_POSITION.get(node.op, {}).get(position)
    if position == 1 and weight.rank > 1 and (variance := _choose_variance(node, weight)):
        chosen = "normal", 0, float(f"{math.sqrt(variance):.3g}")
    return Source(chosen[0], weight.type, chosen[1:]) if chosen else None


def _choose_variance(node: OnnxNode, weight: Tensor) -> float | None:
    """He's for a filter, as a ReLU mostly follows; LeCun's for a matrix, which often ends a net."""
    shape = [max(extent, 1) for extent in weight.shape]
    match node.op:
        case "Conv":
            return 2 / math.prod(shape[1:])
        case "ConvTranspose":
            overlap = math.prod(shape[2:]) / math.prod(node["strides"] or [])
            return float(2 * node["group"] / (shape[0] * overlap))
        case "Gemm":
            return 1 / shape[1 if node["transB"] else 0]
        case "MatMul":
            return 1 / shape[-2]
    return None
