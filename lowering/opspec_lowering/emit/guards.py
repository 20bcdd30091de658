"""Our ops are defined for every input. These keep a system's own op from those where it is not.

Each leaves the op bare if the data may be assumed to be harmless.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.dtypes import I64, DType
from opspec_lowering.graph.windows import Axis
from opspec_lowering.ops.indexing import as_index, wrap_indices
from opspec_lowering.ops.losses import find_counted_labels
from opspec_lowering.ops.resizing import ResizedAxis
from opspec_lowering.ops.tensor import Tensor, along, are_within

Unary = Callable[[Tensor], Tensor]


def divide_safely(a: Tensor, b: Tensor, by: Unary, is_remainder: bool = False) -> Tensor:
    """An integer division traps on 0, and on -1 under the lowest integer."""
    t = a.ops
    if a.dtype.is_float or (b.known is not None and not np.isin(b.known, [0, -1]).any()):
        return by(b)
    if t.assume(_can_divide, a, b, a.dtype.lowest):
        return by(b)
    is_zero = t.equal(b, 0)
    flips = t.equal(b, -1) if a.dtype.is_signed else None
    y = by(t.where(is_zero if flips is None else is_zero | flips, 1, b))
    if is_remainder:
        return y
    return t.where(is_zero, 0, y if flips is None else t.where(flips, -a, y))


def _can_divide(a: Array, b: Array, lowest: int) -> bool:
    return bool(b.all() and not (lowest and ((a == lowest) & (b == -1)).any()))


def shift_safely(count: Tensor, by: Unary, keeps_sign: bool = False) -> Tensor:
    t, most = count.ops, count.dtype.bits - 1
    if count.is_within(0, most):
        return by(count)
    fits = (count >= 0) & (count <= most) if count.dtype.is_signed else count <= most
    y = by(t.where(fits, count, most))
    return y if keeps_sign else t.where(fits, y, 0)


def truncate_safely(x: Tensor, dtype: DType, cast: Unary) -> Tensor:
    """A float as an integer. Others leave NaN, and what does not fit, undefined."""
    t = x.ops
    if x.is_within(math.nextafter(dtype.lowest - 1, 0), math.nextafter(dtype.highest + 1, 0)):
        return cast(x)
    x = x.wide()
    x = x if x.has_no_nan() else t.where(t.isnan(x), 0, x)
    limit = x.dtype.numpy.type(dtype.highest + 1)
    if dtype.highest < 1 / x.dtype.epsilon:
        return cast(t.clip(x, dtype.lowest, dtype.highest))
    below = t.clip(x, dtype.lowest, float(np.nextafter(limit, 0)))
    return t.where(x >= float(limit), dtype.highest, cast(below))


def clamp_indices(indices: Tensor, extent: int, counts_back: bool = True) -> Tensor:
    """In range, and in i64. Unless the system `counts_back` from the end, none is negative."""
    t, index, count = indices.ops, as_index(indices), int(extent)
    if indices.is_within(-count if counts_back else 0, count - 1):
        return index
    index = t.clip(index, -extent, extent - 1)
    return index if counts_back else t.where(index < 0, index + extent, index)


def ignore_stray_labels(labels: Tensor, classes: int, ignore_index: int) -> tuple[Tensor, int]:
    """The labels and the one to ignore, such that every other is a class."""
    if labels.ops.assume(_are_classes, labels, int(classes), ignore_index):
        return labels, ignore_index
    places, counts = find_counted_labels(labels, classes, ignore_index)
    return labels.ops.where(counts, places, -100), -100


def _are_classes(labels: Array, classes: int, ignore_index: int) -> bool:
    return are_within(labels[labels != ignore_index], 0, classes - 1)


def scatter_safely(
    x: Tensor,
    indices: Tensor,
    axis: int,
    reduction: str,
    scatter: Callable[[Tensor, Tensor], Tensor],
    counts_back: bool = True,
) -> Tensor:
    """Updates that are out of range, or are overwritten, go to a slice that is then dropped."""
    t, extent = x.ops, x.shape[axis]
    lowest = -int(extent) if counts_back else 0
    if reduction != "none" and indices.is_within(lowest, int(extent) - 1):
        return scatter(x, as_index(indices))
    if t.assume(_are_distinct_places, indices, axis, lowest, int(extent)):
        return scatter(x, as_index(indices))
    counted, inside = wrap_indices(indices, extent)
    aims = t.where(inside, counted, extent)
    if reduction == "none":
        order = t.iota(TensorType(I64, indices.shape), axis)
        places = (*indices.shape[:axis], extent + 1, *indices.shape[axis + 1 :])
        last = t.scatter_elements(t.full(TensorType(I64, places), 0), aims, order, axis, "max")
        aims = t.where(t.equal(t.gather_elements(last, aims, axis), order), aims, extent)
    y = scatter(t.pad(x, [(0, 1)], axes=axis), aims)
    return y[along(axis, slice(-1))]


def _are_distinct_places(indices: Array, axis: int, lowest: int, extent: int) -> bool:
    if not are_within(indices, lowest, extent - 1):
        return False
    return bool(np.diff(np.sort(indices.astype(np.int64) % extent, axis), axis=axis).all())


def widen_to_combine(x: Tensor, updates: Tensor, reduction: str) -> tuple[Tensor, Tensor]:
    """A scatter of ours rounds its sums and products once, and theirs after each update."""
    return (x.wide(), updates.wide()) if reduction in ("add", "mul") else (x, updates)


def take_largest_with_nan(x: Tensor, largest: Unary) -> Tensor:
    """For a maximum that may pass NaN over, and may start from the lowest finite number."""
    if x.has_no_nan():
        return largest(x)
    t = x.ops
    kinds = t.where(t.isnan(x), 2, (x > -math.inf).to(x.dtype))
    found = largest(kinds)
    return t.where(found > 1, math.nan, t.where(found > 0, largest(x), -math.inf))


def are_positions(rows: Tensor, extents: Sequence[int], distinct: bool = False) -> bool:
    """Whether each row of indices may be taken for a position among these extents."""
    return rows.ops.assume(_are_positions, rows, tuple(map(int, extents)), distinct)


def _are_positions(rows: Array, extents: tuple[int, ...], distinct: bool) -> bool:
    flat = rows.reshape(-1, len(extents))
    if not all(are_within(flat[:, at], -n, n - 1) for at, n in enumerate(extents)):
        return False
    return not distinct or len(np.unique(flat.astype(np.int64) % extents, axis=0)) == len(flat)


def has_clear_order(x: Tensor, axes: Sequence[int], count: int, largest: bool) -> bool:
    """Whether the first `count` in order along the axes may be taken to have no ties."""
    return x.ops.assume(_has_clear_order, x, tuple(axes), int(count), largest)


def _has_clear_order(x: Array, axes: tuple[int, ...], count: int, largest: bool) -> bool:
    exact = x if x.dtype.kind in "iu" else x.astype(np.float64)
    moved = np.moveaxis(exact, axes, range(-len(axes), 0))
    lines = np.sort(moved.reshape(*moved.shape[: x.ndim - len(axes)], -1))
    ends = lines[..., -count - 1 :] if largest else lines[..., : count + 1]
    return bool((ends[..., :-1] < ends[..., 1:]).all())


def rounds_alike(line: ResizedAxis, rounding: str) -> bool:
    """Whether coordinates in f32 choose the nearest elements that exact ones do."""
    step, start, unit = map(int, line.terms)
    if all((n // math.gcd(*line.scale)).bit_count() == 1 for n in line.scale):
        unit //= math.gcd(step, start, unit)
        if unit.bit_count() == 1:
            return True
    centres = (np.arange(line.size) * line.step + line.start) / line.unit
    edges = centres if rounding in ("floor", "ceil") else centres + 0.5
    return bool((np.abs(edges - np.round(edges)) > 2.0**-20 * line.extent)[centres != 0].all())


def crops_alike(line: ResizedAxis) -> bool:
    """Whether coordinates in f32 leave the source just where exact ones do."""
    centres = (np.arange(line.size) * int(line.step) + int(line.start)) / int(line.unit)
    distances = np.abs(centres[:, None] - [0, int(line.extent) - 1])
    distances[0] += distances[0] == 0  # the first is a single product
    return int(line.unit).bit_count() == 1 or bool((distances > 2.0**-20 * line.extent).all())


def has_empty_window(axes: Sequence[Axis]) -> bool:
    """Whether some window holds only padding."""

    def misses(axis: Axis) -> bool:
        starts = np.arange(axis.out)[:, None] * axis.stride - int(axis.before)
        taps = starts + np.arange(axis.window) * axis.dilation
        return not ((taps >= 0) & (taps < axis.size)).any(1).all()

    return any(map(misses, axes))
