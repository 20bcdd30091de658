"""Ops that rearrange or choose elements. Those that can be views are."""

import math
from collections.abc import Sequence
from typing import Any

from opspec_lowering.emit import guards
from opspec_lowering.emit.torch.source import DEVICE, Torch, entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import Ints, Pairs
from opspec_lowering.graph.dtypes import F32, I64
from opspec_lowering.ops.indexing import as_index, clamp_to_i32
from opspec_lowering.ops.padding import crop
from opspec_lowering.ops.record import need
from opspec_lowering.ops.resizing import list_resized_axes
from opspec_lowering.ops.rules import count_along, normalize_axes
from opspec_lowering.ops.shapes import expand_ellipsis, find_order
from opspec_lowering.ops.tensor import Tensor, along

_LINEAR = {3: "linear", 4: "bilinear", 5: "trilinear"}
_NEAREST = {
    ("asymmetric", "floor"): "nearest",
    ("half_pixel", "round_prefer_ceil"): "nearest-exact",
}
_REDUCTIONS = {"mul": "prod", "min": "amin", "max": "amax"}


@entry
def transpose(t: Torch, x: Tensor, perm: Ints | None) -> Tensor:
    order = find_order(perm, x.rank)
    return t.python(f"{x.value}.permute", list(order))


@entry
def reshape(t: Torch, x: Tensor, shape: Ints) -> Tensor:
    return t.python(f"{x.value}.reshape", shape)


@entry
def broadcast(t: Torch, x: Tensor, shape: Ints) -> Tensor:
    return t.python(f"{x.value}.expand", t.result.shape)


@entry
def flip(t: Torch, x: Tensor, axes: Ints | None) -> Tensor:
    chosen = normalize_axes(axes, x.rank)
    return t.python("torch.flip", x, chosen) if chosen else x


@entry
def tile(t: Torch, x: Tensor, reps: Ints) -> Tensor:
    return t.python(f"{x.value}.repeat", (1,) * (x.rank - len(reps)) + reps)


@entry
def depth_to_space(t: Torch, x: Tensor, blocksize: int, mode: str) -> Tensor:
    need(mode == "crd" and x.size)
    return t.python("F.pixel_shuffle", x, blocksize)


@entry
def space_to_depth(t: Torch, x: Tensor, blocksize: int, mode: str) -> Tensor:
    need(mode == "crd" and x.size)
    return t.python("F.pixel_unshuffle", x, blocksize)


@entry
def split(t: Torch, x: Tensor, parts: int | None, axis: int, sizes: Ints | None) -> list[Tensor]:
    lengths = [each.shape[axis] for each in t.results]
    return t.lines(t.spell_call("torch.split", x, lengths, axis), t.results)


@entry
def concat(t: Torch, tensors: Sequence[Tensor], axis: int) -> Tensor:
    return t.python("torch.cat", tensors, axis)


@entry
def stack(t: Torch, tensors: Sequence[Tensor], axis: int) -> Tensor:
    return t.python("torch.stack", tensors, axis)


@entry
def iota(t: Torch, type: TensorType, axis: int) -> Tensor:
    axis %= type.rank
    count = type.shape[axis]
    line = t.python("torch.arange", count, type=TensorType(I64, (count,)), device=DEVICE)
    if type.rank == 1:
        return line.to(type.dtype)
    spaced = t.reshape(line.to(type.dtype), [count, *[1] * (type.rank - 1 - axis)])
    return t.broadcast(spaced, type.shape)


def _index(t: Torch, x: Tensor, items: Sequence[Any]) -> Tensor:
    return t.line(f"{x.value}{t.spell(items)}") if items else x


@entry
def getitem(t: Torch, x: Tensor, index: tuple[Any, ...]) -> Tensor:
    """A slice cannot run backwards, so its axis is flipped first."""

    def is_backwards(item: Any) -> bool:
        return isinstance(item, slice) and (item.step or 1) < 0

    def forwards(item: Any) -> Any:
        if not isinstance(item, slice):
            return item
        ends = [n and clamp_to_i32(n) for n in (item.start, item.stop, item.step)]
        if not is_backwards(item):
            return slice(*ends)
        start, stop = (n if n is None else -1 - n for n in ends[:2])
        return slice(start, stop, -ends[2])

    items = expand_ellipsis(index, x.rank)
    axes = enumerate(item for item in items if item is not None)
    flipped = t.flip(x, [axis for axis, item in axes if is_backwards(item)])
    return _index(t, flipped, list(map(forwards, items)))


