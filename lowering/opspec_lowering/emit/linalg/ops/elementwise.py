"""The ops on each element, by their formulas on scalars."""

import math
import operator
from collections.abc import Callable, Sequence

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import (
    Scalar,
    Value,
    maximum,
    minimum,
    number,
    select,
)
from opspec_lowering.emit.linalg.ops.functions import MATH_OPS, compute_lgamma
from opspec_lowering.emit.linalg.walker import entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import BOOL, F32, FP8, DType

Formula = Callable[..., Scalar]


def _compute_in(inner: DType, formula: Formula, operands: Sequence[Value], out: DType) -> Value:
    def body(*elements: Scalar) -> Scalar:
        return formula(*(element.to(inner) for element in elements)).to(out)

    return builder.elementwise(body, *operands, dtype=out)


def _define(name: str, formula: Formula, choose_dtype: Callable[[DType], DType]) -> None:
    """`choose_dtype` gives the dtype that it computes in, from the first operand's."""

    def form(result: TensorType, results: object, **given: Value) -> Value:
        operands = list(given.values())
        return _compute_in(choose_dtype(operands[0].dtype), formula, operands, result.dtype)

    entry(form, name)


def _divide(a: Scalar, b: Scalar) -> Scalar:
    return a / b if a.dtype.is_float else _quotient(a, b)


def _floor_divide(a: Scalar, b: Scalar) -> Scalar:
    if a.dtype.is_float:
        return (a / b).apply("math.floor")
    return _quotient(a, b, floored=a.dtype.is_signed)


def _safe_divisor(y: Scalar) -> Scalar:
    """1 in place of the divisors that trap: 0, and -1 under the lowest integer."""
    return select(y.equals(0) | y.equals(-1) if y.dtype.is_signed else y.equals(0), 1, y)


def _quotient(x: Scalar, y: Scalar, floored: bool = False) -> Scalar:
    divisor = _safe_divisor(y)
    whole = x.apply("arith.floordivsi", divisor) if floored else x / divisor
    quotient = select(y.equals(0), 0, whole)
    return select(y.equals(-1), -x, quotient) if x.dtype.is_signed else quotient


def _remainder(x: Scalar, y: Scalar) -> Scalar:
    return x.remainder(y if x.dtype.is_float else _safe_divisor(y))


def _mod(a: Scalar, b: Scalar) -> Scalar:
    rest = _remainder(a, b)
    if not a.dtype.is_signed:
        return rest
    return select(rest.differs(0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


def _integer_power(x: Scalar, y: Scalar) -> Scalar:
    result, square = x.like(1), x
    for bit in range(x.dtype.bits - x.dtype.is_signed):
        result = select((y & (1 << bit)).differs(0), result * square, result)
        square = square * square
    if not x.dtype.is_signed:
        return result
    return select((y >= 0) | x.equals(1) | x.equals(-1), result, 0)


def _shift(x: Scalar, count: Scalar, name: str) -> Scalar:
    # A shift by the width or more is poison. Read as unsigned, a negative count is one too.
    safe = count.apply("arith.minui", x.dtype.bits - 1)
    shifted = x.apply(name, safe)
    return shifted if name == "arith.shrsi" else select(safe.equals(count), shifted, 0)


# In the operands' own dtype, as front ends send them. fp8 has no arithmetic, so it widens.
_IN_OWN_DTYPE: dict[str, Formula] = {
    "add": lambda a, b: a | b if a.dtype == BOOL else a + b,
    "subtract": operator.sub,
    "multiply": lambda a, b: a & b if a.dtype == BOOL else a * b,
    "negative": operator.neg,
    "abs": abs,
    "sign": lambda a: select(a > 0, 1, select(a < 0, -1, a) if a.dtype.is_signed else a),
    "maximum": maximum,
    "minimum": minimum,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": lambda x, n: _shift(x, n, "arith.shli"),
    "right_shift": lambda x, n: _shift(x, n, "arith.shrsi" if x.dtype.is_signed else "arith.shrui"),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Scalar.equals,
    "not_equal": Scalar.differs,
    "isnan": lambda a: a.differs(a) if a.dtype.is_float else number(False, BOOL),
    "isinf": lambda a: abs(a).equals(math.inf) if a.dtype.is_float else number(False, BOOL),
}
# In f32 at least, and rounded once.
_WIDENED: dict[str, Formula] = {
    "divide": _divide,
    "floor_divide": _floor_divide,
    "fmod": _remainder,
    "mod": _mod,
    "pow": lambda a, b: a.apply("math.powf", b) if a.dtype.is_float else _integer_power(a, b),
    "arctan2": lambda y, x: y.apply("math.atan2", x),
    "lgamma": compute_lgamma,
    **{name: operator.methodcaller("apply", f"math.{own}") for name, own in MATH_OPS.items()},
}
# On truth values: anything but zero is true.
_ON_TRUTHS: dict[str, Formula] = {
    "logical_not": operator.invert,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
}

for _name, _formula in _IN_OWN_DTYPE.items():
    _define(_name, _formula, lambda dtype: F32 if dtype in FP8 else dtype)
for _name, _formula in _WIDENED.items():
    _define(_name, _formula, lambda dtype: dtype.working)
for _name, _formula in _ON_TRUTHS.items():
    _define(_name, _formula, lambda _: BOOL)


def _define_rounding(name: str, own: str) -> None:
    def form(x: Value) -> Value:
        formula = operator.methodcaller("apply", f"math.{own}")
        return _compute_in(x.dtype.working, formula, [x], x.dtype) if x.dtype.is_float else x

    entry(form, name)


_define_rounding("floor", "floor")
_define_rounding("ceil", "ceil")
_define_rounding("round", "roundeven")
_define_rounding("trunc", "trunc")


@entry
def pown(x: Value, n: Value) -> Value:
    def body(element: Scalar, count: Scalar) -> Scalar:
        base = element.to(x.dtype.working)
        size = abs(base).apply("math.powf", count.to(base.dtype))
        signed = select((count & 1).differs(0), size.apply("math.copysign", base), size)
        return select(count.equals(0), 1, signed).to(x.dtype)

    return builder.elementwise(body, x, n)


@entry
def where(c: Value, a: Value, b: Value) -> Value:
    return builder.elementwise(lambda c, a, b: select(c.to(BOOL), a, b), c, a, b, dtype=a.dtype)
