"""Ops that choose elements by index.

A negative index counts from the end. One that is still out of range reads the nearest element
and writes nothing.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Literal

from opspec_lowering.graph import Shape, TensorType
from opspec_lowering.graph.attributes import Lowering
from opspec_lowering.graph.dtypes import BOOL, F32, I32, U32, DType
from opspec_lowering.graph.errors import require
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import INDEX, Reader, Scalar, Tensor, native
from opspec_lowering.linalg.ops.rules import axis_of, require_number
from opspec_lowering.linalg.ops.shapes import replaced, sliced
from opspec_lowering.linalg.registry import Operand, op

Reduction = Literal["none", "add", "mul", "min", "max"]
_COMBINE: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "none": lambda _, update: update,
    "add": operator.add,
    "mul": operator.mul,
    "min": builder.minimum,
    "max": builder.maximum,
}


@op
def gather(x: Tensor, indices: Tensor, axis: int = 0, lowering: Lowering = "default") -> Tensor:
    """The slices of x at these indices along an axis, which the indices' axes replace.

    A negative index counts from the end. One that is out of range takes the nearest slice.
    """
    along = axis_of(axis, x.rank)
    _require_indices(indices)
    shape = (*x.shape[:along], *indices.shape, *x.shape[along + 1 :])
    _require_source(x, shape)
    if lowering == "native":  # it takes its slices along the first axes
        first = builder.transpose(x, [along, *range(along), *range(along + 1, x.rank)])
        y = gather_nd(first, builder.reshape(indices, [*indices.shape, 1]), 0, lowering)
        before = range(indices.rank, indices.rank + along)
        return builder.transpose(y, [*before, *range(indices.rank), *range(before.stop, y.rank)])

    def taken(at: list[Scalar], index: Scalar, source: Reader) -> Scalar:
        position = _nearest(index, source.shape[along])
        return source[[*at[:along], position, *at[along + indices.rank :]]]

    return builder.gather(x, indices, shape, along, taken)


@op
def gather_elements(
    x: Tensor, indices: Tensor, axis: int = 0, lowering: Lowering = "default"
) -> Tensor:
    """For axis 0, `y[i, j] = x[indices[i, j], j]`. Indices wrap and clamp as in `gather`."""
    along = _element_axis(x, indices, axis)
    _require_source(x, indices.shape)

    def position(at: list[Scalar], source: Reader, extent: Scalar) -> Sequence[Scalar]:
        return replaced(at, along, _nearest(source[at], extent))

    if lowering == "native":
        rows = _positions(position, indices, indices.shape, x.rank, [x.shape[along]])
        return builder.reshape(native.gather(x, rows), indices.shape)

    def taken(at: list[Scalar], index: Scalar, source: Reader) -> Scalar:
        return source[replaced(at, along, _nearest(index, source.shape[along]))]

    return builder.gather(x, indices, indices.shape, 0, taken)


@op
def gather_nd(
    x: Tensor, indices: Tensor, batch_dims: int = 0, lowering: Lowering = "default"
) -> Tensor:
    """The last axis of `indices` holds positions in x; gives the element or slice at each.

    The first `batch_dims` axes are common to both. Indices wrap and clamp as in `gather`.
    """
    depth = _depth(x, indices, batch_dims)
    shape = (*indices.shape[:-1], *x.shape[batch_dims + depth :])
    _require_source(x, shape)

    def position(row: list[Scalar], rows: Reader, *extents: Scalar) -> list[Scalar]:
        return [*row[:batch_dims], *(place for place, _ in _places(row, rows, extents))]

    if lowering == "native":
        end = batch_dims + depth
        listed = _positions(position, indices, indices.shape[:-1], end, x.shape[batch_dims:end])
        return builder.reshape(native.gather(x, listed), shape)

    def taken(at: list[Scalar], source: Reader, rows: Reader) -> Scalar:
        row, rest = at[: indices.rank - 1], at[indices.rank - 1 :]
        return source[[*position(row, rows, *source.shape[batch_dims:][:depth]), *rest]]

    return builder.generate(TensorType(x.dtype, shape), taken, x, indices)


@op
def scatter_elements(
    x: Operand,
    indices: Tensor,
    updates: Operand,
    axis: int = 0,
    reduction: Reduction = "none",
    lowering: Lowering = "default",
) -> Tensor:
    """x with, for axis 0, `updates[i, j]` written to `[indices[i, j], j]`.

    A reduction combines an update with what is there; without one, the last in row-major order
    stays. A negative index counts from the end, and one that is out of range writes nothing.
    """
    along = _element_axis(x, indices, axis)
    _require_updates(updates, indices.shape)

    def position(at: list[Scalar], source: Reader, extent: Scalar) -> Sequence[Scalar]:
        place, inside = _position(source[at], extent)
        return replaced(at, along, builder.select(inside, place, extent))

    rows = _positions(position, indices, indices.shape, x.rank, [x.shape[along]])
    return _scattered(x, rows, updates, along, reduction, lowering)


@op
def scatter_nd(
    x: Operand,
    indices: Tensor,
    updates: Operand,
    reduction: Reduction = "none",
    lowering: Lowering = "default",
) -> Tensor:
    """x with an update written to each element or slice that `gather_nd` would read.

    Reductions, repeated indices and those out of range are as in `scatter_elements`.
    """
    depth = _depth(x, indices, 0)
    _require_updates(updates, (*indices.shape[:-1], *x.shape[depth:]))
    _require_source(x, updates.shape)

    def position(row: list[Scalar], rows: Reader, *extents: Scalar) -> list[Scalar]:
        places, fitting = zip(*_places(row, rows, extents), strict=True)
        return [builder.select(reduce(operator.and_, fitting), places[0], extents[0]), *places[1:]]

    listed = _positions(position, indices, indices.shape[:-1], depth, x.shape[:depth])
    return _scattered(x, listed, updates, 0, reduction, lowering)


def _places(
    row: list[Scalar], rows: Reader, extents: Sequence[Scalar]
) -> list[tuple[Scalar, Scalar]]:
    """`_position` of each index in a row."""
    indices = (rows[[*row, builder.number(n, INDEX)]] for n in range(len(extents)))
    return list(map(_position, indices, extents))


def _positions(
    position: Callable[..., Sequence[Scalar]],
    indices: Tensor,
    shape: Shape,
    depth: int,
    extents: Sequence[int],
) -> Tensor:
    """A matrix in i32: for each element of `shape`, the row `position(at, reader, *extents)`."""

    def coordinate(at: list[Scalar], *given: Reader | Scalar) -> Scalar:
        return _picked(list(position(at[:-1], *given)), at[-1]).to(I32)

    require(max(extents) < I32.highest, f"each extent must fit in i32, got {max(extents)}")
    type_ = TensorType(I32, (*shape, int(depth)))
    rows = builder.generate(type_, coordinate, indices, extents=extents)
    return builder.reshape(rows, [math.prod(shape), int(depth)])


def _scattered(
    x: Tensor, positions: Tensor, updates: Tensor, axis: int, reduction: str, lowering: str
) -> Tensor:
    """Updates that are out of range aim one past the end of `axis`. They are masked, or else land
    in a slice that is dropped."""
    if reduction != "none":
        require_number(x)
    require(max(x.shape) < I32.highest, f"each extent must fit in i32, got {x}")
    count, depth = positions.shape
    dtype = x.dtype if reduction == "none" else x.dtype.working
    wide, combine = builder.cast(x, dtype), _COMBINE[reduction]
    new = builder.reshape(builder.cast(updates, dtype), [count, *x.shape[depth:]])
    if lowering == "native":
        aims = builder.reshape(sliced(positions, 1, axis, 1), [count])
        inside = builder.elementwise(
            operator.lt, aims, builder.extent(x.shape[axis], I32), dtype=BOOL
        )
        return builder.cast(native.scatter(wide, positions, new, combine, inside), x.dtype)
    padded = builder.pad(wide, replaced([(0, 0)] * x.rank, axis, (0, 1)), 0)
    y = native.scatter(padded, positions, new, combine)
    return builder.cast(sliced(y, axis, 0, x.shape[axis]), x.dtype)


@op
def one_hot(indices: Tensor, depth: int, axis: int = -1, dtype: DType = F32) -> Tensor:
    """A new axis of extent `depth`, with 1 at each index and 0 elsewhere.

    A negative index counts from the end. One that is out of range gives only zeros.
    """
    _require_indices(indices)
    require(depth >= 0, f"depth must not be negative, got {depth}")
    along = axis_of(axis, indices.rank + 1)

    def hot(at: list[Scalar], source: Reader, extent: Scalar) -> Scalar:
        position, inside = _position(source[[*at[:along], *at[along + 1 :]]], extent)
        return (inside & position.equals(at[along])).to(dtype)

    shape = (*indices.shape[:along], depth, *indices.shape[along:])
    return builder.generate(TensorType(dtype, shape), hot, indices, extents=[depth])


@op
def eye(type: TensorType, k: int = 0) -> Tensor:
    """Matrices with 1 on the diagonal that lies k above the main one, and 0 elsewhere."""
    return builder.cast(_diagonals(type, k, Scalar.equals), type.dtype)


@op
def tril(x: Tensor, k: int = 0) -> Tensor:
    """Each matrix of the last two axes, with zeros above the diagonal k."""
    return _masked(x, _diagonals(x.type, k, operator.le))


@op
def triu(x: Tensor, k: int = 0) -> Tensor:
    """Each matrix of the last two axes, with zeros below the diagonal k."""
    return _masked(x, _diagonals(x.type, k, operator.ge))


def _diagonals(type_: TensorType, k: int, compare: Callable[[Scalar, Scalar], Scalar]) -> Tensor:
    require(type_.rank >= 2, f"needs at least two axes, got {type_}")
    held = k if abs(k) < I32.highest else int(math.copysign(I32.highest, k))
    return builder.generate(
        TensorType(BOOL, type_.shape), lambda at, n: compare(at[-1] - at[-2], n), extents=[held]
    )


def _masked(x: Tensor, mask: Tensor) -> Tensor:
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


def _picked(choices: list[Scalar], which: Scalar) -> Scalar:
    picked = choices[0]
    for n, choice in enumerate(choices[1:], 1):
        picked = builder.select(which.equals(n), choice, picked)
    return picked


def _require_indices(indices: Tensor) -> None:
    require(indices.dtype.is_integer, f"indices must be integers, got {indices}")


def _require_source(x: Tensor, shape: Shape) -> None:
    require(0 not in x.shape or 0 in shape, f"{x} has no element for an index to reach")


def _require_updates(updates: Tensor, shape: Shape) -> None:
    wanted = [int(extent) for extent in shape]
    require(updates.shape == shape, f"updates must have the shape {wanted}, got {updates}")


def _element_axis(x: Tensor, indices: Tensor, axis: int) -> int:
    along = axis_of(axis, x.rank)
    _require_indices(indices)
    require(indices.rank == x.rank, f"indices must have the rank of {x}, got {indices}")
    require(
        all(indices.shape[n] <= x.shape[n] for n in range(x.rank) if n != along),
        f"indices may be longer than {x} only on axis {along}, got {indices}",
    )
    return along


def _depth(x: Tensor, indices: Tensor, batch_dims: int) -> int:
    """How many axes of x a row of the indices addresses."""
    _require_indices(indices)
    require(x.rank and indices.rank, f"needs at least one axis in each of {x} and {indices}")
    most = min(x.rank, indices.rank) - 1
    require(0 <= batch_dims <= most, f"batch_dims must be from 0 to {most}, got {batch_dims}")
    require(
        x.shape[:batch_dims] == indices.shape[:batch_dims],
        f"the first {batch_dims} extents must be equal, got {x} and {indices}",
    )
    depth, room = indices.shape[-1], x.rank - batch_dims
    require(
        1 <= depth <= room,
        f"the last extent of indices must be from 1 to {room} for {x}, got {indices}",
    )
    return depth
