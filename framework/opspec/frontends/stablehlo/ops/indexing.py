"""Gathers and scatters of windows, and the dynamic slices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opspec.frontends.mlir.translation import Translation
from opspec.frontends.stablehlo.ops.shapes import (
    crop,
    fold_integers,
    list_others,
    permute,
    unpermute,
)
from opspec.frontends.stablehlo.regions import list_dtypes, map_region, name_combiners
from opspec.frontends.stablehlo.table import Ints, stablehlo
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import I32, I64
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.rules import count_along
from opspec_lowering.ops.tensor import Tensor

_REDUCTIONS = {"add": "add", "subtract": "add", "multiply": "mul"}
_REDUCTIONS |= {"minimum": "min", "maximum": "max"}


def _widen_indices(x: Tensor) -> Tensor:
    return x.ops.convert(x, I64, saturate=True) if x.dtype.name == "u64" else x.to(I64)


def _read_starts(indices: Tensor, numbers: dict[str, Any]) -> Tensor:
    """In i64, with each index vector along the last axis."""
    axis = numbers.get("index_vector_dim", 0)
    if axis == indices.rank:
        return _widen_indices(indices)[..., None]
    return permute(_widen_indices(indices), [*list_others(indices.rank, [axis]), axis])


def _list_batch_places(numbers: dict[str, Any], key: str) -> Ints:
    """The indices' batching axes, counted without the index vector's."""
    return [n - (n > numbers.get("index_vector_dim", 0)) for n in numbers.get(key, [])]


def _spread_starts(t: Translation, starts: Tensor, sizes: Ints) -> Tensor:
    """Every position in each window: [..., *sizes, k] from [..., k]."""
    starts = starts.reshape([*starts.shape[:-1], *[1] * len(sizes), len(sizes)])
    if set(sizes) == {1}:
        return starts
    return starts + t.ops.constant(np.moveaxis(np.indices(sizes), 0, -1))


def _clamp_starts(t: Translation, starts: Tensor, extents: Sequence[int], sizes: Ints) -> Tensor:
    room = np.subtract(extents, sizes)
    require((room >= 0).all(), f"its window {sizes} is larger than {list(extents)}")
    return t.ops.clip(starts, 0, int(room[0]) if room.size == 1 else t.ops.constant(room))


@stablehlo("gather", "dynamic_gather")
def _gather(
    t: Translation,
    x: Tensor,
    indices: Tensor,
    dynamic_sizes: Tensor | None = None,
    *,
    dimension_numbers: dict[str, Any],
    slice_sizes: Sequence[int] = (),
) -> Tensor:
    numbers, starts = dimension_numbers, _read_starts(indices, dimension_numbers)
    sizes = slice_sizes if dynamic_sizes is None else fold_integers(t, dynamic_sizes)
    indexed, batching = numbers.get("start_index_map", []), numbers.get("operand_batching_dims", [])
    rest, batch = list_others(x.rank, [*batching, *indexed]), starts.shape[:-1]
    order = _list_batch_places(numbers, "start_indices_batching_dims")
    order += list_others(len(batch), order)
    x = crop(x, [slice(n if axis in rest else None) for axis, n in enumerate(sizes)])
    own = [sizes[axis] for axis in indexed]
    if indexed:
        starts = _clamp_starts(t, starts, [x.shape[axis] for axis in indexed], own)
        positions = _spread_starts(t, permute(starts, [*order, len(batch)]), own)
        y = t.ops.gather_nd(permute(x, [*batching, *indexed, *rest]), positions, len(batching))
    else:
        y = permute(x, [*batching, *rest])
        y = y[(*[slice(None)] * len(batching), *[None] * (len(batch) - len(batching)))]
        y = t.broadcast(y, [*(batch[n] for n in order), *y.shape[len(batch) :]])
    y = unpermute(y, [*order, *(len(batch) + axis for axis in (*indexed, *rest))])
    kept = list_others(x.rank, [*numbers.get("collapsed_slice_dims", []), *batching])
    y, offsets = y.reshape([*batch, *(sizes[n] for n in kept)]), numbers.get("offset_dims", [])
    return unpermute(y, [*list_others(y.rank, offsets), *offsets])


@stablehlo("dynamic_slice")
def _dynamic_slice(t: Translation, x: Tensor, *starts: Tensor, slice_sizes: Ints) -> Tensor:
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        if size != x.shape[axis]:
            first = _clamp_starts(t, _widen_indices(start), [x.shape[axis]], [size])
            x = t.ops.gather(x, first + count_along(t.ops, [size], 0), axis)
    return x


@stablehlo("dynamic_update_slice")
def _dynamic_update_slice(t: Translation, x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    indexed = [axis for axis in range(x.rank) if update.shape[axis] != x.shape[axis]]
    if not indexed or not update.size:
        return x if indexed else update
    order, sizes = [*indexed, *list_others(x.rank, indexed)], [update.shape[n] for n in indexed]
    first = t.ops.stack([_widen_indices(starts[axis]) for axis in indexed])
    first = _clamp_starts(t, first, [x.shape[axis] for axis in indexed], sizes)
    y = t.ops.scatter_nd(permute(x, order), _spread_starts(t, first, sizes), permute(update, order))
    return unpermute(y, order)


@stablehlo("scatter")
def _scatter(
    t: Translation,
    *operands: Tensor,
    scatter_dimension_numbers: dict[str, Any],
    unique_indices: bool = False,
) -> list[Tensor]:
    ops, numbers, count = t.ops, scatter_dimension_numbers, len(operands) // 2
    xs = [x.to(dtype) for x, dtype in zip(operands[:count], list_dtypes(t.op.body), strict=False)]
    starts, updates = _read_starts(operands[count], numbers), operands[count + 1 :]
    if not (xs[0].size and updates[0].size):
        return xs
    # One more axis, of extent 1, stands for the indexed ones where there is none.
    shape, batch = (*xs[0].shape, 1), starts.shape[:-1]
    batching, windows = (numbers.get(k, []) for k in ("input_batching_dims", "update_window_dims"))
    scattered = list_others(updates[0].rank, windows)
    require([updates[0].shape[n] for n in scattered] == [*batch], "its updates and indices differ")
    kept = list_others(xs[0].rank, [*numbers.get("inserted_window_dims", []), *batching])
    extents = dict(zip(kept, (updates[0].shape[n] for n in windows), strict=True))
    sizes = [extents.get(axis, 1) for axis in range(len(shape))]
    indexed = [*numbers.get("scatter_dims_to_operand_dims", []), *batching]
    places = _list_batch_places(numbers, "scatter_indices_batching_dims")
    columns = [t.broadcast(count_along(ops, (*batch, 1), n), (*batch, 1)) for n in places]
    # A window that is smaller than an axis with no index starts at 0.
    partial = [n for n in list_others(len(shape), indexed) if sizes[n] < shape[n]]
    if partial := partial or [xs[0].rank] * (not indexed):
        columns.append(ops.full(TensorType(I64, (*batch, len(partial))), 0))
    indexed += partial
    starts = ops.concat([starts, *columns], -1) if columns else starts
    positions = _spread_starts(t, starts, [sizes[axis] for axis in indexed])
    # Ours would count a negative position from the end. Without its sign it is past the end.
    positions &= int(I64.highest)
    order = [*indexed, *list_others(len(shape), indexed)]

    def arrange(update: Tensor, x: Tensor) -> Tensor:
        full = permute(update.to(x.dtype), [*scattered, *windows]).reshape([*batch, *sizes])
        return permute(full, [*range(len(batch)), *(len(batch) + axis for axis in order)])

    targets = [permute(x.reshape(shape), order) for x in xs]
    ys = _combine_at(t, targets, positions, [*map(arrange, updates, xs)], unique_indices)
    return [unpermute(y, order).reshape(shape[:-1]) for y in ys]


def _combine_at(
    t: Translation, xs: list[Tensor], positions: Tensor, updates: list[Tensor], is_unique: bool
) -> list[Tensor]:
    """The updates of one element come in any order, which only some regions do not mind."""
    ops, names, depth = t.ops, name_combiners(t, t.op.body), positions.shape[-1]
    if all(name in _REDUCTIONS for name in names) and not is_unique:
        return [
            ops.scatter_nd(x, positions, -new if name == "subtract" else new, _REDUCTIONS[name])
            for x, new, name in zip(xs, updates, names, strict=True)
        ]
    counts = ops.full(TensorType(I32, xs[0].shape[:depth]), 0)
    counts = ops.scatter_nd(
        counts, positions, ops.full(TensorType(I32, positions.shape[:-1]), 1), "add"
    )
    repeats = (counts > 1).reshape([*counts.shape, *[1] * (xs[0].rank - depth)])
    combined = map_region(t, t.op.body, [*(ops.gather_nd(x, positions) for x in xs), *updates])
    results = []
    for x, new, name in zip(xs, combined, names, strict=True):
        y, is_open = ops.scatter_nd(x, positions, new), repeats
        if name in ("old", "new") and not is_unique:
            low, high = (ops.scatter_nd(y, positions, new, each) for each in ("min", "max"))
            is_open = repeats & (low != high)
        results.append(t.leave_open(y, is_open, "writes to one element more than once"))
    return results
