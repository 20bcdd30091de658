"""`ops.elementwise`, by which a user's lowering calls one of MLIR's own scalar ops."""

from collections.abc import Sequence
from functools import cache

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.bindings import ir
from opspec_lowering.emit.linalg.builder import Value
from opspec_lowering.emit.linalg.walker import entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.attributes import shown
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.ops.record import Op, Operand
from opspec_lowering.ops.rules import broadcast_type


def _infer_type(name: str, operands: Sequence[Operand]) -> TensorType:
    _require_valid(name, operands[0].dtype, len(operands))
    return broadcast_type(*operands)


# It is in no table of ops, since a spec cannot call it.
ELEMENTWISE = Op("elementwise", "", _infer_type)


@entry
def elementwise(name: str, operands: Sequence[Value]) -> Value:
    return builder.elementwise(lambda first, *others: first.apply(name, *others), *operands)


@cache
def _require_valid(name: str, dtype: DType, count: int) -> None:
    with ir.Context() as context, ir.Location.unknown():
        require(context.is_registered_operation(name), f"MLIR has no op named {shown(name)}")
        module = ir.Module.create()
        try:
            with ir.InsertionPoint(module.body):
                builder.number(1, dtype).apply(name, *[1] * (count - 1))
            module.operation.verify()
        except ir.MLIRError as error:
            raise RuleError(str(error.error_diagnostics[0].message)) from None
