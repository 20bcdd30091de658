"""The bits of integers."""

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.arithmetic import def_formula_on_bool
from opspec_lowering.ops.record import Operand, primitive
from opspec_lowering.ops.rules import (
    broadcast_type,
)
from opspec_lowering.ops.tensor import Tensor


def _on_bits(*operands: Tensor) -> TensorType:
    require(not operands[0].dtype.is_float, f"needs integers or bool, got {operands[0]}")
    return broadcast_type(*operands)


@primitive()
def bitwise_and(a: Operand, b: Operand) -> TensorType:
    """The bits that are set in both."""
    return _on_bits(a, b)


@primitive()
def bitwise_or(a: Operand, b: Operand) -> TensorType:
    """The bits that are set in either."""
    return _on_bits(a, b)


@primitive()
def bitwise_xor(a: Operand, b: Operand) -> TensorType:
    """The bits that are set in exactly one."""
    return _on_bits(a, b)


def_formula_on_bool(bitwise_and, "logical_and")
def_formula_on_bool(bitwise_or, "logical_or")
def_formula_on_bool(bitwise_xor, "logical_xor")


@primitive()
def invert(x: Tensor) -> TensorType:
    """Every bit flipped; on bool it is not."""
    return _on_bits(x)


@primitive()
def left_shift(x: Operand, count: Operand) -> TensorType:
    """x shifted left. A count that is negative, or the width or more, gives 0."""
    require(x.dtype.is_integer, f"needs integers, got {x}")
    return broadcast_type(x, count)


@primitive()
def right_shift(x: Operand, count: Operand) -> TensorType:
    """x shifted right, keeping its sign. A count that is negative, or the width or more, gives 0,
    or -1 for a negative x."""
    require(x.dtype.is_integer, f"needs integers, got {x}")
    return broadcast_type(x, count)
