"""Ops that rearrange or choose elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opspec_lowering.emit import guards
from opspec_lowering.emit.onnx.model import Onnx, element_type, entry
from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.attributes import Ints, Pairs
from opspec_lowering.graph.dtypes import F32, I32, I64, DType
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.ops.indexing import as_index, clamp_to_i32
from opspec_lowering.ops.padding import crop, list_sides
from opspec_lowering.ops.record import need
from opspec_lowering.ops.resizing import list_resized_axes
from opspec_lowering.ops.rules import normalize_axes
from opspec_lowering.ops.shapes import expand_ellipsis, find_order
from opspec_lowering.ops.tensor import Tensor


@entry
def transpose(t: Onnx, x: Tensor, perm: Ints | None) -> Tensor:
    order = find_order(perm, x.rank)
    return t.node("Transpose", x, perm=list(order)) if x.rank else x


@entry
def reshape(t: Onnx, x: Tensor, shape: Ints) -> Tensor:
    if 0 in t.result.shape:  # which would otherwise copy x's extent
        return t.node("Reshape", x, t.extents(t.result.shape), allowzero=1)
    return t.node("Reshape", x, t.extents(shape))


@entry
def broadcast(t: Onnx, x: Tensor, shape: Ints) -> Tensor:
    if x.is_literal and x.known is not None and not any(map(is_dynamic, shape)):
        return t.constant(np.broadcast_to(x.known, shape), x.dtype)
    return t.node("Expand", x, t.extents(shape))


@entry
def unsqueeze(t: Onnx, x: Tensor, axes: Ints) -> Tensor:
    return t.node("Unsqueeze", x, t.constant(axes)) if axes else x


@entry
def squeeze(t: Onnx, x: Tensor, axes: Ints | None) -> Tensor:
    dropped = [axis for axis, n in enumerate(x.shape) if n == 1] if axes is None else axes
    return t.node("Squeeze", x, t.constant(dropped)) if dropped else x


@entry
def flatten(t: Onnx, x: Tensor, axis: int) -> Tensor:
    return t.node("Flatten", x, axis=axis)


@entry
def flip(t: Onnx, x: Tensor, axes: Ints | None) -> Tensor:
    chosen = normalize_axes(axes, x.rank)
    return x[[slice(None, None, -1 if axis in chosen else None) for axis in range(x.rank)]]


@entry
def tile(t: Onnx, x: Tensor, reps: Ints) -> Tensor:
    x = t.unsqueeze(x, range(len(reps) - x.rank))
    return t.node("Tile", x, t.extents((1,) * (x.rank - len(reps)) + reps)) if x.rank else x


@entry
def depth_to_space(t: Onnx, x: Tensor, blocksize: int, mode: str) -> Tensor:
    return t.node("DepthToSpace", x, blocksize=blocksize, mode=mode.upper())


@entry
def space_to_depth(t: Onnx, x: Tensor, blocksize: int, mode: str) -> Tensor:
    if mode != "dcr":
        return t.node("SpaceToDepth", x, since=28, blocksize=blocksize, mode=mode.upper())
    return t.node("SpaceToDepth", x, blocksize=blocksize)


@entry
def split(t: Onnx, x: Tensor, parts: int | None, axis: int, sizes: Ints | None) -> list[Tensor]:
    lengths = t.extents([each.shape[axis] for each in t.results])
    return t.nodes("Split", [x, lengths], t.results, axis=axis)


@entry
def concat(t: Onnx, tensors: Sequence[Tensor], axis: int) -> Tensor:
    return t.node("Concat", *tensors, axis=axis)


@entry
def iota(t: Onnx, type: TensorType, axis: int) -> Tensor:
    axis %= type.rank
    count = type.shape[axis]
    is_own = type.dtype in (I32, F32) and not is_dynamic(count) and count <= 2**24
    dtype = type.dtype if is_own else I64
    ends = (t.literal(n, dtype) for n in (0, count, 1))
    line = t.node("Range", *ends, type=TensorType(dtype, (count,))).to(type.dtype)
    spaced = t.unsqueeze(line, range(1, type.rank - axis))
    is_whole = spaced.shape == type.shape and not any(map(is_dynamic, type.shape[1:]))
    return spaced if is_whole else t.broadcast(spaced, type.shape)


@entry
def getitem(t: Onnx, x: Tensor, index: tuple[Any, ...]) -> Tensor:
    items = expand_ellipsis(index, x.rank)
    taken = [item for item in items if item is not None]
    extents = (n for n, item in zip(t.result.shape, _kept(items), strict=True) if item is not None)
    shape = tuple(next(extents) if isinstance(item, slice) else 1 for item in taken)
    runs = [
        (*_run(item, count), axis)
        for axis, (item, count) in enumerate(zip(taken, shape, strict=True))
        if item != slice(None)
    ]
    if runs:
        starts, ends, steps, axes = map(t.extents, zip(*runs, strict=True))
        x = t.node("Slice", x, starts, ends, axes, steps, type=TensorType(x.dtype, shape))
    x = t.squeeze(x, [axis for axis, item in enumerate(taken) if not isinstance(item, slice)])
    return t.unsqueeze(x, [axis for axis, item in enumerate(_kept(items)) if item is None])


def _kept(items: Sequence[Any]) -> list[Any]:
    return [item for item in items if not isinstance(item, int)]


def _run(item: Any, count: int) -> tuple[int, int, int]:
    """A start, an end and a step. Backwards, Slice clamps a start that NumPy finds outside."""
    if not isinstance(item, slice):
        return item, I64.highest if item == -1 else item + 1, 1  # type: ignore[return-value]
    step = item.step or 1
    if step < 0 and not count:
        return 0, 0, 1
    start, end = (0, I64.highest) if step > 0 else (-1, I64.lowest)
    given = zip((item.start, item.stop, step), (start, end, 1), strict=True)
    first, last, stride = (default if n is None else _in_i32(n) for n, default in given)
    return first, last, stride  # type: ignore[return-value]


def _in_i32(number: int) -> int:
    return number if abs(number) < I32.highest else clamp_to_i32(number)


@entry
def pad(t: Onnx, x: Tensor, padding: Pairs, mode: str, value: float, axes: Ints | None) -> Tensor:
    sides = list_sides(padding, axes, x.rank)
    if mode != "constant" and any(min(pair) < 0 < max(pair) for pair in sides):
        x, sides = crop(x, padding, axes)  # it does not say which comes first
    if not x.rank:
        return x
    # Nor what a reflection of more than one copy of x is.
    pairs = zip(sides, x.shape, strict=True)
    need(mode != "reflect" or all(max(pair) < max(n, 1) for pair, n in pairs))
    pads = t.extents([pair[end] for end in (0, 1) for pair in sides])
    filler = t.literal(value, x.dtype) if mode == "constant" and value else None
    return t.node("Pad", x, pads, filler, mode=mode)


def _clamp(indices: Tensor, extent: int) -> Tensor:
    """ONNX takes indices in i32 too."""
    is_bare = indices.dtype == I32 and indices.is_within(-int(extent), int(extent) - 1)
    return indices if is_bare else guards.clamp_indices(indices, extent)


@entry
def gather(t: Onnx, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return t.node("Gather", x, _clamp(indices, x.shape[axis]), axis=axis)


@entry
def gather_elements(t: Onnx, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return t.node("GatherElements", x, _clamp(indices, x.shape[axis]), axis=axis)


@entry
def gather_nd(t: Onnx, x: Tensor, indices: Tensor, batch_dims: int) -> Tensor:
    extents = x.shape[batch_dims : batch_dims + indices.shape[-1]]
    index = as_index(indices)
    if not guards.are_positions(indices, extents):
        index = t.clip(index, t.extents([-n for n in extents]), t.extents([n - 1 for n in extents]))
    return t.node("GatherND", x, index, batch_dims=batch_dims)


def _prepare_to_combine(x: Tensor, updates: Tensor, reduction: str) -> tuple[Tensor, Tensor]:
    if reduction in ("min", "max"):
        need(x.has_no_nan() and updates.has_no_nan(), f"a scatter's {reduction} of NaN")
    return guards.widen_to_combine(x, updates, reduction)


@entry
def scatter_elements(
    t: Onnx, x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str
) -> Tensor:
    whole, parts = _prepare_to_combine(x, updates, reduction)

    def scatter(into: Tensor, at: Tensor) -> Tensor:
        attributes = {"axis": axis, "reduction": reduction}
        return t.node("ScatterElements", into, at, parts, type=into.type, **attributes)

    return guards.scatter_safely(whole, indices, axis % x.rank, reduction, scatter).to(x.dtype)


@entry
def scatter_nd(t: Onnx, x: Tensor, indices: Tensor, updates: Tensor, reduction: str) -> Tensor:
    need(guards.are_positions(indices, x.shape[: indices.shape[-1]], reduction == "none"))
    whole, parts = _prepare_to_combine(x, updates, reduction)
    y = t.node("ScatterND", whole, as_index(indices), parts, type=whole.type, reduction=reduction)
    return y.to(x.dtype)


@entry
def one_hot(t: Onnx, indices: Tensor, depth: int, axis: int, dtype: DType) -> Tensor:
    need(indices.rank)
    operands = as_index(indices), t.extent(depth), t.constant([0, 1], dtype)
    return t.node("OneHot", *operands, axis=axis)


@entry
def eye(t: Onnx, type: TensorType, k: int) -> Tensor:
    need(type.rank == 2)
    return t.node("EyeLike", t.full(type, 0), k=clamp_to_i32(k), dtype=element_type(type.dtype))


@entry
def tril(t: Onnx, x: Tensor, k: int) -> Tensor:
    return t.node("Trilu", x, t.extent(clamp_to_i32(k)), upper=0)


@entry
def triu(t: Onnx, x: Tensor, k: int) -> Tensor:
    return t.node("Trilu", x, t.extent(clamp_to_i32(k)), upper=1)


@entry
def upsample(t: Onnx, x: Tensor, scale: Ints) -> Tensor:
    scales = t.constant([1, 1, *scale * ((x.rank - 2) // len(scale))], F32)
    attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return t.node("Resize", x, None, scales, mode="nearest", **attributes)


@entry
def resize(
    t: Onnx,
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
    roi: tuple[float, ...] | None,
    extrapolation_value: float,
) -> Tensor:
    """Its coordinates are floats, so it serves only where their rounding changes little."""
    transform = coordinate_transformation_mode
    need(transform != "tf_half_pixel_for_nn" and not (scales and sizes) and x.rank)
    need(mode == "nearest" or (x.dtype.working == F32 and x.is_finite()))
    lines = list_resized_axes(x.type, axes, scales, sizes, transform, roi)
    need(roi is None or (not scales and all(map(guards.crops_alike, lines))))
    need(mode != "nearest" or all(guards.rounds_alike(line, nearest_mode) for line in lines))
    if scales:
        factors = np.ones(x.rank, np.float32)
        for line in lines:
            factors[line.axis] = line.scale[0] / line.scale[1]
        for dtype in (np.float32, np.float64):
            need(tuple(np.floor(factors * np.array(x.shape, dtype))) == t.result.shape)
        # ONNX aligns the corners of the size before it is rounded down.
        is_whole = all(each.extent * each.scale[0] % each.scale[1] == 0 for each in lines)
        need(transform not in ("align_corners", "pytorch_half_pixel") or is_whole)
    operands = [t.constant(factors, F32)] if scales else [None, t.extents(t.result.shape)]
    return t.node(
        "Resize",
        x,
        None if roi is None else t.constant(_spread_region(roi, axes, x.rank), F32),
        *operands,
        mode=mode,
        coordinate_transformation_mode=transform,
        nearest_mode=nearest_mode if mode == "nearest" else None,
        cubic_coeff_a=cubic_coeff_a if mode == "cubic" else None,
        exclude_outside=(exclude_outside and (mode == "cubic" or antialias)) or None,
        antialias=antialias or None,
        extrapolation_value=None if roi is None else float(extrapolation_value),
    )


def _spread_region(roi: Sequence[float], axes: Ints | None, rank: int) -> Array:
    """With a start and an end for every axis."""
    region = np.repeat([[0.0], [1.0]], rank, 1)
    region[:, normalize_axes(axes, rank)] = np.reshape(roi, (2, -1))
    return region.reshape(-1)
