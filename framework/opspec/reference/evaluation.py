"""Evaluates a graph as written: one node after another, or a chain of them block by block."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from opspec.base.notices import count_progress
from opspec.program.liberties import STRICT, Liberties
from opspec.program.tolerance import Tolerance
from opspec.reference.blocks import Block, Region, Whole, apply_in_blocks, map_blocks
from opspec.reference.bounded import Bounded, make_given
from opspec.reference.chains import Chain, plan_chains, plan_sampled_chains
from opspec.reference.loops import unroll_loops
from opspec.reference.precision import get_context, use_context, use_tolerances
from opspec.reference.reformulations import Reformulations
from opspec.reference.roundings import OptionalRoundings
from opspec.reference.sampling import Samples, join_typical_shares, make_graph_samples
from opspec.reference.steps import Step
from opspec.reference.walks import (
    BoundIsLoose,
    Evaluation,
    Output,
    Walk,
    may_be_noisy,
    run_walks,
)
from opspec_lowering.graph import Array, Graph, Node, Ref

# Takes a piece of a result that is wanted, by its name in the graph, on any thread.
Sink = Callable[[str, Region, Output], None]


def evaluate(
    graph: Graph,
    data: Mapping[str, Array],
    tolerances: Mapping[str, Tolerance],
    allow: Liberties = STRICT,
) -> Evaluation:
    """Computes a graph's outputs and their error bounds from the inputs and constants, `data`."""
    return run_walks(partial(_walk_graph, graph, data), tolerances, allow)


def stream_outputs(
    graph: Graph,
    data: Mapping[str, Array],
    tolerances: Mapping[str, Tolerance],
    allow: Liberties,
    sink: Sink,
) -> Evaluation | None:
    """Gives each piece of what `evaluate` would compute to `sink`, and keeps none.

    It gives None if those pieces do not stand, because the graph takes more than one walk.
    """
    with np.errstate(all="ignore"), use_tolerances(tolerances, allow) as active:
        walk = Walk(sampled=False)
        try:
            _walk_graph(graph, data, walk, sink)
        except BoundIsLoose:
            return None
    if walk.doubtful or walk.leaves_range:
        return None
    return Evaluation({}, frozenset(active.bearing), False, walk.coarse_sum)


def evaluate_values(
    graph: Graph, data: Mapping[str, Array], walk: Walk | None = None
) -> dict[str, Bounded]:
    """Computes a graph's outputs quickly, with no error bounds. `walk` gets to see every node."""
    with (
        np.errstate(all="ignore"),
        use_context(dataclasses.replace(get_context(), values_only=True)),
    ):
        outputs = _walk_graph(graph, data, walk or Walk(sampled=False, watches=False))
    return {name: y.bounded for name, y in outputs.items()}


def _walk_graph(
    graph: Graph, data: Mapping[str, Array], walk: Walk, sink: Sink | None = None
) -> dict[str, Output]:
    """Walks the nodes that the outputs need."""
    graph = unroll_loops(graph)
    wanted = {ref.name for ref in graph.outputs.values()}
    other_ways = Reformulations(() if get_context().values_only else graph.nodes, wanted)
    nodes = _find_needed_nodes(graph, other_ways)
    optional = OptionalRoundings(nodes, wanted)
    steps = [Step(node, optional, other_ways) for node in nodes]
    samples = make_graph_samples(nodes, wanted) if walk.sampled else Samples(0)
    state = _State(walk, samples, data, wanted, sink)
    # A walk of another kind is there to see whole tensors.
    if type(walk) is not Walk or (walk.sampled and may_be_noisy(nodes)):
        chains = [Chain([step]) for step in steps]
    else:
        chains = (plan_sampled_chains if walk.sampled else plan_chains)(steps, wanted)
    state.take_chains(chains, is_counted=True)
    for ref in graph.outputs.values():
        if ref.name in data and ref.name not in state.outputs:
            state.put_output(ref, Output(state.read(ref)))
    return {} if sink else {name: state.outputs[y.name] for name, y in graph.outputs.items()}


def _find_needed_nodes(graph: Graph, other_ways: Reformulations) -> list[Node]:
    """Lists the nodes that the outputs come from."""
    needed, nodes = {ref.name for ref in graph.outputs.values()}, []
    for node in reversed(graph.nodes):
        if any(ref.name in needed for ref in node.results):
            nodes.append(node)
            read = (*node.operands, *other_ways.list_reads(node))
            needed.update(each.name for each in read if isinstance(each, Ref))
    return nodes[::-1]


