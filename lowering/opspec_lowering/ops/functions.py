"""The math library's functions."""

import math
from collections.abc import Callable
from functools import partial

from opspec_lowering.graph import TensorType
from opspec_lowering.ops.arithmetic import has_sign_bit
from opspec_lowering.ops.record import Gradients, Op, Operand, primitive
from opspec_lowering.ops.rules import (
    broadcast_type,
    compute_wide,
    require_float,
)
from opspec_lowering.ops.tensor import BackwardOps, Ops, Tensor
from opspec_lowering.ops.traits import Trait


def _declare(name: str, doc: str, derivative: Callable[..., Tensor], *traits: Trait) -> Op:
    def rule(x: Tensor) -> TensorType:
        require_float(x)
        return x.type

    rule.__doc__ = doc
    op = primitive(*traits, name=name)(rule)
    op.def_derivative(derivative)
    return op


def _def_wide_formula(op: Op, formula: Callable[[Ops, Tensor], Tensor]) -> None:
    op.def_formula(lambda ops, x: compute_wide(x, partial(formula, ops)))


def _log1p_formula(ops: Ops, a: Tensor) -> Tensor:
    """Kahan's: the quotient undoes the rounding of the sum."""
    whole = 1 + a
    added = whole - 1
    is_exact = ops.equal(added, a)
    y = ops.log(whole)
    return ops.where(is_exact, y, ops.where(ops.equal(added, 0), a, y * (a / added)))


def _digamma(ops: BackwardOps, x: Tensor, z: Tensor) -> Tensor:
    """Its asymptotic series 10 steps further on, and mirrored for a negative x."""
    with ops.unrounded():
        right = ops.where(x > 0, x, 1 - x)
        far = right + 10
        small = 1 / (far * far)
        series = small * (1 / 12 - small * (1 / 120 - small * (1 / 252 - small * (1 / 240))))
        y = ops.log(far) - 0.5 / far - series - sum(1 / (right + n) for n in range(10))
        mirror = ops.where(x > 0, 0, math.pi / ops.tan(math.pi * ops.where(x > 0, 0.25, x)))
    return y - mirror


_GROWS, _PARTIAL, _FLATTENS = Trait.EXPONENTIAL, Trait.PARTIAL, Trait.SATURATING
_LN2, _LN10 = math.log(2), math.log(10)

_declare("exp", "e to the power x.", lambda ops, x, z: z, _GROWS)
exp2 = _declare("exp2", "2 to the power x.", lambda ops, x, z: z * _LN2, _GROWS)
expm1 = _declare("expm1", "exp(x) - 1, accurate near 0.", lambda ops, x, z: ops.exp(x), _GROWS)
_declare("log", "The natural logarithm.", lambda ops, x, z: 1 / x, _PARTIAL)
log2 = _declare("log2", "The logarithm to base 2.", lambda ops, x, z: 1 / (x * _LN2), _PARTIAL)
log10 = _declare("log10", "The logarithm to base 10.", lambda ops, x, z: 1 / (x * _LN10), _PARTIAL)
log1p = _declare("log1p", "log(1 + x).", lambda ops, x, z: 1 / (1 + x), _PARTIAL)
_declare("sqrt", "The square root.", lambda ops, x, z: 0.5 / z, _PARTIAL)
rsqrt = _declare("rsqrt", "1 / sqrt(x).", lambda ops, x, z: -0.5 * z * z * z, _PARTIAL)

_def_wide_formula(exp2, lambda ops, a: 2**a)
_def_wide_formula(expm1, lambda ops, a: ops.tanh(a * 0.5) * (ops.exp(a) + 1))
_def_wide_formula(log2, lambda ops, a: ops.log(a) / _LN2)
_def_wide_formula(log10, lambda ops, a: ops.log(a) / _LN10)
_def_wide_formula(log1p, _log1p_formula)
_def_wide_formula(rsqrt, lambda ops, a: ops.reciprocal(ops.sqrt(a)))

