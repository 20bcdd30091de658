"""Attention, and the rotation that tells it positions."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

from opspec_lowering.graph import Shape, TensorType
from opspec_lowering.graph.attributes import Lowering
from opspec_lowering.graph.dtypes import BF16, BOOL, F16, F32, I32, DType
from opspec_lowering.graph.errors import require
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Scalar, Tensor, native, select
from opspec_lowering.linalg.ops.conversion import convert
from opspec_lowering.linalg.ops.products import product
from opspec_lowering.linalg.ops.reductions import masked_softmax, softmax
from opspec_lowering.linalg.ops.rules import require_broadcasts, require_float
from opspec_lowering.linalg.ops.shapes import sliced
from opspec_lowering.linalg.registry import Operand, op

# Distances are taken in i32. An offset is held to twice this, which hides the same keys.
_WIDEST_WINDOW = 2**28


@op
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
    offset: Tensor | None = None,
    window: int | None = None,
    softcap: float | None = None,
    lowering: Lowering = "default",
) -> Tensor:
    """softmax(q @ kᵀ * scale + mask) @ v, for q [..., L, E], k [..., S, E] and v [..., S, V].

    Leading axes broadcast, and the scale defaults to 1 / sqrt(E). Axis -3 holds the heads: where q
    has G times as many as k and v, each of theirs serves G neighbouring heads of q. The mask
    broadcasts to [..., L, S]: a float one is added, and a bool one is true where a key takes part.
    Query i stands at key `offset` + i, where the offset is a number or integers that broadcast to
    the leading axes. `causal` hides the keys after it, and `window` those that many or more away.
    `softcap` makes each score softcap·tanh(score / softcap), before the mask. A query that sees no
    key gives zeros.
    """
    require_float(q)
    require(
        min(q.rank, k.rank, v.rank) >= 2
        and q.shape[-1] == k.shape[-1]
        and k.shape[-2] == v.shape[-2],
        f"needs q [..., L, E], k [..., S, E] and v [..., S, V], got {q}, {k} and {v}",
    )
    k, v = _for_each_head("k", k, q), _for_each_head("v", v, q)
    shape = (*builder.broadcast_shape(q.shape[:-2], k.shape[:-2]), q.shape[-2], k.shape[-2])
    if mask:
        require(not mask.dtype.is_integer, f"mask must be bool or float, got {mask}")
        require_broadcasts("mask", mask, shape)
    masks = [each for each in (mask, _in_sight(shape, causal, offset, window)) if each]
    factor, cap = _factor(q, scale), _cap(softcap)
    may_be_blind = bool(mask or offset or window)
    if lowering == "native":
        joined = _joined(masks, q.dtype)
        y = _native(q, k, v, factor, joined, cap)
        return _zero_where_blind(y, joined) if joined and may_be_blind else y
    wide = q.dtype.working
    keys = builder.transpose(k, [*range(k.rank - 2), k.rank - 1, k.rank - 2])
    scores = builder.elementwise(operator.mul, product(q, keys, wide), factor)
    scores = reduce(_masked, masks, builder.elementwise(cap, scores) if cap else scores)
    weights = masked_softmax(scores) if may_be_blind else softmax(scores)
    return builder.cast(product(weights, builder.cast(v, wide), wide), q.dtype)


def _for_each_head(name: str, x: Tensor, q: Tensor) -> Tensor:
    """Keys or values with each head repeated for its group, as front ends do it."""
    if min(x.rank, q.rank) < 3 or not 1 < x.shape[-3] < q.shape[-3]:
        return x
    *batch, heads, length, width = x.shape
    require(
        q.shape[-3] % heads == 0,
        f"the {q.shape[-3]} heads of {q} must be a multiple of the {heads} of {name}, {x}",
    )
    spaced = builder.reshape(x, [*batch, heads, 1, length, width])
    repeated = builder.broadcast(spaced, [*batch, heads, q.shape[-3] // heads, length, width])
    return builder.reshape(repeated, [*batch, q.shape[-3], length, width])


def _factor(q: Tensor, scale: float | None) -> Tensor:
    if scale is not None:
        return builder.full(TensorType(q.dtype.working), scale)
    require(q.shape[-1] > 0, f"the default scale needs E above 0, got {q}")
    width = builder.extent(q.shape[-1], q.dtype.working)
    return builder.elementwise(lambda n: n.apply("math.rsqrt"), width)


def _cap(softcap: float | None) -> Callable[[Scalar], Scalar] | None:
    if softcap is None:
        return None
    require(
        F32.smallest_normal <= softcap <= F32.highest,
        f"softcap must be above 0 and fit in f32, got {softcap}",
    )
    return lambda score: (score / softcap).apply("math.tanh") * softcap


def _in_sight(
    shape: Shape, causal: bool, offset: Tensor | None, window: int | None
) -> Tensor | None:
    """Which keys each query sees for where it stands. `shape` is that of the scores."""
    if window is None and not offset:
        type_ = TensorType(BOOL, shape[-2:])
        return builder.generate(type_, lambda at: at[1] <= at[0]) if causal else None
    require(causal or window is not None, "offset has no effect without causal or window")
    reach = _WIDEST_WINDOW if window is None else window
    require(1 <= reach <= _WIDEST_WINDOW, f"window must be from 1 to 2^28, got {window}")
    behind = builder.generate(TensorType(I32, shape[-2:]), lambda at: (at[0] - at[1]).to(I32))
    if offset:
        require(offset.dtype.is_integer, f"offset must be an integer, got {offset}")
        require_broadcasts("offset", offset, shape[:-2])
        start = builder.reshape(offset, [*offset.shape, 1, 1]) if offset.rank else offset
        behind = builder.elementwise(_moved_on, behind, convert(start, I32, saturate=True))

    def seen(distance: Scalar) -> Scalar:
        near = distance >= (0 if causal else 1 - reach)
        return near if window is None else near & (distance < reach)

    return builder.elementwise(seen, behind, dtype=BOOL)


def _moved_on(distance: Scalar, offset: Scalar) -> Scalar:
    most = 2 * _WIDEST_WINDOW
    return distance + builder.maximum(builder.minimum(offset, most), -most)


def _masked(scores: Tensor, mask: Tensor) -> Tensor:
    def body(score: Scalar, m: Scalar) -> Scalar:
        return select(m, score, -math.inf) if m.dtype == BOOL else score + m.to(score.dtype)

    return builder.elementwise(body, scores, mask)


def _joined(masks: list[Tensor], dtype: DType) -> Tensor | None:
    """One mask for them all. Only the first may be a float."""
    if all(each.dtype == BOOL for each in masks):
        return reduce(partial(builder.elementwise, operator.and_), masks) if masks else None
    first = masks[0] if masks[0].dtype == dtype else builder.cast(masks[0], F32)
    return reduce(_masked, masks[1:], first)


def _zero_where_blind(y: Tensor, mask: Tensor) -> Tensor:
    """IREE's op gives 0 / 0 for a query that sees no key."""
    if mask.dtype != BOOL:
        mask = builder.elementwise(lambda m: m.differs(-math.inf), mask, dtype=BOOL)
    if mask.rank:
        mask = builder.reduce(mask, [mask.rank - 1], 0, operator.or_, BOOL, keepdims=True)
    return builder.elementwise(lambda a, sees: select(sees, a, 0), y, mask)


