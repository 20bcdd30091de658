"""Ops that rearrange elements."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Literal, TypeVar

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import Index, Ints, shown
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import is_always, is_dynamic, larger, quotient, smaller
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Reader, Scalar, Tensor
from opspec_lowering.linalg.ops.rules import axes_of, axis_of
from opspec_lowering.linalg.registry import Operand, op

Item = TypeVar("Item")
MOST_PARTS = 1000


@op
def transpose(x: Tensor, perm: Ints | None = None) -> Tensor:
    """Axis i of the result is axis perm[i] of x. Without perm, the axes are reversed."""
    order = list(reversed(range(x.rank))) if perm is None else axes_of(perm, x.rank)
    require(len(order) == x.rank, f"perm must name each axis of {x} once, got {shown(perm)}")
    return builder.transpose(x, order)


@op
def reshape(x: Tensor, shape: Ints) -> Tensor:
    """The same elements in another shape. One extent may be -1: whatever is left."""
    given = [n for n in shape if n != -1]
    size, known = math.prod(x.shape), math.prod(given)
    require(
        min(shape, default=0) >= -1 and shape.count(-1) <= 1,
        f"shape may hold one -1 and nothing else negative, got {shown(shape)}",
    )
    fits = known > 0 and size % known == 0 if -1 in shape else size == known
    require(fits, f"the {size} elements of {x} do not fit the shape {shown(shape)}")
    return builder.reshape(x, [quotient(x.shape, given) if n == -1 else n for n in shape])


@op
def broadcast(x: Tensor, shape: Ints) -> Tensor:
    """x stretched to the shape, by NumPy's rule."""
    require(min(shape, default=0) >= 0, f"extents must not be negative, got {shown(shape)}")
    return builder.broadcast(x, shape)


@op
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    """Inserts extents of 1. The axes count in the result."""
    rank = x.rank + len(axes)
    new, old = axes_of(axes, rank), iter(x.shape)
    return builder.reshape(x, [1 if axis in new else next(old) for axis in range(rank)])


@op
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    """Drops these extents of 1, or all of them."""
    ones = [axis for axis, extent in enumerate(x.shape) if extent == 1]
    dropped = ones if axes is None else axes_of(axes, x.rank)
    for axis in dropped:
        require(axis in ones, f"axis {axis} of {x} must have the extent 1, got {x.shape[axis]}")
    return builder.reshape(x, [n for axis, n in enumerate(x.shape) if axis not in dropped])


@op
def flatten(x: Tensor, axis: int = 1) -> Tensor:
    """A matrix, as in ONNX: the axes before `axis` make the rows, and the rest the columns."""
    require(abs(axis) <= x.rank, f"axis must be from {-x.rank} to {x.rank} for {x}, got {axis}")
    return builder.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@op
def flip(x: Tensor, axes: Ints | None = None) -> Tensor:
    """Reverses the order along these axes, or along all of them."""
    return flipped(x, axes_of(axes, x.rank))


@op
def tile(x: Tensor, reps: Ints) -> Tensor:
    """x repeated `reps` times along each axis. As in NumPy, the last axes are matched up."""
    require(min(reps, default=0) >= 0, f"reps must not be negative, got {shown(reps)}")
    extents = (1,) * (len(reps) - x.rank) + x.shape
    pairs = list(zip((1,) * (x.rank - len(reps)) + reps, extents, strict=True))
    spaced = builder.reshape(x, [n for _, extent in pairs for n in (1, extent)])
    repeated = builder.broadcast(spaced, [n for pair in pairs for n in pair])
    return builder.reshape(repeated, [times * extent for times, extent in pairs])


