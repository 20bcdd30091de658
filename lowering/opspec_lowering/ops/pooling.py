"""Pooling and nearest upsampling."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from opspec_lowering import builder
from opspec_lowering.attributes import NO_PADDING, Ints, Layout, Padding, shown
from opspec_lowering.builder import Reader, Scalar, Tensor
from opspec_lowering.errors import require
from opspec_lowering.graph import TensorType
from opspec_lowering.ops.rules import require_float, require_number
from opspec_lowering.ops.sliding import padded
from opspec_lowering.registry import op
from opspec_lowering.windows import (
    Axis,
    channels_first,
    layout_for,
    per_axis,
    reordered,
    require_fit,
    walk,
)


@op
def max_pool(
    x: Tensor,
    window: Ints,
    stride: Ints | None = None,
    padding: Padding = NO_PADDING,
    dilation: Ints = (1,),
    layout: Layout | None = None,
) -> Tensor:
    """The largest element of each window. The stride defaults to the window."""
    require_number(x)
    order = layout_for(x.rank, layout)
    axes = _walk(x, order, window, stride, padding, dilation)
    lowest = -math.inf if x.dtype.is_float else x.dtype.lowest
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
    layout: Layout | None = None,
) -> Tensor:
    """The mean of each window. The stride defaults to the window."""
    require_float(x)
    order = layout_for(x.rank, layout)
    axes = _walk(x, order, window, stride, padding, dilation)
    total = _pool("sum", builder.cast(x, x.dtype.working), order, axes, 0)
    if count_include_pad or not any(axis.before or axis.after for axis in axes):
        count = builder.full(TensorType(total.dtype), math.prod(axis.window for axis in axes))
    else:
        plane = reordered([1, 1, *(axis.size for axis in axes)], channels_first(order), order)
        count = _pool("sum", builder.full(TensorType(total.dtype, tuple(plane)), 1), order, axes, 0)
    return builder.elementwise(lambda a, n: (a / n).to(x.dtype), total, count, dtype=x.dtype)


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
    x: Tensor, layout: str, window: Ints, stride: Ints | None, padding: Padding, dilation: Ints
) -> list[Axis]:
    image = reordered(x.shape, layout, channels_first(layout))[2:]
    axes = walk(image, window, padding, window if stride is None else stride, dilation)
    require_fit(axes)
    return axes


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
