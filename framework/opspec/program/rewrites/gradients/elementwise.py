"""Gradients of ops on each element. At a kink they take the side that PyTorch takes."""

import inspect
import math
from collections.abc import Callable
from typing import Any

from opspec.program.rewrites.gradients.backward import Gradients, converted, rule, unrounded
from opspec.program.rewrites.registry import BuiltInOps, Term


def _normal_density(ops: BuiltInOps, x: Term) -> Term:
    return ops.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


def _gelu_slope(ops: BuiltInOps, x: Term, z: Term, approximate: str) -> Term:
    if approximate == "none":
        return 0.5 * (1 + ops.erf(x * math.sqrt(0.5))) + x * _normal_density(ops, x)
    gain, cubic = math.sqrt(2 / math.pi), 0.044715 * x * x
    curve = ops.tanh(gain * x * (1 + cubic))
    return 0.5 * (1 + curve + x * (1 - curve * curve) * gain * (1 + 3 * cubic))


def _swish_slope(ops: BuiltInOps, x: Term, z: Term, alpha: float) -> Term:
    scaled = x if alpha == 1 else alpha * x
    gate = ops.sigmoid(scaled)
    return gate * (1 + scaled * (1 - gate))


def _elu_slope(ops: BuiltInOps, x: Term, z: Term, alpha: float) -> Term:
    return ops.where(x > 0, 1, alpha * ops.exp(ops.minimum(x, 0)))


def _digamma(ops: BuiltInOps, x: Term, z: Term) -> Term:
    """Its asymptotic series 10 steps further on, and mirrored for a negative x."""
    with unrounded(ops):
        right = ops.where(x > 0, x, 1 - x)
        far = right + 10
        small = 1 / (far * far)
        series = small * (1 / 12 - small * (1 / 120 - small * (1 / 252 - small * (1 / 240))))
        y = ops.log(far) - 0.5 / far - series - sum(1 / (right + n) for n in range(10))
        mirror = ops.where(x > 0, 0, math.pi / ops.tan(math.pi * ops.where(x > 0, 0.25, x)))
    return y - mirror


# Of x, the result z and the op's attributes.
_SLOPES: dict[str, Callable[..., Term]] = {
    "exp": lambda ops, x, z: z,
    "exp2": lambda ops, x, z: z * math.log(2),
    "expm1": lambda ops, x, z: ops.exp(x),
    "log": lambda ops, x, z: 1 / x,
    "log2": lambda ops, x, z: 1 / (x * math.log(2)),
    "log10": lambda ops, x, z: 1 / (x * math.log(10)),
    "log1p": lambda ops, x, z: 1 / (1 + x),
    "sqrt": lambda ops, x, z: 0.5 / z,
    "rsqrt": lambda ops, x, z: -0.5 * z * z * z,
    "reciprocal": lambda ops, x, z: -(z * z),
    "square": lambda ops, x, z: 2 * x,
    "abs": lambda ops, x, z: ops.sign(x),
    "sin": lambda ops, x, z: ops.cos(x),
    "cos": lambda ops, x, z: -ops.sin(x),
    "tan": lambda ops, x, z: 1 + z * z,
    "arcsin": lambda ops, x, z: ops.rsqrt(1 - x * x),
    "arccos": lambda ops, x, z: -ops.rsqrt(1 - x * x),
    "arctan": lambda ops, x, z: 1 / (1 + x * x),
    "sinh": lambda ops, x, z: ops.cosh(x),
    "cosh": lambda ops, x, z: ops.sinh(x),
    "tanh": lambda ops, x, z: 1 - z * z,
    "arcsinh": lambda ops, x, z: ops.rsqrt(x * x + 1),
    "arccosh": lambda ops, x, z: ops.rsqrt(x * x - 1),
    "arctanh": lambda ops, x, z: 1 / (1 - x * x),
    "erf": lambda ops, x, z: ops.exp(-(x * x)) * (2 / math.sqrt(math.pi)),
    "lgamma": _digamma,
    "sigmoid": lambda ops, x, z: z * (1 - z),
    "softplus": lambda ops, x, z: ops.sigmoid(x),
    "softsign": lambda ops, x, z: 1 / ops.square(1 + ops.abs(x)),
    "hard_swish": lambda ops, x, z: ops.where(x > -3, ops.where(x < 3, x / 3 + 0.5, 1), 0),
    "elu": _elu_slope,
    "selu": lambda ops, x, z, alpha, gamma: gamma * _elu_slope(ops, x, z, alpha),
    "celu": lambda ops, x, z, alpha: ops.exp(ops.minimum(x, 0) / alpha),
    "gelu": _gelu_slope,
    "swish": _swish_slope,
}


