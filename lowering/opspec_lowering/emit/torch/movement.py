"""Ops that rearrange or choose elements. Those that can be views are."""

import math
from collections.abc import Sequence
from typing import Any

from opspec_lowering.emit import guards
from opspec_lowering.emit.torch.source import DEVICE, Torch, entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import Ints, Pairs
from opspec_lowering.graph.dtypes import F32, FP8, I32, I64, U8, DType
from opspec_lowering.ops.indexing import as_index, clamp_to_i32
from opspec_lowering.ops.padding import crop, list_sides
from opspec_lowering.ops.record import need
from opspec_lowering.ops.resizing import ResizedAxis, list_resized_axes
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
def unsqueeze(t: Torch, x: Tensor, axes: Ints) -> Tensor:
    need(len(axes) == 1)
    return t.python(f"{x.value}.unsqueeze", axes[0])


@entry
def squeeze(t: Torch, x: Tensor, axes: Ints | None) -> Tensor:
    dropped = [axis for axis, n in enumerate(x.shape) if n == 1] if axes is None else axes
    need(dropped)
    return t.python(f"{x.value}.squeeze", dropped if dropped[1:] else dropped[0])


@entry
def flatten(t: Torch, x: Tensor, axis: int) -> Tensor:
    need(axis == 1 and x.rank > 1)
    return t.python(f"{x.value}.flatten", 1)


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
    own = type.dtype if type.dtype in (I32, F32) and count <= 2**24 else None
    line_type = TensorType(own or I64, (count,))
    line = t.python("torch.arange", count, type=line_type, dtype=own, device=DEVICE)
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
    x, sides = (
        (x, list_sides(padding, axes, x.rank)) if mode == "constant" else crop(x, padding, axes)
    )
    if not any(map(any, sides)):
        return x
    amounts = [n for pair in reversed(sides) for n in pair]
    if mode == "constant":
        need(x.dtype.is_float or abs(value) <= 2**53)  # it takes the value as a float
        held = min(max(value, x.dtype.lowest), x.dtype.highest) if math.isfinite(value) else value
        return t.python("F.pad", x, amounts, value=held)
    # It pads up to three axes, behind one or two that it leaves.
    kept = 2 if x.rank > 2 and not any(sides[1]) else 1
    need(1 <= x.rank - kept <= 3 and not any(sides[0]) and x.size)
    pairs = zip(sides, x.shape, strict=True)
    need(mode == "edge" or all(max(pair) < n + (mode == "wrap") for pair, n in pairs))
    modes = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}
    return t.python("F.pad", x, amounts[: -2 * kept], modes[mode])


