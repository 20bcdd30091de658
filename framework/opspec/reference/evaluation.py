"""Evaluates a graph as written, one node after another."""

import importlib
import pkgutil
from collections.abc import Mapping

import numpy as np

from opspec.errors import SpecError
from opspec.reference import ops
from opspec.reference.bounded import Bounded, stored
from opspec.reference.precision import overridden
from opspec.reference.registry import REFERENCES
from opspec.spec.schema import Tolerance
from opspec_lowering.graph import Array, Graph, Node, Number, Ref, TensorType, with_operands

for _family in pkgutil.iter_modules(ops.__path__):
    importlib.import_module(f"{ops.__name__}.{_family.name}")


def evaluate(
    graph: Graph, data: Mapping[str, Array], tolerances: Mapping[str, Tolerance]
) -> dict[str, Bounded]:
    """Each output, from the inputs and constants in `data`."""
    wanted = {ref.name for ref in graph.outputs.values()}
    needed, last_use = set(wanted), dict[str, Node]()
    for node in reversed(graph.nodes):
        if any(ref.name in needed for ref in node.results):
            for name in (each.name for each in node.operands if isinstance(each, Ref)):
                needed.add(name)
                last_use.setdefault(name, node)
    results: dict[str, Bounded] = {}
    live: dict[str, Bounded] = {}

    def operand(ref: Ref | Number) -> Bounded:
        if isinstance(ref, Number):
            return Bounded(np.array(ref.value, ref.type.dtype.numpy), ref.type.dtype, given=True)
        return live.get(ref.name) or Bounded(data[ref.name], ref.type.dtype, given=True)

    with np.errstate(all="ignore"), overridden(tolerances):
        for node in (n for n in graph.nodes if any(ref.name in needed for ref in n.results)):
            made = REFERENCES[node.op](**with_operands(node.arguments, operand))
            for ref, y in zip(
                node.results, [made] if isinstance(made, Bounded) else made, strict=True
            ):
                _require_type(node, ref, y)
                if ref.name in wanted:
                    results[ref.name] = y
                if ref.name in last_use:
                    live[ref.name] = stored(y)
            live = {name: y for name, y in live.items() if last_use[name] is not node}
        return {name: results.get(ref.name) or operand(ref) for name, ref in graph.outputs.items()}


def _require_type(node: Node, ref: Ref, y: Bounded) -> None:
    own = TensorType(y.dtype, y.shape)
    if own != ref.type:
        raise SpecError(
            node.location,
            f"{node.op} '{ref.name}': its shape rule gives {ref.type} and its reference {own}; "
            "this is a fault in the op, not in the spec",
        )
