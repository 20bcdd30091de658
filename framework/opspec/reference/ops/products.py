"""Matrix products, Einstein summation and attention."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from opspec.reference.bounded import (
    UNIFORM,
    ZERO,
    Bounded,
    Error,
    clipped,
    constant,
    flushable,
    plus,
    rounded,
    unsure,
    widened,
    within,
)
from opspec.reference.ops.arithmetic import add, multiply, subtract
from opspec.reference.ops.conversion import convert
from opspec.reference.ops.logic import where
from opspec.reference.ops.reductions import softmax
from opspec.reference.precision import precision
from opspec.reference.propagation import approximated, moved
from opspec.reference.registry import reference
from opspec.reference.sums import accumulation, contracted, finished, summed
from opspec_lowering.dtypes import BOOL, I32, DType
from opspec_lowering.graph import Array


@reference
def matmul(
    a: Bounded, b: Bounded, accumulate: DType | None = None, out: DType | None = None
) -> Bounded:
    total, result = accumulation(a.dtype, accumulate, out)
    return finished(contracted(np.matmul, a, b, a.shape[-1], total), result)


@reference
def gemm(
    a: Bounded,
    b: Bounded,
    c: Bounded | None,
    alpha: float,
    beta: float,
    trans_a: bool,
    trans_b: bool,
    accumulate: DType | None,
    out: DType | None,
) -> Bounded:
    total, result = accumulation(a.dtype, accumulate, out)
    a, b = _transposed(a) if trans_a else a, _transposed(b) if trans_b else b
    bias = multiply(convert(c, total), constant(beta, total)) if c and beta else None
    if alpha == 1:  # the accumulator may start from c
        return finished(contracted(np.matmul, a, b, a.shape[1], total, bias), result)
    y = multiply(matmul(a, b, total, total), constant(alpha, total))
    return finished(add(y, bias) if bias else y, result)


@reference
def matmul_integer(
    a: Bounded, b: Bounded, a_zero_point: Bounded | None, b_zero_point: Bounded | None
) -> Bounded:
    def less(x: Bounded, point: Bounded | None) -> Bounded:
        return subtract(convert(x, I32), convert(point, I32)) if point else convert(x, I32)

    if a_zero_point and a_zero_point.rank == 1:
        a_zero_point = moved(lambda points: points[:, None], a_zero_point)
    return matmul(less(a, a_zero_point), less(b, b_zero_point))


@reference
def einsum(
    operands: Sequence[Bounded], equation: str, accumulate: DType | None, out: DType | None
) -> Bounded:
    def evaluate(*arrays: Array) -> Array:
        return np.array(np.einsum(equation.replace(" ", ""), *arrays, optimize=len(arrays) > 1))

    total, result = accumulation(operands[0].dtype, accumulate, out)
    terms = int(evaluate(*(np.ones(x.shape) for x in operands)).max(initial=0))
    if len(operands) == 1:
        return finished(summed(evaluate, operands[0], terms, total), result)
    if len(operands) == 2:
        return finished(contracted(evaluate, operands[0], operands[1], terms, total), result)
    return finished(_chained(evaluate, [convert(x, total) for x in operands], terms), result)


def _chained(evaluate: Callable[..., Array], operands: Sequence[Bounded], terms: int) -> Bounded:
    """A sum of `terms` products of three or more factors, taken in any order."""
    operands, total = [flushable(x) for x in operands], operands[0].dtype
    y = Bounded(evaluate(*(x.value for x in operands)), total)
    reaches = [np.abs(x.value * 1.0) + x.radius for x in operands]
    for n, x in enumerate(operands):
        if x.error:
            moves = evaluate(*reaches[:n], x.radius, *reaches[n + 1 :])
            y = plus(y, within(np.where(np.isnan(moves), np.inf, moves)))
    if not total.is_float:
        return y
    row, sizes, steps = precision(total), evaluate(*reaches), terms + len(operands)
    unit = np.where(sizes <= total.highest, sizes * row.unit_roundoff + row.smallest_normal, 0)
    y = plus(y, clipped(Error(unit * steps, ZERO, unit * math.sqrt(steps) * UNIFORM)))
    # Which of inf and NaN comes out depends on the order.
    return unsure(y, ~(sizes <= total.highest) & ~np.isnan(sizes))


@reference
def attention(
    q: Bounded, k: Bounded, v: Bounded, mask: Bounded | None, causal: bool, scale: float | None
) -> Bounded:
    wide = q.dtype.working
    if scale is None:
        factor = approximated(Bounded(np.array(q.shape[-1] ** -0.5), wide), divides=True)
    else:
        factor = constant(scale, wide)
    scores = multiply(matmul(q, _transposed(k), wide, wide), factor)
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
    if q.dtype.bits == 16:  # fused kernels round the weights for their second product
        weights = widened(rounded(weights, q.dtype, independent=True))
    return matmul(weights, widened(v), wide, q.dtype)


def _transposed(x: Bounded) -> Bounded:
    return moved(lambda a: a.swapaxes(-1, -2), x)
