"""A piece of a user's model, which is still ONNX of its opset, with its original nodes."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

import onnx
from onnx import numpy_helper

from opspec.errors import SpecError
from opspec.frontends.onnx.importing import Importer
from opspec.frontends.onnx.ordering import list_read_values
from opspec.program.data import Source
from opspec.program.held import hold_array
from opspec.program.onnx import UsersOnnx, declare_value
from opspec.program.program import Program
from opspec_lowering.graph import Array, Ref, TensorType
from opspec_lowering.graph.errors import RuleError

_FIRST_IR_WITH_PLAIN_WEIGHTS = 4  # before it, each initializer is listed as an input too


def cut_model(program: Program, cuts: Mapping[str, Array], wanted: Sequence[Ref]) -> Program:
    """The nodes that compute `wanted` from the tensors in `cuts`, which become inputs with that
    data. All are named as in our graph, and are keys of `onnx_file.values`. Raises SpecError."""
    own = program.onnx_file
    assert own
    given = {own.values[name]: hold_array(array) for name, array in cuts.items()}
    return extract_piece(program, given, [own.values[y.name] for y in wanted])


def extract_piece(
    program: Program, cuts: Mapping[str, Source], wanted: Sequence[str], folds_shapes: bool = True
) -> Program:
    """As `cut_model`, by the model's own names. With `folds_shapes`, what follows from tensors'
    shapes becomes a constant, so that those tensors can be left out."""
    own = program.onnx_file
    assert own
    whole, graph = own.model.graph, program.graph
    shapes = find_computed_shapes(own) - cuts.keys() - {*wanted} if folds_shapes else set()
    nodes, read = select_nodes(whole.node, wanted, {*cuts, *shapes})
    computed = {name for node in nodes for name in node.output}
    outside = read - computed
    inputs = zip(own.name_inputs(graph), graph.inputs, strict=True)
    given = {name: program.sources[x.name] for name, x in inputs} | {**cuts}
    given = {name: _make_static(source) for name, source in given.items() if name in outside}
    weights = [each for each in whole.initializer if each.name in outside - given.keys()]
    weights += [numpy_helper.from_array(own.folded[n](), n) for n in sorted(shapes & outside)]
    refs = (*graph.inputs, *graph.constants, *(y for node in graph.nodes for y in node.results))
    types = {x.name: x.type for x in refs}
    declared = {each.name: each for each in (*whole.value_info, *whole.input, *whole.output)}
    originals = {each.name: each for each in whole.input}
    piece = onnx.helper.make_graph(
        nodes,
        whole.name,
        [originals.get(name) or declare_value(name, each.type) for name, each in given.items()],
        [declared.get(n) or declare_value(n, types[own.tensors[n]], False) for n in wanted],
        weights,
        value_info=[declared[n] for n in declared if n in computed and n not in wanted],
    )
    return import_edited(program, piece, given)


def import_edited(program: Program, graph: onnx.GraphProto, given: Mapping[str, Source]) -> Program:
    """The program whose model has this graph instead, and this data. Raises SpecError."""
    own = program.onnx_file
    assert own
    old = own.model
    model = onnx.ModelProto(
        ir_version=old.ir_version,
        opset_import=old.opset_import,
        functions=_select_functions(old, graph),
        graph=graph,
    )
    if model.ir_version < _FIRST_IR_WITH_PLAIN_WEIGHTS:
        listed = {each.name for each in graph.input}
        model.graph.input.extend(
            onnx.helper.make_tensor_value_info(each.name, each.data_type, each.dims)
            for each in graph.initializer
            if each.name not in listed
        )
    at = program.graph.location
    try:
        made = Importer(model, own.path, at, given, {}, program.seed, True).build_program()
    except RuleError as error:
        raise SpecError(at, error.rule) from None
    return dataclasses.replace(made, tolerance=program.tolerance, allow=program.allow)


def select_nodes(
    nodes: Sequence[onnx.NodeProto], wanted: Collection[str], known: Collection[str] = ()
) -> tuple[list[onnx.NodeProto], set[str]]:
    """Those that the wanted values need, in order, and those values with all that they read."""
    read, kept = {*wanted}, []
    for node in reversed(nodes):
        if any(name in read and name not in known for name in node.output):
            kept.append(node)
            read.update(list_read_values(node))
    return kept[::-1], read


def find_computed_shapes(own: UsersOnnx) -> set[str]:
    """The values that follow from constants and at least one tensor's shape."""
    found: set[str] = set()
    for node in own.model.graph.node:
        if node.op_type in ("Shape", "Size") or found.intersection(node.input):
            found.update(own.folded.keys() & node.output)
    return found


def _make_static(source: Source) -> Source:
    """Our graph need not know what is dynamic, since the model says so itself."""
    static = TensorType(source.type.dtype, tuple(map(int, source.type.shape)))
    return dataclasses.replace(source, type=static)


def _select_functions(model: onnx.ModelProto, graph: onnx.GraphProto) -> list[onnx.FunctionProto]:
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    called: set[tuple[str, str, str]] = set()
    pending = [*graph.node] if functions else []
    while pending:
        node = pending.pop()
        pending += [inner for each in node.attribute for inner in each.g.node]
        if (key := (node.domain, node.op_type, node.overload)) in functions.keys() - called:
            called.add(key)
            pending += functions[key].node
    return [each for key, each in functions.items() if key in called]
