"""Lets a rewrite compute what it may not need, and what the graph may have already."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from opspec.program.builder import GraphBuilder
from opspec_lowering.graph import Node, Number, Ref, with_operands


def tidied(builder: GraphBuilder, add: Callable[[], Ref | tuple[Ref, ...]]) -> Any:
    """What `add` gives. Of the nodes that it adds, those that are unused or repeated go."""
    old_nodes, old_constants = len(builder.nodes), len(builder.constants)
    made = add()
    known = {_meaning(node): node for node in builder.nodes[:old_nodes]}
    same: dict[str, Ref] = {}

    def first(x: Any) -> Any:
        return x if isinstance(x, Number) else same.get(x.name, x)

    distinct = []
    for node in builder.nodes[old_nodes:]:
        node = replace(node, arguments=with_operands(node.arguments, first))
        earlier = known.setdefault(_meaning(node), node)
        same.update(zip((y.name for y in node.results), earlier.results, strict=True))
        if earlier is node:
            distinct.append(node)
    results = tuple(map(first, made if isinstance(made, tuple) else (made,)))
    needed, kept = {y.name for y in results}, []
    for node in reversed(distinct):
        if any(y.name in needed for y in node.results):
            kept.append(node)
            needed.update(x.name for x in node.operands if isinstance(x, Ref))
    builder.nodes[old_nodes:] = reversed(kept)
    for ref in builder.constants[old_constants:]:
        if ref.name not in needed:
            builder.constants.remove(ref)
            del builder.sources[ref.name]
    return results if isinstance(made, tuple) else results[0]


def _meaning(node: Node) -> str:
    step = node.step  # two steps may stand for each other unless they round differently
    rounding = (step.dtype, step.may_round) if step and step.dtype.bits < 32 else None
    return repr((node.op, node.arguments, [y.type for y in node.results], rounding))
