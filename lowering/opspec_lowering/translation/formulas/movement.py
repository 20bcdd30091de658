"""Ops that rearrange or choose elements."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import Pairs
from opspec_lowering.graph.dtypes import BOOL, I64, DType
from opspec_lowering.graph.layouts import Storage, spatial_axes
from opspec_lowering.linalg.ops.rules import axes_of
from opspec_lowering.translation.guards import position
from opspec_lowering.translation.translator import FORMULAS as formula
from opspec_lowering.translation.translator import Translator, Value, need

T = Translator[Any]


def along(axis: int, item: object) -> tuple[object, ...]:
    """The index that applies an item to one axis."""
    return (*[slice(None)] * axis, item)


def spelt_out(index: Sequence[Any], rank: int) -> list[Any]:
    """With an item for every axis, in place of `...`."""
    used = sum(item is not None and item is not ... for item in index)
    gap = index.index(...) if ... in index else len(index)
    return [*index[:gap], *[slice(None)] * (rank - used), *index[gap + 1 :]]


def cropped(x: Value, padding: Pairs, axes: Sequence[int] | None) -> tuple[Value, list[Any]]:
    """x less its negative padding, and what is left to add before and after each axis."""
    given = dict(zip(axes_of(axes, x.rank), padding * x.rank, strict=False))
    sides = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    if any(min(pair) < 0 for pair in sides):
        x = x[[slice(-a if a < 0 else None, b if b < 0 else None) for a, b in sides]]
    return x, [(max(a, 0), max(b, 0)) for a, b in sides]


@formula
def pad(t: T, x: Value, padding: Pairs, mode: str, value: float, axes: Any) -> Value:
    x, sides = cropped(x, padding, axes)
    for axis, pair in enumerate(sides):
        if any(pair) and mode == "constant":
            shapes = ((*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in pair)
            before, after = (t.full(TensorType(x.dtype, shape), value) for shape in shapes)
            x = t.concat([each for each in (before, x, after) if each.shape[axis]], axis)
        elif any(pair):
            places = np.pad(np.arange(x.shape[axis]), pair, mode)  # type: ignore[call-overload]
            x = t.gather(x, t.constant(places), axis)
    return x


def _reshaped(t: T, x: Value, axis: object = None, axes: object = None) -> Value:
    return t.reshape(x, t.result.shape)


formula["flatten"] = formula["squeeze"] = formula["unsqueeze"] = _reshaped


@formula
def stack(t: T, tensors: Sequence[Value], axis: int) -> Value:
    return t.concat([t.unsqueeze(x, axis) for x in tensors], axis)


@formula
def depth_to_space(t: T, x: Value, blocksize: int, mode: str) -> Value:
    n, _, h, w = x.shape
    block, depth = [blocksize] * 2, [t.result.shape[1]]
    parts = t.reshape(x, [n, *(block + depth if mode == "dcr" else depth + block), h, w])
    order = [0, 3, 4, 1, 5, 2] if mode == "dcr" else [0, 1, 4, 2, 5, 3]
    return t.reshape(t.transpose(parts, order), t.result.shape)


@formula
def space_to_depth(t: T, x: Value, blocksize: int, mode: str) -> Value:
    n, _, h, w = t.result.shape
    parts = t.reshape(x, [n, x.shape[1], h, blocksize, w, blocksize])
    order = [0, 3, 5, 1, 2, 4] if mode == "dcr" else [0, 1, 3, 5, 2, 4]
    return t.reshape(t.transpose(parts, order), t.result.shape)


@formula
def relayout(
    t: T,
    x: Value,
    layout: str | None,
    out_layout: str | None,
    channels: int | None,
    filters: int | None,
) -> Value:
    spatial = spatial_axes(x.rank, layout)
    source, target = Storage.named(layout, spatial), Storage.named(out_layout, spatial)
    room = source.room(x.shape, "x")
    x = _permuted(t, x, _grouped(source))
    x = t.reshape(x, room) if source.blocks else x
    counts = zip((filters, channels), room, strict=False)
    cuts = [slice(None if count in (None, whole) else count) for count, whole in counts]
    x = x[cuts] if cuts != [slice(None)] * 2 else x
    order, stored = _grouped(target), t.result.shape
    if target.blocks:
        missing = [(0, -x.shape[axis] % target.block(letter)) for axis, letter in enumerate("NC")]
        x = t.pad(x, missing, axes=[0, 1]) if missing != [(0, 0)] * 2 else x
        x = t.reshape(x, [stored[axis] for axis in order])
    return _permuted(t, x, [order.index(axis) for axis in range(len(order))])


def _grouped(storage: Storage) -> list[int]:
    """The stored axes in N, C, spatial order, each followed by its blocks."""
    letters = storage.order + "".join(letter for letter, _ in storage.blocks)
    return sorted(range(len(letters)), key=lambda axis: storage.standard.index(letters[axis]))


def _permuted(t: T, x: Value, order: list[int]) -> Value:
    return x if order == sorted(order) else t.transpose(x, order)


@formula
def upsample(t: T, x: Value, scale: Sequence[int]) -> Value:
    factors = list(scale) * ((x.rank - 2) // len(scale))
    spaced = t.unsqueeze(x, range(3, 2 * x.rank - 2, 2))
    pairs = (n for pair in zip(x.shape[2:], factors, strict=True) for n in pair)
    return t.reshape(t.broadcast(spaced, [*x.shape[:2], *pairs]), t.result.shape)


def counting(t: T, shape: Sequence[int], axis: int) -> Value:
    """Each index along the axis, such that it broadcasts to the shape."""
    axis %= len(shape)
    return t.iota(TensorType(I64, (shape[axis], *[1] * (len(shape) - 1 - axis))))


@formula
def one_hot(t: T, indices: Value, depth: int, axis: int, dtype: DType) -> Value:
    counted = t.unsqueeze(position(indices, depth)[0], axis)
    return t.equal(counted, counting(t, t.result.shape, axis)).to(dtype)


def _above_diagonal(t: T, k: int) -> tuple[Value, int]:
    shape = t.result.shape
    return counting(t, shape, -1) - counting(t, shape, -2), held_diagonal(k)


def held_diagonal(k: int) -> int:
    return k if abs(k) < 2**31 else int(math.copysign(2**31 - 1, k))


@formula
def eye(t: T, type: TensorType, k: int) -> Value:
    return t.broadcast(t.equal(*_above_diagonal(t, k)), type.shape).to(type.dtype)


@formula
def tril(t: T, x: Value, k: int) -> Value:
    return t.where(t.less_equal(*_above_diagonal(t, k)), x, 0)


@formula
def triu(t: T, x: Value, k: int) -> Value:
    return t.where(t.greater_equal(*_above_diagonal(t, k)), x, 0)


@formula
def hardmax(t: T, x: Value, axis: int) -> Value:
    return t.equal(t.argmax(x, axis, True), counting(t, x.shape, axis)).to(x.dtype)


@formula
def scatter_nd(t: T, x: Value, indices: Value, updates: Value, reduction: str) -> Value:
    """As a scatter of the rows of a matrix."""
    depth, count = indices.shape[-1], math.prod(indices.shape[:-1])
    rows, width = math.prod(x.shape[:depth]), math.prod(x.shape[depth:])
    found = [position(indices[..., n], x.shape[n]) for n in range(depth)]
    steps = (math.prod(x.shape[n + 1 : depth]) for n in range(depth))
    row = reduce(operator.add, (at * step for (at, _), step in zip(found, steps, strict=True)))
    aims = t.where(reduce(operator.and_, (inside for _, inside in found)), row, rows)
    aims = t.broadcast(t.reshape(aims, [count, 1]), [count, width])
    matrices = t.reshape(x, [rows, width]), aims, t.reshape(updates, [count, width])
    return t.reshape(t.scatter_elements(*matrices, 0, reduction), x.shape)


@formula
def where(t: T, c: Value, a: Value, b: Value) -> Value:
    need(a.dtype == BOOL, f"where of {a.dtype}")
    chosen = c.to(BOOL)
    return (chosen & a) | (~chosen & b)


@formula
def sort(t: T, x: Value, axis: int, descending: bool) -> Value:
    return t.top_k(x, x.shape[axis], axis, descending)


@formula
def argsort(t: T, x: Value, axis: int, descending: bool) -> Value:
    return t.call("top_k", x, x.shape[axis], axis, descending)[1]
