"""Reductions, rankings, softmaxes and products."""

import re
from collections.abc import Callable

from opspec.frontends.onnx.node import OnnxNode, translates
from opspec_lowering.graph.dtypes import F32, F64, DType
from opspec_lowering.ops.tensor import Tensor

_REDUCTIONS = ("Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
_ON_FLOATS = ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp")


def _find_namesake(node: OnnxNode) -> Callable[..., Tensor]:
    """Such as our reduce_log_sum for ReduceLogSum."""
    op: Callable[..., Tensor] = getattr(node.ops, re.sub(r"(?<=.)([A-Z])", r"_\1", node.op).lower())
    return op


def _choose_sum_dtype(x: Tensor) -> DType | None:
    """The dtype of x, if our sum of it would be wider than ONNX's."""
    return x.dtype if x.dtype.is_integer and x.dtype.bits == 8 else None


@translates(*(f"Reduce{name}" for name in _REDUCTIONS))
def reduce(node: OnnxNode) -> Tensor:
    x, op = node.x, _find_namesake(node)
    unlisted: list[int] | None = [] if node["noop_with_empty_axes"] else None
    axes, keepdims = node.fold_setting("axes") or unlisted, bool(node["keepdims"])
    if node.op in _ON_FLOATS and not x.dtype.is_float:
        # A norm is as large as its integers, which f32 holds only up to 2^24.
        real = x.to(F64 if node.op == "ReduceL2" else F32)
        return op(real, axes, keepdims=keepdims).to(x.dtype)
    return op(x, axes, keepdims=keepdims)


@translates("ArgMax", "ArgMin")
def find_extreme(node: OnnxNode) -> Tensor:
    op = node.ops.argmax if node.op == "ArgMax" else node.ops.argmin
    keepdims, last = bool(node["keepdims"]), bool(node["select_last_index"])
    return op(node.x, node["axis"], keepdims=keepdims, select_last_index=last)


@translates("CumSum", "CumProd")
def accumulate(node: OnnxNode) -> Tensor:
    flags = {name: bool(node[name]) for name in ("exclusive", "reverse")}
    op = node.ops.cumsum if node.op == "CumSum" else node.ops.cumprod
    return op(node.x, node.fold_number("axis"), **flags, out=_choose_sum_dtype(node.x))


@translates("TopK")
def top_k(node: OnnxNode) -> list[Tensor]:
    node.ignore("sorted")  # any order is right without it
    count = node.fold_number("K") if node.version >= 10 else node["k"]
    return list(node.ops.top_k(node.x, count, axis=node["axis"], largest=node["largest"] != 0))


@translates("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: OnnxNode) -> Tensor:
    x, op, axis = node.x, _find_namesake(node), node.normalize_axis(node["axis"])
    if node.version >= 13 or axis == x.rank - 1:
        return op(x, axis)
    # Older opsets take all the axes from `axis` on as one.
    return node.ops.reshape(op(node.ops.flatten(x, axis), 1), x.shape)


@translates("SoftmaxCrossEntropyLoss")
def cross_entropy(node: OnnxNode) -> list[Tensor]:
    x, labels, weight = map(node.find_input, range(3))
    node.translation.limit_indices(node.inputs[1], node.x.shape[1])
    loss = node.ops.cross_entropy(
        x, labels, weight, 1, node["ignore_index"], reduction=node["reduction"]
    )
    return [loss, node.ops.log_softmax(x, 1)] if any(node.wanted[1:]) else [loss]


@translates("Gemm")
def gemm(node: OnnxNode) -> Tensor:
    node.ignore("broadcast")
    factors = {name: node[name] for name in ("alpha", "beta")}
    trans_a, trans_b = bool(node["transA"]), bool(node["transB"])
    return node.ops.gemm(*node.inputs, **factors, trans_a=trans_a, trans_b=trans_b)


@translates("Einsum")
def einsum(node: OnnxNode) -> Tensor:
    equation = node["equation"].replace(" ", "")
    return node.ops.einsum(node.inputs, equation, out=_choose_sum_dtype(node.x))
