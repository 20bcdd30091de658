"""Activations, arithmetic, functions, logic, conversion and quantization."""

import math

import numpy as np

from opspec_lowering.emit import guards
from opspec_lowering.emit.onnx.model import OLDEST_OPSET, Onnx, element_type, entry
from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.dtypes import BOOL, DTYPES, F64, FP8, I32, DType
from opspec_lowering.ops.quantization import is_per_tensor
from opspec_lowering.ops.record import need
from opspec_lowering.ops.rules import keep_nan
from opspec_lowering.ops.tensor import Tensor

_UNARY = {
    **{name: name.capitalize() for name in ("relu", "sigmoid", "softplus", "softsign", "mish")},
    **{name: name.capitalize() for name in ("reciprocal", "abs", "exp", "log", "sqrt", "erf")},
    **{name: name.capitalize() for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"log1p": "Log1p", "expm1": "Expm1", "negative": "Neg", "isnan": "IsNaN", "isinf": "IsInf"},
    "barrier": "Identity",
}
_BINARY = {
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "maximum": "Max", "minimum": "Min"},
    **{"bitwise_and": "BitwiseAnd", "bitwise_or": "BitwiseOr", "bitwise_xor": "BitwiseXor"},
}
_ORDERINGS = {
    **{"less": "Less", "less_equal": "LessOrEqual"},
    **{"greater": "Greater", "greater_equal": "GreaterOrEqual"},
}


def _define_unary(name: str, op: str) -> None:
    entry[name] = lambda t, x: t.node(op, x)


def _define_binary(name: str, op: str) -> None:
    entry[name] = lambda t, a, b: t.node(op, a, b)


def _define_ordering(name: str, op: str) -> None:
    def compared(t: Onnx, a: Tensor, b: Tensor) -> Tensor:
        return t.node(op, *(each.to(I32) if each.dtype == BOOL else each for each in (a, b)))

    entry[name] = compared


def _define_rounding(name: str, op: str) -> None:
    entry[name] = lambda t, x: t.node(op, x) if x.dtype.is_float else x


def _define_logical(name: str, op: str) -> None:
    entry[name] = lambda t, a, b: t.node(op, a.to(BOOL), b.to(BOOL))


def _define_with_alpha(name: str, op: str) -> None:
    entry[name] = lambda t, x, alpha: t.node(op, x, alpha=alpha)


for _define, _ops in (
    (_define_unary, _UNARY),
    (_define_binary, _BINARY | {"equal": "Equal"}),
    (_define_ordering, _ORDERINGS),
    (_define_rounding, {"floor": "Floor", "ceil": "Ceil", "round": "Round"}),
    (_define_logical, {"logical_and": "And", "logical_or": "Or", "logical_xor": "Xor"}),
    (_define_with_alpha, {"leaky_relu": "LeakyRelu", "elu": "Elu", "celu": "Celu"}),
    (_define_with_alpha, {"thresholded_relu": "ThresholdedRelu", "swish": "Swish"}),
):
    for _name, _op in _ops.items():
        _define(_name, _op)


@entry
def prelu(t: Onnx, x: Tensor, slope: Tensor) -> Tensor:
    need(x.shape == t.result.shape)
    return t.node("PRelu", x, slope)


@entry
def shrink(t: Onnx, x: Tensor, lambd: float, bias: float) -> Tensor:
    need(x.dtype.is_float)  # it does not say how integers round
    return t.node("Shrink", x, lambd=lambd, bias=bias)


@entry
def selu(t: Onnx, x: Tensor, alpha: float, gamma: float) -> Tensor:
    return t.node("Selu", x, alpha=alpha, gamma=gamma)


@entry
def gelu(t: Onnx, x: Tensor, approximate: str) -> Tensor:
    need(x.dtype != F64)  # its function body has constants of f32
    return t.node("Gelu", x, approximate=approximate)


@entry
def hard_sigmoid(t: Onnx, x: Tensor, alpha: float, beta: float) -> Tensor:
    return t.node("HardSigmoid", x, alpha=alpha, beta=beta)


@entry
def hard_swish(t: Onnx, x: Tensor) -> Tensor:
    need(x.dtype != F64)  # likewise
    return t.node("HardSwish", x)


@entry
def divide(t: Onnx, a: Tensor, b: Tensor) -> Tensor:
    return guards.divide_safely(a, b, lambda b: t.node("Div", a, b))


@entry
def fmod(t: Onnx, a: Tensor, b: Tensor) -> Tensor:
    return guards.divide_safely(a, b, lambda b: t.node("Mod", a, b, fmod=1), is_remainder=True)


