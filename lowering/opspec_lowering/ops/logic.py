"""Comparisons, truth values and selection."""

import math

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import (
    BOOL,
    FP8,
)
from opspec_lowering.ops.record import Gradients, Op, Operand, composite, need, primitive
from opspec_lowering.ops.rules import (
    broadcast_type,
    require_broadcasts,
)
from opspec_lowering.ops.tensor import BackwardOps, Ops, Tensor
from opspec_lowering.ops.traits import Trait


def _declare_comparison(name: str, symbol: str) -> Op:
    def rule(a: Operand, b: Operand) -> TensorType:
        return broadcast_type(a, b, dtype=BOOL)

    rule.__doc__ = f"`a {symbol} b`, as bool."
    return primitive(Trait.COMPARISON, name=name)(rule)


_declare_comparison("less", "<")
_declare_comparison("less_equal", "<=")
_declare_comparison("greater", ">")
_declare_comparison("greater_equal", ">=")
_declare_comparison("equal", "==")
_declare_comparison("not_equal", "!=").def_formula(lambda ops, a, b: ~(a == b))


@primitive()
def logical_not(x: Tensor) -> TensorType:
    """True where x is zero."""
    return broadcast_type(x, dtype=BOOL)


@primitive()
def logical_and(a: Tensor, b: Tensor) -> TensorType:
    """True where neither is zero."""
    return broadcast_type(a, b, dtype=BOOL)


@primitive()
def logical_or(a: Tensor, b: Tensor) -> TensorType:
    """True where either is not zero."""
    return broadcast_type(a, b, dtype=BOOL)


@primitive()
def logical_xor(a: Tensor, b: Tensor) -> TensorType:
    """True where exactly one is zero."""
    return broadcast_type(a, b, dtype=BOOL)


@primitive()
def isnan(x: Tensor) -> TensorType:
    """True where x is NaN."""
    return broadcast_type(x, dtype=BOOL)


@primitive()
def isinf(x: Tensor) -> TensorType:
    """True where x is infinite, of either sign."""
    return broadcast_type(x, dtype=BOOL)


@isnan.def_formula
@isinf.def_formula
def _on_integers_formula(ops: Ops, result: TensorType, x: Tensor) -> Tensor:
    need(not x.dtype.is_float, f"this test of {x.dtype}")
    return ops.full(result, False)


@composite()
def isfinite(ops: Ops, x: Tensor) -> Tensor:
    """True where x is neither NaN nor infinite."""
    if not x.dtype.is_float:
        return ops.full(TensorType(BOOL, x.shape), True)
    return abs(x.wide() if x.dtype in FP8 else x) < math.inf


@primitive(Trait.SELECTION, Trait.CANCELLING)
def where(c: Tensor, a: Operand, b: Operand) -> TensorType:
    """a where c is not zero, else b."""
    return broadcast_type(c, a, b, dtype=a.dtype)


@where.def_formula
def _where_formula(ops: Ops, c: Tensor, a: Tensor, b: Tensor) -> Tensor:
    need(a.dtype == BOOL, f"where of {a.dtype}")
    chosen = c.to(BOOL)
    return (chosen & a) | (~chosen & b)


@where.def_gradient()
def _where_gradient(ops: BackwardOps, dz: Tensor, z: Tensor, c: Tensor) -> Gradients:
    return {"c": None, "a": ops.where(c, dz, 0), "b": ops.where(c, 0, dz)}


@composite(Trait.SELECTION)
def undefined_where(ops: Ops, c: Tensor, x: Tensor, reason: str = "it is undefined") -> Tensor:
    """x, but any result is right where c is not zero, so those elements are not checked.

    c broadcasts to x. A report quotes the `reason`. A compiler gets x alone.
    """
    require_broadcasts("c", c, x.shape)
    return x
