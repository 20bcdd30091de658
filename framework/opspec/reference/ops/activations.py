"""Activations. Those that turn back, such as gelu, are products of monotone parts."""

import math
from collections.abc import Callable

import numpy as np

from opspec.reference.bounded import (
    Bounded,
    abs_or_zero,
    downcast,
    make_constant,
    upcast,
    with_radius,
    with_unknown,
)
from opspec.reference.ops.arithmetic import (
    abs_,
    add,
    clip,
    divide,
    get_power_budget,
    maximum,
    minimum,
    multiply,
    square,
    subtract,
)
from opspec.reference.ops.conversion import convert
from opspec.reference.ops.functions import FAST, erf, exp, get_exp_budget, tanh
from opspec.reference.ops.logic import greater, less, where
from opspec.reference.precision import get_context, get_precision
from opspec.reference.propagation import (
    map_curve,
    map_elements,
    with_f16_exp_error,
    with_fast_math_error,
    with_library_error,
)
from opspec.reference.registry import reference
from opspec_lowering.graph.dtypes import F32


@reference
def relu(x: Bounded) -> Bounded:
    return maximum(x, make_constant(0, x.dtype))


@reference
def leaky_relu(x: Bounded, alpha: float) -> Bounded:
    wide = upcast(x)
    return downcast(_keep_positive(wide, _multiply_by(alpha, wide)), x.dtype)


@reference
def prelu(x: Bounded, slope: Bounded) -> Bounded:
    return where(less(x, make_constant(0, x.dtype)), multiply(slope, x), x)


@reference
def thresholded_relu(x: Bounded, alpha: float) -> Bounded:
    return where(
        greater(upcast(x), make_constant(alpha, x.dtype.working)), x, make_constant(0, x.dtype)
    )


@reference
def shrink(x: Bounded, lambd: float, bias: float) -> Bounded:
    wide = upcast(x) if x.dtype.is_float else convert(x, F32)
    low, high, step, zero = (make_constant(n, wide.dtype) for n in (-lambd, lambd, bias, 0))
    upper = where(greater(wide, high), subtract(wide, step), zero)
    y = where(less(wide, low), add(wide, step), upper)
    return downcast(y, x.dtype) if x.dtype.is_float else convert(y, x.dtype)


@reference
def elu(x: Bounded, alpha: float) -> Bounded:
    wide = upcast(x)
    return downcast(_keep_positive(wide, _multiply_by(alpha, _exp_minus_one(wide))), x.dtype)


@reference
def selu(x: Bounded, alpha: float, gamma: float) -> Bounded:
    return downcast(_multiply_by(gamma, elu(upcast(x), alpha)), x.dtype)


@reference
def celu(x: Bounded, alpha: float) -> Bounded:
    wide = upcast(x)
    curve = _exp_minus_one(divide(wide, make_constant(alpha, wide.dtype)))
    return downcast(_keep_positive(wide, _multiply_by(alpha, curve)), x.dtype)


@reference
def gelu(x: Bounded, approximate: str) -> Bounded:
    wide = upcast(x)
    if approximate == "tanh":
        cubic = multiply(wide, _add_number(1, _multiply_by(0.044715, square(wide))))
        curve = tanh(_multiply_by(math.sqrt(2 / math.pi), cubic))
    else:
        curve = with_gelu_erf_error(erf(_multiply_by(math.sqrt(0.5), wide)))
    return downcast(multiply(_multiply_by(0.5, wide), _add_number(1, curve)), x.dtype)


def with_gelu_erf_error(y: Bounded) -> Bounded:
    """Adds the absolute error of Abramowitz and Stegun's erf, which kernels use inside gelu."""
    return with_library_error(y, 0, absolute=0.5)


@reference
def sigmoid(x: Bounded) -> Bounded:
    y = map_curve(lambda a: 1 / (1 + np.exp(-a)), x, lambda _, y: (y * (1 - y), 1 - 2 * y))
    if get_context().values_only:
        return y
    y = with_fast_math_error(y, absolute=FAST / 2)  # through tanh
    y = with_f16_exp_error(y, x.value, lambda: y.value * (1 - y.value))
    if steps := get_context().step_dtype:  # exp(-x) is rounded or overflows, and then the sum is
        share = get_precision(steps).unit_roundoff * (2 - y.value)
        y = with_radius(y, abs_or_zero(y.value * np.where(y.value * steps.highest < 1, 1, share)))
    return with_library_error(y, 0.5 + get_exp_budget(np.minimum(x.value, 0)))


