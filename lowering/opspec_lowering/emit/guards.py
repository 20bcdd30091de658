"""Our ops are defined for every input. These keep a system's own op from those where it is not.

Each leaves the op bare where the data is known to be harmless.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import I64, DType
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.graph.windows import Axis
from opspec_lowering.ops.indexing import as_index, wrap_indices
from opspec_lowering.ops.resizing import ResizedAxis
from opspec_lowering.ops.tensor import Tensor, along

Unary = Callable[[Tensor], Tensor]


def divide_safely(a: Tensor, b: Tensor, by: Unary, is_remainder: bool = False) -> Tensor:
    """An integer division traps on 0, and on -1 under the lowest integer."""
    t = a.ops
    if a.dtype.is_float or (b.known is not None and not np.isin(b.known, [0, -1]).any()):
        return by(b)
    is_zero = t.equal(b, 0)
    flips = t.equal(b, -1) if a.dtype.is_signed else None
    y = by(t.where(is_zero if flips is None else is_zero | flips, 1, b))
    if is_remainder:
        return y
    return t.where(is_zero, 0, y if flips is None else t.where(flips, -a, y))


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
    if x.is_within(dtype.lowest, dtype.highest):
        return cast(x)
    x = x.wide()
    x = t.where(t.isnan(x), 0, x) if x.nonfinite else x
    limit = x.dtype.numpy.type(dtype.highest + 1)
    if dtype.highest < 1 / x.dtype.epsilon:
        return cast(t.clip(x, dtype.lowest, dtype.highest))
    below = t.clip(x, dtype.lowest, float(np.nextafter(limit, 0)))
    return t.where(x >= float(limit), dtype.highest, cast(below))


def clamp_indices(indices: Tensor, extent: int, counts_back: bool = True) -> Tensor:
    """In range. Unless the system `counts_back` from the end, none is negative."""
    t, index = indices.ops, as_index(indices)
    if indices.is_within(0, extent - 1):
        return index
    if not indices.is_within(-extent, extent - 1):
        index = t.clip(index, -extent, extent - 1)
    return index if counts_back else t.where(index < 0, index + extent, index)


def are_distinct(indices: Tensor, axis: int) -> bool:
    if indices.shape[axis] <= 1:
        return True
    if indices.known is None:
        return False
    return bool(np.diff(np.sort(indices.known, axis), axis=axis).all())


def scatter_safely(
    x: Tensor,
    indices: Tensor,
    axis: int,
    reduction: str,
    scatter: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """Updates that are out of range, or are overwritten, go to a slice that is then dropped."""
    t, extent = x.ops, x.shape[axis]
    has_one_order = reduction != "none" or are_distinct(indices, axis)
    if indices.is_within(0, extent - 1) and has_one_order:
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


def take_largest_with_nan(x: Tensor, largest: Unary) -> Tensor:
    """For a maximum that may pass NaN over, and may start from the lowest finite number."""
    if not x.nonfinite:
        return largest(x)
    t = x.ops
    kinds = t.where(t.isnan(x), 2, (x > -math.inf).to(x.dtype))
    found = largest(kinds)
    return t.where(found > 1, math.nan, t.where(found > 0, largest(x), -math.inf))


def are_inside(rows: Tensor, extents: Sequence[int]) -> bool:
    """Whether each row of indices is known to be a position among these extents."""
    if rows.known is None or any(map(is_dynamic, extents)):
        return False
    return bool(((rows.known >= 0) & (rows.known < np.array(extents))).all())


def are_distinct_rows(rows: Tensor) -> bool:
    if rows.known is None:
        return False
    flat = rows.known.reshape(-1, rows.shape[-1])
    return len(np.unique(flat, axis=0)) == len(flat)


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


def has_empty_window(axes: Sequence[Axis]) -> bool:
    """Whether some window holds only padding."""

    def misses(axis: Axis) -> bool:
        starts = np.arange(axis.out)[:, None] * axis.stride - int(axis.before)
        taps = starts + np.arange(axis.window) * axis.dilation
        return not ((taps >= 0) & (taps < axis.size)).any(1).all()

    return any(map(misses, axes))
