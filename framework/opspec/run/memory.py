"""How much memory a case may take, from its types alone."""

from opspec.program.program import Program
from opspec_lowering.graph.subgraphs import runs


def estimate_memory(program: Program) -> int:
    """An estimate of the peak, for the data, the device's copies and the reference."""
    graph = program.graph
    data = sum(2 * ref.type.nbytes + 12 * ref.type.size for ref in graph.inputs)
    data += sum(12 * ref.type.nbytes + 12 * ref.type.size for ref in graph.constants)
    results = sorted(ref.type.size for node, _ in runs(graph.nodes) for ref in node.results)
    if program.mlir_file and not program.has_graph:
        results = [program.mlir_file.largest] * 2
        data += sum(20 * each.type.size for each in program.mlir_file.parameters.values())
    outputs = sum(3 * ref.type.nbytes for ref in graph.outputs.values())
    return data + outputs + (32 if len(results) == 1 else 48) * sum(results[-3:])