@entry
def gather(t: Torch, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis %= x.rank
    if not indices.rank:  # as an index, it would be read back to the host
        return t.squeeze(t.gather(x, t.unsqueeze(indices, 0), axis), axis)
    if indices.rank == 1 and indices.is_within(0, int(x.shape[axis]) - 1):
        return t.python("torch.index_select", x, axis, as_index(indices))
    return _index(t, x, along(axis, guards.clamp_indices(indices, x.shape[axis])))


@entry
def gather_elements(t: Torch, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return t.python("torch.gather", x, axis, guards.clamp_indices(indices, x.shape[axis], False))


@entry
def gather_nd(t: Torch, x: Tensor, indices: Tensor, batch_dims: int) -> Tensor:
    if indices.rank == 1:
        return t.squeeze(t.gather_nd(x, t.unsqueeze(indices, 0)), 0)
    batches = [count_along(t, indices.shape[:-1], axis) for axis in range(batch_dims)]
    extents = x.shape[batch_dims : batch_dims + indices.shape[-1]]
    if guards.are_positions(indices, extents):
        columns = [as_index(indices)[..., n] for n in range(len(extents))]
    else:
        columns = [guards.clamp_indices(indices[..., n], size) for n, size in enumerate(extents)]
    return _index(t, x, batches + columns)


@entry
def scatter_elements(
    t: Torch, x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str
) -> Tensor:
    whole, parts = guards.widen_to_combine(x, updates, reduction)

    def scatter(into: Tensor, at: Tensor) -> Tensor:
        if reduction in _REDUCTIONS:
            how = _REDUCTIONS[reduction]
            return t.python("torch.scatter_reduce", into, axis, at, parts, how, type=into.type)
        function = "torch.scatter_add" if reduction == "add" else "torch.scatter"
        return t.python(function, into, axis, at, parts, type=into.type)

    y = guards.scatter_safely(whole, indices, axis % x.rank, reduction, scatter, counts_back=False)
    return y.to(x.dtype)


@entry
def scatter_nd(t: Torch, x: Tensor, indices: Tensor, updates: Tensor, reduction: str) -> Tensor:
    depth = indices.shape[-1]
    need(indices.rank > 1 and reduction in ("none", "add"))
    need(guards.are_positions(indices, x.shape[:depth], distinct=reduction == "none"))
    whole, parts = guards.widen_to_combine(x, updates, reduction)
    columns = [as_index(indices)[..., n] for n in range(depth)]
    adds = reduction == "add"
    y = t.python("torch.index_put", whole, columns, parts, type=whole.type, accumulate=adds)
    return y.to(x.dtype)


@entry
def one_hot(t: Torch, indices: Tensor, depth: int, axis: int, dtype: DType) -> Tensor:
    need(axis in (-1, indices.rank) and indices.is_within(0, int(depth) - 1))
    call = t.spell_call("F.one_hot", as_index(indices), depth)
    return t.line(call if dtype == I64 else f"{call}.to({t.spell(dtype)})")


@entry
def eye(t: Torch, type: TensorType, k: int) -> Tensor:
    need(type.rank == 2 and not k and type.dtype not in FP8)
    return t.python("torch.eye", *type.shape, dtype=type.dtype, device=DEVICE)


@entry
def tril(t: Torch, x: Tensor, k: int) -> Tensor:
    return t.python("torch.tril", x, clamp_to_i32(k))


@entry
def triu(t: Torch, x: Tensor, k: int) -> Tensor:
    return t.python("torch.triu", x, clamp_to_i32(k))


@entry
def upsample(t: Torch, x: Tensor, scale: Ints) -> Tensor:
    need(x.dtype.is_float or x.dtype == U8)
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
    cubic_coeff_a: float,
    exclude_outside: bool,
    antialias: bool,
    axes: Ints | None,
) -> Tensor:
    """Its coordinates are floats, so it serves only where their rounding changes little."""
    transform = coordinate_transformation_mode
    need(3 <= x.rank <= 5 and (x.dtype.is_float or x.dtype == U8))
    lines = list_resized_axes(x.type, axes, scales, sizes, transform, None)
    need(all(each.axis >= 2 for each in lines))
    if transform == "pytorch_half_pixel" and all(each.size > 1 for each in lines):
        transform = "half_pixel"
    target = _spell_target(t, x, lines, by_scale=bool(scales) and transform != "align_corners")
    if mode == "nearest":
        need((transform, nearest_mode) in _NEAREST)
        need(all(guards.rounds_alike(line, nearest_mode) for line in lines))
        return t.python("F.interpolate", x, **target, mode=_NEAREST[transform, nearest_mode])
    need(transform in ("half_pixel", "align_corners") and (mode == "linear" or x.rank == 4))
    if antialias:  # as Pillow does it
        need(x.rank == 4 and exclude_outside and transform == "half_pixel")
    if mode == "cubic":
        need((cubic_coeff_a, exclude_outside) == ((-0.5, True) if antialias else (-0.75, False)))
    need(x.dtype.working == F32 and x.is_finite())
    return t.python(
        "F.interpolate",
        x,
        **target,
        mode=_LINEAR[x.rank] if mode == "linear" else "bicubic",
        align_corners=transform != "half_pixel",
        antialias=antialias or None,
    )


def _spell_target(
    t: Torch, x: Tensor, lines: Sequence[ResizedAxis], by_scale: bool
) -> dict[str, Any]:
    """The `size` or the `scale_factor` that gives both the result's shape and its coordinates."""
    factors = [1.0] * (x.rank - 2)
    for line in lines:
        factors[line.axis - 2] = int(line.scale[0]) / int(line.scale[1])
    sizes = (math.floor(int(n) * factor) for n, factor in zip(x.shape[2:], factors, strict=True))
    if by_scale and tuple(sizes) == t.result.shape[2:]:
        return {"scale_factor": factors}
    is_whole = all(each.extent * each.scale[0] == each.size * each.scale[1] for each in lines)
    need(is_whole)
    return {"size": t.result.shape[2:]}