@entry
def pad(t: Torch, x: Tensor, padding: Pairs, mode: str, value: float, axes: Ints | None) -> Tensor:
    x, sides = crop(x, padding, axes)
    if not any(map(any, sides)):
        return x
    amounts = [n for pair in reversed(sides) for n in pair]
    if mode == "constant":
        need(x.dtype.is_float or abs(value) <= 2**53)  # it takes the value as a float
        held = min(max(value, x.dtype.lowest), x.dtype.highest) if math.isfinite(value) else value
        return t.python("F.pad", x, amounts, value=held)
    need(3 <= x.rank <= 5 and not any(map(any, sides[:2])) and x.dtype.is_float and x.size)
    need(mode == "edge" or all(max(pair) < n for pair, n in zip(sides, x.shape, strict=True)))
    modes = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}
    return t.python("F.pad", x, amounts[:-4], modes[mode])


@entry
def gather(t: Torch, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis %= x.rank
    if not indices.rank:  # as an index, it would be read back to the host
        return t.squeeze(t.gather(x, t.unsqueeze(indices, 0), axis), axis)
    index = guards.clamp_indices(indices, x.shape[axis])
    if indices.is_within(0, x.shape[axis] - 1) and indices.rank == 1:
        return t.python("torch.index_select", x, axis, index)
    return _index(t, x, along(axis, index))


@entry
def gather_elements(t: Torch, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return t.python("torch.gather", x, axis, guards.clamp_indices(indices, x.shape[axis], False))


@entry
def gather_nd(t: Torch, x: Tensor, indices: Tensor, batch_dims: int) -> Tensor:
    if indices.rank == 1:
        return t.squeeze(t.gather_nd(x, t.unsqueeze(indices, 0)), 0)
    batches = [count_along(t, indices.shape[:-1], axis) for axis in range(batch_dims)]
    extents = x.shape[batch_dims : batch_dims + indices.shape[-1]]
    columns = [guards.clamp_indices(indices[..., n], extent) for n, extent in enumerate(extents)]
    return _index(t, x, batches + columns)


@entry
def scatter_elements(
    t: Torch, x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str
) -> Tensor:
    whole, parts = (x, updates) if reduction == "none" else (x.wide(), updates.wide())

    def scatter(into: Tensor, at: Tensor) -> Tensor:
        if reduction in _REDUCTIONS:
            how = _REDUCTIONS[reduction]
            return t.python("torch.scatter_reduce", into, axis, at, parts, how, type=into.type)
        function = "torch.scatter_add" if reduction == "add" else "torch.scatter"
        return t.python(function, into, axis, at, parts, type=into.type)

    return guards.scatter_safely(whole, indices, axis % x.rank, reduction, scatter).to(x.dtype)


@entry
def scatter_nd(t: Torch, x: Tensor, indices: Tensor, updates: Tensor, reduction: str) -> Tensor:
    depth = indices.shape[-1]
    need(indices.rank > 1 and guards.are_inside(indices, x.shape[:depth]))
    need(reduction == "add" or (reduction == "none" and guards.are_distinct_rows(indices)))
    whole, parts = (x, updates) if reduction == "none" else (x.wide(), updates.wide())
    columns = [as_index(indices)[..., n] for n in range(depth)]
    adds = reduction == "add"
    y = t.python("torch.index_put", whole, columns, parts, type=whole.type, accumulate=adds)
    return y.to(x.dtype)


@entry
def tril(t: Torch, x: Tensor, k: int) -> Tensor:
    return t.python("torch.tril", x, clamp_to_i32(k))


@entry
def triu(t: Torch, x: Tensor, k: int) -> Tensor:
    return t.python("torch.triu", x, clamp_to_i32(k))


@entry
def upsample(t: Torch, x: Tensor, scale: Ints) -> Tensor:
    need(x.dtype.is_float)
    factors = [float(n) for n in scale] * ((x.rank - 2) // len(scale))
    return t.python("F.interpolate", x, scale_factor=factors, mode="nearest")


@entry
def resize(
    t: Torch,
    x: Tensor,
    scales: tuple[float, ...] | None,
    sizes: Ints | None,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    axes: Ints | None,
) -> Tensor:
    """Its coordinates are floats, so it serves only where their rounding changes little."""
    transform = coordinate_transformation_mode
    need(3 <= x.rank <= 5 and x.dtype.is_float)
    lines = list_resized_axes(x.type, axes, scales, sizes, transform, None)
    need(all(each.axis >= 2 for each in lines))
    need(all(each.extent * each.scale[0] == each.size * each.scale[1] for each in lines))
    size = t.result.shape[2:]
    if mode == "nearest":
        need((transform, nearest_mode) in _NEAREST)
        need(all(guards.rounds_alike(line, nearest_mode) for line in lines))
        return t.python("F.interpolate", x, size, mode=_NEAREST[transform, nearest_mode])
    need(transform in ("half_pixel", "align_corners") and (mode == "linear" or x.rank == 4))
    need(x.dtype.working == F32 and not x.nonfinite)
    name = _LINEAR[x.rank] if mode == "linear" else "bicubic"
    return t.python("F.interpolate", x, size, mode=name, align_corners=transform != "half_pixel")