def _native(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    factor: Tensor,
    mask: Tensor | None,
    cap: Callable[[Scalar], Scalar] | None,
) -> Tensor:
    # It computes f64 in f32, and rounds the weights of fp8 to fp8.
    require(q.dtype in (F16, BF16, F32), f"lowering=native needs f16, bf16 or f32, got {q}")
    require(not k.is_empty, f"lowering=native needs a key, got {k}")
    batch = builder.broadcast_shape(*(x.shape[:-2] for x in (q, k, v)))

    def whole(x: Tensor, matrix: Shape) -> Tensor:
        return x if x.shape == batch + matrix else builder.broadcast(x, batch + matrix)

    mask = mask and whole(mask, (q.shape[-2], k.shape[-2]))
    q, k, v = (whole(x, x.shape[-2:]) for x in (q, k, v))
    return native.attention(q, k, v, factor, mask, cap)


@op
def rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    """Turns each pair (a, b) of the last axis into (a·cos - b·sin, b·cos + a·sin), rounded once.

    cos and sin, [..., R], broadcast to x's other axes. The pairs are elements i and R + i, or 2i
    and 2i + 1 if `interleaved`. Elements past the first 2R stay as they are.
    """
    for each in (x, cos, sin):
        require_float(each)
    require(
        x.rank and cos.rank and cos.shape == sin.shape and 2 * cos.shape[-1] <= x.shape[-1],
        f"needs x [..., E] and cos and sin [..., R], with 2R up to E, got {x}, {cos} and {sin}",
    )
    rows, pairs, last, wide = x.shape[:-1], cos.shape[-1], x.rank - 1, x.dtype.working
    require_broadcasts("cos", cos, [*rows, pairs])
    side = last + 1 if interleaved else last
    paired = builder.reshape(
        sliced(x, last, 0, 2 * pairs), [*rows, pairs, 2] if interleaved else [*rows, 2, pairs]
    )
    a, b = (sliced(paired, side, n, 1) for n in range(2))
    spaced = [*cos.shape, 1] if interleaved else [*cos.shape[:-1], 1, pairs]
    operands = [a, b, builder.reshape(cos, spaced), builder.reshape(sin, spaced)]

    def half(formula: Callable[..., Scalar]) -> Tensor:
        widened = (builder.cast(each, wide) for each in operands)
        return builder.cast(builder.elementwise(formula, *widened), x.dtype)

    halves = half(lambda a, b, c, s: a * c - b * s), half(lambda a, b, c, s: b * c + a * s)
    turned = builder.reshape(builder.concat(halves, side), [*rows, 2 * pairs])
    if 2 * pairs == x.shape[-1]:
        return turned
    return builder.concat([turned, sliced(x, last, 2 * pairs, x.shape[-1] - 2 * pairs)], last)
