"""Arithmetic on each element."""

import operator

from opspec_lowering.graph.dtypes import BOOL
from opspec_lowering.graph.errors import require
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Scalar, Tensor, maximum, minimum, select
from opspec_lowering.linalg.ops.formula import function, native, widened
from opspec_lowering.linalg.ops.rules import require_float, require_number
from opspec_lowering.linalg.registry import Operand, op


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
def reciprocal(x: Tensor) -> Tensor:
    """1 / x."""
    return function(lambda a: 1 / a, x)


@op
def floor_divide(a: Operand, b: Operand) -> Tensor:
    """floor(a / b). Integers give 0 where b is 0."""
    require_number(a)

    def formula(x: Scalar, y: Scalar) -> Scalar:
        if x.dtype.is_float:
            return (x / y).apply("math.floor")
        return _quotient(x, y, floored=x.dtype.is_signed)

    return widened(formula, a, b)


@op
def fmod(a: Operand, b: Operand) -> Tensor:
    """The remainder with the sign of a, as in C. Integers give 0 where b is 0."""
    require_number(a)
    return widened(_rest, a, b)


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
def pown(x: Tensor, n: Tensor) -> Tensor:
    """A float x to the integer power n, in x's dtype. n is not converted, so its parity gives a
    negative x's power its sign."""
    require_float(x)
    require(n.dtype.is_integer, f"n must be an integer tensor, got {n}; use pow")

    def body(element: Scalar, count: Scalar) -> Scalar:
        base = element.to(x.dtype.working)
        size = abs(base).apply("math.powf", count.to(base.dtype))
        signed = select((count & 1).differs(0), size.apply("math.copysign", base), size)
        return select(count.equals(0), 1, signed).to(x.dtype)

    return builder.elementwise(body, x, n)


@op
def square(x: Tensor) -> Tensor:
    """x · x. Integers wrap."""
    require_number(x)
    return native(lambda a: a * a, x)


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
def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1; NaN stays."""
    require_number(x)

    def formula(a: Scalar) -> Scalar:
        return select(a > 0, 1, select(a < 0, -1, a) if a.dtype.is_signed else a)

    return native(formula, x)


@op
def clip(x: Operand, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """minimum(maximum(x, min), max), so max wins where the two cross. Either may be left out."""
    require_number(x)
    raised = x if min is None else native(maximum, x, min)
    return raised if max is None else native(minimum, raised, max)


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


def _quotient(x: Scalar, y: Scalar, floored: bool = False) -> Scalar:
    divisor = _safe_divisor(y)
    whole = x.apply("arith.floordivsi", divisor) if floored else x / divisor
    quotient = select(y.equals(0), 0, whole)
    return select(y.equals(-1), -x, quotient) if x.dtype.is_signed else quotient


def _rest(x: Scalar, y: Scalar) -> Scalar:
    return x.remainder(y if x.dtype.is_float else _safe_divisor(y))


def _integer_power(x: Scalar, y: Scalar) -> Scalar:
    result, square = x.like(1), x
    for bit in range(x.dtype.bits - x.dtype.is_signed):
        result = select((y & (1 << bit)).differs(0), result * square, result)
        square = square * square
    if not x.dtype.is_signed:
        return result
    return select((y >= 0) | x.equals(1) | x.equals(-1), result, 0)
