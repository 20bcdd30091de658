"""Ops that rearrange elements."""

import math
from collections.abc import Sequence

from opspec_lowering import builder
from opspec_lowering.attributes import Index, Ints, shown
from opspec_lowering.builder import Reader, Scalar, Tensor
from opspec_lowering.errors import require
from opspec_lowering.extents import is_dynamic, larger, smaller
from opspec_lowering.graph import TensorType
from opspec_lowering.ops.rules import axes_of, axis_of
from opspec_lowering.registry import Operand, op


@op
def transpose(x: Tensor, perm: Ints | None = None) -> Tensor:
    """Axis i of the result is axis perm[i] of x. Without perm, the axes are reversed."""
    order = list(reversed(range(x.rank))) if perm is None else axes_of(perm, x.rank)
    require(len(order) == x.rank, f"perm must name each axis of {x} once, got {shown(perm)}")
    return builder.transpose(x, order)


@op
def reshape(x: Tensor, shape: Ints) -> Tensor:
    """The same elements in another shape. One extent may be -1: whatever is left."""
    size, known = math.prod(x.shape), math.prod(n for n in shape if n != -1)
    require(
        min(shape, default=0) >= -1 and shape.count(-1) <= 1,
        f"shape may hold one -1 and nothing else negative, got {shown(shape)}",
    )
    fits = known > 0 and size % known == 0 if -1 in shape else size == known
    require(fits, f"the {size} elements of {x} do not fit the shape {shown(shape)}")
    return builder.reshape(x, [size // known if n == -1 else n for n in shape])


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
    offsets, sizes, steps = ([run[part] for run in runs] for part in range(3))
    taken = builder.extract_slice(x, offsets, sizes, [abs(step) for step in steps])
    backwards = [axis for axis, step in enumerate(steps) if step < 0]
    return builder.reshape(flipped(taken, backwards), shape)


def _run(item: slice, extent: int) -> tuple[int, int, int]:
    """The lowest index that a slice takes, how many it takes, and its step."""
    step = 1 if item.step is None else item.step
    require(step != 0, "a slice's step must not be 0")
    if item.start is None and item.stop is None and abs(step) == 1:
        return 0, extent, step
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def clamped(end: int | None, default: int) -> int:
        if end is None:
            return default
        end = end if is_dynamic(end) else max(min(end, 2**40), -(2**40))
        return larger(end + extent, low) if end < 0 else smaller(end, high)

    start = clamped(item.start, low if step > 0 else high)
    stop = clamped(item.stop, high if step > 0 else low)
    count = larger(-((start - stop) // step), 0)
    if not is_dynamic(count) and count <= 1:
        return larger(start, 0), count, 1
    return start if step > 0 else start + (count - 1) * step, count, step


def flipped(x: Tensor, axes: Sequence[int]) -> Tensor:
    """With tensor.extract: IREE cannot tile an indexing map that runs backwards."""

    def mirrored(at: list[Scalar], source: Reader) -> Scalar:
        return source[[source.shape[a] - 1 - i if a in axes else i for a, i in enumerate(at)]]

    return builder.generate(x.type, mirrored, x) if axes else x
