"""The math library's functions."""

import math

from opspec_lowering.linalg.builder import Scalar, Tensor, select
from opspec_lowering.linalg.ops.formula import function
from opspec_lowering.linalg.registry import Operand, op, register

# Lanczos's coefficients for g = 7.
_LANCZOS = (
    *(676.5203681218851, -1259.1392167224028, 771.32342877765313, -176.61502916214059),
    *(12.507343278686905, -0.13857109526572012, 9.9843695780195716e-6, 1.5056327351493116e-7),
)


def _define(name: str, mlir: str, doc: str, keeps_integers: bool = False) -> None:
    def build(x: Tensor) -> Tensor:
        if keeps_integers and not x.dtype.is_float:
            return x
        return function(lambda a: a.apply(f"math.{mlir}"), x)

    build.__doc__ = doc
    register(name, build, "functions")


_define("exp", "exp", "e to the power x.")
_define("exp2", "exp2", "2 to the power x.")
_define("expm1", "expm1", "exp(x) - 1, accurate near 0.")
_define("log", "log", "The natural logarithm.")
_define("log2", "log2", "The logarithm to base 2.")
_define("log10", "log10", "The logarithm to base 10.")
_define("log1p", "log1p", "log(1 + x).")
_define("sqrt", "sqrt", "The square root.")
_define("rsqrt", "rsqrt", "1 / sqrt(x).")
_define("sin", "sin", "The sine of x radians.")
_define("cos", "cos", "The cosine of x radians.")
_define("tan", "tan", "The tangent of x radians.")
_define("arcsin", "asin", "The inverse sine, from -π/2 to π/2.")
_define("arccos", "acos", "The inverse cosine, from 0 to π.")
_define("arctan", "atan", "The inverse tangent, from -π/2 to π/2.")


@op
def arctan2(y: Operand, x: Operand) -> Tensor:
    """The angle of the point (x, y), from -π to π."""
    return function(lambda a, b: a.apply("math.atan2", b), y, x)


_define("sinh", "sinh", "The hyperbolic sine.")
_define("cosh", "cosh", "The hyperbolic cosine.")
_define("tanh", "tanh", "The hyperbolic tangent.")
_define("arcsinh", "asinh", "The inverse hyperbolic sine.")
_define("arccosh", "acosh", "The inverse hyperbolic cosine.")
_define("arctanh", "atanh", "The inverse hyperbolic tangent.")
_define("erf", "erf", "The error function.")


@op
def lgamma(x: Tensor) -> Tensor:
    """log(abs(Γ(x))). MLIR has no op for it, so it is Lanczos's formula, as from StableHLO."""

    def log(a: Scalar) -> Scalar:
        return a.apply("math.log")

    def formula(a: Scalar) -> Scalar:
        # Γ(z + 1) for z from -1/2 on. Further left it is mirrored, and near 0 it is Γ(a + 1) / a.
        mirrored, small = a <= -0.5, a < 0.5
        z = select(small, select(mirrored, -a, a), a - 1)
        series = a.like(0.99999999999980993)
        for n, coefficient in enumerate(_LANCZOS, 1):
            series = series + coefficient / (z + n)
        t = z + 7.5
        y = (z + 0.5 - t / log(t)) * log(t) + log(series) + math.log(math.tau) / 2
        sine = (abs(a - a.apply("math.roundeven")) * math.pi).apply("math.sin")
        left = select(mirrored, math.log(math.pi) - y, y) - log(select(mirrored, sine, abs(a)))
        return select(abs(a).equals(math.inf), math.inf, select(small, left, y))

    return function(formula, x)


_define("floor", "floor", "Rounds down.", keeps_integers=True)
_define("ceil", "ceil", "Rounds up.", keeps_integers=True)
_define("round", "roundeven", "Rounds to the nearest whole number, ties to even.", True)
_define("trunc", "trunc", "Rounds toward zero.", keeps_integers=True)