_declare("sin", "The sine of x radians.", lambda ops, x, z: ops.cos(x), Trait.PERIODIC)
_declare("cos", "The cosine of x radians.", lambda ops, x, z: -ops.sin(x), Trait.PERIODIC)
_declare("tan", "The tangent of x radians.", lambda ops, x, z: 1 + z * z, _PARTIAL, Trait.PERIODIC)
_declare(
    "arcsin",
    "The inverse sine, from -π/2 to π/2.",
    lambda ops, x, z: ops.rsqrt(1 - x * x),
    _PARTIAL,
)
_declare(
    "arccos", "The inverse cosine, from 0 to π.", lambda ops, x, z: -ops.rsqrt(1 - x * x), _PARTIAL
)
_declare("arctan", "The inverse tangent, from -π/2 to π/2.", lambda ops, x, z: 1 / (1 + x * x))


@primitive(Trait.JUMPING)
def arctan2(y: Operand, x: Operand) -> TensorType:
    """The angle of the point (x, y), from -π to π."""
    require_float(y)
    return broadcast_type(y, x)


@arctan2.def_formula
def _arctan2_formula(ops: Ops, y: Tensor, x: Tensor) -> Tensor:
    a, b = y.wide(), x.wide()
    one = ops.literal(1, a.dtype)
    sign = ops.where(has_sign_bit(a), -1, one)
    # 0 / 0 and Inf / Inf have angles too.
    diagonal = sign * ops.where(has_sign_bit(b), -1, one) * ops.abs(ops.sign(a))
    angle = ops.arctan(ops.where(ops.equal(ops.abs(a), ops.abs(b)), diagonal, a / b))
    return ops.where(has_sign_bit(b), angle + sign * math.pi, angle).to(x.dtype)


@arctan2.def_gradient(wide=True)
def _arctan2_gradient(ops: BackwardOps, dz: Tensor, z: Tensor, y: Tensor, x: Tensor) -> Gradients:
    share = dz / (x * x + y * y)
    return {"y": share * x, "x": -share * y}


_declare("sinh", "The hyperbolic sine.", lambda ops, x, z: ops.cosh(x))
_declare("cosh", "The hyperbolic cosine.", lambda ops, x, z: ops.sinh(x))
_declare("tanh", "The hyperbolic tangent.", lambda ops, x, z: 1 - z * z, _FLATTENS)
_declare("arcsinh", "The inverse hyperbolic sine.", lambda ops, x, z: ops.rsqrt(x * x + 1))
_declare(
    "arccosh", "The inverse hyperbolic cosine.", lambda ops, x, z: ops.rsqrt(x * x - 1), _PARTIAL
)
_declare("arctanh", "The inverse hyperbolic tangent.", lambda ops, x, z: 1 / (1 - x * x), _PARTIAL)
_declare(
    "erf",
    "The error function.",
    lambda ops, x, z: ops.exp(-(x * x)) * (2 / math.sqrt(math.pi)),
    _FLATTENS,
)
_declare(
    "lgamma",
    "log(abs(Γ(x))). MLIR has no op for it, so it is Lanczos's formula, as from StableHLO.",
    _digamma,
    _PARTIAL,
)


def _declare_rounding(name: str, doc: str) -> Op:
    def rule(x: Tensor) -> TensorType:
        return x.type

    rule.__doc__ = doc
    op = primitive(Trait.ROUNDING, name=name)(rule)
    op.def_zero_gradient()
    return op


_declare_rounding("floor", "Rounds down.")
_declare_rounding("ceil", "Rounds up.")
_declare_rounding("round", "Rounds to the nearest whole number, ties to even.")
trunc = _declare_rounding("trunc", "Rounds toward zero.")


@trunc.def_formula
def _trunc_formula(ops: Ops, x: Tensor) -> Tensor:
    return ops.where(x < 0, ops.ceil(x), ops.floor(x)) if x.dtype.is_float else x
