"""Activations."""

from collections.abc import Callable

import numpy as np

from opspec.reference.bounded import Bounded, constant, narrowed, unsure, widened
from opspec.reference.ops.arithmetic import (
    abs_,
    add,
    maximum,
    minimum,
    multiply,
    power_budget,
    subtract,
)
from opspec.reference.ops.functions import exp, exp_budget, tanh
from opspec.reference.ops.logic import greater, where
from opspec.reference.propagation import approximated, mapped
from opspec.reference.registry import reference


@reference
def relu(x: Bounded) -> Bounded:
    return maximum(x, constant(0, x.dtype))


@reference
def sigmoid(x: Bounded) -> Bounded:
    y = mapped(lambda a: 1 / (1 + np.exp(-a)), x)
    return approximated(y, 0.5 + exp_budget(np.minimum(x.value, 0)))


@reference
def activation(x: Bounded, mode: str, alpha: float, beta: float, gamma: float) -> Bounded:
    wide = widened(x)
    a, b, zero, one = (constant(n, wide.dtype) for n in (alpha, beta, 0, 1))
    low, high = constant(alpha, x.dtype), constant(beta, x.dtype)
    formulas: dict[str, Callable[[], Bounded]] = {
        "passthrough": lambda: x,
        "logistic": lambda: sigmoid(x),
        "tanh": lambda: multiply(b, tanh(multiply(a, wide))),
        "relu": lambda: mapped(lambda v: np.where(v > 0, v, 0), x),
        "soft_relu": lambda: approximated(mapped(lambda v: np.logaddexp(v, 0), x), 2, absolute=1),
        "abs": lambda: abs_(x),
        "power": lambda: _power(add(a, multiply(b, wide)), constant(gamma, wide.dtype)),
        "clipped_relu": lambda: minimum(relu(x), low),
        "leaky_relu": lambda: where(greater(wide, zero), wide, multiply(a, wide)),
        "elu": lambda: where(greater(wide, zero), wide, multiply(a, subtract(exp(wide), one))),
        "clamp": lambda: maximum(minimum(x, high), low),
    }
    return narrowed(formulas[mode](), x.dtype)


def _power(base: Bounded, exponent: Bounded) -> Bounded:
    y = mapped(lambda v, g: np.where(v <= 2.0**-52, 0, np.abs(v) ** g), base, exponent)
    pole = (exponent.value < 0) & (np.abs(base.value) <= base.radius) & (base.radius > 0)
    return approximated(unsure(y, pole), power_budget(base.value, exponent.value))
