"""The same bits under another type."""

from typing import Any

from opspec_lowering.emit.linalg.bindings import ir
from opspec_lowering.emit.linalg.builder.core import Emitter, Value, tensor_type
from opspec_lowering.emit.linalg.builder.pointwise import elementwise
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import U4, U8, DType
from opspec_lowering.graph.packing import is_packed


def reinterpret(x: Value, dtype: DType) -> Value:
    """In a dtype of another width. The caller sees that the last axis holds whole elements."""
    type_ = TensorType(dtype, (*x.shape[:-1], x.shape[-1] * x.dtype.bits // dtype.bits))

    def emit(emitter: Emitter) -> Any:
        old, new = (emitter.mixed(shape)[0] for shape in (x.shape, type_.shape))
        sizes = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, len(old), len(new)])}
        values = [emitter(x), *old, *new]
        return ir.Operation.create(
            "iree_tensor_ext.bitcast", [tensor_type(type_)], values, sizes
        ).result

    return Value(type_, emit)


def unpack_carrier(carried: Value, type_: TensorType) -> Value:
    """An argument or a constant, from its carrier: see graph/packing.py."""
    if is_packed(type_):
        return reinterpret(carried, type_.dtype)
    if type_.dtype.bits == 4:
        return elementwise(lambda a: a.to(U4).bitcast(type_.dtype), carried, dtype=type_.dtype)
    return carried


def pack_carrier(x: Value) -> Value:
    """A result in its carrier."""
    if is_packed(x.type):
        return reinterpret(x, U8)
    return elementwise(lambda a: a.bitcast(U4).to(U8), x, dtype=U8) if x.dtype.bits == 4 else x
