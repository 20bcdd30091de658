"""Ops that choose elements by index.

A negative index counts from the end. One that is still out of range reads the nearest element
and writes nothing.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Literal

from opspec_lowering.graph import Shape, TensorType
from opspec_lowering.graph.attributes import (
    Lowering,
)
from opspec_lowering.graph.dtypes import (
    F32,
    I32,
    I64,
    DType,
)
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.record import Gradients, Operand, composite, primitive
from opspec_lowering.ops.rules import (
    count_along,
    normalize_axis,
    replace_item,
    require_number,
)
from opspec_lowering.ops.tensor import BackwardOps, Ops, Tensor
from opspec_lowering.ops.traits import Trait

Reduction = Literal["none", "add", "mul", "min", "max"]


@primitive(Trait.GATHER, Trait.STORAGE)
def gather(x: Tensor, indices: Tensor, axis: int = 0, lowering: Lowering = "default") -> TensorType:
    """The slices of x at these indices along an axis, which the indices' axes replace.

    A negative index counts from the end. One that is out of range takes the nearest slice.
    """
    taken = normalize_axis(axis, x.rank)
    _require_indices(indices)
    shape = (*x.shape[:taken], *indices.shape, *x.shape[taken + 1 :])
    return _gathered_type(x, shape, lowering)


@gather.def_gradient()
def _gather_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, indices: Tensor, axis: int
) -> Gradients:
    """A scatter of whole slices, as for an embedding."""
    taken, count = axis % x.rank, indices.rank
    # Gathered, the indices are wrapped and clamped as the op's were.
    places = ops.gather(ops.iota(TensorType(I32, (x.shape[taken],))), indices)
    if taken:
        others = [*range(taken), *range(taken + count, z.rank)]
        dz = ops.transpose(dz, [*range(taken, taken + count), *others])
    zeros = ops.full(TensorType(dz.dtype, (x.shape[taken], *dz.shape[count:])), 0)
    dx = ops.scatter_nd(zeros, ops.unsqueeze(places, -1), dz, "add")
    back = [*range(1, taken + 1), 0, *range(taken + 1, x.rank)]
    return {"x": ops.transpose(dx, back) if taken else dx}


@primitive(Trait.GATHER)
def gather_elements(
    x: Tensor, indices: Tensor, axis: int = 0, lowering: Lowering = "default"
) -> TensorType:
    """For axis 0, `y[i, j] = x[indices[i, j], j]`. Indices wrap and clamp as in `gather`."""
    _require_elementwise_indices(x, indices, axis)
    return _gathered_type(x, indices.shape, lowering)


@gather_elements.def_gradient()
def _gather_elements_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, indices: Tensor, axis: int
) -> Gradients:
    return {
        "x": add_back_to_sources(ops, dz, x, lambda ids: ops.gather_elements(ids, indices, axis))
    }


@primitive(Trait.GATHER)
def gather_nd(
    x: Tensor, indices: Tensor, batch_dims: int = 0, lowering: Lowering = "default"
) -> TensorType:
    """The last axis of `indices` holds positions in x; gives the element or slice at each.

    The first `batch_dims` axes are common to both. Indices wrap and clamp as in `gather`.
    """
    depth = _find_depth(x, indices, batch_dims)
    return _gathered_type(x, (*indices.shape[:-1], *x.shape[batch_dims + depth :]), lowering)


@gather_nd.def_gradient()
def _gather_nd_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, indices: Tensor, batch_dims: int
) -> Gradients:
    return {
        "x": add_back_to_sources(ops, dz, x, lambda ids: ops.gather_nd(ids, indices, batch_dims))
    }


@primitive(Trait.SCATTER)
def scatter_elements(
    x: Operand,
    indices: Tensor,
    updates: Operand,
    axis: int = 0,
    reduction: Reduction = "none",
    lowering: Lowering = "default",
) -> TensorType:
    """x with, for axis 0, `updates[i, j]` written to `[indices[i, j], j]`.

    A reduction combines an update with what is there; without one, the last in row-major order
    stays. A negative index counts from the end, and one that is out of range writes nothing.
    """
    _require_elementwise_indices(x, indices, axis)
    _require_updates(updates, indices.shape)
    return _scattered_type(x, reduction)


@scatter_elements.def_gradient(wide=True)
def _scatter_elements_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, indices: Tensor, axis: int, **given: Any
) -> Gradients:
    inside = _is_inside(ops, indices, z.shape[axis])
    write = partial(ops.scatter_elements, indices=indices, axis=axis)
    return _scatter_gradients(
        ops,
        dz,
        z,
        given,
        write,
        lambda a: ops.where(inside, ops.gather_elements(a, indices, axis), 0),
    )


@primitive(Trait.SCATTER)
def scatter_nd(
    x: Operand,
    indices: Tensor,
    updates: Operand,
    reduction: Reduction = "none",
    lowering: Lowering = "default",
) -> TensorType:
    """x with an update written to each element or slice that `gather_nd` would read.

    Reductions, repeated indices and those out of range are as in `scatter_elements`.
    """
    depth = _find_depth(x, indices, 0)
    _require_updates(updates, (*indices.shape[:-1], *x.shape[depth:]))
    _require_source(x, updates.shape)
    return _scattered_type(x, reduction)


@scatter_nd.def_formula
def _scatter_nd_formula(
    ops: Ops, x: Tensor, indices: Tensor, updates: Tensor, reduction: str
) -> Tensor:
    """As a scatter of the rows of a matrix."""
    depth, count = indices.shape[-1], math.prod(indices.shape[:-1])
    rows, width = math.prod(x.shape[:depth]), math.prod(x.shape[depth:])
    found = [wrap_indices(indices[..., n], x.shape[n]) for n in range(depth)]
    steps = (math.prod(x.shape[n + 1 : depth]) for n in range(depth))
    row = reduce(operator.add, (at * step for (at, _), step in zip(found, steps, strict=True)))
    aims = ops.where(reduce(operator.and_, (inside for _, inside in found)), row, rows)
    aims = ops.broadcast(ops.reshape(aims, [count, 1]), [count, width])
    matrices = ops.reshape(x, [rows, width]), aims, ops.reshape(updates, [count, width])
    return ops.reshape(ops.scatter_elements(*matrices, 0, reduction), x.shape)


@scatter_nd.def_gradient(wide=True)
def _scatter_nd_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, indices: Tensor, **given: Any
) -> Gradients:
    depth = indices.shape[-1]
    inside = ops.reduce_all(
        ops.stack([_is_inside(ops, indices[..., n], z.shape[n]) for n in range(depth)]),
        0,
    )
    inside = inside.reshape([*inside.shape, *[1] * (z.rank - depth)])
    write = partial(ops.scatter_nd, indices=indices)
    return _scatter_gradients(
        ops, dz, z, given, write, lambda a: ops.where(inside, ops.gather_nd(a, indices), 0)
    )


@composite(Trait.SELECTION)
def one_hot(ops: Ops, indices: Tensor, depth: int, axis: int = -1, dtype: DType = F32) -> Tensor:
    """A new axis of extent `depth`, with 1 at each index and 0 elsewhere.

    A negative index counts from the end. One that is out of range gives only zeros.
    """
    _require_indices(indices)
    require(depth >= 0, f"depth must not be negative, got {depth}")
    new = normalize_axis(axis, indices.rank + 1)
    places = ops.unsqueeze(wrap_indices(indices, depth)[0], new)
    return ops.equal(places, count_along(ops, replace_item(places.shape, new, depth), new)).to(
        dtype
    )


@composite(Trait.SELECTION)
def eye(ops: Ops, type: TensorType, k: int = 0) -> Tensor:
    """Matrices with 1 on the diagonal that lies k above the main one, and 0 elsewhere."""
    is_on = ops.equal(_measure_from_diagonal(ops, type), clamp_to_i32(k))
    return ops.broadcast(is_on, type.shape).to(type.dtype)


@composite(Trait.REARRANGEMENT)
def tril(ops: Ops, x: Tensor, k: int = 0) -> Tensor:
    """Each matrix of the last two axes, with zeros above the diagonal k."""
    return ops.where(_measure_from_diagonal(ops, x.type) <= clamp_to_i32(k), x, 0)


tril.def_gradient()(lambda ops, dz, z, k: {"x": ops.tril(dz, k)})


@composite(Trait.REARRANGEMENT)
def triu(ops: Ops, x: Tensor, k: int = 0) -> Tensor:
    """Each matrix of the last two axes, with zeros below the diagonal k."""
    return ops.where(_measure_from_diagonal(ops, x.type) >= clamp_to_i32(k), x, 0)


triu.def_gradient()(lambda ops, dz, z, k: {"x": ops.triu(dz, k)})


def _measure_from_diagonal(ops: Ops, type_: TensorType) -> Tensor:
    """How far each element of a matrix is above its main diagonal."""
    require(type_.rank >= 2, f"needs at least two axes, got {type_}")
    return count_along(ops, type_.shape, -1) - count_along(ops, type_.shape, -2)


def clamp_to_i32(number: int) -> int:
    """An offset beyond every extent means the same, and a device's index may have 32 bits."""
    return number if abs(number) < I32.highest else int(math.copysign(I32.highest, number))


