"""Pooling and nearest upsampling."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from opspec.reference.bounded import Bounded, narrowed, widened
from opspec.reference.ops.arithmetic import abs_, divide, multiply, power_budget
from opspec.reference.ops.reductions import root
from opspec.reference.propagation import approximated, mapped, moved, selected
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


@dataclass
class Pool:
    """The windows over an image."""

    image: Shape
    window: Shape
    stride: Shape | None
    padding: str | Sides
    dilation: Shape
    ceil_mode: bool

    def __post_init__(self) -> None:
        self.taps, self.steps, self.gaps = (
            each_axis(n, len(self.image))
            for n in (self.window, self.stride or self.window, self.dilation)
        )
        self.span = spans(self.taps, self.gaps)
        self.sides = pad_sides(self.padding, self.image, self.span, self.steps)

    def positions(self, axis: int) -> int:
        (before, after), step = self.sides[axis], self.steps[axis]
        room = before + self.image[axis] + after - self.span[axis]
        if not self.ceil_mode or isinstance(self.padding, str):
            return room // step + 1
        count = math.ceil(room / step) + 1
        return count - ((count - 1) * step >= before + self.image[axis])

    def each_tap(self, array: Array, filler: float, beyond: float) -> Iterator[Array]:
        """[N, C, *positions], with `filler` in the padding and `beyond` past it."""
        overhang = [(0, step) for step in self.steps]
        for sides, value in ((self.sides, filler), (overhang, beyond)):
            held = np.array(value, array.dtype)
            array = np.pad(array, [(0, 0), (0, 0), *sides], constant_values=held)
        view = windows(array, self.span, self.steps, self.gaps)
        kept = [*array.shape[:2], *map(self.positions, range(len(self.image)))]
        view = view[tuple(map(slice, kept))]
        return (view[(..., *tap)] for tap in np.ndindex(*self.taps))

    def largest(self, array: Array, start: float) -> Array:
        return np.array(reduce(np.maximum, self.each_tap(array, start, start)))

    def add(self, array: Array, filler: float = 0) -> Array:
        return np.array(reduce(np.add, self.each_tap(array, filler, 0)))

    def summed(self, x: Bounded) -> Bounded:
        overlapping = any(span > step for span, step in zip(self.span, self.steps, strict=True))
        return summed(self.add, x, math.prod(self.taps), x.dtype.working, overlapping)


@reference
def max_pool(
    x: Bounded,
    window: Shape,
    stride: Shape | None,
    padding: str | Sides,
    dilation: Shape,
    ceil_mode: bool,
    layout: str | None,
) -> Bounded:
    x = from_layout(x, layout)
    pool = Pool(x.shape[2:], window, stride, padding, dilation, ceil_mode)
    return to_layout(selected(pool.largest, x), layout)


@reference
def avg_pool(
    x: Bounded,
    window: Shape,
    stride: Shape | None,
    padding: str | Sides,
    dilation: Shape,
    count_include_pad: bool,
    ceil_mode: bool,
    layout: str | None,
) -> Bounded:
    x = from_layout(x, layout)
    pool = Pool(x.shape[2:], window, stride, padding, dilation, ceil_mode)
    counts = Bounded(pool.add(np.ones((1, 1, *pool.image)), count_include_pad), x.dtype.working)
    return to_layout(finished(divide(pool.summed(x), counts), x.dtype), layout)


@reference
def lp_pool(
    x: Bounded,
    window: Shape,
    stride: Shape | None,
    padding: str | Sides,
    dilation: Shape,
    p: int,
    ceil_mode: bool,
    layout: str | None,
) -> Bounded:
    sizes = abs_(widened(from_layout(x, layout)))
    pool = Pool(sizes.shape[2:], window, stride, padding, dilation, ceil_mode)
    if p == 1:
        y = pool.summed(sizes)
    elif p == 2:
        y = root(pool.summed(multiply(sizes, sizes)))
    else:
        y = _power(pool.summed(_power(sizes, p)), 1 / p)
    return to_layout(narrowed(y, x.dtype), layout)


def _power(x: Bounded, exponent: float) -> Bounded:
    """Of what no device makes negative, however wide its interval."""
    y = mapped(lambda a: np.maximum(a, 0) ** exponent, x)
    return approximated(y, power_budget(x.value, exponent))


@reference
def upsample(x: Bounded, scale: Shape, layout: str | None) -> Bounded:
    def repeated(array: Array) -> Array:
        for axis, times in enumerate(each_axis(scale, x.rank - 2), 2):
            array = array.repeat(times, axis)
        return array

    return to_layout(moved(repeated, from_layout(x, layout), repeats=True), layout)
