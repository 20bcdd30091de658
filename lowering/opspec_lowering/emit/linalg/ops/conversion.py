"""From one dtype to another."""

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import (
    Scalar,
    Value,
    maximum,
    minimum,
)
from opspec_lowering.emit.linalg.builder.bits import reinterpret
from opspec_lowering.emit.linalg.walker import entry
from opspec_lowering.graph.dtypes import BOOL, F32, F64, DType


@entry
def convert(x: Value, dtype: DType, saturate: bool) -> Value:
    if not saturate or BOOL in (x.dtype, dtype) or (x.dtype.is_float and dtype.is_integer):
        return builder.cast(x, dtype)
    return builder.elementwise(lambda a: saturate_element(a, dtype), x, dtype=dtype)


@entry
def bitcast(x: Value, dtype: DType) -> Value:
    if x.dtype.bits == dtype.bits:
        return builder.elementwise(lambda a: a.bitcast(dtype), x, dtype=dtype)
    return reinterpret(x, dtype)


def saturate_element(a: Scalar, dtype: DType) -> Scalar:
    if dtype.is_float:
        a = a.to(F64 if F64 in (a.dtype, dtype) else F32)
        return minimum(maximum(a, dtype.lowest), dtype.highest).to(dtype)
    low, high = max(dtype.lowest, a.dtype.lowest), min(dtype.highest, a.dtype.highest)
    return minimum(maximum(a, low), high).to(dtype)
