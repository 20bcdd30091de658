"""Gradients of ops that choose elements by index or by rank."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from opspec.program.rewrites.gradients.backward import (
    Gradients,
    converted,
    filled,
    reshaped,
    rule,
    zeros_like,
)
from opspec.program.rewrites.registry import BuiltInOps, Term
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import I32


def numbered(ops: BuiltInOps, x: Term) -> Term:
    """Each element's place in row-major order."""
    return reshaped(ops, ops.iota(TensorType(I32, (math.prod(x.shape),))), x.shape)


def to_their_places(ops: BuiltInOps, dz: Term, x: Term, move: Callable[[Term], Term]) -> Term:
    """For a result that `move` picks out of x: each element's dz, added up where it came from.
    A place past the end is none."""
    places = ops.unsqueeze(move(numbered(ops, x)), -1)
    flat = filled(ops, 0, dz.dtype, [math.prod(x.shape)])
    return reshaped(ops, ops.scatter_nd(flat, places, dz, "add"), x.shape)


@rule()
def gather(ops: BuiltInOps, dz: Term, z: Term, x: Term, indices: Term, axis: int) -> Gradients:
    """A scatter of whole slices, as for an embedding."""
    along, count = axis % len(x.shape), len(indices.shape)
    # Gathered, the indices are wrapped and clamped as the op's were.
    places = ops.gather(ops.iota(TensorType(I32, (x.shape[along],))), indices)
    if along:
        others = [*range(along), *range(along + count, len(z.shape))]
        dz = ops.transpose(dz, [*range(along, along + count), *others])
    zeros = filled(ops, 0, dz.dtype, [x.shape[along], *dz.shape[count:]])
    dx = ops.scatter_nd(zeros, ops.unsqueeze(places, -1), dz, "add")
    back = [*range(1, along + 1), 0, *range(along + 1, len(x.shape))]
    return {"x": ops.transpose(dx, back) if along else dx}


@rule()
def gather_elements(
    ops: BuiltInOps, dz: Term, z: Term, x: Term, indices: Term, axis: int
) -> Gradients:
    return {"x": to_their_places(ops, dz, x, lambda ids: ops.gather_elements(ids, indices, axis))}


@rule()
def gather_nd(
    ops: BuiltInOps, dz: Term, z: Term, x: Term, indices: Term, batch_dims: int
) -> Gradients:
    return {"x": to_their_places(ops, dz, x, lambda ids: ops.gather_nd(ids, indices, batch_dims))}


@rule()
def top_k(ops: BuiltInOps, dz: Term, z: Term, x: Term, axis: int, largest: bool) -> Gradients:
    return {"x": ops.scatter_elements(zeros_like(ops, x), z[1], dz[0], axis)}


@rule()
def sort(ops: BuiltInOps, dz: Term, z: Term, x: Term, axis: int, descending: bool) -> Gradients:
    order = ops.argsort(x, axis, descending)
    return {"x": ops.gather_elements(dz, ops.argsort(order, axis), axis)}


@rule(wide=True)
def scatter_elements(
    ops: BuiltInOps, dz: Term, z: Term, indices: Term, axis: int, **given: Any
) -> Gradients:
    inside = _is_inside(ops, indices, z.shape[axis])
    write = partial(ops.scatter_elements, indices=indices, axis=axis)
    return _scattered(
        ops,
        dz,
        z,
        given,
        write,
        lambda a: ops.where(inside, ops.gather_elements(a, indices, axis), 0),
    )


@rule(wide=True)
def scatter_nd(ops: BuiltInOps, dz: Term, z: Term, indices: Term, **given: Any) -> Gradients:
    depth = indices.shape[-1]
    inside = ops.reduce_all(
        ops.stack(
            [_is_inside(ops, ops.getitem(indices, [..., n]), z.shape[n]) for n in range(depth)]
        ),
        0,
    )
    inside = reshaped(ops, inside, [*inside.shape, *[1] * (len(z.shape) - depth)])
    write = partial(ops.scatter_nd, indices=indices)
    return _scattered(
        ops, dz, z, given, write, lambda a: ops.where(inside, ops.gather_nd(a, indices), 0)
    )


def _is_inside(ops: BuiltInOps, indices: Term, extent: int) -> Term:
    wide = indices if indices.dtype == "i32" else ops.convert(indices, I32, saturate=True)
    return ops.logical_and(wide >= -extent, wide < extent)


def _scattered(
    ops: BuiltInOps,
    dz: Term,
    z: Term,
    given: dict[str, Any],
    write: Callable[..., Term],
    read: Callable[[Term], Term],
) -> Gradients:
    """`read` gives what stands where each update goes, or 0 for one that is out of range."""
    x, updates, reduction = given["x"], given["updates"], given["reduction"]
    if reduction == "add":
        return {"x": dz, "updates": read(dz)}
    if reduction == "none":  # of several updates of one place, only the last counts
        ids = numbered(ops, updates) + 1
        stays = write(filled(ops, 0, "i32", x.shape), updates=ids)
        return {"x": ops.where(stays, 0, dz), "updates": ops.where(read(stays) == ids, read(dz), 0)}
    if reduction == "mul":
        is_zero = converted(ops, updates == 0, x.dtype)
        zeros = write(zeros_like(ops, x), updates=is_zero, reduction="add")
        nonzero = updates + is_zero
        factors = write(filled(ops, 1, x.dtype, x.shape), updates=nonzero, reduction="mul")
        others = ops.where(read(zeros) == is_zero, read(dz * x * factors) / nonzero, 0)
        return {"x": ops.where(zeros, 0, dz * factors), "updates": others}
    own, theirs = (converted(ops, tie, x.dtype) for tie in (x == z, updates == read(z)))
    share = dz / ops.maximum(write(own, updates=theirs, reduction="add"), 1)
    return {"x": own * share, "updates": theirs * read(share)}
