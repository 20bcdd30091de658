"""Tensor-dialect ops, which move elements and compute nothing."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from operator import mul
from typing import Any

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import arith, tensor

from opspec_lowering.builder.core import Emitter, Tensor, ranked
from opspec_lowering.builder.pointwise import full
from opspec_lowering.builder.scalar import number
from opspec_lowering.dtypes import BOOL
from opspec_lowering.extents import is_always, is_dynamic
from opspec_lowering.graph import Array, Shape, TensorType


def constant(type_: TensorType, data: Array) -> Tensor:
    def emit(_: Emitter) -> Any:
        flat = np.ascontiguousarray(data, type_.dtype.numpy).reshape(-1)
        if type_.dtype != BOOL:  # the buffer protocol knows neither bf16 nor fp8
            flat = flat.view(f"uint{type_.dtype.bits}")
        dense = ir.DenseElementsAttr.get(flat, type=ranked(type_))
        return arith.ConstantOp(ranked(type_), dense).result

    return Tensor(type_, emit)


def barrier(x: Tensor) -> Tensor:
    """Nothing is folded or fused across it."""

    def emit(emitter: Emitter) -> Any:
        value = emitter(x)
        return ir.Operation.create("util.optimization_barrier", [value.type], [value]).result

    return Tensor(x.type, emit)


def _slice_operands(emitter: Emitter, *lists: Sequence[int]) -> list[Any]:
    values, static = zip(*map(emitter.mixed, lists), strict=True)
    return [*values, *static]


def extract_slice(
    x: Tensor, offsets: Sequence[int], sizes: Sequence[int], strides: Sequence[int] | None = None
) -> Tensor:
    type_ = TensorType(x.dtype, tuple(sizes))
    steps = strides or [1] * x.rank
    same = (new is old or is_always(new, old) for new, old in zip(sizes, x.shape, strict=True))
    if all(same):
        return x

    def emit(emitter: Emitter) -> Any:
        source, where = emitter(x), _slice_operands(emitter, offsets, sizes, steps)
        return tensor.ExtractSliceOp(ranked(type_), source, *where).result

    return Tensor(type_, emit)


def insert_slice(
    x: Tensor, into: Tensor, offsets: Sequence[int], strides: Sequence[int] | None = None
) -> Tensor:
    def emit(emitter: Emitter) -> Any:
        where = _slice_operands(emitter, offsets, x.shape, strides or [1] * x.rank)
        return tensor.InsertSliceOp(emitter(x), emitter(into), *where).result

    return into if x.is_empty else Tensor(into.type, emit)


def pad(x: Tensor, sides: Sequence[tuple[int, int]], value: float) -> Tensor:
    """Adds (before, after) elements on each axis. Neither is negative."""
    if all(is_always(n, 0) for side in sides for n in side):
        return x
    shape = tuple(n + before + after for n, (before, after) in zip(x.shape, sides, strict=True))
    type_ = TensorType(x.dtype, shape)

    def emit(emitter: Emitter) -> Any:
        source, filler = emitter(x), number(value, x.dtype).value
        where = _slice_operands(emitter, *zip(*sides, strict=True))
        created = tensor.PadOp(ranked(type_), source, *where)
        with ir.InsertionPoint(created.region.blocks.append(*[ir.IndexType.get()] * x.rank)):
            tensor.YieldOp(filler)
        return created.result

    return full(type_, value) if x.is_empty else Tensor(type_, emit)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    length = sum(part.shape[axis] for part in parts)
    type_ = TensorType(first.dtype, (*first.shape[:axis], length, *first.shape[axis + 1 :]))

    def emit(emitter: Emitter) -> Any:
        values = [emitter(part) for part in parts if not part.is_empty]
        return (
            values[0] if len(values) == 1 else tensor.ConcatOp(ranked(type_), axis, values).result
        )

    return Tensor(type_, emit)


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """As front ends write it: a collapse_shape, then an expand_shape."""
    type_ = TensorType(x.dtype, tuple(shape))
    if type_.shape == x.shape:
        return x

    def emit(emitter: Emitter) -> Any:
        old, new = _groups(x.shape, type_.shape)
        value = emitter(x)
        if len(old) < x.rank:
            value = tensor.CollapseShapeOp(ranked(_joined(x.type, old)), value, old).result
        if len(new) == type_.rank:
            return value
        value = emitter.as_type(value, _joined(type_, new))
        return tensor.ExpandShapeOp(ranked(type_), value, new, *emitter.mixed(shape)).result

    return Tensor(type_, emit)


def _joined(type_: TensorType, groups: list[list[int]]) -> TensorType:
    extents = (math.prod(type_.shape[axis] for axis in group) for group in groups)
    return TensorType(type_.dtype, tuple(extents))


def _groups(old: Shape, new: Shape) -> tuple[list[list[int]], list[list[int]]]:
    """Each shape's axes in runs, such that the two sides' runs hold equally many elements."""
    if not old or not new:
        return [], []
    counts = [list(accumulate(shape, mul)) for shape in (old, new)]
    common = sorted(set(counts[0]) & set(counts[1]) - {1, counts[0][-1]})
    if any(map(is_dynamic, old + new)):
        common = []

    def runs(count: list[int]) -> list[list[int]]:
        cuts = [0, *(count.index(n) + 1 for n in common), len(count)]
        return [list(range(start, stop)) for start, stop in pairwise(cuts)]

    return runs(counts[0]), runs(counts[1])
