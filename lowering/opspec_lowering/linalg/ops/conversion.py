"""From one dtype to another."""

from opspec_lowering.graph.dtypes import BOOL, F32, F64, DType
from opspec_lowering.graph.errors import require
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Scalar, Tensor, maximum, minimum
from opspec_lowering.linalg.registry import op


@op
def convert(x: Tensor, dtype: DType, saturate: bool = False) -> Tensor:
    """Rounds to nearest even, wraps integer to integer, and truncates and saturates float to
    integer, where NaN gives 0. `saturate` clamps to the finite range in every case."""
    if not saturate or BOOL in (x.dtype, dtype) or (x.dtype.is_float and dtype.is_integer):
        return builder.cast(x, dtype)
    return builder.elementwise(lambda a: saturated(a, dtype), x, dtype=dtype)


@op
def bitcast(x: Tensor, dtype: DType) -> Tensor:
    """The same bits, read as another dtype of the same width."""
    require(BOOL not in (x.dtype, dtype), f"bool has no fixed bits, got {x} to {dtype}")
    require(
        x.dtype.bits == dtype.bits,
        f"the widths must be equal, got {x.dtype.bits} bits in {x} and {dtype.bits} in {dtype}",
    )
    return builder.elementwise(lambda a: a.bitcast(dtype), x, dtype=dtype)


def saturated(a: Scalar, dtype: DType) -> Scalar:
    if dtype.is_float:
        a = a.to(F64 if F64 in (a.dtype, dtype) else F32)
        return minimum(maximum(a, dtype.lowest), dtype.highest).to(dtype)
    low, high = max(dtype.lowest, a.dtype.lowest), min(dtype.highest, a.dtype.highest)
    return minimum(maximum(a, low), high).to(dtype)
