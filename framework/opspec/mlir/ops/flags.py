"""The attributes that many ops of arith and math share: promises, liberties and rounding modes.

Where a promise is broken the result is poison, so the op asks for data that keeps it.
"""

import math
import re
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from opspec.mlir.literals import parse_integers
from opspec.mlir.machine import Implementation, Machine, Value, collect_origins, honours
from opspec.mlir.ops.integers import as_signed, as_unsigned
from opspec.mlir.syntax import Op
from opspec.mlir.types import parse_type
from opspec.program.rounding import nearest, spacing
from opspec.reference.bounded import (
    Bounded,
    abs_or_zero,
    with_flush_error,
    with_radius,
    with_unknown,
)
from opspec.reference.precision import get_context, get_precision, replace_liberties, use_context
from opspec.reference.propagation import map_step_function
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import F64, DType
from opspec_lowering.graph.errors import require

_FAST = {"reassoc", "nnan", "ninf", "nsz", "arcp", "contract", "afn"}
_UNWRAPPED: dict[str, Callable[..., Array]] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.shli": lambda a, count: a * 2.0 ** np.clip(count, 0, 64),
    "arith.trunci": lambda a: a,
}
_LARGEST_DIVISOR, _LARGEST_SHIFT = 4, 3  # that an input is given if they must leave no remainder
_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")


def read_flags(op: Op, key: str) -> set[str]:
    """The words in an attribute such as `#arith.fastmath<nnan,ninf>`."""
    flags = set(re.findall(r"\w+", op.get(key).partition("<")[2])) - {"none"}
    return _FAST if "fast" in flags else flags


