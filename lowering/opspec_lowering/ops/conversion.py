"""From one dtype to another."""

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import (
    BOOL,
    F32,
    F64,
    DType,
)
from opspec_lowering.graph.errors import require
from opspec_lowering.graph.extents import (
    is_dynamic,
)
from opspec_lowering.ops.record import need, primitive
from opspec_lowering.ops.rules import (
    keep_nan,
)
from opspec_lowering.ops.tensor import Ops, Tensor
from opspec_lowering.ops.traits import Trait


@primitive(Trait.JUMPING, Trait.STORAGE)
def convert(x: Tensor, dtype: DType, saturate: bool = False) -> TensorType:
    """Rounds to nearest even, wraps integer to integer, and truncates and saturates float to
    integer, where NaN gives 0. `saturate` clamps to the finite range in every case. f4e2m1fn
    always saturates, and NaN gives 0. f8e8m0fnu takes the exponent, so magnitudes round down."""
    return TensorType(dtype, x.shape)


convert.def_gradient()(lambda ops, dz, z: {"x": dz})


@convert.def_formula
def _convert_formula(ops: Ops, x: Tensor, dtype: DType, saturate: bool) -> Tensor:
    """Every target has all but `saturate`."""
    need(saturate, f"{x.dtype} as {dtype}")
    if BOOL in (x.dtype, dtype) or (x.dtype.is_float and dtype.is_integer):
        return x.to(dtype)
    if dtype.is_float:
        a = x.to(F64 if F64 in (x.dtype, dtype) else F32)
        return keep_nan(a, ops.clip(a, dtype.lowest, dtype.highest)).to(dtype)
    low = dtype.lowest if dtype.lowest > x.dtype.lowest else None
    return ops.clip(x, low, dtype.highest if dtype.highest < x.dtype.highest else None).to(dtype)


@primitive(Trait.PARTIAL, Trait.STORAGE)
def bitcast(x: Tensor, dtype: DType) -> TensorType:
    """The same bits, read as another dtype. If the widths differ, the last extent changes to fit
    and the first of the narrow elements is in the low bits. So it packs and unpacks 4-bit data."""
    require(BOOL not in (x.dtype, dtype), f"bool has no fixed bits, got {x} to {dtype}")
    if x.dtype.bits == dtype.bits:
        return TensorType(dtype, x.shape)
    require(
        x.rank and not is_dynamic(x.shape[-1]) and x.shape[-1] * x.dtype.bits % dtype.bits == 0,
        f"needs a static last axis that holds whole elements of {dtype}, got {x}",
    )
    return TensorType(dtype, (*x.shape[:-1], x.shape[-1] * x.dtype.bits // dtype.bits))
