"""Activations."""

from typing import Literal

from opspec_lowering.builder import Scalar, Tensor, maximum, minimum, select
from opspec_lowering.ops.formula import Formula, function, native
from opspec_lowering.ops.rules import require_number
from opspec_lowering.registry import op

Mode = Literal[
    "passthrough",
    "logistic",
    "tanh",
    "relu",
    "soft_relu",
    "abs",
    "power",
    "clipped_relu",
    "leaky_relu",
    "elu",
    "clamp",
]


@op
def relu(x: Tensor) -> Tensor:
    """max(x, 0)."""
    require_number(x)
    return native(lambda a: maximum(a, 0), x)


@op
def sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + exp(-x))."""
    return function(_logistic, x)


@op
def activation(
    x: Tensor, mode: Mode, alpha: float = 1.0, beta: float = 1.0, gamma: float = 1.0
) -> Tensor:
    """MIOpen's activations. tanh is beta·tanh(alpha·x); power is (alpha + beta·x)^gamma, or 0
    where the base is not positive; clipped_relu is at most alpha; leaky_relu and elu scale the
    negative side by alpha; clamp is between alpha and beta."""

    def power(a: Scalar) -> Scalar:
        base = alpha + beta * a
        return select(base <= 2.0**-52, 0, base.apply("math.powf", gamma))

    formulas: dict[str, Formula] = {
        "passthrough": lambda a: a,
        "logistic": _logistic,
        "tanh": lambda a: beta * (alpha * a).apply("math.tanh"),
        "relu": lambda a: select(a > 0, a, 0),
        "soft_relu": lambda a: maximum(a, 0) + (-abs(a)).apply("math.exp").apply("math.log1p"),
        "abs": abs,
        "power": power,
        "clipped_relu": lambda a: minimum(maximum(a, 0), alpha),
        "leaky_relu": lambda a: select(a > 0, a, alpha * a),
        "elu": lambda a: select(a > 0, a, alpha * (a.apply("math.exp") - 1)),
        "clamp": lambda a: maximum(minimum(a, beta), alpha),
    }
    return function(formulas[mode], x)


def _logistic(a: Scalar) -> Scalar:
    return 1 / (1 + (-a).apply("math.exp"))
