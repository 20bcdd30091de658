"""Attention, with the roundings of the fused kernels that compute it, and rotary embedding."""

import math
from typing import Any

import numpy as np

from opspec.program.rounding import nearest
from opspec.reference.bounded import (
    UNIFORM,
    ZERO,
    Bounded,
    Error,
    Stored,
    abs_or_zero,
    downcast,
    make_constant,
    measure_sizes,
    upcast,
    with_error,
    with_radius,
    with_unknown,
)
from opspec.reference.ops.arithmetic import add, divide, multiply, subtract
from opspec.reference.ops.conversion import convert
from opspec.reference.ops.functions import tanh
from opspec.reference.ops.logic import where
from opspec.reference.ops.products import matmul, transpose_matrices
from opspec.reference.ops.reductions import reduce_log_sum_exp, softmax
from opspec.reference.ops.shapes import getitem
from opspec.reference.precision import SIGMAS, get_context, get_precision
from opspec.reference.propagation import move_elements, with_library_error
from opspec.reference.registry import reference
from opspec.reference.sums import cast_sum
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import BOOL, DType


@reference
def attention(
    q: Bounded,
    k: Bounded,
    v: Bounded,
    mask: Bounded | None,
    causal: bool,
    scale: float | None,
    offset: Bounded | None = None,
    window: int | None = None,
    softcap: float | None = None,
    return_lse: bool = False,
    first_query: int | None = None,
    **_: str,
) -> Any:
    """`first_query` is where q begins, if it is a block of the queries."""
    queries = np.arange(q.shape[-2]) + (first_query or 0)
    visible = _make_visibility_mask(queries, k.shape[-2], causal, offset, window)
    if first_query is not None and (seen := _find_seen_keys(k, v, mask, visible, offset)):
        k, v = (getitem(x, np.s_[..., seen, :]) for x in (k, v))
        mask, visible = (x and _take_keys(x, seen) for x in (mask, visible))
    k, v = _repeat_heads(k, q), _repeat_heads(v, q)
    dtype, wide = q.dtype, q.dtype.working
    factor = _make_scale(scale, q.shape[-1], wide)
    is_flash = dtype.bits == 16 and not get_context().values_only
    if is_flash:  # they scale q beforehand, in its own dtype
        q = with_error(
            q, _bound_scaled_rounding(_measure_finite(q), dtype, abs(float(factor.value)))
        )
    scores = multiply(matmul(q, transpose_matrices(k), wide, wide), factor)
    growth = scores.value  # of each score, for a relative change of the scale
    if softcap:
        share = tanh(divide(scores, make_constant(softcap, wide)))
        scores = multiply(share, make_constant(softcap, wide))
        growth = growth * (1 - share.value**2)
    hidden = make_constant(-np.inf, wide)
    if mask:
        is_bool = mask.dtype == BOOL
        scores = where(mask, scores, hidden) if is_bool else add(scores, convert(mask, wide))
    if visible:
        scores = where(visible, scores, hidden)
    if offset:
        scores = with_unknown(scores, offset.radius[..., None, None] > 0)
    weights = softmax(scores, -1)
    if mask or offset or window:
        blind = ((scores.value == -np.inf) & (scores.radius == 0)).all(-1, keepdims=True)
        weights = where(Bounded(blind, BOOL), make_constant(0, wide), weights)
    scale_error = _bound_scale_error(float(factor.value), dtype) if is_flash else 0.0
    if is_flash:
        y = _weigh_in_16_bits(weights, v)
        slope = _compute_scale_slope(growth, weights.value, v.value)
        y = cast_sum(with_radius(y, slope * scale_error), dtype)
    elif v.dtype.bits < dtype.bits and not get_context().values_only:  # only MLIR mixes them
        y = cast_sum(_weigh_in_16_bits(weights, v), dtype)
    else:
        y = matmul(weights, upcast(v), wide, dtype)
    if not return_lse:
        return y
    slope = np.where(weights.value > 0, weights.value * growth, 0).sum(-1)
    lse = _compute_lse(scores, abs_or_zero(slope) * scale_error)
    if lse.shape != y.shape[:-1]:
        lse = move_elements(lambda a: np.broadcast_to(a, y.shape[:-1]), lse, repeats=True)
    return y, lse


def _make_scale(scale: float | None, depth: int, dtype: DType) -> Bounded:
    if scale is None:
        return with_library_error(Bounded(np.array(depth**-0.5), dtype), divides=True)
    return make_constant(scale, dtype)


def _find_seen_keys(
    k: Bounded, v: Bounded, mask: Bounded | None, visible: Bounded | None, offset: Bounded | None
) -> slice | None:
    """Finds the run of keys outside which all are hidden from every query, to no effect."""
    if any(x and x.error for x in (mask, offset)):
        return None
    is_seen = np.ones(k.shape[-2], bool)
    for x in filter(None, [mask, visible]):
        shown = x.value if x.dtype == BOOL else x.value != -np.inf
        is_seen &= shown.any(tuple(range(x.rank - 1)))
    (places,) = np.nonzero(is_seen)
    if not places.size or places[-1] + 1 - places[0] == is_seen.size:
        return None
    # A hidden NaN or Inf may still reach the result, as a weight of 0 times it.
    for x in (k, v) if mask and mask.dtype != BOOL else (v,):
        stored = x.stored if isinstance(x, Stored) else x.value
        if not (np.isfinite(stored).all() and (not x.error or np.isfinite(x.error.radius).all())):
            return None
    return slice(places[0], places[-1] + 1)


