"""Pooling and nearest upsampling."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import (
    Reader,
    Scalar,
    Value,
)
from opspec_lowering.emit.linalg.ops.sliding import pad_windows
from opspec_lowering.emit.linalg.walker import entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import Ints
from opspec_lowering.graph.extents import smaller
from opspec_lowering.graph.windows import Axis, channels_first, reordered
from opspec_lowering.ops.pooling import Windows, list_factors


@entry
def max_pool(x: Value, **given: Any) -> Value:
    found = Windows.find(x.type, given)
    lowest = -math.inf if x.dtype.has_infinity else x.dtype.lowest
    wide = builder.cast(x, x.dtype.working) if x.dtype.bits == 8 else x
    return builder.cast(_pool("max", wide, found.layout, found.axes, lowest), x.dtype)


@entry
def avg_pool(x: Value, count_include_pad: bool, **given: Any) -> Value:
    found, wide = Windows.find(x.type, given), x.dtype.working
    order, axes = found.layout, found.axes
    total = _pool("sum", builder.cast(x, wide), order, axes, 0)
    counted = axes
    if count_include_pad:
        counted = [
            _with_padding_inside(axis, smaller(axis.after, before_rounding.after))
            for before_rounding, axis in zip(found.written, axes, strict=True)
        ]
    if any(axis.before or axis.after for axis in counted):
        plane = reordered([1, 1, *(axis.size for axis in counted)], channels_first(order), order)
        count = _pool("sum", builder.full(TensorType(wide, tuple(plane)), 1), order, counted, 0)
    else:
        count = builder.extent(math.prod(axis.window for axis in axes), wide)
    return builder.elementwise(lambda a, n: (a / n).to(x.dtype), total, count, dtype=x.dtype)


@entry
def lp_pool(x: Value, p: int, **given: Any) -> Value:
    found = Windows.find(x.type, given)

    def power(a: Scalar) -> Scalar:
        return abs(a) if p == 1 else a * a if p == 2 else abs(a).apply("math.powf", p)

    def root(a: Scalar) -> Scalar:
        return a if p == 1 else a.apply("math.sqrt") if p == 2 else a.apply("math.powf", 1 / p)

    powers = builder.elementwise(power, builder.cast(x, x.dtype.working))
    sums = _pool("sum", powers, found.layout, found.axes, 0)
    return builder.cast(builder.elementwise(root, sums), x.dtype)


@entry
def upsample(x: Value, scale: Ints, layout: str | None, result: TensorType) -> Value:
    factors = list_factors(x.rank, scale, layout)

    def nearest(at: list[Scalar], source: Reader) -> Scalar:
        return source[[i / n if n > 1 else i for i, n in zip(at, factors, strict=True)]]

    return builder.generate(result, nearest, x)


def _with_padding_inside(axis: Axis, after: int) -> Axis:
    return replace(axis, size=axis.before + axis.size + after, before=0, after=axis.after - after)


def _pool(
    how: Literal["max", "sum"], x: Value, layout: str, axes: Sequence[Axis], start: float
) -> Value:
    standard = channels_first(layout)
    leading = reordered(x.shape, layout, "NC")
    shape = reordered([*leading, *(axis.out for axis in axes)], standard, layout)
    init = builder.full(TensorType(x.dtype, tuple(shape)), start)
    window = builder.placeholder(TensorType(x.dtype, tuple(axis.window for axis in axes)))
    operands = [pad_windows(x, layout, axes, start), window]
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
