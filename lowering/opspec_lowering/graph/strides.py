"""Where a strided view's elements lie in its storage."""

from collections.abc import Sequence

import numpy as np

from opspec_lowering.graph import Array, Shape
from opspec_lowering.graph.attributes import shown
from opspec_lowering.graph.dtypes import I32
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import is_dynamic


def count_storage(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from a view's first to its last. Raises RuleError."""
    require(
        len(strides) == len(shape) and min((*shape, *strides), default=0) >= 0,
        f"needs a stride of 0 or more for each axis of {shown(shape)}, got {shown(strides)}",
    )
    require(not any(map(is_dynamic, (*shape, *strides))), "a view's extents must be static")
    last = sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    require(max((last, *strides)) < I32.highest, "a view's strides and storage must fit in i32")
    return last + 1 if all(shape) else 0


def view_array(storage: Array, shape: Shape, strides: Shape) -> Array:
    """It shares the storage's memory."""
    steps = [stride * storage.itemsize for stride in strides]
    return np.ndarray(shape, storage.dtype, storage.view(np.uint8).data, 0, steps)
