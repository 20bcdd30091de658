"""Makes one linalg.generic."""

from collections.abc import Callable, Sequence
from typing import Any

from opspec_lowering.emit.linalg.bindings import ir, linalg
from opspec_lowering.emit.linalg.builder.scalar import Scalar, element_type
from opspec_lowering.graph.dtypes import DType

# From the loop variables to the index of each operand, then of the results.
Indexing = Callable[[list[Any]], Sequence[Sequence[Any]]]


def emit_generic(
    operands: Sequence[Scalar],
    inits: Sequence[Scalar],
    loops: int,
    indexing: Indexing,
    body: Callable[..., Sequence[Scalar]],
) -> list[Any]:
    """Operands and inits are whole tensors with their dtypes. A loop that the results' index
    leaves out is a reduction."""
    variables = [ir.AffineDimExpr.get(loop) for loop in range(loops)]
    *reads, write = (
        [ir.AffineConstantExpr.get(i) if isinstance(i, int) else i for i in index]
        for index in indexing(variables)
    )
    maps = [ir.AffineMap.get(loops, 0, index) for index in reads + [write] * len(inits)]
    kinds = ("parallel" if variable in write else "reduction" for variable in variables)
    created = linalg.GenericOp(
        [init.value.type for init in inits],
        [operand.value for operand in operands],
        [init.value for init in inits],
        ir.ArrayAttr.get([ir.AffineMapAttr.get(each) for each in maps]),
        ir.ArrayAttr.get([ir.Attribute.parse(f"#linalg.iterator_type<{k}>") for k in kinds]),
    )
    dtypes: list[DType] = [each.dtype for each in (*operands, *inits)]
    block = created.regions[0].blocks.append(*map(element_type, dtypes))
    with ir.InsertionPoint(block):
        results = body(*map(Scalar, block.arguments, dtypes))
        linalg.YieldOp([result.value for result in results])
    return list(created.results)
