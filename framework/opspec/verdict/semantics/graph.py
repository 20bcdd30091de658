"""The meaning of a graph: the reference of each of its nodes."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from opspec.program.liberties import Liberties
from opspec.program.program import Program
from opspec.reference import kinds
from opspec.reference.bounded import Bounded
from opspec.reference.evaluation import Evaluation, evaluate, values_of
from opspec.reference.loops import unrolled
from opspec.reference.sampling import Apply, Samples
from opspec.verdict.semantics.protocol import (
    Observation,
    Operand,
    OverflowingWalk,
    Semantics,
    Site,
    Visit,
)
from opspec_lowering.graph import Array, Graph, Node, Number, Ref


class GraphSemantics(Semantics):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.may_trap = program.mlir_file is not None  # a user's MLIR runs in place of ours

    def evaluate(self, allow: Liberties) -> Evaluation:
        program = self.program
        return evaluate(program.graph, program.inputs | program.constants, program.tolerance, allow)

    def observe(self, inputs: Mapping[str, Array], watch: Callable[[Visit], None]) -> Observation:
        graph, data = self._flat_graph, {**inputs, **self.program.constants}
        walk = _WatchedWalk(graph, data, watch)
        outputs = {
            name: Operand(y.value, y.dtype, walk.origins.get(graph.outputs[name].name, frozenset()))
            for name, y in values_of(graph, data, walk).items()
        }
        integers = {ref.name for ref in graph.inputs if ref.type.dtype.is_integer}
        return Observation(outputs, fixed=walk.behind_positions & integers)

    @cached_property
    def _flat_graph(self) -> Graph:
        return unrolled(self.program.graph)


class _WatchedWalk(OverflowingWalk):
    def __init__(
        self, graph: Graph, data: Mapping[str, Array], watch: Callable[[Visit], None]
    ) -> None:
        super().__init__()
        self.origins = {ref.name: frozenset([ref.name]) for ref in graph.inputs}
        self.behind_positions: set[str] = set()  # the inputs behind a scatter that overwrites
        self._watch = watch
        # For each condition, the branches that it decides.
        self._branches: dict[str, list[str]] = {}
        self._untaken: tuple[str, ...] = ()  # what the names in their other sides start with
        for node in (each for each in graph.nodes if each.op == "cond"):
            condition, name = node.arguments["condition"], node.results[0].name
            if isinstance(condition, Ref):
                self._branches.setdefault(condition.name, []).append(name)
            else:
                self._untaken += (_name_other_side(name, condition.value),)
        for name in self._branches.keys() & data.keys():
            self._decide(name, data[name])

    def step(
        self, node: Node, apply: Apply, operands: Mapping[str, Bounded], samples: Samples
    ) -> Sequence[Bounded]:
        def read(x: Ref | Number) -> Operand:
            if isinstance(x, Number):
                return Operand(np.array(x.value), x.type.dtype, frozenset())
            origins = self.origins.get(x.name, frozenset())
            return Operand(operands[x.name].value, x.type.dtype, origins)

        made, given = super().step(node, apply, operands, samples), [*map(read, node.operands)]
        origins, op = frozenset().union(*(x.origins for x in given)), kinds.by_kind(node).op
        for ref, y in zip(node.results, made, strict=True):
            self.origins[ref.name] = origins
            self._decide(ref.name, y.value)
        result = Operand(made[0].value, made[0].dtype, origins)
        is_taken = not node.results[0].name.startswith(self._untaken)
        site, is_gradient_step = _find_site(node), bool(node.step)
        self._watch(Visit(site, op, given, result, node.arguments, is_taken, is_gradient_step))
        if op in kinds.SCATTERS and node.arguments["reduction"] == "none":
            self.behind_positions |= read(node.arguments["indices"]).origins
        return made

    def _decide(self, condition: str, value: Array) -> None:
        for branch in self._branches.pop(condition, ()):
            self._untaken += (_name_other_side(branch, value),)


def _name_other_side(branch: str, condition: Array | float) -> str:
    return f"{branch}/{'otherwise' if np.all(condition) else 'then'}/"


def _find_site(node: Node) -> Site:
    without_turns = re.sub(r"/\d+(?=/)", "", node.results[0].name)
    name = f"{node.op}, in the gradient of {node.step.op}," if node.step else node.op
    return Site(without_turns, node.location, name)
