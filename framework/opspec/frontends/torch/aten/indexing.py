"""Reading and writing at indices that are tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opspec.frontends.torch.aten.call import Call, Term, is_number
from opspec.frontends.torch.aten.elementwise import find_common_dtype
from opspec.frontends.torch.aten.table import aten
from opspec_lowering.graph import Shape
from opspec_lowering.graph.dtypes import BOOL, F64, I64, U8
from opspec_lowering.graph.errors import require

_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}
_REDUCTIONS |= {"add": "add", "multiply": "mul"}
_MEAN, _LARGEST = 1, 2  # PyTorch's numbers for a bag's `mode`; 0 is the sum


@aten("embedding")
def embedding(t: Call, table: Term, ids: Term, padding: int, by_frequency: bool, *_: Any) -> Term:
    y = t.ops.gather(table, ids)

    def as_trained() -> Term:
        """The padding's row gets no gradient, and a row's may be the mean over its uses."""
        share = t.cast(ids != padding)
        if by_frequency:
            flat = ids.reshape([ids.size])
            share = share / t.ops.reduce_sum(t.cast(t.ops.unsqueeze(ids, -1) == flat), -1)
        return y * t.ops.unsqueeze(share, -1)

    return t.with_gradient_of(y, as_trained) if padding >= 0 or by_frequency else y


@aten("embedding_bag.padding_idx")
def embedding_bag(t: Call, table: Term, ids: Term, starts: Term, *others: Any) -> Term:
    by_frequency, mode, _, weights, _, padding = others
    require(not (by_frequency and t.detours is not None), "we have no scale_grad_by_freq for it")
    ops, (count, width) = t.ops, t.shape
    if not ids.size:
        return t.full(0, t.dtype, t.shape)
    bags = _count_up_to(t, t.cast(starts, I64), t.iota(ids.shape), True) - 1
    # A scatter leaves out what is beyond its result, as the padding is then.
    bags = bags if padding is None else ops.where(ids == padding % table.shape[0], count, bags)
    rows, bags = ops.gather(table, ids), ops.unsqueeze(bags, -1)
    rows = rows if weights is None else rows * ops.unsqueeze(weights, -1)
    sizes = ops.scatter_nd(t.full(0, I64, [count, 1]), bags, t.full(1, I64, bags.shape), "add")
    if mode == _LARGEST:
        is_own = ops.one_hot(bags, count, 0, BOOL)
        return ops.where(sizes > 0, ops.reduce_max(ops.where(is_own, rows, -math.inf), 1), 0)
    sums = ops.scatter_nd(t.full(0, t.dtype, [count, width]), bags, rows, "add")
    return sums / t.cast(ops.maximum(sizes, 1)) if mode == _MEAN else sums


@aten("index_select")
def index_select(t: Call, x: Term, axis: int, indices: Term) -> Term:
    return t.ops.gather(t.with_an_axis(x), indices, axis)


@aten("gather")
def gather(t: Call, x: Term, axis: int, indices: Term, *_: Any) -> Term:
    x, indices = t.with_an_axis(x), t.with_an_axis(indices)
    return t.ops.gather_elements(x, indices, axis)


@aten("one_hot")
def one_hot(t: Call, indices: Term, *_: Any) -> Term:
    return t.ops.one_hot(indices, t.shape[-1], dtype=t.dtype)


@dataclass(frozen=True, eq=False)
class _Positions:
    """The tensors in `x[:, i, j]`, as `gather_nd` and `scatter_nd` take them."""

    order: list[int]  # of x's axes, with those that are indexed first
    rows: Term  # [*shape, indexed axes]
    shape: Shape  # that the indices broadcast to
    rest: Shape  # the extents of the other axes
    start: int  # how many of those PyTorch puts before `shape`

    @classmethod
    def of(cls, t: Call, x: Term, indices: Sequence[Term]) -> "_Positions":
        given = {axis: each for axis, each in enumerate(indices) if each is not None}
        require(not any(map(_is_mask, given.values())), _MASK_PICKS)
        shape = np.broadcast_shapes(*(each.shape for each in given.values()))
        rows = t.ops.stack([t.broadcast(t.cast(each, I64), shape) for each in given.values()], -1)
        others = [axis for axis in range(x.rank) if axis not in given]
        are_adjacent = max(given) - min(given) < len(given)
        rest = tuple(x.shape[axis] for axis in others)
        return cls([*given, *others], rows, shape, rest, min(given) if are_adjacent else 0)

    @property
    def result_order(self) -> list[int]:
        """From the axes of `gather_nd`'s result to those of PyTorch's."""
        axes, count = list(range(len(self.shape) + len(self.rest))), len(self.shape)
        return [*axes[count : count + self.start], *axes[:count], *axes[count + self.start :]]


_MASK_PICKS = "how many elements a mask picks depends on the data; write it with torch.where"


def _is_mask(index: Term) -> bool:
    return index.dtype in (BOOL, U8)


def _invert(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@aten("index.Tensor", "_unsafe_index.Tensor")
def index(t: Call, x: Term, indices: Sequence[Term]) -> Term:
    (axis, first), *more = ((n, each) for n, each in enumerate(indices) if each is not None)
    if not more and not _is_mask(first):
        return t.ops.gather(x, first, axis)
    at = _Positions.of(t, x, indices)
    return t.transpose(t.ops.gather_nd(t.transpose(x, at.order), at.rows), at.result_order)


@aten("index_put", "_unsafe_index_put")
def index_put(t: Call, x: Term, indices: Sequence[Term], values: Term, accumulate: bool) -> Term:
    (axis, first), *more = ((n, each) for n, each in enumerate(indices) if each is not None)
    values = t.cast(values)
    if not more and _is_mask(first):
        after = x.rank - axis - first.rank
        require(math.prod(values.shape[: max(values.rank - after, 0)]) == 1, _MASK_PICKS)
        values = values.reshape(values.shape[max(values.rank - after, 0) :])
        mask = first.reshape([*first.shape, *[1] * after])
        return t.ops.where(mask, x + values if accumulate else values, x)
    at = _Positions.of(t, x, indices)
    shape = [(*at.shape, *at.rest)[n] for n in at.result_order]
    values = values.reshape(values.shape[max(values.rank - len(shape), 0) :])
    updates = t.transpose(t.broadcast(values, shape), _invert(at.result_order))
    reduction = "add" if accumulate else "none"
    y = t.ops.scatter_nd(t.transpose(x, at.order), at.rows, updates, reduction)
    return t.transpose(y, _invert(at.order))


def _scatter(t: Call, x: Term, axis: int, indices: Term, source: Term, reduction: str) -> Term:
    if not indices.size:
        return x
    x, indices = t.with_an_axis(x), t.with_an_axis(indices)
    if is_number(source):
        updates = t.full(source, x.dtype, indices.shape)
    else:
        updates = t.with_an_axis(source)
        for each, extent in enumerate(indices.shape):
            updates = t.along(updates, each, slice(extent))
    return t.ops.scatter_elements(x, indices, updates, axis, reduction)


@aten("scatter.src", "scatter.value")
def scatter(t: Call, x: Term, axis: int, indices: Term, source: Term) -> Term:
    return _scatter(t, x, axis, indices, source, "none")


@aten("scatter_add")
def scatter_add(t: Call, x: Term, axis: int, indices: Term, source: Term) -> Term:
    return _scatter(t, x, axis, indices, source, "add")


@aten("scatter_reduce.two", "scatter.reduce", "scatter.value_reduce")
def scatter_reduce(
    t: Call, x: Term, axis: int, indices: Term, source: Term, how: str, include_self: bool = True
) -> Term:
    reduction = _REDUCTIONS[how]
    if not include_self:
        low, high = (-math.inf, math.inf) if t.dtype.is_float else (t.dtype.lowest, t.dtype.highest)
        neutral = {"add": 0, "mul": 1, "max": low, "min": high}[reduction]
        is_hit = _scatter(t, t.full(0, I64, x.shape), axis, indices, 1, "add") > 0
        x = t.ops.where(is_hit, neutral, x)
    y = _scatter(t, x, axis, indices, source, reduction)
    if how != "mean":
        return y
    counts = _scatter(t, t.full(include_self, I64, x.shape), axis, indices, 1, "add")
    counts = t.cast(t.ops.maximum(counts, 1))
    return y / counts if t.dtype.is_float else t.ops.floor_divide(y, counts)


@aten("searchsorted.Tensor", "searchsorted.Scalar")
def search_sorted(
    t: Call, rows: Term, x: Term, is_i32: bool, right: bool, side: str | None, sorter: Term
) -> Term:
    return _count_up_to(t, rows, x, right or side == "right")


def _count_up_to(t: Call, rows: Term, x: Term, counts_equal: bool) -> Term:
    """For each element of x, how many of its row are smaller. Their order does not matter."""
    dtype = find_common_dtype(rows, x)
    x = t.ops.unsqueeze(t.tensor(x, dtype), -1)
    rows = t.cast(rows if rows.rank == 1 else t.ops.unsqueeze(rows, -2), dtype)
    return t.ops.reduce_sum(t.cast(~(rows > x if counts_equal else rows >= x), I64), -1)


@aten("bucketize.Tensor", "bucketize.Scalar")
def bucketize(t: Call, x: Term, boundaries: Term, is_i32: bool, right: bool) -> Term:
    return _count_up_to(t, boundaries, x, right)


@aten("repeat_interleave.Tensor")
def repeat_places(t: Call, counts: Term, *_: Any) -> Term:
    """Only with `output_size`, since without it the shape depends on the data."""
    return _count_up_to(t, t.ops.cumsum(t.cast(counts, I64), 0), t.iota(t.shape), True)


@aten("masked_scatter")
def masked_scatter(t: Call, x: Term, mask: Term, source: Term) -> Term:
    if not source.size:
        return x
    flags = t.cast(t.broadcast(mask, t.shape), I64).reshape([-1])
    places = t.ops.cumsum(flags, 0, exclusive=True).reshape(t.shape)
    return t.ops.where(mask, t.ops.gather(source.reshape([-1]), places), x)


@aten("histc")
def histogram(t: Call, x: Term, bins: int, low: Term, high: Term) -> Term:
    """Equal ends stand for the data's own. A mixture of experts counts its tokens with it."""
    ops, dtype = t.ops, t.dtype.working if t.dtype.is_float else F64
    x = t.cast(x, dtype).reshape([x.size])
    if low == high:
        low, high = ops.reduce_min(x), ops.reduce_max(x)
        margin = t.cast(low == high, dtype)
        low, high = low - margin, high + margin
    places = ops.minimum(t.cast((x - low) * bins / (high - low), I64), bins - 1)
    is_inside = ops.logical_and(x >= low, x <= high)
    return ops.scatter_elements(t.full(0, I64, [bins]), places, t.cast(is_inside, I64), 0, "add")