@entry
def mod(t: Onnx, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.is_float:
        return t.nodes("Mod", [a, b], t.results, since=28)[0]
    return guards.divide_safely(a, b, lambda b: t.node("Mod", a, b), is_remainder=True)


@entry
def pow_(t: Onnx, a: Tensor, b: Tensor) -> Tensor:
    need(a.dtype.is_float or t.assume(_is_whole_power, a, b, a.dtype.highest))
    return t.node("Pow", a, b)


def _is_whole_power(a: Array, b: Array, highest: int) -> bool:
    """Pow says nothing of integers that overflow, nor of their negative powers."""
    with np.errstate(all="ignore"):
        return bool((b >= 0).all() and (np.abs(a.astype(np.float64)) ** b < highest).all())


@entry
def pown(t: Onnx, x: Tensor, n: Tensor) -> Tensor:
    return t.node("Pow", x, n)


@entry
def sign(t: Onnx, x: Tensor) -> Tensor:
    return keep_nan(x, t.node("Sign", x))


@entry
def clip(t: Onnx, x: Tensor, min: Tensor | None, max: Tensor | None) -> Tensor:
    bounds = [each for each in (min, max) if each is not None]
    need(not any(each.rank for each in bounds) and all(each.has_no_nan() for each in bounds))
    if len(bounds) < 2 and x.dtype.is_float:  # a bound that is left out is finite
        low = x.dtype.lowest if min is None else -math.inf
        need(x.is_within(low, x.dtype.highest if max is None else math.inf) or x.is_finite())
    return t.node("Clip", x, min, max)


@entry
def invert(t: Onnx, x: Tensor) -> Tensor:
    return t.node("Not" if x.dtype == BOOL else "BitwiseNot", x)


@entry
def logical_not(t: Onnx, x: Tensor) -> Tensor:
    return t.node("Not", x.to(BOOL))


def _shift_bits(t: Onnx, x: Tensor, count: Tensor, direction: str) -> Tensor:
    """Before opset 28, BitShift takes only unsigned integers."""
    bits = DTYPES[f"u{x.dtype.bits}"]
    type_ = TensorType(bits, t.result.shape)
    y = t.node("BitShift", x.to(bits), count.to(bits), type=type_, direction=direction)
    return y.to(x.dtype)


def _shift(t: Onnx, x: Tensor, count: Tensor, direction: str) -> Tensor:
    if t.has("BitShift", x, since=28):  # which defines every count, as ours does
        is_old = not x.dtype.is_signed and count.is_within(0, x.dtype.bits - 1)
        since = OLDEST_OPSET if is_old else 28
        return t.nodes("BitShift", [x, count], t.results, since, direction=direction)[0]
    if direction == "LEFT" or not x.dtype.is_signed:
        return guards.shift_safely(count, lambda n: _shift_bits(t, x, n, direction))
    flips = 0 - (x < 0).to(x.dtype)
    return guards.shift_safely(count, lambda n: _shift_bits(t, x ^ flips, n, "RIGHT"), True) ^ flips


entry["left_shift"] = lambda t, x, count: _shift(t, x, count, "LEFT")
entry["right_shift"] = lambda t, x, count: _shift(t, x, count, "RIGHT")


@entry
def where(t: Onnx, c: Tensor, a: Tensor, b: Tensor) -> Tensor:
    need(a.dtype != BOOL or t.frame.node.op == "where")  # as a step, logic suits more runtimes
    return t.node("Where", c.to(BOOL), a, b)


@entry
def convert(t: Onnx, x: Tensor, dtype: DType, saturate: bool) -> Tensor:
    def cast(a: Tensor) -> Tensor:
        saturates = int(saturate) if dtype in FP8 else None
        return t.node("Cast", a, to=element_type(dtype), saturate=saturates)

    # Where the dtype has no -0, Cast has made NaN of an infinity.
    need(not saturate or (dtype in FP8 and (not dtype.name.endswith("uz") or x.is_finite())))
    if x.dtype.is_float and dtype.is_integer and dtype.bits < 8:  # a Cast to these rounds
        return guards.truncate_safely(x, dtype, lambda a: cast(a.to(I32)))
    if x.dtype.is_float and dtype.is_integer:
        return guards.truncate_safely(x, dtype, cast)
    return cast(x)


@entry
def bitcast(t: Onnx, x: Tensor, dtype: DType) -> Tensor:
    need(x.dtype.bits == dtype.bits, "it between dtypes of two widths")
    return t.node("BitCast", x, to=element_type(dtype))


def _granularity(scale: Tensor, zero_point: Tensor | None, axis: int, size: int) -> dict[str, int]:
    """The attributes. ONNX wants the scale and the zero point in one shape."""
    need(zero_point is None or zero_point.shape == scale.shape)
    if is_per_tensor(scale.type):
        return {}
    return {"axis": axis, "block_size": size, "since": 21} if size else {"axis": axis}


@entry
def quantize_linear(
    t: Onnx,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    axis: int,
    block_size: int,
    dtype: DType | None,
    saturate: bool,
) -> Tensor:
    out = t.result.dtype
    need(scale.is_finite() and (x.is_finite() if out in FP8 else x.has_no_nan()))
    if zero_point is None:
        zero_point = t.constant(np.zeros(scale.shape), out)
    else:
        need(zero_point.dtype == out and (out.is_integer or zero_point.is_within(0, 0)))
    attributes = _granularity(scale, zero_point, axis, block_size)
    if out in FP8:
        attributes["saturate"] = saturate
    # It divides in its operands' dtype.
    operands = [x.wide(), scale.wide(), zero_point]
    return t.nodes("QuantizeLinear", operands, t.results, **attributes)[0]


@entry
def dequantize_linear(
    t: Onnx,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    axis: int,
    block_size: int,
    dtype: DType | None,
) -> Tensor:
    has_zero_point = x.dtype.is_integer and x.dtype.bits < 32
    need(zero_point is None or (has_zero_point and zero_point.dtype == x.dtype))
    scale = scale if scale.dtype == t.result.dtype else scale.wide()
    attributes = _granularity(scale, zero_point, axis, block_size)
    types = [TensorType(scale.dtype, x.shape)]
    y = t.nodes("DequantizeLinear", [x, scale, zero_point], types, **attributes)[0]
    return y.to(t.result.dtype)
