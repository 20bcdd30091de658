"""Arithmetic on each element."""

import math
from typing import Any

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import (
    BOOL,
    I64,
)
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.record import Gradients, Op, Operand, composite, need, primitive
from opspec_lowering.ops.rules import (
    broadcast_type,
    compute_wide,
    require_float,
    require_number,
)
from opspec_lowering.ops.tensor import BackwardOps, Ops, Tensor
from opspec_lowering.ops.traits import Trait


def _on_numbers(a: Tensor, b: Tensor) -> TensorType:
    require_number(a)
    return broadcast_type(a, b)


def def_formula_on_bool(op: Op, logical: str) -> None:
    """For the targets whose arithmetic does not take bool."""

    @op.def_formula
    def formula(ops: Ops, a: Tensor, b: Tensor) -> Any:
        need(a.dtype == BOOL, f"{op.name} of {a.dtype}")
        return ops.call(logical, a, b)


@primitive(Trait.CANCELLING)
def add(a: Operand, b: Operand) -> TensorType:
    """`a + b`. Integers wrap; on bool it is or."""
    return broadcast_type(a, b)


def_formula_on_bool(add, "logical_or")
add.def_gradient()(lambda ops, dz, z: {"a": dz, "b": dz})


@primitive(Trait.CANCELLING)
def subtract(a: Operand, b: Operand) -> TensorType:
    """`a - b`. Integers wrap."""
    return _on_numbers(a, b)


subtract.def_gradient()(lambda ops, dz, z: {"a": dz, "b": -dz})


@primitive(Trait.CANCELLING)
def multiply(a: Operand, b: Operand) -> TensorType:
    """`a * b`. Integers wrap; on bool it is and."""
    return broadcast_type(a, b)


def_formula_on_bool(multiply, "logical_and")
multiply.def_gradient(numbers=True)(lambda ops, dz, z, a, b: {"a": dz * b, "b": dz * a})


@primitive(Trait.DIVISION, Trait.CANCELLING, Trait.PARTIAL)
def divide(a: Operand, b: Operand) -> TensorType:
    """`a / b`. Integers truncate, and give 0 where b is 0."""
    return _on_numbers(a, b)


@divide.def_gradient(wide=True, numbers=True)
def _divide_gradient(ops: BackwardOps, dz: Tensor, z: Tensor, b: Tensor) -> Gradients:
    return {"a": dz / b, "b": -(dz / b * z)}


@composite(Trait.PARTIAL)
def reciprocal(ops: Ops, x: Tensor) -> Tensor:
    """1 / x."""
    return compute_wide(x, lambda a: 1 / a)


reciprocal.def_derivative(lambda ops, x, z: -(z * z))


@primitive(Trait.DIVISION, Trait.JUMPING, Trait.PARTIAL)
def floor_divide(a: Operand, b: Operand) -> TensorType:
    """floor(a / b). Integers give 0 where b is 0."""
    return _on_numbers(a, b)


floor_divide.def_zero_gradient()


