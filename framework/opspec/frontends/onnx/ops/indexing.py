"""Gathers, scatters and one-hot."""

import numpy as np

from opspec.frontends.onnx.node import OnnxNode, translates
from opspec_lowering.graph.dtypes import BOOL, I64
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.tensor import Tensor


@translates("Gather", "GatherElements")
def gather(node: OnnxNode) -> Tensor:
    x, indices = node.inputs
    axis = node.normalize_axis(node["axis"])
    node.translation.limit_indices(indices, x.shape[axis])
    op = node.ops.gather if node.op == "Gather" else node.ops.gather_elements
    return op(x, indices, axis=axis)


@translates("GatherND")
def gather_nd(node: OnnxNode) -> Tensor:
    return node.ops.gather_nd(*node.inputs, batch_dims=node["batch_dims"])


@translates("Compress")
def compress(node: OnnxNode) -> Tensor:
    x, condition = node.inputs
    kept = np.flatnonzero(node.translation.fold(condition, "condition"))
    if node["axis"] is None:
        x, axis = node.ops.reshape(x, [-1]), 0
    else:
        axis = node.normalize_axis(node["axis"])
    require((kept < x.shape[axis]).all(), "its condition is longer than the axis")
    return node.ops.gather(x, node.add_table("kept", kept), axis=axis)


@translates("Scatter", "ScatterElements")
def scatter_elements(node: OnnxNode) -> Tensor:
    axis = node.normalize_axis(node["axis"])
    node.translation.limit_indices(node.inputs[1], node.x.shape[axis])
    return node.ops.scatter_elements(*node.inputs, axis=axis, reduction=node["reduction"])


@translates("ScatterND")
def scatter_nd(node: OnnxNode) -> Tensor:
    return node.ops.scatter_nd(*node.inputs, reduction=node["reduction"])


@translates("OneHot")
def one_hot(node: OnnxNode) -> Tensor:
    indices, _, values = node.inputs
    depth = node.fold_number("depth")
    depth = int(depth) if isinstance(depth, float) else depth
    node.translation.limit_indices(indices, depth)
    whole = indices if indices.dtype.is_integer else indices.to(I64)
    hot = node.ops.one_hot(whole, depth, axis=node["axis"], dtype=BOOL)
    return node.ops.where(hot, values[1], values[0])
