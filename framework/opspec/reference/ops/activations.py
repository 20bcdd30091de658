"""Activations. Those that turn back, such as gelu, are products of monotone parts."""

import math
from collections.abc import Callable

import numpy as np

from opspec.reference.bounded import Bounded, constant, narrowed, unsure, widened
from opspec.reference.ops.arithmetic import (
    abs_,
    add,
    clip,
    divide,
    maximum,
    minimum,
    multiply,
    power_budget,
    square,
    subtract,
)
from opspec.reference.ops.conversion import convert
from opspec.reference.ops.functions import FAST, erf, exp, exp_budget, tanh
from opspec.reference.ops.logic import greater, less, where
from opspec.reference.propagation import approximated, hurried, mapped, with_f16_exp_error
from opspec.reference.registry import reference
from opspec_lowering.graph.dtypes import F32


@reference
def relu(x: Bounded) -> Bounded:
    return maximum(x, constant(0, x.dtype))


@reference
def leaky_relu(x: Bounded, alpha: float) -> Bounded:
    wide = widened(x)
    return narrowed(_by_sign(wide, _times(alpha, wide)), x.dtype)


@reference
def prelu(x: Bounded, slope: Bounded) -> Bounded:
    return where(less(x, constant(0, x.dtype)), multiply(slope, x), x)


@reference
def thresholded_relu(x: Bounded, alpha: float) -> Bounded:
    return where(greater(widened(x), constant(alpha, x.dtype.working)), x, constant(0, x.dtype))


@reference
def shrink(x: Bounded, lambd: float, bias: float) -> Bounded:
    wide = widened(x) if x.dtype.is_float else convert(x, F32)
    low, high, step, zero = (constant(n, wide.dtype) for n in (-lambd, lambd, bias, 0))
    upper = where(greater(wide, high), subtract(wide, step), zero)
    y = where(less(wide, low), add(wide, step), upper)
    return narrowed(y, x.dtype) if x.dtype.is_float else convert(y, x.dtype)


@reference
def elu(x: Bounded, alpha: float) -> Bounded:
    wide = widened(x)
    return narrowed(_by_sign(wide, _times(alpha, _exp_less_one(wide))), x.dtype)


@reference
def selu(x: Bounded, alpha: float, gamma: float) -> Bounded:
    return narrowed(_times(gamma, elu(widened(x), alpha)), x.dtype)


@reference
def celu(x: Bounded, alpha: float) -> Bounded:
    wide = widened(x)
    curve = _exp_less_one(divide(wide, constant(alpha, wide.dtype)))
    return narrowed(_by_sign(wide, _times(alpha, curve)), x.dtype)


@reference
def gelu(x: Bounded, approximate: str) -> Bounded:
    wide = widened(x)
    if approximate == "tanh":
        cubic = multiply(wide, _plus(1, _times(0.044715, square(wide))))
        curve = tanh(_times(math.sqrt(2 / math.pi), cubic))
    else:
        curve = with_gelu_erf_error(erf(_times(math.sqrt(0.5), wide)))
    return narrowed(multiply(_times(0.5, wide), _plus(1, curve)), x.dtype)


def with_gelu_erf_error(y: Bounded) -> Bounded:
    """For the erf in gelu, kernels use Abramowitz and Stegun's formula, whose error is absolute."""
    return approximated(y, 0, absolute=0.5)


@reference
def sigmoid(x: Bounded) -> Bounded:
    y = hurried(mapped(lambda a: 1 / (1 + np.exp(-a)), x), absolute=FAST / 2)  # through tanh
    y = with_f16_exp_error(y, x.value, y.value * (1 - y.value))
    return approximated(y, 0.5 + exp_budget(np.minimum(x.value, 0)))


@reference
def hard_sigmoid(x: Bounded, alpha: float, beta: float) -> Bounded:
    line = approximated(_plus(beta, _times(alpha, widened(x))), divides=True)  # (x + 3) / 6
    return narrowed(clip(line, constant(0, line.dtype), constant(1, line.dtype)), x.dtype)


@reference
def swish(x: Bounded, alpha: float) -> Bounded:
    wide = widened(x)
    return narrowed(multiply(wide, sigmoid(_times(alpha, wide))), x.dtype)


@reference
def hard_swish(x: Bounded) -> Bounded:
    wide = widened(x)
    y = multiply(wide, hard_sigmoid(wide, 1 / 6, 0.5))
    return narrowed(approximated(y, divides=True), x.dtype)  # the division by 6 may come last


@reference
def softplus(x: Bounded) -> Bounded:
    # An exponential's budget and a logarithm's.
    return approximated(mapped(lambda a: np.logaddexp(a, 0), x), 2, absolute=0.5)


@reference
def softsign(x: Bounded) -> Bounded:
    wide = widened(x)
    return narrowed(divide(wide, _plus(1, abs_(wide))), x.dtype)


@reference
def mish(x: Bounded) -> Bounded:
    wide = widened(x)
    return narrowed(multiply(wide, tanh(softplus(wide))), x.dtype)


@reference
def activation(x: Bounded, mode: str, alpha: float, beta: float, gamma: float) -> Bounded:
    wide = widened(x)
    low, high = constant(alpha, x.dtype), constant(beta, x.dtype)
    formulas: dict[str, Callable[[], Bounded]] = {
        "passthrough": lambda: x,
        "logistic": lambda: sigmoid(x),
        "tanh": lambda: _times(beta, tanh(_times(alpha, wide))),
        "relu": lambda: mapped(lambda v: np.where(v > 0, v, 0), x),
        "soft_relu": lambda: softplus(x),
        "abs": lambda: abs_(x),
        "power": lambda: _power(_plus(alpha, _times(beta, wide)), constant(gamma, wide.dtype)),
        "clipped_relu": lambda: minimum(relu(x), low),
        "leaky_relu": lambda: leaky_relu(x, alpha),
        "elu": lambda: elu(x, alpha),
        "clamp": lambda: maximum(minimum(x, high), low),
    }
    return narrowed(formulas[mode](), x.dtype)


def _times(number: float, x: Bounded) -> Bounded:
    return x if number == 1 else multiply(constant(number, x.dtype), x)


def _plus(number: float, x: Bounded) -> Bounded:
    return add(constant(number, x.dtype), x)


def _exp_less_one(x: Bounded) -> Bounded:
    """As written, or by expm1."""
    return approximated(_plus(-1, exp(x)))


def _by_sign(x: Bounded, otherwise: Bounded) -> Bounded:
    return where(greater(x, constant(0, x.dtype)), x, otherwise)


def _power(base: Bounded, exponent: Bounded) -> Bounded:
    y = mapped(lambda v, g: np.where(v <= 2.0**-52, 0, np.abs(v) ** g), base, exponent)
    pole = (exponent.value < 0) & (np.abs(base.value) <= base.radius) & (base.radius > 0)
    return approximated(unsure(y, pole), power_budget(base.value, exponent.value))
