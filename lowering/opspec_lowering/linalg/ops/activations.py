"""Activations."""

import math
from typing import Literal

from opspec_lowering.graph.dtypes import F32
from opspec_lowering.graph.errors import require
from opspec_lowering.linalg.builder import Scalar, Tensor, maximum, minimum, select
from opspec_lowering.linalg.ops.formula import Formula, computed, function, native
from opspec_lowering.linalg.ops.rules import require_number
from opspec_lowering.linalg.registry import Operand, op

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
def leaky_relu(x: Tensor, alpha: float = 0.01) -> Tensor:
    """x where it is positive, else alpha·x."""
    return function(lambda a: _leaky(a, alpha), x)


@op
def prelu(x: Operand, slope: Operand) -> Tensor:
    """slope·x where x is negative, else x."""
    require_number(x)
    return native(lambda a, s: select(a < 0, s * a, a), x, slope)


@op
def thresholded_relu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """x where it is above alpha, else 0."""
    return function(lambda a: select(a > alpha, a, 0), x)


@op
def shrink(x: Tensor, lambd: float = 0.5, bias: float = 0.0) -> Tensor:
    """x + bias below -lambd, x - bias above lambd, else 0. Integers go through f32."""
    require_number(x)

    def formula(a: Scalar) -> Scalar:
        return select(a < -lambd, a + bias, select(a > lambd, a - bias, 0))

    return computed(formula, (x,), x.dtype.working if x.dtype.is_float else F32, x.dtype)


@op
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """x where it is positive, else alpha·(exp(x) - 1)."""
    return function(lambda a: _elu(a, alpha), x)


@op
def selu(x: Tensor, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    """gamma·elu(x, alpha)."""
    return function(lambda a: gamma * _elu(a, alpha), x)


@op
def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """x where it is positive, else alpha·(exp(x / alpha) - 1)."""
    require(alpha != 0, "alpha must not be 0")
    return function(lambda a: select(a > 0, a, alpha * ((a / alpha).apply("math.exp") - 1)), x)


@op
def gelu(x: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """x/2 · (1 + erf(x / √2)). `tanh` puts tanh(√(2/π)·(x + 0.044715·x³)) in place of the erf."""

    def formula(a: Scalar) -> Scalar:
        if approximate == "tanh":
            curve = (math.sqrt(2 / math.pi) * (a + 0.044715 * a * a * a)).apply("math.tanh")
        else:
            curve = (a * math.sqrt(0.5)).apply("math.erf")
        return 0.5 * a * (1 + curve)

    return function(formula, x)


@op
def sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + exp(-x))."""
    return function(_logistic, x)


@op
def hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    """alpha·x + beta, clipped to between 0 and 1."""
    return function(lambda a: _ramp(a, alpha, beta), x)


@op
def swish(x: Tensor, alpha: float = 1.0) -> Tensor:
    """x·sigmoid(alpha·x), which is also called SiLU."""
    return function(lambda a: a * _logistic(alpha * a), x)


@op
def hard_swish(x: Tensor) -> Tensor:
    """x·hard_sigmoid(x, 1/6, 0.5)."""
    return function(lambda a: a * _ramp(a, 1 / 6, 0.5), x)


@op
def softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x)), which does not overflow."""
    return function(_softplus, x)


@op
def softsign(x: Tensor) -> Tensor:
    """x / (1 + abs(x))."""
    return function(lambda a: a / (1 + abs(a)), x)


@op
def mish(x: Tensor) -> Tensor:
    """x·tanh(softplus(x))."""
    return function(lambda a: a * _softplus(a).apply("math.tanh"), x)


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
        "soft_relu": _softplus,
        "abs": abs,
        "power": power,
        "clipped_relu": lambda a: minimum(maximum(a, 0), alpha),
        "leaky_relu": lambda a: _leaky(a, alpha),
        "elu": lambda a: _elu(a, alpha),
        "clamp": lambda a: maximum(minimum(a, beta), alpha),
    }
    return function(formulas[mode], x)


def _leaky(a: Scalar, alpha: float) -> Scalar:
    return select(a > 0, a, alpha * a)


def _elu(a: Scalar, alpha: float) -> Scalar:
    return select(a > 0, a, alpha * (a.apply("math.exp") - 1))


def _ramp(a: Scalar, alpha: float, beta: float) -> Scalar:
    return minimum(maximum(alpha * a + beta, 0), 1)


def _softplus(a: Scalar) -> Scalar:
    return maximum(a, 0) + (-abs(a)).apply("math.exp").apply("math.log1p")


def _logistic(a: Scalar) -> Scalar:
    return 1 / (1 + (-a).apply("math.exp"))
