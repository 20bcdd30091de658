"""Pooling and nearest upsampling."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from opspec.reference.bounded import Bounded, downcast, upcast
from opspec.reference.ops.arithmetic import abs_, divide, get_power_budget, multiply
from opspec.reference.ops.reductions import sqrt_nonnegative
from opspec.reference.propagation import (
    map_elements,
    move_elements,
    select_maxima,
    with_library_error,
)
from opspec.reference.registry import reference
from opspec.reference.sums import cast_sum, compute_sum
from opspec.reference.windows import (
    Sides,
    compute_spans,
    from_layout,
    repeat_per_axis,
    resolve_padding,
    to_layout,
    view_windows,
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
            repeat_per_axis(n, len(self.image))
            for n in (self.window, self.stride or self.window, self.dilation)
        )
        self.span = compute_spans(self.taps, self.gaps)
        self.sides = resolve_padding(self.padding, self.image, self.span, self.steps)

    def count_positions(self, axis: int) -> int:
        (before, after), step = self.sides[axis], self.steps[axis]
        room = before + self.image[axis] + after - self.span[axis]
        if not self.ceil_mode or isinstance(self.padding, str):
            return room // step + 1
        count = math.ceil(room / step) + 1
        return count - ((count - 1) * step >= before + self.image[axis])

    def view_taps(self, array: Array, filler: float, beyond: float) -> Iterator[Array]:
        """Yields taps as [N, C, *positions], with `filler` as padding and `beyond` past it."""
        overhang = [(0, step) for step in self.steps]
        for sides, value in ((self.sides, filler), (overhang, beyond)):
            held = np.array(value, array.dtype)
            array = np.pad(array, [(0, 0), (0, 0), *sides], constant_values=held)
        view = view_windows(array, self.span, self.steps, self.gaps)
        kept = [*array.shape[:2], *map(self.count_positions, range(len(self.image)))]
        view = view[tuple(map(slice, kept))]
        return (view[(..., *tap)] for tap in np.ndindex(*self.taps))

    def find_maxima(self, array: Array, start: float) -> Array:
        return np.array(reduce(np.maximum, self.view_taps(array, start, start)))

    def add(self, array: Array, filler: float = 0) -> Array:
        return np.array(reduce(np.add, self.view_taps(array, filler, 0)))

    def sum_windows(self, x: Bounded) -> Bounded:
        overlapping = any(span > step for span, step in zip(self.span, self.steps, strict=True))
        return compute_sum(self.add, x, math.prod(self.taps), x.dtype.working, overlapping)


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
    return to_layout(select_maxima(pool.find_maxima, x), layout)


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
    return to_layout(cast_sum(divide(pool.sum_windows(x), counts), x.dtype), layout)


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
    sizes = abs_(upcast(from_layout(x, layout)))
    pool = Pool(sizes.shape[2:], window, stride, padding, dilation, ceil_mode)
    if p == 1:
        y = pool.sum_windows(sizes)
    elif p == 2:
        y = sqrt_nonnegative(pool.sum_windows(multiply(sizes, sizes)))
    else:
        y = _raise_nonnegative(pool.sum_windows(_raise_nonnegative(sizes, p)), 1 / p)
    return to_layout(downcast(y, x.dtype), layout)


def _raise_nonnegative(x: Bounded, exponent: float) -> Bounded:
    """Raises to a power a value that no device makes negative, however wide its interval."""
    y = map_elements(lambda a: np.maximum(a, 0) ** exponent, x)
    return with_library_error(y, get_power_budget(x.value, exponent))


@reference
def upsample(x: Bounded, scale: Shape, layout: str | None) -> Bounded:
    def repeat_pixels(array: Array) -> Array:
        for axis, times in enumerate(repeat_per_axis(scale, x.rank - 2), 2):
            array = array.repeat(times, axis)
        return array

    return to_layout(move_elements(repeat_pixels, from_layout(x, layout), repeats=True), layout)
