"""Views and other ops that only move elements. The result's shape often says all."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opspec.frontends.torch.aten.call import Call, Term
from opspec.frontends.torch.aten.table import aten
from opspec_lowering.graph.errors import require

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@aten("view", "_unsafe_view", "unsqueeze", "squeeze", "squeeze.dim", "squeeze.dims")
@aten("prims.collapse_view", "prims.split_dim", "prims.squeeze")
def reshape(t: Call, x: Term, *_: Any) -> Term:
    return x.reshape(t.shape)


@aten("expand")
def expand(t: Call, x: Term, *_: Any) -> Term:
    return t.broadcast(x, t.shape)


@aten("prims.broadcast_in_dim")
def broadcast_in_axes(t: Call, x: Term, shape: Sequence[int], axes: Sequence[int]) -> Term:
    own = dict(zip(axes, x.shape, strict=True))
    return t.broadcast(x.reshape([own.get(n, 1) for n in range(len(shape))]), shape)


@aten("permute", "prims.transpose")
def permute(t: Call, x: Term, order: Sequence[int]) -> Term:
    return t.transpose(x, [axis % len(order) for axis in order])


@aten("select.int")
def select(t: Call, x: Term, axis: int, index: int) -> Term:
    return t.along(x, axis, index)


@aten("slice.Tensor")
def slice_(t: Call, x: Term, axis: int, start: int | None, end: int | None, step: int) -> Term:
    places = range(x.shape[axis])[start:end:step]
    end = None if places.stop >= x.shape[axis] else places.stop
    return t.along(x, axis, slice(places.start or None, end, None if step == 1 else step))


@aten("slice_scatter")
def replace_slice(
    t: Call, x: Term, part: Term, axis: int, start: int | None, end: int | None, step: int
) -> Term:
    places, part = range(x.shape[axis])[start:end:step], t.cast(part)
    if not places:
        return x
    if step == 1:
        before, after = slice(places.start), slice(places.stop, None)
        return concat(t, [t.along(x, axis, before), part, t.along(x, axis, after)], axis)
    # Each place of the result reads x, or else the part, which is appended to it.
    sources = np.arange(x.shape[axis])
    sources[start:end:step] = x.shape[axis] + np.arange(len(places))
    return t.ops.gather(t.ops.concat([x, part], axis), t.constant(sources), axis)


@aten("select_scatter")
def replace_item(t: Call, x: Term, part: Term, axis: int, index: int) -> Term:
    index %= x.shape[axis]
    return replace_slice(t, x, t.ops.unsqueeze(part, axis), axis, index, index + 1, 1)


@aten("cat")
def concat(t: Call, tensors: Sequence[Term], axis: int) -> Term:
    parts = [t.cast(x) for x in tensors if x.size]
    return t.ops.concat(parts, axis) if parts[1:] else parts[0]


@aten("stack")
def stack(t: Call, tensors: Sequence[Term], axis: int) -> Term:
    return t.ops.stack([t.cast(x) for x in tensors], axis)


@aten("split.Tensor", "split_with_sizes")
def split(t: Call, x: Term, sizes: Any, axis: int) -> list[Term]:
    ends = itertools.accumulate((y.shape[axis] for y in t.results), initial=0)
    return [t.along(x, axis, slice(start or None, end)) for start, end in itertools.pairwise(ends)]


@aten("unbind.int")
def unbind(t: Call, x: Term, axis: int) -> list[Term]:
    return [t.along(x, axis, index) for index in range(x.shape[axis])]


@aten("flip")
def flip(t: Call, x: Term, axes: Sequence[int]) -> Term:
    return t.ops.flip(x, axes) if axes and x.shape else x


@aten("roll")
def roll(t: Call, x: Term, shifts: Sequence[int], axes: Sequence[int]) -> Term:
    y = x if axes and x.shape else x.reshape([x.size])
    for shift, axis in zip(shifts, axes or [0], strict=True):
        if cut := -shift % y.shape[axis]:
            y = t.ops.concat(
                [t.along(y, axis, slice(cut, None)), t.along(y, axis, slice(cut))], axis
            )
    return y.reshape(x.shape)


@aten("repeat")
def repeat(t: Call, x: Term, counts: Sequence[int]) -> Term:
    return t.ops.tile(x, counts) if math.prod(counts) != 1 else x


@aten("tril")
def tril(t: Call, x: Term, diagonal: int) -> Term:
    return t.ops.tril(x, diagonal)


@aten("triu")
def triu(t: Call, x: Term, diagonal: int) -> Term:
    return t.ops.triu(x, diagonal)


@aten("pad")
def pad(t: Call, x: Term, amounts: Sequence[int], mode: str, value: float | None) -> Term:
    """The amounts are pairs, from the last axis back."""
    if not any(amounts):
        return x
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    axes = list(range(-len(pairs), 0))
    if mode == "constant":
        return t.ops.pad(x, pairs, value=t.cast(value or 0), axes=axes)
    if mode == "circular" or min(amounts) >= 0:
        return t.ops.pad(x, pairs, _PAD_MODES[mode], axes=axes)
    # What is cut from one side can still be reflected or repeated at the other.
    grown = t.ops.pad(x, [[max(n, 0) for n in pair] for pair in pairs], _PAD_MODES[mode], axes=axes)
    return t.ops.pad(grown, [[min(n, 0) for n in pair] for pair in pairs], axes=axes)


@aten("constant_pad_nd")
def pad_with_constant(t: Call, x: Term, amounts: Sequence[int], value: float) -> Term:
    return pad(t, x, amounts, "constant", value)


@aten("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
def pad_by_reflecting(t: Call, x: Term, amounts: Sequence[int]) -> Term:
    return pad(t, x, amounts, "reflect", None)


@aten("replication_pad1d", "replication_pad2d", "replication_pad3d")
def pad_by_repeating(t: Call, x: Term, amounts: Sequence[int]) -> Term:
    return pad(t, x, amounts, "replicate", None)


@aten("unfold")
def unfold(t: Call, x: Term, axis: int, size: int, step: int) -> Term:
    x = t.with_an_axis(x)
    axis %= x.rank
    grid = [(x.shape[axis] - size) // step + 1, size]
    y = t.ops.gather(x, t.iota(grid, 0) * step + t.iota(grid, 1), axis)
    return t.transpose(y, [*(n for n in range(y.rank) if n != axis + 1), axis + 1])


@aten("diagonal")
def diagonal(t: Call, x: Term, offset: int, rows: int, columns: int) -> Term:
    rows, columns = rows % x.rank, columns % x.rank
    others = [n for n in range(x.rank) if n not in (rows, columns)]
    flat = t.transpose(x, [*others, rows, columns]).reshape([*t.shape[:-1], -1])
    width = x.shape[columns]
    start = offset if offset >= 0 else -offset * width
    return t.along(flat, -1, slice(start, start + (t.shape[-1] - 1) * (width + 1) + 1, width + 1))


@aten("diagonal_scatter")
def replace_diagonal(t: Call, x: Term, part: Term, offset: int, rows: int, columns: int) -> Term:
    places = np.arange(x.size).reshape(x.shape).diagonal(offset, rows, columns)
    return _replace_places(t, x, part, places)


@aten("as_strided", "prims.as_strided")
def as_strided(t: Call, x: Term, shape: Any, strides: Sequence[int], offset: int | None) -> Term:
    """x is contiguous, and all of its storage."""
    places = _list_places(shape, strides, offset)
    require(places.max() < x.size, "it reads beyond its tensor, where opspec cannot follow")
    return t.ops.gather(x.reshape([x.size]), t.constant(places))


@aten("as_strided_scatter")
def replace_strided(
    t: Call, x: Term, part: Term, shape: Any, strides: Sequence[int], offset: int | None
) -> Term:
    return _replace_places(t, x, part, _list_places(shape, strides, offset))


def _list_places(shape: Sequence[int], strides: Sequence[int], offset: int | None) -> Any:
    steps = (grid * stride for grid, stride in zip(np.indices(shape), strides, strict=True))
    return np.asarray(sum(steps, offset or 0), np.int64)


def _replace_places(t: Call, x: Term, part: Term, places: Any) -> Term:
    if not places.size:
        return x
    flat, updates = x.reshape([x.size]), t.cast(part).reshape([places.size])
    return t.ops.scatter_elements(flat, t.constant(places.ravel()), updates).reshape(x.shape)
