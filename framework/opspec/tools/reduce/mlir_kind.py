"""How a program that has an MLIR file is reduced: as MLIR, and by that file's own meaning."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from opspec.backends.protocol import Target
from opspec.errors import SpecError
from opspec.frontends.mlir.boundary import adapted
from opspec.frontends.mlir.functions import Function, functions_in
from opspec.frontends.mlir.inlining import inline_calls
from opspec.frontends.mlir.programs import build_program
from opspec.mlir import inputs, reading
from opspec.mlir.interpreter import find_interpreter
from opspec.mlir.machine import Trace
from opspec.mlir.syntax import ENTRY, Module
from opspec.mlir.types import Type, parse_type
from opspec.program import limits
from opspec.program.data import Source
from opspec.program.held import hold_array
from opspec.program.program import Program
from opspec.program.rounding import nearest
from opspec.reference.bounded import Bounded
from opspec.result.outcome import Outcome
from opspec.tools.reduce import mlir_moves
from opspec.tools.reduce.editing import store_array
from opspec.tools.reduce.kind import Complexity, Moves, Pass, ProgramKind
from opspec.tools.reduce.mlir_moves import Edit
from opspec.verdict.semantics.translated import GraphExplorer
from opspec_lowering.graph import Array, Ref, TensorType

_FILE = "reduced.mlir"
_NEEDS_GRAPH = (
    "The device does what the MLIR file means, so the file is left whole: either it does not mean "
    "what the graph says, or that meaning comes after IREE's input conversion, which is at fault."
)


def _get_function(program: Program) -> Function:
    own = program.mlir_file
    assert own
    return Function(own.file, own.inline_parameters(own.source), own.function)


def _get_module(program: Program) -> Module:
    return _get_function(program).isolated


def _name_inputs(program: Program) -> dict[str, str]:
    """The input that each of the function's arguments is."""
    arguments = _get_module(program).symbols[ENTRY].body.arguments
    return dict(zip(arguments, (ref.name for ref in program.graph.inputs), strict=False))


def _build_candidate(
    old: Program, module: Module, sources: Sequence[Source], keeps_locations: bool = False
) -> Program | None:
    """None unless the module verifies, and takes these inputs."""
    try:
        text, located = reading.print_module(module, _FILE)
        (function,) = functions_in(located if keeps_locations else text, _FILE).values()
        given = {f"arg{number}": source for number, source in enumerate(sources)}
        program = build_program(function, given, old.seed, old.graph.location)
    except SpecError:
        return None
    own = program.mlir_file
    if own and keeps_locations:  # for messages, and not for the reduced file
        own = dataclasses.replace(own, source=text)
    return dataclasses.replace(program, mlir_file=own, tolerance=old.tolerance, allow=old.allow)


def _apply_edit(program: Program, edit: Edit, keeps_data: bool) -> Program | None:
    """Each argument keeps its data, cut to size. A new one gets fresh data, or its op's values."""
    names = _name_inputs(program)
    sources = {argument: program.sources[name] for argument, name in names.items()}
    arrays = {argument: program.inputs[name] for argument, name in names.items()}
    try:
        types = adapted(edit.module).arguments
        arrays |= _compute_cut_values(program, edit, arrays) if keeps_data else {}
    except SpecError:
        return None
    declared = zip(edit.module.symbols[ENTRY].body.arguments, types, strict=False)
    fitted = [_fit_source(type_, sources.get(name), arrays.get(name)) for name, type_ in declared]
    return _build_candidate(program, edit.module, fitted)


def cut_function(
    program: Program, given: Mapping[str, Array], wanted: Sequence[Ref]
) -> Program | None:
    """The ops that compute `wanted` from the `given` tensors of the graph, with that data."""
    own, inner = program.mlir_file, program.inner_values
    assert own and inner
    inputs = [x.name for x in program.graph.inputs]
    outputs = [y.name for y in program.graph.outputs.values()]
    cuts = {f"%cut{number}": name for number, name in enumerate(given) if name not in inputs}
    # Among the results, a value can be told by its place, whatever the printer calls it.
    added = [name for name in (*cuts.values(), *(y.name for y in wanted)) if name not in outputs]
    text = own.inline_parameters(inner.add_results(own, added).text_with_locations)
    # A call might have effects, so one that nothing reads would keep other layers alive.
    module = inline_calls(Function(own.file, text, ENTRY).isolated)
    body = module.symbols[ENTRY].body
    results = zip(body.yielded, body.ops[-1].operand_types, strict=True)
    values = dict(zip([*outputs, *added], results, strict=True))
    piece = mlir_moves.without_ops(module, mlir_moves.list_statements(module))
    piece = mlir_moves.with_results(piece, [values[y.name] for y in wanted])
    piece = mlir_moves.with_arguments(piece, {new: values[name] for new, name in cuts.items()})
    names = dict(zip(body.arguments, inputs, strict=True)) | cuts
    arrays = {**program.inputs, **given}
    declared = zip(piece.symbols[ENTRY].body.arguments, adapted(piece).arguments, strict=True)
    sources = [_fit_source(type_, None, arrays[names[name]]) for name, type_ in declared]
    return _build_candidate(program, piece, sources, keeps_locations=True)


