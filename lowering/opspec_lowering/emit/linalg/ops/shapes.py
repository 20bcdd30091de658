"""Ops that rearrange elements."""

import itertools
from collections.abc import Sequence

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import (
    Reader,
    Scalar,
    Value,
)
from opspec_lowering.emit.linalg.walker import entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import Index
from opspec_lowering.ops.rules import (
    normalize_axes,
    replace_item,
)
from opspec_lowering.ops.shapes import find_order, find_runs

entry(lambda x, perm: builder.transpose(x, find_order(perm, x.rank)), "transpose")
entry(lambda x, result: builder.reshape(x, result.shape), "reshape")
entry(lambda x, shape: builder.broadcast(x, shape), "broadcast")
entry(lambda x, axes: flip_axes(x, normalize_axes(axes, x.rank)), "flip")
entry(lambda tensors, axis: builder.concat(tensors, axis % tensors[0].rank), "concat")
entry(lambda x: builder.barrier(x), "barrier")


@entry
def split(x: Value, axis: int, results: Sequence[TensorType]) -> list[Value]:
    sizes = [part.shape[axis] for part in results]
    starts = itertools.accumulate(sizes, initial=0)
    return [slice_axis(x, axis % x.rank, *run) for run in zip(starts, sizes, strict=False)]


@entry
def iota(type: TensorType, axis: int) -> Value:
    return builder.generate(type, lambda at: at[axis].to(type.dtype))


@entry
def getitem(x: Value, index: Index) -> Value:
    runs, shape = find_runs(x.type, index)
    offsets, sizes, steps = ([run[part] for run in runs] for part in range(3))
    taken = builder.extract_slice(x, offsets, sizes, [abs(step) for step in steps])
    backwards = [axis for axis, step in enumerate(steps) if step < 0]
    return builder.reshape(flip_axes(taken, backwards), shape)


def slice_axis(x: Value, axis: int, start: int, size: int) -> Value:
    offsets = replace_item([0] * x.rank, axis, start)
    return builder.extract_slice(x, offsets, replace_item(x.shape, axis, size))


def flip_axes(x: Value, axes: Sequence[int]) -> Value:
    """With tensor.extract: IREE cannot tile an indexing map that runs backwards."""

    def mirrored(at: list[Scalar], source: Reader) -> Scalar:
        return source[[source.shape[a] - 1 - i if a in axes else i for a, i in enumerate(at)]]

    return builder.generate(x.type, mirrored, x) if axes else x
