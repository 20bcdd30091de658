"""Attention, and the rotation that tells it positions."""

import math
from typing import Any

from opspec_lowering.graph import Shape, TensorType
from opspec_lowering.graph.attributes import (
    Lowering,
)
from opspec_lowering.graph.dtypes import (
    BF16,
    BOOL,
    F16,
    F32,
    I32,
)
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import (
    is_always,
)
from opspec_lowering.ops.record import Gradients, Operand, composite
from opspec_lowering.ops.rules import (
    require_broadcasts,
    require_float,
    transpose_matrices,
)
from opspec_lowering.ops.tensor import BackwardOps, Ops, Tensor
from opspec_lowering.ops.traits import Trait

# Distances are taken in i32. An offset is held to twice this, which hides the same keys.
WIDEST_WINDOW = 2**28


@composite(Trait.POLE_FREE, Trait.ALONG_AXIS)
def attention(
    ops: Ops,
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
    return_lse: bool = False,
) -> Any:
    """softmax(q @ kᵀ * scale + mask) @ v, for q [..., L, E], k [..., S, E] and v [..., S, V].

    Leading axes broadcast, and the scale defaults to 1 / sqrt(E). Axis -3 holds the heads: where q
    has G times as many as k and v, each of theirs serves G neighbouring heads of q. The mask
    broadcasts to [..., L, S]: a float one is added, and a bool one is true where a key takes part.
    Query i stands at key `offset` + i, where the offset is a number or integers that broadcast to
    the leading axes. `causal` hides the keys after it, and `window` those that many or more away.
    `softcap` makes each score softcap·tanh(score / softcap), before the mask. A query that sees no
    key gives zeros. `return_lse` adds a second result, [..., L] in f32 or f64: the natural
    log-sum-exp of each query's masked scores, which is -inf if it sees no key.
    """
    require_float(q)
    require(
        min(q.rank, k.rank, v.rank) >= 2
        and q.shape[-1] == k.shape[-1]
        and k.shape[-2] == v.shape[-2],
        f"needs q [..., L, E], k [..., S, E] and v [..., S, V], got {q}, {k} and {v}",
    )
    _require_heads(q, k=k, v=v)
    scores = q.wide() @ transpose_matrices(repeat_heads(k.wide(), q))
    _require_masks(scores.shape, mask, causal, offset, window)
    require(scale is not None or q.shape[-1] > 0, f"the default scale needs E above 0, got {q}")
    require(
        softcap is None or F32.smallest_normal <= softcap <= F32.highest,
        f"softcap must be above 0 and fit in f32, got {softcap}",
    )
    if lowering == "native":  # it computes f64 in f32, and rounds the weights of fp8 to fp8
        require(q.dtype in (F16, BF16, F32), f"lowering=native needs f16, bf16 or f32, got {q}")
        has_key = not any(is_always(extent, 0) for extent in k.shape)
        require(has_key, f"lowering=native needs a key, got {k}")
    scores *= q.shape[-1] ** -0.5 if scale is None else scale
    scores = ops.tanh(scores / softcap) * softcap if softcap else scores
    hidden = join_masks(q, k, mask, causal, offset, window)
    if hidden is not None and hidden.dtype == BOOL:
        scores = ops.where(hidden, scores, -math.inf)
    elif hidden is not None:
        scores += hidden.to(scores.dtype)
    if return_lse:  # so that each target still gets its own op for the first result
        y = ops.attention(q, k, v, mask, causal, scale, offset, window, softcap, lowering)
        lse = ops.reduce_log_sum_exp(scores, -1)
        return y, lse if lse.shape == y.shape[:-1] else ops.broadcast(lse, y.shape[:-1])
    weights = ops.softmax(scores)
    if may_see_no_key(mask, offset, window):
        weights = ops.where(ops.reduce_all(scores == -math.inf, -1, True), 0, weights)
    return (weights @ repeat_heads(v.wide(), q)).to(q.dtype)


def _require_heads(q: Tensor, **shared: Tensor) -> None:
    for name, x in shared.items():
        if _is_grouped(x, q):
            require(
                q.shape[-3] % x.shape[-3] == 0,
                f"the {q.shape[-3]} heads of {q} must be a multiple of the {x.shape[-3]} of "
                f"{name}, {x}",
            )


def _require_masks(
    scores: Shape, mask: Tensor | None, causal: bool, offset: Tensor | None, window: int | None
) -> None:
    if mask is not None:
        require(not mask.dtype.is_integer, f"mask must be bool or float, got {mask}")
        require_broadcasts("mask", mask, scores)
    if window is not None:
        require(1 <= window <= WIDEST_WINDOW, f"window must be from 1 to 2^28, got {window}")
    if offset is not None:
        require(causal or window is not None, "offset has no effect without causal or window")
        require(offset.dtype.is_integer, f"offset must be an integer, got {offset}")
        require_broadcasts("offset", offset, scores[:-2])


def may_see_no_key(mask: object, offset: object, window: int | None) -> bool:
    return any(each is not None for each in (mask, offset, window))


def _is_grouped(x: Tensor, q: Tensor) -> bool:
    return min(x.rank, q.rank) >= 3 and 1 < x.shape[-3] < q.shape[-3]


