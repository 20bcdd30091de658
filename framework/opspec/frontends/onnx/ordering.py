"""The order of a graph's nodes."""

import graphlib
from collections.abc import Iterator

import onnx


def sort_nodes(graph: onnx.GraphProto) -> None:
    """Puts each node after those that it reads, in subgraphs too, unless they form a cycle.

    ONNX asks for that order, but ONNX Runtime does not, and its own tools append what they add.
    """
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.HasField("g"):
            sort_nodes(attribute.g)
    makers = {name: n for n, node in enumerate(graph.node) for name in node.output}
    needs = {
        n: [makers[name] for name in list_read_values(node) if name in makers]
        for n, node in enumerate(graph.node)
    }
    if all(maker < n for n in needs for maker in needs[n]):
        return
    try:
        nodes = [graph.node[n] for n in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError:
        return  # the import names a node of it
    del graph.node[:]
    graph.node.extend(nodes)


def list_read_values(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and all that its subgraphs read."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        yield from (each.name for each in attribute.g.output)
        for inner in attribute.g.node:
            yield from list_read_values(inner)
