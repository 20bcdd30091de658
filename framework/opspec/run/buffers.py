"""What a call did to its inputs' buffers, and whether two calls gave the same bits."""

from collections.abc import Mapping

import numpy as np

from opspec.result.findings import ChangedInput, NotInPlace, UnequalBits
from opspec_lowering.graph import Array

Tensors = Mapping[str, Array]


def count_unequal(one: Array, other: Array) -> int:
    """How many elements differ in their bits. All do, if a kernel has resized one of the two."""
    if one is other:
        return 0
    if one.shape != other.shape or one.itemsize != other.itemsize:
        return max(one.size, other.size)
    bits = f"u{one.itemsize}"
    return int(np.count_nonzero(one.view(bits) != other.view(bits)))


def find_changed_inputs(
    before: Tensors, after: Tensors, in_place: Mapping[str, str]
) -> list[ChangedInput]:
    """An input that is not tied to an output must keep its bits. So must a constant."""
    return [
        ChangedInput(name, before[name].size, count)
        for name, held in after.items()
        if name not in in_place.values() and (count := count_unequal(held, before[name]))
    ]


def find_misplaced_outputs(
    outputs: Tensors, after: Tensors, in_place: Mapping[str, str]
) -> list[NotInPlace]:
    return [
        NotInPlace(output, tied, outputs[output].size, count)
        for output, tied in in_place.items()
        if (count := count_unequal(after[tied], outputs[output]))
    ]


def find_unequal_bits(first: Tensors, second: Tensors) -> list[UnequalBits]:
    return [
        UnequalBits(name, array.size, count)
        for name, array in first.items()
        if (count := count_unequal(array, second[name]))
    ]
