"""The graphs inside loops and branches."""

from collections.abc import Iterator, Sequence

from opspec_lowering.graph import Graph, Node


def bodies(node: Node) -> dict[str, Graph]:
    """By parameter. A user's op has none, whatever its name."""
    return {name: value for name, value in node.arguments.items() if isinstance(value, Graph)}


def steps_of(node: Node) -> int:
    """How often a node's bodies may run."""
    xs, length = node.arguments.get("xs"), node.arguments.get("length")
    return int(xs[0].type.shape[0] if xs else 1 if length is None else length)


def runs(nodes: Sequence[Node], times: int = 1) -> Iterator[tuple[Node, int]]:
    """Every node at any depth, with how often it may run."""
    for node in nodes:
        inner = bodies(node)
        yield node, times * steps_of(node) if inner else times
        for body in inner.values():
            yield from runs(body.nodes, times * steps_of(node))
