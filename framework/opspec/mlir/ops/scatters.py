"""The ops that move elements by index."""

import math
from collections.abc import Sequence

import numpy as np

from opspec.mlir.literals import parse_integers
from opspec.mlir.machine import Machine, Value, implements, require_shape
from opspec.mlir.ops.floats import select
from opspec.mlir.ops.indices import (
    ask_in_range,
    compute_index,
    make_index_grid,
    mark_doubtful,
    mark_outside,
    read_elements,
    write_elements,
)
from opspec.mlir.ops.tensors import reshape_value
from opspec.mlir.syntax import Op
from opspec.mlir.types import parse_type
from opspec_lowering.graph import Array, Shape
from opspec_lowering.graph.dtypes import BOOL


def _address_slices(
    m: Machine, op: Op, indices: Value, mask: Sequence[Value], slices: Value, rank: int
) -> tuple[list[Value], Array]:
    """Where each element of the slices is in a tensor of this rank, and whether it takes part."""
    axes, shape = parse_integers(op.get("dimension_map")), slices.shape
    batch = len(shape) - (rank - len(axes))
    # Early releases let a slice keep the axes that are indexed.
    if math.prod(indices.shape[batch:]) != len(axes) or batch > len(indices.shape):
        batch = len(indices.shape) - 1
    lead = indices.shape[:batch]
    require_shape(slices, [*lead, *[None] * (len(shape) - batch)], indices)
    padded = (*lead, *[1] * (len(shape) - batch))
    rows = reshape_value(m, indices, (*padded, len(axes)))
    inner = make_index_grid(m, shape)[batch:]
    at = [m.make_exact(0)] * (rank - len(inner)) + inner
    for position, axis in enumerate(axes):
        index = m.move(lambda a, n=position: a[..., n], rows)
        at[axis] = compute_index(m, np.add, index, at[axis])
    if not mask:
        return at, np.array(True)
    m.note_need(mask[0], 0, 1, np.array(False))  # a byte stands for a bool, by its lowest bit
    return at, mask[0].array.reshape(padded) % 2 != 0


@implements("iree_linalg_ext.gather")
def _gather(m: Machine, op: Op, operands: list[Value]) -> Value:
    source, indices, *mask, output = operands
    at, taken = _address_slices(m, op, indices, mask, output, len(source.shape))
    return m.broadcast(
        select(m, m.make_exact(taken, BOOL), read_elements(m, source, at), output), output.shape
    )


@implements("iree_linalg_ext.scatter")
def _scatter(m: Machine, op: Op, operands: list[Value]) -> Value:
    updates, indices, *mask, x = operands
    at, taken = _address_slices(m, op, indices, mask, updates, len(x.shape))
    ask_in_range(m, at, x.shape)
    if (unknown := _handle_stray_writes(m, x, at, taken)) is not None:
        return unknown
    chosen, places = _flatten_positions(at, taken, updates.shape, x.shape)
    order = np.argsort(places, kind="stable")
    _, first, counts = np.unique(places[order], return_index=True, return_counts=True)
    y = reshape_value(m, x, [-1])
    with m.count_turns(counts.max(initial=0)) as turn:
        for repeat in range(counts.max(initial=0)):
            turn()
            now = order[first[counts > repeat] + repeat]
            new = m.move(lambda a, n=chosen[now]: a.reshape(-1)[n], updates)
            old = m.move(lambda a, n=places[now]: a[n], y)
            y = write_elements(m, y, (places[now],), m.run(op.body, [new, old])[0])
    if op.get("unique_indices", "true") == "true":
        shared = np.bincount(places, minlength=x.array.size) > 1
        extents = tuple(x.shape[axis] for axis in parse_integers(op.get("dimension_map")))
        m.note_need(indices, 0, min(extents) - 1, shared, extents)
        y = m.leave_open(y, shared, "repeats indices that it declares unique")
    return reshape_value(m, y, x.shape)


