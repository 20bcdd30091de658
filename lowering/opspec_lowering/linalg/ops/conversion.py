"""From one dtype to another."""

from opspec_lowering.graph.dtypes import BOOL, F32, F64, DType
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Scalar, Tensor, maximum, minimum
from opspec_lowering.linalg.builder.bits import reinterpreted
from opspec_lowering.linalg.registry import op


@op
def convert(x: Tensor, dtype: DType, saturate: bool = False) -> Tensor:
    """Rounds to nearest even, wraps integer to integer, and truncates and saturates float to
    integer, where NaN gives 0. `saturate` clamps to the finite range in every case. f4e2m1fn
    always saturates, and NaN gives 0. f8e8m0fnu takes the exponent, so magnitudes round down."""
    if not saturate or BOOL in (x.dtype, dtype) or (x.dtype.is_float and dtype.is_integer):
        return builder.cast(x, dtype)
    return builder.elementwise(lambda a: saturated(a, dtype), x, dtype=dtype)


@op
def bitcast(x: Tensor, dtype: DType) -> Tensor:
    """The same bits, read as another dtype. If the widths differ, the last extent changes to fit
    and the first of the narrow elements is in the low bits. So it packs and unpacks 4-bit data."""
    require(BOOL not in (x.dtype, dtype), f"bool has no fixed bits, got {x} to {dtype}")
    if x.dtype.bits == dtype.bits:
        return builder.elementwise(lambda a: a.bitcast(dtype), x, dtype=dtype)
    require(
        x.rank and not is_dynamic(x.shape[-1]) and x.shape[-1] * x.dtype.bits % dtype.bits == 0,
        f"needs a static last axis that holds whole elements of {dtype}, got {x}",
    )
    return reinterpreted(x, dtype)


def saturated(a: Scalar, dtype: DType) -> Scalar:
    if dtype.is_float:
        a = a.to(F64 if F64 in (a.dtype, dtype) else F32)
        return minimum(maximum(a, dtype.lowest), dtype.highest).to(dtype)
    low, high = max(dtype.lowest, a.dtype.lowest), min(dtype.highest, a.dtype.highest)
    return minimum(maximum(a, low), high).to(dtype)
