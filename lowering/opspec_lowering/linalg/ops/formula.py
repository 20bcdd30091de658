"""How a scalar formula becomes an elementwise op in any dtype."""

from collections.abc import Callable

from opspec_lowering.graph.dtypes import BOOL, F32, DType
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.builder import Scalar, Tensor
from opspec_lowering.linalg.ops.rules import require_float

Formula = Callable[..., Scalar]


def computed(formula: Formula, operands: tuple[Tensor, ...], inner: DType, out: DType) -> Tensor:
    def body(*elements: Scalar) -> Scalar:
        return formula(*(element.to(inner) for element in elements)).to(out)

    return builder.elementwise(body, *operands, dtype=out)


def native(formula: Formula, *operands: Tensor, out: DType | None = None) -> Tensor:
    """In the operands' own dtype, as front ends send it. fp8 has no arithmetic, so it widens."""
    dtype = operands[0].dtype
    return computed(
        formula, operands, F32 if dtype.is_float and dtype.bits == 8 else dtype, out or dtype
    )


def widened(formula: Formula, *operands: Tensor) -> Tensor:
    """In f32 at least, rounded once."""
    dtype = operands[0].dtype
    return computed(formula, operands, dtype.working, dtype)


def function(formula: Formula, *operands: Tensor) -> Tensor:
    """A function that only floats have."""
    require_float(operands[0])
    return widened(formula, *operands)


def logical(formula: Formula, *operands: Tensor) -> Tensor:
    """On truth values: anything but zero is true."""
    return computed(formula, operands, BOOL, BOOL)
