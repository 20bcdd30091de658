"""Floating-point grids, in float64."""

import numpy as np

from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import F32, F64, DType

_EXPONENT_BITS = np.uint64(0x7FF << 52)


def binade(values: Array, smallest_normal: float) -> Array:
    """The power of two at or below each magnitude. Subnormals share the lowest."""
    powers = (np.asarray(values, np.float64).view(np.uint64) & _EXPONENT_BITS).view(np.float64)
    return np.asarray(np.maximum(powers, smallest_normal))


def spacing(values: Array, dtype: DType) -> Array:
    """One ulp at each value."""
    return binade(values, dtype.smallest_normal) * dtype.epsilon


def nearest(values: Array, dtype: DType) -> Array:
    """Values as an array of `dtype`. Floats round once, to nearest even."""
    with np.errstate(all="ignore"):
        if dtype.is_float and dtype not in (F32, F64):
            # ml_dtypes goes through f32, which would round twice.
            values = np.asarray(values, np.float64)
            step = np.minimum(spacing(values, dtype), 2.0**1000)
            values = np.rint(values / step) * step
        return np.asarray(values).astype(dtype.numpy)


def mark_fitting(x: Array, lowest: float, highest: float) -> Array:
    """Marks the floats that lie in this range of integers once they are truncated."""
    whole = np.trunc(x.astype(np.float64))
    return np.asarray((whole >= lowest) & (whole < highest + 1.0))
