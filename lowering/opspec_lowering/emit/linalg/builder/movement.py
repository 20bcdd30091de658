"""Value-dialect ops, which move elements and compute nothing."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from opspec_lowering.emit.linalg.bindings import arith, ir, tensor
from opspec_lowering.emit.linalg.builder.core import Emitter, Value, placeholder, tensor_type
from opspec_lowering.emit.linalg.builder.pointwise import cast, full
from opspec_lowering.emit.linalg.builder.scalar import number
from opspec_lowering.graph import Array, Shape, TensorType
from opspec_lowering.graph.dtypes import BOOL, U8
from opspec_lowering.graph.extents import factors, is_always, is_same_shape


def constant(type_: TensorType, data: Array) -> Value:
    def emit(_: Emitter) -> Any:
        flat = np.ascontiguousarray(data, type_.dtype.numpy).reshape(-1)
        if type_.dtype != BOOL:  # the buffer protocol knows neither bf16 nor fp8
            flat = flat.view(f"uint{type_.dtype.bits}")
        dense = ir.DenseElementsAttr.get(flat, type=tensor_type(type_))
        return arith.ConstantOp(tensor_type(type_), dense).result

    # MLIR prints a long constant in hex, and its releases pack the bits of an i1 differently.
    if type_.dtype == BOOL and type_.size > 100:
        return cast(barrier(constant(TensorType(U8, type_.shape), data)), BOOL)
    return Value(type_, emit)


def barrier(x: Value) -> Value:
    """Nothing is folded or fused across it."""

    def emit(emitter: Emitter) -> Any:
        value = emitter(x)
        hidden = ir.Operation.create("util.optimization_barrier", [value.type], [value]).result
        sizes, _ = emitter.mixed(x.shape)
        if not sizes:
            return hidden
        # IREE cannot follow a dynamic extent through the barrier.
        return ir.Operation.create("flow.tensor.tie_shape", [value.type], [hidden, *sizes]).result

    return Value(x.type, emit)


def _slice_operands(emitter: Emitter, *lists: Sequence[int]) -> list[Any]:
    values, static = zip(*map(emitter.mixed, lists), strict=True)
    return [*values, *static]


def extract_slice(
    x: Value, offsets: Sequence[int], sizes: Sequence[int], strides: Sequence[int] | None = None
) -> Value:
    type_ = TensorType(x.dtype, tuple(sizes))
    steps = strides or [1] * x.rank
    if is_same_shape(sizes, x.shape):
        return x

    def emit(emitter: Emitter) -> Any:
        source, where = emitter(x), _slice_operands(emitter, offsets, sizes, steps)
        return tensor.ExtractSliceOp(tensor_type(type_), source, *where).result

    return Value(type_, emit)


def insert_slice(
    x: Value, into: Value, offsets: Sequence[int], strides: Sequence[int] | None = None
) -> Value:
    def emit(emitter: Emitter) -> Any:
        where = _slice_operands(emitter, offsets, x.shape, strides or [1] * x.rank)
        return tensor.InsertSliceOp(emitter(x), emitter(into), *where).result

    return into if x.is_empty else Value(into.type, emit)


def pad(x: Value, sides: Sequence[tuple[int, int]], value: float) -> Value:
    """Adds (before, after) elements on each axis. Neither is negative."""
    if all(is_always(n, 0) for side in sides for n in side):
        return x
    shape = tuple(n + before + after for n, (before, after) in zip(x.shape, sides, strict=True))
    type_ = TensorType(x.dtype, shape)

    def emit(emitter: Emitter) -> Any:
        source, filler = emitter(x), number(value, x.dtype).value
        where = _slice_operands(emitter, *zip(*sides, strict=True))
        created = tensor.PadOp(tensor_type(type_), source, *where)
        with ir.InsertionPoint(created.region.blocks.append(*[ir.IndexType.get()] * x.rank)):
            tensor.YieldOp(filler)
        return created.result

    return full(type_, value) if x.is_empty else Value(type_, emit)


def concat(parts: Sequence[Value], axis: int) -> Value:
    first = parts[0]
    length = sum(part.shape[axis] for part in parts)
    type_ = TensorType(first.dtype, (*first.shape[:axis], length, *first.shape[axis + 1 :]))

    def emit(emitter: Emitter) -> Any:
        values = [emitter(part) for part in parts if not part.is_empty]
        return (
            values[0]
            if len(values) == 1
            else tensor.ConcatOp(tensor_type(type_), axis, values).result
        )

    return Value(type_, emit)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """As front ends write it: a collapse_shape, then an expand_shape."""
    type_ = TensorType(x.dtype, tuple(shape))
    if is_same_shape(type_.shape, x.shape):
        return x

    def emit(emitter: Emitter) -> Any:
        old, new = _groups(x.shape, type_.shape)
        value = emitter(x)
        if not old:  # only extents that are known to be 1 go to rank 0, or come from it
            value = emitter.as_type(value, TensorType(x.dtype, (1,) * x.rank))
        if len(old) < x.rank:
            value = tensor.CollapseShapeOp(tensor_type(_joined(x.type, old)), value, old).result
        if len(new) == type_.rank:
            return value
        value = emitter.as_type(value, _joined(type_, new))
        result = type_ if new else TensorType(x.dtype, (1,) * type_.rank)
        return tensor.ExpandShapeOp(
            tensor_type(result), value, new, *emitter.mixed(result.shape)
        ).result

    return placeholder(type_) if x.is_empty else Value(type_, emit)


def _joined(type_: TensorType, groups: list[list[int]]) -> TensorType:
    extents = (math.prod(type_.shape[axis] for axis in group) for group in groups)
    return TensorType(type_.dtype, tuple(extents))


def _groups(old: Shape, new: Shape) -> tuple[list[list[int]], list[list[int]]]:
    """Each shape's axes in runs, such that the two sides' runs hold equally many elements."""
    if not old or not new:
        return [], []
    counts = [[_count(shape[: n + 1]) for n in range(len(shape))] for shape in (old, new)]
    ends = _count(()), counts[0][-1], counts[1][-1]
    common = [n for n in dict.fromkeys(counts[0]) if n in counts[1] and n not in ends]

    def runs(count: list[tuple[object, ...]]) -> list[list[int]]:
        cuts = [0, *(count.index(n) + 1 for n in common), len(count)]
        return [list(range(start, stop)) for start, stop in pairwise(cuts)]

    return runs(counts[0]), runs(counts[1])


def _count(shape: Shape) -> tuple[object, ...]:
    """Equal for shapes that hold equally many elements at every size."""
    static, dynamic = factors(shape)
    return (static, *(extent.formula for extent in dynamic))