@floor_divide.def_formula
def _floor_divide_formula(ops: Ops, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.is_float:
        return ops.floor(a.wide() / b.wide()).to(a.dtype)
    whole = a / b
    if not a.dtype.is_signed:
        return whole
    rounded_up = ops.not_equal(whole * b, a) & ((a < 0) ^ (b < 0)) & ops.not_equal(b, 0)
    return whole - rounded_up.to(a.dtype)


@primitive(Trait.DIVISION, Trait.JUMPING, Trait.PARTIAL)
def fmod(a: Operand, b: Operand) -> TensorType:
    """The remainder with the sign of a, as in C. Integers give 0 where b is 0."""
    return _on_numbers(a, b)


@fmod.def_gradient(wide=True, numbers=True)
def _fmod_gradient(ops: BackwardOps, dz: Tensor, z: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return {"a": dz, "b": -dz * ops.trunc(a / b)}


@primitive(Trait.DIVISION, Trait.JUMPING, Trait.PARTIAL)
def mod(a: Operand, b: Operand) -> TensorType:
    """`a % b`, with the sign of b. Integers give 0 where b is 0."""
    return _on_numbers(a, b)


@mod.def_formula
def _mod_formula(ops: Ops, a: Tensor, b: Tensor) -> Tensor:
    rest = ops.fmod(a, b)
    return ops.where(ops.not_equal(rest, 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


@mod.def_gradient(wide=True, numbers=True)
def _mod_gradient(ops: BackwardOps, dz: Tensor, z: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return {"a": dz, "b": -dz * ops.floor(a / b)}


@primitive(Trait.PARTIAL)
def pow_(a: Operand, b: Operand) -> TensorType:
    """`a ** b`. An integer's negative power truncates, so it is 0 unless a is 1 or -1."""
    return _on_numbers(a, b)


@pow_.def_formula
def _pow_formula(ops: Ops, result: TensorType, a: Tensor, b: Tensor) -> Tensor:
    """Of integers, by squaring."""
    need(a.dtype.is_integer, f"pow of {a.dtype}")
    most = b.dtype.highest
    if b.known is not None and b.is_within(0, most):
        most = int(b.known.max(initial=0))
    y, square = ops.full(result, 1), a
    for bit in range(int(most).bit_length()):
        y = ops.where(ops.not_equal(b & (1 << bit), 0), y * square, y)
        square = square * square
    if most < b.dtype.highest or not a.dtype.is_signed:
        return y
    return ops.where((b >= 0) | ops.equal(a, 1) | ops.equal(a, -1), y, 0)


@pow_.def_gradient(wide=True, numbers=True)
def _pow_gradient(ops: BackwardOps, dz: Tensor, z: Tensor, a: Any, b: Any) -> Gradients:
    if isinstance(b, int | float):
        return {"a": dz * b * (a if b == 2 else ops.pow(a, b - 1)) if b else None}
    if isinstance(a, int | float):
        return {"b": dz * z * (math.log(a) if a > 0 else math.nan) if a else None}
    by_base = ops.where(b == 0, 0, b * ops.pow(a, b - 1))
    return {"a": dz * by_base, "b": dz * ops.where(a == 0, 0, z * ops.log(a))}


@primitive(Trait.PARTIAL)
def pown(x: Tensor, n: Tensor) -> TensorType:
    """A float x to the integer power n, in x's dtype. n is not converted, so its parity gives a
    negative x's power its sign."""
    require_float(x)
    require(n.dtype.is_integer, f"n must be an integer tensor, got {n}; use pow")
    return broadcast_type(x, n)


def has_sign_bit(a: Tensor) -> Tensor:
    """True for negative numbers and for -0."""
    return (a < 0) | (1 / a < 0)


@pown.def_formula
def _pown_formula(ops: Ops, x: Tensor, n: Tensor) -> Tensor:
    a = x.wide()
    if n.dtype.bits <= 16 or n.is_within(-(2**24), 2**24):
        return ops.pow(a, n.to(a.dtype)).to(x.dtype)
    size = ops.pow(ops.abs(a), n.to(a.dtype))
    return ops.where(ops.not_equal(n.to(I64) & 1, 0) & has_sign_bit(a), -size, size).to(x.dtype)


@pown.def_gradient(wide=True)
def _pown_gradient(ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, n: Tensor) -> Gradients:
    return {"x": ops.where(n == 0, 0, dz * n.to(x.dtype) * ops.pown(x, n - 1))}


@composite()
def square(ops: Ops, x: Tensor) -> Tensor:
    """x · x. Integers wrap."""
    require_number(x)
    return x * x


square.def_derivative(lambda ops, x, z: 2 * x)


@primitive(Trait.SELECTION)
def negative(x: Tensor) -> TensorType:
    """`-x`. Integers wrap."""
    require_number(x)
    return x.type


negative.def_gradient()(lambda ops, dz, z: {"x": -dz})


@negative.def_formula
def _negative_formula(ops: Ops, x: Tensor) -> Tensor:
    need(x.dtype.is_integer, f"negative of {x.dtype}")
    return 0 - x


@primitive(Trait.BENT_AT_ZERO, Trait.SELECTION)
def abs_(x: Tensor) -> TensorType:
    """The magnitude. The lowest signed integer stays as it is."""
    return x.type


abs_.def_derivative(lambda ops, x, z: ops.sign(x))


@abs_.def_formula
def _abs_formula(ops: Ops, x: Tensor) -> Tensor:
    need(not x.dtype.is_signed, f"abs of {x.dtype}")
    return x


@primitive(Trait.BENT_AT_ZERO, Trait.SELECTION, Trait.JUMPING)
def sign(x: Tensor) -> TensorType:
    """-1, 0 or 1; NaN stays."""
    require_number(x)
    return x.type


sign.def_zero_gradient()


@composite(Trait.CLAMP)
def clip(ops: Ops, x: Operand, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """minimum(maximum(x, min), max), so max wins where the two cross. Either may be left out."""
    require_number(x)
    raised = x if min is None else ops.maximum(x, min)
    return raised if max is None else ops.minimum(raised, max)


@clip.def_gradient(numbers=True)
def _clip_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, min: Any, max: Any
) -> Gradients:
    found = {}
    if max is not None:
        is_above = ops.greater(x if min is None else ops.maximum(x, min), max)
        found["max"], dz = ops.where(is_above, dz, 0), ops.where(is_above, 0, dz)
    if min is not None:
        is_below = ops.less(x, min)
        found["min"], dz = ops.where(is_below, dz, 0), ops.where(is_below, 0, dz)
    return found | {"x": dz}


@primitive(Trait.CLAMP)
def maximum_(a: Operand, b: Operand) -> TensorType:
    """The larger of the two; NaN if either is."""
    return broadcast_type(a, b)


def_formula_on_bool(maximum_, "logical_or")


@maximum_.def_gradient(numbers=True)
def _maximum_gradient(ops: BackwardOps, dz: Tensor, z: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return {
        "a": _give_to_winner(ops, dz, a > b, a == b),
        "b": _give_to_winner(ops, dz, b > a, a == b),
    }


@primitive(Trait.CLAMP)
def minimum_(a: Operand, b: Operand) -> TensorType:
    """The smaller of the two; NaN if either is."""
    return broadcast_type(a, b)


def_formula_on_bool(minimum_, "logical_and")


@minimum_.def_gradient(numbers=True)
def _minimum_gradient(ops: BackwardOps, dz: Tensor, z: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return {
        "a": _give_to_winner(ops, dz, a < b, a == b),
        "b": _give_to_winner(ops, dz, b < a, a == b),
    }


def _give_to_winner(ops: BackwardOps, dz: Tensor, wins: Tensor, ties: Tensor) -> Tensor:
    return ops.where(wins, dz, ops.where(ties, dz * 0.5, 0))