@reference
def hard_sigmoid(x: Bounded, alpha: float, beta: float) -> Bounded:
    line = with_library_error(
        _add_number(beta, _multiply_by(alpha, upcast(x))), divides=True
    )  # (x + 3) / 6
    return downcast(clip(line, make_constant(0, line.dtype), make_constant(1, line.dtype)), x.dtype)


@reference
def swish(x: Bounded, alpha: float) -> Bounded:
    wide = upcast(x)
    return downcast(multiply(wide, sigmoid(_multiply_by(alpha, wide))), x.dtype)


@reference
def hard_swish(x: Bounded) -> Bounded:
    wide = upcast(x)
    y = multiply(wide, hard_sigmoid(wide, 1 / 6, 0.5))
    return downcast(with_library_error(y, divides=True), x.dtype)  # the division by 6 may come last


@reference
def softplus(x: Bounded) -> Bounded:
    y = map_elements(lambda a: np.logaddexp(a, 0), x)
    if steps := get_context().step_dtype:  # exp(x) is rounded, and then its sum with 1
        unit, size = get_precision(steps).unit_roundoff, abs_or_zero(y.value)
        y = with_radius(y, np.minimum(unit, 2 * size) - unit * np.expm1(-size))
    # An exponential's budget and a logarithm's.
    return with_library_error(y, 2, absolute=0.5)


@reference
def softsign(x: Bounded) -> Bounded:
    wide = upcast(x)
    return downcast(divide(wide, _add_number(1, abs_(wide))), x.dtype)


@reference
def mish(x: Bounded) -> Bounded:
    wide = upcast(x)
    return downcast(multiply(wide, tanh(softplus(wide))), x.dtype)


@reference
def activation(x: Bounded, mode: str, alpha: float, beta: float, gamma: float) -> Bounded:
    wide = upcast(x)
    low, high = make_constant(alpha, x.dtype), make_constant(beta, x.dtype)
    formulas: dict[str, Callable[[], Bounded]] = {
        "passthrough": lambda: x,
        "logistic": lambda: sigmoid(x),
        "tanh": lambda: _multiply_by(beta, tanh(_multiply_by(alpha, wide))),
        "relu": lambda: map_elements(lambda v: np.where(v > 0, v, 0), x),
        "soft_relu": lambda: softplus(x),
        "abs": lambda: abs_(x),
        "power": lambda: _raise_to_power(
            _add_number(alpha, _multiply_by(beta, wide)), make_constant(gamma, wide.dtype)
        ),
        "clipped_relu": lambda: minimum(relu(x), low),
        "leaky_relu": lambda: leaky_relu(x, alpha),
        "elu": lambda: elu(x, alpha),
        "clamp": lambda: maximum(minimum(x, high), low),
    }
    return downcast(formulas[mode](), x.dtype)


def _multiply_by(number: float, x: Bounded) -> Bounded:
    return x if number == 1 else multiply(make_constant(number, x.dtype), x)


def _add_number(number: float, x: Bounded) -> Bounded:
    return add(make_constant(number, x.dtype), x)


def _exp_minus_one(x: Bounded) -> Bounded:
    """Computes exp(x) - 1, which a kernel may do as written or by expm1."""
    return with_library_error(_add_number(-1, exp(x)))


def _keep_positive(x: Bounded, otherwise: Bounded) -> Bounded:
    """Gives x where it is positive, and `otherwise` elsewhere."""
    return where(greater(x, make_constant(0, x.dtype)), x, otherwise)


def _raise_to_power(base: Bounded, exponent: Bounded) -> Bounded:
    """Computes MIOpen's power activation, which is 0 for a base that is not positive."""
    y = map_elements(lambda v, g: np.where(v <= 2.0**-52, 0, np.abs(v) ** g), base, exponent)
    pole = (exponent.value < 0) & (np.abs(base.value) <= base.radius) & (base.radius > 0)
    return with_library_error(with_unknown(y, pole), get_power_budget(base.value, exponent.value))
