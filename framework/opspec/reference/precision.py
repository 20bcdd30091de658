"""The per-dtype table that every bound is derived from, and the liberties in force."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from opspec.program.liberties import STRICT, UNBOUNDED_RANGE, Liberties
from opspec.program.tolerance import Tolerance
from opspec_lowering.graph.dtypes import BF16, DTYPES, F16, F32, F64, DType

# How many standard deviations of rounding noise an element may be off.
SIGMAS = 8.0


@dataclass(frozen=True)
class Precision:
    """One dtype's row of the table."""

    unit_roundoff: float
    smallest_normal: float
    flushes_subnormals: bool
    # Beyond the rounding itself. Narrower floats compute in f32, so they take its budgets too.
    divide_ulps: float = 0.0
    math_ulps: float = 0.0
    math_absolute: float = 0.0  # for functions that are only accurate in absolute terms near 0

    @property
    def underflow_error(self) -> float:
        """The most that a rounding or a flush changes a subnormal by."""
        return self.smallest_normal * (1 if self.flushes_subnormals else self.unit_roundoff)


def _make_default_row(dtype: DType) -> Precision:
    row = Precision(dtype.epsilon / 2, dtype.smallest_normal, dtype in (BF16, F32, F64))
    if dtype.bits < 32:
        return row
    # The reference itself rounds in f64, as much as the device does.
    unit = row.unit_roundoff * (2 if dtype == F64 else 1)
    return dataclasses.replace(
        row, unit_roundoff=unit, divide_ulps=2.0, math_ulps=8.0, math_absolute=16 * unit
    )


DEFAULTS = {dtype: _make_default_row(dtype) for dtype in DTYPES.values() if dtype.is_float}
# Vulkan's promises, which CUDA's fast intrinsics also keep.
_FAST_MATH: dict[DType, dict[str, Any]] = {
    F32: {"divide_ulps": 2.5, "math_ulps": 16.0},
    F16: {
        "divide_ulps": 2.5,
        "math_ulps": 4.0,
        "math_absolute": 2.0**-6,
        "flushes_subnormals": True,
    },
}
_FIELDS = {field.name for field in dataclasses.fields(Precision)}


@dataclass(frozen=True)
class Context:
    """The precisions and liberties that references are evaluated under."""

    table: Mapping[DType, Precision]
    allow: Liberties = STRICT
    tolerances: Mapping[str, Tolerance] = field(default_factory=dict)  # that the table is from
    # Filled in along the way: the liberties that would make a difference to this graph.
    bearing: set[str] = field(default_factory=set)
    # Filled in too: the lengths of the sums whose roundings may come to more than a term.
    coarse_sums: list[int] = field(default_factory=list)
    # Under `narrow`, the dtype that the steps of the op at hand may round to.
    step_dtype: DType | None = None
    # The 16-bit dtype of that op's operands, even where a gradient's rule has widened them.
    half_dtype: DType | None = None
    is_gradient: bool = False  # whether that op is a step of such a rule
    # Whether only values are wanted, which spares most of the work.
    values_only: bool = False
    # In a block of a product: how many blocks read the same elements of each factor.
    reuse: tuple[int, int] = (1, 1)


_context = ContextVar("rules", default=Context(DEFAULTS))  # noqa: B039 (nothing reads its set)


def get_context() -> Context:
    return _context.get()


def get_precision(dtype: DType) -> Precision:
    return _context.get().table[dtype]


def get_step_roundoff(dtype: DType) -> float:
    """Gives the unit roundoff of a step inside an op that computes in `dtype`."""
    return get_precision(get_context().step_dtype or dtype).unit_roundoff


def allows(liberty: str) -> bool:
    """Whether a liberty is in force.

    Ask only where the answer matters: a failure is tried under each liberty that was asked about.
    """
    get_context().bearing.add(liberty)
    return liberty in get_context().allow


def get_highest(dtype: DType) -> float:
    """Gives the largest finite value of a float on the way to an output."""
    return float((F64 if UNBOUNDED_RANGE in get_context().allow else dtype).highest)


def has_f64_range(dtype: DType) -> bool:
    """Whether values on the way may be too large or too small for f32 to hold their errors."""
    return get_highest(dtype) == F64.highest


def may_truncate(dtype: DType) -> bool:
    """Whether a result may be rounded toward zero. Vulkan leaves the direction to the device."""
    return dtype in _FAST_MATH and allows("fast_math")


@contextmanager
def use_context(changed: Context) -> Iterator[Context]:
    token = _context.set(changed)
    try:
        yield changed
    finally:
        _context.reset(token)


def use_tolerances(
    tolerances: Mapping[str, Tolerance], allow: Liberties = STRICT
) -> AbstractContextManager[Context]:
    """Evaluates, inside a `with`, under a spec's changes to the table and these liberties."""
    return use_context(Context(_build_table(tolerances, allow), allow, tolerances))


def replace_liberties(allow: Liberties) -> Context:
    """Gives the context that is in force, with these liberties in place of its own."""
    active = get_context()
    if allow == active.allow:
        return active
    return dataclasses.replace(active, table=_build_table(active.tolerances, allow), allow=allow)


def _build_table(tolerances: Mapping[str, Tolerance], allow: Liberties) -> dict[DType, Precision]:
    table = {}
    for dtype, row in DEFAULTS.items():
        changes: dict[str, Any] = {"flushes_subnormals": True} if "flush" in allow else {}
        if "fast_math" in allow:
            changes |= _FAST_MATH.get(dtype, {})
        if dtype.name in tolerances:
            changes |= tolerances[dtype.name].given(_FIELDS)
        if UNBOUNDED_RANGE in allow and dtype.bits >= 16:
            changes["smallest_normal"] = F64.smallest_normal
        table[dtype] = dataclasses.replace(row, **changes) if changes else row
    return table
