"""Activations, arithmetic, functions and quantization."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opspec_lowering.graph.dtypes import BOOL, F32, F64, I32, I64, DType
from opspec_lowering.translation.guards import keeping_nan
from opspec_lowering.translation.translator import FORMULAS as formula
from opspec_lowering.translation.translator import Translator, Value, need

T = Translator[Any]


def widened(x: Value, function: Callable[[Value], Value]) -> Value:
    return function(x.wide()).to(x.dtype)


def _function(name: str, body: Callable[[T, Value], Value]) -> None:
    formula[name] = lambda t, x: widened(x, lambda a: body(t, a))


def _log1p(t: T, a: Value) -> Value:
    """Kahan's: the quotient undoes the rounding of the sum."""
    whole = 1 + a
    added = whole - 1
    is_exact = t.equal(added, a)
    y = t.log(whole)
    return t.where(is_exact, y, t.where(t.equal(added, 0), a, y * (a / added)))


_function("exp2", lambda t, a: t.pow(2, a))
_function("expm1", lambda t, a: t.tanh(a * 0.5) * (t.exp(a) + 1))
_function("log2", lambda t, a: t.log(a) / math.log(2))
_function("log10", lambda t, a: t.log(a) / math.log(10))
_function("log1p", _log1p)
_function("rsqrt", lambda t, a: t.reciprocal(t.sqrt(a)))
_function("softplus", lambda t, a: t.maximum(a, 0) + t.log1p(t.exp(-t.abs(a))))
_function("softsign", lambda t, a: a / (1 + t.abs(a)))
_function("mish", lambda t, a: a * t.tanh(t.softplus(a)))
_function("hard_swish", lambda t, a: a * t.hard_sigmoid(a, 1 / 6, 0.5))


@formula
def relu(t: T, x: Value) -> Value:
    return t.maximum(x, 0)


@formula
def leaky_relu(t: T, x: Value, alpha: float) -> Value:
    return widened(x, lambda a: t.where(a > 0, a, alpha * a))


@formula
def prelu(t: T, x: Value, slope: Value) -> Value:
    return t.where(x < 0, slope * x, x)


@formula
def thresholded_relu(t: T, x: Value, alpha: float) -> Value:
    return t.where(x.wide() > alpha, x, 0)


@formula
def shrink(t: T, x: Value, lambd: float, bias: float) -> Value:
    a = x.wide() if x.dtype.is_float else x.to(F32)
    return t.where(a < -lambd, a + bias, t.where(a > lambd, a - bias, 0)).to(x.dtype)


@formula
def elu(t: T, x: Value, alpha: float) -> Value:
    return widened(x, lambda a: t.where(a > 0, a, alpha * (t.exp(a) - 1)))


@formula
def selu(t: T, x: Value, alpha: float, gamma: float) -> Value:
    return widened(x, lambda a: gamma * t.elu(a, alpha))


@formula
def celu(t: T, x: Value, alpha: float) -> Value:
    return widened(x, lambda a: t.where(a > 0, a, alpha * (t.exp(a / alpha) - 1)))


@formula
def gelu(t: T, x: Value, approximate: str) -> Value:
    a = x.wide()
    if approximate == "tanh":
        curve = t.tanh(math.sqrt(2 / math.pi) * (a + 0.044715 * (a * a * a)))
    else:
        curve = t.erf(a / math.sqrt(2))
    return (a * 0.5 * (curve + 1)).to(x.dtype)


@formula
def hard_sigmoid(t: T, x: Value, alpha: float, beta: float) -> Value:
    return widened(x, lambda a: t.clip(alpha * a + beta, 0, 1))


@formula
def swish(t: T, x: Value, alpha: float) -> Value:
    return widened(x, lambda a: a * t.sigmoid(a if alpha == 1 else alpha * a))


@formula
def activation(t: T, x: Value, mode: str, alpha: float, beta: float, gamma: float) -> Value:
    def power(a: Value) -> Value:
        base = alpha + beta * a
        return t.where(base <= 2.0**-52, 0, t.pow(base, gamma))

    modes: dict[str, Callable[[], Value]] = {
        "passthrough": lambda: x,
        "logistic": lambda: t.sigmoid(x),
        "tanh": lambda: widened(x, lambda a: beta * t.tanh(alpha * a)),
        "relu": lambda: t.thresholded_relu(x, 0) if x.nonfinite else t.relu(x),
        "soft_relu": lambda: t.softplus(x),
        "abs": lambda: t.abs(x),
        "power": lambda: widened(x, power),
        "clipped_relu": lambda: t.clip(x, 0, alpha),
        "leaky_relu": lambda: t.leaky_relu(x, alpha),
        "elu": lambda: t.elu(x, alpha),
        "clamp": lambda: t.clip(x, alpha, max(alpha, beta)),
    }
    return modes[mode]()


def _on_bool(name: str, logical: str) -> None:
    def entry(t: T, a: Value, b: Value) -> Value:
        need(a.dtype == BOOL, f"{name} of {a.dtype}")
        return t.call(logical, a, b)[0]

    formula[name] = entry


for _name in ("add", "maximum", "bitwise_or"):
    _on_bool(_name, "logical_or")
for _name in ("multiply", "minimum", "bitwise_and"):
    _on_bool(_name, "logical_and")
_on_bool("bitwise_xor", "logical_xor")


