"""arith and math on integers, and the casts that they take part in."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from opspec.mlir.literals import parse_integers, wrap_integers
from opspec.mlir.machine import Machine, Value, implements
from opspec.mlir.ops.floats import to_float
from opspec.mlir.syntax import Op
from opspec.mlir.types import Type, parse_type
from opspec.reference.bounded import Bounded, with_unknown
from opspec.reference.ops import arithmetic, bitwise, logic
from opspec.reference.ops.conversion import bitcast, convert
from opspec.reference.propagation import map_elements
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import BOOL, DTYPES, I8, I64, U8

Formula = Callable[..., Bounded]


def as_signed(x: Bounded, type_: Type) -> Bounded:
    if x.dtype != BOOL:
        return x
    return Bounded(-x.value.astype(np.int8), I8, x.error)


def as_unsigned(x: Bounded, type_: Type) -> Bounded:
    if x.dtype == BOOL:
        return convert(x, U8)
    y = convert(x, DTYPES[f"u{x.dtype.bits}"])
    if type_.bits < x.dtype.bits:
        y = replace(y, value=y.value & (2**type_.bits - 1))
    return replace(y, is_given=x.is_given)


def wrap_to_type(x: Bounded, type_: Type) -> Bounded:
    """The low bits of any integer."""
    if x.dtype == BOOL and type_.held == BOOL:
        return x
    if type_.held == BOOL:
        return logic.make_bool(wrap_integers(x.value, type_), x.radius > 0)
    if type_.bits == type_.held.bits:
        y = x if x.dtype == type_.held else convert(x, type_.held)
        return replace(y, is_given=x.is_given, ties=x.ties)
    y = Bounded(wrap_integers(x.value, type_), type_.held, x.error)
    return with_unknown(
        y, (x.radius > 0) & (np.abs(y.value + 0.5) + x.radius > 2 ** (type_.bits - 1))
    )


def _divide_up(a: Bounded, b: Bounded) -> Bounded:
    return map_elements(lambda p, q: p // q + (p % q != 0), a, b)


def _make_bit_counter(count: Callable[[Array], Array]) -> Formula:
    """`count` takes each element's bits, lowest first."""
    return lambda x, bits: map_elements(
        lambda a: count(a[..., None] >> np.arange(bits, dtype=a.dtype) & 1), x
    )


def _count_leading_zeros(bits: Array) -> Array:
    return np.asarray((bits.cumsum(-1) == 0).sum(-1))


# How each reads its operands, and the op of the reference that it is like.
_PLAIN: dict[str, tuple[Callable[[Bounded, Type], Bounded], str, Formula]] = {
    "addi": (as_signed, "add", arithmetic.add),
    "subi": (as_signed, "subtract", arithmetic.subtract),
    "muli": (as_signed, "multiply", arithmetic.multiply),
    "andi": (as_signed, "bitwise_and", bitwise.bitwise_and),
    "ori": (as_signed, "bitwise_or", bitwise.bitwise_or),
    "xori": (as_signed, "bitwise_xor", bitwise.bitwise_xor),
    "maxsi": (as_signed, "maximum", arithmetic.maximum),
    "minsi": (as_signed, "minimum", arithmetic.minimum),
    "maxui": (as_unsigned, "maximum", arithmetic.maximum),
    "minui": (as_unsigned, "minimum", arithmetic.minimum),
    "absi": (as_signed, "abs", arithmetic.abs_),
    "ipowi": (as_signed, "pow", arithmetic.pow_),
}
_DIVISIONS = {
    "divsi": (as_signed, "floor_divide", arithmetic.divide),
    "divui": (as_unsigned, "floor_divide", arithmetic.divide),
    "remsi": (as_signed, "mod", arithmetic.fmod),
    "remui": (as_unsigned, "mod", arithmetic.fmod),
    "floordivsi": (as_signed, "floor_divide", arithmetic.floor_divide),
    "ceildivsi": (as_signed, "floor_divide", _divide_up),
    "ceildivui": (as_unsigned, "floor_divide", _divide_up),
}
_SHIFTS = {
    "shli": (as_unsigned, "left_shift", bitwise.left_shift),
    "shrui": (as_unsigned, "right_shift", bitwise.right_shift),
    "shrsi": (as_signed, "right_shift", bitwise.right_shift),
}
_ALL = {**_PLAIN, **_DIVISIONS, **_SHIFTS}
_ON_TRUTHS = {"andi": logic.logical_and, "ori": logic.logical_or, "xori": logic.logical_xor}
_COUNTS = {
    "math.ctpop": _make_bit_counter(lambda bits: bits.sum(-1)),
    "math.cttz": _make_bit_counter(_count_leading_zeros),
    "math.ctlz": _make_bit_counter(lambda bits: _count_leading_zeros(bits[..., ::-1])),
}
_ORDERS = (logic.less, logic.less_equal, logic.greater, logic.greater_equal)


@implements(*(f"{'math' if name in ('absi', 'ipowi') else 'arith'}.{name}" for name in _PLAIN))
def _plain(m: Machine, op: Op, operands: list[Value]) -> Value:
    name, type_ = op.name.partition(".")[2], parse_type(op.result_types[0])
    read, kind, formula = _ALL[name]
    if type_.held == BOOL and name in _ON_TRUTHS:
        return m.step(kind, _ON_TRUTHS[name], *operands)
    return m.step(
        kind, lambda *xs: wrap_to_type(formula(*(read(x, type_) for x in xs)), type_), *operands
    )