@dataclass
class _State:
    """What a walk has computed and still needs, of a whole graph or of one block."""

    walk: Walk
    samples: Samples
    data: Mapping[str, Array]
    wanted: Collection[str]
    sink: Sink | None = None
    live: dict[str, Bounded] = field(default_factory=dict)
    outputs: dict[str, Output] = field(default_factory=dict)

    def read(self, x: Ref) -> Bounded:
        return self.live.get(x.name) or make_given(self.data[x.name], x.type.dtype)

    def put_output(self, y: Ref, output: Output) -> None:
        if self.sink:
            self.sink(y.name, tuple(slice(0, n) for n in output.bounded.shape), output)
        else:
            self.outputs[y.name] = output

    def take_chains(
        self, chains: Sequence[Chain], kept: Collection[str] = (), is_counted: bool = False
    ) -> None:
        """Frees each tensor after its last use, unless it is to be `kept`."""
        uses = Counter([*kept, *(x.name for chain in chains for x in chain.reads)])
        for chain in count_progress("step", chains) if is_counted else chains:
            if chain.dimensions:
                self._take_blocks(chain, uses)
            else:
                self._take_step(chain.steps[0], uses)
            for x in chain.reads:
                uses[x.name] -= 1
                if not uses[x.name]:
                    self.live.pop(x.name, None)
                    self.samples.held.pop(x.name, None)

    def _take_step(self, step: Step, uses: Counter[str]) -> None:
        operands = {x.name: self.read(x) for x in step.operands}
        reads = {x.name: self.read(x) for x in step.reads}
        apply = partial(apply_in_blocks, step, reads)
        made = self.walk.evaluate_node(step.node, apply, operands, self.samples)
        for ref, y in zip(step.node.results, made, strict=True):
            if ref.name in self.wanted:
                self.put_output(ref, self.walk.make_output(ref, y, self.samples))
            if uses[ref.name]:
                self.live[ref.name] = self.walk.store_result(ref.name, y)
            else:
                self.samples.held.pop(ref.name, None)

    def _take_blocks(self, chain: Chain, uses: Counter[str]) -> None:
        results = [y for step in chain.steps for y in step.node.results]
        # Data that several chains unpack is held by the one that ends with it, which runs first.
        own = [y for y in results if y.name not in self.live and y.name not in self.outputs]
        kept = {y: Whole(y) for y in own if uses[y.name]}
        wanted = [y for y in own if y.name in self.wanted]
        wholes = {} if self.sink else {y.name: Whole(y, is_read=False) for y in wanted}
        sink = self.sink or (lambda name, region, y: wholes[name].put(region, y.bounded))
        operands = {x: self.walk.end_twin(self.read(x)) for x in chain.reads}
        sizes = {x.name: x.type.size for x in (*operands, *results)}
        count, loose = math.prod(each.parts for each in chain.dimensions), []

        def take(block: Block, watches: bool = True) -> tuple[Walk, Samples]:
            live = {ref.name: block.take(ref, x) for ref, x in operands.items()}
            walk, names = self.walk.fork(sizes, watches), [y.name for y in wanted]
            regions = {x.name: block.locate(x) for x in operands if x.name in self.samples.held}
            state = _State(walk, self.samples.fork(block.index, regions), {}, names, live=live)
            try:
                state.take_chains(
                    [Chain([block.resize(step)]) for step in chain.steps], [y.name for y in kept]
                )
            except BoundIsLoose:
                loose.append(block)
                if 4 * len(loose) > count:  # as a whole tensor goes by its upper quartile
                    raise
                return take(block, watches=False)
            for y in filter(block.is_first_with, kept):
                (piece,) = state.samples.restore_bounds({y.name: live[y.name]}).values()
                kept[y].put(block.locate(y), walk.end_twin(piece))
                self.samples.put_piece(y, block.locate(y), state.samples)
            for y in filter(block.is_first_with, wanted):
                sink(y.name, block.locate(y), state.outputs[y.name])
            state.samples.held.clear()
            return walk, state.samples

        walks, samples = zip(*map_blocks(take, chain), strict=True)
        self.walk.join(walks, [y.name for y in results])
        for y, whole in kept.items():
            self.live[y.name] = whole.join()
            self.samples.join_pieces(y, self.live[y.name])
        for y in () if self.sink else wanted:
            share = join_typical_shares(y, samples)
            self.outputs[y.name] = Output(wholes[y.name].join(), typical_share=share)