def _handle_stray_writes(m: Machine, x: Value, at: Sequence[Value], taken: Array) -> Value | None:
    """A write that may land anywhere leaves nothing known."""
    if (mark_outside(at, x.shape) & taken).any():
        return m.leave_open(x, np.array(True), "writes out of range")
    return m.leave_open(x, np.array(True)) if (mark_doubtful(at) & taken).any() else None


def _flatten_positions(
    at: Sequence[Value], taken: Array, shape: Shape, into: Shape
) -> tuple[Array, Array]:
    """Which elements are written, and where."""
    chosen = np.flatnonzero(np.broadcast_to(taken, shape))
    places = tuple(np.broadcast_to(each.array, shape).reshape(-1)[chosen] for each in at)
    return chosen, np.asarray(np.ravel_multi_index(places, into)) if chosen.size else chosen


def _address_whole_slices(
    m: Machine, op: Op, x: Value, indices: Value
) -> tuple[list[Value], Shape]:
    """For tensor's own two ops: where each element of the slices is in x, and their shape."""
    axes, batch = (
        parse_integers(op.get("gather_dims") or op.get("scatter_dims")),
        indices.shape[:-1],
    )
    shape = (*batch, *(1 if axis in axes else n for axis, n in enumerate(x.shape)))
    rows = reshape_value(m, indices, (*batch, *[1] * len(x.shape), len(axes)))
    at = make_index_grid(m, shape)[len(batch) :]
    for position, axis in enumerate(axes):
        at[axis] = m.move(lambda a, n=position: a[..., n], rows)
    if op.get("unique"):
        count, extents = math.prod(batch), tuple(x.shape[axis] for axis in axes)
        repeats = np.array(len(np.unique(indices.array.reshape(count, -1), axis=0)) < count)
        m.note_need(indices, 0, min(extents) - 1, repeats, extents)
        at[0] = m.leave_open(at[0], repeats, "repeats indices that it declares unique")
    return at, shape


@implements("tensor.gather")
def _gather_slices(m: Machine, op: Op, operands: list[Value]) -> Value:
    source, indices = operands
    at, shape = _address_whole_slices(m, op, source, indices)
    y = m.broadcast(read_elements(m, source, at), shape)
    if len(parse_type(op.result_types[0]).extents or ()) == len(shape):
        return y
    dropped = [len(indices.shape) - 1 + axis for axis in parse_integers(op.get("gather_dims"))]
    return m.move(lambda a: a.squeeze(tuple(dropped)), y)


@implements("tensor.scatter")
def _scatter_slices(m: Machine, op: Op, operands: list[Value]) -> Value:
    updates, x, indices = operands
    at, shape = _address_whole_slices(m, op, x, indices)
    ask_in_range(m, at, x.shape)
    if (unknown := _handle_stray_writes(m, x, at, np.array(True))) is not None:
        return unknown
    return write_elements(m, x, tuple(i.array for i in at), reshape_value(m, updates, shape))


@implements("iree_linalg_ext.map_load", "iree_linalg_ext.map_gather")
def _map_load(m: Machine, op: Op, operands: list[Value]) -> Value:
    source, output = operands
    *at, padding = m.run(op.body, make_index_grid(m, output.shape))
    beyond = m.make_exact(mark_outside(at, source.shape), BOOL)
    return m.broadcast(
        select(m, beyond, padding, read_elements(m, source, at, cause="")), output.shape
    )


@implements("iree_linalg_ext.map_store", "iree_linalg_ext.map_scatter")
def _map_store(m: Machine, op: Op, operands: list[Value]) -> Value:
    source, x = operands
    *at, taken = m.run(op.body, make_index_grid(m, source.shape))
    if (unknown := _handle_stray_writes(m, x, at, taken.array)) is not None:
        return unknown
    chosen, places = _flatten_positions(at, taken.array, source.shape, x.shape)
    new = m.move(lambda a: a.reshape(-1)[chosen], source)
    return reshape_value(m, write_elements(m, reshape_value(m, x, [-1]), (places,), new), x.shape)
