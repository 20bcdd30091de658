"""Puts the calls of expanded ops back in the place of their nodes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from opspec_lowering.graph import Graph, Node, Ref
from opspec_lowering.graph.pruning import find_read_names


def fold_calls(graph: Graph, calls: Sequence[Node]) -> Graph:
    """The graph with a node for each of these of its calls, and only what its outputs need."""
    sources = {ref.name for ref in (*graph.inputs, *graph.constants)}
    places = dict.fromkeys(sources, 0)
    places |= {y.name: at for at, node in enumerate(graph.nodes) for y in node.results}
    after = defaultdict(list)
    for call in calls:
        names = find_read_names([call]) | {y.name for y in call.results}
        if names <= places.keys():
            after[max(map(places.__getitem__, names))].append(call)
    needed, kept = {ref.name for ref in graph.outputs.values()}, []
    for node in reversed([n for at, each in enumerate(graph.nodes) for n in (each, *after[at])]):
        if given := needed.intersection(y.name for y in node.results):
            kept.append(node)
            needed -= given
            needed |= find_read_names([node])
    nodes = tuple(_rename_taken(node, sources) for node in reversed(kept))
    constants = tuple(ref for ref in graph.constants if ref.name in needed)
    return replace(graph, constants=constants, nodes=nodes, calls=())


def _rename_taken(node: Node, taken: set[str]) -> Node:
    """A call may give a tensor that is there already, as the gradient of `x + 1` gives dy."""
    results = []
    for y in node.results:
        name = y.name
        while name in taken:
            name += "_"
        taken.add(name)
        results.append(Ref(name, y.type))
    return replace(node, results=tuple(results))
