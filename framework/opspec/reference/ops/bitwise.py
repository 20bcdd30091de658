"""The bits of integers."""

import numpy as np

from opspec.reference.bounded import Bounded
from opspec.reference.propagation import map_elements
from opspec.reference.registry import reference


@reference
def bitwise_and(a: Bounded, b: Bounded) -> Bounded:
    return map_elements(np.bitwise_and, a, b)


@reference
def bitwise_or(a: Bounded, b: Bounded) -> Bounded:
    return map_elements(np.bitwise_or, a, b)


@reference
def bitwise_xor(a: Bounded, b: Bounded) -> Bounded:
    return map_elements(np.bitwise_xor, a, b)


@reference
def invert(x: Bounded) -> Bounded:
    return map_elements(np.invert, x)


@reference
def left_shift(x: Bounded, count: Bounded) -> Bounded:
    return map_elements(np.left_shift, x, count)


@reference
def right_shift(x: Bounded, count: Bounded) -> Bounded:
    return map_elements(np.right_shift, x, count)
