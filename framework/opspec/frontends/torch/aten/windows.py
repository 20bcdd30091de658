"""Convolutions and pools."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opspec.frontends.torch.aten.call import Call, Term
from opspec.frontends.torch.aten.table import aten
from opspec_lowering.graph import Array

Ints = Sequence[int]
# For each axis of the image, and each place of the result on it, the places that it reads.
Windows = Sequence[Sequence[Ints]]


@aten("convolution", "_convolution")
def convolution(t: Call, x: Term, w: Term, bias: Term, *geometry: Any) -> Term:
    stride, padding, dilation, is_transposed, output_padding, groups, *_ = geometry
    common = {"padding": padding, "stride": stride, "dilation": dilation, "groups": groups}
    if is_transposed:
        return t.ops.conv_transpose(x, w, bias, output_padding, **common)
    return t.ops.conv(x, w, bias, **common)


def _for_each_rank(*patterns: str) -> Callable[[Callable[..., Term]], None]:
    """Enters a pool for images of 1 to 3 axes. It gets that rank after the call."""

    def register(function: Callable[..., Term]) -> None:
        for rank in (1, 2, 3):
            names = [pattern.format(rank) for pattern in patterns]
            aten(*names)(lambda t, *arguments, rank=rank: function(t, rank, *arguments))

    return register


def _spread(rank: int, numbers: Ints | int) -> list[int]:
    listed = [numbers] if isinstance(numbers, int) else list(numbers)
    return listed * rank if len(listed) == 1 else listed


def _with_batch(t: Call, rank: int, x: Term) -> Term:
    return x.reshape([1] * (rank + 2 - x.rank) + list(x.shape))


@_for_each_rank("max_pool{}d", "max_pool{}d_with_indices")
def max_pool(t: Call, rank: int, x: Term, window: Ints, stride: Ints, *others: Any) -> list[Term]:
    padding, dilation, ceil_mode = others
    geometry = [_spread(rank, each) for each in (window, stride or window, padding, dilation)]
    y = t.ops.max_pool(_with_batch(t, rank, x), *geometry, ceil_mode)
    return [y, _find_largest(t, x, _slide(t, x, *geometry))[1] if 1 in t.wanted else None]


@_for_each_rank("avg_pool{}d")
def avg_pool(t: Call, rank: int, x: Term, window: Ints, stride: Ints, *others: Any) -> Term:
    padding, ceil_mode, counts_padding, *divisor = others
    geometry = [_spread(rank, each) for each in (window, stride or window, padding, 1)]
    if any(divisor):
        return _add_up(t, x, _slide(t, x, *geometry))[0] / float(divisor[0])
    return t.ops.avg_pool(_with_batch(t, rank, x), *geometry, counts_padding, ceil_mode)


@_for_each_rank("adaptive_avg_pool{}d")
def adaptive_avg_pool(t: Call, rank: int, x: Term, *_: Any) -> Term:
    if math.prod(t.shape[-rank:]) == 1:
        return t.ops.reduce_mean(x, list(range(-rank, 0)), True)
    if window := _find_even_window(t, rank, x):
        return t.ops.avg_pool(_with_batch(t, rank, x), window)
    sums, counts = _add_up(t, x, _adapt(t, rank, x))
    return sums / t.widen(t.constant(counts))


@_for_each_rank("adaptive_max_pool{}d")
def adaptive_max_pool(t: Call, rank: int, x: Term, *_: Any) -> list[Term]:
    if 1 not in t.wanted and (window := _find_even_window(t, rank, x)):
        return [t.ops.max_pool(_with_batch(t, rank, x), window)]
    return _find_largest(t, x, _adapt(t, rank, x))


def _find_even_window(t: Call, rank: int, x: Term) -> list[int] | None:
    parts = list(map(divmod, x.shape[-rank:], t.shape[-rank:]))
    return None if any(left for _, left in parts) else [size for size, _ in parts]


def _adapt(t: Call, rank: int, x: Term) -> Windows:
    return [
        [range(n * size // count, -(-(n + 1) * size // count)) for n in range(count)]
        for size, count in zip(x.shape[-rank:], t.shape[-rank:], strict=True)
    ]


def _slide(t: Call, x: Term, window: Ints, stride: Ints, padding: Ints, dilation: Ints) -> Windows:
    def read(axis: int, place: int) -> Ints:
        start = place * stride[axis] - padding[axis]
        taps = (start + tap * dilation[axis] for tap in range(window[axis]))
        return [tap for tap in taps if 0 <= tap < x.shape[axis]]

    return [[read(axis, n) for n in range(t.shape[axis])] for axis in range(-len(window), 0)]


def _gather_windows(t: Call, x: Term, windows: Windows) -> tuple[Term, Array, Array]:
    """Each window as a line, the places in the image that it is from, and which of them count.

    A window that is smaller than the others repeats its last elements.
    """
    rank = len(windows)
    places, counts = np.zeros((), np.int64), np.ones((), bool)
    for axis, reads in enumerate(windows):
        lengths = np.array([len(each) for each in reads])[:, None]
        taps = np.arange(lengths.max())
        own = np.array([[each[min(n, len(each) - 1)] for n in taps] for each in reads])
        shape = [1] * (2 * rank)
        shape[axis], shape[rank + axis] = own.shape
        places = places * x.shape[axis - rank] + own.reshape(shape)
        counts = counts & (taps < lengths).reshape(shape)
    places, counts = (each.reshape(*each.shape[:rank], -1) for each in (places, counts))
    flat = x.reshape([*x.shape[:-rank], math.prod(x.shape[-rank:])])
    return t.ops.gather(flat, t.constant(places), -1), places, counts


def _find_largest(t: Call, x: Term, windows: Windows) -> list[Term]:
    """Each window's largest element, and its place in the flattened image."""
    lines, places, _ = _gather_windows(t, x, windows)
    taps = t.ops.argmax(lines, -1, keepdims=True)
    found = t.ops.gather_elements(t.broadcast(t.constant(places), lines.shape), taps, -1)
    return [t.ops.reduce_max(lines, -1), found]


def _add_up(t: Call, x: Term, windows: Windows) -> tuple[Term, Array]:
    """Each window's sum, and its count of elements."""
    lines, _, counts = _gather_windows(t, t.widen(x), windows)
    return t.ops.reduce_sum(t.ops.where(t.constant(counts), lines, 0), -1), counts.sum(-1)
