"""The math library's functions."""

from opspec_lowering.builder import Tensor
from opspec_lowering.ops.formula import function
from opspec_lowering.registry import op, register


def _define(name: str, mlir: str, doc: str) -> None:
    def build(x: Tensor) -> Tensor:
        return function(lambda a: a.apply(f"math.{mlir}"), x)

    build.__doc__ = doc
    register(name, build, "functions")


_define("exp", "exp", "e to the power x.")
_define("log", "log", "The natural logarithm.")
_define("sqrt", "sqrt", "The square root.")
_define("tanh", "tanh", "The hyperbolic tangent.")


@op
def floor(x: Tensor) -> Tensor:
    """Rounds down."""
    return function(lambda a: a.apply("math.floor"), x) if x.dtype.is_float else x
