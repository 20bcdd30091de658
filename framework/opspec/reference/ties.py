"""Which choices among near-ties are right. A radius cannot express that.

Each rule takes a whole result and marks the elements that may be right. They are plain data, so
that an export can hold them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opspec_lowering.graph import Array


@dataclass(frozen=True)
class IndexTies:
    """Judges a list of indices, best first. Each must fit its place and be at no earlier one."""

    # The first and last place that each index, on the last axis, may take.
    earliest: Array
    latest: Array
    axis: int | None = None  # of the places in the result; None if it holds only the first

    def __call__(self, got: Array) -> Array:
        if self.axis is None:
            return self._check_places(got.reshape(*self.earliest.shape[:-1], 1)).reshape(got.shape)
        return np.moveaxis(self._check_places(np.moveaxis(got, self.axis, -1)), -1, self.axis)

    def open_share(self) -> Array:
        """Gives each line's share of other indices that may take the first place too."""
        others = max(self.earliest.shape[-1] - 1, 1)
        return np.asarray((np.count_nonzero(self.earliest == 0, axis=-1) - 1) / others)

    def _check_places(self, indices: Array) -> Array:
        inside = indices.clip(0, self.earliest.shape[-1] - 1)
        places = np.arange(indices.shape[-1])
        earliest, latest = (np.take_along_axis(a, inside, -1) for a in (self.earliest, self.latest))
        order = np.argsort(indices, stable=True)
        repeats = np.diff(np.take_along_axis(indices, order, -1), prepend=-1) == 0
        fresh = ~np.take_along_axis(repeats, np.argsort(order), -1)
        return np.asarray((inside == indices) & (earliest <= places) & (places <= latest) & fresh)


@dataclass(frozen=True)
class OneHotTies:
    """Judges a result that is zeros with a single one along the axis."""

    doubtful: Array
    axis: int

    def __call__(self, got: Array) -> Array:
        ones = got.astype(np.float64) == 1
        single = ones.sum(self.axis, keepdims=True) == 1
        return np.asarray((ones | (got.astype(np.float64) == 0)) & (single | ~self.doubtful))


Ties = IndexTies | OneHotTies


def encode_ties(ties: Ties) -> dict[str, Any]:
    """Gives a rule's fields as named arrays, for an export to save."""
    return {name: value for name, value in vars(ties).items() if value is not None}


def decode_ties(arrays: Mapping[str, Array]) -> Ties:
    """Rebuilds a rule from the arrays of `encode_ties`."""
    if "doubtful" in arrays:
        return OneHotTies(arrays["doubtful"], int(arrays["axis"]))
    axis = int(arrays["axis"]) if "axis" in arrays else None
    return IndexTies(arrays["earliest"], arrays["latest"], axis)
