"""Activations. At a kink, a gradient takes the side that PyTorch takes."""

import inspect
import math
from collections.abc import Callable
from typing import Annotated, Literal

from opspec_lowering.graph.attributes import choice
from opspec_lowering.graph.dtypes import (
    F32,
    FP8,
)
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.record import Gradients, Operand, composite
from opspec_lowering.ops.rules import (
    compute_wide,
    require_float,
    require_number,
)
from opspec_lowering.ops.tensor import BackwardOps, Ops, Tensor
from opspec_lowering.ops.traits import Trait


@composite(Trait.BENT_AT_ZERO, Trait.SELECTION, Trait.JUMPING)
def relu(ops: Ops, x: Tensor) -> Tensor:
    """max(x, 0)."""
    require_number(x)
    return ops.maximum(x, 0)


@relu.def_gradient()
def _relu_gradient(ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor) -> Gradients:
    return {"x": ops.where(x > 0, dz, 0)}


@composite(Trait.BENT_AT_ZERO)
def leaky_relu(ops: Ops, x: Tensor, alpha: float = 0.01) -> Tensor:
    """x where it is positive, else alpha·x."""
    return compute_wide(x, lambda a: ops.where(a > 0, a, alpha * a))


@leaky_relu.def_gradient(wide=True)
def _leaky_relu_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, alpha: float
) -> Gradients:
    return {"x": ops.where(x > 0, dz, alpha * dz)}


@composite(Trait.BENT_AT_ZERO)
def prelu(ops: Ops, x: Operand, slope: Operand) -> Tensor:
    """slope·x where x is negative, else x."""
    require_number(x)
    a, gain = (x.wide(), slope.wide()) if x.dtype in FP8 else (x, slope)
    return ops.where(a < 0, gain * a, a).to(x.dtype)


@prelu.def_gradient()
def _prelu_gradient(ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, slope: Tensor) -> Gradients:
    return {"x": ops.where(x > 0, dz, slope * dz), "slope": ops.where(x > 0, 0, x * dz)}


@composite(Trait.JUMPING)
def thresholded_relu(ops: Ops, x: Tensor, alpha: float = 1.0) -> Tensor:
    """x where it is above alpha, else 0."""
    return compute_wide(x, lambda a: ops.where(a > alpha, a, 0))


@thresholded_relu.def_gradient(wide=True)
def _thresholded_relu_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, alpha: float
) -> Gradients:
    return {"x": ops.where(x > alpha, dz, 0)}


@composite(Trait.JUMPING)
def shrink(ops: Ops, x: Tensor, lambd: float = 0.5, bias: float = 0.0) -> Tensor:
    """x + bias below -lambd, x - bias above lambd, else 0. Integers go through f32."""
    require_number(x)
    a = x.wide() if x.dtype.is_float else x.to(F32)
    return ops.where(a < -lambd, a + bias, ops.where(a > lambd, a - bias, 0)).to(x.dtype)


@shrink.def_gradient(wide=True)
def _shrink_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, lambd: float, bias: float
) -> Gradients:
    return {"x": ops.where(ops.abs(x) > lambd, dz, 0)}


@composite(Trait.SATURATING)
def elu(ops: Ops, x: Tensor, alpha: float = 1.0) -> Tensor:
    """x where it is positive, else alpha·(exp(x) - 1)."""
    return compute_wide(x, lambda a: ops.where(a > 0, a, alpha * (ops.exp(a) - 1)))


@elu.def_derivative
def _elu_derivative(ops: BackwardOps, x: Tensor, z: Tensor, alpha: float) -> Tensor:
    return ops.where(x > 0, 1, alpha * ops.exp(ops.minimum(x, 0)))


@composite(Trait.SATURATING)
def selu(
    ops: Ops, x: Tensor, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805
) -> Tensor:
    """gamma·elu(x, alpha)."""
    return compute_wide(x, lambda a: gamma * ops.elu(a, alpha))


selu.def_derivative(lambda ops, x, z, alpha, gamma: gamma * _elu_derivative(ops, x, z, alpha))


@composite(Trait.SATURATING)
def celu(ops: Ops, x: Tensor, alpha: float = 1.0) -> Tensor:
    """x where it is positive, else alpha·(exp(x / alpha) - 1)."""
    require(alpha != 0, "alpha must not be 0")
    return compute_wide(x, lambda a: ops.where(a > 0, a, alpha * (ops.exp(a / alpha) - 1)))


celu.def_derivative(lambda ops, x, z, alpha: ops.exp(ops.minimum(x, 0) / alpha))


@composite(Trait.SATURATING)
def gelu(ops: Ops, x: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """x/2 · (1 + erf(x / √2)). `tanh` puts tanh(√(2/π)·(x + 0.044715·x³)) in place of the erf."""
    require_float(x)
    a = x.wide()
    if approximate == "tanh":
        curve = ops.tanh(math.sqrt(2 / math.pi) * (a + 0.044715 * a * a * a))
    else:
        curve = ops.erf(a * math.sqrt(0.5))
    return (0.5 * a * (1 + curve)).to(x.dtype)


@gelu.def_derivative
def _gelu_derivative(ops: BackwardOps, x: Tensor, z: Tensor, approximate: str) -> Tensor:
    if approximate == "none":
        share = 0.5 * (1 + ops.erf(x * math.sqrt(0.5)))
        return share + x * (ops.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi)))
    gain, cubic = math.sqrt(2 / math.pi), 0.044715 * x * x
    curve = ops.tanh(gain * x * (1 + cubic))
    return 0.5 * (1 + curve + x * (1 - curve * curve) * gain * (1 + 3 * cubic))


