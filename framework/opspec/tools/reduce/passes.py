"""The reducer's moves, boldest first, and the order that says which program is simpler."""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from opspec.program.data import Source
from opspec.program.program import Program
from opspec.tools.reduce.editing import (
    attributes,
    changed,
    cut,
    edited,
    holding,
    integers_in,
    reads,
    reference_values,
    with_integers,
)
from opspec_lowering.graph import Node, Ref, TensorType, with_operands
from opspec_lowering.graph.dtypes import F32, I32, DType
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.graph.subgraphs import bodies, runs
from opspec_lowering.graph.windows import channels_first, reordered
from opspec_lowering.linalg.ops import OPS
from opspec_lowering.linalg.registry import REQUIRED

# Each candidate under a name for its move, so that one which did not help is not tried again
# after every other move that did. None is a candidate that is not valid.
Moves = Iterator[tuple[Hashable, Program | None]]
Pass = Callable[[Program, Path], Moves]  # the folder is for data files

_COUNTED_ELEMENTS = 64
# Where any op of a kind would do, these stand in, so that one fault reduces to one program.
_PLAIN_OPS = ("abs", "add", "less", "reduce_sum")


def complexity(program: Program) -> tuple[int, ...]:
    """Every accepted move lowers it, so the search ends."""
    graph, sources = program.graph, program.sources.values()
    written = [value for node in graph.nodes for value in attributes(node).values()]
    numbers = integers_in(tuple(written))
    extents = [n for source in sources for n in source.type.shape]
    return (
        len(program.expect),
        # A loop counts for the slices that its first step would need without it.
        sum(
            1 + len(node.arguments.get("xs") or ()) if bodies(node) else 1
            for node, _ in runs(graph.nodes)
        ),
        len(graph.outputs),
        sum(1 for node in graph.nodes for _ in node.operands),
        sum(node.op not in _PLAIN_OPS for node in graph.nodes),
        sum(map(is_dynamic, extents + numbers)),
        sum(source.type.size for source in sources),
        sum(map(int, extents)) + len(extents),
        sum({F32: 0, I32: 1}.get(dtype, 2) for dtype in _dtypes(program)),
        len(written) + len(numbers) + sum(map(abs, numbers)),
        len(graph.constants),
        sum(map(_data_cost, sources)),
    )


def _dtypes(program: Program) -> list[DType]:
    values: list[Any] = [source.type for source in program.sources.values()]
    values += [value for node in program.graph.nodes for value in attributes(node).values()]
    return [v for v in (getattr(each, "dtype", each) for each in values) if isinstance(v, DType)]


def _data_cost(source: Source) -> int:
    if source.generator == "values":
        return 0 if source.arguments == tuple(range(1, source.type.size + 1)) else 3
    return {"default": 1, "load": 4}.get(source.generator, 2)


def drop_extras(program: Program, _: Path) -> Moves:
    yield "expect", edited(dataclasses.replace(program, expect={}))
    yield "unused", edited(program)
    yield "constants", edited(program, constants=())
    for name in [None, *program.sources]:  # every dynamic extent, then one tensor's
        sources = {
            each: dataclasses.replace(source, type=with_integers(source.type, int))
            for each, source in program.sources.items()
            if name in (None, each)
        }
        nodes = [
            changed(node, **{k: with_integers(v, int) for k, v in attributes(node).items()})
            for node in program.graph.nodes
        ]
        yield ("static", name), edited(program, None if name else nodes, sources)


def drop_outputs(program: Program, _: Path) -> Moves:
    outputs = {name: ref.name for name, ref in program.graph.outputs.items()}
    for name in outputs if len(outputs) > 1 else ():
        yield ("only", name), edited(program, outputs={name: outputs[name]})
    for name in outputs if len(outputs) > 2 else ():
        yield name, edited(program, outputs={k: v for k, v in outputs.items() if k != name})


def _ending_at(program: Program, nodes: Sequence[Node]) -> Moves:
    for ref in (ref for node in nodes for ref in node.results):
        yield ref.name, edited(program, outputs={ref.name: ref.name})


def end_much_earlier(program: Program, _: Path) -> Moves:
    """A binary search for the first node that goes wrong."""
    nodes = program.graph.nodes
    steps = range(1, len(nodes).bit_length())
    return _ending_at(program, [nodes[-1 - (len(nodes) >> step)] for step in steps])


def end_earlier(program: Program, _: Path) -> Moves:
    return _ending_at(program, program.graph.nodes)


def _cuts(program: Program, source: Callable[[Ref], Source]) -> Moves:
    nodes = program.graph.nodes
    for kept in (1 << power for power in range((len(nodes) - 1).bit_length())):
        yield (nodes[-1].results[0].name, kept), cut(program, nodes[:-kept], source)
    for node in reversed(nodes[:-1]):
        yield node.results[0].name, cut(program, [node], source)


def cut_nodes(program: Program, _: Path) -> Moves:
    return _cuts(program, lambda ref: Source("default", ref.type))


