"""Reductions, rankings, softmaxes and products."""

import re

from opspec.tools.importers.onnx.draft import DraftTensor
from opspec.tools.importers.onnx.node import OnnxNode, Term, call, translates
from opspec_lowering.graph.dtypes import F32, F64

_REDUCTIONS = ("Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
_ON_FLOATS = ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp")


def _snake_case(op: str) -> str:
    return re.sub(r"(?<=.)([A-Z])", r"_\1", op).lower()


def _narrow(x: DraftTensor) -> bool:
    """Whether a spec's sum of x would be wider than ONNX's."""
    return x.dtype.is_integer and x.dtype.bits == 8


@translates(*(f"Reduce{name}" for name in _REDUCTIONS))
def reduce(node: OnnxNode) -> Term:
    x, op = node.x, _snake_case(node.op)
    unlisted: list[int] | None = [] if node["noop_with_empty_axes"] else None
    axes, keepdims = node.setting("axes") or unlisted, bool(node["keepdims"])
    if node.op in _ON_FLOATS and not x.dtype.is_float:
        # A norm is as large as its integers, which f32 holds only up to 2^24.
        real = call("convert", x, F64 if node.op == "ReduceL2" else F32)
        return call("convert", call(op, real, axes, keepdims=keepdims), x.dtype)
    return call(op, x, axes, keepdims=keepdims)


@translates("ArgMax", "ArgMin")
def arg_extreme(node: OnnxNode) -> Term:
    keepdims, last = bool(node["keepdims"]), bool(node["select_last_index"])
    return call(node.op.lower(), node.x, node["axis"], keepdims=keepdims, select_last_index=last)


@translates("CumSum")
def cumsum(node: OnnxNode) -> Term:
    exclusive, reverse = bool(node["exclusive"]), bool(node["reverse"])
    out = node.x.dtype if _narrow(node.x) else None
    return call(
        "cumsum", node.x, node.number("axis"), exclusive=exclusive, reverse=reverse, out=out
    )


@translates("TopK")
def top_k(node: OnnxNode) -> list[DraftTensor]:
    node.ignore("sorted")  # any order is right without it
    count = node.number("K") if node.version >= 10 else node["k"]
    largest = node["largest"] != 0
    return node.results(call("top_k", node.x, count, axis=node["axis"], largest=largest))


@translates("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: OnnxNode) -> Term:
    x, op, axis = node.x, _snake_case(node.op), node.axis(node["axis"])
    if node.version >= 13 or axis == x.rank - 1:
        return call(op, x, axis)
    # Older opsets take all the axes from `axis` on as one.
    return call("reshape", call(op, call("flatten", x, axis), 1), x.shape)


@translates("Gemm")
def gemm(node: OnnxNode) -> Term:
    node.ignore("broadcast")
    factors = {name: node[name] for name in ("alpha", "beta")}
    trans_a, trans_b = bool(node["transA"]), bool(node["transB"])
    return call("gemm", *node.inputs, **factors, trans_a=trans_a, trans_b=trans_b)


@translates("Einsum")
def einsum(node: OnnxNode) -> Term:
    out = node.x.dtype if _narrow(node.x) else None
    return call("einsum", node.inputs, node["equation"].replace(" ", ""), out=out)
