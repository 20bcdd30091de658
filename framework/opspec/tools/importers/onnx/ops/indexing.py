"""Gathers, scatters and one-hot."""

import numpy as np

from opspec.tools.importers.onnx.errors import require
from opspec.tools.importers.onnx.node import OnnxNode, Term, call, converted, translates
from opspec_lowering.graph.dtypes import BOOL, I64


@translates("Gather", "GatherElements")
def gather(node: OnnxNode) -> Term:
    x, indices = node.inputs
    axis = node.axis(node["axis"])
    node.draft.keep_below(indices, x.shape[axis])
    return call("gather" if node.op == "Gather" else "gather_elements", x, indices, axis=axis)


@translates("GatherND")
def gather_nd(node: OnnxNode) -> Term:
    return call("gather_nd", *node.inputs, batch_dims=node["batch_dims"])


@translates("Compress")
def compress(node: OnnxNode) -> Term:
    x, condition = node.inputs
    kept = np.flatnonzero(node.fold(condition, "condition"))
    flat = node["axis"] is None
    axis = 0 if flat else node.axis(node["axis"])
    source = node.let("flat", call("reshape", x, [-1])) if flat else x
    require((kept < source.shape[axis]).all(), "its condition is longer than the axis")
    return call("gather", source, node.table("kept", kept), axis=axis)


@translates("Scatter", "ScatterElements")
def scatter_elements(node: OnnxNode) -> Term:
    axis = node.axis(node["axis"])
    node.draft.keep_below(node.inputs[1], node.x.shape[axis])
    return call("scatter_elements", *node.inputs, axis=axis, reduction=node["reduction"])


@translates("ScatterND")
def scatter_nd(node: OnnxNode) -> Term:
    return call("scatter_nd", *node.inputs, reduction=node["reduction"])


@translates("OneHot")
def one_hot(node: OnnxNode) -> Term:
    indices, _, values = node.inputs
    depth = node.number("depth")
    depth = int(depth) if isinstance(depth, float) else depth
    node.draft.keep_below(indices, depth)
    whole = indices if indices.dtype.is_integer else converted(indices, indices.dtype, I64)
    hot = call("one_hot", whole, depth, axis=node["axis"], dtype=BOOL)
    return f"where({hot}, {values}[1], {values}[0])"
