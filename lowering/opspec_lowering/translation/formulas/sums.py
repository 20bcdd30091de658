"""Reductions, norms, products and attention."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import BOOL, I32
from opspec_lowering.linalg.ops.rules import axes_of
from opspec_lowering.translation.formulas.elementwise import widened
from opspec_lowering.translation.formulas.movement import along, counting
from opspec_lowering.translation.guards import as_index
from opspec_lowering.translation.translator import FORMULAS as formula
from opspec_lowering.translation.translator import Translator, Value, need

T = Translator[Any]
Axes = Sequence[int] | None


@formula
def reduce_mean(t: T, x: Value, axes: Axes, keepdims: bool) -> Value:
    count = math.prod(x.shape[axis] for axis in axes_of(axes, x.rank))
    return widened(x, lambda a: t.reduce_sum(a, axes, keepdims) / count)


@formula
def reduce_prod(t: T, x: Value, axes: Axes, keepdims: bool) -> Value:
    """By halves."""
    y = x.wide()
    for axis in axes_of(axes, x.rank):
        while y.shape[axis] != 1:
            half = max((int(y.shape[axis]) + 1) // 2, 1)
            y = t.pad(y, [(0, 2 * half - int(y.shape[axis]))], value=1, axes=axis)
            y = y[along(axis, slice(half))] * y[along(axis, slice(half, None))]
    return t.reshape(y, t.result.shape).to(x.dtype)


@formula
def reduce_any(t: T, x: Value, axes: Axes, keepdims: bool) -> Value:
    return t.reduce_max(x.to(BOOL).to(I32), axes, keepdims) > 0


@formula
def reduce_all(t: T, x: Value, axes: Axes, keepdims: bool) -> Value:
    return t.reduce_min(x.to(BOOL).to(I32), axes, keepdims) > 0


@formula
def reduce_l1(t: T, x: Value, axes: Axes, keepdims: bool) -> Value:
    return t.reduce_sum(t.abs(x), axes, keepdims)


@formula
def reduce_sum_square(t: T, x: Value, axes: Axes, keepdims: bool) -> Value:
    return widened(x, lambda a: t.reduce_sum(t.square(a), axes, keepdims))


@formula
def reduce_l2(t: T, x: Value, axes: Axes, keepdims: bool) -> Value:
    return widened(x, lambda a: t.sqrt(t.reduce_sum_square(a, axes, keepdims)))


@formula
def reduce_log_sum(t: T, x: Value, axes: Axes, keepdims: bool) -> Value:
    return widened(x, lambda a: t.log(t.reduce_sum(a, axes, keepdims)))


@formula
def reduce_log_sum_exp(t: T, x: Value, axes: Axes, keepdims: bool) -> Value:
    peak = t.reduce_max(x.wide(), axes, True)
    peak = t.where(t.isfinite(peak), peak, 0)
    y = t.log(t.reduce_sum(t.exp(x.wide() - peak), axes, True)) + peak
    return t.reshape(y, t.result.shape).to(x.dtype)


@formula
def cumsum(t: T, x: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
    need(exclusive or reverse, f"cumsum of {x.dtype}")
    axis %= x.rank
    if reverse:
        return t.flip(t.cumsum(t.flip(x, axis), axis, exclusive), axis)
    return t.cumsum(t.pad(x, [(1, 0)], axes=axis)[along(axis, slice(-1))], axis)


def per_channel(values: Value, rank: int) -> Value:
    if rank == 2 or not values.rank:
        return values
    return values.translator.unsqueeze(values, range(1, rank - 1))


def affine(y: Value, scale: Value | None, bias: Value | None) -> Value:
    y = y * scale.to(y.dtype) if scale else y
    return y + bias.to(y.dtype) if bias else y


def _channel_affine(y: Value, scale: Value | None, bias: Value | None) -> Value:
    return affine(y, scale and per_channel(scale, y.rank), bias and per_channel(bias, y.rank))


def _over_rms(t: T, x: Value, axis: int, epsilon: float) -> Value:
    """In the form that exporters write, and that optimizers look for."""
    axes = range(axis % x.rank - x.rank, 0)
    return x / t.sqrt(t.reduce_mean(t.pow(x, 2), axes, True) + epsilon)


def _standardised(t: T, x: Value, axis: int, epsilon: float) -> Value:
    centre = t.reduce_mean(x, range(axis % x.rank - x.rank, 0), True)
    return _over_rms(t, x - centre, axis, epsilon)


@formula
def batch_norm(
    t: T, x: Value, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float
) -> Value:
    centred = x.wide() - per_channel(mean.wide(), x.rank)
    y = centred / per_channel(t.sqrt(variance.wide() + epsilon), x.rank)
    return _channel_affine(y, scale, bias).to(x.dtype)


@formula
def layer_norm(
    t: T, x: Value, scale: Value | None, bias: Value | None, axis: int, epsilon: float
) -> Value:
    if scale or bias:
        return widened(
            x, lambda a: affine(t.layer_norm(a, axis=axis, epsilon=epsilon), scale, bias)
        )
    return widened(x, lambda a: _standardised(t, a, axis, epsilon))


@formula
def rms_norm(t: T, x: Value, scale: Value | None, axis: int, epsilon: float) -> Value:
    return widened(x, lambda a: affine(_over_rms(t, a, axis, epsilon), scale, None))


@formula
def instance_norm(t: T, x: Value, scale: Value | None, bias: Value | None, epsilon: float) -> Value:
    return widened(x, lambda a: _channel_affine(_standardised(t, a, 2, epsilon), scale, bias))


@formula
def group_norm(
    t: T, x: Value, scale: Value | None, bias: Value | None, groups: int, epsilon: float
) -> Value:
    rows = t.reshape(x.wide(), [x.shape[0], groups, -1])
    y = t.reshape(t.instance_norm(rows, epsilon=epsilon), x.shape)
    return _channel_affine(y, scale, bias).to(x.dtype)


@formula
def lrn(t: T, x: Value, size: int, alpha: float, beta: float, bias: float) -> Value:
    a, channels = x.wide(), x.shape[1]
    before, after = min((size - 1) // 2, channels - 1), min(size // 2, channels - 1)
    squares = t.pad(a * a, [(before, after)], axes=1)
    taps = (squares[:, tap : tap + channels] for tap in range(before + after + 1))
    return (a / t.pow(reduce(operator.add, taps) * (alpha / size) + bias, beta)).to(x.dtype)


def transposed(x: Value, wanted: bool = True) -> Value:
    return x.translator.transpose(x, [*range(x.rank - 2), -1, -2]) if wanted else x


@formula
def matmul(t: T, a: Value, b: Value) -> Value:
    need(a.dtype != t.result.dtype, f"a product of {a.dtype}")
    return a.to(t.result.dtype) @ b.to(t.result.dtype)


@formula
def gemm(
    t: T,
    a: Value,
    b: Value,
    c: Value | None,
    alpha: float,
    beta: float,
    trans_a: bool,
    trans_b: bool,
) -> Value:
    y = transposed(a.wide(), trans_a) @ transposed(b.wide(), trans_b)
    y = y if alpha == 1 else y * alpha
    if c and beta:
        y += c.wide() if beta == 1 else c.wide() * beta
    return y.to(t.result.dtype)


@formula
def matmul_integer(
    t: T, a: Value, b: Value, a_zero_point: Value | None, b_zero_point: Value | None
) -> Value:
    if a_zero_point and a_zero_point.rank == 1:
        a_zero_point = t.unsqueeze(a_zero_point, 1)
    left = a.to(I32) - a_zero_point.to(I32) if a_zero_point else a.to(I32)
    return left @ (b.to(I32) - b_zero_point.to(I32) if b_zero_point else b.to(I32))


def for_each_head(x: Value, q: Value) -> Value:
    """Keys or values, with each head repeated for its group of queries."""
    if min(x.rank, q.rank) < 3 or not 1 < x.shape[-3] < q.shape[-3]:
        return x
    t, (*batch, heads, length, width) = x.translator, x.shape
    repeated = t.broadcast(t.unsqueeze(x, -3), [*batch, heads, q.shape[-3] // heads, length, width])
    return t.reshape(repeated, [*batch, q.shape[-3], length, width])


def whole_mask(
    q: Value, k: Value, mask: Value | None, causal: bool, offset: Value | None, window: int | None
) -> Value | None:
    """The mask, with the keys hidden that a query does not see from where it stands."""
    t, shape = q.translator, (q.shape[-2], k.shape[-2])
    if not causal and window is None:
        return mask
    behind = counting(t, shape, 0) - counting(t, shape, 1)
    if offset:
        start = t.clip(as_index(offset), -(2**32), 2**32)
        behind += t.unsqueeze(start, [-2, -1]) if offset.rank else start
    seen = behind >= 0 if causal else behind > -(window or 0)
    seen = seen if window is None else seen & (behind < window)
    if mask is None:
        return seen
    return mask & seen if mask.dtype == BOOL else t.where(seen, mask, -math.inf)


@formula
def attention(
    t: T,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    causal: bool,
    scale: float | None,
    offset: Value | None = None,
    window: int | None = None,
    softcap: float | None = None,
) -> Value:
    scores = q.wide() @ transposed(for_each_head(k.wide(), q))
    scores *= q.shape[-1] ** -0.5 if scale is None else scale
    scores = t.tanh(scores / softcap) * softcap if softcap else scores
    hidden = whole_mask(q, k, mask, causal, offset, window)
    if hidden and hidden.dtype == BOOL:
        scores = t.where(hidden, scores, -math.inf)
    elif hidden:
        scores += hidden.to(scores.dtype)
    weights = t.softmax(scores)
    if mask or offset or window:
        weights = t.where(t.reduce_all(t.equal(scores, -math.inf), -1, True), 0, weights)
    return (weights @ for_each_head(v.wide(), q)).to(q.dtype)


@formula
def rotary_embedding(t: T, x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    pairs, wide = cos.shape[-1], x.wide()
    c, s = cos.to(wide.dtype), sin.to(wide.dtype)
    if interleaved:
        a, b = wide[..., 0 : 2 * pairs : 2], wide[..., 1 : 2 * pairs : 2]
    else:
        a, b = wide[..., :pairs], wide[..., pairs : 2 * pairs]
    halves = [a * c - b * s, b * c + a * s]
    turned = t.stack(halves, -1) if interleaved else t.concat(halves, -1)
    turned = t.reshape(turned, [*x.shape[:-1], 2 * pairs]).to(x.dtype)
    return turned if turned.shape == x.shape else t.concat([turned, x[..., 2 * pairs :]], -1)


def last_position(t: T, op: str, x: Value, axis: int, keepdims: bool) -> Value:
    return (x.shape[axis] - 1) - t.call(op, t.flip(x, axis), axis, keepdims)[0]


def _position(op: str) -> None:
    def entry(t: T, x: Value, axis: int | None, keepdims: bool, select_last_index: bool) -> Value:
        if axis is None:
            found = t.call(op, t.reshape(x, [-1]), 0, False, select_last_index)[0]
            return t.reshape(found, t.result.shape) if t.result.rank else found
        if x.dtype.kind != "float" and x.dtype.bits < 32:
            return t.call(op, x.to(I32), axis, keepdims, select_last_index)[0]
        need(select_last_index, f"{op} of {x.dtype}")
        return last_position(t, op, x, axis, keepdims)

    formula[op] = entry


_position("argmax")
_position("argmin")


def ones(t: T, like: Value, shape: Sequence[int], number: float = 1) -> Value:
    """A parameter that a system requires and we do not."""
    return t.full(TensorType(like.dtype, tuple(shape)), number)
