"""The most memory that a case may take, from its types alone. benchmarks/memory.py checks it.

It is what a case adds to the processes that the smallest one needs. Only data decides whether a
graph is sampled or a result is wrong, so it allows for both.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from opspec.base.threads import count_cores
from opspec.program.program import Program
from opspec.reference.axes import find_axes
from opspec.reference.chains import BLOCK
from opspec.reference.kinds import CANCELLING, MIXING, PRODUCTS, REARRANGEMENTS, is_user_op
from opspec.reference.loops import unroll_loops
from opspec.reference.sampling import count_samples
from opspec_lowering.graph import Graph, Node, Ref
from opspec_lowering.graph.weights import list_weights

# Copies, in the tensor's own dtype.
_INPUT_COPIES = 6  # of two data sets, on the way to the worker, and in its buffers
_OUTPUT_COPIES = 6  # the same, and the first call's
_INLINE_COPIES = 12  # as an attribute, as hex, in the compiler and in the module
_WEIGHT_COPIES = 3  # ours, their file, and a runtime's own
_INNER_COPIES = 4  # of the values between layers: on the device, twice on the way, and ours

# Bytes for each element.
_SEARCHED, _SEARCHED_WEIGHT = 24, 16  # an operand, as the search for further data looks at it
_HELD = 32  # a value with its three errors
_SAMPLE = 8
_TIGHTENED = 96  # a result whose bound is compared with its samples
_CRITERIA, _REPORTED = 24, 72  # an output, and what the report of its failure adds
_WORKED, _SUMMED = 200, 64  # inside an op: a result, and an operand
# MLIR's evaluator cuts nothing into blocks: its largest tensor, and each that it has computed.
_INTERPRETED, _INTERPRETED_LIVE = 96, 480

_NODE_BYTES = 1 << 16  # in the compiler
_THREAD_BYTES, _ALL_THREADS_BYTES = 1200 * BLOCK, 1280 << 20  # with what malloc keeps


def estimate_memory(program: Program) -> int:
    graph, own = program.graph, program.mlir_file
    weights = sum(x.type.nbytes for x in list_weights(graph))
    inline = sum(x.type.nbytes for x in graph.constants) - weights
    total = _WEIGHT_COPIES * weights + _INLINE_COPIES * inline + _NODE_BYTES * len(graph.nodes)
    total += sum(_INPUT_COPIES * x.type.nbytes for x in graph.inputs)
    total += sum(_OUTPUT_COPIES * y.type.nbytes for y in graph.outputs.values())
    judged = sum(y.type.size for y in graph.outputs.values())
    if own:
        total += _INLINE_COPIES // 2 * len(own.text)
    if own and not program.has_graph:
        given = sum(x.type.size for x in graph.inputs)
        given += sum(x.type.size for x in own.parameters.values())
        walk = _HELD * given + _INTERPRETED * own.largest + _INTERPRETED_LIVE * own.most_live
    else:
        walk = _estimate_walk(unroll_loops(graph), _REPORTED * judged)
    return total + _CRITERIA * judged + walk


def _estimate_walk(graph: Graph, report: int) -> int:
    """The peak of the reference or of the report after it, and what layers keep meanwhile."""
    given = {x.name for x in (*graph.inputs, *graph.constants)}
    weights = {x.name for x in graph.constants}
    nodes = []
    for node in graph.nodes:
        if node.op in REARRANGEMENTS and all(x.name in given for x in _list_reads(node)):
            given.update(y.name for y in node.results)  # a view of data, which stays as it is
            if all(x.name in weights for x in _list_reads(node)):
                weights.update(y.name for y in node.results)
        else:
            nodes.append(node)
    samples = count_samples(nodes) if any(_may_need_samples(n, given) for n in nodes) else 0
    readers = Counter(x.name for node in nodes for x in _list_reads(node))
    readers.update(y.name for y in graph.outputs.values())
    live, peak = 0, 0
    for node in nodes:
        reads, made = _list_reads(node), sum(y.type.size for y in node.results)
        live += made
        work = sum(
            (_SEARCHED_WEIGHT if x.name in weights else _SEARCHED) * x.type.size for x in reads
        )
        work += _estimate_op(node, samples) + _TIGHTENED * made * bool(samples)
        peak = max(peak, (_HELD + _SAMPLE * samples) * live + work)
        readers.subtract(x.name for x in reads)
        last = (x for x in (*reads, *node.results) if x.name not in given and not readers[x.name])
        live -= sum(x.type.size for x in last)
    peak = max(peak, report + min(_WORKED * report // _REPORTED, _estimate_threads()))
    return peak + _INNER_COPIES * sum(x.type.nbytes for x in set(_list_inner(nodes, given)))


def _estimate_op(node: Node, samples: int) -> int:
    """What it takes while it is computed, in blocks as far as it has axes to cut."""
    made = max(y.type.size for y in node.results)
    if node.op == "attention" and not is_user_op(node.op):
        rows, keys = node.results[0].type.shape[:-1], node.arguments["k"].type.shape[-2]
        made = max(made, math.prod(map(int, (*rows, keys))))
    read = sum(x.type.size for x in _list_reads(node))
    whole = _WORKED * made + _SUMMED * read + 2 * _SAMPLE * samples * (made + read)
    if whole <= _THREAD_BYTES:
        return whole
    piece = whole // math.prod(axis.units for axis in find_axes(node))
    return min(whole, max(piece, _estimate_threads()))


def _estimate_threads() -> int:
    return min(count_cores() * _THREAD_BYTES, _ALL_THREADS_BYTES)


def _may_need_samples(node: Node, given: set[str]) -> bool:
    computed = sum(x.name not in given and x.type.dtype.is_float for x in _list_reads(node))
    return (node.op in MIXING and computed > 0) or (node.op in CANCELLING and computed > 1)


def _list_inner(nodes: Sequence[Node], given: set[str]) -> Iterator[Ref]:
    """The tensors at which layers may be cut."""
    for node in (each for each in nodes if each.op in MIXING | PRODUCTS):
        yield from (x for x in (*_list_reads(node), *node.results) if x.name not in given)


def _list_reads(node: Node) -> list[Ref]:
    return list({x.name: x for x in node.operands if isinstance(x, Ref)}.values())
