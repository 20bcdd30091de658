"""Lets a formula or a gradient compute what it may not need, and what the graph has already."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from opspec.program.builder import GraphBuilder
from opspec_lowering.graph import Node, Number, Ref, with_operands
from opspec_lowering.graph.pruning import find_read_names, prune


def add_tidily(builder: GraphBuilder, add: Callable[[], Ref | tuple[Ref, ...]]) -> Any:
    """What `add` gives. Of the nodes that it adds, those that are unused or repeated go."""
    old_nodes, old_constants = len(builder.nodes), len(builder.constants)
    made = add()
    known = {_describe(node): node for node in builder.nodes[:old_nodes]}
    same: dict[str, Ref] = {}

    def first(x: Any) -> Any:
        return x if isinstance(x, Number) else same.get(x.name, x)

    distinct = []
    for node in builder.nodes[old_nodes:]:
        node = replace(node, arguments=with_operands(node.arguments, first))
        earlier = known.setdefault(_describe(node), node)
        same.update(zip((y.name for y in node.results), earlier.results, strict=True))
        if earlier is node:
            distinct.append(node)
    results = tuple(map(first, made if isinstance(made, tuple) else (made,)))
    builder.nodes[old_nodes:] = kept = prune(distinct, (y.name for y in results))
    needed = find_read_names(kept) | {y.name for y in results}
    for ref in builder.constants[old_constants:]:
        if ref.name not in needed:
            builder.constants.remove(ref)
            del builder.sources[ref.name]
    return results if isinstance(made, tuple) else results[0]


def _describe(node: Node) -> str:
    """Equal for nodes that may stand for each other, which two that round differently may not."""
    step = node.step
    rounding = (step.dtype, step.may_round) if step and step.dtype.bits < 32 else None
    return repr((node.op, node.arguments, [y.type for y in node.results], rounding))
