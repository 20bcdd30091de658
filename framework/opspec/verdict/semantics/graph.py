"""The meaning of a graph: the reference of each of its nodes."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from opspec.program.builder import GraphBuilder
from opspec.program.liberties import Liberties
from opspec.program.program import Program
from opspec.program.tracing import GraphOps
from opspec.reference.bounded import Bounded, Stored
from opspec.reference.evaluation import Sink, evaluate, evaluate_values, stream_outputs
from opspec.reference.loops import unroll_loops
from opspec.reference.sampling import Samples
from opspec.reference.stacking import Apply
from opspec.reference.walks import Evaluation
from opspec.result.outcome import GIVEN
from opspec.verdict.semantics.casts import (
    UndefinedCast,
    depend_on_inputs,
    find_undefined_casts,
    mark_casts,
)
from opspec.verdict.semantics.protocol import (
    Observation,
    Operand,
    OverflowingWalk,
    Semantics,
    Site,
    Visit,
)
from opspec_lowering.graph import Array, Graph, Location, Node, Number, Ref, Shape, with_operands
from opspec_lowering.graph.errors import RuleError
from opspec_lowering.graph.pruning import prune
from opspec_lowering.graph.subgraphs import runs
from opspec_lowering.ops import OPS, Trait, has_trait
from opspec_lowering.ops.tensor import as_tuple

_MARK = "undefined_where"
# By the name of a composite's result: its formula, and that formula's own constants.
_Formulas = dict[str, tuple[Graph, dict[str, Array]]]


class GraphSemantics(Semantics):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.may_trap = program.mlir_file is not None  # a user's MLIR runs in place of ours
        self._formulas: _Formulas = {}

    def evaluate(self, allow: Liberties) -> Evaluation:
        program, casts = self.program, self._undefined_casts
        data = program.inputs | program.constants
        graph, masks = mark_casts(self._flat_graph, casts) if casts else (program.graph, {})
        found = evaluate(graph, data | masks, program.tolerance, allow)
        if casts and program.data_set != GIVEN and depend_on_inputs(self._flat_graph, casts):
            # Even if no output shows it, it may be an index that a device traps on.
            found = replace(found, may_overflow=True)
        if not (casts or self._has_marks) or not (unknown := _count_unknown(found)):
            return found
        causes = (
            [*self.observe(program.inputs, lambda _: None).undefined] if self._has_marks else []
        )
        # A deep graph has elements with no bound, whatever becomes of its casts.
        if casts and unknown > _count_unknown(
            evaluate(program.graph, data, program.tolerance, allow)
        ):
            causes += (f"{cast.node.location}: {cast.reason}" for cast in casts)
        return replace(found, causes=tuple(dict.fromkeys(causes)))

    def stream(self, allow: Liberties, sink: Sink) -> Evaluation | None:
        if self._undefined_casts:
            return None
        data = self.program.inputs | self.program.constants
        return stream_outputs(self.program.graph, data, self.program.tolerance, allow, sink)

    def observe(self, inputs: Mapping[str, Array], watch: Callable[[Visit], None]) -> Observation:
        graph, data = self._flat_graph, {**inputs, **self.program.constants}
        origins = {ref.name: frozenset([ref.name]) for ref in graph.inputs}
        walk = _WatchedWalk(graph, data, origins, watch, self._formulas, self._guards)
        outputs = {
            name: Operand(y.value, y.dtype, walk.origins.get(graph.outputs[name].name, frozenset()))
            for name, y in evaluate_values(graph, data, walk).items()
        }
        integers = {ref.name for ref in graph.inputs if ref.type.dtype.is_integer}
        return Observation(outputs, walk.undefined, walk.behind_positions & integers)

    @cached_property
    def _flat_graph(self) -> Graph:
        return unroll_loops(self.program.graph)

    @cached_property
    def _has_marks(self) -> bool:
        return any(node.op == _MARK for node, _ in runs(self.program.graph.nodes))

    @cached_property
    def _undefined_casts(self) -> list[UndefinedCast]:
        program = self.program
        if program.casts_saturate:
            return []
        return find_undefined_casts(self._flat_graph, program.inputs | program.constants)

    @cached_property
    def _guards(self) -> set[str]:
        """The results that only say where another is undefined. No kernel computes them."""
        graph = self._flat_graph
        if not any(node.op == _MARK for node in graph.nodes):
            return set()
        bare = [
            replace(n, arguments={"x": n.arguments["x"]}) if n.op == _MARK else n
            for n in graph.nodes
        ]
        needed = prune(bare, (y.name for y in graph.outputs.values()))
        return {n.results[0].name for n in bare} - {n.results[0].name for n in needed}


class _WatchedWalk(OverflowingWalk):
    def __init__(
        self,
        graph: Graph,
        data: Mapping[str, Array],
        origins: Mapping[str, frozenset[str]],
        watch: Callable[[Visit], None],
        formulas: _Formulas,
        unwatched: Collection[str] = (),
    ) -> None:
        super().__init__()
        self.origins = dict(origins)
        self.behind_positions: set[str] = set()  # the inputs behind a scatter that overwrites
        self.undefined: dict[str, None] = {}  # the located reasons
        self._watch, self._formulas, self._unwatched = watch, formulas, unwatched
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

    def evaluate_node(
        self, node: Node, apply: Apply, operands: Mapping[str, Bounded], samples: Samples
    ) -> Sequence[Bounded]:
        def read(x: Ref | Number) -> Operand:
            if isinstance(x, Number):
                return Operand(np.array(x.value), x.type.dtype, frozenset())
            origins, y = self.origins.get(x.name, frozenset()), operands[x.name]
            if isinstance(y, Stored) and not origins and has_trait(node.op, Trait.PRODUCT):
                return Operand(y.stored, x.type.dtype, origins)  # no goal reads a weight
            return Operand(y.value, x.type.dtype, origins)

        made = super().evaluate_node(node, apply, operands, samples)
        if isinstance(made[0], Stored) and not any(map(self.origins.get, operands)):
            return made  # a view of a weight, which need not be widened
        given = [*map(read, node.operands)]
        origins = frozenset().union(*(x.origins for x in given))
        # A layer's `unround` is no op of the language.
        op = node.op if node.op in OPS and OPS[node.op].is_built_in else ""
        for ref, y in zip(node.results, made, strict=True):
            self.origins[ref.name] = origins
            self._decide(ref.name, y.value)
        if node.results[0].name in self._unwatched:
            return made
        result = Operand(made[0].value, made[0].dtype, origins)
        visit = Visit(
            _find_site(node),
            op,
            given,
            result,
            node.arguments,
            is_taken=not node.results[0].name.startswith(self._untaken),
            is_gradient_step=bool(node.step),
        )
        if op and OPS[op].is_composite:
            visit = replace(visit, show_formula=partial(self._show_formula, node, operands, visit))
        self._watch(visit)
        if op == _MARK and visit.is_taken and given[0].value.any():
            self.undefined[f"{node.location}: {node.arguments['reason']}"] = None
        if has_trait(op, Trait.SCATTER) and node.arguments.get("reduction") == "none":
            self.behind_positions |= read(node.arguments["indices"]).origins
        return made

    def _show_formula(self, node: Node, operands: Mapping[str, Bounded], outer: Visit) -> None:
        def watch(inner: Visit) -> None:
            name = f"{inner.site.name}, in {outer.site.name.rstrip(',')},"
            site = Site((outer.site.key, inner.site.key), node.location, name)
            is_taken, is_gradient_step = inner.is_taken and outer.is_taken, outer.is_gradient_step
            self._watch(
                replace(inner, site=site, is_taken=is_taken, is_gradient_step=is_gradient_step)
            )

        if (key := node.results[0].name) not in self._formulas:
            self._formulas[key] = _trace_formula(node)
        graph, constants = self._formulas[key]
        data = {name: x.value for name, x in operands.items()} | constants
        origins = {name: self.origins.get(name, frozenset()) for name in operands}
        walk = _WatchedWalk(graph, data, origins, watch, self._formulas)
        evaluate_values(graph, data, walk)
        self.behind_positions |= walk.behind_positions

    def _decide(self, condition: str, value: Array) -> None:
        for branch in self._branches.pop(condition, ()):
            self._untaken += (_name_other_side(branch, value),)


def find_index_extents(op: str, arguments: Mapping[str, Any]) -> Shape:
    """Those that a node's indices count along. None for an op that has no such indices."""
    if op == "one_hot":
        return (arguments["depth"],)
    if not has_trait(op, Trait.GATHER, Trait.SCATTER) or not {"x", "indices"} <= arguments.keys():
        return ()
    shape: Shape = arguments["x"].type.shape
    if "axis" in arguments:
        return (shape[arguments["axis"]],)
    return shape[arguments.get("batch_dims", 0) :][: arguments["indices"].type.shape[-1]]


