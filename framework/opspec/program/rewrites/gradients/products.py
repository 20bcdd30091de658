"""Gradients of matrix products, attention and dequantization."""

import math
import string
from collections.abc import Sequence

from opspec.program.rewrites.gradients.backward import (
    Gradients,
    converted,
    differentiated,
    reshaped,
    rule,
    sliced,
    unrounded,
)
from opspec.program.rewrites.registry import BuiltInOps, Term, type_of
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import I32


def _transposed(ops: BuiltInOps, x: Term) -> Term:
    rank = len(x.shape)
    return ops.transpose(x, [*range(rank - 2), rank - 1, rank - 2])


@rule()
def matmul(ops: BuiltInOps, dz: Term, z: Term, a: Term, b: Term) -> Gradients:
    is_row, is_column = len(a.shape) == 1, len(b.shape) == 1
    if is_column:
        b, dz = ops.unsqueeze(b, -1), ops.unsqueeze(dz, -1)
    if is_row:
        a, dz = ops.unsqueeze(a, 0), ops.unsqueeze(dz, -2)
    da = ops.matmul(dz, _transposed(ops, b))
    if len(b.shape) == 2:  # a weight: one product over the whole batch
        a, dz = (reshaped(ops, t, [math.prod(t.shape[:-1]), t.shape[-1]]) for t in (a, dz))
    db = ops.matmul(_transposed(ops, a), dz)
    return {"a": da, "b": ops.squeeze(db, -1) if is_column else db}


@rule(forward=True)
def gemm(
    ops: BuiltInOps,
    a: Term,
    b: Term,
    c: Term,
    alpha: float,
    beta: float,
    trans_a: bool,
    trans_b: bool,
) -> Term:
    a, b = ops.transpose(a) if trans_a else a, ops.transpose(b) if trans_b else b
    y = ops.matmul(a, b, out=type_of(a).dtype.working)
    y = y if alpha == 1 else alpha * y
    return y if c is None or not beta else y + beta * converted(ops, c, y.dtype)


@rule()
def einsum(
    ops: BuiltInOps, dz: Term, z: Term, operands: Sequence[Term], equation: str
) -> Gradients:
    """Each is another einsum, with dz in the operand's place."""
    spare = (letter for letter in string.ascii_letters if letter not in equation)
    left, arrow, right = equation.replace(" ", "").partition("->")
    parts = left.split(",")
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    ranks = [len(x.shape) - len(p.replace(".", "")) for x, p in zip(operands, parts, strict=True)]
    batch = "".join(next(spare) for _ in range(max(ranks)))
    parts = [p.replace("...", batch[len(batch) - n :]) for p, n in zip(parts, ranks, strict=True)]
    pairs = list(zip(operands, parts, strict=True))
    sized = {c for x, part in pairs for c, n in zip(part, x.shape, strict=True) if n != 1}
    terms = [  # an axis that is broadcast gets a letter of its own
        (x, "".join(next(spare) if n == 1 and c in sized else c for c, n in zip(part, x.shape)))  # noqa: B905
        for x, part in pairs
    ]
    found = []
    for position, (x, own) in enumerate(terms):
        others = [(dz, right.replace("...", batch)), *terms[:position], *terms[position + 1 :]]
        result = ""
        for letter, extent in zip(own, x.shape, strict=True):
            if letter in result:  # a diagonal
                twin = next(spare)
                others.append(
                    (ops.eye(TensorType(type_of(dz).dtype, (extent, extent))), letter + twin)
                )
                letter = twin
            result += letter
        present = [c for c in result if any(c in part for _, part in others)]
        tensors, written = zip(*others, strict=True)
        dx = ops.einsum(tensors, f"{','.join(written)}->{''.join(present)}")
        shape = [n if c in present else 1 for c, n in zip(result, x.shape, strict=True)]
        found.append(reshaped(ops, dx, shape))
    return {"operands": found}


