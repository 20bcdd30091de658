"""Pooling and nearest upsampling."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import (
    NO_PADDING,
    Ints,
    Layout,
    Padding,
    shown,
)
from opspec_lowering.graph.dtypes import (
    F32,
    F64,
    I32,
)
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import (
    larger,
)
from opspec_lowering.graph.windows import (
    Axis,
    channels_first,
    layout_for,
    list_steps,
    per_axis,
    reordered,
    walk_pool,
)
from opspec_lowering.ops.record import Gradients, need, primitive
from opspec_lowering.ops.rules import (
    require_float,
    require_number,
)
from opspec_lowering.ops.tensor import BackwardOps, Ops, Tensor
from opspec_lowering.ops.traits import Trait


@dataclass(frozen=True)
class Windows:
    """Where a pool's windows lie."""

    layout: str
    written: list[Axis]
    axes: list[Axis]  # with the padding that `ceil_mode` needs
    result: TensorType

    @classmethod
    def find(cls, x: TensorType, given: Mapping[str, Any]) -> "Windows":
        """From the op's attributes. Raises RuleError."""
        layout = layout_for(x.rank, given["layout"])
        standard = channels_first(layout)
        batch, channels, *image = reordered(x.shape, layout, standard)
        names = ("window", "stride", "padding", "dilation", "ceil_mode")
        written, axes = walk_pool(image, *(given[name] for name in names))
        shape = reordered([batch, channels, *(axis.out for axis in axes)], standard, layout)
        return cls(layout, written, axes, TensorType(x.dtype, tuple(shape)))


@primitive(Trait.EXTREME)
def max_pool(
    x: Tensor,
    window: Ints,
    stride: Ints | None = None,
    padding: Padding = NO_PADDING,
    dilation: Ints = (1,),
    ceil_mode: bool = False,
    layout: Layout | None = None,
) -> TensorType:
    """The largest element of each window. The stride defaults to the window.

    `ceil_mode` adds a last window that hangs over the end, unless it would start in the padding.
    It has no effect with `valid`, `same_upper` or `same_lower`.
    """
    require_number(x)
    return Windows.find(x.type, locals()).result


@max_pool.def_formula
def _max_pool_formula(
    ops: Ops,
    x: Tensor,
    window: Ints,
    stride: Any,
    padding: Padding,
    dilation: Ints,
    ceil_mode: bool,
) -> Tensor:
    """With the padding made beforehand, and integers as floats."""
    _, axes = walk_pool(x.shape[2:], window, stride, padding, dilation, ceil_mode)
    if any(any(axis.sides) for axis in axes) or ceil_mode:
        whole = pad_image(x, axes, -math.inf if x.dtype.is_float else x.dtype.lowest)
        return ops.max_pool(whole, window, **list_steps(axes))
    need(x.dtype.is_integer and x.dtype.bits < 64, f"max_pool of {x.dtype}")
    return ops.max_pool(x.to(F32 if x.dtype.bits < 32 else F64), window, **list_steps(axes)).to(
        x.dtype
    )


@max_pool.def_gradient(wide=True)
def _max_pool_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, **given: Any
) -> Gradients:
    pooling = _Planes.split(ops, x, given)
    axes, count = pooling.axes, len(pooling.axes)
    sides = [[0, 0], [0, 0], *_geometry(axes)["padding"]]
    windows = ops.pad(pooling.flatten(x), sides, value=-math.inf)
    for number, a in reversed(list(enumerate(axes))):
        grid = TensorType(I32, (a.window, a.out))
        places = ops.iota(grid, 0) * a.dilation + ops.iota(grid, 1) * a.stride
        windows = ops.gather(windows, places, 2 + number)
    windows = ops.transpose(
        windows, [0, 1, *range(2, 2 + 2 * count, 2), *range(3, 2 + 2 * count, 2)]
    )
    size = math.prod(a.window for a in axes)
    lines = ops.reshape(windows, [windows.shape[0], size, *(a.out for a in axes)])
    identity = ops.eye(TensorType(x.dtype, (size, size)))
    taps = ops.reshape(identity, [size, 1, *(a.window for a in axes)])
    return {"x": pooling.spread(ops.hardmax(lines, 1) * pooling.flatten(dz), taps)}


