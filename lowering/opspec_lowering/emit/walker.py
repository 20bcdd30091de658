"""Walks a graph, and emits each op in the target's own form for it, or else by its formula."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any

from opspec_lowering.graph import Graph, Node, Number, Ref, TensorType, with_operands
from opspec_lowering.ops import OPS
from opspec_lowering.ops.record import FormulaOps, Function, Inexpressible, Op, need
from opspec_lowering.ops.tensor import Tensor, as_tuple

# These choose the form that IREE gets from our lowering, and mean nothing elsewhere.
_OF_OUR_LOWERING = ("lowering", "trim")


class Table(dict[str, Callable[..., Any]]):
    """A target's own forms, by op. As a decorator it adds a function under its name."""

    def __call__(self, form: Function) -> Function:
        self[form.__name__.rstrip("_")] = form
        return form


class Walker(FormulaOps):
    """A form in its table takes the walker, then by name the op's arguments that it covers.

    A form is passed over if it raises Inexpressible, or if another argument is not its default.
    """

    system: str
    table: Table

    def walk(self, graph: Graph, given: Mapping[str, Tensor]) -> list[Tensor]:
        """The graph's outputs, from its inputs and constants. Raises Inexpressible."""
        tensors = dict(given)
        for node in graph.nodes:
            names = (ref.name for ref in node.results)
            tensors.update(zip(names, self.emit_node(node, tensors), strict=True))
        return [tensors[ref.name] for ref in graph.outputs.values()]

    def inline(self, body: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        return self.walk(body, dict(zip((x.name for x in body.inputs), arguments, strict=True)))

    def emit_node(self, node: Node, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        types = [ref.type for ref in node.results]
        return self.emit(OPS[node.op], self.find_arguments(node, tensors), types)

    def find_arguments(self, node: Node, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
        def find(operand: Ref | Number) -> Tensor:
            if isinstance(operand, Ref):
                return tensors[operand.name]
            return self.emit_number(operand, node)

        return with_operands(node.arguments, find)

    def emit_number(self, number: Number, reader: Node) -> Tensor:
        return self.literal(number.value, number.type.dtype)

    def emit(self, op: Op, arguments: dict[str, Any], types: Sequence[TensorType]) -> list[Tensor]:
        own = self.table.get(op.name) if op.is_built_in else None
        lack = Inexpressible("this op")
        for form in filter(None, (own, None if op.is_expanded else op.formula)):
            try:
                made = self.apply_form(form, op, _select_arguments(form, op, arguments, types[0]))
            except Inexpressible as error:
                lack = error
            else:
                got = [y.type for y in made]
                assert got == list(types), f"{op.name} was emitted as {got}, not {types}"
                return list(made)
        raise lack

    def apply_form(
        self, form: Callable[..., Any], op: Op, arguments: Mapping[str, Any]
    ) -> tuple[Tensor, ...]:
        return as_tuple(form(self, **arguments))


@cache
def list_keywords(function: Callable[..., Any]) -> Collection[str] | None:
    """The names of a function's parameters, or None if it takes any."""
    parameters = inspect.signature(function).parameters
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters.values()) else parameters


def _select_arguments(
    form: Callable[..., Any], op: Op, arguments: Mapping[str, Any], result: TensorType
) -> Mapping[str, Any]:
    taken = list_keywords(form)
    if taken is None or form is op.declaration:
        return arguments
    for name, parameter in op.parameters.items():
        if name not in taken and name not in _OF_OUR_LOWERING:
            value = arguments[name]
            need(
                value is None if not parameter.kind else value == parameter.default, f"its `{name}`"
            )
    return {name: each for name, each in {**arguments, "result": result}.items() if name in taken}