@implements(*(f"arith.{name}" for name in _DIVISIONS))
def _division(m: Machine, op: Op, operands: list[Value]) -> Value:
    a, b = (x.array for x in operands)
    undefined = b == 0
    m.note_need(operands[1], 1, 64, undefined)
    if op.name.endswith("divsi"):
        undefined = undefined | (b == -1) & (a == -(2 ** (parse_type(op.result_types[0]).bits - 1)))
    return m.leave_open(_plain(m, op, operands), undefined, "divides by zero, or overflows")


@implements(*(f"arith.{name}" for name in _SHIFTS))
def _shift(m: Machine, op: Op, operands: list[Value]) -> Value:
    bits, count = parse_type(op.result_types[0]).bits, operands[1].array
    undefined = (count < 0) | (count >= bits)
    m.note_need(operands[1], 0, bits - 1, undefined)
    return m.leave_open(_plain(m, op, operands), undefined, f"shifts by {bits} bits or more")


@implements(*_COUNTS)
def _count(m: Machine, op: Op, operands: list[Value]) -> Value:
    type_, count = parse_type(op.result_types[0]), _COUNTS[op.name]
    return m.step(
        "invert", lambda x: wrap_to_type(count(as_unsigned(x, type_), type_.bits), type_), *operands
    )


@implements("arith.mulsi_extended", "arith.mului_extended", "arith.addui_extended")
@implements("arith.subui_extended")
def _multiply_extended(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    type_ = parse_type(op.operand_types[0])
    read = as_signed if "mulsi" in op.name else as_unsigned

    def part(shift: int, result: Type, a: Bounded, b: Bounded) -> Bounded:
        p, q = (np.atleast_1d(read(x, type_).value).astype(object) for x in (a, b))
        bits = ({"add": p + q, "sub": p - q, "mul": p * q}[op.name[6:9]] >> shift) % 2**64
        doubtful = a.radius + b.radius > 0
        low = wrap_integers(bits.astype(np.uint64).reshape(doubtful.shape), result)
        return with_unknown(Bounded(low, result.held), doubtful)

    parts = zip((0, type_.bits), map(parse_type, op.result_types), strict=True)
    return [m.step("multiply", partial(part, *each), *operands) for each in parts]


@implements("arith.cmpi")
def _cmpi(m: Machine, op: Op, operands: list[Value]) -> Value:
    (predicate,), type_ = parse_integers(op.get("predicate")), parse_type(op.operand_types[0])
    compare = (logic.equal, logic.not_equal, *_ORDERS, *_ORDERS)[predicate]
    read = as_unsigned if predicate > 5 else as_signed
    for x, other in (operands, operands[::-1]):
        if not other.origins and other.array.size > 1:  # as a length is compared with positions
            m.note_need(x, int(other.array.min()), int(other.array.max()), np.array(False))
    return m.step("less", lambda a, b: compare(read(a, type_), read(b, type_)), *operands)


@implements(
    *(f"arith.{name}" for name in ("extsi", "extui", "trunci", "index_cast", "index_castui"))
)
def _convert_integer(m: Machine, op: Op, operands: list[Value]) -> Value:
    source, result = parse_type(op.operand_types[0]), parse_type(op.result_types[0])
    read = as_unsigned if op.name.endswith("ui") else as_signed
    if result.element == "index":  # it may have only 32 bits on the device
        m.trace.narrow |= operands[0].origins
    return m.step("convert", lambda x: wrap_to_type(read(x, source), result), *operands)


@implements("arith.sitofp", "arith.uitofp")
def _to_float(m: Machine, op: Op, operands: list[Value]) -> Value:
    source, result = parse_type(op.operand_types[0]), parse_type(op.result_types[0])
    read = as_unsigned if op.name == "arith.uitofp" else as_signed
    if (
        read is as_unsigned and source.bits > 16
    ):  # a small negative number would be read as a vast one
        m.note_need(operands[0], 0, 1 << source.bits // 2 + 2, np.array(False))
    return m.step("convert", lambda x: to_float(read(x, source), result.held), *operands)


@implements("arith.fptosi", "arith.fptoui")
def _to_integer(m: Machine, op: Op, operands: list[Value]) -> Value:
    result, (x,) = parse_type(op.result_types[0]), operands
    low, high = -(2.0 ** (result.bits - 1)), 2.0 ** (result.bits - 1)
    through = I64
    if op.name == "arith.fptoui":
        low, high, through = 0.0, 2 * high, DTYPES["u64"] if result.bits == 64 else I64
    y = m.step("convert", lambda a: wrap_to_type(convert(a, through), result), x)
    outside = ~((np.trunc(x.array) >= low) & (x.array < high))
    m.note_need(x, 0.0, min(high - 1, 100.0), outside)
    reach = x.bounded.radius
    near = (np.trunc(x.array - reach) < low) | (x.array + reach >= high)
    return m.leave_open(
        m.leave_open(y, near & ~outside), outside, "converts a value that does not fit"
    )


@implements("arith.bitcast", "tensor.bitcast")
def _bitcast(m: Machine, op: Op, operands: list[Value]) -> Value:
    source, result = parse_type(op.operand_types[0]), parse_type(op.result_types[0])
    return m.step("convert", lambda x: from_bits(to_bits(x, source), result), *operands)


def to_bits(x: Bounded, type_: Type) -> Bounded:
    """As an unsigned integer."""
    if type_.is_integer:
        return as_unsigned(x, type_)
    return replace(bitcast(x, DTYPES[f"u{x.dtype.bits}"]), is_given=x.is_given)


def from_bits(bits: Bounded, type_: Type) -> Bounded:
    if type_.is_integer:
        return wrap_to_type(bits, type_)
    raw = bits.value.astype(f"u{type_.held.numpy.itemsize}")
    return with_unknown(
        Bounded(raw.view(type_.held.numpy), type_.held, is_given=bits.is_given), bits.radius > 0
    )
