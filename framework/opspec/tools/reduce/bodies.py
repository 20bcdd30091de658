"""Moves on loops and branches."""

import dataclasses

from opspec.program.bodies import replay_body
from opspec.program.builder import GraphBuilder
from opspec.program.program import Program
from opspec.tools.reduce.editing import list_reads, rebuild_program, with_arguments
from opspec.tools.reduce.kind import Moves
from opspec_lowering.graph import Graph, Node, Ref, with_operands
from opspec_lowering.graph.pruning import prune
from opspec_lowering.graph.subgraphs import bodies, steps_of
from opspec_lowering.ops import OPS


def open_bodies(program: Program) -> Moves:
    """Ends the graph with a loop's first step, or with one side of a branch."""
    nodes = program.graph.nodes
    taken = [*program.sources, *(ref.name for node in nodes for ref in node.results)]
    for at, node in enumerate(nodes):
        for name, body in bodies(node).items() if steps_of(node) else ():
            builder = GraphBuilder(taken)
            state, xs, args = (node.arguments.get(key) or () for key in ("state", "xs", "args"))
            items = [builder.apply(OPS["getitem"], [x, 0], {}, node.location) for x in xs]
            outputs = {y.name: y.name for y in replay_body(builder, body, [*state, *items, *args])}
            opened = rebuild_program(program, [*nodes[:at], *builder.nodes], outputs=outputs)
            yield (node.results[0].name, name), opened


def bypass_inner_nodes(program: Program) -> Moves:
    nodes = program.graph.nodes
    for at, node in enumerate(nodes):
        for name, body in bodies(node).items():
            for position, inner in enumerate(body.nodes):
                for number, operand in enumerate(list_reads(inner)):
                    simpler = with_arguments(node, **{name: _bypass_node(body, inner, operand)})
                    move = (node.results[0].name, name, position, inner.op, number)
                    yield move, rebuild_program(program, [*nodes[:at], simpler, *nodes[at + 1 :]])


def _bypass_node(body: Graph, gone: Node, operand: Ref) -> Graph:
    def swap(x: object) -> object:
        return operand if x == gone.results[0] else x

    nodes = [with_arguments(node, **with_operands(node.arguments, swap)) for node in body.nodes]
    outputs = with_operands(body.outputs, swap)
    kept = prune(nodes, [ref.name for ref in outputs.values()])
    return dataclasses.replace(body, nodes=tuple(kept), outputs=outputs)
