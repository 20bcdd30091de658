"""A graph with each loop written out step by step, and both sides of each branch.

What is left of a `scan` node only passes on a state or stacks an output, and what is left of a
`cond` node only selects.
"""

import dataclasses
from collections.abc import Sequence

from opspec_lowering.graph import Graph, Node, Number, Ref, TensorType, with_operands
from opspec_lowering.graph.subgraphs import bodies, steps_of


def unroll_loops(graph: Graph, most_steps: int | None = None) -> Graph:
    """Writes a graph's loops out step by step, with both sides of each branch.

    With `most_steps` the result shows only which ops read what, and is not for evaluating.
    """
    if not any(map(bodies, graph.nodes)):
        return graph
    unrolling = _Unroller(most_steps)
    unrolling.inline(graph, (), "")
    return dataclasses.replace(graph, nodes=tuple(unrolling.nodes))


class _Unroller:
    def __init__(self, most_steps: int | None) -> None:
        self.nodes: list[Node] = []
        self._most_steps = most_steps

    def inline(self, graph: Graph, arguments: Sequence[Ref], prefix: str) -> list[Ref]:
        refs = dict(zip((ref.name for ref in graph.inputs), arguments, strict=False))

        def operand(x: Ref | Number) -> Ref | Number:
            return refs.get(x.name, x) if isinstance(x, Ref) else x

        for node in graph.nodes:
            results = tuple(Ref(prefix + y.name, y.type) for y in node.results)
            given = with_operands(node.arguments, operand)
            own = dataclasses.replace(node, arguments=given, results=results)
            refs.update(zip((y.name for y in node.results), results, strict=True))
            if not bodies(node):
                self.nodes.append(own)
            else:
                (self._inline_loop if node.op == "scan" else self._inline_branch)(own)
        return [refs.get(y.name, y) for y in graph.outputs.values()]

    def _inline_branch(self, node: Node) -> None:
        given, name = node.arguments, node.results[0].name
        sides = [
            self.inline(body, given["args"] or (), f"{name}/{side}/")
            for side, body in bodies(node).items()
        ]
        for result, a, b in zip(node.results, *sides, strict=True):
            self._add_node(node, "cond", result, condition=given["condition"], a=a, b=b)

    def _inline_loop(self, node: Node) -> None:
        state, xs, args = (node.arguments[key] or () for key in ("state", "xs", "args"))
        name, count, outputs = node.results[0].name, len(state), dict[int, list[Ref]]()
        order = range(steps_of(node))[:: -1 if node.arguments["reverse"] else 1]
        for step in order[: self._most_steps]:
            prefix = f"{name}/{step}/"
            items = [self._slice_step(node, x, step, f"{prefix}item/{n}") for n, x in enumerate(xs)]
            made = self.inline(node.arguments["body"], [*state, *items, *args], prefix)
            state, outputs[step] = made[:count], made[count:]
        for result, last in zip(node.results, state, strict=False):
            self._add_node(node, "scan", result, state=last)
        for position, result in enumerate(node.results[count:]):
            stacked = tuple(outputs[step][position] for step in sorted(outputs))
            self._add_node(node, "scan", result, outputs=stacked, type=result.type)

    def _slice_step(self, node: Node, x: Ref, step: int, name: str) -> Ref:
        type_ = TensorType(x.type.dtype, x.type.shape[1:])
        return self._add_node(node, "getitem", Ref(name, type_), x=x, index=(step,))

    def _add_node(self, node: Node, op: str, result: Ref, **arguments: object) -> Ref:
        self.nodes.append(Node(op, arguments, (result,), node.location))
        return result
