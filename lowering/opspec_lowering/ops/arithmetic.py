"""Arithmetic on each element."""

import operator

from opspec_lowering.builder import Scalar, Tensor, maximum, minimum, select
from opspec_lowering.dtypes import BOOL
from opspec_lowering.ops.formula import native, widened
from opspec_lowering.ops.rules import require_number
from opspec_lowering.registry import Operand, op


@op
def add(a: Operand, b: Operand) -> Tensor:
    """`a + b`. Integers wrap; on bool it is or."""
    return native(operator.or_ if a.dtype == BOOL else operator.add, a, b)


@op
def subtract(a: Operand, b: Operand) -> Tensor:
    """`a - b`. Integers wrap."""
    require_number(a)
    return native(operator.sub, a, b)


@op
def multiply(a: Operand, b: Operand) -> Tensor:
    """`a * b`. Integers wrap; on bool it is and."""
    return native(operator.and_ if a.dtype == BOOL else operator.mul, a, b)


@op
def divide(a: Operand, b: Operand) -> Tensor:
    """`a / b`. Integers truncate, and give 0 where b is 0."""
    require_number(a)
    return widened(operator.truediv if a.dtype.is_float else _quotient, a, b)


@op
def mod(a: Operand, b: Operand) -> Tensor:
    """`a % b`, with the sign of b. Integers give 0 where b is 0."""
    require_number(a)

    def formula(x: Scalar, y: Scalar) -> Scalar:
        rest = _rest(x, y)
        if not x.dtype.is_signed:
            return rest
        return select(rest.differs(0) & ((rest < 0) ^ (y < 0)), rest + y, rest)

    return widened(formula, a, b)


@op
def pow_(a: Operand, b: Operand) -> Tensor:
    """`a ** b`. An integer's negative power truncates, so it is 0 unless a is 1 or -1."""
    require_number(a)
    if not a.dtype.is_float:
        return native(_integer_power, a, b)
    return widened(lambda x, y: x.apply("math.powf", y), a, b)


@op
def negative(x: Tensor) -> Tensor:
    """`-x`. Integers wrap."""
    require_number(x)
    return native(operator.neg, x)


@op
def abs_(x: Tensor) -> Tensor:
    """The magnitude. The lowest signed integer stays as it is."""
    return native(abs, x)


@op
def maximum_(a: Operand, b: Operand) -> Tensor:
    """The larger of the two; NaN if either is."""
    return native(maximum, a, b)


@op
def minimum_(a: Operand, b: Operand) -> Tensor:
    """The smaller of the two; NaN if either is."""
    return native(minimum, a, b)


def _safe_divisor(y: Scalar) -> Scalar:
    """1 in place of the divisors that trap: 0, and -1 under the lowest integer."""
    return select(y.equals(0) | y.equals(-1) if y.dtype.is_signed else y.equals(0), 1, y)


def _quotient(x: Scalar, y: Scalar) -> Scalar:
    quotient = select(y.equals(0), 0, x / _safe_divisor(y))
    return select(y.equals(-1), -x, quotient) if x.dtype.is_signed else quotient


def _rest(x: Scalar, y: Scalar) -> Scalar:
    if x.dtype.is_float:
        return x.remainder(y)
    divisor = _safe_divisor(y)
    return x - x / divisor * divisor


def _integer_power(x: Scalar, y: Scalar) -> Scalar:
    result, square = x.like(1), x
    for bit in range(x.dtype.bits - x.dtype.is_signed):
        result = select((y & (1 << bit)).differs(0), result * square, result)
        square = square * square
    if not x.dtype.is_signed:
        return result
    return select((y >= 0) | x.equals(1) | x.equals(-1), result, 0)
