"""Arithmetic, functions, comparisons and logic, with PyTorch's promotion."""

import math
from collections.abc import Callable
from typing import Any

from opspec.frontends.torch.aten.call import Call, Term, is_number
from opspec.frontends.torch.aten.table import aten
from opspec_lowering.graph.dtypes import BOOL, F32, F64, I16, I32, I64, DType

_SAME_NAME = (
    *("exp", "exp2", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "reciprocal"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "erf", "lgamma", "abs", "square"),
)
_FUNCTIONS = {
    **{name: name for name in _SAME_NAME},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"neg": "negative", "bitwise_not": "invert"},
}
_BINARY = {
    "multiply": ("mul.Tensor", "mul.Scalar"),
    "divide": ("div.Tensor", "div.Scalar"),
    "mod": ("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor"),
    "fmod": ("fmod.Tensor", "fmod.Scalar"),
    "floor_divide": ("floor_divide", "floor_divide.Scalar"),
    "pow": ("pow.Tensor_Tensor", "pow.Scalar"),
    "arctan2": ("atan2",),
    "maximum": ("maximum",),
    "minimum": ("minimum",),
    **{
        ours: tuple(f"{theirs}.{form}" for form in ("Tensor", scalar, "Scalar_Tensor"))
        for ours, theirs, scalar in (
            ("bitwise_and", "bitwise_and", "Scalar"),
            ("bitwise_or", "bitwise_or", "Scalar"),
            ("bitwise_xor", "bitwise_xor", "Scalar"),
            ("left_shift", "bitwise_left_shift", "Tensor_Scalar"),
            ("right_shift", "bitwise_right_shift", "Tensor_Scalar"),
        )
    },
}
_BINARY["left_shift"] += ("__lshift__.Tensor", "__lshift__.Scalar")
_BINARY["right_shift"] += ("__rshift__.Tensor", "__rshift__.Scalar")
_COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"}
_COMPARISONS |= {"gt": "greater", "ge": "greater_equal"}


def _apply_function(op: str) -> Callable[..., Term]:
    return lambda t, x: getattr(t.ops, op)(t.cast(x))


def _apply_rounding(op: str) -> Callable[..., Term]:
    return lambda t, x: getattr(t.ops, op)(x) if t.dtype.is_float else x


def _apply_binary(op: str) -> Callable[..., Term]:
    return lambda t, a, b: getattr(t.ops, op)(*_promote(t, a, b))


def _apply_comparison(op: str) -> Callable[..., Term]:
    def compare(t: Call, a: Term, b: Term) -> Term:
        dtype = find_common_dtype(a, b)
        return getattr(t.ops, op)(t.tensor(a, dtype), t.cast(b, dtype))

    return compare


def _apply_test(op: str) -> Callable[..., Term]:
    return lambda t, *operands: getattr(t.ops, op)(*operands)


for _name, _op in _FUNCTIONS.items():
    aten(_name)(_apply_function(_op))
for _name in ("floor", "ceil", "round", "trunc"):
    aten(_name)(_apply_rounding(_name))
for _op, _names in _BINARY.items():
    aten(*_names)(_apply_binary(_op))
for _name, _op in _COMPARISONS.items():
    aten(f"{_name}.Tensor", f"{_name}.Scalar")(_apply_comparison(_op))
for _name in ("isnan", "isinf", "isfinite", *(f"logical_{n}" for n in ("not", "and", "or", "xor"))):
    aten(_name)(_apply_test(_name))


def find_common_dtype(a: Term, b: Term) -> DType:
    """`torch.result_type`: among floats or among integers, a tensor with axes outranks one with
    none, and that outranks a number."""

    def describe(x: Term) -> tuple[tuple[int, int], DType]:
        if is_number(x):
            dtype, weight = {bool: BOOL, int: I64, float: F32}[type(x)], 0
        else:
            dtype, weight = x.dtype, 1 + bool(x.shape)
        return (dtype.is_integer + 2 * dtype.is_float, weight), dtype

    (low, narrow), (high, wide) = sorted(map(describe, (a, b)), key=lambda x: (x[0], x[1].bits))
    if low != high or narrow == wide:
        return wide
    if wide.is_float:
        return F32 if narrow.bits == wide.bits else wide
    if narrow.kind == wide.kind or (wide.is_signed and narrow.bits < wide.bits):
        return wide
    return {8: I16, 16: I32}.get(wide.bits, I64)


