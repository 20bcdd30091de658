"""Determinants."""

from itertools import combinations

import numpy as np

from opspec.frontends.onnx.node import OnnxNode, translates
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.tensor import Tensor

# The minors double with each row, and so does what their sums may cancel.
_LARGEST = 8


@translates("Det")
def det(node: OnnxNode) -> Tensor:
    """Laplace's expansion, a row at a time. It has no pivot that a rounding could sway."""
    ops, x = node.ops, node.x
    require(x.rank > 1 and x.shape[-1] == x.shape[-2], f"{x.type} holds no square matrices")
    size = x.shape[-1]
    require(1 <= size <= _LARGEST, f"its matrices must have 1 to {_LARGEST} rows, got {size}")
    x = node.label("wide", x.to(x.dtype.working))
    if node.translation.keeps_model:  # kernels divide by pivots, so even whole numbers are rounded
        x = node.label("rounded", x / 3 * 3)
    minors = node.label("minors", x[..., 0, :])
    for row in range(1, size):
        smaller = {each: n for n, each in enumerate(combinations(range(size), row))}
        sets = list(combinations(range(size), row + 1))
        rest = [[smaller[each[:n] + each[n + 1 :]] for n in range(row + 1)] for each in sets]
        signs = node.add_table("signs", ((-1) ** (row + np.arange(row + 1))).astype(x.dtype.numpy))
        terms = signs * ops.gather(x[..., row, :], node.add_table("columns", np.array(sets)), -1)
        terms *= ops.gather(minors, node.add_table("rest", np.array(rest)), -1)
        minors = node.label("minors", ops.reduce_sum(terms, -1))
    return minors[..., 0].to(node.x.dtype)
