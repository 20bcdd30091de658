"""Pooling and nearest upsampling."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import NO_PADDING, Ints, Layout, Padding, shown
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import smaller
from opspec_lowering.graph.windows import (
    Axis,
    channels_first,
    layout_for,
    per_axis,
    reordered,
    walk_pool,
)
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Reader, Scalar, Tensor
from opspec_lowering.linalg.ops.rules import require_float, require_number
from opspec_lowering.linalg.ops.sliding import padded
from opspec_lowering.linalg.registry import op


@op
def max_pool(
    x: Tensor,
    window: Ints,
    stride: Ints | None = None,
    padding: Padding = NO_PADDING,
    dilation: Ints = (1,),
    ceil_mode: bool = False,
    layout: Layout | None = None,
) -> Tensor:
    """The largest element of each window. The stride defaults to the window.

    `ceil_mode` adds a last window that hangs over the end, unless it would start in the padding.
    It has no effect with `valid`, `same_upper` or `same_lower`.
    """
    require_number(x)
    order = layout_for(x.rank, layout)
    _, axes = _walk(x, order, window, stride, padding, dilation, ceil_mode)
    lowest = -math.inf if x.dtype.has_infinity else x.dtype.lowest
    wide = builder.cast(x, x.dtype.working) if x.dtype.bits == 8 else x
    return builder.cast(_pool("max", wide, order, axes, lowest), x.dtype)


@op
def avg_pool(
    x: Tensor,
    window: Ints,
    stride: Ints | None = None,
    padding: Padding = NO_PADDING,
    dilation: Ints = (1,),
    count_include_pad: bool = False,
    ceil_mode: bool = False,
    layout: Layout | None = None,
) -> Tensor:
    """The mean of each of `max_pool`'s windows. Padding counts as zeros with `count_include_pad`;
    what `ceil_mode` hangs over the end never counts."""
    require_float(x)
    order, wide = layout_for(x.rank, layout), x.dtype.working
    written, axes = _walk(x, order, window, stride, padding, dilation, ceil_mode)
    total = _pool("sum", builder.cast(x, wide), order, axes, 0)
    counted = axes
    if count_include_pad:
        counted = [
            _with_padding_inside(axis, smaller(axis.after, before_rounding.after))
            for before_rounding, axis in zip(written, axes, strict=True)
        ]
    if any(axis.before or axis.after for axis in counted):
        plane = reordered([1, 1, *(axis.size for axis in counted)], channels_first(order), order)
        count = _pool("sum", builder.full(TensorType(wide, tuple(plane)), 1), order, counted, 0)
    else:
        count = builder.extent(math.prod(axis.window for axis in axes), wide)
    return builder.elementwise(lambda a, n: (a / n).to(x.dtype), total, count, dtype=x.dtype)


@op
def lp_pool(
    x: Tensor,
    window: Ints,
    stride: Ints | None = None,
    padding: Padding = NO_PADDING,
    dilation: Ints = (1,),
    p: int = 2,
    ceil_mode: bool = False,
    layout: Layout | None = None,
) -> Tensor:
    """The p-norm of each of `max_pool`'s windows: sum(abs(x) ** p) ** (1 / p)."""
    require_float(x)
    require(p >= 1, f"p must be at least 1, got {p}")
    order = layout_for(x.rank, layout)
    _, axes = _walk(x, order, window, stride, padding, dilation, ceil_mode)

    def power(a: Scalar) -> Scalar:
        return abs(a) if p == 1 else a * a if p == 2 else abs(a).apply("math.powf", p)

    def root(a: Scalar) -> Scalar:
        return a if p == 1 else a.apply("math.sqrt") if p == 2 else a.apply("math.powf", 1 / p)

    powers = builder.elementwise(power, builder.cast(x, x.dtype.working))
    return builder.cast(builder.elementwise(root, _pool("sum", powers, order, axes, 0)), x.dtype)


@op
def upsample(x: Tensor, scale: Ints, layout: Layout | None = None) -> Tensor:
    """Repeats each element `scale` times along each spatial axis."""
    order = layout_for(x.rank, layout)
    require(min(scale, default=0) >= 1, f"scale must be at least 1, got {shown(scale)}")
    factors = reordered([1, 1, *per_axis("scale", scale, x.rank - 2)], channels_first(order), order)

    def nearest(at: list[Scalar], source: Reader) -> Scalar:
        return source[[i / n if n > 1 else i for i, n in zip(at, factors, strict=True)]]

    shape = tuple(extent * n for extent, n in zip(x.shape, factors, strict=True))
    return builder.generate(TensorType(x.dtype, shape), nearest, x)


def _walk(
    x: Tensor,
    layout: str,
    window: Ints,
    stride: Ints | None,
    padding: Padding,
    dilation: Ints,
    ceil_mode: bool,
) -> tuple[list[Axis], list[Axis]]:
    image = reordered(x.shape, layout, channels_first(layout))[2:]
    return walk_pool(image, window, stride, padding, dilation, ceil_mode)


def _with_padding_inside(axis: Axis, after: int) -> Axis:
    return replace(axis, size=axis.before + axis.size + after, before=0, after=axis.after - after)


def _pool(
    how: Literal["max", "sum"], x: Tensor, layout: str, axes: Sequence[Axis], start: float
) -> Tensor:
    standard = channels_first(layout)
    leading = reordered(x.shape, layout, "NC")
    shape = reordered([*leading, *(axis.out for axis in axes)], standard, layout)
    init = builder.full(TensorType(x.dtype, tuple(shape)), start)
    window = builder.placeholder(TensorType(x.dtype, tuple(axis.window for axis in axes)))
    operands = [padded(x, layout, axes, start), window]
    if layout in ("NCW", "NWC", "NCHW", "NHWC", "NDHWC") and x.dtype.is_signed:
        steps = {"strides": [a.stride for a in axes], "dilations": [a.dilation for a in axes]}
        return builder.named(f"pooling_{layout.lower()}_{how}", operands, init, **steps)

    def indexing(loops: list[Any]) -> list[list[Any]]:
        at, taps = reordered(loops, layout, standard), loops[x.rank :]
        image = (i * a.stride + t * a.dilation for i, t, a in zip(at[2:], taps, axes, strict=True))
        return [reordered([*at[:2], *image], standard, layout), taps, loops[: x.rank]]

    def body(element: Scalar, _: Scalar, total: Scalar) -> list[Scalar]:
        return [builder.maximum(total, element) if how == "max" else total + element]

    return builder.generic(operands, [init], x.rank + len(axes), indexing, body)[0]
