"""The per-dtype table that every bound is derived from."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from opspec.spec.schema import Tolerance
from opspec_lowering.dtypes import BF16, DTYPES, F32, F64, DType

# How many standard deviations of rounding noise an element may be off.
SIGMAS = 8.0


@dataclass(frozen=True)
class Precision:
    unit_roundoff: float
    smallest_normal: float
    flushes_subnormals: bool
    # Beyond the rounding itself. Narrower floats compute in f32, so they take its budgets too.
    divide_ulps: float = 0.0
    math_ulps: float = 0.0
    math_absolute: float = 0.0  # for functions that are only accurate in absolute terms near 0


def _default(dtype: DType) -> Precision:
    row = Precision(dtype.epsilon / 2, dtype.smallest_normal, dtype in (BF16, F32, F64))
    if dtype.bits < 32:
        return row
    # The reference itself rounds in f64, as much as the device does.
    unit = row.unit_roundoff * (2 if dtype == F64 else 1)
    return dataclasses.replace(
        row, unit_roundoff=unit, divide_ulps=2.0, math_ulps=8.0, math_absolute=16 * unit
    )


DEFAULTS = {dtype: _default(dtype) for dtype in DTYPES.values() if dtype.is_float}
_table = ContextVar[Mapping[DType, Precision]]("precision", default=DEFAULTS)
_FIELDS = {field.name for field in dataclasses.fields(Precision)}


def precision(dtype: DType) -> Precision:
    return _table.get()[dtype]


@contextmanager
def overridden(tolerances: Mapping[str, Tolerance]) -> Iterator[None]:
    table = dict(DEFAULTS)
    for name, tolerance in tolerances.items():
        if DTYPES[name] in table:
            changes = tolerance.model_dump(include=_FIELDS, exclude_none=True)
            table[DTYPES[name]] = dataclasses.replace(table[DTYPES[name]], **changes)
    token = _table.set(table)
    try:
        yield
    finally:
        _table.reset(token)
