"""The math library's functions."""

from opspec_lowering.linalg.builder import Tensor
from opspec_lowering.linalg.ops.formula import function
from opspec_lowering.linalg.registry import Operand, op, register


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
_define("floor", "floor", "Rounds down.", keeps_integers=True)
_define("ceil", "ceil", "Rounds up.", keeps_integers=True)
_define("round", "roundeven", "Rounds to the nearest whole number, ties to even.", True)
_define("trunc", "trunc", "Rounds toward zero.", keeps_integers=True)