def as_index(indices: Tensor) -> Tensor:
    """In i64. A u64 that does not fit stays out of range."""
    if indices.dtype == I64:
        return indices
    if indices.dtype.bits < 64 or indices.is_within(0, I64.highest):
        return indices.to(I64)
    signed = indices.to(I64)
    return indices.ops.where(signed < 0, I64.highest, signed)


def wrap_indices(indices: Tensor, extent: int) -> tuple[Tensor, Tensor]:
    """Counted from the front, and whether each is in range."""
    index = as_index(indices)
    wrapped = index.ops.where(index < 0, index + extent, index)
    return wrapped, (wrapped >= 0) & (wrapped < extent)


def _number_elements(ops: BackwardOps, x: Tensor) -> Tensor:
    """Each element's place in row-major order."""
    return ops.iota(TensorType(I32, (math.prod(x.shape),))).reshape(x.shape)


def add_back_to_sources(
    ops: BackwardOps, dz: Tensor, x: Tensor, move: Callable[[Tensor], Tensor]
) -> Tensor:
    """For a result that `move` picks out of x: each element's dz, added up where it came from.
    A place past the end is none."""
    places = ops.unsqueeze(move(_number_elements(ops, x)), -1)
    flat = ops.full(TensorType(dz.dtype, (math.prod(x.shape),)), 0)
    return ops.scatter_nd(flat, places, dz, "add").reshape(x.shape)


