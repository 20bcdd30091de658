"""Computes shape-valued tensors while translating, and only when an op asks for one.

A tensor that holds dynamic extents is an array of Python objects, so that each extent keeps its
formula through the few ops that exporters compute shapes with.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from opspec.frontends.onnx.node import OnnxNode
from opspec.frontends.onnx.translation import Foldable
from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.errors import RuleError
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.ops.tensor import Tensor

# The ops that only move elements, and which of their operands they move.
_MOVERS = {
    **dict.fromkeys(["Gather", "Slice", "Reshape", "Squeeze", "Unsqueeze"], slice(1)),
    **dict.fromkeys(["Identity", "Flatten", "Transpose", "Expand", "Split", "Tile"], slice(1)),
    "Concat": slice(None),
    "Where": slice(1, None),
}
_CASTS = ("Cast", "CastLike")
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: a // b if (a < 0) == (b < 0) else -(-a // b),
}


def make_extents_array(extents: Any) -> Array:
    array = np.array(extents, object)
    return array if any(map(is_dynamic, array.flat)) else array.astype(np.int64)


def list_moved_operands(node: OnnxNode) -> list[Tensor]:
    """The operands whose numbers the op passes on as they are."""
    moved = slice(1) if node.op in _CASTS else _MOVERS.get(node.op, slice(0))
    return [each for each in node.slots[moved] if each is not None]


def plan_fold(node: OnnxNode, opset: int, position: int, output: Tensor) -> Foldable | None:
    """How to compute one of the node's outputs, if all that it reads can be computed."""
    # CastLike reads only the dtype of its second operand.
    slots = node.slots[:1] if node.op == "CastLike" else node.slots
    operands = {n: node.translation.find_foldable(x) for n, x in enumerate(slots) if x is not None}
    known = {n: each for n, each in operands.items() if each}
    if len(known) < len(operands) or any(map(callable, node.attributes.values())):
        return None

    @functools.cache
    def compute() -> Array:
        arrays = [known[n].compute() if n in known else None for n in range(len(slots))]
        return _compute_output(node, opset, arrays, position, output.type)

    return Foldable(compute, frozenset[str]().union(*(each.inputs for each in known.values())))


def _compute_output(
    node: OnnxNode, opset: int, arrays: Sequence[Any], position: int, result: TensorType
) -> Array:
    op, dtype = node.op, result.dtype
    is_symbolic = dtype.is_integer and any(a is not None and a.dtype == object for a in arrays)
    if op in _CASTS:
        return np.asarray(arrays[0] if is_symbolic else arrays[0].astype(dtype.numpy))
    if is_symbolic and op in _ARITHMETIC:
        pairs = np.broadcast(*(each.astype(object) for each in arrays))
        return make_extents_array([_ARITHMETIC[op](a, b) for a, b in pairs]).reshape(pairs.shape)
    if is_symbolic and op == "ReduceProd" and result.size == 1:
        return make_extents_array(math.prod(arrays[0].flat)).reshape(result.shape)
    plain = [
        None if x is None else array.astype(x.dtype.numpy)
        for x, array in zip(node.slots, arrays, strict=True)
    ]
    if not is_symbolic or op not in _MOVERS:
        return _evaluate_node(node, opset, plain)[position]
    # The op moves each element's place in a table, which keeps the elements themselves.
    table: list[int] = []
    for slot in range(len(arrays))[_MOVERS[op]]:
        plain[slot] = len(table) + np.arange(arrays[slot].size).reshape(arrays[slot].shape)
        table += arrays[slot].ravel().tolist()
    places = _evaluate_node(node, opset, plain)[position]
    return make_extents_array([table[place] for place in places.flat]).reshape(places.shape)


def _evaluate_node(node: OnnxNode, opset: int, arrays: Sequence[Any]) -> list[Array]:
    inputs = ["" if array is None else f"in{n}" for n, array in enumerate(arrays)]
    outputs = [f"out{n}" for n in range(len(node.wanted))]
    feeds = {name: array for name, array in zip(inputs, arrays, strict=True) if name}
    try:
        proto = helper.make_node(node.op, inputs, outputs)
        proto.attribute.extend(_make_attribute(node, name) for name in node.attributes)
        declared = ([*map(helper.make_empty_tensor_value_info, n)] for n in (feeds, outputs))
        graph = helper.make_graph([proto], "folded", next(declared), next(declared))
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)
    except Exception as error:  # the evaluator has no error class of its own
        raise RuleError(f"cannot fold the {node.op} that it reads: {error}") from None
    return [np.asarray(each) for each in results]


def _make_attribute(node: OnnxNode, name: str) -> onnx.AttributeProto:
    value, kind = node.attributes[name], node.schema.attributes[name].type
    value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
    return helper.make_attribute(name, value, attr_type=kind.value)