def _compute_cut_values(
    program: Program, edit: Edit, arrays: Mapping[str, Array]
) -> dict[str, Array]:
    upstream = mlir_moves.with_results(_get_module(program), list(edit.cut.values()))
    given = {name: hold_array(arrays[name]) for name in upstream.symbols[ENTRY].body.arguments}
    function = Function(_FILE, upstream.text(False), ENTRY)
    results, _ = _explore(build_program(function, given, 0, program.graph.location))
    return {name: nearest(y.value, y.dtype) for name, y in zip(edit.cut, results, strict=False)}


def _explore(program: Program) -> tuple[list[Bounded], Trace]:
    explorer = GraphExplorer(program.translate) if program.translate else find_interpreter(program)
    return explorer.explore(program.inputs, limits.MLIR_STEPS)


def _fit_source(type_: Type, source: Source | None, array: Array | None) -> Source:
    if source and inputs.fits(source.type, type_):
        return source
    if array is None:
        return inputs.make_default_sources({"": type_})[""]
    assert type_.dtype
    extents = zip(type_.extents or (), array.shape, strict=True)
    shape = tuple(own if n is None else n for n, own in extents)
    tensor = TensorType(source.type.dtype if source else type_.dtype, shape)
    if source and source.generator in ("default", "integers"):  # indices get their range anew
        return Source("default", tensor)
    return store_array(array[tuple(map(slice, shape))], tensor)


def _make_pass(find_edits: Callable[[Module], Iterator[Edit]], keeps_data: bool = False) -> Pass:
    @functools.wraps(find_edits)
    def list_moves(program: Program) -> Moves:
        # Beside a graph, there is nothing that a smaller function could be judged by.
        for edit in find_edits(_get_module(program)) if program.follows_mlir else ():
            yield edit.key, functools.partial(_apply_edit, program, edit, keeps_data)

    return list_moves


def isolate_function(program: Program) -> Moves:
    """Drops the file's other functions, and the graph that the function stands beside."""
    sources = [program.sources[ref.name] for ref in program.graph.inputs]
    yield "alone", _build_candidate(program, _get_module(program), sources)


def simplify_data(program: Program) -> Moves:
    if program.follows_mlir:
        sources = [Source("default", ref.type) for ref in program.graph.inputs]
        yield "default", _build_candidate(program, _get_module(program), sources)


class MlirKind(ProgramKind):
    op_noun = "op"
    is_lowered = False
    data_passes = (_make_pass(mlir_moves.cut_ops, keeps_data=True),)
    passes = (
        isolate_function,
        _make_pass(mlir_moves.open_calls),
        _make_pass(mlir_moves.drop_unused),
        _make_pass(mlir_moves.drop_statements),
        _make_pass(mlir_moves.drop_results),
        _make_pass(mlir_moves.end_earlier),
        _make_pass(mlir_moves.cut_ops),
        *data_passes,
        _make_pass(mlir_moves.shrink_extents),
        _make_pass(mlir_moves.bypass_ops),
        simplify_data,
    )

    def count_ops(self, program: Program) -> int:
        module = _get_module(program)
        statements = len(mlir_moves.list_statements(module))
        return statements + sum(bool(op.results) for op in module.root.nested())

    def list_op_names(self, program: Program) -> list[str]:
        body = _get_module(program).symbols[ENTRY].body
        names = [op.name for op in body.ops if op.results and op.operands]
        return [name for name in names if name not in ("linalg.fill", "tensor.dim")]

    def measure_code(self, program: Program) -> Complexity:
        function = _get_function(program)
        types = (
            parse_type(text) for op in function.isolated.root.nested() for text in op.result_types
        )
        has_calls = mlir_moves.has_calls(function.isolated)
        return Complexity(
            extras=(not program.follows_mlir) + (not function.is_alone) + has_calls,
            ops=self.count_ops(program),
            operands=len(program.graph.inputs),
            elements=sum(math.prod(n or 1 for n in each.extents or ()) for each in types),
        )

    def find_pitfalls(self, program: Program, target: Target, outcome: Outcome) -> set[str]:
        if outcome.stage == "compile":  # MLIR verifies little of the torch dialect
            is_invalid = program.mlir_file and program.mlir_file.converted
            return {"what our front end refuses"} if is_invalid else set()
        try:
            _, trace = _explore(program)
        except SpecError:
            return {"what the evaluator refuses"}
        return {"poison, or a read out of range"} if trace.undefined else set()

    def list_conclusions(self, program: Program, is_minimal: bool) -> list[str]:
        return [_NEEDS_GRAPH] if is_minimal and not program.follows_mlir else []
