"""Constants, shapes, and ops that rearrange elements."""

import math
from typing import Any

import numpy as np

from opspec.language.printing import format_value
from opspec.tools.importers.onnx.draft import DraftTensor, Foldable, type_of, type_text
from opspec.tools.importers.onnx.errors import Refusal, require
from opspec.tools.importers.onnx.files import dtype_for
from opspec.tools.importers.onnx.folding import extents_array
from opspec.tools.importers.onnx.literals import number_text
from opspec.tools.importers.onnx.node import OnnxNode, Term, along, call, translates
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import I64
from opspec_lowering.graph.extents import is_always, is_dynamic

_CONSTANT_FORMS = {
    "value": None,
    **dict.fromkeys(["value_float", "value_floats"], "float32"),
    **dict.fromkeys(["value_int", "value_ints"], "int64"),
}
_TO_THE_END = 2**31 - 1  # exporters write the largest i32 or i64


@translates("Constant")
def constant(node: OnnxNode) -> Term:
    for form, dtype in _CONSTANT_FORMS.items():
        if node.has(form):
            return node.draft.constant(node.name_output(0), np.asarray(node[form], dtype))
    raise Refusal("it holds no dense tensor of numbers")


@translates("Shape", "Size")
def shape(node: OnnxNode) -> Term:
    extents = node.x.shape[node["start"] : node["end"]]
    if node.op == "Size":
        text, array = f"full(i64, {format_value(_product(extents))})", _product(extents)
        return DraftTensor(node.result(text).ref, Foldable(lambda: extents_array(array)))
    text = f"values(i64[{len(extents)}], {format_value(extents)})"
    return DraftTensor(node.result(text).ref, Foldable(lambda: extents_array(extents)))


def _product(extents: tuple[int, ...]) -> int:
    return math.prod(extents[1:], start=extents[0]) if extents else 1


@translates("ConstantOfShape")
def constant_of_shape(node: OnnxNode) -> Term:
    value = node["value"] if node.has("value") else np.zeros(1, np.float32)
    filler = f"full({type_of(value).dtype}, {number_text(value.reshape(()))})"
    return call("broadcast", filler, node.setting("input"))


@translates("Range")
def range_(node: OnnxNode) -> Term:
    """Only the length is folded: the device computes the elements."""
    node.ignore("stash_type")
    start, limit, delta = (node.number(name) for name in ("start", "limit", "delta"))
    require(delta != 0, "its delta is 0")
    first, _, step = node.inputs
    if first.dtype.is_float:
        count = math.ceil((limit - start) / delta)
    elif is_always(delta, 1):
        count = limit if is_always(start, 0) else limit - start
    else:
        count = -((start - limit) // delta)
    return f"{first} + iota({type_text(first.dtype, [max(count, 0)])}) * {step}"


@translates("EyeLike")
def eye_like(node: OnnxNode) -> Term:
    dtype = dtype_for(node["dtype"]) if node.has("dtype") else node.x.dtype
    return call("eye", TensorType(dtype, node.x.shape), k=node["k"])


@translates("Reshape")
def reshape(node: OnnxNode) -> Term:
    copies = not node["allowzero"]
    extents = [
        node.x.shape[axis] if copies and extent == 0 else extent
        for axis, extent in enumerate(node.setting("shape"))
    ]
    return call("reshape", node.x, extents)


@translates("Flatten")
def flatten(node: OnnxNode) -> Term:
    return call("flatten", node.x, axis=node["axis"])


@translates("Squeeze", "Unsqueeze")
def squeeze(node: OnnxNode) -> Term:
    return call(node.op.lower(), node.x, node.setting("axes"))


@translates("Transpose")
def transpose(node: OnnxNode) -> Term:
    return call("transpose", node.x, node["perm"])


@translates("Expand")
def expand(node: OnnxNode) -> Term:
    """Unlike `broadcast`, it stretches both ways."""
    wanted = node.setting("shape")
    rank = max(len(wanted), node.x.rank)
    own, wanted = ([*[1] * (rank - len(each)), *each] for each in (node.x.shape, wanted))
    extents = [a if is_always(b, 1) or b == 1 != a else b for a, b in zip(own, wanted, strict=True)]
    return call("broadcast", node.x, extents)


@translates("Tile")
def tile(node: OnnxNode) -> Term:
    repeats = node.setting("repeats")
    require(len(repeats) == node.x.rank, f"it needs {node.x.rank} repeats, got {len(repeats)}")
    return call("tile", node.x, repeats)


@translates("Concat")
def concat(node: OnnxNode) -> Term:
    return call("concat", node.inputs, axis=node.setting("axis", 1))


@translates("Split")
def split(node: OnnxNode) -> list[DraftTensor]:
    node.ignore("num_outputs")
    sizes = node.setting("split")
    parts = None if sizes else node.output_count
    return node.results(call("split", node.x, parts, axis=node["axis"], sizes=sizes or None))


@translates("Slice")
def slice_(node: OnnxNode) -> Term:
    starts, ends = node.setting("starts"), node.setting("ends")
    axes, steps = node.setting("axes", range(len(starts))), node.setting("steps", [1] * len(starts))
    index = [slice(None)] * node.x.rank
    for axis, start, end, step in zip(map(node.axis, axes), starts, ends, steps, strict=True):
        if step < 0 and start < -node.x.shape[axis]:  # ONNX clamps where NumPy takes nothing
            start = 0
        to_the_end = end >= _TO_THE_END if step > 0 else end <= -_TO_THE_END
        index[axis] = slice(
            None if step > 0 and is_always(start, 0) else start,
            None if to_the_end else end,
            None if step == 1 else step,
        )
    while index and index[-1] == slice(None):
        index.pop()
    return f"{node.x}{format_value(index)}" if index else node.x


@translates("DepthToSpace", "SpaceToDepth")
def depth_and_space(node: OnnxNode) -> Term:
    op = "depth_to_space" if node.op == "DepthToSpace" else "space_to_depth"
    return call(op, node.x, node["blocksize"], mode=(node["mode"] or "dcr").lower())


@translates("Trilu")
def trilu(node: OnnxNode) -> Term:
    return call("triu" if node["upper"] else "tril", node.x, k=node.number("k"))


@translates("Pad")
def pad(node: OnnxNode) -> Term:
    amounts, axes = node.setting("pads"), node.setting("axes")
    half = len(amounts) // 2
    require(half == len(axes or node.x.shape), f"it needs two pads an axis, got {len(amounts)}")
    pairs: list[Any] = list(zip(amounts[:half], amounts[half:], strict=True))
    mode, filler = node["mode"], node.optional(2)
    if mode != "constant" or filler is None:
        value = node["value"]
    elif filler.is_constant and not is_dynamic(value := node.number("constant_value")):
        value = int(value) if isinstance(value, bool) else value
    else:  # the filler is data, so it stays a tensor
        inside = call("pad", call("broadcast", True, node.x.shape), pairs, axes=axes)
        return call(
            "where", node.let("inside", inside), call("pad", node.x, pairs, axes=axes), filler
        )
    return call("pad", node.x, pairs, mode=mode, value=value, axes=axes)


@translates("ReverseSequence")
def reverse_sequence(node: OnnxNode) -> Term:
    x, lengths = node.inputs
    time = node.let("time", call("iota", TensorType(I64, x.shape), node["time_axis"]))
    length = node.let("length", along(lengths, node["batch_axis"], x.rank))
    source = f"where({time} < {length}, {length} - 1 - {time}, {time})"
    return call("gather_elements", x, source, axis=node["time_axis"])
