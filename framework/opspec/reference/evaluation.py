"""Evaluates a graph as written, one node after another."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from opspec.errors import SpecError
from opspec.program.liberties import STRICT, Liberties
from opspec.program.tolerance import Tolerance
from opspec.reference.bounded import Bounded
from opspec.reference.kinds import COMPARISONS
from opspec.reference.loops import unroll_loops
from opspec.reference.ops.logic import with_open_ties
from opspec.reference.precision import (
    get_context,
    use_context,
)
from opspec.reference.reformulations import Reformulations
from opspec.reference.registry import REFERENCES
from opspec.reference.roundings import OptionalRoundings, bound_number, convert_or_skip
from opspec.reference.sums import with_storage_error
from opspec.reference.walks import Evaluation, Output, Walk, make_samples, run_walks
from opspec_lowering.graph import Array, Graph, Node, Number, Ref, TensorType, with_operands

# Exactly at a kink of these, either side's slope is right. PyTorch's own ops differ there: `clamp`
# has 1, `relu6` and `hardtanh` have 0, and `maximum` has a half.
_WITH_OPEN_KINKS = frozenset({"clip", "maximum", "minimum", "hard_sigmoid", "hard_swish"})


def evaluate(
    graph: Graph,
    data: Mapping[str, Array],
    tolerances: Mapping[str, Tolerance],
    allow: Liberties = STRICT,
) -> Evaluation:
    """Computes a graph's outputs and their error bounds from the inputs and constants, `data`."""
    return run_walks(partial(_walk_graph, graph, data), tolerances, allow)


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


def _walk_graph(graph: Graph, data: Mapping[str, Array], walk: Walk) -> dict[str, Output]:
    """Walks the nodes that the outputs need, and frees each tensor after its last use."""
    graph = unroll_loops(graph)
    wanted = {ref.name for ref in graph.outputs.values()}
    other_ways = Reformulations(() if get_context().values_only else graph.nodes, wanted)
    nodes, last_use = _find_needed_nodes(graph, other_ways)
    samples = make_samples(
        max((ref.type.size for node in nodes for ref in node.results), default=0)
    )
    optional = OptionalRoundings(nodes, wanted)
    live: dict[str, Bounded] = {}
    results: dict[str, Output] = {}

    def operand(ref: Ref) -> Bounded:
        return live.get(ref.name) or Bounded(data[ref.name], ref.type.dtype, is_given=True)

    for node in nodes:
        operands = {x.name: operand(x) for x in node.operands if isinstance(x, Ref)}
        reads = {x.name: operand(x) for x in other_ways.list_reads(node)}
        apply = partial(_apply_node, node, optional, partial(other_ways.widen, node, reads))
        made = walk.evaluate_node(node, apply, operands, samples)
        for ref, y in zip(node.results, made, strict=True):
            if ref.name in wanted:
                results[ref.name] = walk.make_output(ref, y, samples)
            if ref.name in last_use:
                live[ref.name] = walk.store_result(ref.name, y)
        for name in (*operands, *reads, *(ref.name for ref in node.results)):
            if last_use.get(name, node) is node:
                live.pop(name, None)
                samples.held.pop(name, None)
    return {
        name: results.get(ref.name) or Output(operand(ref)) for name, ref in graph.outputs.items()
    }


def _find_needed_nodes(
    graph: Graph, other_ways: Reformulations
) -> tuple[list[Node], dict[str, Node]]:
    """Lists the nodes that the outputs come from, and finds the last that reads each tensor."""
    needed = {ref.name for ref in graph.outputs.values()}
    nodes, last_use = [], dict[str, Node]()
    for node in reversed(graph.nodes):
        if any(ref.name in needed for ref in node.results):
            nodes.append(node)
            read = (*node.operands, *other_ways.list_reads(node))
            for name in (each.name for each in read if isinstance(each, Ref)):
                needed.add(name)
                last_use.setdefault(name, node)
    return nodes[::-1], last_use


def _apply_node(
    node: Node,
    optional: OptionalRoundings,
    widen: Callable[[str, Bounded], Bounded],
    operands: Mapping[str, Bounded],
) -> Sequence[Bounded]:
    """Calls the node's reference, and adds the errors that depend on the graph around it."""
    operands = {name: widen(name, x) for name, x in operands.items()}

    def operand(ref: Ref | Number) -> Bounded:
        return operands[ref.name] if isinstance(ref, Ref) else bound_number(ref, node.step)

    arguments = with_operands(node.arguments, operand)
    if optional.may_skip(node):
        return [convert_or_skip(arguments["x"], node.results[0].type.dtype)]
    made = REFERENCES[node.op](**arguments)
    results = [widen(node.results[0].name, made)] if isinstance(made, Bounded) else made
    if node.op in COMPARISONS and node.step and node.step.op in _WITH_OPEN_KINKS:
        results = [with_open_ties(results[0], **arguments)]
    if storage := optional.get_storage_dtype(node):
        results = [with_storage_error(y, storage) for y in results]
    for ref, y in zip(node.results, results, strict=True):
        _require_type(node, ref, y)
    return results


def _require_type(node: Node, ref: Ref, y: Bounded) -> None:
    own = TensorType(y.dtype, y.shape)
    if own != ref.type:
        raise SpecError(
            node.location,
            f"{node.op} '{ref.name}': its shape rule gives {ref.type} and its reference {own}; "
            "this is a fault in the op, not in the spec",
        )
