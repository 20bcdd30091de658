"""Constants, shapes, and ops that rearrange elements."""

import math

import numpy as np

from opspec.frontends.onnx.files import read_dtype
from opspec.frontends.onnx.folding import make_extents_array
from opspec.frontends.onnx.node import OnnxNode, align_vector, translates
from opspec.frontends.onnx.translation import Foldable
from opspec.program.data import Source
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import BOOL, I64
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.graph.extents import is_always, is_dynamic
from opspec_lowering.ops.tensor import Tensor

_CONSTANT_FORMS = {
    "value": None,
    **dict.fromkeys(["value_float", "value_floats"], "float32"),
    **dict.fromkeys(["value_int", "value_ints"], "int64"),
}
_TO_THE_END = 2**31 - 1  # exporters write the largest i32 or i64


@translates("Constant")
def constant(node: OnnxNode) -> Tensor:
    for form, dtype in _CONSTANT_FORMS.items():
        if form in node.attributes:
            return node.translation.add_constant(np.asarray(node[form], dtype))
    raise RuleError("it holds no dense tensor of numbers")


@translates("Shape", "Size")
def shape(node: OnnxNode) -> Tensor:
    extents = node.x.shape[node["start"] : node["end"]]
    elements = make_extents_array(math.prod(extents) if node.op == "Size" else extents)
    source = Source("values", TensorType(I64, elements.shape), tuple(elements.ravel().tolist()))
    y = node.translation.add_constant(source)
    node.translation.set_foldable(y, Foldable(lambda: elements))
    return y


@translates("ConstantOfShape")
def constant_of_shape(node: OnnxNode) -> Tensor:
    value = np.zeros(1, np.float32) if node["value"] is None else node["value"]
    filler = node.translation.add_constant(value.reshape(()))
    return node.ops.broadcast(filler, node.fold_setting("input"))


@translates("Range")
def range_(node: OnnxNode) -> Tensor:
    """Only the length is folded: the device computes the elements."""
    node.ignore("stash_type")
    start, limit, delta = (node.fold_number(name) for name in ("start", "limit", "delta"))
    require(delta != 0, "its delta is 0")
    first, _, step = node.inputs
    if first.dtype.is_float:
        count = math.ceil((limit - start) / delta)
    elif is_always(delta, 1):
        count = limit - start
    else:
        count = -((start - limit) // delta)
    return first + node.ops.iota(TensorType(first.dtype, (max(count, 0),))) * step


@translates("EyeLike")
def eye_like(node: OnnxNode) -> Tensor:
    dtype = node.x.dtype if node["dtype"] is None else read_dtype(node["dtype"])
    return node.ops.eye(TensorType(dtype, node.x.shape), k=node["k"])


@translates("Reshape")
def reshape(node: OnnxNode) -> Tensor:
    copies = not node["allowzero"]
    extents = [
        node.x.shape[axis] if copies and extent == 0 else extent
        for axis, extent in enumerate(node.fold_setting("shape"))
    ]
    return node.ops.reshape(node.x, extents)


@translates("Flatten")
def flatten(node: OnnxNode) -> Tensor:
    return node.ops.flatten(node.x, axis=node["axis"])


@translates("Squeeze", "Unsqueeze")
def squeeze(node: OnnxNode) -> Tensor:
    op = node.ops.squeeze if node.op == "Squeeze" else node.ops.unsqueeze
    return op(node.x, node.fold_setting("axes"))


@translates("Transpose")
def transpose(node: OnnxNode) -> Tensor:
    return node.ops.transpose(node.x, node["perm"])


@translates("Expand")
def expand(node: OnnxNode) -> Tensor:
    """Unlike `broadcast`, it stretches both ways."""
    wanted = node.fold_setting("shape")
    rank = max(len(wanted), node.x.rank)
    own, wanted = ([*[1] * (rank - len(each)), *each] for each in (node.x.shape, wanted))
    extents = [a if is_always(b, 1) or b == 1 != a else b for a, b in zip(own, wanted, strict=True)]
    return node.ops.broadcast(node.x, extents)


@translates("Tile")
def tile(node: OnnxNode) -> Tensor:
    repeats = node.fold_setting("repeats")
    require(len(repeats) == node.x.rank, f"it needs {node.x.rank} repeats, got {len(repeats)}")
    return node.ops.tile(node.x, repeats)


@translates("Concat")
def concat(node: OnnxNode) -> Tensor:
    return node.ops.concat(node.inputs, axis=node.fold_setting("axis", 1))


@translates("Split")
def split(node: OnnxNode) -> list[Tensor]:
    node.ignore("num_outputs")
    sizes, count = node.fold_setting("split") or None, len(node.wanted)
    require(len(sizes or node.wanted) == count, f"it needs {count} sizes, got {len(sizes or ())}")
    return list(node.ops.split(node.x, None if sizes else count, axis=node["axis"], sizes=sizes))


@translates("Slice")
def slice_(node: OnnxNode) -> Tensor:
    starts, ends = node.fold_setting("starts"), node.fold_setting("ends")
    axes = map(node.normalize_axis, node.fold_setting("axes", range(len(starts))))
    steps = node.fold_setting("steps", [1] * len(starts))
    index = [slice(None)] * node.x.rank
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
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
    return node.x[tuple(index)] if index else node.x


@translates("DepthToSpace", "SpaceToDepth")
def move_blocks(node: OnnxNode) -> Tensor:
    op = node.ops.depth_to_space if node.op == "DepthToSpace" else node.ops.space_to_depth
    return op(node.x, node["blocksize"], mode=(node["mode"] or "dcr").lower())


@translates("Trilu")
def trilu(node: OnnxNode) -> Tensor:
    return (node.ops.triu if node["upper"] else node.ops.tril)(node.x, k=node.fold_number("k"))


@translates("Pad")
def pad(node: OnnxNode) -> Tensor:
    ops, x, amounts, axes = node.ops, node.x, node.fold_setting("pads"), node.fold_setting("axes")
    half = len(amounts) // 2
    require(half == len(axes or x.shape), f"it needs two pads an axis, got {len(amounts)}")
    pairs = list(zip(amounts[:half], amounts[half:], strict=True))
    mode, filler = node["mode"], node.find_input(2)
    if mode != "constant" or filler is None:
        return ops.pad(x, pairs, mode=mode, value=node["value"], axes=axes)
    if node.translation.is_constant(filler):
        value = node.fold_number("constant_value")
        if not is_dynamic(value):
            return ops.pad(x, pairs, value=int(value) if x.dtype == BOOL else value, axes=axes)
    # The filler is data, so it stays a tensor.
    inside = node.label("inside", ops.pad(ops.broadcast(True, x.shape), pairs, axes=axes))
    return ops.where(inside, ops.pad(x, pairs, axes=axes), filler)


@translates("ReverseSequence")
def reverse_sequence(node: OnnxNode) -> Tensor:
    ops, (x, lengths), axis = node.ops, node.inputs, node["time_axis"]
    time = node.label("time", ops.iota(TensorType(I64, x.shape), axis))
    length = node.label("length", align_vector(lengths, node["batch_axis"], x.rank))
    return ops.gather_elements(x, ops.where(time < length, length - 1 - time, time), axis=axis)