def _count_unknown(found: Evaluation) -> int:
    return sum(int(np.isinf(y.bounded.radius).sum()) for y in found.outputs.values())


def _trace_formula(node: Node) -> tuple[Graph, dict[str, Array]]:
    """A graph that reads the node's operands, and whose own names start with that of its result."""
    builder = GraphBuilder(x.name for x in node.operands if isinstance(x, Ref))
    builder.path = [node.results[0].name, "formula"]
    ops = GraphOps(builder, node.location)
    try:
        made = OPS[node.op].declaration(ops, **with_operands(node.arguments, ops.tensor))
    except RuleError:  # a user's op has taken the name of one that it calls
        made = ()
    outputs = {y.value.name: y.value for y in as_tuple(made)}
    constants = {name: source.array(name, 0) for name, source in builder.sources.items()}
    return unroll_loops(builder.graph(outputs, node.location)), constants


def _name_other_side(branch: str, condition: Array | float) -> str:
    return f"{branch}/{'otherwise' if np.all(condition) else 'then'}/"


def _find_site(node: Node) -> Site:
    without_turns = re.sub(r"/\d+(?=/)", "", node.results[0].name)
    name = f"{node.op}, in the gradient of {node.step.op}," if node.step else node.op
    if node.scope and node.location == Location(node.location.file):  # a model has no lines
        name += f" in {node.scope}"
    return Site(without_turns, node.location, name)
