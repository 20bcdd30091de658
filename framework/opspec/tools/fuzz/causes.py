"""Why programs fail: a fault that IREE is known for, or one that a reduced program stands for."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from opspec.program.data import Source
from opspec.program.program import Program
from opspec.result.outcome import Outcome
from opspec.tools.reduce.editing import attributes, cut, holding, reads, upstream
from opspec.tools.reduce.examiner import Symptom, symptom_of
from opspec.tools.reduce.faults import Fault
from opspec.tools.reduce.suspects import Evidence
from opspec_lowering.graph import Node, Ref
from opspec_lowering.graph.dtypes import F32, FP8
from opspec_lowering.graph.extents import is_dynamic


class Trait(NamedTuple):
    """A node's op, and what else about it a reducer would take away if it could."""

    op: str
    marks: frozenset[str]


def trait_of(node: Node) -> Trait:
    types = [each.type for each in (*node.operands, *node.results)]
    marks = {"fp8" if t.dtype in FP8 else t.dtype.name.replace("u", "i") for t in types}
    marks |= {"dynamic" for t in types if any(map(is_dynamic, t.shape))}
    marks |= {"empty" for t in types if not t.size}
    for name, value in attributes(node).items():
        marks.add(f"{name}={value}" if isinstance(value, str) and value.islower() else name)
    return Trait(node.op, frozenset(marks - {F32.name}))


def resembling(example: Program) -> Callable[[Evidence], list[Node]]:
    """Finds nodes like the example's last, with nodes like its others before them."""
    *before, last = map(trait_of, example.graph.nodes)

    def is_like(node: Node, wanted: Trait) -> bool:
        return node.op == wanted.op and trait_of(node).marks >= wanted.marks

    def suspects(evidence: Evidence) -> list[Node]:
        nodes = evidence.program.graph.nodes

        def has_the_rest(node: Node) -> bool:
            is_chain = len(example.graph.outputs) == 1
            earlier = upstream(nodes, [ref.name for ref in reads(node)]) if is_chain else nodes
            return all(any(is_like(each, wanted) for each in earlier) for wanted in before)

        return [node for node in nodes if is_like(node, last) and has_the_rest(node)]

    return suspects


@dataclass(eq=False)
class Cause:
    title: str
    target: str
    suspects: Callable[[Evidence], list[Node]]
    symptom: Symptom | None = None  # None for a fault that IREE is known for
    path: Path | None = None
    traits: list[Trait] | None = None  # of the nodes of the spec there
    fault: Fault | None = None
    is_new: bool = False
    failures: int = 0
    exposed: int = 0  # graphs that were run with a suspect in them
    avoided: int = 0

    def fits(self, outcome: Outcome) -> bool:
        return self.fault.fits(outcome) if self.fault else symptom_of(outcome) == self.symptom

    @property
    def is_predictable(self) -> bool:
        """Whether its suspects fail so often that running more of them would teach nothing."""
        return self.failures >= 3 and self.failures >= 0.6 * self.exposed


def without(evidence: Evidence, suspects: list[Node], folder: Path) -> Program | None:
    """The rest of the program: what the suspects read is an output, what they give an input."""

    def source(ref: Ref) -> Source:
        if ref.name not in evidence.values:
            return Source("default", ref.type)
        return holding(evidence.values[ref.name], ref.type, folder)

    program = evidence.program
    gone = {*program.sources, *(ref.name for node in suspects for ref in node.results)}
    wanted = [*program.graph.outputs.values(), *(ref for node in suspects for ref in reads(node))]
    outputs = {ref.name: ref.name for ref in wanted if ref.name not in gone}
    return cut(program, suspects, source, outputs) if outputs else None