def _promote(t: Call, *operands: Term) -> list[Term]:
    """In the result's dtype, or in f32 if a number is too large or too small for its 16 bits."""
    dtype = t.dtype
    sizes = [abs(x) for x in operands if is_number(x) and x and math.isfinite(x)]
    if dtype.is_float and not all(dtype.smallest_normal <= n <= dtype.highest for n in sizes):
        dtype = dtype.working
    if all(map(is_number, operands)):
        return [t.tensor(x, dtype) for x in operands]
    return [t.cast(x, dtype) for x in operands]


def _scale(t: Call, a: Term, b: Term, alpha: float) -> list[Term]:
    """a, and b times alpha."""
    if alpha == 1:
        return _promote(t, a, b)
    if is_number(b):
        return _promote(t, a, b * alpha)
    a, b, alpha = _promote(t, a, b, alpha)
    return [a, b * alpha]


@aten("add.Tensor", "add.Scalar")
def add(t: Call, a: Term, b: Term, alpha: float) -> Term:
    return t.ops.add(*_scale(t, a, b, alpha))


@aten("sub.Tensor", "sub.Scalar")
def subtract(t: Call, a: Term, b: Term, alpha: float) -> Term:
    return t.ops.subtract(*_scale(t, a, b, alpha))


@aten("rsub.Tensor", "rsub.Scalar")
def subtract_from(t: Call, a: Term, b: Term, alpha: float) -> Term:
    return subtract(t, b, a, alpha)


@aten("lerp.Scalar", takes=lambda a, b, weight: 0 <= weight <= 1)
def interpolate(t: Call, a: Term, b: Term, weight: float) -> Term:
    """With the roundings of a weighted sum, which leave room for a + weight·(b - a) too."""
    a, b = t.widen(a), t.widen(b)
    # A weight near 1 loses more in its own rounding than a·(1 - weight) would allow.
    kept = a * (1 - weight) if weight < 0.5 else a - a * weight
    return t.cast(kept + b * weight)


@aten("div.Tensor_mode", "div.Scalar_mode")
def divide(t: Call, a: Term, b: Term, rounding: str | None) -> Term:
    a, b = _promote(t, a, b)
    if rounding == "floor":
        return t.ops.floor_divide(a, b)
    return t.ops.trunc(a / b) if rounding and t.dtype.is_float else a / b


@aten("pow.Tensor_Scalar")
def power(t: Call, x: Term, exponent: float) -> Term:
    """PyTorch has kernels of their own for some exponents, which round as these do."""
    ops, x = t.ops, t.cast(x)
    special: dict[float, Callable[[], Term]] = {
        1: lambda: x,
        2: lambda: ops.square(x),
        3: lambda: ops.square(x) * x,
    }
    if t.dtype.is_float:
        special[0.5], special[-0.5] = (lambda: ops.sqrt(x)), (lambda: ops.rsqrt(x))
        special[-1], special[-2] = (lambda: ops.reciprocal(x)), (lambda: 1 / ops.square(x))
    return special[exponent]() if exponent in special else ops.pow(*_promote(t, x, exponent))


@aten("sign", "sgn")
def sign(t: Call, x: Term) -> Term:
    if t.dtype == BOOL:
        return x
    y = t.ops.sign(x)
    return t.ops.where(t.ops.isnan(x), 0, y) if t.dtype.is_float else y


@aten("signbit")
def sign_bit(t: Call, x: Term) -> Term:
    """Of a NaN it is false, whatever the bit."""
    if not x.dtype.is_float:
        return t.cast(x, I64) < 0
    return t.ops.logical_or(x < 0, t.ops.logical_and(x == 0, t.ops.reciprocal(x) < 0))


@aten("copysign.Tensor", "copysign.Scalar")
def copy_sign(t: Call, x: Term, sign: Term) -> Term:
    size = t.ops.abs(t.cast(x))
    return t.ops.where(sign_bit(t, t.tensor(sign)), -size, size)


