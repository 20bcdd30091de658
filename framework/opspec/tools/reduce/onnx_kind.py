"""How a user's ONNX model is reduced. It keeps its opset, and what is left of its nodes."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import onnx
from onnx import numpy_helper

from opspec.backends.protocol import Target
from opspec.errors import SpecError
from opspec.frontends.onnx import pieces
from opspec.frontends.onnx.files import read_array
from opspec.frontends.onnx.walking import name_node
from opspec.program.data import Source
from opspec.program.held import hold_array
from opspec.program.onnx import UsersOnnx, declare_value
from opspec.program.program import Program
from opspec.program.rounding import nearest
from opspec.reference.evaluation import evaluate_values
from opspec.result.outcome import Outcome
from opspec.tools.reduce.kind import Complexity, Moves, ProgramKind
from opspec_lowering.graph import Array, Ref, Shape, TensorType

_LONGEST_SHAPE = 16  # a longer constant of integers is data


def _get_file(program: Program) -> UsersOnnx:
    assert program.onnx_file
    return program.onnx_file


def _list_results(program: Program) -> dict[str, Ref]:
    """By the model's names and in its order: the values that its nodes compute from its inputs."""
    own, graph = _get_file(program), program.graph
    refs = {y.name: y for y in graph.inputs} | {y.name: y for n in graph.nodes for y in n.results}
    names = (name for node in own.model.graph.node for name in node.output)
    return {
        n: refs[own.tensors[n]] for n in names if n not in own.folded and own.tensors.get(n) in refs
    }