def _take_keys(mask: Bounded, seen: slice) -> Bounded:
    return mask if mask.shape[-1:] in ((), (1,)) else getitem(mask, np.s_[..., seen])


def _weigh_in_16_bits(weights: Bounded, v: Bounded) -> Bounded:
    """The second product's operands are 16-bit floats, so it may truncate as matrix units do."""
    rounded = with_error(weights, _bound_weight_rounding(_measure_finite(weights), v.dtype))
    return matmul(Bounded(weights.value, v.dtype, rounded.error), v, weights.dtype, weights.dtype)


def _compute_lse(scores: Bounded, radius: Array) -> Bounded:
    """With this much more error. A kernel that works in base 2 scales it there and back."""
    lse = reduce_log_sum_exp(scores, (-1,), False)
    radius = radius + 4 * get_precision(lse.dtype).unit_roundoff * np.abs(lse.value)
    return with_radius(lse, np.where(np.isfinite(lse.value), radius, 0))


def _repeat_heads(x: Bounded, q: Bounded) -> Bounded:
    """Repeats the heads of grouped keys or values, so that each head of q has its own."""
    if x.rank < 3 or q.rank < 3 or x.shape[-3] == 1 or q.shape[-3] <= x.shape[-3]:
        return x
    heads = np.arange(q.shape[-3]) * x.shape[-3] // q.shape[-3]
    return move_elements(lambda a: a[..., heads, :, :], x, repeats=True)


def _make_visibility_mask(
    queries: Array, keys: int, causal: bool, offset: Bounded | None, window: int | None
) -> Bounded | None:
    if not (causal or window):
        return None
    first = offset.value[..., None, None].astype(np.float64) if offset else 0
    query, key = first + queries[:, None], np.arange(keys)
    if not window:
        return Bounded(key <= query, BOOL)
    return Bounded(
        (key > query - window) & (key <= query if causal else key < query + window), BOOL
    )


def _measure_finite(x: Bounded) -> Array:
    return abs_or_zero(measure_sizes(x))


def _bound_scaled_rounding(size: Array, dtype: DType, factor: float) -> Error:
    """Bounds the rounding of sizes times a factor, on whichever grid a kernel's factor gives."""
    least = get_precision(dtype).underflow_error / factor if factor else 0.0
    radius = np.maximum(size * get_precision(dtype).unit_roundoff, np.minimum(size, least))
    return Error(radius, radius * (0.75 * UNIFORM), ZERO)  # a binade's mean is 3/4 of the most


def _bound_weight_rounding(size: Array, dtype: DType) -> Error:
    """Bounds the rounding of the attention weights before their product with v.

    A kernel rounds the weights, or exp(score - maximum) before it divides by their sum. Where
    scores are nearly equal, those all round the same way. So do weights that round to 0.
    """
    error = _bound_scaled_rounding(size, dtype, 1.0)
    shared = np.where(
        size <= get_precision(dtype).underflow_error,
        size,
        size * get_precision(dtype).unit_roundoff,
    )
    return Error(error.radius, error.scatter, shared / SIGMAS)


def _bound_scale_error(scale: float, dtype: DType) -> float:
    """Bounds the relative error of scale·log2(e), held in the dtype as IREE's own op holds it."""

    def held(number: float) -> float:
        return float(nearest(np.array(number), dtype))

    exact = scale * math.log2(math.e)
    ways = held(held(scale) * held(math.log2(math.e))), held(exact), held(scale) * math.log2(math.e)
    errors = [abs(way / exact - 1) for way in ways] if exact else [0.0]
    return min(max(errors), 3 * get_precision(dtype).unit_roundoff)


def _compute_scale_slope(scores: Array, weights: Array, v: Array) -> Array:
    """Gives how far the result moves for a relative change of every score."""
    weighted = weights * scores
    if not np.isfinite(weighted).all():
        weighted = np.where(weights > 0, weighted, 0)
    weighted -= weights * weighted.sum(-1, keepdims=True)
    return abs_or_zero(weighted @ v)


@reference
def rotary_embedding(x: Bounded, cos: Bounded, sin: Bounded, interleaved: bool) -> Bounded:
    count = cos.shape[-1]
    if interleaved:
        first, second = np.s_[..., 0 : 2 * count : 2], np.s_[..., 1 : 2 * count : 2]
    else:
        first, second = np.s_[..., 0:count:1], np.s_[..., count : 2 * count : 1]
    a = upcast(move_elements(lambda each: each[first], x))
    b = upcast(move_elements(lambda each: each[second], x))
    c, s = (convert(upcast(each), a.dtype) for each in (cos, sin))
    real = downcast(subtract(multiply(a, c), multiply(b, s)), x.dtype)
    imaginary = downcast(add(multiply(b, c), multiply(a, s)), x.dtype)

    def put(whole: Array, one: Array, other: Array) -> Array:
        y = np.array(whole, np.float64)
        y[first], y[second] = one, other
        return y

    return move_elements(put, x, real, imaginary)