@honours("fastmath")
def _apply_fast_math(run: Implementation, m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    """Every bound already allows what nsz, arcp and contract do."""
    if not (flags := read_flags(op, "fastmath")):
        return m.list_results(run, op, operands)
    require(flags <= _FAST, f"the evaluator cannot honour its {op.get('fastmath')}")
    allow = get_context().allow
    with use_context(replace_liberties(allow | {"fast_math"} if "afn" in flags else allow)):
        ys = m.list_results(run, op, operands)
    if "reassoc" in flags and op.name in ("arith.addf", "arith.subf"):
        # In another order, either operand may be rounded into a sum of its own size.
        sizes = sum(abs_or_zero(x.array) for x in operands)
        reach = sizes * get_precision(ys[0].dtype).unit_roundoff
        ys = [m.step("reshape", lambda y: with_radius(y, np.asarray(reach)), ys[0])]
    return [require_finite(m, op, y, *operands) for y in ys]


def require_finite(m: Machine, op: Op, y: Value, *operands: Value) -> Value:
    """A result, with poison where it or an operand breaks the op's nnan or ninf."""
    for flag in sorted(read_flags(op, "fastmath") & {"nnan", "ninf"}):
        marks = (
            np.isnan(x.array) if flag == "nnan" else np.abs(x.array) > x.dtype.highest
            for x in (y, *operands)
            if x.dtype.is_float
        )
        y = m.leave_open(y, reduce(np.logical_or, marks), f"breaks its promise {flag}")
    return y


@honours("overflowFlags")
def _forbid_overflow(run: Implementation, m: Machine, op: Op, operands: list[Value]) -> Value:
    (y,) = m.list_results(run, op, operands)
    source, result = parse_type(op.operand_types[0]), parse_type(op.result_types[0])
    for flag in sorted(read_flags(op, "overflowFlags")):
        read = as_signed if flag == "nsw" else as_unsigned
        # Wrapping changes a result by far more than floats can be off.
        true = _UNWRAPPED[op.name](*(read(x.bounded, source).value * 1.0 for x in operands))
        is_broken = np.abs(true - read(y.bounded, result).value) > 2.0 ** (result.bits - 1)
        m.trace.narrow |= collect_origins(operands)
        if np.any(is_broken & m.active):
            _ask_for_room(m, op, operands, flag == "nsw", is_broken)
        y = m.leave_open(y, is_broken, f"breaks its promise {flag}")
    return y


def _ask_for_room(
    m: Machine, op: Op, operands: list[Value], is_signed: bool, is_broken: Array
) -> None:
    bits = parse_type(op.result_types[0]).bits
    high = 1 << max(bits // 2 - 1 if op.name in ("arith.muli", "arith.shli") else bits - 3, 0)
    ranges = [(-high if is_signed else 0, high)] * len(operands)
    if op.name == "arith.shli":
        ranges[1] = 0, max(bits // 2 - 1, 0)
    elif op.name == "arith.subi" and not is_signed:
        a, b = operands
        low = (high if b.origins else int(b.array.max())) if a.origins else int(a.array.min())
        ranges = [(low, low + high), (0, low)]
    for x, ends in zip(operands, ranges, strict=True):
        m.note_need(x, *ends, is_broken)


@honours("isExact")
def _forbid_remainder(run: Implementation, m: Machine, op: Op, operands: list[Value]) -> Value:
    (y,), (a, b), type_ = (
        m.list_results(run, op, operands),
        operands,
        parse_type(op.result_types[0]),
    )
    is_shift, is_signed = "shr" in op.name, op.name.endswith("si")
    read = as_signed if is_signed else as_unsigned
    dividend, divisor = (read(x.bounded, type_).value for x in operands)
    quotient = read(y.bounded, type_).value
    is_broken = (quotient << divisor if is_shift else quotient * divisor) != dividend
    low, high = (0, _LARGEST_SHIFT) if is_shift else (1, _LARGEST_DIVISOR)
    m.note_need(b, low, high, np.array(False))
    each = range(low, high + 1) if b.origins else np.unique(divisor).tolist()
    step = math.lcm(*(1 << min(max(n, 0), type_.bits) if is_shift else n or 1 for n in each))
    most = (1 << type_.bits - 1) - 1
    m.note_need(a, -most * is_signed, most, np.array(False), multiple_of=step)
    return m.leave_open(y, is_broken, "breaks its promise exact")


@honours("nonNeg")
def _forbid_negatives(run: Implementation, m: Machine, op: Op, operands: list[Value]) -> Value:
    (y,), (x,), type_ = m.list_results(run, op, operands), operands, parse_type(op.operand_types[0])
    is_broken = as_signed(x.bounded, type_).value < 0
    m.trace.narrow |= x.origins
    m.note_need(x, 0, (1 << type_.bits - 1) - 1, is_broken)
    return m.leave_open(y, is_broken, "breaks its promise nneg")


def read_rounding_mode(op: Op) -> str:
    """Nothing for the usual one."""
    text = op.get("roundingmode")
    mode = next((each for each in _MODES if each in text), "")
    mode = mode or _MODES[parse_integers(text or "0")[0]]
    return "" if mode == _MODES[0] else mode


def _add_sticky(a: Array, b: Array) -> Array:
    """a + b, moved off its place in f64 toward what that lost. It then rounds as the true sum."""
    total = a + b
    lost = np.nan_to_num((a - (total - (total - a))) + (b - (total - a)))
    return np.where(lost == 0, total, np.nextafter(total, np.copysign(np.inf, lost)))


# In f64, each of these rounds to a narrower dtype as its true result does.
_UNROUNDED: dict[str, Callable[..., Array]] = {
    "arith.addf": _add_sticky,
    "arith.subf": lambda a, b: _add_sticky(a, -b),
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "math.fma": lambda a, b, c: _add_sticky(a * b, c),
    "arith.truncf": lambda a: a,
    "arith.convertf": lambda a: a,
    "arith.scaling_truncf": lambda a, scale: a / 2.0 ** np.floor(np.log2(np.abs(scale))),
}


def _round(mode: str, dtype: DType, values: Array) -> Array:
    step, size = spacing(abs_or_zero(values), dtype), np.abs(values)
    if mode == "to_nearest_away":
        rounded = np.floor(size / step + 0.5) * step
    else:
        grows = {"upward": values > 0, "downward": values < 0}.get(mode, np.isinf(values))
        shrunk = np.minimum(np.floor(size / step) * step, dtype.highest)
        rounded = np.where(grows | np.isinf(values), np.ceil(size / step) * step, shrunk)
    return nearest(np.copysign(rounded, values), dtype).astype(np.float64)


@honours("roundingmode")
def _apply_rounding_mode(
    run: Implementation, m: Machine, op: Op, operands: list[Value]
) -> list[Value]:
    if not (mode := read_rounding_mode(op)):
        return m.list_results(run, op, operands)
    dtype = parse_type(op.result_types[0]).held
    require(dtype != F64, "the evaluator cannot honour its attribute roundingmode in f64")
    round_ = partial(_round, mode, dtype)

    def formula(*xs: Bounded) -> Bounded:
        y = map_step_function(lambda *a: round_(_UNROUNDED[op.name](*a)), *xs, dtype=dtype)
        near_pole = (op.name == "arith.divf") & (np.abs(xs[-1].value) < xs[-1].radius)
        return with_flush_error(with_unknown(y, near_pole))

    return [m.step("convert" if len(operands) == 1 else "add", formula, *operands)]
