"""The verdict on each layer, from the values that the device gave at the cuts."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from opspec.base.notices import report_step
from opspec.base.threads import map_on_threads
from opspec.program.liberties import Liberties
from opspec.program.program import Program
from opspec.reference.work import count_work
from opspec.result.outcome import Verdict
from opspec.verdict.layers.cutting import Layer, Layering
from opspec.verdict.oracle import Oracle
from opspec_lowering.graph import Array, Graph, Node, Ref

_LARGE = 1 << 21  # as `count_work` counts


@dataclass(frozen=True)
class JudgedLayer:
    layer: Layer
    verdict: Verdict
    program: Program  # the layer alone, with the device's inputs to it as its data
    rule: Program  # the same, as the verdict took it
    outputs: Mapping[str, Array]  # the device's


@dataclass(frozen=True)
class LayeredCall:
    """A call of the graph that has its cuts as further outputs."""

    program: Program  # as it is written, with the call's data set
    layering: Layering
    outputs: Mapping[str, Array]
    prefilled: bool

    def judge_layers(self, allow: Liberties) -> list[JudgedLayer]:
        """Small layers share the cores among them, and a large one takes them all in its turn."""
        layers, numbers = self.layering.layers, itertools.count(1)

        def judge(at: int) -> JudgedLayer:
            report_step(f"judging layer {next(numbers):,} of {len(layers):,}")
            return self._judge_layer(layers[at], allow)

        small = [at for at, layer in enumerate(layers) if count_work(layer.graph.nodes) < _LARGE]
        judged = dict(zip(small, map_on_threads(judge, small), strict=True))
        return [judged.get(at) or judge(at) for at in range(len(layers))]

    def _judge_layer(self, layer: Layer, allow: Liberties) -> JudgedLayer:
        cuts = self.layering.cuts
        held = {x.name: self.outputs[cuts[x.name]] for x in layer.graph.inputs if x.name in cuts}
        program = self.program.extract(layer.graph, held, self.program.tolerance)
        outputs = {name: self.outputs[name] for name in layer.graph.outputs}
        for rule in _list_rules(program, held):
            verdict = Oracle(rule).judge(outputs, allow, self.prefilled, diagnose=False)
            if verdict.status != "wrong_result":
                break
        return JudgedLayer(layer, verdict, program, rule, outputs)


def _list_rules(program: Program, held: Mapping[str, Array]) -> Iterator[Program]:
    """Each allows more than the last, and the first is the cheapest to derive."""
    graph, stored = program.graph, dict[str, Array]()
    derived = {name: each.drop_pass_rule() for name, each in program.tolerance.items()}
    yield program.extract(graph, stored, derived)
    # A kernel may keep a value wider than it stores it, or fuse its rounding away.
    if rounded := [x for x in graph.inputs if x.name in held and _may_be_wider(x)]:
        graph = _unround_inputs(graph, rounded)
        stored = {_name_stored(x): held[x.name] for x in rounded}
        yield program.extract(graph, stored, derived)
    if derived != program.tolerance:
        yield program.extract(graph, stored, program.tolerance)


def _may_be_wider(x: Ref) -> bool:
    return x.type.dtype.is_float and x.type.dtype.bits >= 16


def _name_stored(x: Ref) -> str:
    return f"{x.name} as stored"


def _unround_inputs(graph: Graph, rounded: list[Ref]) -> Graph:
    stored = {x: Ref(_name_stored(x), x.type) for x in rounded}
    nodes = (Node("unround", {"x": stored[x]}, (x,), graph.location) for x in rounded)
    inputs = tuple(stored.get(x, x) for x in graph.inputs)
    return replace(graph, inputs=inputs, nodes=(*nodes, *graph.nodes))
