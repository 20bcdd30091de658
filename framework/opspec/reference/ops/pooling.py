"""Pooling and nearest upsampling."""

import math
from collections.abc import Callable

import numpy as np

from opspec.reference.bounded import Bounded
from opspec.reference.ops.arithmetic import divide
from opspec.reference.propagation import moved, selected
from opspec.reference.registry import reference
from opspec.reference.sums import finished, summed
from opspec.reference.windows import (
    Sides,
    each_axis,
    from_layout,
    pad_sides,
    spans,
    to_layout,
    windows,
)
from opspec_lowering.graph import Array, Shape


def _gatherer(
    x: Bounded, window: Shape, stride: Shape | None, padding: str | Sides, dilation: Shape
) -> Callable[[Array, float], Array]:
    """From an array and its padding's value to [taps, N, C, *positions]."""
    taps, steps, gaps = (each_axis(n, x.rank - 2) for n in (window, stride or window, dilation))
    span = spans(taps, gaps)
    sides = [(0, 0), (0, 0), *pad_sides(padding, x.shape[2:], span, steps)]

    def gather(array: Array, filler: float) -> Array:
        padded = np.pad(array, sides, constant_values=np.array(filler, array.dtype))
        view = windows(padded, span, steps, gaps)
        return np.stack([view[(..., *tap)] for tap in np.ndindex(*taps)])

    return gather


@reference
def max_pool(
    x: Bounded,
    window: Shape,
    stride: Shape | None,
    padding: str | Sides,
    dilation: Shape,
    layout: str | None,
) -> Bounded:
    x = from_layout(x, layout)
    gather = _gatherer(x, window, stride, padding, dilation)
    return to_layout(selected(lambda a, start: gather(a, start).max(0), x), layout)


@reference
def avg_pool(
    x: Bounded,
    window: Shape,
    stride: Shape | None,
    padding: str | Sides,
    dilation: Shape,
    count_include_pad: bool,
    layout: str | None,
) -> Bounded:
    x = from_layout(x, layout)
    gather = _gatherer(x, window, stride, padding, dilation)
    taps = math.prod(each_axis(window, x.rank - 2))
    total = summed(lambda a: gather(a, 0).sum(0), x, taps, x.dtype.working, stride is not None)
    counts = gather(np.ones((1, 1, *x.shape[2:])), count_include_pad).sum(0)
    return to_layout(finished(divide(total, Bounded(counts, total.dtype)), x.dtype), layout)


@reference
def upsample(x: Bounded, scale: Shape, layout: str | None) -> Bounded:
    def repeated(array: Array) -> Array:
        for axis, times in enumerate(each_axis(scale, x.rank - 2), 2):
            array = array.repeat(times, axis)
        return array

    return to_layout(moved(repeated, from_layout(x, layout), repeats=True), layout)