def cut_nodes_keeping_data(program: Program, folder: Path) -> Moves:
    values = reference_values(program)

    @cache
    def source(ref: Ref) -> Source:
        known = ref.name in values
        return holding(values[ref.name], ref.type, folder) if known else Source("default", ref.type)

    return _cuts(program, source)


def bypass_nodes(program: Program, _: Path) -> Moves:
    """Gives a node's readers one of its operands instead."""
    graph = program.graph

    def bypassed(old: Ref, new: Ref) -> Program | None:
        def swap(operand: Any) -> Any:
            return new if operand == old else operand

        nodes = [changed(node, **with_operands(node.arguments, swap)) for node in graph.nodes]
        outputs = {swap(ref).name: swap(ref).name for ref in graph.outputs.values()}
        return edited(program, nodes, outputs=outputs)

    for node in graph.nodes:
        for operand in dict.fromkeys(reads(node)):
            yield (node.results[0].name, operand.name), bypassed(node.results[0], operand)


def simplify_ops(program: Program, _: Path) -> Moves:
    nodes = program.graph.nodes
    for (at, node), plain in itertools.product(enumerate(nodes), _PLAIN_OPS):
        parameters = OPS[plain].parameters
        operands = [name for name, parameter in parameters.items() if parameter.kind is None]
        arguments = {name: node.arguments.get(name, p.default) for name, p in parameters.items()}
        if len(list(node.operands)) >= len(operands) and reads(node):
            arguments |= zip(operands, node.operands, strict=False)
            simpler = dataclasses.replace(node, op=plain, arguments=arguments)
            new = edited(program, [*nodes[:at], simpler, *nodes[at + 1 :]])
            kept = new.graph.nodes if new else ()
            same_type = any(each.results == node.results for each in kept)
            if same_type or (plain == "abs" and node is nodes[-1]):
                yield (node.results[0].name, plain), new


def simplify_attributes(program: Program, _: Path) -> Moves:
    nodes = program.graph.nodes
    for at, node in enumerate(nodes):
        for name, parameter in OPS[node.op].parameters.items():
            value = node.arguments[name]
            defaults = [] if parameter.default is REQUIRED else [parameter.default]
            for simpler in (*defaults, *_simpler(value, parameter.several)):
                if simpler != value:
                    replaced = [*nodes[:at], changed(node, **{name: simpler}), *nodes[at + 1 :]]
                    yield (node.results[0].name, name, repr(simpler)), edited(program, replaced)
        if layouts := {name: None for name in attributes(node) if name.endswith("layout")}:
            replaced = [*nodes[:at], changed(node, **layouts), *nodes[at + 1 :]]
            yield node.results[0].name, edited(program, replaced, _channels_first(program, node))


def _simpler(value: Any, several: bool) -> Iterator[Any]:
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


def _channels_first(program: Program, node: Node) -> dict[str, Source]:
    sources = {}
    for name, ref in node.arguments.items():
        own = {"w": "filter_layout", "dy": "out_layout"}.get(name, "layout")
        layout = node.arguments.get(own) or node.arguments.get("layout")
        is_source = isinstance(ref, Ref) and ref.name in program.sources
        if is_source and layout and len(layout) == ref.type.rank:
            shape = reordered(ref.type.shape, layout, channels_first(layout))
            sources[ref.name] = Source("default", TensorType(ref.type.dtype, tuple(shape)))
    return sources


def simplify_dtypes(program: Program, _: Path) -> Moves:
    present = list(dict.fromkeys(_dtypes(program)))

    def replaced(old: Sequence[DType], new: DType) -> Program | None:
        def swap(value: Any) -> Any:
            if isinstance(value, TensorType):
                return TensorType(swap(value.dtype), value.shape)
            return new if isinstance(value, DType) and value in old else value

        sources = {n: dataclasses.replace(s, type=swap(s.type)) for n, s in program.sources.items()}
        nodes = [
            changed(node, **{name: swap(value) for name, value in attributes(node).items()})
            for node in program.graph.nodes
        ]
        return edited(program, nodes, sources)

    yield "all", replaced(present, F32)
    for dtype in present:
        for new in (F32,) if dtype.is_float else (F32, I32):
            yield (dtype, new), replaced([dtype], new)


def simplify_data(program: Program, folder: Path) -> Moves:
    constants = {ref.name for ref in program.graph.constants}
    for name, source in program.sources.items():
        yield (name, "default"), edited(program, sources={name: Source("default", source.type)})
        if source.generator == "load" and source.type.size <= _COUNTED_ELEMENTS:
            listed = holding(program.array(name, source), source.type, folder)
            yield (name, "listed"), edited(program, sources={name: listed})
        yield name, edited(program, constants=constants - {name})


def count_data(program: Program, _: Path) -> Moves:
    """1, 2, 3, ..., where a wrong index can be read off the result."""
    for name, source in program.sources.items():
        if source.type.size <= _COUNTED_ELEMENTS:
            counting = Source("values", source.type, tuple(range(1, source.type.size + 1)))
            yield name, edited(program, sources={name: counting})
