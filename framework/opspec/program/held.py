"""A tensor whose elements are in memory, as those of a traced function's arguments are."""

from dataclasses import dataclass

import numpy as np

from opspec.program.data import Source
from opspec.program.sharing import digest_afresh, digest_array, is_shared
from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.dtypes import dtype_of
from opspec_lowering.graph.errors import RuleError


@dataclass(frozen=True, repr=False, eq=False)
class Held(Source):
    """Its one argument is the array, which is read-only."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def array(self, name: str, seed: int) -> Array:
        return np.asarray(self.arguments[0])


@dataclass(frozen=True, repr=False, eq=False)
class Borrowed(Held):
    """Its array is the memory of a user's tensor. The second argument is its digest at first."""

    def is_unchanged(self) -> bool:
        return bool(digest_afresh(self.arguments[0]) == self.arguments[1])


def hold_array(array: Array) -> Held:
    """Of a copy, so that the caller may change the array; a large read-only one is shared."""
    dtype = dtype_of(array)
    if dtype is None:
        raise RuleError(f"{array.dtype} is not one of our dtypes")
    kept = array if is_shared(array) else np.array(array, order="C")
    kept.flags.writeable = False
    return Held("held", TensorType(dtype, kept.shape), (kept,))


def borrow_array(array: Array) -> Held:
    """With no copy of a large one. Whoever uses it later must ask whether it is unchanged."""
    view = array.view()
    view.flags.writeable = False
    held = hold_array(view)
    return Borrowed("held", held.type, (view, digest_array(view))) if is_shared(view) else held
