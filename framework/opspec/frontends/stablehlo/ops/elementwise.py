"""Functions of each element."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opspec.frontends.mlir.translation import Translation, translates
from opspec.frontends.mlir.undefined import mark_unfitting
from opspec.frontends.stablehlo.ops.shapes import list_others, permute, unpermute
from opspec.frontends.stablehlo.table import stablehlo
from opspec.mlir.syntax import Op
from opspec_lowering.graph.dtypes import BF16, BOOL, DTYPES, F16, F32, DType
from opspec_lowering.graph.errors import require
from opspec_lowering.ops.rules import compute_wide
from opspec_lowering.ops.tensor import Tensor

_UNARY = {
    **{name: name for name in ("abs", "ceil", "floor", "log", "rsqrt", "sign", "sqrt")},
    **{"cosine": "cos", "sine": "sin", "tanh": "tanh", "logistic": "sigmoid"},
    **{"exponential": "exp", "exponential_minus_one": "expm1", "log_plus_one": "log1p"},
    **{"negate": "negative", "not": "invert", "round_nearest_even": "round"},
    **{"is_finite": "isfinite"},
}
_BINARY = {
    **{name: name for name in ("add", "subtract", "multiply", "minimum")},
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor")},
    **{"atan2": "arctan2", "power": "pow", "shift_left": "left_shift"},
}
COMPARISONS = {"EQ": "equal", "NE": "not_equal", "LT": "less", "LE": "less_equal"}
COMPARISONS |= {"GT": "greater", "GE": "greater_equal"}
_BY_BITS = {(5, 10): F16, (8, 7): BF16, (8, 23): F32}


def _elementwise(*names: str) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    return stablehlo(*names, is_elementwise=True)


def _binary(name: str) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    return _elementwise(name, f"chlo.broadcast_{name}")


def call_op(name: str) -> Callable[..., Any]:
    return lambda t, *operands: t.ops.call(name, *operands)


for _theirs, _ours in _UNARY.items():
    _elementwise(_theirs)(call_op(_ours))
for _theirs, _ours in _BINARY.items():
    _binary(_theirs)(call_op(_ours))
_binary("select")(call_op("where"))


def find_integer(dtype: DType, sign: str) -> DType:
    """The one of the same width. `sign` is i or u."""
    return DTYPES[f"{sign}{dtype.bits}"]


def bitcast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else x.ops.bitcast(x, dtype)


@_binary("maximum")
def _maximum(t: Translation, a: Tensor, b: Tensor) -> Tensor:
    """JAX's softmax takes the larger of -inf and a maximum, which would hide that it is one."""
    return b if t.find_number(a) == -math.inf else t.ops.maximum(a, b)


@_elementwise("clamp")
def _clamp(t: Translation, low: Tensor, x: Tensor, high: Tensor) -> Tensor:
    return t.ops.minimum(t.ops.maximum(x, low), high)


@_binary("divide")
def _divide(t: Translation, a: Tensor, b: Tensor) -> Tensor:
    return _guard_division(t, a / b, a, b)


@_binary("remainder")
def _remainder(t: Translation, a: Tensor, b: Tensor) -> Tensor:
    return _guard_division(t, t.ops.fmod(a, b), a, b)


