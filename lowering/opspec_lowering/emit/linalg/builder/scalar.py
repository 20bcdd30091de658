"""One element inside a linalg body. MLIR's integers have no sign, so the dtype goes along."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from opspec_lowering.emit.linalg.bindings import arith, ir, linalg
from opspec_lowering.graph.dtypes import BOOL, E8M0, F4, F32, I32, DType

INDEX = DType("index", "signed", 64, "index", np.dtype("int64"))


def element_type(dtype: DType) -> Any:
    return ir.Type.parse(dtype.mlir)


def _create(name: str, dtype: DType, *operands: "Scalar", **attributes: Any) -> "Scalar":
    values = [operand.value for operand in operands]
    created = ir.Operation.create(name, [element_type(dtype)], values, attributes)
    return Scalar(created.result, dtype)


def _by_kind(dtype: DType, floating: str, signed: str, unsigned: str) -> str:
    return floating if dtype.is_float else signed if dtype.is_signed else unsigned


@dataclass(frozen=True, eq=False)
class Scalar:
    value: Any
    dtype: DType

    def like(self, other: "Scalar | float") -> "Scalar":
        return other if isinstance(other, Scalar) else number(other, self.dtype)

    def apply(self, name: str, *others: "Scalar | float") -> "Scalar":
        """The MLIR op of this name, such as `math.exp`, with a result of this dtype."""
        return _create(name, self.dtype, self, *map(self.like, others))

    def _arith(
        self, other: "Scalar | float", floating: str, signed: str, unsigned: str
    ) -> "Scalar":
        return self.apply("arith." + _by_kind(self.dtype, floating, signed, unsigned), other)

    def __add__(self, other: "Scalar | float") -> "Scalar":
        return self._arith(other, "addf", "addi", "addi")

    def __radd__(self, other: float) -> "Scalar":
        return self.like(other) + self

    def __sub__(self, other: "Scalar | float") -> "Scalar":
        return self._arith(other, "subf", "subi", "subi")

    def __rsub__(self, other: float) -> "Scalar":
        return self.like(other) - self

    def __mul__(self, other: "Scalar | float") -> "Scalar":
        return self._arith(other, "mulf", "muli", "muli")

    def __rmul__(self, other: float) -> "Scalar":
        return self.like(other) * self

    def __truediv__(self, other: "Scalar | float") -> "Scalar":
        """Integers truncate. The caller keeps an integer divisor from being 0."""
        return self._arith(other, "divf", "divsi", "divui")

    def __rtruediv__(self, other: float) -> "Scalar":
        return self.like(other) / self

    def remainder(self, other: "Scalar | float") -> "Scalar":
        """What `/` leaves, with the dividend's sign."""
        return self._arith(other, "remf", "remsi", "remui")

    def __neg__(self) -> "Scalar":
        return self.apply("arith.negf") if self.dtype.is_float else 0 - self

    def __abs__(self) -> "Scalar":
        if self.dtype.is_float:
            return self.apply("math.absf")
        return self.apply("math.absi") if self.dtype.is_signed else self

    def __and__(self, other: "Scalar | float") -> "Scalar":
        return self.apply("arith.andi", other)

    def __or__(self, other: "Scalar | float") -> "Scalar":
        return self.apply("arith.ori", other)

    def __xor__(self, other: "Scalar | float") -> "Scalar":
        return self.apply("arith.xori", other)

    def __invert__(self) -> "Scalar":
        return self ^ -1

    def _compare(self, other: "Scalar | float", *predicates: str) -> "Scalar":
        predicate, right = _by_kind(self.dtype, *predicates), self.like(other).value
        if self.dtype.is_float:
            return Scalar(arith.cmpf(arith.CmpFPredicate[predicate], self.value, right), BOOL)
        return Scalar(arith.cmpi(arith.CmpIPredicate[predicate], self.value, right), BOOL)

    def __lt__(self, other: "Scalar | float") -> "Scalar":
        return self._compare(other, "OLT", "slt", "ult")

    def __le__(self, other: "Scalar | float") -> "Scalar":
        return self._compare(other, "OLE", "sle", "ule")

    def __gt__(self, other: "Scalar | float") -> "Scalar":
        return self._compare(other, "OGT", "sgt", "ugt")

    def __ge__(self, other: "Scalar | float") -> "Scalar":
        return self._compare(other, "OGE", "sge", "uge")

    def equals(self, other: "Scalar | float") -> "Scalar":
        return self._compare(other, "OEQ", "eq", "eq")

    def differs(self, other: "Scalar | float") -> "Scalar":
        return self._compare(other, "UNE", "ne", "ne")

    def __bool__(self) -> bool:
        raise TypeError("a Scalar has no value until the kernel runs; use select(), & and |")

    def bitcast(self, dtype: DType) -> "Scalar":
        if dtype.mlir == self.dtype.mlir:
            return Scalar(self.value, dtype)
        return _create("arith.bitcast", dtype, self)

    def to(self, dtype: DType) -> "Scalar":
        """Converts as the `convert` op does: defined for every value."""
        source = self.dtype
        if dtype == source:
            return self
        if dtype == BOOL:
            return self.to(source.working).differs(0)
        if INDEX in (source, dtype):
            return self._to_or_from_index(dtype)
        if source.is_float:
            return self._to_float(dtype) if dtype.is_float else self._to_integer(dtype)
        if dtype.is_float:
            wide = self.to(I32) if source == BOOL or source.bits == 4 else self
            name = "arith.sitofp" if wide.dtype.is_signed else "arith.uitofp"
            return _create(name, dtype.working, wide).to(dtype)
        if source == BOOL or dtype.bits > source.bits:
            return _create("arith.extsi" if source.is_signed else "arith.extui", dtype, self)
        return (
            _create("arith.trunci", dtype, self)
            if dtype.bits < source.bits
            else self.bitcast(dtype)
        )

    def _to_or_from_index(self, dtype: DType) -> "Scalar":
        if dtype.is_float or not self.dtype.is_integer:
            return self.to(I32).to(dtype)
        name = "arith.index_cast" if self.dtype.is_signed else "arith.index_castui"
        return _create(name, dtype, self)

    def _to_float(self, dtype: DType) -> "Scalar":
        if F32 not in (self.dtype, dtype):  # no backend has the direct forms for every pair
            return self.to(F32).to(dtype)
        x = abs(self) if dtype == E8M0 else self
        if dtype == F4:  # it has no value for what is out of range
            x = select(x.equals(x), minimum(maximum(x, F4.lowest), F4.highest), 0)
        return _create("arith.extf" if dtype.bits > x.dtype.bits else "arith.truncf", dtype, x)

    def scaled(self, scale: "Scalar") -> "Scalar":
        """A narrow float times its block's scale, in f32."""
        if scale.dtype == E8M0:  # the form that IREE gives to scaled matrix instructions
            return _create("arith.scaling_extf", F32, self, scale)
        return self.to(F32) * scale.to(F32)

    def _to_integer(self, dtype: DType) -> "Scalar":
        # fptosi is poison out of range, so it only ever sees values that fit.
        x = self.to(self.dtype.working)
        above, below = x >= float(dtype.highest + 1), x <= float(dtype.lowest)
        fits = (x > float(dtype.lowest)) & (x < float(dtype.highest + 1))
        through = I32 if dtype.bits < 32 else dtype
        name = "arith.fptosi" if through.is_signed else "arith.fptoui"
        whole = _create(name, through, select(fits, x, 0)).to(dtype)
        return select(above, dtype.highest, select(below, dtype.lowest, whole))


