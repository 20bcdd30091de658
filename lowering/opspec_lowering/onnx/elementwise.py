"""Activations, arithmetic, functions, logic, conversion and quantization."""

import numpy as np

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import BOOL, DTYPES, F32, F64, FP8, I32, DType
from opspec_lowering.onnx.model import Onnx, element_type, entry
from opspec_lowering.translation import Value, guards, need

_UNARY = {
    **{name: name.capitalize() for name in ("relu", "sigmoid", "softplus", "softsign", "mish")},
    **{name: name.capitalize() for name in ("reciprocal", "abs", "exp", "log", "sqrt", "erf")},
    **{name: name.capitalize() for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"negative": "Neg", "isnan": "IsNaN", "isinf": "IsInf"},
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


def _unary(name: str, op: str) -> None:
    entry[name] = lambda t, x: t.node(op, x)


def _binary(name: str, op: str) -> None:
    entry[name] = lambda t, a, b: t.node(op, a, b)


def _ordering(name: str, op: str) -> None:
    def compared(t: Onnx, a: Value, b: Value) -> Value:
        return t.node(op, *(each.to(I32) if each.dtype == BOOL else each for each in (a, b)))

    entry[name] = compared


def _rounding(name: str, op: str) -> None:
    entry[name] = lambda t, x: t.node(op, x) if x.dtype.is_float else x


def _logical(name: str, op: str) -> None:
    entry[name] = lambda t, a, b: t.node(op, a.to(BOOL), b.to(BOOL))


def _with_alpha(name: str, op: str) -> None:
    entry[name] = lambda t, x, alpha: t.node(op, x, alpha=alpha)


for _define, _ops in (
    (_unary, _UNARY),
    (_binary, _BINARY | {"equal": "Equal"}),
    (_ordering, _ORDERINGS),
    (_rounding, {"floor": "Floor", "ceil": "Ceil", "round": "Round"}),
    (_logical, {"logical_and": "And", "logical_or": "Or", "logical_xor": "Xor"}),
    (_with_alpha, {"leaky_relu": "LeakyRelu", "elu": "Elu", "celu": "Celu"}),
    (_with_alpha, {"thresholded_relu": "ThresholdedRelu"}),
):
    for _name, _op in _ops.items():
        _define(_name, _op)


@entry
def prelu(t: Onnx, x: Value, slope: Value) -> Value:
    need(x.shape == t.result.shape and x.dtype.is_float)
    return t.node("PRelu", x, slope)


@entry
def shrink(t: Onnx, x: Value, lambd: float, bias: float) -> Value:
    need(x.dtype.is_float)
    return t.node("Shrink", x, lambd=lambd, bias=bias)


@entry
def selu(t: Onnx, x: Value, alpha: float, gamma: float) -> Value:
    return t.node("Selu", x, alpha=alpha, gamma=gamma)


@entry
def gelu(t: Onnx, x: Value, approximate: str) -> Value:
    need(x.dtype != F64)  # its function body has constants of f32
    return t.node("Gelu", x, approximate=approximate)


@entry
def hard_sigmoid(t: Onnx, x: Value, alpha: float, beta: float) -> Value:
    return t.node("HardSigmoid", x, alpha=alpha, beta=beta)


@entry
def hard_swish(t: Onnx, x: Value) -> Value:
    need(x.dtype != F64)  # likewise
    return t.node("HardSwish", x)


@entry
def divide(t: Onnx, a: Value, b: Value) -> Value:
    return guards.dividing(a, b, lambda b: t.node("Div", a, b))


@entry
def fmod(t: Onnx, a: Value, b: Value) -> Value:
    return guards.dividing(a, b, lambda b: t.node("Mod", a, b, fmod=1), is_remainder=True)


@entry
def mod(t: Onnx, a: Value, b: Value) -> Value:
    need(a.dtype.is_integer)
    return guards.dividing(a, b, lambda b: t.node("Mod", a, b), is_remainder=True)


@entry
def pow_(t: Onnx, a: Value, b: Value) -> Value:
    need(a.dtype.is_float)  # of integers, it says nothing of overflow or negative powers
    return t.node("Pow", a, b)


@entry
def sign(t: Onnx, x: Value) -> Value:
    return guards.keeping_nan(x, t.node("Sign", x))


@entry
def clip(t: Onnx, x: Value, min: Value | None, max: Value | None) -> Value:
    bounds = [each for each in (min, max) if each]
    need(not any(each.rank or each.nonfinite for each in bounds))
    need(len(bounds) == 2 or not x.nonfinite)  # a bound that is left out is finite
    return t.node("Clip", x, min, max)


@entry
def invert(t: Onnx, x: Value) -> Value:
    return t.node("Not" if x.dtype == BOOL else "BitwiseNot", x)


@entry
def logical_not(t: Onnx, x: Value) -> Value:
    return ~x.to(BOOL)


def _shifted(t: Onnx, x: Value, count: Value, direction: str) -> Value:
    """BitShift takes only unsigned integers."""
    bits = DTYPES[f"u{x.dtype.bits}"]
    type_ = TensorType(bits, t.result.shape)
    y = t.node("BitShift", x.to(bits), count.to(bits), type=type_, direction=direction)
    return y.to(x.dtype)


@entry
def left_shift(t: Onnx, x: Value, count: Value) -> Value:
    return guards.shifting(count, lambda n: _shifted(t, x, n, "LEFT"))


@entry
def right_shift(t: Onnx, x: Value, count: Value) -> Value:
    if not x.dtype.is_signed:
        return guards.shifting(count, lambda n: _shifted(t, x, n, "RIGHT"))
    flips = 0 - (x < 0).to(x.dtype)
    return guards.shifting(count, lambda n: _shifted(t, x ^ flips, n, "RIGHT"), True) ^ flips


@entry
def where(t: Onnx, c: Value, a: Value, b: Value) -> Value:
    need(a.dtype != BOOL)
    return t.node("Where", c.to(BOOL), a, b)


@entry
def convert(t: Onnx, x: Value, dtype: DType, saturate: bool) -> Value:
    def cast(a: Value) -> Value:
        saturates = int(saturate) if dtype in FP8 else None
        return t.node("Cast", a, to=element_type(dtype), saturate=saturates)

    need(not saturate or (dtype in FP8 and not x.nonfinite))
    if x.dtype in FP8 and dtype != F32:
        return t.convert(x.to(F32), dtype, saturate)
    if x.dtype.is_float and dtype.is_integer and dtype.bits < 8:  # a Cast to these rounds
        return guards.truncating(x, dtype, lambda a: cast(a.to(I32)))
    if x.dtype.is_float and dtype.is_integer:
        return guards.truncating(x, dtype, cast)
    return cast(x)


def _granularity(scale: Value, zero_point: Value | None, axis: int, size: int) -> dict[str, int]:
    """The attributes. ONNX wants the scale and the zero point in one shape."""
    need(not zero_point or zero_point.shape == scale.shape)
    if scale.type.size == 1 and scale.rank <= 1:
        return {}
    return {"axis": axis, "block_size": size, "since": 21} if size else {"axis": axis}


@entry
def quantize_linear(
    t: Onnx,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    axis: int,
    block_size: int,
    dtype: DType | None,
    saturate: bool,
) -> Value:
    out = t.result.dtype
    need(not x.nonfinite and not scale.nonfinite and (not zero_point or zero_point.dtype == out))
    need(out.is_integer or not zero_point or zero_point.is_within(0, 0))
    zero_point = zero_point or t.constant(np.zeros(scale.shape), out)
    attributes = _granularity(scale, zero_point, axis, block_size)
    if out in FP8:
        attributes["saturate"] = saturate
    # It divides in its operands' dtype.
    return t.nodes("QuantizeLinear", [x.wide(), scale.wide(), zero_point], t.results, **attributes)[
        0
    ]


@entry
def dequantize_linear(
    t: Onnx,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    axis: int,
    block_size: int,
    dtype: DType | None,
) -> Value:
    has_zero_point = x.dtype.is_integer and x.dtype.bits < 32
    need(not zero_point or (has_zero_point and zero_point.dtype == x.dtype))
    scale = scale if scale.dtype == t.result.dtype else scale.wide()
    attributes = _granularity(scale, zero_point, axis, block_size)
    types = [TensorType(scale.dtype, x.shape)]
    y = t.nodes("DequantizeLinear", [x, scale, zero_point], types, **attributes)[0]
    return y.to(t.result.dtype)
