"""Attention, with the roundings of the fused kernels that compute it."""

import math

import numpy as np

from opspec.program.rounding import nearest
from opspec.reference.bounded import (
    UNIFORM,
    ZERO,
    Bounded,
    Error,
    constant,
    finite_size,
    plus,
    widened,
    within,
)
from opspec.reference.ops.arithmetic import add, multiply
from opspec.reference.ops.conversion import convert
from opspec.reference.ops.logic import where
from opspec.reference.ops.products import matmul, transposed
from opspec.reference.ops.reductions import softmax
from opspec.reference.precision import SIGMAS, precision, rules
from opspec.reference.propagation import approximated
from opspec.reference.registry import reference
from opspec.reference.sums import finished
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import BOOL, DType


@reference
def attention(
    q: Bounded, k: Bounded, v: Bounded, mask: Bounded | None, causal: bool, scale: float | None
) -> Bounded:
    dtype, wide = q.dtype, q.dtype.working
    if scale is None:
        factor = approximated(Bounded(np.array(q.shape[-1] ** -0.5), wide), divides=True)
    else:
        factor = constant(scale, wide)
    is_flash = dtype.bits == 16 and not rules().values_only
    if is_flash:  # they scale q beforehand, in its own dtype
        q = plus(q, _scaled_rounding(q.value, dtype, abs(float(factor.value))))
    scores = products = multiply(matmul(q, transposed(k), wide, wide), factor)
    hidden = constant(-np.inf, wide)
    if mask:
        is_bool = mask.dtype == BOOL
        scores = where(mask, scores, hidden) if is_bool else add(scores, convert(mask, wide))
    if causal:
        scores = where(Bounded(np.tri(*scores.shape[-2:], dtype=bool), BOOL), scores, hidden)
    weights = softmax(scores, -1)
    if mask:
        blind = ((scores.value == -np.inf) & (scores.radius == 0)).all(-1, keepdims=True)
        weights = where(Bounded(blind, BOOL), constant(0, wide), weights)
    if not is_flash:
        return matmul(weights, widened(v), wide, dtype)
    # The second product's operands are 16-bit floats, so it may truncate as matrix units do.
    held = Bounded(
        weights.value, dtype, plus(weights, _weight_rounding(weights.value, dtype)).error
    )
    y = matmul(held, v, wide, wide)
    slope = _slope_in_scale(products.value, weights.value, v.value)
    return finished(plus(y, within(slope * _scale_error(float(factor.value), dtype))), dtype)


def _least_step(dtype: DType) -> float:
    """The most that rounding changes a subnormal."""
    row = precision(dtype)
    return row.smallest_normal * (1 if row.flushes_subnormals else row.unit_roundoff)


def _scaled_rounding(values: Array, dtype: DType, factor: float) -> Error:
    """Of rounding values times a factor, whose grid depends on the kernel's choice of factor."""
    size = finite_size(values)
    least = _least_step(dtype) / factor if factor else 0.0
    radius = np.maximum(size * precision(dtype).unit_roundoff, np.minimum(size, least))
    return Error(radius, radius * (0.75 * UNIFORM), ZERO)  # a binade's mean is 3/4 of the most


def _weight_rounding(weights: Array, dtype: DType) -> Error:
    """A kernel rounds the weights, or exp(score - maximum) before it divides by their sum.

    Where scores are nearly equal, those all round the same way. So do weights that round to 0.
    """
    error, size = _scaled_rounding(weights, dtype, 1.0), finite_size(weights)
    shared = np.where(size <= _least_step(dtype), size, size * precision(dtype).unit_roundoff)
    return Error(error.radius, error.scatter, shared / SIGMAS)


def _scale_error(scale: float, dtype: DType) -> float:
    """The relative error of scale·log2(e), held in the dtype as IREE's own op holds it."""

    def held(number: float) -> float:
        return float(nearest(np.array(number), dtype))

    exact = scale * math.log2(math.e)
    ways = held(held(scale) * held(math.log2(math.e))), held(exact), held(scale) * math.log2(math.e)
    errors = [abs(way / exact - 1) for way in ways] if exact else [0.0]
    return min(max(errors), 3 * precision(dtype).unit_roundoff)


def _slope_in_scale(scores: Array, weights: Array, v: Array) -> Array:
    """How far the result moves for a relative change of every score."""
    weighted = np.where(weights > 0, weights * scores, 0)
    weighted -= weights * weighted.sum(-1, keepdims=True)
    return finite_size(weighted @ v)
