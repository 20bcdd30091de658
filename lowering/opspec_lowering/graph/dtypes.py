"""The element types, and how they promote."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, SupportsIndex

import ml_dtypes
import numpy as np


@dataclass(frozen=True, repr=False)
class DType:
    name: str
    kind: Literal["bool", "signed", "unsigned", "float"]
    bits: int
    mlir: str
    numpy: np.dtype[Any]

    def __repr__(self) -> str:
        return self.name

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Each is one object, also when it comes from another process."""
        is_named = dtype_named(self.name) is self
        return (dtype_named, (self.name,)) if is_named else super().__reduce_ex__(protocol)

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @property
    def is_signed(self) -> bool:
        """Whether it holds negative numbers, as most floats do."""
        return self.kind in ("signed", "float") and self.name != "f8e8m0fnu"

    @property
    def is_storage(self) -> bool:
        """Whether it only holds quantized data or their scales, and has no arithmetic."""
        return self.bits == 4 or self.name == "f8e8m0fnu"

    @cached_property
    def has_infinity(self) -> bool:
        return self.is_float and not self.name.endswith(("fn", "fnuz", "fnu"))

    @cached_property
    def highest(self) -> int | float:
        """The largest finite value."""
        if self.is_float:
            return float(ml_dtypes.finfo(self.numpy).max)
        return 1 if self.kind == "bool" else int(ml_dtypes.iinfo(self.numpy).max)

    @cached_property
    def lowest(self) -> int | float:
        if self.is_float:
            return -self.highest if self.is_signed else self.smallest_normal
        return 0 if self.kind == "bool" else int(ml_dtypes.iinfo(self.numpy).min)

    @cached_property
    def epsilon(self) -> float:
        """A float's spacing just above 1."""
        return math.ldexp(1, -int(ml_dtypes.finfo(self.numpy).nmant))

    @cached_property
    def smallest_normal(self) -> float:
        return float(ml_dtypes.finfo(self.numpy).smallest_normal)

    @property
    def working(self) -> "DType":
        """The dtype that functions and composite ops compute in, before they round once."""
        if self.is_float:
            return F32 if self.bits < 32 else self
        return self if self.bits >= 8 else I8 if self.is_signed else U8


def _float(name: str, mlir: str, scalar: Any) -> DType:
    return DType(name, "float", 8 * np.dtype(scalar).itemsize, mlir, np.dtype(scalar))


BOOL = DType("bool", "bool", 8, "i1", np.dtype(bool))
I8, I16, I32, I64 = (
    DType(f"i{bits}", "signed", bits, f"i{bits}", np.dtype(f"int{bits}"))
    for bits in (8, 16, 32, 64)
)
U8, U16, U32, U64 = (
    DType(f"u{bits}", "unsigned", bits, f"i{bits}", np.dtype(f"uint{bits}"))
    for bits in (8, 16, 32, 64)
)
F16 = _float("f16", "f16", np.float16)
BF16 = _float("bf16", "bf16", ml_dtypes.bfloat16)
F32 = _float("f32", "f32", np.float32)
F64 = _float("f64", "f64", np.float64)
FP8 = (
    _float("f8e4m3fn", "f8E4M3FN", ml_dtypes.float8_e4m3fn),
    _float("f8e4m3fnuz", "f8E4M3FNUZ", ml_dtypes.float8_e4m3fnuz),
    _float("f8e5m2", "f8E5M2", ml_dtypes.float8_e5m2),
    _float("f8e5m2fnuz", "f8E5M2FNUZ", ml_dtypes.float8_e5m2fnuz),
)
I4 = DType("i4", "signed", 4, "i4", np.dtype(ml_dtypes.int4))
U4 = DType("u4", "unsigned", 4, "i4", np.dtype(ml_dtypes.uint4))
F4 = DType("f4e2m1fn", "float", 4, "f4E2M1FN", np.dtype(ml_dtypes.float4_e2m1fn))
E8M0 = _float("f8e8m0fnu", "f8E8M0FNU", ml_dtypes.float8_e8m0fnu)
DTYPES = {
    dtype.name: dtype
    for dtype in (
        *(BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64),
        *(*FP8, I4, U4, F4, E8M0),
    )
}
BY_NUMPY_NAME = {dtype.numpy.name: dtype for dtype in DTYPES.values()}
_SPELLINGS = {
    **DTYPES,
    # `int4` is a common word in sweeps, where it stays one.
    **{name: dtype for name, dtype in BY_NUMPY_NAME.items() if dtype not in (I4, U4)},
    **{"fp16": F16, "fp32": F32, "fp64": F64},
}


def dtype_named(word: str) -> DType | None:
    """The dtype for our name or NumPy's, in any letter case."""
    return _SPELLINGS.get(word.lower())


def dtype_of(array: np.ndarray[Any, Any]) -> DType | None:
    return BY_NUMPY_NAME.get(array.dtype.name)


def promote(a: DType, b: DType) -> DType:
    """The common dtype by C++'s rules, as MIGraphX has them. NumPy's differ."""
    if a == b:
        return a
    if a.is_float or b.is_float:
        return F64 if F64 in (a, b) else F32
    if {a, b} == {BOOL, I8}:
        return I8
    widened = [I32 if dtype.bits < 32 else dtype for dtype in (a, b)]
    return max(widened, key=lambda dtype: (dtype.bits, dtype.kind == "unsigned"))
