"""iree_linalg_ext's affine quantization. It computes in the dtype of the scale."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from opspec.mlir.affine import parse_maps
from opspec.mlir.literals import parse_integers
from opspec.mlir.machine import Machine, Value, implements
from opspec.mlir.ops.floats import to_float
from opspec.mlir.ops.integers import as_signed, as_unsigned, wrap_to_type
from opspec.mlir.ops.nests import align_with_loops, infer_loop_extents
from opspec.mlir.syntax import Op
from opspec.mlir.types import parse_type
from opspec.reference.bounded import Bounded
from opspec.reference.ops.arithmetic import add, divide, multiply, subtract
from opspec.reference.ops.conversion import convert
from opspec.reference.propagation import map_step_function
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import I64
from opspec_lowering.graph.errors import require


def _align_operands(m: Machine, op: Op, operands: Sequence[Value]) -> list[Value]:
    """The input, the scale and any zero point, each with the axes of the result."""
    maps = parse_maps(op.get("indexing_maps"))
    require(all(None not in each.plain for each in maps), "the evaluator needs plain maps")
    infer_loop_extents(maps, operands)
    order = [loop or 0 for loop in maps[-1].plain]
    return [align_with_loops(m, *pair, order) for pair in zip(operands[:-1], maps, strict=False)]


def _make_reader(op: Op, position: int, key: str) -> Callable[[Bounded], Bounded]:
    read, type_ = as_unsigned if op.get(key) else as_signed, parse_type(op.operand_types[position])
    return lambda x: convert(read(x, type_), I64)


def _confine(m: Machine, x: Value, value: Bounded, ends: Sequence[int]) -> Array:
    """Asks for integers between these ends, and marks those that are not."""
    is_outside = (value.value < ends[0]) | (value.value > ends[1])
    if is_outside.any():
        m.note_need(x, ends[0], ends[1], is_outside)
    return np.asarray(is_outside)


def _read_range(op: Op) -> list[int]:
    return parse_integers(op.get("quant_min")) + parse_integers(op.get("quant_max"))


@implements("iree_linalg_ext.quantize_affine")
def _quantize(m: Machine, op: Op, operands: list[Value]) -> Value:
    (x, scale, *points), result = _align_operands(m, op, operands), parse_type(op.result_types[0])
    low, high = _read_range(op)
    y = m.step("convert", partial(to_float, dtype=scale.dtype), x)
    y = m.step("round", partial(map_step_function, np.rint), m.step("divide", divide, y, scale))
    for point in points:
        zero = m.step("convert", _make_reader(op, 2, "zp_unsigned"), point)
        _confine(m, point, zero.bounded, (low, high))  # or nearly all would be clamped
        y = m.step("add", lambda a, b: add(a, to_float(b, a.dtype)), y, zero)
    y = m.step("clip", partial(map_step_function, lambda a: np.fmin(np.fmax(a, low), high)), y)
    y = m.step("convert", lambda a: wrap_to_type(convert(a, I64), result), y)
    return m.broadcast(y, operands[-1].shape)


@implements("iree_linalg_ext.dequantize_affine")
def _dequantize(m: Machine, op: Op, operands: list[Value]) -> Value:
    x, scale, *points = _align_operands(m, op, operands)
    y = m.step("convert", _make_reader(op, 0, "input_unsigned"), x)
    bits = parse_type(op.operand_types[0]).bits
    lowest = 0 if op.get("input_unsigned") else -(1 << bits - 1)
    storage = lowest, lowest + (1 << bits) - 1
    is_outside = _confine(m, x, y.bounded, _read_range(op) or storage)
    for point in points:
        zero = m.step("convert", _make_reader(op, 2, "zp_unsigned"), point)
        is_outside = is_outside | _confine(m, point, zero.bounded, storage)
        y = m.step("subtract", subtract, y, zero)
    y = m.step("multiply", lambda a, b: multiply(to_float(a, b.dtype), b), y, scale)
    y = m.step("convert", partial(to_float, dtype=operands[-1].dtype), y)
    y = m.leave_open(y, is_outside, "gets an integer outside its range")
    return m.broadcast(y, operands[-1].shape)
