"""Changes to a program. The ops' own shape rules say whether the result is still valid."""

import dataclasses
import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opspec.program.bodies import added_again
from opspec.program.builder import GraphBuilder
from opspec.program.data import Source
from opspec.program.program import Program
from opspec.program.rounding import nearest
from opspec.reference.evaluation import values_of
from opspec.result.outcome import GIVEN
from opspec.verdict.datasets.further import with_data_set
from opspec_lowering.graph import Array, Node, Ref, TensorType
from opspec_lowering.graph.attributes import BODY
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.linalg.ops import OPS

_LISTED_ELEMENTS = 256


def reads(node: Node) -> list[Ref]:
    return [operand for operand in node.operands if isinstance(operand, Ref)]


def attributes(node: Node) -> dict[str, Any]:
    """Those that are not at their default."""
    parameters = OPS[node.op].parameters
    return {
        name: value
        for name, value in node.arguments.items()
        if parameters[name].kind not in (None, BODY) and value != parameters[name].default
    }


def changed(node: Node, **arguments: Any) -> Node:
    return dataclasses.replace(node, arguments={**node.arguments, **arguments})


def upstream(nodes: Sequence[Node], names: Collection[str]) -> list[Node]:
    """The nodes that these tensors are computed by, in order."""
    needed, kept = set(names), []
    for node in reversed(nodes):
        if any(ref.name in needed for ref in node.results):
            kept.append(node)
            needed.update(ref.name for ref in reads(node))
    return kept[::-1]


def edited(
    program: Program,
    nodes: Sequence[Node] | None = None,
    sources: Mapping[str, Source] | None = None,
    outputs: Mapping[str, str] | None = None,
    constants: Collection[str] | None = None,
) -> Program | None:
    """With every type worked out anew and all that is unused dropped; None if a rule is broken.

    `sources` add to the program's or replace them, and `outputs` give each output's tensor."""
    graph, sources = program.graph, {**program.sources, **(sources or {})}
    outputs = outputs or {name: ref.name for name, ref in graph.outputs.items()}
    constants = {ref.name for ref in graph.constants} if constants is None else constants
    kept = upstream(graph.nodes if nodes is None else nodes, outputs.values())
    used = {ref.name for node in kept for ref in reads(node)} | set(outputs.values())
    sources = {name: source for name, source in sources.items() if name in used}
    builder = GraphBuilder([*sources, *(ref.name for node in kept for ref in node.results)])
    try:
        refs = {
            name: (builder.constant if name in constants else builder.input)(name, source)
            for name, source in sources.items()
        }
        for node in kept:
            added_again(builder, node, refs)
            renamed = builder.rename_last([ref.name for ref in node.results])
            refs.update((ref.name, ref) for ref in renamed)
    except Exception:  # a rule that raises something else is a fault, but not the one at hand
        return None
    graph = builder.graph({name: refs[tensor] for name, tensor in outputs.items()}, graph.location)
    inputs = {ref.name: ref.type for ref in graph.inputs}
    in_place = {
        y: x
        for y, x in program.graph.in_place.items()
        if y in outputs and x in inputs and str(inputs[x]) == str(graph.outputs[y].type)
    }
    graph, sources = dataclasses.replace(graph, in_place=in_place), builder.sources
    expect = {name: source for name, source in program.expect.items() if name in outputs}
    return dataclasses.replace(program, graph=graph, sources=sources, expect=expect)


def cut(
    program: Program,
    gone: Sequence[Node],
    source: Callable[[Ref], Source],
    outputs: Mapping[str, str] | None = None,
) -> Program | None:
    """With inputs in place of these nodes' results."""
    results = {ref.name: ref for node in gone for ref in node.results}
    nodes = [node for node in program.graph.nodes if node.results[0].name not in results]
    used = {ref.name for node in nodes for ref in reads(node)}
    used |= set(outputs.values() if outputs else (r.name for r in program.graph.outputs.values()))
    sources = {name: source(ref) for name, ref in results.items() if name in used}
    return edited(program, nodes, sources, outputs)


def with_integers(value: Any, replace: Callable[[int], int]) -> Any:
    """An attribute with each whole number in it replaced, from left to right."""
    if isinstance(value, tuple):
        return tuple(with_integers(item, replace) for item in value)
    if isinstance(value, slice):
        return slice(*with_integers((value.start, value.stop, value.step), replace))
    if isinstance(value, TensorType):
        return TensorType(value.dtype, with_integers(value.shape, replace))
    return replace(value) if isinstance(value, int) and not isinstance(value, bool) else value


def integers_in(value: Any) -> list[int]:
    found: list[int] = []

    def note(number: int) -> int:
        found.append(number)
        return number

    with_integers(value, note)
    return found


def reference_values(program: Program) -> dict[str, Array]:
    """Every tensor, a node's result not yet rounded. Only the data if the reference fails."""
    data = program.inputs | program.constants
    results = {ref.name: ref for node in program.graph.nodes for ref in node.results}
    try:
        graph = dataclasses.replace(program.graph, outputs=results)
        return data | {name: y.value for name, y in values_of(graph, data).items()}
    except Exception:  # running the program reports it
        return data


def with_data_of(program: Program, data_set: str, folder: Path) -> Program:
    """With a further data set as its given data."""
    other = with_data_set(program, data_set)
    held = {
        name: holding(other.inputs[name], source.type, folder)
        for name, source in other.sources.items()
        if source is not program.sources[name]
    }
    return dataclasses.replace(other, sources={**program.sources, **held}, data_set=GIVEN)


def holding(array: Array, type_: TensorType, folder: Path) -> Source:
    """A source of these very elements: listed if they are few, else in a file in the folder."""
    dtype = type_.dtype
    with np.errstate(all="ignore"):
        stored = np.asarray(nearest(array, dtype)).astype(dtype.working.numpy)
    if stored.size <= _LISTED_ELEMENTS or any(map(is_dynamic, type_.shape)):
        return Source("values", type_, tuple(stored.reshape(-1).tolist()))
    digest = hashlib.sha256(repr(type_).encode() + stored.tobytes()).hexdigest()
    np.save(path := folder / f"{digest[:16]}.npy", stored.reshape(type_.shape))
    return Source("load", type_, (path, None))
