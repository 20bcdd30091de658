"""A tensor whose elements are in memory, as those of a traced function's arguments are."""

from dataclasses import dataclass

import numpy as np

from opspec.program.data import Source
from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.dtypes import dtype_of
from opspec_lowering.graph.errors import RuleError


@dataclass(frozen=True, repr=False, eq=False)
class Held(Source):
    """Its one argument is the array, which is read-only."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def array(self, name: str, seed: int) -> Array:
        return np.asarray(self.arguments[0])


def hold_array(array: Array) -> Held:
    """Of a copy, so that the caller may change the array."""
    dtype = dtype_of(array)
    if dtype is None:
        raise RuleError(f"{array.dtype} is not one of our dtypes")
    copy = np.array(array, order="C")
    copy.flags.writeable = False
    return Held("held", TensorType(dtype, copy.shape), (copy,))
