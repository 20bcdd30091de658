"""Layouts and sliding windows, worked out apart from the lowering's."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opspec.reference.bounded import Bounded
from opspec.reference.propagation import move_elements
from opspec_lowering.graph import Array

Item = TypeVar("Item")
Sides = Sequence[tuple[int, int]]


def _find_standard_order(layout: str) -> list[int]:
    return sorted(range(len(layout)), key=lambda axis: "NCDHW".index(layout[axis]))


def from_layout(x: Bounded, layout: str | None) -> Bounded:
    """Transposes x from a layout to N, C, spatial."""
    return move_elements(lambda a: a.transpose(_find_standard_order(layout)), x) if layout else x


def to_layout(x: Bounded, layout: str | None) -> Bounded:
    """Transposes x from N, C, spatial to a layout."""
    return (
        move_elements(lambda a: a.transpose(np.argsort(_find_standard_order(layout))), x)
        if layout
        else x
    )


def repeat_per_axis(values: Sequence[Item], count: int) -> list[Item]:
    """Gives a value for each of `count` axes, where a single one stands for all."""
    return list(values) * count if len(values) == 1 else list(values)


def compute_spans(window: Sequence[int], dilation: Sequence[int]) -> list[int]:
    """Gives the number of elements that a dilated window reaches across on each axis."""
    return [d * (k - 1) + 1 for k, d in zip(window, dilation, strict=True)]


def resolve_padding(
    padding: str | Sides, image: Sequence[int], span: Sequence[int], stride: Sequence[int]
) -> Sides:
    """Gives the padding before and after each axis, also for a name such as `same_upper`."""
    if not isinstance(padding, str):
        return repeat_per_axis(padding, len(image))
    sides = []
    for size, reach, step in zip(image, span, stride, strict=True):
        total = 0 if padding == "valid" else max(reach - (size % step or step), 0)
        before = total // 2 if padding == "same_upper" else math.ceil(total / 2)
        sides.append((before, total - before))
    return sides


def view_windows(
    padded: Array, span: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> Array:
    """Views [..., *image] as [..., *positions, *taps]."""
    view = sliding_window_view(padded, tuple(span), tuple(range(-len(span), 0)))
    steps = [*[1] * (padded.ndim - len(span)), *stride, *dilation]
    return np.asarray(view[tuple(slice(None, None, step) for step in steps)])
