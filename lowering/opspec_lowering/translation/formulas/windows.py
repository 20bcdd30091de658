"""Convolutions and pools."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opspec_lowering.graph.attributes import Ints, Padding
from opspec_lowering.graph.dtypes import F32, F64, I32
from opspec_lowering.graph.windows import Axis, walk, walk_pool
from opspec_lowering.translation.translator import FORMULAS as formula
from opspec_lowering.translation.translator import Translator, Value, need

T = Translator[Any]


def steps(axes: Sequence[Axis]) -> dict[str, list[int]]:
    return {"stride": [a.stride for a in axes], "dilation": [a.dilation for a in axes]}


def sides(axes: Sequence[Axis]) -> list[tuple[int, int]]:
    return [(axis.before, axis.after) for axis in axes]


def padded(x: Value, axes: Sequence[Axis], value: float = 0) -> Value:
    if not any(map(any, sides(axes))):
        return x
    return x.translator.pad(x, sides(axes), value=value, axes=range(2, x.rank))


def overhang(axis: Axis, windows: int) -> int:
    """How far a transposed convolution's result goes past its last window; below 0 if short."""
    return axis.before + axis.size - ((windows - 1) * axis.stride + axis.span)


def has_empty_window(axes: Sequence[Axis]) -> bool:
    """Whether some window holds only padding."""

    def misses(axis: Axis) -> bool:
        starts = np.arange(axis.out)[:, None] * axis.stride - int(axis.before)
        taps = starts + np.arange(axis.window) * axis.dilation
        return not ((taps >= 0) & (taps < axis.size)).any(1).all()

    return any(map(misses, axes))


def rounds_up_plainly(written: Sequence[Axis], axes: Sequence[Axis]) -> bool:
    """Whether no window of `ceil_mode` is dropped for starting in the padding."""
    rests = (a.size + a.before + a.after - a.span for a in written)
    return all(n >= 0 and -(-n // a.stride) + 1 == a.out for n, a in zip(rests, axes, strict=True))


@formula
def conv(
    t: T,
    x: Value,
    w: Value,
    bias: Value | None,
    padding: Padding,
    stride: Ints,
    dilation: Ints,
    groups: int,
) -> Value:
    need(x.dtype != t.result.dtype, f"a convolution of {x.dtype}")
    return t.conv(x.to(I32), w.to(I32), bias and bias.to(I32), padding, stride, dilation, groups)


@formula
def conv_backward_data(
    t: T,
    dy: Value,
    w: Value,
    shape: Ints,
    padding: Padding,
    stride: Ints,
    dilation: Ints,
    groups: int,
) -> Value:
    axes = walk(shape[2:], w.shape[2:], padding, stride, dilation)
    extra = [max(overhang(axis, axis.out), 0) for axis in axes]
    cut = [(axis.before, max(-overhang(axis, axis.out), 0)) for axis in axes]
    return t.conv_transpose(dy, w, None, extra, cut, stride, dilation, groups)


@formula
def conv_backward_weights(
    t: T,
    x: Value,
    dy: Value,
    shape: Ints,
    padding: Padding,
    stride: Ints,
    dilation: Ints,
    groups: int,
) -> Value:
    """A convolution of x by dy, with the batch in the place of the channels."""
    axes = walk(x.shape[2:], shape[2:], padding, stride, dilation)
    batch, _, *image = x.shape
    split = t.reshape(x, [batch, groups, shape[1], *image])
    moved = t.transpose(split, [2, 1, 0, *range(3, split.rank)])
    swap = [1, 0, *range(2, x.rank)]
    joined = t.reshape(moved, [shape[1], groups * batch, *image])
    dw = t.conv(joined, t.transpose(dy, swap), None, sides(axes), dilation, stride, groups)
    return t.transpose(dw, swap)[[slice(extent) for extent in shape]]


@formula
def conv_backward_bias(
    t: T, dy: Value, layout: str | None, out_layout: str | None, out_channels: int | None
) -> Value:
    plain = t.relayout(dy, out_layout or layout, None, out_channels)
    return t.reduce_sum(plain, [0, *range(2, plain.rank)])


@formula
def conv_block(
    t: T,
    x: Value,
    name: str,
    skip: Value | None,
    weight: Value,
    bias: Value,
    activation: str,
    fusion: str,
    layout: str | None,
    filter_layout: str | None,
    channels: int | None,
) -> Value:
    x = t.relayout(x, layout, None, channels if skip else weight.shape[1])
    x = t.upsample(x, 2) if fusion == "upsample" else x
    if skip:
        x = t.concat([x, t.relayout(skip, layout, None, weight.shape[1] - x.shape[1])], 1)
    y = t.conv(x, weight, bias, [((n - 1) // 2, n // 2) for n in weight.shape[2:]])
    y = t.relu(y) if activation == "relu" else y
    return t.relayout(t.max_pool(y, 2) if fusion == "pool" else y, None, layout)


@formula
def max_pool(
    t: T, x: Value, window: Ints, stride: Any, padding: Padding, dilation: Ints, ceil_mode: bool
) -> Value:
    """With the padding made beforehand, and integers as floats."""
    _, axes = walk_pool(x.shape[2:], window, stride, padding, dilation, ceil_mode)
    if any(map(any, sides(axes))) or ceil_mode:
        whole = padded(x, axes, -math.inf if x.dtype.is_float else x.dtype.lowest)
        return t.max_pool(whole, window, **steps(axes))
    need(x.dtype.is_integer and x.dtype.bits < 64, f"max_pool of {x.dtype}")
    return t.max_pool(x.to(F32 if x.dtype.bits < 32 else F64), window, **steps(axes)).to(x.dtype)


def _window_sums(t: T, x: Value, axes: Sequence[Axis]) -> Value:
    """One axis at a time, as a gather of each window's taps."""
    x = padded(x, axes)
    for n, axis in enumerate(axes, 2):
        taps = np.arange(axis.window)[:, None] * axis.dilation + np.arange(axis.out) * axis.stride
        x = t.reduce_sum(t.gather(x, t.constant(taps), n), n)
    return x


@formula
def avg_pool(
    t: T,
    x: Value,
    window: Ints,
    stride: Any,
    padding: Padding,
    dilation: Ints,
    count_include_pad: bool,
    ceil_mode: bool,
) -> Value:
    written, axes = walk_pool(x.shape[2:], window, stride, padding, dilation, ceil_mode)
    counts = np.ones(())
    for before_rounding, axis in zip(written, axes, strict=True):
        low, high = int(axis.before), int(axis.before + axis.size)
        low, high = (0, high + int(before_rounding.after)) if count_include_pad else (low, high)
        taps = np.arange(axis.window)[:, None] * axis.dilation + np.arange(axis.out) * axis.stride
        counts = np.multiply.outer(counts, ((taps >= low) & (taps < high)).sum(0))
    sums = _window_sums(t, x.wide(), axes)
    return (sums / t.constant(counts, sums.dtype)).to(x.dtype)


@formula
def lp_pool(
    t: T,
    x: Value,
    window: Ints,
    stride: Any,
    padding: Padding,
    dilation: Ints,
    p: int,
    ceil_mode: bool,
) -> Value:
    _, axes = walk_pool(x.shape[2:], window, stride, padding, dilation, ceil_mode)
    sums = _window_sums(t, t.pow(t.abs(x.wide()), p), axes)
    return t.pow(sums, 1 / p).to(x.dtype)
