"""arith and math on floats."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from opspec.mlir.literals import parse_integers
from opspec.mlir.machine import IMPLEMENTATIONS, Machine, Value, implements
from opspec.mlir.syntax import Op
from opspec.mlir.types import parse_type
from opspec.reference.bounded import (
    Bounded,
    make_constant,
    with_flush_error,
    with_radius,
    with_rounding_error,
)
from opspec.reference.ops import arithmetic, functions, logic
from opspec.reference.ops.conversion import convert
from opspec.reference.propagation import map_elements, map_step_function, with_library_error
from opspec.reference.registry import REFERENCES
from opspec.reference.sums import cast_sum
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import BOOL, F32, DType

_SAME_NAME = "exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan sinh cosh tanh erf floor"
_INVERTED = ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
_AS_THE_REFERENCE = {
    **{f"math.{name}": name for name in f"{_SAME_NAME} ceil trunc isnan isinf isfinite".split()},
    **{f"math.a{name}": f"arc{name}" for name in _INVERTED},
    "math.absf": "abs",
    "math.fpowi": "pown",
    "math.powf": "pow",
    "math.roundeven": "round",
    "arith.addf": "add",
    "arith.subf": "subtract",
    "arith.mulf": "multiply",
    "arith.divf": "divide",
    "arith.remf": "fmod",
    "arith.negf": "negative",
    "arith.maximumf": "maximum",
    "arith.minimumf": "minimum",
}
# Data that a function's first operand can be given if it is outside the domain.
DOMAINS = {
    **dict.fromkeys(("log", "log2", "log10", "log1p", "sqrt", "rsqrt", "pow"), (0.5, 2.0)),
    "arccosh": (1.5, 3.0),
}
_ORDERS = ("equal", "greater", "greater_equal", "less", "less_equal")


@implements(*_AS_THE_REFERENCE)
def _apply_reference(m: Machine, op: Op, operands: list[Value]) -> Value:
    kind = _AS_THE_REFERENCE[op.name]
    formula: Callable[..., Bounded] = REFERENCES[kind]  # type: ignore[assignment]
    y = m.step(kind, formula, *operands)
    if kind in DOMAINS:
        m.note_need(operands[0], *DOMAINS[kind], np.isnan(y.array) & ~np.isnan(operands[0].array))
    return y


def _pick_ignoring_nan(pick: np.ufunc, a: Bounded, b: Bounded) -> Bounded:
    return map_elements(pick, a, b)


def _round_half_away(values: Array) -> Array:
    whole = np.trunc(values)
    return np.where(np.abs(values - whole) >= 0.5, whole + np.sign(values), whole)


def _copysign(size: Bounded, sign: Bounded) -> Bounded:
    sign = with_flush_error(sign)
    y = map_elements(lambda a: np.copysign(a, sign.value), size, slopes=lambda _: (1.0,))
    # A computed zero or NaN may have either sign.
    either = ~(np.abs(sign.value) > sign.radius) & ((sign.radius > 0) | (not sign.is_given))
    reach = np.where(either & ~np.isnan(y.value), 2 * np.abs(y.value), 0)
    return with_radius(y, reach) if reach.any() else y


def _exp(x: Bounded) -> Bounded:
    """A masked score gives exactly 0, so that a row with no other can be told by its sum."""
    masked = (x.value == -np.inf) & (x.radius == 0)
    y = functions.exp(x)
    return logic.where(Bounded(masked, BOOL), make_constant(0, x.dtype), y) if masked.any() else y


def _erfc(x: Bounded) -> Bounded:
    y = map_elements(np.vectorize(math.erfc, otypes=[np.float64]), x)
    return with_library_error(y, functions.get_exp_budget(np.square(x.value)))


def _cbrt(x: Bounded) -> Bounded:
    return with_library_error(map_elements(np.cbrt, x), arithmetic.get_power_budget(x.value, 1 / 3))


def _isnormal(x: Bounded) -> Bounded:
    large = logic.greater_equal(arithmetic.abs_(x), make_constant(x.dtype.smallest_normal, x.dtype))
    return logic.logical_and(large, logic.isfinite(x))


def _flush(x: Bounded) -> Bounded:
    if x.error:  # a step function would make all of its error one that elements share
        is_small = np.abs(x.value) - x.radius < x.dtype.smallest_normal
        return with_radius(x, np.where(is_small, x.dtype.smallest_normal, 0))
    return Bounded(x.value * ~(np.abs(x.value) < x.dtype.smallest_normal), x.dtype)


def _define(name: str, kind: str, formula: Callable[..., Bounded]) -> None:
    IMPLEMENTATIONS[name] = lambda m, _, operands: m.step(kind, formula, *operands)


_define("arith.maxnumf", "maximum", partial(_pick_ignoring_nan, np.fmax))
_define("arith.minnumf", "minimum", partial(_pick_ignoring_nan, np.fmin))
_define("arith.maximumnumf", "maximum", partial(_pick_ignoring_nan, np.fmax))
_define("arith.minimumnumf", "minimum", partial(_pick_ignoring_nan, np.fmin))
_define("arith.flush_denormals", "convert", _flush)
_define("math.cbrt", "sqrt", _cbrt)
_define("math.clampf", "clip", arithmetic.clip)
_define("math.copysign", "sign", _copysign)
_define("math.exp", "exp", _exp)
_define("math.erfc", "erf", _erfc)
_define("math.fma", "add", lambda a, b, c: arithmetic.add(arithmetic.multiply(a, b), c))
_define("math.isnormal", "less", _isnormal)
_define("math.round", "round", partial(map_step_function, _round_half_away))


@implements("math.sincos")
def _sincos(m: Machine, op: Op, operands: list[Value]) -> list[Value]:
    return [m.step("sin", functions.sin, *operands), m.step("cos", functions.cos, *operands)]


@implements("arith.cmpf")
def _cmpf(m: Machine, op: Op, operands: list[Value]) -> Value:
    """Predicates 1 to 7 are ordered; each of 8 to 14 is the negation of one of them."""
    (predicate,) = parse_integers(op.get("predicate"))
    if predicate in (0, 15):
        return m.make_exact(np.array(predicate == 15), BOOL)
    negates = predicate > 7
    ordered = {8: 6, 9: 5, 10: 4, 11: 3, 12: 2, 13: 1, 14: 7}.get(predicate, predicate)

    def holds(a: Bounded, b: Bounded) -> Bounded:
        if ordered == 7 or (operands[0] is operands[1] and ordered in (1, 3, 5)):
            return logic.logical_not(reduce(logic.logical_or, map(logic.isnan, (a, b))))
        if operands[0] is operands[1]:  # however uncertain it is, it is not less than itself
            return Bounded(np.zeros(a.shape), BOOL)
        if ordered == 6:
            return logic.logical_or(logic.less(a, b), logic.greater(a, b))
        made = REFERENCES[_ORDERS[ordered - 1]](a, b)
        assert isinstance(made, Bounded)
        return made

    formula = (lambda a, b: logic.logical_not(holds(a, b))) if negates else holds
    return m.step("less", formula, *operands)


@implements("arith.select")
def _select(m: Machine, op: Op, operands: list[Value]) -> Value:
    return select(m, *operands)


def select(m: Machine, condition: Value, a: Value, b: Value) -> Value:
    m.notify_watcher("where", [condition], condition)
    if condition.shape == () and condition.bounded.error is None:
        return a if condition.array else b
    return m.step("where", logic.where, replace(condition, origins=frozenset()), a, b)


def to_float(x: Bounded, dtype: DType) -> Bounded:
    """A compiler may keep a computed 16-bit value in f32. What it is given, it must round."""
    if x.is_given or dtype.bits != 16 or x.dtype.bits <= 16 or not x.dtype.is_float:
        y = convert(x, dtype)
        return replace(y, is_given=x.is_given and y.error is None)
    return cast_sum(x, dtype) if x.accumulator else with_rounding_error(with_flush_error(x), dtype)


@implements("arith.extf", "arith.truncf", "arith.convertf")
def _convert_float(m: Machine, op: Op, operands: list[Value]) -> Value:
    dtype = parse_type(op.result_types[0]).held
    if operands[0].origins and dtype.bits < operands[0].dtype.bits:
        size = np.abs(operands[0].array)
        m.note_need(
            operands[0], -0.5, 0.5, (size > dtype.highest) & np.isfinite(size) & (dtype.bits > 4)
        )
    return m.step("convert", partial(to_float, dtype=dtype), *operands)


@implements("arith.scaling_extf", "arith.scaling_truncf")
def _convert_scaled(m: Machine, op: Op, operands: list[Value]) -> Value:
    dtype = parse_type(op.result_types[0]).held

    def formula(x: Bounded, scale: Bounded) -> Bounded:
        # Only the scale's exponent counts, so the product is exact but for its range.
        power = 2.0 ** np.floor(np.log2(np.abs(scale.value)))
        factor = power if op.name.endswith("extf") else 1 / power
        y = map_elements(lambda a: a * factor, convert(x, F32), slopes=lambda _: (factor,))
        return convert(with_flush_error(y), dtype)

    return m.step("convert", formula, *operands)