@primitive(Trait.SUM)
def avg_pool(
    x: Tensor,
    window: Ints,
    stride: Ints | None = None,
    padding: Padding = NO_PADDING,
    dilation: Ints = (1,),
    count_include_pad: bool = False,
    ceil_mode: bool = False,
    layout: Layout | None = None,
) -> TensorType:
    """The mean of each of `max_pool`'s windows. Padding counts as zeros with `count_include_pad`;
    what `ceil_mode` hangs over the end never counts."""
    require_float(x)
    return Windows.find(x.type, locals()).result


@avg_pool.def_formula
def _avg_pool_formula(
    ops: Ops,
    x: Tensor,
    window: Ints,
    stride: Any,
    padding: Padding,
    dilation: Ints,
    count_include_pad: bool,
    ceil_mode: bool,
) -> Tensor:
    written, axes = walk_pool(x.shape[2:], window, stride, padding, dilation, ceil_mode)
    counts = np.ones(())
    for before_rounding, axis in zip(written, axes, strict=True):
        low, high = int(axis.before), int(axis.before + axis.size)
        low, high = (0, high + int(before_rounding.after)) if count_include_pad else (low, high)
        taps = np.arange(axis.window)[:, None] * axis.dilation + np.arange(axis.out) * axis.stride
        counts = np.multiply.outer(counts, ((taps >= low) & (taps < high)).sum(0))
    sums = _sum_windows(ops, x.wide(), axes)
    return (sums / ops.constant(counts, sums.dtype)).to(x.dtype)


@avg_pool.def_gradient(wide=True)
def _avg_pool_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, **given: Any
) -> Gradients:
    pooling = _Planes.split(ops, x, given)
    counted = pooling.axes
    if given["count_include_pad"]:
        counted = [
            replace(
                a, size=a.before + a.size + w.after, before=0, after=larger(a.after - w.after, 0)
            )
            for a, w in zip(counted, pooling.written, strict=True)
        ]
    count: Any = math.prod(a.window for a in counted)
    if any(a.before or a.after for a in counted):
        image, window = ([getattr(a, name) for a in counted] for name in ("size", "window"))
        count = ops.conv(pooling.ones(image), pooling.ones(window), **_geometry(counted))
        count = count[..., *(slice(a.out) for a in pooling.axes)]
        count = ops.maximum(count, 1)
    return {"x": pooling.spread(pooling.flatten(dz) / count)}


@primitive(Trait.MIXING)
def lp_pool(
    x: Tensor,
    window: Ints,
    stride: Ints | None = None,
    padding: Padding = NO_PADDING,
    dilation: Ints = (1,),
    p: int = 2,
    ceil_mode: bool = False,
    layout: Layout | None = None,
) -> TensorType:
    """The p-norm of each of `max_pool`'s windows: sum(abs(x) ** p) ** (1 / p)."""
    require_float(x)
    require(p >= 1, f"p must be at least 1, got {p}")
    return Windows.find(x.type, locals()).result


@lp_pool.def_formula
def _lp_pool_formula(
    ops: Ops,
    x: Tensor,
    window: Ints,
    stride: Any,
    padding: Padding,
    dilation: Ints,
    p: int,
    ceil_mode: bool,
) -> Tensor:
    _, axes = walk_pool(x.shape[2:], window, stride, padding, dilation, ceil_mode)
    sums = _sum_windows(ops, ops.pow(ops.abs(x.wide()), p), axes)
    return ops.pow(sums, 1 / p).to(x.dtype)


@lp_pool.def_gradient(wide=True)
def _lp_pool_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, p: int, **given: Any
) -> Gradients:
    pooling = _Planes.split(ops, x, given)
    shares = pooling.flatten(ops.where(z == 0, 0, dz / ops.pow(z, p - 1)))
    return {"x": pooling.spread(shares) * ops.sign(x) * ops.pow(ops.abs(x), p - 1)}


