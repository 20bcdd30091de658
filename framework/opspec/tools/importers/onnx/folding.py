"""Computes shape-valued tensors at import, and only when an op asks for one.

A tensor that holds dynamic extents is an array of Python objects, so that each extent keeps its
formula through the few ops that exporters compute shapes with.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from opspec.tools.importers.onnx.draft import DraftTensor, Foldable
from opspec.tools.importers.onnx.errors import Refusal
from opspec_lowering.graph import Array
from opspec_lowering.graph.extents import is_dynamic

# The ops that only move elements, and which of their operands they move.
_MOVERS = {
    **dict.fromkeys(["Gather", "Slice", "Reshape", "Squeeze", "Unsqueeze"], slice(1)),
    **dict.fromkeys(["Identity", "Flatten", "Transpose", "Expand", "Split", "Tile"], slice(1)),
    "Concat": slice(None),
    "Where": slice(1, None),
}
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: a // b if (a < 0) == (b < 0) else -(-a // b),
}


def extents_array(extents: Any) -> Array:
    array = np.array(extents, object)
    return array if any(map(is_dynamic, array.flat)) else array.astype(np.int64)


def moved_operands(op: str, inputs: Sequence[DraftTensor | None]) -> list[DraftTensor]:
    """The operands whose numbers an op passes on as they are."""
    slots = slice(1) if op in ("Cast", "CastLike") else _MOVERS.get(op, slice(0))
    return [each for each in inputs[slots] if each]


def known_output(
    proto: onnx.NodeProto,
    opsets: Mapping[str, int],
    inputs: Sequence[DraftTensor | None],
    position: int,
    output: DraftTensor,
) -> Foldable | None:
    # CastLike reads only the dtype of its second operand.
    read = inputs[:1] if proto.op_type == "CastLike" else inputs
    sources = [each.known for each in read if each is not None]
    if None in sources or any(each.HasField("g") for each in proto.attribute):
        return None

    @functools.cache
    def elements() -> Array:
        arrays = [each.known.elements() if each and each.known else None for each in read]
        return _output(proto, opsets, arrays, inputs, position, output)

    return Foldable(elements, frozenset[str]().union(*(each.inputs for each in sources if each)))


def _output(
    proto: onnx.NodeProto,
    opsets: Mapping[str, int],
    arrays: Sequence[Any],
    inputs: Sequence[DraftTensor | None],
    position: int,
    output: DraftTensor,
) -> Array:
    op, dtype = proto.op_type, output.dtype
    symbolic = dtype.is_integer and any(a is not None and a.dtype == object for a in arrays)
    if op in ("Cast", "CastLike"):
        return np.asarray(arrays[0] if symbolic else arrays[0].astype(dtype.numpy))
    if symbolic and op in _ARITHMETIC:
        pairs = np.broadcast(*(each.astype(object) for each in arrays))
        return extents_array([_ARITHMETIC[op](a, b) for a, b in pairs]).reshape(pairs.shape)
    if symbolic and op == "ReduceProd" and output.ref.type.size == 1:
        return extents_array(math.prod(arrays[0].flat)).reshape(output.shape)
    plain = [
        each and array.astype(each.dtype.numpy) for each, array in zip(inputs, arrays, strict=True)
    ]
    if not symbolic or op not in _MOVERS:
        return _evaluated(proto, opsets, plain)[position]
    table: list[int] = []
    for slot in range(len(arrays))[_MOVERS[op]]:
        plain[slot] = len(table) + np.arange(arrays[slot].size).reshape(arrays[slot].shape)
        table += arrays[slot].ravel().tolist()
    places = _evaluated(proto, opsets, plain)[position]
    return extents_array([table[place] for place in places.flat]).reshape(places.shape)


def _evaluated(
    proto: onnx.NodeProto, opsets: Mapping[str, int], arrays: Sequence[Any]
) -> list[Array]:
    node = onnx.NodeProto()
    node.CopyFrom(proto)
    node.input[:] = [name and f"in{n}" for n, name in enumerate(proto.input)]
    feeds = {name: array for name, array in zip(node.input, arrays, strict=True) if name}
    try:
        graph = onnx.helper.make_graph(
            [node],
            "folded",
            [onnx.helper.make_empty_tensor_value_info(name) for name in feeds],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output],
        )
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(graph, opsets=dict(opsets)).run(None, feeds)
    except Exception as error:  # the evaluator has no error class of its own
        raise Refusal(f"cannot fold the {proto.op_type} that it reads: {error}") from None
    return [np.asarray(each) for each in results]