@composite(Trait.SATURATING)
def sigmoid(ops: Ops, x: Tensor) -> Tensor:
    """1 / (1 + exp(-x))."""
    return compute_wide(x, lambda a: 1 / (1 + ops.exp(-a)))


sigmoid.def_derivative(lambda ops, x, z: z * (1 - z))


@composite(Trait.SATURATING, Trait.JUMPING)
def hard_sigmoid(ops: Ops, x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    """alpha·x + beta, clipped to between 0 and 1."""
    return compute_wide(x, lambda a: ops.clip(alpha * a + beta, 0, 1))


@hard_sigmoid.def_gradient(wide=True)
def _hard_sigmoid_gradient(
    ops: BackwardOps, dz: Tensor, z: Tensor, x: Tensor, alpha: float, beta: float
) -> Gradients:
    line = alpha * x + beta
    return {"x": ops.where(ops.logical_and(line > 0, line < 1), alpha * dz, 0)}


@composite(Trait.SATURATING)
def swish(ops: Ops, x: Tensor, alpha: float = 1.0) -> Tensor:
    """x·sigmoid(alpha·x), which is also called SiLU."""
    return compute_wide(x, lambda a: a * ops.sigmoid(a if alpha == 1 else alpha * a))


@swish.def_derivative
def _swish_derivative(ops: BackwardOps, x: Tensor, z: Tensor, alpha: float) -> Tensor:
    scaled = x if alpha == 1 else alpha * x
    gate = ops.sigmoid(scaled)
    return gate * (1 + scaled * (1 - gate))


@composite(Trait.SATURATING)
def hard_swish(ops: Ops, x: Tensor) -> Tensor:
    """x·hard_sigmoid(x, 1/6, 0.5)."""
    return compute_wide(x, lambda a: a * ops.hard_sigmoid(a, 1 / 6, 0.5))


hard_swish.def_derivative(lambda ops, x, z: ops.where(x > -3, ops.where(x < 3, x / 3 + 0.5, 1), 0))


@composite(Trait.SATURATING)
def softplus(ops: Ops, x: Tensor) -> Tensor:
    """log(1 + exp(x)), which does not overflow."""
    return compute_wide(x, lambda a: ops.maximum(a, 0) + ops.log1p(ops.exp(-abs(a))))


softplus.def_derivative(lambda ops, x, z: ops.sigmoid(x))


@composite(Trait.SATURATING)
def softsign(ops: Ops, x: Tensor) -> Tensor:
    """x / (1 + abs(x))."""
    return compute_wide(x, lambda a: a / (1 + abs(a)))


softsign.def_derivative(lambda ops, x, z: 1 / ops.square(1 + abs(x)))


@composite(Trait.SATURATING)
def mish(ops: Ops, x: Tensor) -> Tensor:
    """x·tanh(softplus(x))."""
    return compute_wide(x, lambda a: a * ops.tanh(ops.softplus(a)))


def _raise_to_power(x: Tensor, alpha: float, beta: float, gamma: float) -> Tensor:
    base = alpha + beta * x.wide()
    is_dead = base <= 2.0**-52
    # A dead element's power must stay finite, or its gradient would be 0 · NaN.
    return x.ops.where(is_dead, 0, x.ops.where(is_dead, 1, base) ** gamma).to(x.dtype)


# In the order of MIOpen's ids. Each takes the parameters that it reads.
ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "passthrough": lambda x: x,
    "logistic": lambda x: x.ops.sigmoid(x),
    "tanh": lambda x, alpha, beta: compute_wide(x, lambda a: beta * a.ops.tanh(alpha * a)),
    "relu": lambda x: x.ops.relu(x) if x.has_no_nan() else x.ops.thresholded_relu(x, 0),
    "soft_relu": lambda x: x.ops.softplus(x),
    "abs": lambda x: x.ops.abs(x),
    "power": _raise_to_power,
    "clipped_relu": lambda x, alpha: compute_wide(x, lambda a: a.ops.clip(a, 0, alpha)),
    "leaky_relu": lambda x, alpha: x.ops.leaky_relu(x, alpha),
    "elu": lambda x, alpha: x.ops.elu(x, alpha),
    "clamp": lambda x, alpha, beta: compute_wide(
        x, lambda a: a.ops.clip(a, alpha, max(alpha, beta))
    ),
}
Mode = Annotated[str, choice(*ACTIVATIONS)]


def list_activation_parameters(mode: str) -> list[str]:
    return list(inspect.signature(ACTIVATIONS[mode]).parameters)[1:]


@composite(Trait.SATURATING, Trait.JUMPING)
def activation(
    ops: Ops, x: Tensor, mode: Mode, alpha: float = 1.0, beta: float = 1.0, gamma: float = 1.0
) -> Tensor:
    """MIOpen's activations. tanh is beta·tanh(alpha·x); power is (alpha + beta·x)^gamma, or 0
    where the base is not positive; clipped_relu is at most alpha; leaky_relu and elu scale the
    negative side by alpha; clamp is between alpha and beta."""
    require_float(x)
    given = {"alpha": alpha, "beta": beta, "gamma": gamma}
    return ACTIVATIONS[mode](x, *(given[name] for name in list_activation_parameters(mode)))
