"""Ops that rearrange elements."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import (
    Index,
    Ints,
    shown,
)
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import (
    broadcast_shape,
    is_always,
    is_dynamic,
    larger,
    quotient,
    smaller,
)
from opspec_lowering.ops.record import Gradients, Operand, composite, primitive
from opspec_lowering.ops.rules import (
    normalize_axes,
    normalize_axis,
    replace_item,
)
from opspec_lowering.ops.tensor import BackwardOps, Ops, Tensor, along, as_tuple
from opspec_lowering.ops.traits import Trait

MOST_PARTS = 1000
_MOVES = (Trait.REARRANGEMENT, Trait.STORAGE)


@primitive(*_MOVES)
def transpose(x: Tensor, perm: Ints | None = None) -> TensorType:
    """Axis i of the result is axis perm[i] of x. Without perm, the axes are reversed."""
    order = find_order(perm, x.rank)
    require(len(order) == x.rank, f"perm must name each axis of {x} once, got {shown(perm)}")
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in order))


def find_order(perm: Ints | None, rank: int) -> list[int]:
    return list(reversed(range(rank))) if perm is None else normalize_axes(perm, rank)


@transpose.def_gradient()
def _transpose_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, perm: Sequence[int] | None
) -> Gradients:
    order = normalize_axes(perm, z.rank)
    back = [order.index(axis) for axis in sorted(order)]
    return {"x": ops.transpose(dz, None if perm is None else back)}


@primitive(*_MOVES)
def reshape(x: Tensor, shape: Ints) -> TensorType:
    """The same elements in another shape. One extent may be -1: whatever is left."""
    given = [n for n in shape if n != -1]
    size, known = math.prod(x.shape), math.prod(given)
    require(
        min(shape, default=0) >= -1 and shape.count(-1) <= 1,
        f"shape may hold one -1 and nothing else negative, got {shown(shape)}",
    )
    fits = known > 0 and size % known == 0 if -1 in shape else size == known
    require(fits, f"the {size} elements of {x} do not fit the shape {shown(shape)}")
    return TensorType(x.dtype, tuple(quotient(x.shape, given) if n == -1 else n for n in shape))


reshape.def_gradient()(lambda ops, dz, z, x: {"x": dz.reshape(x.shape)})


@primitive(*_MOVES)
def broadcast(x: Tensor, shape: Ints) -> TensorType:
    """x stretched to the shape, by NumPy's rule."""
    require(min(shape, default=0) >= 0, f"extents must not be negative, got {shown(shape)}")
    fits = broadcast_shape(x.shape, shape) == shape
    require(fits, f"{x} does not broadcast to {[int(n) for n in shape]}")
    return TensorType(x.dtype, shape)


broadcast.def_gradient()(lambda ops, dz, z: {"x": dz})


@composite(*_MOVES)
def unsqueeze(ops: Ops, x: Tensor, axes: Ints) -> Tensor:
    """Inserts extents of 1. The axes count in the result."""
    rank = x.rank + len(axes)
    new, old = normalize_axes(axes, rank), iter(x.shape)
    return ops.reshape(x, [1 if axis in new else next(old) for axis in range(rank)])


@composite(*_MOVES)
def squeeze(ops: Ops, x: Tensor, axes: Ints | None = None) -> Tensor:
    """Drops these extents of 1, or all of them."""
    ones = [axis for axis, extent in enumerate(x.shape) if extent == 1]
    dropped = ones if axes is None else normalize_axes(axes, x.rank)
    for axis in dropped:
        require(axis in ones, f"axis {axis} of {x} must have the extent 1, got {x.shape[axis]}")
    return ops.reshape(x, [n for axis, n in enumerate(x.shape) if axis not in dropped])


@composite(*_MOVES)
def flatten(ops: Ops, x: Tensor, axis: int = 1) -> Tensor:
    """A matrix, as in ONNX: the axes before `axis` make the rows, and the rest the columns."""
    require(abs(axis) <= x.rank, f"axis must be from {-x.rank} to {x.rank} for {x}, got {axis}")
    return ops.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@primitive(*_MOVES)
def flip(x: Tensor, axes: Ints | None = None) -> TensorType:
    """Reverses the order along these axes, or along all of them."""
    normalize_axes(axes, x.rank)
    return x.type


flip.def_gradient()(lambda ops, dz, z, axes: {"x": ops.flip(dz, axes)})


@composite(*_MOVES)
def tile(ops: Ops, x: Tensor, reps: Ints) -> Tensor:
    """x repeated `reps` times along each axis. As in NumPy, the last axes are matched up."""
    require(min(reps, default=0) >= 0, f"reps must not be negative, got {shown(reps)}")
    extents = (1,) * (len(reps) - x.rank) + x.shape
    pairs = list(zip((1,) * (x.rank - len(reps)) + reps, extents, strict=True))
    spaced = ops.reshape(x, [n for _, extent in pairs for n in (1, extent)])
    repeated = ops.broadcast(spaced, [n for pair in pairs for n in pair])
    return ops.reshape(repeated, [times * extent for times, extent in pairs])


