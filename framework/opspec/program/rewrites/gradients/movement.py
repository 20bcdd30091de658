"""Gradients of ops that rearrange, repeat or interpolate elements."""

import itertools
from collections.abc import Sequence
from typing import Any

from opspec.program.rewrites.gradients.backward import Gradients, reshaped, rule, sliced
from opspec.program.rewrites.gradients.indexing import to_their_places
from opspec.program.rewrites.registry import BuiltInOps, Term, listed, type_of
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.windows import channels_first, layout_for, per_axis, reordered
from opspec_lowering.linalg.ops.rules import axes_of
from opspec_lowering.linalg.ops.shapes import runs_of


@rule("reshape", "flatten", "squeeze", "unsqueeze")
def _reshaping(ops: BuiltInOps, dz: Term, z: Term, x: Term, **_: Any) -> Gradients:
    return {"x": reshaped(ops, dz, x.shape)}


@rule()
def transpose(ops: BuiltInOps, dz: Term, z: Term, perm: Sequence[int] | None) -> Gradients:
    order = axes_of(perm, len(z.shape))
    back = [order.index(axis) for axis in sorted(order)]
    return {"x": ops.transpose(dz, None if perm is None else back)}


@rule()
def flip(ops: BuiltInOps, dz: Term, z: Term, axes: Sequence[int] | None) -> Gradients:
    return {"x": ops.flip(dz, axes)}


@rule()
def tril(ops: BuiltInOps, dz: Term, z: Term, k: int) -> Gradients:
    return {"x": ops.tril(dz, k)}


@rule()
def triu(ops: BuiltInOps, dz: Term, z: Term, k: int) -> Gradients:
    return {"x": ops.triu(dz, k)}


@rule()
def depth_to_space(ops: BuiltInOps, dz: Term, z: Term, blocksize: int, mode: str) -> Gradients:
    return {"x": ops.space_to_depth(dz, blocksize, mode)}


@rule()
def space_to_depth(ops: BuiltInOps, dz: Term, z: Term, blocksize: int, mode: str) -> Gradients:
    return {"x": ops.depth_to_space(dz, blocksize, mode)}


@rule()
def tile(ops: BuiltInOps, dz: Term, z: Term, x: Term, reps: Sequence[int]) -> Gradients:
    rank = len(z.shape)
    times, extents = ([*[1] * (rank - len(each)), *each] for each in (reps, x.shape))
    copies = ops.reshape(dz, [n for pair in zip(times, extents, strict=True) for n in pair])
    return {"x": ops.reduce_sum(copies, list(range(0, 2 * rank, 2)))}


@rule()
def upsample(
    ops: BuiltInOps, dz: Term, z: Term, x: Term, scale: Sequence[int], layout: str | None
) -> Gradients:
    rank = len(x.shape)
    order = layout_for(rank, layout)
    times = reordered([1, 1, *per_axis("scale", scale, rank - 2)], channels_first(order), order)
    copies = ops.reshape(dz, [n for pair in zip(x.shape, times, strict=True) for n in pair])
    return {"x": ops.reduce_sum(copies, list(range(1, 2 * rank, 2)))}


@rule()
def split(ops: BuiltInOps, dz: Term, z: Term, axis: int, **_: Any) -> Gradients:
    return {"x": ops.concat(listed(dz), axis)}


@rule()
def concat(ops: BuiltInOps, dz: Term, z: Term, tensors: Sequence[Term], axis: int) -> Gradients:
    sizes = [x.shape[axis] for x in tensors]
    starts = itertools.accumulate(sizes, initial=0)
    return {"tensors": [sliced(ops, dz, axis, *run) for run in zip(starts, sizes, strict=False)]}


@rule()
def stack(ops: BuiltInOps, dz: Term, z: Term, tensors: Sequence[Term], axis: int) -> Gradients:
    before = [slice(None)] * (axis % len(z.shape))
    return {"tensors": [ops.getitem(dz, [*before, n]) for n in range(len(tensors))]}


@rule()
def getitem(ops: BuiltInOps, dz: Term, z: Term, x: Term, index: Sequence[Any]) -> Gradients:
    if not type_of(z).size:
        return {"x": None}
    runs, _ = runs_of(type_of(x), tuple(index))
    dz = reshaped(ops, dz, [count for _, count, _ in runs])
    if backwards := [axis for axis, (_, _, step) in enumerate(runs) if step < 0]:
        dz = ops.flip(dz, backwards)
    for axis, (_, count, step) in enumerate(runs):
        if (gap := min(abs(step), x.shape[axis]) - 1) > 0:  # zeros after each element
            spaced = ops.pad(ops.unsqueeze(dz, axis + 1), [[0, gap]], axes=axis + 1)
            dz = ops.reshape(spaced, [*dz.shape[:axis], count * (gap + 1), *dz.shape[axis + 1 :]])
    rows = zip(runs, dz.shape, x.shape, strict=True)
    sides = [[first, extent - first - size] for (first, _, _), size, extent in rows]
    return {"x": ops.pad(dz, sides) if any(map(any, sides)) else dz}


@rule()
def pad(
    ops: BuiltInOps,
    dz: Term,
    z: Term,
    x: Term,
    padding: Sequence[tuple[int, int]],
    mode: str,
    value: float,
    axes: Sequence[int] | None,
) -> Gradients:
    if mode == "constant":
        return {"x": ops.pad(dz, [[-before, -after] for before, after in padding], axes=axes)}
    return {"x": to_their_places(ops, dz, x, lambda ids: ops.pad(ids, padding, mode, axes=axes))}


@rule(wide=True)
def resize(ops: BuiltInOps, dz: Term, z: Term, x: Term, **given: Any) -> Gradients:
    """Along one axis it is a product with a matrix, which resizing the identity shows."""
    axes = axes_of(given["axes"], len(x.shape))
    for position, axis in enumerate(axes):
        own = {
            "axes": [1],
            "extrapolation_value": 0,
            "roi": given["roi"] and given["roi"][position :: len(axes)],
        }
        for name in ("scales", "sizes"):
            own[name] = given[name] and [given[name][position % len(given[name])]]
        identity = ops.eye(TensorType(type_of(x).dtype, (x.shape[axis], x.shape[axis])))
        letters = "abcdefghijklmnop"[: len(x.shape)]
        equation = f"{letters},z{letters[axis]}->{letters.replace(letters[axis], 'z')}"
        dz = ops.einsum([dz, ops.resize(identity, **given | own)], equation)
    return {"x": dz}