@formula
def floor_divide(t: T, a: Value, b: Value) -> Value:
    if a.dtype.is_float:
        return t.floor(a.wide() / b.wide()).to(a.dtype)
    whole = a / b
    if not a.dtype.is_signed:
        return whole
    rounded_up = t.not_equal(whole * b, a) & ((a < 0) ^ (b < 0)) & t.not_equal(b, 0)
    return whole - rounded_up.to(a.dtype)


@formula
def mod(t: T, a: Value, b: Value) -> Value:
    rest = t.fmod(a, b)
    return t.where(t.not_equal(rest, 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


@formula
def pow_(t: T, a: Value, b: Value) -> Value:
    """Of integers, by squaring."""
    need(a.dtype.is_integer, f"pow of {a.dtype}")
    most = b.dtype.highest
    if b.known is not None and b.is_within(0, most):
        most = int(b.known.max(initial=0))
    y, square = t.full(t.result, 1), a
    for bit in range(int(most).bit_length()):
        y = t.where(t.not_equal(b & (1 << bit), 0), y * square, y)
        square = square * square
    if b.is_within(0, b.dtype.highest) or not a.dtype.is_signed:
        return y
    return t.where((b >= 0) | t.equal(a, 1) | t.equal(a, -1), y, 0)


def _is_negative(a: Value) -> Value:
    """-0 too."""
    return (a < 0) | (1 / a < 0)


@formula
def pown(t: T, x: Value, n: Value) -> Value:
    a = x.wide()
    if n.dtype.bits <= 16 or n.is_within(-(2**24), 2**24):
        return t.pow(a, n.to(a.dtype)).to(x.dtype)
    size = t.pow(t.abs(a), n.to(a.dtype))
    return t.where(t.not_equal(n.to(I64) & 1, 0) & _is_negative(a), -size, size).to(x.dtype)


@formula
def square(t: T, x: Value) -> Value:
    return x * x


@formula
def negative(t: T, x: Value) -> Value:
    need(x.dtype.is_integer, f"negative of {x.dtype}")
    return 0 - x


@formula
def abs_(t: T, x: Value) -> Value:
    need(not x.dtype.is_signed, f"abs of {x.dtype}")
    return x


@formula
def clip(t: T, x: Value, min: Value | None, max: Value | None) -> Value:
    raised = t.maximum(x, min) if min else x
    return t.minimum(raised, max) if max else raised


@formula
def trunc(t: T, x: Value) -> Value:
    return t.where(x < 0, t.ceil(x), t.floor(x)) if x.dtype.is_float else x


@formula
def arctan2(t: T, y: Value, x: Value) -> Value:
    a, b = y.wide(), x.wide()
    one = t.literal(1, a.dtype)
    sign = t.where(_is_negative(a), -1, one)
    # 0 / 0 and Inf / Inf have angles too.
    diagonal = sign * t.where(_is_negative(b), -1, one) * t.abs(t.sign(a))
    angle = t.arctan(t.where(t.equal(t.abs(a), t.abs(b)), diagonal, a / b))
    return t.where(_is_negative(b), angle + sign * math.pi, angle).to(x.dtype)


@formula
def not_equal(t: T, a: Value, b: Value) -> Value:
    return ~t.equal(a, b)


@formula
def isfinite(t: T, x: Value) -> Value:
    return t.abs(x) < math.inf if x.dtype.is_float else t.full(t.result, True)


def _never(t: T, x: Value) -> Value:
    need(not x.dtype.is_float, f"this test of {x.dtype}")
    return t.full(t.result, False)


formula["isnan"] = formula["isinf"] = _never


@formula
def convert(t: T, x: Value, dtype: DType, saturate: bool) -> Value:
    """The tables have all but `saturate`."""
    need(saturate, f"{x.dtype} as {dtype}")
    if BOOL in (x.dtype, dtype) or (x.dtype.is_float and dtype.is_integer):
        return x.to(dtype)
    if dtype.is_float:
        a = x.to(F64 if F64 in (x.dtype, dtype) else F32)
        return keeping_nan(a, t.clip(a, dtype.lowest, dtype.highest)).to(dtype)
    low = dtype.lowest if dtype.lowest > x.dtype.lowest else None
    return t.clip(x, low, dtype.highest if dtype.highest < x.dtype.highest else None).to(dtype)


def _spread(t: T, parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or a zero point, such that it broadcasts to x."""
    if parameter.type.size == 1 and parameter.rank <= 1:
        return t.reshape(parameter, []) if parameter.rank else parameter
    axis %= x.rank
    if block_size:
        return t.gather(parameter, t.constant(np.arange(x.shape[axis]) // block_size), axis)
    return t.reshape(parameter, [-1, *[1] * (x.rank - 1 - axis)])


@formula
def quantize_linear(
    t: T,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    axis: int,
    block_size: int,
    dtype: DType | None,
    saturate: bool,
) -> Value:
    out = t.result.dtype
    y = x.wide() / _spread(t, scale.wide(), x, axis, block_size)
    y = t.round(y) if out.is_integer else y
    if zero_point:
        y += _spread(t, zero_point.to(y.dtype), x, axis, block_size)
    return t.convert(y, out, saturate)


@formula
def dequantize_linear(
    t: T,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    axis: int,
    block_size: int,
    dtype: DType | None,
) -> Value:
    working = scale.dtype.working
    if zero_point:
        exact = working if x.dtype.is_float else I32 if x.dtype.bits < 32 else I64
        x = x.to(exact) - _spread(t, zero_point.to(exact), x, axis, block_size)
    return (x.to(working) * _spread(t, scale.wide(), x, axis, block_size)).to(t.result.dtype)