@tile.def_gradient()
def _tile_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, reps: Sequence[int]
) -> Gradients:
    rank = z.rank
    times, extents = ([*[1] * (rank - len(each)), *each] for each in (reps, x.shape))
    copies = ops.reshape(dz, [n for pair in zip(times, extents, strict=True) for n in pair])
    return {"x": ops.reduce_sum(copies, list(range(0, 2 * rank, 2)))}


@composite(Trait.REARRANGEMENT)
def depth_to_space(
    ops: Ops, x: Tensor, blocksize: int, mode: Literal["dcr", "crd"] = "dcr"
) -> Tensor:
    """Moves channels of an NCHW tensor into square blocks of pixels, as in ONNX.

    A channel's number counts the block's row and column first (`dcr`) or last (`crd`).
    """
    n, c, h, w = _require_image(x, blocksize)
    area = blocksize * blocksize
    require(c % area == 0, f"channels must be a multiple of blocksize² = {area}, got {c} in {x}")
    depth = [blocksize, blocksize, c // area] if mode == "dcr" else [c // area, *[blocksize] * 2]
    perm = [0, 3, 4, 1, 5, 2] if mode == "dcr" else [0, 1, 4, 2, 5, 3]
    blocks = ops.transpose(ops.reshape(x, [n, *depth, h, w]), perm)
    return ops.reshape(blocks, [n, c // area, h * blocksize, w * blocksize])


@composite(Trait.REARRANGEMENT)
def space_to_depth(
    ops: Ops, x: Tensor, blocksize: int, mode: Literal["dcr", "crd"] = "dcr"
) -> Tensor:
    """The inverse of `depth_to_space`."""
    n, c, h, w = _require_image(x, blocksize)
    require(
        h % blocksize == 0 and w % blocksize == 0,
        f"height and width must be multiples of blocksize = {blocksize}, got {h} and {w} in {x}",
    )
    rows, columns = h // blocksize, w // blocksize
    blocks = ops.reshape(x, [n, c, rows, blocksize, columns, blocksize])
    moved = ops.transpose(blocks, [0, 3, 5, 1, 2, 4] if mode == "dcr" else [0, 1, 3, 5, 2, 4])
    return ops.reshape(moved, [n, c * blocksize * blocksize, rows, columns])


def _require_image(x: Tensor, blocksize: int) -> Sequence[int]:
    require(x.rank == 4, f"needs the axes N, C, H and W, got {x}")
    require(blocksize >= 1, f"blocksize must be at least 1, got {blocksize}")
    return x.shape


@primitive(*_MOVES)
def split(
    x: Tensor, parts: int | None = None, axis: int = 0, sizes: Ints | None = None
) -> list[TensorType]:
    """A list of pieces along an axis: of these `sizes`, or so many equal `parts`.

    As in ONNX, the last part is shorter where the extent does not divide.
    """
    cut = normalize_axis(axis, x.rank)
    extent = x.shape[cut]
    require((parts is None) != (sizes is None), "needs either parts or sizes")
    if parts is not None:
        require(1 <= parts <= MOST_PARTS, f"parts must be from 1 to {MOST_PARTS}, got {parts}")
        each = (extent + parts - 1) // parts
        sizes = (*[each] * (parts - 1), extent - each * (parts - 1))
        require(sizes[-1] >= 0, f"{parts - 1} parts of {each} are more than axis {cut} of {x}")
    assert sizes is not None
    require(
        min(sizes, default=-1) >= 0 and sum(sizes) == extent,
        f"sizes must be 0 or more and add up to the extent {extent}, got {shown(sizes)}",
    )
    return [TensorType(x.dtype, replace_item(x.shape, cut, size)) for size in sizes]


split.def_gradient()(lambda ops, dz, z, axis, **_: {"x": ops.concat(as_tuple(dz), axis)})


@composite(*_MOVES)
def stack(ops: Ops, tensors: Sequence[Operand], axis: int = 0) -> Tensor:
    """Joins a list of tensors of one shape along a new axis."""
    normalize_axis(axis, tensors[0].rank + 1)
    listed = ", ".join(map(str, tensors[:12]))
    require(len({x.shape for x in tensors}) == 1, f"shapes must be equal, got {listed}")
    return ops.concat([ops.unsqueeze(x, axis) for x in tensors], axis)


@stack.def_gradient()
def _stack_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, tensors: Sequence[Tensor], axis: int
) -> Gradients:
    return {"tensors": [dz[along(axis % z.rank, n)] for n in range(len(tensors))]}


@primitive(*_MOVES)
def concat(tensors: Sequence[Operand], axis: int = 0) -> TensorType:
    """Joins a list of tensors along an axis."""
    first = tensors[0]
    joined = normalize_axis(axis, first.rank)
    others = {(x.rank, x.shape[:joined], x.shape[joined + 1 :]) for x in tensors}
    listed = ", ".join(map(str, tensors[:12]))
    require(len(others) == 1, f"shapes may differ only on axis {joined}, got {listed}")
    length = sum(x.shape[joined] for x in tensors)
    return TensorType(first.dtype, replace_item(first.shape, joined, length))


@concat.def_gradient()
def _concat_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, tensors: Sequence[Tensor], axis: int
) -> Gradients:
    sizes = [x.shape[axis] for x in tensors]
    starts = itertools.accumulate(sizes, initial=0)
    return {"tensors": [dz.narrow(axis, *run) for run in zip(starts, sizes, strict=False)]}


@primitive(Trait.SELECTION)
def iota(type: TensorType, axis: int = 0) -> TensorType:
    """Each element's index along the axis."""
    normalize_axis(axis, type.rank)
    return type


@primitive(*_MOVES)
def barrier(x: Tensor) -> TensorType:
    """x itself. Nothing fuses or folds across it."""
    return x.type


barrier.def_gradient()(lambda ops, dz, z: {"x": dz})


@primitive(*_MOVES)
def getitem(x: Tensor, index: Index) -> TensorType:
    """`x[index]`: NumPy's basic indexing, with numbers, slices, `None` and `...`."""
    return TensorType(x.dtype, tuple(find_runs(x.type, index)[1]))


@getitem.def_gradient()
def _getitem_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, index: Sequence[Any]
) -> Gradients:
    if not z.size:
        return {"x": None}
    runs, _ = find_runs(x.type, tuple(index))
    dz = dz.reshape([count for _, count, _ in runs])
    if backwards := [axis for axis, (_, _, step) in enumerate(runs) if step < 0]:
        dz = ops.flip(dz, backwards)
    for axis, (_, count, step) in enumerate(runs):
        if (gap := min(abs(step), x.shape[axis]) - 1) > 0:  # zeros after each element
            spaced = ops.pad(ops.unsqueeze(dz, axis + 1), [[0, gap]], axes=axis + 1)
            dz = ops.reshape(spaced, [*dz.shape[:axis], count * (gap + 1), *dz.shape[axis + 1 :]])
    rows = zip(runs, dz.shape, x.shape, strict=True)
    sides = [[first, extent - first - size] for (first, _, _), size, extent in rows]
    return {"x": ops.pad(dz, sides) if any(map(any, sides)) else dz}


