"""Linear quantization, and products of block-scaled floats."""

import numpy as np

from opspec.reference.bounded import Bounded, downcast, upcast, with_unknown
from opspec.reference.ops.arithmetic import add, divide, has_exact_reciprocal, multiply, subtract
from opspec.reference.ops.conversion import convert
from opspec.reference.ops.functions import round_
from opspec.reference.ops.logic import where
from opspec.reference.ops.products import matmul, transpose_matrices
from opspec.reference.propagation import map_elements, move_elements
from opspec.reference.registry import reference
from opspec_lowering.graph import Array, Shape
from opspec_lowering.graph.dtypes import BF16, BOOL, F32, I32, I64, U8, DType


@reference
def quantize_linear(
    x: Bounded,
    scale: Bounded,
    zero_point: Bounded | None,
    axis: int,
    block_size: int,
    dtype: DType | None,
    saturate: bool,
) -> Bounded:
    dtype = dtype or (zero_point.dtype if zero_point else U8)
    y = _divide_by_scale(upcast(x), upcast(_broadcast_parameter(scale, x.shape, axis, block_size)))
    if dtype.is_integer:
        y = round_(y)
    if zero_point:
        shift = convert(_broadcast_parameter(zero_point, x.shape, axis, block_size), y.dtype)
        adds = Bounded((shift.value != 0) | (shift.radius > 0), BOOL)  # adding 0 does not round
        y = where(adds, add(y, shift), y)
    return convert(y, dtype, saturate)


@reference
def dequantize_linear(
    x: Bounded,
    scale: Bounded,
    zero_point: Bounded | None,
    axis: int,
    block_size: int,
    dtype: DType | None,
) -> Bounded:
    step = upcast(_broadcast_parameter(scale, x.shape, axis, block_size))
    if zero_point:
        wide = step.dtype if x.dtype.is_float else I32 if x.dtype.bits < 32 else I64
        shift = _broadcast_parameter(zero_point, x.shape, axis, block_size)
        x = subtract(convert(x, wide), convert(shift, wide))
    default = F32 if scale.dtype.is_storage else scale.dtype
    return downcast(multiply(convert(x, step.dtype), step), dtype or default)


@reference
def scaled_matmul(
    a: Bounded, b: Bounded, a_scale: Bounded, b_scale: Bounded, block_size: int, out: DType
) -> Bounded:
    def apply_scale(x: Bounded, scale: Bounded) -> Bounded:
        """Scales an operand. It has at most 8 bits, so that is exact in bf16 within f32's range."""
        step = upcast(_broadcast_parameter(scale, x.shape, -1, block_size))
        y = map_elements(np.multiply, upcast(x), step, dtype=BF16)
        return with_unknown(y, np.isfinite(y.value) & (np.abs(y.value) > BF16.highest))

    return matmul(apply_scale(a, a_scale), transpose_matrices(apply_scale(b, b_scale)), F32, out)


def _divide_by_scale(x: Bounded, scale: Bounded) -> Bounded:
    """Computes x / scale. By a power of two that is exact, so a tie must go to the even side."""
    is_exact = Bounded(has_exact_reciprocal(scale), BOOL)
    return where(is_exact, map_elements(np.divide, x, scale), divide(x, scale))


def _broadcast_parameter(parameter: Bounded, shape: Shape, axis: int, block_size: int) -> Bounded:
    """Spreads a scale or zero point over its axis or its blocks, to broadcast with the tensor."""

    def move(values: Array) -> Array:
        if values.size == 1:
            return values.reshape(())
        if block_size:
            return np.take(values, np.arange(shape[axis]) // block_size, axis)
        return values.reshape([len(values)] + [1] * (len(shape) - 1 - axis % len(shape)))

    return move_elements(move, parameter, repeats=True)
