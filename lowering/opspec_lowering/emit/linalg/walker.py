"""The walker whose target is linalg, and the table of its forms."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.bindings import ir
from opspec_lowering.emit.linalg.builder import Emitter, Value
from opspec_lowering.emit.linalg.builder.pointwise import Pointwise
from opspec_lowering.emit.walker import Table, Walker, list_keywords
from opspec_lowering.graph import Location, Node, Number, TensorType
from opspec_lowering.graph.dtypes import I64, DType
from opspec_lowering.graph.extents import is_same_shape
from opspec_lowering.graph.packing import is_packed
from opspec_lowering.ops.record import Function, Op
from opspec_lowering.ops.tensor import Tensor, as_tuple, map_tensors

on_values: dict[str, Callable[..., list[Tensor]]] = {}  # the forms that `entry` adds
entry_on_tensors = Table()  # the few that work on tensors, so that they can call other ops


def entry(form: Function, name: str = "") -> Function:
    """Adds a form that works on MLIR values, under the function's name unless one is given.

    It covers every call. It takes by name those of the op's arguments that it needs, and `result`,
    the result's type, or `results` if there are several. The op's shape rule has checked them.
    """
    taken = list_keywords(form)

    def adapt(ops: "Linalg", types: Sequence[TensorType], /, **arguments: Any) -> list[Tensor]:
        given = map_tensors(arguments, lambda x: x.value) | {"result": types[0], "results": types}
        made = form(**given if taken is None else {key: given[key] for key in taken})
        return list(map(ops.wrap, as_tuple(made)))

    on_values[name or form.__name__.rstrip("_")] = adapt
    return form


def locate(location: Location) -> Any:
    return ir.Location.file(location.file, location.line, location.column)


class Linalg(Walker):
    """A tensor's `value` is a lazy MLIR value. Only a node's result is sure to be emitted, so the
    elementwise steps of a formula end up in one linalg.generic."""

    system, table = "linalg", entry_on_tensors

    def __init__(self, emitter: Emitter) -> None:
        self.emitter = emitter
        self._location: Any = None  # of the node whose ops are being called

    def wrap(self, value: Value) -> Tensor:
        return Tensor(value.type, self, value)

    def literal(self, number: float, dtype: DType) -> Tensor:
        return self.wrap(builder.full(TensorType(dtype), number))

    def constant(self, elements: Any, dtype: DType = I64) -> Tensor:
        array = np.array(elements, dtype.numpy)
        return self.wrap(builder.constant(TensorType(dtype, array.shape), array))

    def emit_number(self, number: Number, reader: Node) -> Tensor:
        literal = super().emit_number(number, reader)
        is_all_constant = all(isinstance(operand, Number) for operand in reader.operands)
        return self.wrap(builder.barrier(literal.value)) if is_all_constant else literal

    def emit(self, op: Op, arguments: dict[str, Any], types: Sequence[TensorType]) -> list[Tensor]:
        if op.is_built_in and op.name in on_values:
            made = on_values[op.name](self, types, **arguments)
        else:
            made = super().emit(op, arguments, types)
        if self._location is not None:  # for a body that holds steps of several nodes
            for y in (each.value for each in made if isinstance(each.value.emit, Pointwise)):
                self.emitter.locations.setdefault(y, self._location)
        return [self._retype(y, type_) for y, type_ in zip(made, types, strict=True)]

    def emit_node(self, node: Node, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        self._location = location = locate(node.location)
        made = super().emit_node(node, tensors)
        self._location = None
        emitter, fusion, results = self.emitter, self.emitter.style.fusion, []
        for y in (each.value for each in made):
            emitter.locations.setdefault(y, location)
            if fusion == "split":
                y = builder.barrier(y)
                emitter.locations[y] = location
            # IREE cannot store 4-bit rows that end inside a byte, so they stay in their users.
            is_ragged = y.dtype.bits == 4 and not is_packed(y.type)
            if not ((fusion == "merged" or is_ragged) and isinstance(y.emit, Pointwise)):
                emitter(y)
            results.append(self.wrap(y))
        return results

    def _retype(self, y: Tensor, type_: TensorType) -> Tensor:
        """With the shape rule's own dynamic extents, which later ops compare with theirs."""
        assert y.type == type_, f"it was emitted as {y}, not {type_}"
        if is_same_shape(y.shape, type_.shape):
            return y
        return self.wrap(Value(type_, lambda emitter: emitter(y.value)))
