"""Padding."""

from typing import Any

import numpy as np

from opspec.program.rounding import nearest
from opspec.reference.bounded import Bounded
from opspec.reference.propagation import move_elements
from opspec.reference.registry import reference
from opspec_lowering.graph import Array, Shape
from opspec_lowering.graph.dtypes import DType


def make_element(value: float, dtype: DType) -> Bounded:
    """Makes the exact element of `dtype` that stands for an attribute, such as a padding value."""
    return Bounded(
        nearest(np.array(float(value)), dtype) if dtype.is_float else np.array(value, dtype.numpy),
        dtype,
    )


@reference
def pad(
    x: Bounded, padding: tuple[tuple[int, int], ...], mode: Any, value: float, axes: Shape | None
) -> Bounded:
    sides = np.zeros((x.rank, 2), int)
    sides[list(range(x.rank) if axes is None else axes)] = np.reshape(padding, (-1, 2))
    cut, added = np.maximum(-sides, 0), np.maximum(sides, 0)
    kept = tuple(slice(first, n - last) for n, (first, last) in zip(x.shape, cut, strict=True))

    def add_padding(a: Array, filler: Array) -> Array:
        if not x.rank:
            return a
        y = a[kept]
        if mode != "constant":
            return np.asarray(np.pad(y, added, mode))
        inside = np.pad(np.ones(y.shape, bool), added)
        return np.where(inside, np.pad(y, added), filler)

    return move_elements(add_padding, x, make_element(value, x.dtype), repeats=mode != "constant")