@primitive(Trait.REARRANGEMENT)
def upsample(x: Tensor, scale: Ints, layout: Layout | None = None) -> TensorType:
    """Repeats each element `scale` times along each spatial axis."""
    factors = list_factors(x.rank, scale, layout)
    return TensorType(x.dtype, tuple(n * f for n, f in zip(x.shape, factors, strict=True)))


def list_factors(rank: int, scale: Ints, layout: str | None) -> list[int]:
    """How often `upsample` repeats along each axis."""
    order = layout_for(rank, layout)
    require(min(scale, default=0) >= 1, f"scale must be at least 1, got {shown(scale)}")
    return reordered([1, 1, *per_axis("scale", scale, rank - 2)], channels_first(order), order)


@upsample.def_formula
def _upsample_formula(ops: Ops, result: TensorType, x: Tensor, scale: Sequence[int]) -> Tensor:
    factors = list(scale) * ((x.rank - 2) // len(scale))
    spaced = ops.unsqueeze(x, range(3, 2 * x.rank - 2, 2))
    pairs = (n for pair in zip(x.shape[2:], factors, strict=True) for n in pair)
    return ops.reshape(ops.broadcast(spaced, [*x.shape[:2], *pairs]), result.shape)


@upsample.def_gradient()
def _upsample_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, scale: Ints, layout: str | None
) -> Gradients:
    pairs = zip(x.shape, list_factors(x.rank, scale, layout), strict=True)
    copies = ops.reshape(dz, [n for pair in pairs for n in pair])
    return {"x": ops.reduce_sum(copies, range(1, 2 * x.rank, 2))}


def pad_image(x: Tensor, axes: Sequence[Axis], value: float = 0) -> Tensor:
    """x, which has its channels first, with the padding of these axes."""
    sides = [axis.sides for axis in axes]
    return x.ops.pad(x, sides, value=value, axes=range(2, x.rank)) if any(map(any, sides)) else x


def _sum_windows(ops: Ops, x: Tensor, axes: Sequence[Axis]) -> Tensor:
    """One axis at a time, as a gather of each window's taps."""
    x = pad_image(x, axes)
    for n, axis in enumerate(axes, 2):
        taps = np.arange(axis.window)[:, None] * axis.dilation + np.arange(axis.out) * axis.stride
        x = ops.reduce_sum(ops.gather(x, ops.constant(taps), n), n)
    return x


@dataclass(frozen=True, eq=False)
class _Planes:
    """Each channel of each sample as an image of its own, [N·C, 1, ...]."""

    ops: BackwardOps
    x: Tensor
    layout: str
    written: list[Axis]
    axes: list[Axis]  # with just the padding that the windows reach

    @classmethod
    def split(cls, ops: BackwardOps, x: Tensor, given: dict[str, Any]) -> "_Planes":
        found = Windows.find(x.type, given)
        axes = [replace(a, after=larger(a.read - a.size - a.before, 0)) for a in found.axes]
        return cls(ops, x, found.layout, found.written, axes)

    def flatten(self, t: Tensor) -> Tensor:
        t = self._reorder(t, self.layout, channels_first(self.layout))
        return self.ops.reshape(t, [t.shape[0] * t.shape[1], 1, *t.shape[2:]])

    def ones(self, extents: Sequence[int]) -> Tensor:
        return self.ops.full(TensorType(self.x.dtype, (1, 1, *extents)), 1)

    def spread(self, shares: Tensor, taps: Tensor | None = None) -> Tensor:
        """Each window's share, added to the elements that it covers. In x's layout."""
        taps = self.ones([a.window for a in self.axes]) if taps is None else taps
        shape = reordered(self.x.shape, self.layout, channels_first(self.layout))
        planes = [shares.shape[0], 1, *shape[2:]]
        dx = self.ops.conv_backward_data(shares, taps, planes, **_geometry(self.axes))
        return self._reorder(self.ops.reshape(dx, shape), channels_first(self.layout), self.layout)

    def _reorder(self, t: Tensor, old: str, new: str) -> Tensor:
        return t if old == new else self.ops.transpose(t, [old.index(letter) for letter in new])


def _geometry(axes: Sequence[Axis]) -> dict[str, Any]:
    return {"padding": [axis.sides for axis in axes], **list_steps(axes)}
