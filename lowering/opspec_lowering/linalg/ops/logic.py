"""Comparisons, truth values and selection."""

import math
import operator

from opspec_lowering.graph.dtypes import BOOL
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Scalar, Tensor, number, select
from opspec_lowering.linalg.ops.formula import Formula, logical, native
from opspec_lowering.linalg.registry import Operand, op, register


def _comparison(name: str, symbol: str, formula: Formula) -> None:
    def build(a: Operand, b: Operand) -> Tensor:
        return native(formula, a, b, out=BOOL)

    build.__doc__ = f"`a {symbol} b`, as bool."
    register(name, build, "logic")


_comparison("less", "<", operator.lt)
_comparison("less_equal", "<=", operator.le)
_comparison("greater", ">", operator.gt)
_comparison("greater_equal", ">=", operator.ge)
_comparison("equal", "==", Scalar.equals)
_comparison("not_equal", "!=", Scalar.differs)


@op
def logical_not(x: Tensor) -> Tensor:
    """True where x is zero."""
    return logical(operator.invert, x)


@op
def logical_and(a: Tensor, b: Tensor) -> Tensor:
    """True where neither is zero."""
    return logical(operator.and_, a, b)


@op
def logical_or(a: Tensor, b: Tensor) -> Tensor:
    """True where either is not zero."""
    return logical(operator.or_, a, b)


@op
def logical_xor(a: Tensor, b: Tensor) -> Tensor:
    """True where exactly one is zero."""
    return logical(operator.xor, a, b)


@op
def isnan(x: Tensor) -> Tensor:
    """True where x is NaN."""
    return _classified(lambda a: a.differs(a), x, integers=False)


@op
def isinf(x: Tensor) -> Tensor:
    """True where x is infinite, of either sign."""
    return _classified(lambda a: abs(a).equals(math.inf), x, integers=False)


@op
def isfinite(x: Tensor) -> Tensor:
    """True where x is neither NaN nor infinite."""
    return _classified(lambda a: abs(a) < math.inf, x, integers=True)


def _classified(test: Formula, x: Tensor, integers: bool) -> Tensor:
    return native(test if x.dtype.is_float else lambda _: number(integers, BOOL), x, out=BOOL)


@op
def where(c: Tensor, a: Operand, b: Operand) -> Tensor:
    """a where c is not zero, else b."""
    return builder.elementwise(lambda c, a, b: select(c.to(BOOL), a, b), c, a, b, dtype=a.dtype)
