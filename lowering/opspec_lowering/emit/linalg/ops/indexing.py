"""Ops that choose elements by index."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import (
    INDEX,
    Reader,
    Scalar,
    Value,
    native,
)
from opspec_lowering.emit.linalg.ops.shapes import slice_axis
from opspec_lowering.emit.linalg.walker import entry
from opspec_lowering.graph import Shape, TensorType
from opspec_lowering.graph.dtypes import BOOL, I32, U32
from opspec_lowering.ops.indexing import clamp_to_i32
from opspec_lowering.ops.rules import (
    normalize_axis,
    replace_item,
)

_COMBINE: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "none": lambda _, update: update,
    "add": operator.add,
    "mul": operator.mul,
    "min": builder.minimum,
    "max": builder.maximum,
}


@entry
def gather(x: Value, indices: Value, axis: int, lowering: str) -> Value:
    along = normalize_axis(axis, x.rank)
    shape = (*x.shape[:along], *indices.shape, *x.shape[along + 1 :])
    if lowering == "native":  # it takes its slices along the first axes
        first = builder.transpose(x, [along, *range(along), *range(along + 1, x.rank)])
        y = gather_nd(first, builder.reshape(indices, [*indices.shape, 1]), 0, lowering)
        before = range(indices.rank, indices.rank + along)
        return builder.transpose(y, [*before, *range(indices.rank), *range(before.stop, y.rank)])

    def take(at: list[Scalar], index: Scalar, source: Reader) -> Scalar:
        position = _nearest(index, source.shape[along])
        return source[[*at[:along], position, *at[along + indices.rank :]]]

    return builder.gather(x, indices, shape, along, take)


@entry
def gather_elements(x: Value, indices: Value, axis: int, lowering: str) -> Value:
    along = axis % x.rank

    def position(at: list[Scalar], source: Reader, extent: Scalar) -> Sequence[Scalar]:
        return replace_item(at, along, _nearest(source[at], extent))

    if lowering == "native":
        rows = _positions(position, indices, indices.shape, x.rank, [x.shape[along]])
        return builder.reshape(native.gather(x, rows), indices.shape)

    def take(at: list[Scalar], index: Scalar, source: Reader) -> Scalar:
        return source[replace_item(at, along, _nearest(index, source.shape[along]))]

    return builder.gather(x, indices, indices.shape, 0, take)


@entry
def gather_nd(x: Value, indices: Value, batch_dims: int, lowering: str) -> Value:
    depth = indices.shape[-1]
    shape = (*indices.shape[:-1], *x.shape[batch_dims + depth :])

    def position(row: list[Scalar], rows: Reader, *extents: Scalar) -> list[Scalar]:
        return [*row[:batch_dims], *(place for place, _ in _places(row, rows, extents))]

    if lowering == "native":
        end = batch_dims + depth
        listed = _positions(position, indices, indices.shape[:-1], end, x.shape[batch_dims:end])
        return builder.reshape(native.gather(x, listed), shape)

    def take(at: list[Scalar], source: Reader, rows: Reader) -> Scalar:
        row, rest = at[: indices.rank - 1], at[indices.rank - 1 :]
        return source[[*position(row, rows, *source.shape[batch_dims:][:depth]), *rest]]

    return builder.generate(TensorType(x.dtype, shape), take, x, indices)


@entry
def scatter_elements(
    x: Value, indices: Value, updates: Value, axis: int, reduction: str, lowering: str
) -> Value:
    along = axis % x.rank

    def position(at: list[Scalar], source: Reader, extent: Scalar) -> Sequence[Scalar]:
        place, inside = _position(source[at], extent)
        return replace_item(at, along, builder.select(inside, place, extent))

    rows = _positions(position, indices, indices.shape, x.rank, [x.shape[along]])
    return _scatter(x, rows, updates, along, reduction, lowering)


@entry
def scatter_nd(x: Value, indices: Value, updates: Value, reduction: str, lowering: str) -> Value:
    depth = indices.shape[-1]

    def position(row: list[Scalar], rows: Reader, *extents: Scalar) -> list[Scalar]:
        places, fitting = zip(*_places(row, rows, extents), strict=True)
        return [builder.select(reduce(operator.and_, fitting), places[0], extents[0]), *places[1:]]

    listed = _positions(position, indices, indices.shape[:-1], depth, x.shape[:depth])
    return _scatter(x, listed, updates, 0, reduction, lowering)


def _places(
    row: list[Scalar], rows: Reader, extents: Sequence[Scalar]
) -> list[tuple[Scalar, Scalar]]:
    """`_position` of each index in a row."""
    indices = (rows[[*row, builder.number(n, INDEX)]] for n in range(len(extents)))
    return list(map(_position, indices, extents))


def _positions(
    position: Callable[..., Sequence[Scalar]],
    indices: Value,
    shape: Shape,
    depth: int,
    extents: Sequence[int],
) -> Value:
    """A matrix in i32: for each element of `shape`, the row `position(at, reader, *extents)`."""

    def coordinate(at: list[Scalar], *given: Reader | Scalar) -> Scalar:
        return _pick(list(position(at[:-1], *given)), at[-1]).to(I32)

    type_ = TensorType(I32, (*shape, int(depth)))
    rows = builder.generate(type_, coordinate, indices, extents=extents)
    return builder.reshape(rows, [math.prod(shape), int(depth)])


def _scatter(
    x: Value, positions: Value, updates: Value, axis: int, reduction: str, lowering: str
) -> Value:
    """Updates that are out of range aim one past the end of `axis`. They are masked, or else land
    in a slice that is dropped."""
    count, depth = positions.shape
    dtype = x.dtype if reduction == "none" else x.dtype.working
    wide, combine = builder.cast(x, dtype), _COMBINE[reduction]
    new = builder.reshape(builder.cast(updates, dtype), [count, *x.shape[depth:]])
    if lowering == "native":
        aims = builder.reshape(slice_axis(positions, 1, axis, 1), [count])
        inside = builder.elementwise(
            operator.lt, aims, builder.extent(x.shape[axis], I32), dtype=BOOL
        )
        return builder.cast(native.scatter(wide, positions, new, combine, inside), x.dtype)
    padded = builder.pad(wide, replace_item([(0, 0)] * x.rank, axis, (0, 1)), 0)
    y = native.scatter(padded, positions, new, combine)
    return builder.cast(slice_axis(y, axis, 0, x.shape[axis]), x.dtype)


@entry
def one_hot(indices: Value, depth: int, axis: int, result: TensorType) -> Value:
    along = axis % result.rank

    def hot(at: list[Scalar], source: Reader, extent: Scalar) -> Scalar:
        position, inside = _position(source[[*at[:along], *at[along + 1 :]]], extent)
        return (inside & position.equals(at[along])).to(result.dtype)

    return builder.generate(result, hot, indices, extents=[depth])


@entry
def eye(type: TensorType, k: int) -> Value:
    return builder.cast(_diagonals(type, k, Scalar.equals), type.dtype)


@entry
def tril(x: Value, k: int) -> Value:
    return _keep_where(x, _diagonals(x.type, k, operator.le))


@entry
def triu(x: Value, k: int) -> Value:
    return _keep_where(x, _diagonals(x.type, k, operator.ge))


def _diagonals(type_: TensorType, k: int, compare: Callable[[Scalar, Scalar], Scalar]) -> Value:
    mask, held = TensorType(BOOL, type_.shape), clamp_to_i32(k)
    return builder.generate(mask, lambda at, n: compare(at[-1] - at[-2], n), extents=[held])


def _keep_where(x: Value, mask: Value) -> Value:
    return builder.elementwise(lambda a, kept: builder.select(kept, a, 0), x, mask)


def _position(index: Scalar, extent: Scalar) -> tuple[Scalar, Scalar]:
    """The nearest position on the axis, and whether the index is in range."""
    # Compared in its own width, because a device's `index` may have only 32 bits.
    dtype = index.dtype if index.dtype.bits >= 32 else I32 if index.dtype.is_signed else U32
    i, length = index.to(dtype), extent.to(dtype)
    if dtype.is_signed:
        i = builder.select(i < 0, i + length, i)
    position = builder.maximum(builder.minimum(i, length - 1), 0)
    return position.to(INDEX), (i >= 0) & (i < length)


def _nearest(index: Scalar, extent: Scalar) -> Scalar:
    return _position(index, extent)[0]


def _pick(choices: list[Scalar], which: Scalar) -> Scalar:
    picked = choices[0]
    for n, choice in enumerate(choices[1:], 1):
        picked = builder.select(which.equals(n), choice, picked)
    return picked
