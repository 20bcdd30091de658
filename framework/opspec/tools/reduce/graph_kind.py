"""How a graph of our own ops is reduced."""

from opspec.backends.protocol import Target
from opspec.frontends.yaml.writing import format_node
from opspec.program.program import Program
from opspec.result.outcome import Outcome
from opspec.tools.reduce import faults, graph_moves, shapes
from opspec.tools.reduce.editing import get_attributes, list_dtypes, list_integers
from opspec.tools.reduce.kind import Complexity, ProgramKind
from opspec_lowering.graph import Node, subgraphs
from opspec_lowering.graph.dtypes import F32, I32
from opspec_lowering.graph.extents import is_dynamic


class GraphKind(ProgramKind):
    op_noun = "node"
    is_lowered = True
    passes = (
        graph_moves.drop_extras,
        graph_moves.drop_outputs,
        graph_moves.end_much_earlier,
        graph_moves.cut_nodes,
        graph_moves.cut_nodes_keeping_data,
        graph_moves.end_earlier,
        graph_moves.bypass_nodes,
        graph_moves.open_bodies,
        graph_moves.bypass_inner_nodes,
        graph_moves.simplify_ops,
        graph_moves.simplify_dtypes,
        graph_moves.simplify_attributes,
        shapes.shrink_extents,
        shapes.drop_axes,
        shapes.crop_data,
        graph_moves.count_data,
        graph_moves.simplify_data,
    )
    data_passes = (graph_moves.cut_nodes_keeping_data, shapes.crop_data, graph_moves.count_data)
    shape_passes = (
        shapes.shrink_extents,
        shapes.crop_data,
        graph_moves.count_data,
        graph_moves.simplify_data,
    )

    def count_ops(self, program: Program) -> int:
        return len(program.graph.nodes)

    def list_op_names(self, program: Program) -> list[str]:
        return [node.op for node in program.graph.nodes]

    def measure_code(self, program: Program) -> Complexity:
        nodes = program.graph.nodes
        attributes = [value for node in nodes for value in get_attributes(node).values()]
        numbers = list_integers(tuple(attributes))
        extents = [n for source in program.sources.values() for n in source.type.shape]
        # A loop counts for the slices that its first step would need without it.
        every = [node for node, _ in subgraphs.runs(nodes)]
        slices = [
            x for node in every if subgraphs.bodies(node) for x in node.arguments.get("xs") or ()
        ]
        return Complexity(
            ops=len(every) + len(slices),
            operands=sum(1 for node in nodes for _ in node.operands),
            unusual_ops=sum(node.op not in graph_moves.PLAIN_OPS for node in nodes),
            dynamic_extents=sum(map(is_dynamic, extents + numbers)),
            unusual_dtypes=sum({F32: 0, I32: 1}.get(dtype, 2) for dtype in list_dtypes(program)),
            attributes=len(attributes) + len(numbers) + sum(map(abs, numbers)),
        )

    def find_pitfalls(self, program: Program, target: Target, outcome: Outcome) -> set[str]:
        return faults.find_pitfalls(program, target, outcome)

    def list_conclusions(self, program: Program, is_minimal: bool) -> list[str]:
        if len(program.graph.outputs) > 1 or not (last := self.get_last_node(program)):
            return []
        which = "The first node that goes wrong" if is_minimal else "The last node left"
        return [f"{which} is `{last.results[0].name}: {format_node(last)}`."]

    def get_last_node(self, program: Program) -> Node | None:
        return program.graph.nodes[-1] if program.graph.nodes else None
