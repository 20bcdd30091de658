"""Why programs fail: a fault that IREE is known for, or one that a reduced program stands for."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from opspec.program.data import Source
from opspec.program.program import Program
from opspec.result.outcome import Outcome
from opspec.result.symptom import Symptom, classify_failure
from opspec.tools.reduce.editing import get_attributes, list_reads, replace_with_inputs, store_array
from opspec.tools.reduce.faults import KnownFault
from opspec.tools.reduce.suspects import ProgramFacts
from opspec_lowering.graph import Node, Ref
from opspec_lowering.graph.dtypes import F32, FP8
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.graph.pruning import prune


class NodePattern(NamedTuple):
    """A node's op, and what else about it a reducer would take away if it could."""

    op: str
    marks: frozenset[str]


def abstract_node(node: Node) -> NodePattern:
    types = [each.type for each in (*node.operands, *node.results)]
    marks = {"fp8" if t.dtype in FP8 else t.dtype.name.replace("u", "i") for t in types}
    marks |= {"dynamic" for t in types if any(map(is_dynamic, t.shape))}
    marks |= {"empty" for t in types if not t.size}
    for name, value in get_attributes(node).items():
        marks.add(f"{name}={value}" if isinstance(value, str) and value.islower() else name)
    return NodePattern(node.op, frozenset(marks - {F32.name}))


def make_suspect_finder(example: Program) -> Callable[[ProgramFacts], list[Node]]:
    """Its function finds nodes like the example's last, with nodes like its others before them."""
    *before, last = map(abstract_node, example.graph.nodes)

    def is_like(node: Node, wanted: NodePattern) -> bool:
        return node.op == wanted.op and abstract_node(node).marks >= wanted.marks

    def find_suspects(facts: ProgramFacts) -> list[Node]:
        nodes = facts.program.graph.nodes

        def has_the_rest(node: Node) -> bool:
            is_chain = len(example.graph.outputs) == 1
            earlier = prune(nodes, [ref.name for ref in list_reads(node)]) if is_chain else nodes
            return all(any(is_like(each, wanted) for each in earlier) for wanted in before)

        return [node for node in nodes if is_like(node, last) and has_the_rest(node)]

    return find_suspects


@dataclass(eq=False)
class Cause:
    """One reason for failures on a target, and how often it has been met."""

    title: str
    target: str
    find_suspects: Callable[[ProgramFacts], list[Node]]
    symptom: Symptom | None = None  # None for a fault that IREE is known for
    path: Path | None = None
    patterns: list[NodePattern] | None = None  # of the nodes of the spec there
    fault: KnownFault | None = None
    is_new: bool = False
    failures: int = 0
    exposed: int = 0  # graphs that were run with a suspect in them
    avoided: int = 0

    def fits(self, outcome: Outcome) -> bool:
        return self.fault.fits(outcome) if self.fault else classify_failure(outcome) == self.symptom

    @property
    def is_predictable(self) -> bool:
        """Whether its suspects fail so often that running more of them would teach nothing."""
        return self.failures >= 3 and self.failures >= 0.6 * self.exposed


def cut_suspects(facts: ProgramFacts, suspects: list[Node]) -> Program | None:
    """The rest of the program: what the suspects read is an output, what they give an input."""

    def source(ref: Ref) -> Source:
        if ref.name not in facts.values:
            return Source("default", ref.type)
        return store_array(facts.values[ref.name], ref.type)

    program = facts.program
    gone = {*program.sources, *(ref.name for node in suspects for ref in node.results)}
    wanted = [
        *program.graph.outputs.values(),
        *(ref for node in suspects for ref in list_reads(node)),
    ]
    outputs = {ref.name: ref.name for ref in wanted if ref.name not in gone}
    return replace_with_inputs(program, suspects, source, outputs) if outputs else None