def _by_slope(slope: Callable[..., Term]) -> Callable[..., Gradients]:
    def gradient(ops: BuiltInOps, dz: Term, z: Term, x: Term, **attributes: Any) -> Gradients:
        return {"x": dz * slope(ops, x, z, **attributes)}

    gradient.__signature__ = inspect.signature(slope)  # type: ignore[attr-defined]
    return gradient


for _name, _slope in _SLOPES.items():
    rule(_name, wide=True)(_by_slope(_slope))


@rule("floor", "ceil", "round", "trunc", "sign", "hardmax", "floor_divide", "quantize_linear")
def _stepwise(ops: BuiltInOps, dz: Term, z: Term, **arguments: Any) -> Gradients:
    return dict.fromkeys(arguments)


@rule("convert", "barrier", "broadcast")
def _unchanged(ops: BuiltInOps, dz: Term, z: Term) -> Gradients:
    return {"x": dz}


@rule()
def add(ops: BuiltInOps, dz: Term, z: Term) -> Gradients:
    return {"a": dz, "b": dz}


@rule()
def subtract(ops: BuiltInOps, dz: Term, z: Term) -> Gradients:
    return {"a": dz, "b": -dz}


@rule()
def negative(ops: BuiltInOps, dz: Term, z: Term) -> Gradients:
    return {"x": -dz}


@rule(numbers=True)
def multiply(ops: BuiltInOps, dz: Term, z: Term, a: Term, b: Term) -> Gradients:
    return {"a": dz * b, "b": dz * a}


@rule(wide=True, numbers=True)
def divide(ops: BuiltInOps, dz: Term, z: Term, b: Term) -> Gradients:
    return {"a": dz / b, "b": -(dz / b * z)}


@rule(wide=True, numbers=True)
def mod(ops: BuiltInOps, dz: Term, z: Term, a: Term, b: Term) -> Gradients:
    return {"a": dz, "b": -dz * ops.floor(a / b)}


@rule(wide=True, numbers=True)
def fmod(ops: BuiltInOps, dz: Term, z: Term, a: Term, b: Term) -> Gradients:
    return {"a": dz, "b": -dz * ops.trunc(a / b)}


@rule(wide=True, numbers=True)
def pow_(ops: BuiltInOps, dz: Term, z: Term, a: Term, b: Term) -> Gradients:
    if isinstance(b, int | float):
        return {"a": dz * b * (a if b == 2 else ops.pow(a, b - 1)) if b else None}
    if isinstance(a, int | float):
        return {"b": dz * z * (math.log(a) if a > 0 else math.nan) if a else None}
    by_base = ops.where(b == 0, 0, b * ops.pow(a, b - 1))
    return {"a": dz * by_base, "b": dz * ops.where(a == 0, 0, z * ops.log(a))}


@rule(wide=True)
def pown(ops: BuiltInOps, dz: Term, z: Term, x: Term, n: Term) -> Gradients:
    return {"x": ops.where(n == 0, 0, dz * converted(ops, n, x.dtype) * ops.pown(x, n - 1))}


@rule(wide=True)
def arctan2(ops: BuiltInOps, dz: Term, z: Term, y: Term, x: Term) -> Gradients:
    share = dz / (x * x + y * y)
    return {"y": share * x, "x": -share * y}


def _to_the_winner(ops: BuiltInOps, dz: Term, wins: Term, ties: Term) -> Term:
    return ops.where(wins, dz, ops.where(ties, dz * 0.5, 0))


