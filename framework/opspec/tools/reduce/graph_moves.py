"""Moves on a graph's nodes, loops, attributes, dtypes and data."""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from opspec.program.bodies import replay_body
from opspec.program.builder import GraphBuilder
from opspec.program.data import Source
from opspec.program.program import Program
from opspec.tools.reduce.editing import (
    compute_values,
    get_attributes,
    list_dtypes,
    list_reads,
    map_integers,
    rebuild_program,
    replace_with_inputs,
    store_array,
    with_arguments,
)
from opspec.tools.reduce.kind import Moves
from opspec_lowering.graph import Graph, Node, Ref, TensorType, with_operands
from opspec_lowering.graph.dtypes import F32, I32, DType
from opspec_lowering.graph.pruning import prune
from opspec_lowering.graph.subgraphs import bodies, steps_of
from opspec_lowering.graph.windows import channels_first, reordered
from opspec_lowering.ops import OPS
from opspec_lowering.ops.record import REQUIRED

_COUNTED_ELEMENTS = 64
# Where any op of a kind would do, these stand in, so that one fault reduces to one program.
PLAIN_OPS = ("abs", "add", "less", "reduce_sum")


def drop_extras(program: Program) -> Moves:
    yield "expect", rebuild_program(dataclasses.replace(program, expect={}))
    yield "unused", rebuild_program(program)
    yield "constants", rebuild_program(program, constants=())
    for name in [None, *program.sources]:  # every dynamic extent, then one tensor's
        sources = {
            each: dataclasses.replace(source, type=map_integers(source.type, int))
            for each, source in program.sources.items()
            if name in (None, each)
        }
        nodes = [
            with_arguments(
                node, **{k: map_integers(v, int) for k, v in get_attributes(node).items()}
            )
            for node in program.graph.nodes
        ]
        yield ("static", name), rebuild_program(program, None if name else nodes, sources)


def drop_outputs(program: Program) -> Moves:
    outputs = {name: ref.name for name, ref in program.graph.outputs.items()}
    for name in outputs if len(outputs) > 1 else ():
        yield ("only", name), rebuild_program(program, outputs={name: outputs[name]})
    for name in outputs if len(outputs) > 2 else ():
        yield (
            name,
            rebuild_program(program, outputs={k: v for k, v in outputs.items() if k != name}),
        )


def _end_at(program: Program, nodes: Sequence[Node]) -> Moves:
    for ref in (ref for node in nodes for ref in node.results):
        yield ref.name, rebuild_program(program, outputs={ref.name: ref.name})


def end_much_earlier(program: Program) -> Moves:
    """A binary search for the first node that goes wrong."""
    nodes = program.graph.nodes
    steps = range(1, len(nodes).bit_length())
    return _end_at(program, [nodes[-1 - (len(nodes) >> step)] for step in steps])


def end_earlier(program: Program) -> Moves:
    return _end_at(program, program.graph.nodes)


def _list_cuts(program: Program, source: Callable[[Ref], Source]) -> Moves:
    nodes = program.graph.nodes
    for kept in (1 << power for power in range((len(nodes) - 1).bit_length())):
        yield (nodes[-1].results[0].name, kept), replace_with_inputs(program, nodes[:-kept], source)
    for node in reversed(nodes[:-1]):
        yield node.results[0].name, replace_with_inputs(program, [node], source)


def cut_nodes(program: Program) -> Moves:
    return _list_cuts(program, lambda ref: Source("default", ref.type))


def cut_nodes_keeping_data(program: Program) -> Moves:
    values = compute_values(program)

    @cache
    def source(ref: Ref) -> Source:
        known = ref.name in values
        return store_array(values[ref.name], ref.type) if known else Source("default", ref.type)

    return _list_cuts(program, source)


