"""iree_linalg_ext's ops that move elements by index."""

import math
from collections.abc import Sequence

import numpy as np

from opspec.mlir.literals import integers
from opspec.mlir.machine import Machine, Value, means, require_shape
from opspec.mlir.ops.floats import selected
from opspec.mlir.ops.indices import ask_in_range, computed, doubtful, grid, outside, read, written
from opspec.mlir.ops.tensors import reshaped
from opspec.mlir.syntax import Op
from opspec_lowering.graph import Array, Shape
from opspec_lowering.graph.dtypes import BOOL


def _addressed(
    m: Machine, op: Op, indices: Value, mask: Sequence[Value], slices: Value, rank: int
) -> tuple[list[Value], Array]:
    """Where each element of the slices is in a tensor of this rank, and whether it takes part."""
    axes, shape = integers(op.get("dimension_map")), slices.shape
    batch = len(shape) - (rank - len(axes))
    # Early releases let a slice keep the axes that are indexed.
    if math.prod(indices.shape[batch:]) != len(axes) or batch > len(indices.shape):
        batch = len(indices.shape) - 1
    lead = indices.shape[:batch]
    require_shape(slices, [*lead, *[None] * (len(shape) - batch)], indices)
    padded = (*lead, *[1] * (len(shape) - batch))
    rows = reshaped(m, indices, (*padded, len(axes)))
    inner = grid(m, shape)[batch:]
    at = [m.exact(0)] * (rank - len(inner)) + inner
    for position, axis in enumerate(axes):
        index = m.move(lambda a, n=position: a[..., n], rows)
        at[axis] = computed(m, np.add, index, at[axis])
    return at, mask[0].array.reshape(padded) != 0 if mask else np.array(True)


@means("iree_linalg_ext.gather")
def _gather(m: Machine, op: Op, operands: list[Value]) -> Value:
    source, indices, *mask, output = operands
    at, taken = _addressed(m, op, indices, mask, output, len(source.shape))
    return m.spread(selected(m, m.exact(taken, BOOL), read(m, source, at), output), output.shape)


@means("iree_linalg_ext.scatter")
def _scatter(m: Machine, op: Op, operands: list[Value]) -> Value:
    updates, indices, *mask, x = operands
    at, taken = _addressed(m, op, indices, mask, updates, len(x.shape))
    ask_in_range(m, at, x.shape)
    if (unknown := _misplaced(m, x, at, taken)) is not None:
        return unknown
    chosen, places = _flattened(at, taken, updates.shape, x.shape)
    order = np.argsort(places, kind="stable")
    _, first, counts = np.unique(places[order], return_index=True, return_counts=True)
    y = reshaped(m, x, [-1])
    with m.looping(counts.max(initial=0)) as turn:
        for repeat in range(counts.max(initial=0)):
            turn()
            now = order[first[counts > repeat] + repeat]
            new = m.move(lambda a, n=chosen[now]: a.reshape(-1)[n], updates)
            old = m.move(lambda a, n=places[now]: a[n], y)
            y = written(m, y, (places[now],), m.run(op.body, [new, old])[0])
    if op.get("unique_indices", "true") == "true":
        shared = np.bincount(places, minlength=x.array.size) > 1
        extents = tuple(x.shape[axis] for axis in integers(op.get("dimension_map")))
        m.needs(indices, 0, min(extents) - 1, shared, extents)
        y = m.unknown(y, shared, "repeats indices that it declares unique")
    return reshaped(m, y, x.shape)


def _misplaced(m: Machine, x: Value, at: Sequence[Value], taken: Array) -> Value | None:
    """A write that may land anywhere leaves nothing known."""
    if (outside(at, x.shape) & taken).any():
        return m.unknown(x, np.array(True), "writes out of range")
    return m.unknown(x, np.array(True)) if (doubtful(at) & taken).any() else None


def _flattened(at: Sequence[Value], taken: Array, shape: Shape, into: Shape) -> tuple[Array, Array]:
    """Which elements are written, and where."""
    chosen = np.flatnonzero(np.broadcast_to(taken, shape))
    places = tuple(np.broadcast_to(each.array, shape).reshape(-1)[chosen] for each in at)
    return chosen, np.asarray(np.ravel_multi_index(places, into)) if chosen.size else chosen


@means("iree_linalg_ext.map_load", "iree_linalg_ext.map_gather")
def _map_load(m: Machine, op: Op, operands: list[Value]) -> Value:
    source, output = operands
    *at, padding = m.run(op.body, grid(m, output.shape))
    beyond = m.exact(outside(at, source.shape), BOOL)
    return m.spread(selected(m, beyond, padding, read(m, source, at, cause="")), output.shape)


@means("iree_linalg_ext.map_store", "iree_linalg_ext.map_scatter")
def _map_store(m: Machine, op: Op, operands: list[Value]) -> Value:
    source, x = operands
    *at, taken = m.run(op.body, grid(m, source.shape))
    if (unknown := _misplaced(m, x, at, taken.array)) is not None:
        return unknown
    chosen, places = _flattened(at, taken.array, source.shape, x.shape)
    new = m.move(lambda a: a.reshape(-1)[chosen], source)
    return reshaped(m, written(m, reshaped(m, x, [-1]), (places,), new), x.shape)