def number(value: float, dtype: DType) -> Scalar:
    mlir_type = element_type(dtype)
    if dtype.is_float:
        if math.isinf(value) and not dtype.has_infinity:
            value = math.copysign(dtype.highest, value)
        attribute = ir.FloatAttr.get(mlir_type, float(value))
    else:
        half = 1 if dtype == BOOL else 1 << (dtype.bits - 1)
        attribute = ir.IntegerAttr.get(mlir_type, (int(value) + half) % (2 * half) - half)
    return _create("arith.constant", dtype, value=attribute)


def loop_index(loop: int) -> Scalar:
    return Scalar(linalg.IndexOp(loop).result, INDEX)


def select(condition: Scalar, a: Scalar | float, b: Scalar | float) -> Scalar:
    typed = a if isinstance(a, Scalar) else b
    if not isinstance(typed, Scalar):
        raise TypeError("select needs a Scalar on one side, for the dtype")
    return _create("arith.select", typed.dtype, condition, typed.like(a), typed.like(b))


def maximum(a: Scalar, b: Scalar | float) -> Scalar:
    """NaN wins, as in NumPy."""
    return a.apply("arith." + _by_kind(a.dtype, "maximumf", "maxsi", "maxui"), b)


def minimum(a: Scalar, b: Scalar | float) -> Scalar:
    return a.apply("arith." + _by_kind(a.dtype, "minimumf", "minsi", "minui"), b)