@rule(numbers=True)
def maximum(ops: BuiltInOps, dz: Term, z: Term, a: Term, b: Term) -> Gradients:
    return {
        "a": _to_the_winner(ops, dz, a > b, a == b),
        "b": _to_the_winner(ops, dz, b > a, a == b),
    }


@rule(numbers=True)
def minimum(ops: BuiltInOps, dz: Term, z: Term, a: Term, b: Term) -> Gradients:
    return {
        "a": _to_the_winner(ops, dz, a < b, a == b),
        "b": _to_the_winner(ops, dz, b < a, a == b),
    }


@rule(numbers=True)
def clip(ops: BuiltInOps, dz: Term, z: Term, x: Term, min: Term, max: Term) -> Gradients:
    found = {}
    if max is not None:
        is_above = ops.greater(x if min is None else ops.maximum(x, min), max)
        found["max"], dz = ops.where(is_above, dz, 0), ops.where(is_above, 0, dz)
    if min is not None:
        is_below = ops.less(x, min)
        found["min"], dz = ops.where(is_below, dz, 0), ops.where(is_below, 0, dz)
    return found | {"x": dz}


@rule()
def where(ops: BuiltInOps, dz: Term, z: Term, c: Term) -> Gradients:
    return {"c": None, "a": ops.where(c, dz, 0), "b": ops.where(c, 0, dz)}


@rule()
def relu(ops: BuiltInOps, dz: Term, z: Term, x: Term) -> Gradients:
    return {"x": ops.where(x > 0, dz, 0)}


@rule(wide=True)
def leaky_relu(ops: BuiltInOps, dz: Term, z: Term, x: Term, alpha: float) -> Gradients:
    return {"x": ops.where(x > 0, dz, alpha * dz)}


@rule()
def prelu(ops: BuiltInOps, dz: Term, z: Term, x: Term, slope: Term) -> Gradients:
    return {"x": ops.where(x > 0, dz, slope * dz), "slope": ops.where(x > 0, 0, x * dz)}


@rule(wide=True)
def thresholded_relu(ops: BuiltInOps, dz: Term, z: Term, x: Term, alpha: float) -> Gradients:
    return {"x": ops.where(x > alpha, dz, 0)}


@rule(wide=True)
def shrink(ops: BuiltInOps, dz: Term, z: Term, x: Term, lambd: float, bias: float) -> Gradients:
    return {"x": ops.where(ops.abs(x) > lambd, dz, 0)}


@rule(wide=True)
def hard_sigmoid(
    ops: BuiltInOps, dz: Term, z: Term, x: Term, alpha: float, beta: float
) -> Gradients:
    line = alpha * x + beta
    return {"x": ops.where(ops.logical_and(line > 0, line < 1), alpha * dz, 0)}


@rule(wide=True, forward=True)
def mish(ops: BuiltInOps, x: Term) -> Term:
    return x * ops.tanh(ops.softplus(x))


@rule(wide=True, forward=True)
def activation(
    ops: BuiltInOps, x: Term, mode: str, alpha: float, beta: float, gamma: float
) -> Term:
    def power() -> Term:
        base = alpha + beta * x
        is_live = base > 2.0**-52
        return ops.where(is_live, ops.pow(ops.where(is_live, base, 1), gamma), 0)

    formulas: dict[str, Callable[[], Term]] = {
        "passthrough": lambda: x,
        "logistic": lambda: ops.sigmoid(x),
        "tanh": lambda: beta * ops.tanh(alpha * x),
        "relu": lambda: ops.relu(x),
        "soft_relu": lambda: ops.softplus(x),
        "abs": lambda: ops.abs(x),
        "power": power,
        "clipped_relu": lambda: ops.clip(ops.relu(x), None, alpha),
        "leaky_relu": lambda: ops.leaky_relu(x, alpha),
        "elu": lambda: ops.elu(x, alpha),
        "clamp": lambda: ops.clip(ops.clip(x, None, beta), alpha),
    }
    return formulas[mode]()