def repeat_heads(x: Tensor, q: Tensor) -> Tensor:
    """Keys or values with each head repeated for its group of queries, as front ends do it."""
    if not _is_grouped(x, q):
        return x
    ops, (*batch, heads, length, width) = x.ops, x.shape
    copies = [*batch, heads, q.shape[-3] // heads, length, width]
    repeated = ops.broadcast(ops.unsqueeze(x, -3), copies)
    return ops.reshape(repeated, [*batch, q.shape[-3], length, width])


def _find_visible(
    q: Tensor, k: Tensor, causal: bool, offset: Tensor | None, window: int | None
) -> Tensor | None:
    """Which keys each query sees from where it stands, or None for all."""
    if not causal and window is None:
        return None
    ops, grid = q.ops, TensorType(I32, (q.shape[-2], k.shape[-2]))
    behind = ops.iota(grid, 0) - ops.iota(grid, 1)
    if offset is not None:
        most = 2 * WIDEST_WINDOW
        start = ops.clip(ops.convert(offset, I32, saturate=True), -most, most)
        behind += ops.unsqueeze(start, [-2, -1])
    if window is None:
        return behind >= 0
    return ops.logical_and(behind >= (0 if causal else 1 - window), behind < window)


def join_masks(
    q: Tensor,
    k: Tensor,
    mask: Tensor | None,
    causal: bool,
    offset: Tensor | None,
    window: int | None,
) -> Tensor | None:
    """The mask, with the keys hidden that a query does not see from where it stands."""
    seen = _find_visible(q, k, causal, offset, window)
    if mask is None or seen is None:
        return seen if mask is None else mask
    return mask & seen if mask.dtype == BOOL else q.ops.where(seen, mask, -math.inf)


@attention.def_gradient(wide=True)
def _attention_gradient(
    ops: BackwardOps,
    dz: Any,
    z: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
    offset: Tensor | None,
    window: int | None,
    softcap: float | None,
    return_lse: bool,
) -> Gradients:
    """As flash kernels compute it: from the output, and from the log-sum-exp of the forward pass's
    scores. They compute the scores again, and may then scale an operand first."""
    dz, d_lse, z = (*dz, z[0]) if return_lse else (dz, None, z)
    keys, values = repeat_heads(k, q), repeat_heads(v, q)
    with ops.unrounded():
        factor = ops.rsqrt(ops.convert(q.shape[-1], q.dtype)) if scale is None else scale
    scaled = q * factor
    seen = _find_visible(q, k, causal, offset, window)
    with ops.unrounded():
        first = ops.matmul(q, transpose_matrices(keys)) * factor
        again = ops.matmul(scaled, transpose_matrices(keys))
        if softcap is not None:
            curve = ops.tanh(again / softcap)
            first, again = softcap * ops.tanh(first / softcap), softcap * curve
        may_be_blind = may_see_no_key(mask, offset, window)
        powers, total = _split_softmax(ops, first, again, mask, seen, may_be_blind)
    weights = powers / total
    d_weights = ops.matmul(dz, transpose_matrices(values))
    shared = ops.reduce_sum(dz * z, -1, keepdims=True)
    d_masked = weights * (d_weights - (shared - ops.unsqueeze(d_lse, -1) if return_lse else shared))
    d_scores = d_masked if softcap is None else d_masked * (1 - curve * curve)

    def over_heads(x: Tensor, gradient: Tensor) -> Any:
        return ops.vjp(lambda: repeat_heads(x, q), [gradient], [x])[0]

    return {
        "q": ops.matmul(d_scores, keys) * factor,
        "k": over_heads(k, ops.matmul(transpose_matrices(d_scores), scaled)),
        "v": over_heads(v, ops.matmul(transpose_matrices(weights), dz)),
        "mask": d_masked,
    }


def _split_softmax(
    ops: BackwardOps,
    first: Tensor,
    again: Tensor,
    mask: Tensor | None,
    seen: Tensor | None,
    may_be_blind: bool,
) -> tuple[Tensor, Tensor]:
    """The numerators of a softmax of the scores `again`, and its divisor from the `first` ones.

    The log-sum-exp stays in two parts, since a mask's lowest float would absorb the logarithm.
    """
    if mask is not None and mask.dtype != BOOL:
        addend = mask.to(first.dtype)
        first, again, mask = first + addend, again + addend, addend > -math.inf
    if mask is not None:
        seen = mask if seen is None else ops.logical_and(seen, mask)
    if seen is not None:
        first, again = (ops.where(seen, scores, -math.inf) for scores in (first, again))
    if may_be_blind:  # a query that sees no key has weights of 0
        sees = ops.reduce_any(ops.broadcast(seen, first.shape), -1, keepdims=True)
        first = ops.where(sees, first, 0)
    top = ops.reduce_max(first, -1, keepdims=True)
    return ops.exp(again - top), ops.reduce_sum(ops.exp(first - top), -1, keepdims=True)


@composite()
def rotary_embedding(
    ops: Ops, x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False
) -> Tensor:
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
    rows, pairs, wide = x.shape[:-1], cos.shape[-1], x.dtype.working
    require_broadcasts("cos", cos, [*rows, pairs])
    side, rest = -1 if interleaved else -2, x.shape[-1] - 2 * pairs
    front = x.narrow(-1, 0, 2 * pairs) if rest else x
    paired = ops.reshape(front, [*rows, pairs, 2] if interleaved else [*rows, 2, pairs])
    a, b = (paired.narrow(side, n, 1).to(wide) for n in (0, 1))
    c, s = (ops.unsqueeze(each, side).to(wide) for each in (cos, sin))
    halves = [(a * c - b * s).to(x.dtype), (b * c + a * s).to(x.dtype)]
    turned = ops.reshape(ops.concat(halves, side), [*rows, 2 * pairs])
    return ops.concat([turned, x.narrow(-1, 2 * pairs, rest)], -1) if rest else turned
