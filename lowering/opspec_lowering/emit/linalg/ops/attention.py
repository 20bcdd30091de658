"""Attention."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import (
    Scalar,
    Value,
    native,
    select,
)
from opspec_lowering.emit.linalg.ops.conversion import convert
from opspec_lowering.emit.linalg.ops.products import multiply_matrices
from opspec_lowering.emit.linalg.ops.reductions import masked_softmax, softmax
from opspec_lowering.emit.linalg.walker import Linalg, entry_on_tensors
from opspec_lowering.graph import Shape, TensorType
from opspec_lowering.graph.dtypes import BOOL, F32, I32, DType
from opspec_lowering.graph.extents import broadcast_shape
from opspec_lowering.ops.attention import WIDEST_WINDOW, may_see_no_key, repeat_heads
from opspec_lowering.ops.record import need
from opspec_lowering.ops.tensor import Tensor, map_tensors


@entry_on_tensors
def attention(
    ops: Linalg, q: Tensor, k: Tensor, v: Tensor, return_lse: bool, **others: Any
) -> Tensor:
    need(not return_lse)
    given = map_tensors(others, lambda x: x.value)
    return ops.wrap(_attend(q.value, repeat_heads(k, q).value, repeat_heads(v, q).value, **given))


def _attend(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    causal: bool,
    scale: float | None,
    offset: Value | None,
    window: int | None,
    softcap: float | None,
    lowering: str,
) -> Value:
    shape = (*broadcast_shape(q.shape[:-2], k.shape[:-2]), q.shape[-2], k.shape[-2])
    masks = [each for each in (mask, _find_visible(shape, causal, offset, window)) if each]
    factor, cap = _factor(q, scale), _cap(softcap)
    may_be_blind = may_see_no_key(mask, offset, window)
    if lowering == "native":
        joined = _join_masks(masks, q.dtype)
        y = _emit_native(q, k, v, factor, joined, cap)
        return _zero_where_blind(y, joined) if joined and may_be_blind else y
    wide = q.dtype.working
    keys = builder.transpose(k, [*range(k.rank - 2), k.rank - 1, k.rank - 2])
    scores = builder.elementwise(operator.mul, multiply_matrices(q, keys, wide), factor)
    scores = reduce(_apply_mask, masks, builder.elementwise(cap, scores) if cap else scores)
    weights = masked_softmax(scores) if may_be_blind else softmax(scores)
    return builder.cast(multiply_matrices(weights, builder.cast(v, wide), wide), q.dtype)


def _factor(q: Value, scale: float | None) -> Value:
    if scale is not None:
        return builder.full(TensorType(q.dtype.working), scale)
    width = builder.extent(q.shape[-1], q.dtype.working)
    return builder.elementwise(lambda n: n.apply("math.rsqrt"), width)


def _cap(softcap: float | None) -> Callable[[Scalar], Scalar] | None:
    if softcap is None:
        return None
    return lambda score: (score / softcap).apply("math.tanh") * softcap


def _find_visible(
    shape: Shape, causal: bool, offset: Value | None, window: int | None
) -> Value | None:
    """Which keys each query sees for where it stands. `shape` is that of the scores."""
    if window is None and not offset:
        type_ = TensorType(BOOL, shape[-2:])
        return builder.generate(type_, lambda at: at[1] <= at[0]) if causal else None
    reach = WIDEST_WINDOW if window is None else window
    behind = builder.generate(TensorType(I32, shape[-2:]), lambda at: (at[0] - at[1]).to(I32))
    if offset:
        start = builder.reshape(offset, [*offset.shape, 1, 1]) if offset.rank else offset
        behind = builder.elementwise(_add_offset, behind, convert(start, I32, saturate=True))

    def seen(distance: Scalar) -> Scalar:
        near = distance >= (0 if causal else 1 - reach)
        return near if window is None else near & (distance < reach)

    return builder.elementwise(seen, behind, dtype=BOOL)


def _add_offset(distance: Scalar, offset: Scalar) -> Scalar:
    most = 2 * WIDEST_WINDOW
    return distance + builder.maximum(builder.minimum(offset, most), -most)


def _apply_mask(scores: Value, mask: Value) -> Value:
    def body(score: Scalar, m: Scalar) -> Scalar:
        return select(m, score, -math.inf) if m.dtype == BOOL else score + m.to(score.dtype)

    return builder.elementwise(body, scores, mask)


def _join_masks(masks: list[Value], dtype: DType) -> Value | None:
    """One mask for them all. Only the first may be a float."""
    if all(each.dtype == BOOL for each in masks):
        return reduce(partial(builder.elementwise, operator.and_), masks) if masks else None
    first = masks[0] if masks[0].dtype == dtype else builder.cast(masks[0], F32)
    return reduce(_apply_mask, masks[1:], first)


def _zero_where_blind(y: Value, mask: Value) -> Value:
    """IREE's op gives 0 / 0 for a query that sees no key."""
    if mask.dtype != BOOL:
        mask = builder.elementwise(lambda m: m.differs(-math.inf), mask, dtype=BOOL)
    if mask.rank:
        mask = builder.reduce(mask, [mask.rank - 1], 0, operator.or_, BOOL, keepdims=True)
    return builder.elementwise(lambda a, sees: select(sees, a, 0), y, mask)


def _emit_native(
    q: Value,
    k: Value,
    v: Value,
    factor: Value,
    mask: Value | None,
    cap: Callable[[Scalar], Scalar] | None,
) -> Value:
    batch = broadcast_shape(*(x.shape[:-2] for x in (q, k, v)))

    def whole(x: Value, matrix: Shape) -> Value:
        return x if x.shape == batch + matrix else builder.broadcast(x, batch + matrix)

    mask = mask and whole(mask, (q.shape[-2], k.shape[-2]))
    q, k, v = (whole(x, x.shape[-2:]) for x in (q, k, v))
    return native.attention(q, k, v, factor, mask, cap)
