"""The data on which ONNX defines an op. Our ops give some result for any other too."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opspec.frontends.onnx.node import OnnxNode
from opspec.program.onnx import UNFITTING
from opspec.program.rounding import mark_fitting
from opspec_lowering.graph import Array
from opspec_lowering.ops.tensor import Tensor, are_within

_SUMS = ("ReduceSum", "ReduceL1", "ReduceSumSquare", "ReduceProd")
_LENGTHS = {"ReverseSequence": 1, "RNN": 4, "GRU": 4, "LSTM": 4}  # the operand that holds them
_ORDERING = (
    "ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "TopK", "MaxPool", "GlobalMaxPool", "Hardmax",
    "QuantizeLinear", "DynamicQuantizeLinear",
)  # fmt: skip


def note_domain(node: OnnxNode, result: Tensor) -> None:
    """Notes what a compiler may assume of its operands, and keeps generated inputs to that."""
    if not node.inputs:
        return
    op, x, other = node.op, node.x, node.find_input(1)
    if op in ("Cast", "CastLike") and x.dtype.is_float and result.dtype.is_integer:
        ends = result.dtype.lowest, result.dtype.highest
        if result.dtype.bits < 8:  # it goes through i32, so the reference finds no such float
            _assume(node, "gets a float out of range", _fits, x, *ends)
        elif not node.translation.is_constant(x):  # no other data would avoid it
            _assume(node, UNFITTING, _fits, x, *ends)
    elif op in _ORDERING and x.dtype.is_float and x.value in node.translation.builder.inputs:
        _assume(node, "gets NaN", _has_no_nan, x)
    elif op in _SUMS and x.dtype.is_integer:
        axes = tuple(node.fold_setting("axes") or ()) or None
        _assume(node, "overflows", _cannot_overflow, x, op, axes, x.dtype.highest)
        most = 2 if op == "ReduceProd" else 100
        node.translation.limit_range(x, max(-most, int(x.dtype.lowest)), most)
    elif op in _LENGTHS and (lengths := node.find_input(_LENGTHS[op])) is not None:
        steps = int(x.shape[node["time_axis"] or node["layout"] or 0])
        _assume(node, "gets a length out of range", are_within, lengths, 0, steps)
        node.translation.limit_range(lengths, min(steps, 1), steps)
    elif op == "Dropout" and other is not None:
        node.translation.fill_with_zeros(other)  # its ratio is checked even where it is not used
    elif other is not None and other.dtype.is_integer:
        _note_arithmetic(node, x, other)
        _note_indices(node, x, other, result)


def _note_arithmetic(node: OnnxNode, a: Tensor, b: Tensor) -> None:
    t, dtype = node.translation, a.dtype
    if node.op in ("Div", "Mod"):
        _assume(node, "divides by zero, or overflows", _can_divide, a, b, dtype.lowest)
        t.limit_range(b, 1, 1 << (dtype.bits // 2))
    elif node.op == "BitShift":
        _assume(node, f"shifts by {dtype.bits} or more", are_within, b, 0, dtype.bits - 1)
        t.limit_indices(b, dtype.bits)
    elif node.op == "Pow":
        t.limit_indices(b, 5)
        if dtype.is_integer:
            _assume(node, "gives no integer that fits", _is_whole_power, a, b, dtype.highest)
            t.limit_range(a, max(-9, int(dtype.lowest)), 9)


def _note_indices(node: OnnxNode, x: Tensor, indices: Tensor, result: Tensor) -> None:
    op = node.op
    overwrites = op.startswith("Scatter") and node["reduction"] in (None, "none")
    if op in ("Gather", "GatherElements", "Scatter", "ScatterElements"):
        extent = int(x.shape[axis := node["axis"]])
        _assume(node, "gets an index out of range", are_within, indices, -extent, extent - 1)
        if overwrites and extent:
            _assume(node, "writes to an element twice", _are_distinct_along, indices, axis, extent)
    elif op in ("GatherND", "ScatterND"):
        extents = tuple(map(int, x.shape[node["batch_dims"] or 0 :][: indices.shape[-1]]))
        _assume(node, "gets an index out of range", _are_positions, indices, extents)
        node.translation.limit_indices(indices, min(extents, default=0))
        if overwrites and min(extents, default=0):
            _assume(node, "writes to an element twice", _are_distinct_positions, indices, extents)
    elif op == "MaxUnpool":
        _assume(node, "gets an index out of range", are_within, indices, 0, result.type.size - 1)
        node.translation.limit_indices(indices, result.type.size)
    elif op in ("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"):
        classes, ignored = int(x.shape[1]), node["ignore_index"]
        _assume(node, "gets a label out of range", _are_labels, indices, classes, ignored)
        node.translation.limit_indices(indices, classes)


def _assume(node: OnnxNode, or_else: str, test: Callable[..., Any], *arguments: Any) -> None:
    why = f"{node.op} {node.translation.builder.scope!r} {or_else}"
    node.translation.note_assumption(why, test, arguments)


def _fits(x: Array, lowest: int, highest: int) -> bool:
    return bool(mark_fitting(x, lowest, highest).all())


def _has_no_nan(x: Array) -> bool:
    return not np.isnan(x).any()


@np.errstate(over="ignore")
def _cannot_overflow(x: Array, op: str, axes: tuple[int, ...] | None, highest: int) -> bool:
    sizes = np.abs(x.astype(np.float64)) ** (2 if op == "ReduceSumSquare" else 1)
    totals = np.maximum(sizes, 1).prod(axes) if op == "ReduceProd" else sizes.sum(axes)
    return bool((totals < highest).all())


def _can_divide(a: Array, b: Array, lowest: int) -> bool:
    return bool(b.all() and not (lowest and ((a == lowest) & (b == -1)).any()))


@np.errstate(all="ignore")
def _is_whole_power(a: Array, b: Array, highest: int) -> bool:
    return bool((b >= 0).all() and (np.abs(a.astype(np.float64)) ** b < highest).all())


def _are_distinct_along(indices: Array, axis: int, extent: int) -> bool:
    return bool(np.diff(np.sort(indices.astype(np.int64) % extent, axis), axis=axis).all())


def _are_positions(rows: Array, extents: tuple[int, ...]) -> bool:
    return all(are_within(rows[..., at], -n, n - 1) for at, n in enumerate(extents))


def _are_distinct_positions(rows: Array, extents: tuple[int, ...]) -> bool:
    flat = rows.reshape(-1, len(extents)).astype(np.int64) % extents
    return len(np.unique(flat, axis=0)) == len(flat)


def _are_labels(labels: Array, classes: int, ignored: int | None) -> bool:
    return are_within(labels[labels != ignored], 0, classes - 1)
