"""From one dtype to another. Unlike other ops, `convert` rounds the value itself: it means to."""

import numpy as np

from opspec.program.rounding import binade, nearest, spacing
from opspec.reference.bounded import (
    UNIFORM,
    Bounded,
    Error,
    make_error,
    widen_exactly,
    with_flush_error,
    with_radius,
    with_rounding_error,
    with_unknown,
)
from opspec.reference.ops.logic import convert_to_bool
from opspec.reference.precision import may_truncate
from opspec.reference.propagation import map_elements, map_step_function
from opspec.reference.registry import reference
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import BOOL, E8M0, F32, DType


@reference
def convert(x: Bounded, dtype: DType, saturate: bool = False) -> Bounded:
    if dtype == BOOL:
        return convert_to_bool(x)
    if dtype == E8M0 != x.dtype:
        return _convert_to_power_of_two(convert(x, F32), saturate)
    if x.dtype == BOOL:
        return Bounded(x.value, dtype, x.error and make_error(np.minimum(x.radius, 1)))
    if dtype.is_float:
        return _convert_to_float(x, dtype, saturate)
    if x.dtype.is_float:
        return map_step_function(lambda values: truncate_to_integer(values, dtype), x, dtype=dtype)
    low, high = max(dtype.lowest, x.dtype.lowest), min(dtype.highest, x.dtype.highest)
    y = Bounded(
        (np.clip(x.value, low, high) if saturate else x.value).astype(dtype.numpy), dtype, x.error
    )
    if saturate or x.error is None or (low, high) == (x.dtype.lowest, x.dtype.highest):
        return y
    return with_unknown(
        y, (x.radius > 0) & ((x.value - x.radius < low) | (x.value + x.radius > high))
    )


@reference
def bitcast(x: Bounded, dtype: DType) -> Bounded:
    if dtype == x.dtype:
        return x
    either_sign = (x.value == 0) & (x.dtype.is_float and not x.is_given)
    doubtful = (x.radius > 0) | either_sign | np.isnan(x.value)  # a NaN's bits are not kept
    codes = nearest(x.value, x.dtype).view(_get_code_dtype(x.dtype))
    if x.dtype.bits != dtype.bits:
        codes = _regroup_bits(codes, x.dtype, dtype)
        doubtful = _regroup_bits(np.where(doubtful, -1, 0), x.dtype, dtype) != 0
    return with_unknown(Bounded(codes.view(dtype.numpy), dtype), doubtful)


def _get_code_dtype(dtype: DType) -> str:
    return f"u{dtype.numpy.itemsize}"


def _regroup_bits(codes: Array, old: DType, new: DType) -> Array:
    """Reads the last axis as a string of nibbles, the lowest first, and cuts it up anew."""
    wide = codes.astype(_get_code_dtype(old))
    nibbles = np.stack([(wide >> at & 15).astype(np.uint8) for at in range(0, old.bits, 4)], -1)
    count, places = codes.shape[-1] * old.bits // new.bits, new.bits // 4
    groups = nibbles.reshape(*codes.shape[:-1], count, places)
    return np.asarray(
        sum(groups[..., n].astype(_get_code_dtype(new)) << 4 * n for n in range(places))
    )


def truncate_to_integer(values: Array, dtype: DType) -> Array:
    """Converts floats to an integer dtype: toward zero and saturating, with NaN as 0."""
    held = dtype.working.numpy
    above, below = values >= float(dtype.highest + 1), values <= float(dtype.lowest)
    whole = np.where(above | below | np.isnan(values), 0, np.trunc(values)).astype(held)
    return np.asarray(np.where(above, dtype.highest, np.where(below, dtype.lowest, whole)), held)


def _convert_to_power_of_two(x: Bounded, saturate: bool) -> Bounded:
    def power(values: Array) -> Array:
        values = np.clip(values, E8M0.lowest, E8M0.highest) if saturate else values
        return np.where(np.isfinite(values), binade(values, E8M0.lowest), np.nan)

    return map_step_function(power, x, dtype=E8M0)


def _convert_to_float(x: Bounded, dtype: DType, saturate: bool) -> Bounded:
    source = x.dtype
    if not source.is_float:
        x = Bounded(x.value, dtype.working, x.error)
    if saturate:
        x = map_elements(lambda values: np.clip(values, dtype.lowest, dtype.highest), x)
    if source == dtype or _can_hold(dtype, source):
        widened = with_flush_error(x) if source != dtype and source.is_float else x
        return widen_exactly(widened, dtype)
    if dtype.bits < 32 and not _can_hold(F32, source):  # devices go through f32, and so round twice
        through = with_rounding_error(x, F32)
        x = Bounded(x.value, x.dtype, through.error) if through.error else x
    elif not source.is_float and source.bits == 64:  # float64 has rounded these once already
        x = with_radius(x, np.where(np.abs(x.value) > 2.0**53, np.abs(x.value) * 2.0**-52, 0))
    y = map_step_function(lambda values: nearest(values, dtype).astype(np.float64), x, dtype=dtype)
    if x.error and y.error:
        # Where the interval spans many steps, the error is the old one and a rounding's.
        coarse = y.radius <= 2 * spacing(y.value, dtype)
        drift = x.error.drift + spacing(np.abs(x.value) + x.radius, dtype) * UNIFORM
        drift = np.where(coarse | np.isinf(y.radius), y.error.drift, drift)
        scatter = np.where(coarse, 0, x.error.scatter)
        y = Bounded(y.value, dtype, Error(y.error.radius, scatter, drift, x.error.sources))
    if may_truncate(dtype):
        is_exact = (y.value == x.value) & (x.radius == 0)
        step = spacing(np.abs(x.value) + x.radius, dtype)
        y = with_radius(y, np.where(is_exact | ~np.isfinite(y.value), 0, step))
    return with_flush_error(y)


def _can_hold(wide: DType, narrow: DType) -> bool:
    """Whether a float dtype has every value of another dtype."""
    if not narrow.is_float:
        return bool(narrow.highest <= 2 / wide.epsilon)
    return wide == narrow or (wide.bits > narrow.bits and wide.highest >= narrow.highest)
