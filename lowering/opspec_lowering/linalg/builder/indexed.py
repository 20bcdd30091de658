"""Reads and writes at positions that are data. The caller keeps them in range."""

from collections.abc import Callable
from typing import Any

from opspec_lowering.graph import Shape, TensorType
from opspec_lowering.linalg.bindings import ir
from opspec_lowering.linalg.builder.core import Emitter, Tensor
from opspec_lowering.linalg.builder.pointwise import Reader, reader
from opspec_lowering.linalg.builder.region import emit_generic
from opspec_lowering.linalg.builder.scalar import Scalar, element_type, loop_index


def gather(
    x: Tensor,
    indices: Tensor,
    shape: Shape,
    first_loop: int,
    body: Callable[[list[Scalar], Scalar, Reader], Scalar],
) -> Tensor:
    """`body(at, index, source)` of each element. The indices' axes start at `first_loop`."""
    type_ = TensorType(x.dtype, shape)

    def emit(emitter: Emitter) -> Any:
        source = reader(emitter, x)
        return emit_generic(
            [Scalar(emitter(indices), indices.dtype)],
            [Scalar(emitter.empty(type_), x.dtype)],
            len(shape),
            lambda loops: [loops[first_loop : first_loop + indices.rank], loops],
            lambda index, _: [body([loop_index(n) for n in range(len(shape))], index, source)],
        )[0]

    return Tensor(type_, emit)


def scatter(
    x: Tensor, positions: Tensor, updates: Tensor, combine: Callable[[Scalar, Scalar], Scalar]
) -> Tensor:
    """Row n of `positions` leads to the part of x that becomes `combine(part, updates[n])`.

    Linalg has no scatter, so front ends hand IREE its own. It applies the rows in order.
    """

    def emit(emitter: Emitter) -> Any:
        values = [emitter(each) for each in (updates, positions, x)]
        attributes = {
            "dimension_map": ir.DenseI64ArrayAttr.get(list(range(positions.shape[1]))),
            "unique_indices": ir.BoolAttr.get(False),
        }
        created = ir.Operation.create(
            "iree_linalg_ext.scatter", [values[-1].type], values, attributes, regions=1
        )
        block = created.regions[0].blocks.append(*[element_type(x.dtype)] * 2)
        with ir.InsertionPoint(block):
            update, old = (Scalar(argument, x.dtype) for argument in block.arguments)
            ir.Operation.create("iree_linalg_ext.yield", [], [combine(old, update).value])
        return created.result

    return x if updates.is_empty else Tensor(x.type, emit)