def _is_inside(ops: BackwardOps, indices: Tensor, extent: int) -> Tensor:
    wide = indices if indices.dtype == I32 else ops.convert(indices, I32, saturate=True)
    return ops.logical_and(wide >= -extent, wide < extent)


def _scatter_gradients(
    ops: BackwardOps,
    dz: Tensor,
    z: Tensor,
    given: dict[str, Any],
    write: Callable[..., Tensor],
    read: Callable[[Tensor], Tensor],
) -> Gradients:
    """`read` gives what stands where each update goes, or 0 for one that is out of range."""
    x, updates, reduction = given["x"], given["updates"], given["reduction"]
    if reduction == "add":
        return {"x": dz, "updates": read(dz)}
    if reduction == "none":  # of several updates of one place, only the last counts
        ids = _number_elements(ops, updates) + 1
        stays = write(ops.full(TensorType(I32, x.shape), 0), updates=ids)
        return {"x": ops.where(stays, 0, dz), "updates": ops.where(read(stays) == ids, read(dz), 0)}
    if reduction == "mul":
        is_zero = (updates == 0).to(x.dtype)
        zeros = write(ops.full(x.type, 0), updates=is_zero, reduction="add")
        nonzero = updates + is_zero
        factors = write(ops.full(x.type, 1), updates=nonzero, reduction="mul")
        others = ops.where(read(zeros) == is_zero, read(dz * x * factors) / nonzero, 0)
        return {"x": ops.where(zeros, 0, dz * factors), "updates": others}
    own, theirs = (tie.to(x.dtype) for tie in (x == z, updates == read(z)))
    share = dz / ops.maximum(write(own, updates=theirs, reduction="add"), 1)
    return {"x": own * share, "updates": theirs * read(share)}


def _gathered_type(x: Tensor, shape: Shape, lowering: str) -> TensorType:
    _require_source(x, shape)
    if lowering == "native":
        _require_i32_extents(x)
    return TensorType(x.dtype, shape)


def _scattered_type(x: Tensor, reduction: str) -> TensorType:
    if reduction != "none":
        require_number(x)
    _require_i32_extents(x)
    return x.type


def _require_i32_extents(x: Tensor) -> None:
    """IREE's own ops take their positions in i32."""
    require(max(x.shape) < I32.highest, f"each extent must fit in i32, got {x}")


def _require_indices(indices: Tensor) -> None:
    require(indices.dtype.is_integer, f"indices must be integers, got {indices}")


def _require_source(x: Tensor, shape: Shape) -> None:
    require(0 not in x.shape or 0 in shape, f"{x} has no element for an index to reach")


def _require_updates(updates: Tensor, shape: Shape) -> None:
    wanted = [int(extent) for extent in shape]
    require(updates.shape == shape, f"updates must have the shape {wanted}, got {updates}")


def _require_elementwise_indices(x: Tensor, indices: Tensor, axis: int) -> None:
    free = normalize_axis(axis, x.rank)
    _require_indices(indices)
    require(indices.rank == x.rank, f"indices must have the rank of {x}, got {indices}")
    require(
        all(indices.shape[n] <= x.shape[n] for n in range(x.rank) if n != free),
        f"indices may be longer than {x} only on axis {free}, got {indices}",
    )


def _find_depth(x: Tensor, indices: Tensor, batch_dims: int) -> int:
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