@rule(wide=True)
def attention(
    ops: BuiltInOps,
    dz: Term,
    z: Term,
    q: Term,
    k: Term,
    v: Term,
    mask: Term,
    causal: bool,
    scale: float | None,
    offset: Term,
    window: int | None,
    softcap: float | None,
) -> Gradients:
    """As flash kernels compute it: from the output, and from the log-sum-exp of the forward pass's
    scores. They compute the scores again, and may then scale an operand first."""
    keys, values = _for_each_head(ops, k, q), _for_each_head(ops, v, q)
    with unrounded(ops):
        factor = ops.rsqrt(ops.convert(q.shape[-1], q.dtype)) if scale is None else scale
    scaled = q * factor
    seen = _in_sight(ops, TensorType(I32, (q.shape[-2], k.shape[-2])), causal, offset, window)
    with unrounded(ops):
        first = ops.matmul(q, _transposed(ops, keys)) * factor
        again = ops.matmul(scaled, _transposed(ops, keys))
        if softcap is not None:
            curve = ops.tanh(again / softcap)
            first, again = softcap * ops.tanh(first / softcap), softcap * curve
        may_be_blind = any(each is not None for each in (mask, offset, window))
        powers, total = _exponentials(ops, first, again, mask, seen, may_be_blind)
    weights = powers / total
    d_weights = ops.matmul(dz, _transposed(ops, values))
    d_masked = weights * (d_weights - ops.reduce_sum(dz * z, -1, keepdims=True))
    d_scores = d_masked if softcap is None else d_masked * (1 - curve * curve)

    def over_heads(x: Term, gradient: Term) -> Term:
        return differentiated(ops, lambda: _for_each_head(ops, x, q), [gradient], [x])[0]

    return {
        "q": ops.matmul(d_scores, keys) * factor,
        "k": over_heads(k, ops.matmul(_transposed(ops, d_scores), scaled)),
        "v": over_heads(v, ops.matmul(_transposed(ops, weights), dz)),
        "mask": d_masked,
    }


def _exponentials(
    ops: BuiltInOps, first: Term, again: Term, mask: Term, seen: Term, may_be_blind: bool
) -> tuple[Term, Term]:
    """The numerators of a softmax of the scores `again`, and its divisor from the `first` ones.

    The log-sum-exp stays in two parts, since a mask's lowest float would absorb the logarithm.
    """
    if mask is not None and mask.dtype != "bool":
        addend = converted(ops, mask, first.dtype)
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


def _for_each_head(ops: BuiltInOps, x: Term, q: Term) -> Term:
    if min(len(x.shape), len(q.shape)) < 3 or not 1 < x.shape[-3] < q.shape[-3]:
        return x
    *batch, heads, length, width = x.shape
    copies = [*batch, heads, q.shape[-3] // heads, length, width]
    repeated = ops.broadcast(ops.unsqueeze(x, -3), copies)
    return ops.reshape(repeated, [*batch, q.shape[-3], length, width])


def _in_sight(
    ops: BuiltInOps, grid: TensorType, causal: bool, offset: Term, window: int | None
) -> Term:
    if not causal and window is None:
        return None
    behind = ops.iota(grid, 0) - ops.iota(grid, 1)
    if offset is not None:  # held to where the sum cannot wrap
        start = ops.clip(ops.convert(offset, I32, saturate=True), -(2**29), 2**29)
        behind += ops.unsqueeze(start, [-2, -1])
    if window is None:
        return behind >= 0
    return ops.logical_and(behind >= (0 if causal else 1 - window), behind < window)


@rule(wide=True, forward=True)
def rotary_embedding(ops: BuiltInOps, x: Term, cos: Term, sin: Term, interleaved: bool) -> Term:
    pairs, rows = cos.shape[-1], x.shape[:-1]
    cos, sin = converted(ops, cos, x.dtype), converted(ops, sin, x.dtype)
    side = -1 if interleaved else -2
    paired = ops.reshape(
        sliced(ops, x, -1, 0, 2 * pairs), [*rows, *([pairs, 2] if interleaved else [2, pairs])]
    )
    a, b = (ops.squeeze(sliced(ops, paired, side, n, 1), side) for n in (0, 1))
    turned = ops.reshape(
        ops.stack([a * cos - b * sin, b * cos + a * sin], side), [*rows, 2 * pairs]
    )
    if 2 * pairs == x.shape[-1]:
        return turned
    return ops.concat([turned, sliced(ops, x, -1, 2 * pairs, x.shape[-1] - 2 * pairs)], -1)


@rule(wide=True, forward=True)
def dequantize_linear(
    ops: BuiltInOps, x: Term, scale: Term, zero_point: Term, axis: int, block_size: int
) -> Term:
    def for_each_element(values: Term) -> Term:
        values = converted(ops, values, scale.dtype)
        if type_of(values).size == 1:
            return ops.reshape(values, [])
        if block_size:
            places = ops.iota(TensorType(I32, (x.shape[axis],))) / block_size
            return ops.gather(values, places, axis)
        return ops.reshape(values, [-1, *[1] * (len(x.shape) - 1 - axis % len(x.shape))])

    real = converted(ops, x, scale.dtype)
    centred = real if zero_point is None else real - for_each_element(zero_point)
    return centred * for_each_element(scale)
