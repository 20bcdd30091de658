"""Tests what emitted code assumes of a program's tensors, on the reference's values."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from opspec.program.program import Program
from opspec.program.rounding import nearest
from opspec.reference.bounded import Bounded
from opspec.reference.evaluation import evaluate_values
from opspec.reference.sampling import Samples
from opspec.reference.stacking import Apply
from opspec.reference.walks import Walk
from opspec_lowering.emit.emission import Assumption
from opspec_lowering.graph import Node, Ref
from opspec_lowering.graph.pruning import find_read_names
from opspec_lowering.graph.subgraphs import bodies, runs


def find_broken(program: Program, assumptions: Collection[Assumption]) -> set[Assumption]:
    """Those that do not hold with the program's data. Raises SpecError."""
    tested = program.tested_assumptions
    if pending := [each for each in assumptions if each not in tested]:
        data = program.inputs | program.constants
        found = {each: each.holds(data) for each in pending if each.names <= data.keys()}
        if computed := [each for each in pending if each not in found]:
            walk = _TestingWalk(program.graph.nodes, computed)
            ends = {y.name: y for node in walk.readers for y in node.results}
            evaluate_values(replace(program.graph, outputs=ends), data, walk)
            found |= {each: each not in walk.broken for each in computed}
        tested.update(found)
    return {each for each in assumptions if not tested[each]}


class _TestingWalk(Walk):
    """Tests an assumption wherever its tensors are read, so in each step of a loop."""

    def __init__(self, nodes: Sequence[Node], assumptions: Sequence[Assumption]) -> None:
        super().__init__(sampled=False, watches=False)
        self.broken: set[Assumption] = set()
        self.readers: list[Node] = []  # of the outermost nodes
        self._tests: dict[str, tuple[Node, list[Assumption]]] = {}
        for outer in nodes:
            for node in (each for each, _ in runs([outer]) if not bodies(each)):
                read = find_read_names([node])
                if own := [each for each in assumptions if each.names <= read]:
                    self._tests[_name_without_step(node)] = node, own
                    self.readers.append(outer)

    def evaluate_node(
        self, node: Node, apply: Apply, operands: Mapping[str, Bounded], samples: Samples
    ) -> Sequence[Bounded]:
        if found := self._tests.get(_name_without_step(node)):
            written, assumptions = found
            arrays = {
                x.name: nearest(operands[now.name].value, x.type.dtype)
                for x, now in zip(written.operands, node.operands, strict=True)
                if isinstance(x, Ref) and isinstance(now, Ref)
            }
            self.broken.update(each for each in assumptions if not each.holds(arrays))
        return super().evaluate_node(node, apply, operands, samples)


def _name_without_step(node: Node) -> str:
    return node.results[0].name.rpartition("/")[2]
