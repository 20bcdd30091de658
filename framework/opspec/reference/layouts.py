"""Blocked layouts as index arithmetic, worked out apart from the lowering's reshapes."""

import math
import re
from collections.abc import Sequence

import numpy as np

from opspec.reference.bounded import Bounded
from opspec.reference.propagation import move_elements
from opspec.reference.windows import from_layout, to_layout
from opspec_lowering.graph import Array


def _parse_layout(layout: str | None) -> tuple[str, list[tuple[int, str]]]:
    """Splits a layout such as NCHW8c into its outer letters, and each block's size and letter."""
    blocks = [(int(size), letter.upper()) for size, letter in re.findall(r"(\d+)(.)", layout or "")]
    return "".join(filter(str.isupper, layout or "")), blocks


def compute_capacity(shape: Sequence[int], layout: str | None) -> list[int]:
    """Gives a stored shape in N, C, spatial order, counting the padding of its blocks."""
    outer, blocks = _parse_layout(layout)
    if not outer:
        return list(shape)
    return [
        shape[outer.index(letter)] * math.prod(size for size, each in blocks if each == letter)
        for letter in sorted(outer, key="NCDHW".index)
    ]


def _index_stored(shape: Sequence[int], layout: str) -> tuple[Array, ...]:
    """Gives the stored index of each element of a tensor whose N, C, spatial shape is `shape`."""
    outer, blocks = _parse_layout(layout)
    at = dict(zip(sorted(outer, key="NCDHW".index), np.indices(shape, sparse=True), strict=True))
    inner: list[Array] = []
    for size, letter in reversed(blocks):
        at[letter], lane = np.divmod(at[letter], size)
        inner.insert(0, lane)
    return (*(at[letter] for letter in outer), *inner)


def from_blocked_layout(
    x: Bounded, layout: str | None, first: int | None = None, channels: int | None = None
) -> Bounded:
    """Reads a stored tensor as N, C, spatial, with only `first` of N and `channels` of C."""
    if not layout or layout.isalpha():
        return from_layout(x, layout)
    rows, columns, *image = compute_capacity(x.shape, layout)
    shape = [rows if first is None else first, columns if channels is None else channels, *image]
    return move_elements(lambda a: a[_index_stored(shape, layout)], x)


def to_blocked_layout(x: Bounded, layout: str | None) -> Bounded:
    """Stores an N, C, spatial tensor in a layout. The padding of its blocks is exactly zero."""
    if not layout or layout.isalpha():
        return to_layout(x, layout)
    outer, blocks = _parse_layout(layout)
    extents = dict(zip(sorted(outer, key="NCDHW".index), x.shape, strict=True))
    for size, letter in blocks:
        extents[letter] = math.ceil(extents[letter] / size)
    shape = [*(extents[letter] for letter in outer), *(size for size, _ in blocks)]

    def store(a: Array) -> Array:
        stored = np.zeros(shape, a.dtype)
        stored[_index_stored(a.shape, layout)] = a
        return stored

    return move_elements(store, x)