@aten("round.decimals")
def round_to_decimals(t: Call, x: Term, decimals: int) -> Term:
    x, unit = t.widen(x), 10.0 ** abs(decimals)
    return t.ops.round(x * unit) / unit if decimals >= 0 else t.ops.round(x / unit) * unit


@aten("expm1")
def expm1(t: Call, x: Term) -> Term:
    """PyTorch takes its slope from the result, as y + 1."""
    y = t.ops.expm1(t.cast(x))
    return t.with_gradient_of(y, lambda: t.cast(x) * t.detach(y + 1))


@aten("xlogy.Tensor", "xlogy.Scalar_Self", "xlogy.Scalar_Other")
def x_log_y(t: Call, x: Term, y: Term) -> Term:
    """0 where x is, unless y is NaN."""
    x, y = (t.tensor(each, t.dtype.working) for each in (t.cast(x), t.cast(y)))
    return x * t.ops.log(t.ops.where((x == 0) & ((y <= 0) | t.ops.isinf(y)), 1, y))


@aten("erfc", "special_erfc")
def erfc(t: Call, x: Term) -> Term:
    return 1 - t.ops.erf(t.cast(x, F64 if t.dtype == F64 else F32))


@aten("hypot")
def hypot(t: Call, a: Term, b: Term) -> Term:
    sides = [t.broadcast(t.cast(x), t.shape) for x in (a, b)]
    return t.ops.reduce_l2(t.ops.stack(sides), 0)


@aten("fmax")
def larger_number(t: Call, a: Term, b: Term) -> Term:
    a, b = _promote(t, a, b)
    return t.ops.where(t.ops.logical_or(a >= b, t.ops.isnan(b)), a, b)


@aten("fmin")
def smaller_number(t: Call, a: Term, b: Term) -> Term:
    a, b = _promote(t, a, b)
    return t.ops.where(t.ops.logical_or(a <= b, t.ops.isnan(b)), a, b)


@aten("clamp", "clamp.Tensor")
def clamp(t: Call, x: Term, low: Term, high: Term) -> Term:
    if t.dtype.is_integer:  # a bound that is beyond the dtype binds nothing, and does not wrap
        low = max(low, t.dtype.lowest) if is_number(low) else low
        high = min(high, t.dtype.highest) if is_number(high) else high
    return t.ops.clip(t.cast(x), t.cast(low), t.cast(high))


@aten("clamp_min", "clamp_min.Tensor")
def clamp_below(t: Call, x: Term, low: Term) -> Term:
    return clamp(t, x, low, None)


@aten("clamp_max", "clamp_max.Tensor")
def clamp_above(t: Call, x: Term, high: Term) -> Term:
    return clamp(t, x, None, high)


@aten("where.self", "where.ScalarOther", "where.ScalarSelf", "where.Scalar")
def where(t: Call, condition: Term, a: Term, b: Term) -> Term:
    return t.ops.where(condition, t.tensor(a) if is_number(b) else t.cast(a), t.cast(b))


@aten("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(t: Call, x: Term, mask: Term, value: Term) -> Term:
    return t.ops.where(mask, t.cast(value), x)


@aten("_to_copy", "prims.convert_element_type", "clone", "alias", "alias_copy", "prims.view_of")
@aten("lift_fresh", "lift_fresh_copy")
def copy_as(t: Call, x: Term, *_: Any) -> Term:
    return t.tensor(x)


@aten("copy")
def copy_into(t: Call, x: Term, source: Term, *_: Any) -> Term:
    extra = max(source.rank - len(t.shape), 0)
    return t.broadcast(t.cast(source.reshape(source.shape[extra:])), t.shape)


@aten("detach", "detach_copy")
def detach(t: Call, x: Term) -> Term:
    return t.detach(x)


@aten("view.dtype", "view_copy.dtype")
def view_as_dtype(t: Call, x: Term, *_: Any) -> Term:
    return x if x.dtype == t.dtype else t.detach(t.ops.bitcast(x, t.dtype))