def _guard_division(t: Translation, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if y.dtype.is_float or t.find_number(b) not in (None, 0, -1):
        return y
    y = t.leave_open(y, b == 0, "divides by zero")
    if y.dtype.is_signed:
        y = t.leave_open(y, (a == a.dtype.lowest) & (b == -1), "overflows")
    return y


@_binary("shift_right_arithmetic")
def _shift_right_arithmetic(t: Translation, x: Tensor, count: Tensor) -> Tensor:
    signed = find_integer(x.dtype, "i")
    return (x.to(signed) >> count.to(signed)).to(x.dtype)


@_binary("shift_right_logical")
def _shift_right_logical(t: Translation, x: Tensor, count: Tensor) -> Tensor:
    unsigned = find_integer(x.dtype, "u")
    return (x.to(unsigned) >> count.to(unsigned)).to(x.dtype)


def _shift_by_each_count(t: Translation, x: Tensor) -> Tensor:
    """Along a new last axis."""
    unsigned = find_integer(x.dtype, "u")
    return x.to(unsigned)[..., None] >> t.ops.constant(np.arange(unsigned.bits), unsigned)


@_elementwise("popcnt")
def _popcnt(t: Translation, x: Tensor) -> Tensor:
    return t.ops.reduce_sum(_shift_by_each_count(t, x) & 1, -1).to(x.dtype)


@_elementwise("count_leading_zeros")
def _count_leading_zeros(t: Translation, x: Tensor) -> Tensor:
    return t.ops.reduce_sum(
        t.ops.logical_not(_shift_by_each_count(t, x)).to(x.dtype), -1, out=x.dtype
    )


@_binary("compare")
def _compare(
    t: Translation, a: Tensor, b: Tensor, *, comparison_direction: str, compare_type: str = ""
) -> Tensor:
    compare = getattr(t.ops, COMPARISONS[comparison_direction])
    if a.dtype.is_float and compare_type != "TOTALORDER":
        # Two values with errors are never surely equal, unless one is a copy of the other.
        if a.value == b.value and comparison_direction in ("EQ", "NE"):
            return t.ops.isnan(a) if comparison_direction == "NE" else ~t.ops.isnan(a)
        if comparison_direction == "EQ" and (wins := _find_winners(t, a, b)) is not None:
            return wins
    y: Tensor = compare(a, b)
    if compare_type != "TOTALORDER" or not a.dtype.is_float:
        return y
    # The bits of a computed value are in doubt, so they decide only where its size cannot.
    by_bits = t.ops.isnan(a) | t.ops.isnan(b) | ((a == 0) & (b == 0))
    return t.ops.where(by_bits, compare(_rank_bits(a), _rank_bits(b)), y)


def _find_winners(t: Translation, x: Tensor, extreme: Tensor) -> Tensor | None:
    """`x == max(x, y)` and `x == max(x)` in other words. JAX's gradients ask both."""
    node = t.find_maker(extreme)
    while node and node.op == "reshape":
        node = t.builder.makers.get(node.arguments["x"].name)
    if node is None:
        return None
    own = t.builder.numbers.get(x.value.name, x.value)
    if node.op in ("maximum", "minimum") and node.results == (extreme.value,):
        a, b = node.operands
        other = t.ops.tensor(b if a == own else a)
        return None if own not in (a, b) else x >= other if node.op == "maximum" else x <= other
    if node.op not in ("reduce_max", "reduce_min") or node.arguments["x"] != own:
        return None
    axes = node.arguments["axes"]
    kept = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    if [*[1] * (x.rank - extreme.rank), *extreme.shape] != kept or not x.size:
        return None
    moved = permute(x, order := [*list_others(x.rank, axes), *axes])
    rows = moved.reshape([extreme.size, -1])
    first = t.ops.call(f"arg{node.op[-3:]}", rows, -1)
    is_first = t.ops.one_hot(first, rows.shape[-1], dtype=BOOL).reshape(moved.shape)
    return t.ops.logical_or(unpermute(is_first, order) & ~t.ops.isnan(x), x == extreme)


def _rank_bits(x: Tensor) -> Tensor:
    """Integers that are in IEEE's total order of the floats."""
    bits = bitcast(x, find_integer(x.dtype, "i"))
    return x.ops.where(bits < 0, bits ^ int(bits.dtype.highest), bits)


@_elementwise("convert")
def _convert(t: Translation, x: Tensor) -> Tensor:
    y = x.to(dtype := t.get_result_dtype())
    if not (x.dtype.is_float and dtype.is_integer):
        return y
    return t.leave_open(y, mark_unfitting(x, dtype), f"gets a float that {dtype} cannot hold")


@translates("stablehlo.bitcast_convert")
def _bitcast_convert(t: Translation, op: Op, operands: list[Tensor]) -> Tensor:
    """The narrower type has one more axis."""
    (x,), dtype = operands, t.get_result_dtype()
    require("bool" not in (x.dtype.kind, dtype.kind) or x.dtype == dtype, "it regroups single bits")
    if dtype.bits == x.dtype.bits:
        return bitcast(x, dtype)
    return bitcast(x[..., None], dtype) if dtype.bits < x.dtype.bits else bitcast(x, dtype)[..., 0]


@_elementwise("reduce_precision")
def _reduce_precision(
    t: Translation, x: Tensor, *, exponent_bits: int, mantissa_bits: int
) -> Tensor:
    ops, dtype = t.ops, x.dtype
    own_mantissa = -round(math.log2(dtype.epsilon))
    mantissa, y = min(mantissa_bits, own_mantissa), x
    if (like := _BY_BITS.get((exponent_bits, mantissa))) and like.bits < dtype.bits:
        y = ops.barrier(x.to(like)).to(dtype)  # no liberty may skip this rounding
    elif dropped := own_mantissa - mantissa:
        bits = bitcast(x, find_integer(dtype, "u"))
        to_even = ((bits >> dropped) & 1) + ((1 << dropped - 1) - 1)
        y = ops.where(ops.isnan(x), x, bitcast((bits + to_even) >> dropped << dropped, dtype))
    if exponent_bits >= dtype.bits - 1 - own_mantissa:
        return y
    top = 2 ** (exponent_bits - 1)
    # Sizes from this share of a power of two on round up to it.
    size, share = abs(x.wide()), 1 - 2.0 ** -(mantissa + 2) * (mantissa < own_mantissa)
    y = ops.where(size >= 2.0**top * share, ops.sign(x) * math.inf, y)
    return ops.where(size < 2.0 ** (2 - top) * share, 0, y)


@_elementwise("round_nearest_afz")
def _round_nearest_afz(t: Translation, x: Tensor) -> Tensor:
    whole = t.ops.trunc(x)
    return t.ops.where(abs(x - whole) == 0.5, whole + t.ops.sign(x), t.ops.round(x))


@_elementwise("cbrt")
def _cbrt(t: Translation, x: Tensor) -> Tensor:
    return compute_wide(x, lambda a: t.ops.sign(a) * abs(a) ** (1 / 3))
