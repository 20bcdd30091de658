"""The math library's functions."""

import numpy as np

from opspec.reference.bounded import Bounded
from opspec.reference.propagation import approximated, mapped, stepped
from opspec.reference.registry import reference
from opspec_lowering.graph import Array


@reference
def exp(x: Bounded) -> Bounded:
    return approximated(mapped(np.exp, x), exp_budget(x.value))


def exp_budget(x: Array) -> Array:
    """GPUs compute 2^(x·log2 e), so the product's rounding grows with x."""
    return np.asarray(1 + np.fmin(np.abs(x), 750) / 8)


@reference
def log(x: Bounded) -> Bounded:
    # Vulkan promises only an absolute error near 1.
    return approximated(mapped(np.log, x), absolute=0.5)


@reference
def sqrt(x: Bounded) -> Bounded:
    return approximated(mapped(np.sqrt, x), divides=True)


@reference
def tanh(x: Bounded) -> Bounded:
    return approximated(mapped(np.tanh, x))


@reference
def floor(x: Bounded) -> Bounded:
    return stepped(np.floor, x) if x.dtype.is_float else x
