"""Changes to a program. The ops' own shape rules say whether the result is still valid."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from opspec.program.bodies import replay_node
from opspec.program.builder import GraphBuilder
from opspec.program.data import GENERATORS, Source
from opspec.program.held import hold_array
from opspec.program.program import Program
from opspec.program.rounding import nearest
from opspec.program.tracing import add_call
from opspec.reference.evaluation import evaluate_values
from opspec.result.outcome import GIVEN
from opspec.verdict.datasets.further import with_data_set
from opspec_lowering.graph import Array, Node, Ref, TensorType, with_operands
from opspec_lowering.graph.attributes import BODY
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.extents import is_dynamic
from opspec_lowering.graph.pruning import find_read_names, prune
from opspec_lowering.ops import OPS
from opspec_lowering.ops.tensor import as_tuple

_LISTED_ELEMENTS = 256


def list_reads(node: Node) -> list[Ref]:
    return [operand for operand in node.operands if isinstance(operand, Ref)]


def get_attributes(node: Node) -> dict[str, Any]:
    """The node's attributes that are not at their default."""
    parameters = OPS[node.op].parameters
    return {
        name: value
        for name, value in node.arguments.items()
        if parameters[name].kind not in (None, BODY) and value != parameters[name].default
    }


def list_dtypes(program: Program) -> list[DType]:
    """Those that a spec would spell out: of its data, its attributes and its gradients' steps."""
    values: list[Any] = [source.type for source in program.sources.values()]
    for node in program.graph.nodes:
        values += [*get_attributes(node).values(), node.step]
    return [v for v in (getattr(each, "dtype", each) for each in values) if isinstance(v, DType)]


def with_arguments(node: Node, **arguments: Any) -> Node:
    return dataclasses.replace(node, arguments={**node.arguments, **arguments})


def rebuild_program(
    program: Program,
    nodes: Sequence[Node] | None = None,
    sources: Mapping[str, Source] | None = None,
    outputs: Mapping[str, str] | None = None,
    constants: Collection[str] | None = None,
    keeps_unused: bool = False,
) -> Program | None:
    """Works out every type anew, and drops all that is unused. None if a rule is broken.

    `sources` add to the program's or replace them, and `outputs` give each output's tensor.
    `keeps_unused` is for a move that leaves the graph whole, as a user's kernel needs it. A forward
    pass that no output reads also bears on how its gradient is judged.
    """
    graph, sources = program.graph, {**program.sources, **(sources or {})}
    outputs = outputs or {name: ref.name for name, ref in graph.outputs.items()}
    constants = {ref.name for ref in graph.constants} if constants is None else constants
    kept = graph.nodes if nodes is None else nodes
    if not keeps_unused:
        kept = prune(kept, outputs.values())
        used = {*find_read_names(kept), *outputs.values()}
        sources = {name: source for name, source in sources.items() if name in used}
    builder = GraphBuilder([*sources, *(ref.name for node in kept for ref in node.results)])
    try:
        for source in sources.values():
            _check_source(source)
        refs = {
            name: (builder.constant if name in constants else builder.input)(name, source)
            for name, source in sources.items()
        }
        for node in kept:
            refs.update(
                zip((y.name for y in node.results), _add_node(builder, node, refs), strict=True)
            )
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
    if not kept or any(source.type != graph.outputs[y].type for y, source in expect.items()):
        return None
    return dataclasses.replace(program, graph=graph, sources=sources, expect=expect)


def _add_node(builder: GraphBuilder, node: Node, refs: Mapping[str, Ref]) -> Sequence[Ref]:
    """On the tensors that now stand for its operands. A call is expanded anew."""
    if not OPS[node.op].is_expanded:
        replay_node(builder, node, refs)
        return builder.rename_last([ref.name for ref in node.results])
    given = with_operands(node.arguments, lambda x: refs[x.name] if isinstance(x, Ref) else x.value)
    return as_tuple(add_call(builder, OPS[node.op], [], given, node.location))


def _check_source(source: Source) -> None:
    """Raises RuleError where its numbers do not fit its type, as a spec's would."""
    if source.generator in ("values", "full", "integers", "class_labels", "page_table"):
        arguments = (source.arguments,) if source.generator == "values" else source.arguments
        GENERATORS[source.generator](source.type, *arguments)


def replace_with_inputs(
    program: Program,
    gone: Sequence[Node],
    source: Callable[[Ref], Source],
    outputs: Mapping[str, str] | None = None,
) -> Program | None:
    """Puts inputs in place of these nodes' results, with the data that `source` gives each."""
    results = {ref.name: ref for node in gone for ref in node.results}
    nodes = [node for node in program.graph.nodes if node.results[0].name not in results]
    used = find_read_names(nodes)
    used |= set(outputs.values() if outputs else (r.name for r in program.graph.outputs.values()))
    sources = {name: source(ref) for name, ref in results.items() if name in used}
    return rebuild_program(program, nodes, sources, outputs)


def map_integers(value: Any, replace: Callable[[int], int]) -> Any:
    """An attribute with each whole number in it replaced, from left to right."""
    if isinstance(value, tuple):
        return tuple(map_integers(item, replace) for item in value)
    if isinstance(value, slice):
        return slice(*map_integers((value.start, value.stop, value.step), replace))
    if isinstance(value, TensorType):
        return TensorType(value.dtype, map_integers(value.shape, replace))
    return replace(value) if isinstance(value, int) and not isinstance(value, bool) else value


def list_integers(value: Any) -> list[int]:
    found: list[int] = []

    def note(number: int) -> int:
        found.append(number)
        return number

    map_integers(value, note)
    return found


def compute_values(program: Program) -> dict[str, Array]:
    """Every tensor by the reference, not yet rounded. Only the data if the reference fails."""
    data = program.inputs | program.constants
    results = {ref.name: ref for node in program.graph.nodes for ref in node.results}
    try:
        graph = dataclasses.replace(program.graph, outputs=results)
        return data | {name: y.value for name, y in evaluate_values(graph, data).items()}
    except Exception:  # running the program reports it
        return data


def pin_data_set(program: Program, data_set: str) -> Program:
    """The program with a further data set as its given data."""
    other = with_data_set(program, data_set)
    held = {
        name: hold_array(other.inputs[name])
        if program.onnx_file
        else store_array(other.inputs[name], source.type)
        for name, source in other.sources.items()
        if source is not program.sources[name]
    }
    return dataclasses.replace(other, sources={**program.sources, **held}, data_set=GIVEN)


def store_array(array: Array, type_: TensorType) -> Source:
    """A source of these very elements, rounded to the dtype. If they are few, it lists them."""
    with np.errstate(all="ignore"):
        stored = np.asarray(nearest(array, type_.dtype))
    if stored.size <= _LISTED_ELEMENTS or any(map(is_dynamic, type_.shape)):
        listed = stored.astype(type_.dtype.working.numpy).reshape(-1).tolist()
        return Source("values", type_, tuple(listed))
    return hold_array(stored.reshape(type_.shape))