def _list_places(count: int) -> Iterator[int]:
    """Each place in a list once: its middle, its quarters, and so on."""
    step = 1 << count.bit_length()
    while step > 1:
        yield from range(step // 2 - 1, count, step)
        step //= 2


def _try_building(build: Callable[[], Program]) -> Program | None:
    try:
        return build()
    except SpecError:
        return None


def _offer_piece(
    program: Program,
    key: object,
    wanted: Sequence[str],
    cuts: Callable[[], Mapping[str, Source]] = dict,
) -> Moves:
    """First with its shapes as constants, and then with the nodes that compute them."""

    def build(folds_shapes: bool) -> Program:
        return pieces.extract_piece(program, cuts(), wanted, folds_shapes)

    for folds_shapes in (True, False)[: 1 + bool(pieces.find_computed_shapes(_get_file(program)))]:
        yield (key, folds_shapes), partial(_try_building, partial(build, folds_shapes))


def _compute_values(program: Program, refs: Mapping[str, Ref]) -> dict[str, Source]:
    graph = dataclasses.replace(program.graph, outputs=refs)
    found = evaluate_values(graph, program.inputs | program.constants)
    with np.errstate(all="ignore"):
        return {n: hold_array(np.asarray(nearest(y.value, y.dtype))) for n, y in found.items()}


def drop_outputs(program: Program) -> Moves:
    """And the stored results, the unused nodes and inputs, and the nodes that compute shapes."""
    outputs = _get_file(program).name_outputs(program.graph)
    half = len(outputs) // 2
    for kept in (outputs, outputs[:half], outputs[half:], *([name] for name in outputs)):
        yield from _offer_piece(program, tuple(kept), kept) if kept else ()


def end_earlier(program: Program) -> Moves:
    names = list(_list_results(program))
    for name in (names[at] for at in _list_places(len(names))):
        yield from _offer_piece(program, name, [name])


def start_later(program: Program) -> Moves:
    """All that comes before some value becomes inputs, with the values that it had."""
    results = list(_list_results(program))
    for at in _list_places(len(results)):
        yield from _offer_cut(program, ("up to", results[at]), results[: at + 1])


def cut_nodes(program: Program) -> Moves:
    for name in reversed(_list_results(program)):
        yield from _offer_cut(program, name, [name])


def _offer_cut(program: Program, key: object, names: Collection[str]) -> Moves:
    own, results = _get_file(program), _list_results(program)
    outputs = own.name_outputs(program.graph)
    known = {*names} - {*outputs}
    _, read = pieces.select_nodes(own.model.graph.node, outputs, known)
    if cuts := {name: results[name] for name in names if name in read & known}:
        yield from _offer_piece(program, key, outputs, partial(_compute_values, program, cuts))


def shrink_extents(program: Program) -> Moves:
    """Crops every input and weight that has some extent, and changes it in constant shapes."""
    extents = {int(n) for source in program.sources.values() for n in source.type.shape}
    for old in sorted(extents, reverse=True):
        for new in dict.fromkeys(n for n in (1, 2, old // 2, old - 1) if 0 < n < old):
            if new < old - 1 or old <= _LONGEST_SHAPE:
                yield (old, new), partial(_try_building, partial(_resize, program, old, new))


def _resize(program: Program, old: int, new: int) -> Program:
    own, graph = _get_file(program), onnx.GraphProto()
    graph.CopyFrom(own.model.graph)

    def shrink(shape: Shape) -> Shape:
        return tuple(new if n == old else int(n) for n in shape)

    def crop(array: Array) -> Array:
        if array.dtype == np.int64 and array.ndim == 1 and array.size <= _LONGEST_SHAPE:
            return np.where(array == old, new, array)
        return np.asarray(array[tuple(map(slice, shrink(array.shape)))])

    constants = (a.t for n in graph.node if n.op_type == "Constant" for a in n.attribute)
    for tensor in (each for each in (*graph.initializer, *constants) if each.data_type):
        tensor.CopyFrom(numpy_helper.from_array(crop(read_array(tensor, own.path)), tensor.name))
    given = {}
    for name, x in zip(own.name_inputs(program.graph), program.graph.inputs, strict=True):
        source = program.sources[x.name]
        if source.generator in ("default", "uniform", "normal"):
            given[name] = dataclasses.replace(
                source, type=TensorType(x.type.dtype, shrink(x.type.shape))
            )
        else:
            given[name] = hold_array(crop(program.inputs[x.name]))
    for declared in (*graph.input, *graph.output):
        for dim in declared.type.tensor_type.shape.dim:
            if dim.dim_value == old:
                dim.dim_value = new
    del graph.value_info[:]
    return pieces.import_edited(program, graph, given)


def fix_extents(program: Program) -> Moves:
    """Gives the inputs the sizes of their data."""
    own, graph = _get_file(program), onnx.GraphProto()
    graph.CopyFrom(own.model.graph)
    given = _list_given(program)
    for declared in (each for each in graph.input if each.name in given):
        declared.CopyFrom(declare_value(declared.name, given[declared.name].type))
    yield "static", partial(_try_building, partial(pieces.import_edited, program, graph, given))


def simplify_data(program: Program) -> Moves:
    given, graph = _list_given(program), _get_file(program).model.graph
    for name, source in given.items():
        if source.type.dtype.is_float and source.generator != "default":
            plain = given | {name: Source("default", source.type)}
            yield name, partial(_try_building, partial(pieces.import_edited, program, graph, plain))


def _list_given(program: Program) -> dict[str, Source]:
    names = _get_file(program).name_inputs(program.graph)
    return {n: program.sources[x.name] for n, x in zip(names, program.graph.inputs, strict=True)}


class OnnxKind(ProgramKind):
    op_noun = "node"
    is_lowered = False
    passes = (
        drop_outputs,
        end_earlier,
        start_later,
        cut_nodes,
        fix_extents,
        shrink_extents,
        simplify_data,
    )
    data_passes = ()

    def count_ops(self, program: Program) -> int:
        return len(_get_file(program).model.graph.node)

    def list_op_names(self, program: Program) -> list[str]:
        nodes = _get_file(program).model.graph.node
        return [node.op_type for node in nodes if node.op_type != "Constant"]

    def measure_code(self, program: Program) -> Complexity:
        inputs = _get_file(program).model.graph.input
        dims = [dim for each in inputs for dim in each.type.tensor_type.shape.dim]
        dynamic = sum(not dim.HasField("dim_value") for dim in dims)
        return Complexity(
            ops=self.count_ops(program), operands=len(inputs), dynamic_extents=dynamic
        )

    def find_pitfalls(self, program: Program, target: Target, outcome: Outcome) -> set[str]:
        own = _get_file(program)
        try:
            onnx.shape_inference.infer_shapes(own.build_outline(program.graph), True, True)
        except onnx.shape_inference.InferenceError:
            return {"what ONNX's own shape inference refuses"}
        return set()

    def list_conclusions(self, program: Program, is_minimal: bool) -> list[str]:
        nodes = _get_file(program).model.graph.node
        if len(program.graph.outputs) > 1 or not nodes:
            return []
        which = "The first node that goes wrong" if is_minimal else "The last node left"
        return [f"{which} is the {nodes[-1].op_type} `{name_node(nodes[-1])}`."]
