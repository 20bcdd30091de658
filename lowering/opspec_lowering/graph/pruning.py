"""Finds the nodes that some tensors depend on."""

from collections.abc import Iterable, Sequence

from opspec_lowering.graph import Node, Ref


def prune(nodes: Sequence[Node], names: Iterable[str]) -> list[Node]:
    """The nodes that the tensors of these names are computed by, in their order."""
    needed, kept = set(names), []
    for node in reversed(nodes):
        if any(y.name in needed for y in node.results):
            kept.append(node)
            needed.update(x.name for x in node.operands if isinstance(x, Ref))
    return kept[::-1]


def find_read_names(nodes: Iterable[Node]) -> set[str]:
    return {x.name for node in nodes for x in node.operands if isinstance(x, Ref)}