def _list_bypasses(graph: Graph) -> Iterator[tuple[Hashable, Graph]]:
    """The graph with one of a node's operands in place of its result, in each way."""
    for node in graph.nodes:
        for operand in dict.fromkeys(list_reads(node)):
            yield (node.results[0].name, operand.name), _swap(graph, node.results[0], operand)


def _swap(graph: Graph, old: Ref, new: Ref) -> Graph:
    def swap_in(arguments: Mapping[str, Any]) -> dict[str, Any]:
        return with_operands(arguments, lambda x: new if x == old else x)

    nodes = [with_arguments(node, **swap_in(node.arguments)) for node in graph.nodes]
    outputs = swap_in(graph.outputs)
    kept = prune(nodes, [ref.name for ref in outputs.values()])
    return dataclasses.replace(graph, nodes=tuple(kept), outputs=outputs)


def bypass_nodes(program: Program) -> Moves:
    for move, graph in _list_bypasses(program.graph):
        outputs = {ref.name: ref.name for ref in graph.outputs.values()}
        yield move, rebuild_program(program, graph.nodes, outputs=outputs)


def bypass_inner_nodes(program: Program) -> Moves:
    for node in program.graph.nodes:
        for name, body in bodies(node).items():
            # A body's nodes are named anew whenever it is rebuilt, so the move goes by its number.
            for number, (_, simpler) in enumerate(_list_bypasses(body)):
                move = node.results[0].name, name, len(body.nodes), number
                yield move, _with_node(program, with_arguments(node, **{name: simpler}))


def open_bodies(program: Program) -> Moves:
    """Ends the graph with a loop's first step, or with one side of a branch."""
    nodes = program.graph.nodes
    taken = [*program.sources, *(ref.name for node in nodes for ref in node.results)]
    for at, node in enumerate(nodes):
        for name, body in bodies(node).items() if steps_of(node) else ():
            builder = GraphBuilder(taken)
            state, xs, args = (node.arguments.get(key) or () for key in ("state", "xs", "args"))
            items = [builder.apply(OPS["getitem"], [x, 0], {}, node.location) for x in xs]
            outputs = {y.name: y.name for y in replay_body(builder, body, [*state, *items, *args])}
            opened = rebuild_program(program, [*nodes[:at], *builder.nodes], outputs=outputs)
            yield (node.results[0].name, name), opened


def _with_node(
    program: Program, new: Node, sources: Mapping[str, Source] | None = None
) -> Program | None:
    """The program with this node in place of the one that has the same results."""
    nodes = [new if node.results == new.results else node for node in program.graph.nodes]
    return rebuild_program(program, nodes, sources)


def simplify_ops(program: Program) -> Moves:
    """Puts one of the plain ops in a node's place."""
    nodes = program.graph.nodes
    for node, plain in itertools.product(nodes, PLAIN_OPS):
        parameters = OPS[plain].parameters
        names = [name for name, parameter in parameters.items() if parameter.kind is None]
        arguments = {name: node.arguments.get(name, p.default) for name, p in parameters.items()}
        operands = [*(node.operands if names[1:] else list_reads(node))][: len(names)]
        # An op on bare numbers alone would be read back from a spec as a number.
        if len(operands) == len(names) and any(isinstance(each, Ref) for each in operands):
            arguments |= zip(names, operands, strict=True)
            new = _with_node(program, dataclasses.replace(node, op=plain, arguments=arguments))
            kept = new.graph.nodes if new else ()
            same_type = any(each.results == node.results for each in kept)
            if same_type or (plain == "abs" and node is nodes[-1]):
                yield (node.results[0].name, plain), new


def simplify_attributes(program: Program) -> Moves:
    for node in program.graph.nodes:
        for name, parameter in OPS[node.op].parameters.items():
            value = node.arguments[name]
            defaults = [] if parameter.default is REQUIRED else [parameter.default]
            for simpler in (*defaults, *_list_simpler_values(value, parameter.several)):
                if simpler != value:
                    move = node.results[0].name, name, repr(simpler)
                    yield move, _with_node(program, with_arguments(node, **{name: simpler}))
        if layouts := {name: None for name in get_attributes(node) if name.endswith("layout")}:
            plain, sources = with_arguments(node, **layouts), _make_channels_first(program, node)
            yield node.results[0].name, _with_node(program, plain, sources)


