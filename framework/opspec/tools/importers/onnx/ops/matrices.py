"""Determinants."""

from itertools import combinations

import numpy as np

from opspec.tools.importers.onnx.errors import require
from opspec.tools.importers.onnx.node import OnnxNode, Term, call, converted, translates

# The minors double with each row, and so does what their sums may cancel.
_LARGEST = 8


@translates("Det")
def det(node: OnnxNode) -> Term:
    """Laplace's expansion, a row at a time. It has no pivot that a rounding could sway."""
    x, working = node.x, node.x.dtype.working
    require(x.rank > 1 and x.shape[-1] == x.shape[-2], f"{x.ref.type} holds no square matrices")
    size = x.shape[-1]
    require(1 <= size <= _LARGEST, f"its matrices must have 1 to {_LARGEST} rows, got {size}")
    x = node.let("wide", converted(x, x.dtype, working))
    minors = node.let("minors", f"{x}[..., 0, :]")
    for row in range(1, size):
        smaller = {each: n for n, each in enumerate(combinations(range(size), row))}
        sets = list(combinations(range(size), row + 1))
        rest = [[smaller[each[:n] + each[n + 1 :]] for n in range(row + 1)] for each in sets]
        signs = node.table("signs", ((-1) ** (row + np.arange(row + 1))).astype(working.numpy))
        factors = (
            call("gather", f"{x}[..., {row}, :]", node.table("columns", np.array(sets)), axis=-1),
            call("gather", minors, node.table("rest", np.array(rest)), axis=-1),
        )
        minors = node.let("minors", f"reduce_sum({signs} * {' * '.join(factors)}, -1)")
    return converted(f"{minors}[..., 0]", working, node.x.dtype)
