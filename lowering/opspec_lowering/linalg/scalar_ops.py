"""Asks MLIR whether one of its scalar ops, named by a user, takes so many operands of a dtype."""

from functools import cache

from opspec_lowering.graph.attributes import shown
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.bindings import ir


@cache
def require_valid(name: str, dtype: DType, count: int) -> None:
    with ir.Context() as context, ir.Location.unknown():
        require(context.is_registered_operation(name), f"MLIR has no op named {shown(name)}")
        module = ir.Module.create()
        try:
            with ir.InsertionPoint(module.body):
                builder.number(1, dtype).apply(name, *[1] * (count - 1))
            module.operation.verify()
        except ir.MLIRError as error:
            raise RuleError(str(error.error_diagnostics[0].message)) from None