def _list_simpler_values(value: Any, several: bool) -> Iterator[Any]:
    if not isinstance(value, tuple):
        return
    for at, item in enumerate(value):
        if several or item is None or at == len(value) - 1:
            yield (*value[:at], *value[at + 1 :]) or value
        if not several:
            yield (item,)
        if isinstance(item, slice):
            start, stop, step = item.start, item.stop, item.step
            for ends in ((None,), (None, None, step), (None, stop, step), (start, None, step)):
                yield (*value[:at], slice(*ends), *value[at + 1 :])
            yield (*value[:at], slice(start, stop), *value[at + 1 :])


def _make_channels_first(program: Program, node: Node) -> dict[str, Source]:
    """New sources for those of the node's operands that have a layout."""
    sources = {}
    for name, ref in node.arguments.items():
        own = {"w": "filter_layout", "dy": "out_layout"}.get(name, "layout")
        layout = node.arguments.get(own) or node.arguments.get("layout")
        is_source = isinstance(ref, Ref) and ref.name in program.sources
        if is_source and layout and len(layout) == ref.type.rank:
            shape = reordered(ref.type.shape, layout, channels_first(layout))
            sources[ref.name] = Source("default", TensorType(ref.type.dtype, tuple(shape)))
    return sources


def simplify_dtypes(program: Program) -> Moves:
    present = list(dict.fromkeys(list_dtypes(program)))

    def replace_dtypes(old: Sequence[DType], new: DType) -> Program | None:
        def swap(value: Any) -> Any:
            if isinstance(value, TensorType):
                return TensorType(swap(value.dtype), value.shape)
            return new if isinstance(value, DType) and value in old else value

        def swap_in_source(name: str, source: Source) -> Source:
            if source.generator == "held" and source.type.dtype in old:
                return store_array(program.array(name, source), swap(source.type))
            return dataclasses.replace(source, type=swap(source.type))

        def swap_in_node(node: Node) -> Node:
            step = node.step and dataclasses.replace(node.step, dtype=swap(node.step.dtype))
            swapped = {name: swap(value) for name, value in get_attributes(node).items()}
            return dataclasses.replace(with_arguments(node, **swapped), step=step)

        sources = {name: swap_in_source(name, each) for name, each in program.sources.items()}
        return rebuild_program(program, [*map(swap_in_node, program.graph.nodes)], sources)

    yield "all", replace_dtypes(present, F32)
    for dtype in present:
        for new in (F32,) if dtype.is_float else (F32, I32):
            yield (dtype, new), replace_dtypes([dtype], new)


def _with_source(program: Program, name: str, source: Source) -> Program | None:
    return rebuild_program(program, sources={name: source}, keeps_unused=True)


def simplify_data(program: Program) -> Moves:
    constants = {ref.name for ref in program.graph.constants}
    for name, source in program.sources.items():
        yield (name, "default"), _with_source(program, name, Source("default", source.type))
        if source.generator in ("load", "held") and source.type.size <= _COUNTED_ELEMENTS:
            listed = store_array(program.array(name, source), source.type)
            yield (name, "listed"), _with_source(program, name, listed)
        yield name, rebuild_program(program, constants=constants - {name}, keeps_unused=True)


def count_data(program: Program) -> Moves:
    """1, 2, 3, ..., where a wrong index can be read off the result."""
    for name, source in program.sources.items():
        if source.type.size <= _COUNTED_ELEMENTS:
            counting = Source("values", source.type, tuple(range(1, source.type.size + 1)))
            yield name, _with_source(program, name, counting)
