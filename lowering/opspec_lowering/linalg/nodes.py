"""A graph's nodes as MLIR, wherever the graph stands."""

from collections.abc import Mapping, Sequence
from typing import Any

from opspec_lowering.graph import Graph, Location, Node, Number, Ref, with_operands
from opspec_lowering.graph.packing import is_packed
from opspec_lowering.linalg import builder
from opspec_lowering.linalg.bindings import ir
from opspec_lowering.linalg.builder import Emitter, Tensor
from opspec_lowering.linalg.builder.pointwise import Pointwise
from opspec_lowering.linalg.registry import OPS


def located(location: Location) -> Any:
    return ir.Location.file(location.file, location.line, location.column)


def emit_nodes(graph: Graph, given: Mapping[str, Tensor], emitter: Emitter) -> list[Tensor]:
    """The graph's outputs, from its inputs and constants."""
    tensors, fusion = dict(given), emitter.style.fusion
    for node in graph.nodes:
        for ref, result in zip(node.results, _built(node, tensors), strict=True):
            emitter.locations.setdefault(result, located(node.location))
            if fusion == "split":
                result = builder.barrier(result)
                emitter.locations[result] = located(node.location)
            # IREE cannot store 4-bit rows that end inside a byte, so they stay in their users.
            is_ragged = ref.type.dtype.bits == 4 and not is_packed(ref.type)
            if not ((fusion == "merged" or is_ragged) and isinstance(result.emit, Pointwise)):
                emitter(result)
            tensors[ref.name] = result
    return [tensors[ref.name] for ref in graph.outputs.values()]


def _built(node: Node, tensors: Mapping[str, Tensor]) -> Sequence[Tensor]:
    only_numbers = all(isinstance(operand, Number) for operand in node.operands)

    def tensor(operand: Ref | Number) -> Tensor:
        if isinstance(operand, Ref):
            return tensors[operand.name]
        literal = builder.full(operand.type, operand.value)
        return builder.barrier(literal) if only_numbers else literal

    built = OPS[node.op].build(**with_operands(node.arguments, tensor))
    return [built] if isinstance(built, Tensor) else built
