"""Matrix products and Einstein summation."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from opspec.reference.accumulation import choose_accumulator_dtype
from opspec.reference.bounded import (
    UNIFORM,
    ZERO,
    Bounded,
    Error,
    abs_or_zero,
    limit_radius,
    make_constant,
    with_error,
    with_flush_error,
    with_radius,
    with_unknown,
)
from opspec.reference.ops.arithmetic import add, multiply, subtract
from opspec.reference.ops.conversion import convert
from opspec.reference.precision import SIGMAS, get_context, get_precision
from opspec.reference.propagation import move_elements
from opspec.reference.registry import reference
from opspec.reference.sums import cast_sum, choose_sum_dtypes, compute_dot, compute_sum
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import F32, I32, DType

_SIGN_DRAWS = 8


@reference
def matmul(
    a: Bounded, b: Bounded, accumulate: DType | None = None, out: DType | None = None
) -> Bounded:
    total, result = choose_sum_dtypes(a.dtype, accumulate, out)
    return cast_sum(compute_dot(_multiply_matrices, a, b, a.shape[-1], total), result)


def _multiply_matrices(a: Array, b: Array) -> Array:
    """As `np.matmul`, which would call BLAS for each of a batch that has one b."""
    if a.ndim < 3 or b.ndim != 2 or not a.size:
        return np.asarray(a @ b)
    return np.asarray(a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])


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
    total, result = choose_sum_dtypes(a.dtype, accumulate, out)
    a, b = transpose_matrices(a) if trans_a else a, transpose_matrices(b) if trans_b else b
    bias = multiply(convert(c, total), make_constant(beta, total)) if c and beta else None
    if alpha == 1:  # the accumulator may start from c
        return cast_sum(compute_dot(np.matmul, a, b, a.shape[1], total, bias), result)
    product = matmul(a, b, total, total)
    y = multiply(product, make_constant(alpha, total))
    if bias:  # or alpha goes into an operand, and then it may too
        y = add(dataclasses.replace(y, accumulator=product.accumulator), bias)
    return cast_sum(y, result)


@reference
def matmul_integer(
    a: Bounded, b: Bounded, a_zero_point: Bounded | None, b_zero_point: Bounded | None
) -> Bounded:
    def less(x: Bounded, point: Bounded | None) -> Bounded:
        return subtract(convert(x, I32), convert(point, I32)) if point else convert(x, I32)

    if a_zero_point and a_zero_point.rank == 1:
        a_zero_point = move_elements(lambda points: points[:, None], a_zero_point)
    return matmul(less(a, a_zero_point), less(b, b_zero_point))


@reference
def einsum(
    operands: Sequence[Bounded], equation: str, accumulate: DType | None, out: DType | None
) -> Bounded:
    left, arrow, right = equation.replace(" ", "").partition("->")
    sums_ellipsis = bool(arrow) and "." in left and "." not in right  # which NumPy refuses
    subscripts = f"{left}->...{right}" if sums_ellipsis else left + arrow + right

    def evaluate(*arrays: Array) -> Array:
        y = np.array(np.einsum(subscripts, *arrays, optimize=len(arrays) > 1))
        return np.array(y.sum(tuple(range(y.ndim - len(right))), y.dtype)) if sums_ellipsis else y

    total, result = choose_sum_dtypes(operands[0].dtype, accumulate, out)
    terms = int(evaluate(*(np.ones(x.shape) for x in operands)).max(initial=0))
    if len(operands) == 1:
        return cast_sum(compute_sum(evaluate, operands[0], terms, total), result)
    if len(operands) == 2:
        y = compute_dot(evaluate, operands[0], operands[1], terms, total)
        if arrow and (steps := get_context().step_dtype) and not get_context().values_only:
            y = with_radius(y, _bound_early_sums(evaluate, operands, subscripts, steps))
        return cast_sum(y, result)
    return cast_sum(
        _sum_long_products(evaluate, [convert(x, total) for x in operands], terms), result
    )


def _bound_early_sums(
    evaluate: Callable[..., Array], operands: Sequence[Bounded], subscripts: str, dtype: DType
) -> Array:
    """Bounds the error of rounding each operand's sum over the axes that it alone has."""
    sizes, roundings = [], 0
    for x, term in zip(operands, subscripts.partition("->")[0].split(","), strict=True):
        labels = term.replace("...", "." * (len(x.shape) - len(term) + 3))
        own = [n for n, label in enumerate(labels) if subscripts.count(label) == 1]
        sizes.append(abs_or_zero(x.value.sum(tuple(own), keepdims=True)))
        roundings += any(x.shape[n] > 1 for n in own)
    return evaluate(*sizes) * (roundings * get_precision(dtype).unit_roundoff)


def _sum_long_products(
    evaluate: Callable[..., Array], operands: Sequence[Bounded], terms: int
) -> Bounded:
    """Computes sums of `terms` products of three or more factors, taken in any order."""
    operands, total = [with_flush_error(x) for x in operands], operands[0].dtype
    y = Bounded(evaluate(*(x.value for x in operands)), total)
    reaches = [np.abs(x.value * 1.0) + x.radius for x in operands]
    for n, x in enumerate(operands):
        if x.error:
            moves = evaluate(*reaches[:n], x.radius, *reaches[n + 1 :])
            y = with_radius(y, np.where(np.isnan(moves), np.inf, moves))
    if not total.is_float:
        return y
    sizes, steps = evaluate(*reaches), terms + len(operands)
    if total == F32 and (narrow := get_context().step_dtype) and not get_context().values_only:
        y = with_error(y, _bound_partial_products(evaluate, operands, y.value, sizes, narrow))
    row = get_precision(choose_accumulator_dtype(total))
    unit = np.where(sizes <= total.highest, sizes * row.unit_roundoff + row.smallest_normal, 0)
    y = with_error(y, limit_radius(Error(unit * steps, ZERO, unit * math.sqrt(steps) * UNIFORM)))
    # Which of inf and NaN comes out depends on the order.
    return with_unknown(y, ~(sizes <= total.highest) & ~np.isnan(sizes))


def _bound_partial_products(
    evaluate: Callable[..., Array],
    operands: Sequence[Bounded],
    value: Array,
    sizes: Array,
    dtype: DType,
) -> Error:
    """Bounds the rounding of each product of some operands, before the next is multiplied in.

    Those errors add in squares, each times an element of the next operand. Random signs on that
    operand give the size of this sum, with no need to hold the partial product.
    """
    random, values = np.random.default_rng(0), [x.value for x in operands]
    squares = evaluate(*map(np.square, values))
    for n, x in enumerate(values):
        signs = (random.choice([-1.0, 1.0], x.shape) for _ in range(_SIGN_DRAWS))
        draws = (evaluate(*values[:n], x * each, *values[n + 1 :]) ** 2 for each in signs)
        squares = np.maximum(squares, sum(draws) / _SIGN_DRAWS)
    roundings, unit = len(operands) - 2, get_precision(dtype).unit_roundoff
    scatter = abs_or_zero(np.sqrt(squares * roundings)) * (unit * UNIFORM)
    alike = abs_or_zero(value) * (unit * roundings)  # equal partial products round alike
    radius = np.minimum(abs_or_zero(sizes) * (unit * roundings), SIGMAS * scatter + alike)
    return Error(radius, scatter, alike / SIGMAS)


def transpose_matrices(x: Bounded) -> Bounded:
    return move_elements(lambda a: a.swapaxes(-1, -2), x)