@op
def depth_to_space(x: Tensor, blocksize: int, mode: Literal["dcr", "crd"] = "dcr") -> Tensor:
    """Moves channels of an NCHW tensor into square blocks of pixels, as in ONNX.

    A channel's number counts the block's row and column first (`dcr`) or last (`crd`).
    """
    n, c, h, w = _image(x, blocksize)
    area = blocksize * blocksize
    require(c % area == 0, f"channels must be a multiple of blocksize² = {area}, got {c} in {x}")
    depth = [blocksize, blocksize, c // area] if mode == "dcr" else [c // area, *[blocksize] * 2]
    perm = [0, 3, 4, 1, 5, 2] if mode == "dcr" else [0, 1, 4, 2, 5, 3]
    blocks = builder.transpose(builder.reshape(x, [n, *depth, h, w]), perm)
    return builder.reshape(blocks, [n, c // area, h * blocksize, w * blocksize])


@op
def space_to_depth(x: Tensor, blocksize: int, mode: Literal["dcr", "crd"] = "dcr") -> Tensor:
    """The inverse of `depth_to_space`."""
    n, c, h, w = _image(x, blocksize)
    require(
        h % blocksize == 0 and w % blocksize == 0,
        f"height and width must be multiples of blocksize = {blocksize}, got {h} and {w} in {x}",
    )
    rows, columns = h // blocksize, w // blocksize
    blocks = builder.reshape(x, [n, c, rows, blocksize, columns, blocksize])
    moved = builder.transpose(blocks, [0, 3, 5, 1, 2, 4] if mode == "dcr" else [0, 1, 3, 5, 2, 4])
    return builder.reshape(moved, [n, c * blocksize * blocksize, rows, columns])


def _image(x: Tensor, blocksize: int) -> Sequence[int]:
    require(x.rank == 4, f"needs the axes N, C, H and W, got {x}")
    require(blocksize >= 1, f"blocksize must be at least 1, got {blocksize}")
    return x.shape


@op
def split(
    x: Tensor, parts: int | None = None, axis: int = 0, sizes: Ints | None = None
) -> Sequence[Tensor]:
    """A list of pieces along an axis: of these `sizes`, or so many equal `parts`.

    As in ONNX, the last part is shorter where the extent does not divide.
    """
    along = axis_of(axis, x.rank)
    extent = x.shape[along]
    require((parts is None) != (sizes is None), "needs either parts or sizes")
    if parts is not None:
        require(1 <= parts <= MOST_PARTS, f"parts must be from 1 to {MOST_PARTS}, got {parts}")
        each = (extent + parts - 1) // parts
        sizes = (*[each] * (parts - 1), extent - each * (parts - 1))
        require(sizes[-1] >= 0, f"{parts - 1} parts of {each} are more than axis {along} of {x}")
    assert sizes is not None
    require(
        min(sizes, default=-1) >= 0 and sum(sizes) == extent,
        f"sizes must be 0 or more and add up to the extent {extent}, got {shown(sizes)}",
    )
    starts = accumulate(sizes, initial=0)
    return [sliced(x, along, start, size) for start, size in zip(starts, sizes, strict=False)]


def sliced(x: Tensor, axis: int, start: int, size: int) -> Tensor:
    offsets = replaced([0] * x.rank, axis, start)
    return builder.extract_slice(x, offsets, replaced(x.shape, axis, size))


def replaced(items: Sequence[Item], axis: int, item: Item) -> tuple[Item, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


@op
def stack(tensors: Sequence[Operand], axis: int = 0) -> Tensor:
    """Joins a list of tensors of one shape along a new axis."""
    along = axis_of(axis, tensors[0].rank + 1)
    listed = ", ".join(map(str, tensors[:12]))
    require(len({x.shape for x in tensors}) == 1, f"shapes must be equal, got {listed}")
    return builder.concat([unsqueeze(x, (along,)) for x in tensors], along)


@op
def concat(tensors: Sequence[Operand], axis: int = 0) -> Tensor:
    """Joins a list of tensors along an axis."""
    along = axis_of(axis, tensors[0].rank)
    others = {(x.rank, x.shape[:along], x.shape[along + 1 :]) for x in tensors}
    listed = ", ".join(map(str, tensors[:12]))
    require(len(others) == 1, f"shapes may differ only on axis {along}, got {listed}")
    return builder.concat(tensors, along)


@op
def iota(type: TensorType, axis: int = 0) -> Tensor:
    """Each element's index along the axis."""
    along = axis_of(axis, type.rank)
    return builder.generate(type, lambda at: at[along].to(type.dtype))


@op
def barrier(x: Tensor) -> Tensor:
    """x itself. Nothing fuses or folds across it."""
    return builder.barrier(x)


@op
def getitem(x: Tensor, index: Index) -> Tensor:
    """`x[index]`: NumPy's basic indexing, with numbers, slices, `None` and `...`."""
    runs, shape = runs_of(x.type, index)
    offsets, sizes, steps = ([run[part] for run in runs] for part in range(3))
    taken = builder.extract_slice(x, offsets, sizes, [abs(step) for step in steps])
    backwards = [axis for axis, step in enumerate(steps) if step < 0]
    return builder.reshape(flipped(taken, backwards), shape)


def runs_of(x: TensorType, index: Index) -> tuple[list[tuple[int, int, int]], list[int]]:
    """The `_run` along each axis of x, and the result's shape."""
    used = sum(item is not None and item is not ... for item in index)
    require(used <= x.rank, f"{used} indices are too many for {x}")
    require(index.count(...) <= 1, "an index may hold ... only once")
    gap = index.index(...) if ... in index else len(index)
    items = [*index[:gap], *[slice(None)] * (x.rank - used), *index[gap + 1 :]]
    runs: list[tuple[int, int, int]] = []
    shape: list[int] = []
    for item in items:
        if item is None:
            shape.append(1)
            continue
        extent = x.shape[len(runs)]
        if isinstance(item, slice):
            runs.append(_run(item, extent))
            shape.append(runs[-1][1])
        else:
            require(-extent <= item < extent, f"index {item} is outside axis {len(runs)} of {x}")
            runs.append((item + extent if item < 0 else item, 1, 1))
    return runs, shape


def _run(item: slice, extent: int) -> tuple[int, int, int]:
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


def flipped(x: Tensor, axes: Sequence[int]) -> Tensor:
    """With tensor.extract: IREE cannot tile an indexing map that runs backwards."""

    def mirrored(at: list[Scalar], source: Reader) -> Scalar:
        return source[[source.shape[a] - 1 - i if a in axes else i for a, i in enumerate(at)]]

    return builder.generate(x.type, mirrored, x) if axes else x
