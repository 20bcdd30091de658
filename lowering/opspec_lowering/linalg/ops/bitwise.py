"""The bits of integers."""

import operator

from opspec_lowering.graph.errors import require
from opspec_lowering.linalg.builder import Scalar, Tensor, select
from opspec_lowering.linalg.ops.formula import Formula, native
from opspec_lowering.linalg.registry import Operand, op


@op
def bitwise_and(a: Operand, b: Operand) -> Tensor:
    """The bits that are set in both."""
    return _on_bits(operator.and_, a, b)


@op
def bitwise_or(a: Operand, b: Operand) -> Tensor:
    """The bits that are set in either."""
    return _on_bits(operator.or_, a, b)


@op
def bitwise_xor(a: Operand, b: Operand) -> Tensor:
    """The bits that are set in exactly one."""
    return _on_bits(operator.xor, a, b)


@op
def invert(x: Tensor) -> Tensor:
    """Every bit flipped; on bool it is not."""
    return _on_bits(operator.invert, x)


@op
def left_shift(x: Operand, count: Operand) -> Tensor:
    """x shifted left. A count that is negative, or the width or more, gives 0."""
    return _shifted("arith.shli", x, count)


@op
def right_shift(x: Operand, count: Operand) -> Tensor:
    """x shifted right, keeping its sign. A count that is negative, or the width or more, gives 0,
    or -1 for a negative x."""
    return _shifted("arith.shrsi" if x.dtype.is_signed else "arith.shrui", x, count)


def _on_bits(formula: Formula, *operands: Tensor) -> Tensor:
    require(not operands[0].dtype.is_float, f"needs integers or bool, got {operands[0]}")
    return native(formula, *operands)


def _shifted(name: str, x: Tensor, count: Tensor) -> Tensor:
    require(x.dtype.is_integer, f"needs integers, got {x}")
    most = x.dtype.bits - 1

    def formula(a: Scalar, n: Scalar) -> Scalar:
        # A shift by the width or more is poison. Read as unsigned, a negative count is one too.
        safe = n.apply("arith.minui", most)
        shifted = a.apply(name, safe)
        return shifted if name == "arith.shrsi" else select(safe.equals(n), shifted, 0)

    return native(formula, x, count)
