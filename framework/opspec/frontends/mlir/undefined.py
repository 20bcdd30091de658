"""Marks what PyTorch and ONNX leave undefined, where our ops give some result for every input."""

from collections.abc import Iterator, Sequence

import numpy as np

from opspec.frontends.mlir.translation import Translation
from opspec.verdict.semantics.graph import find_index_extents
from opspec_lowering.graph import Node, Ref, with_operands
from opspec_lowering.graph.dtypes import I32, I64, DType
from opspec_lowering.ops import Trait, has_trait
from opspec_lowering.ops.tensor import Tensor


def mark_undefined(
    t: Translation, nodes: Sequence[Node], results: Sequence[Tensor], counts_back: bool
) -> list[Tensor]:
    """The results of one op that became these nodes. With `counts_back`, an index may be negative.

    An unwanted result may be None.
    """
    ys = list(results)
    for node in nodes:
        for where, why in _list_hazards(t, node, counts_back):
            for n, y in ((n, y) for n, y in enumerate(results) if y is not None):
                is_own = y.value == node.results[0] and where.shape in ((), y.shape)
                ys[n] = t.leave_open(ys[n], where if is_own else t.ops.reduce_any(where), why)
    return ys


def mark_unfitting(x: Tensor, dtype: DType) -> Tensor:
    """The floats that an integer dtype cannot hold."""
    wide, low = x.wide(), float(dtype.lowest)
    return ~((wide > low - 1 if low > -(2**24) else wide >= low) & (wide < dtype.highest + 1.0))


def _list_hazards(t: Translation, node: Node, counts_back: bool) -> Iterator[tuple[Tensor, str]]:
    """Each is a mask of the result's elements, or one bool for all of them."""
    type_, extents = node.results[0].type, find_index_extents(node.op, node.arguments)
    is_partial = node.op in ("convert", "left_shift", "right_shift")
    is_partial |= has_trait(node.op, Trait.DIVISION)
    if not (
        extents or has_trait(node.op, Trait.LABELLED) or (is_partial and type_.dtype.is_integer)
    ):
        return
    given = with_operands(node.arguments, t.ops.tensor)
    if "labels" in given:
        labels, classes = given["labels"].to(I64), given["x"].shape[given["axis"]]
        is_outside = ((labels < 0) | (labels >= classes)) & (labels != given["ignore_index"])
        yield t.ops.reduce_any(is_outside), "gets a label out of range"
    elif extents:
        if node.op != "one_hot" and not _is_ranked(t, given["indices"].value):
            yield from _list_index_hazards(t, node.op, given, extents, counts_back)
    elif node.op == "convert":
        if given["x"].dtype.is_float:
            yield mark_unfitting(given["x"], type_.dtype), "gets a float that does not fit"
    elif "count" in given:
        count, bits = given["count"], type_.dtype.bits
        yield t.broadcast((count < 0) | (count >= bits), type_.shape), f"shifts by {bits} or more"
    elif "b" in given and t.find_number(given["b"]) in (None, 0, -1):
        is_undefined = given["b"] == 0
        if type_.dtype.is_signed:
            is_undefined |= (given["a"] == type_.dtype.lowest) & (given["b"] == -1)
        yield t.broadcast(is_undefined, type_.shape), "divides by zero, or overflows"


def _list_index_hazards(
    t: Translation, op: str, given: dict[str, Tensor], extents: Sequence[int], counts_back: bool
) -> Iterator[tuple[Tensor, str]]:
    ops, indices = t.ops, given["indices"].to(I64)
    ends = ops.constant(np.squeeze(extents))
    is_outside = (indices >= ends) | (indices < (-ends if counts_back else 0))
    yield ops.reduce_any(is_outside), "gets an index out of range"
    reduction: object = given.get("reduction")
    if reduction == "none" and not t.is_constant(given["updates"]):
        zeros, ones = (
            t.broadcast(ops.literal(n, I32), given[key].shape)
            for n, key in enumerate(("x", "updates"))
        )
        writes = ops.call(op, **{**given, "x": zeros, "updates": ones, "reduction": "add"})
        yield writes > 1, "writes to one element more than once"


def _is_ranked(t: Translation, indices: Ref) -> bool:
    """Places that a sort found are in range, however doubtful a near tie makes them."""
    pending, seen = [indices], {indices.name}
    while pending:
        if node := t.builder.makers.get(pending.pop().name):
            if has_trait(node.op, Trait.RANKING):
                return True
            new = [x for x in node.operands if isinstance(x, Ref) and x.name not in seen]
            seen.update(x.name for x in new)
            pending += [x for x in new if x.type.dtype.is_integer]
    return False
