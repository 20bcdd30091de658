"""Linear quantization, and products of block-scaled floats."""

import numpy as np

from opspec.program.rounding import nearest
from opspec.reference.accumulation import is_repetitive
from opspec.reference.bounded import (
    UNIFORM,
    Bounded,
    Error,
    abs_or_zero,
    downcast,
    make_constant,
    make_error,
    upcast,
    with_error,
    with_unknown,
)
from opspec.reference.ops.arithmetic import add, divide, has_exact_reciprocal, multiply, subtract
from opspec.reference.ops.conversion import convert
from opspec.reference.ops.functions import round_
from opspec.reference.ops.logic import where
from opspec.reference.ops.products import matmul, transpose_matrices
from opspec.reference.precision import SIGMAS, get_context, get_precision
from opspec.reference.propagation import map_elements, map_step_function, move_elements
from opspec.reference.registry import reference
from opspec.reference.sums import with_storage_error
from opspec_lowering.graph import Array, Shape
from opspec_lowering.graph.dtypes import BF16, BOOL, F32, I8, I32, I64, U8, DType

# Of a block's largest magnitude, with room for the roundings of its scale in f32.
_HALF_STEP = 0.5 / 127 + 4 * F32.epsilon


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
        if dtype.is_integer and dtype.bits <= 16:  # a sum that does not saturate is exact
            y = map_step_function(np.add, y, shift)
        else:
            adds = Bounded((shift.value != 0) | (shift.radius > 0), BOOL)  # adding 0 is exact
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


@reference
def matmul_nbits(
    a: Bounded,
    b: Bounded,
    scale: Bounded,
    zero_point: Bounded | None,
    block_size: int,
    round_to: DType | None,
) -> Bounded:
    step, zero = (
        convert(_broadcast_parameter(x, b.shape, 1, block_size), a.dtype.working)
        for x in (scale, zero_point or make_constant(0, a.dtype))
    )
    codes = convert(b, a.dtype.working)
    w = map_elements(lambda q, z, s: (q - z) * s, codes, zero, step, dtype=a.dtype)
    if not get_context().values_only:
        w = with_error(w, _bound_dequantization(w.value, zero.value * step.value, a.dtype))
        if round_to == I8:
            a = _with_block_quantization_error(a, block_size)
        elif round_to and round_to.epsilon > a.dtype.epsilon:  # for a product in that dtype
            a, w = (with_storage_error(x, round_to) for x in (a, w))
    return matmul(a, transpose_matrices(w))


def _bound_dequantization(weights: Array, shift: Array, dtype: DType) -> Error:
    """Kernels may compute q·scale - shift, with the shift held in `dtype` for a whole block."""
    row = get_precision(dtype)
    own = abs_or_zero(weights) * row.unit_roundoff + row.underflow_error
    own += abs_or_zero(weights + shift) * get_precision(dtype.working).unit_roundoff
    shared = abs_or_zero(nearest(shift, dtype).astype(np.float64) - shift)
    return Error(own + shared, own * (0.75 * UNIFORM), shared * UNIFORM)


def _with_block_quantization_error(x: Bounded, block_size: int) -> Bounded:
    """Adds the error of rounding each block to whole multiples of its largest magnitude / 127."""
    if not x.value.size:
        return x
    length, size = x.shape[-1], np.abs(x.value) + x.radius
    tops = np.maximum.reduceat(size, range(0, length, block_size), -1)
    half = np.take(tops, np.arange(length) // block_size, -1) * _HALF_STEP
    radius = abs_or_zero(np.minimum(half, size))
    if is_repetitive(x.value, x.dtype):
        error = make_error(radius)
    else:  # what rounds to zero is lost in full, which is no noise
        lost = np.where(size < half, radius, 0)
        error = Error(radius, np.minimum(radius, abs_or_zero(half) * UNIFORM), lost / SIGMAS)
    return with_unknown(with_error(x, error), ~np.isfinite(half))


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