def expand_ellipsis(index: Sequence[Any], rank: int) -> list[Any]:
    """With an item for every axis, in place of `...`."""
    used = sum(item is not None and item is not ... for item in index)
    gap = index.index(...) if ... in index else len(index)
    return [*index[:gap], *[slice(None)] * (rank - used), *index[gap + 1 :]]


def find_runs(x: TensorType, index: Index) -> tuple[list[tuple[int, int, int]], list[int]]:
    """The `_find_run` along each axis of x, and the result's shape."""
    used = sum(item is not None and item is not ... for item in index)
    require(used <= x.rank, f"{used} indices are too many for {x}")
    require(index.count(...) <= 1, "an index may hold ... only once")
    runs: list[tuple[int, int, int]] = []
    shape: list[int] = []
    for item in expand_ellipsis(index, x.rank):
        if item is None:
            shape.append(1)
            continue
        extent = x.shape[len(runs)]
        if isinstance(item, slice):
            runs.append(_find_run(item, extent))
            shape.append(runs[-1][1])
        else:
            require(-extent <= item < extent, f"index {item} is outside axis {len(runs)} of {x}")
            runs.append((item + extent if item < 0 else item, 1, 1))
    return runs, shape


def _find_run(item: slice, extent: int) -> tuple[int, int, int]:
    """The lowest index that a slice takes, how many it takes, and its step."""
    step = 1 if item.step is None else item.step
    require(step != 0, "a slice's step must not be 0")
    if item.start is None and item.stop is None and abs(step) == 1:
        return 0, extent, step
    # Every number beyond the extent means the same, and a device's index may have only 32 bits.
    most = max(int(extent) + 1, 2**31 - 1)
    step = max(min(step, most), -most)
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def clamped(end: int | None, default: int) -> int:
        if end is None:
            return default
        end = max(min(end, most), -most)
        return larger(end + extent, low) if end < 0 else smaller(end, high)

    start = clamped(item.start, low if step > 0 else high)
    stop = clamped(item.stop, high if step > 0 else low)
    count = larger(-((start - stop) // step), 0)
    if count == 1 and step == 1 and _is_one_wide(item):  # a static 1, so that it broadcasts
        first: int = item.start or 0
        return first + extent if first < 0 else first, 1, 1
    if not is_dynamic(count) and count <= 1:
        return larger(start, 0), count, 1
    lowest = start if step > 0 else larger(start + larger(count - 1, 0) * step, 0)
    return lowest, count, step


def _is_one_wide(item: slice) -> bool:
    return is_always((item.stop or 0) - (item.start or 0), 1)
