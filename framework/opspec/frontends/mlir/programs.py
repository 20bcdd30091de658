"""A user's function as a program: beside a graph, or with its own meaning as the reference."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from opspec.errors import SpecError, TooLargeError
from opspec.frontends.mlir.functions import Function
from opspec.frontends.mlir.meaning import Translator, build_with_enough_turns, has_input_dialect
from opspec.frontends.mlir.quoted import read_expected_outputs, read_inputs
from opspec.mlir import inputs
from opspec.mlir.interpreter import load_function
from opspec.mlir.machine import Explorer
from opspec.mlir.types import Type
from opspec.program import limits
from opspec.program.data import Source
from opspec.program.mlir import UsersMlir
from opspec.program.program import Program
from opspec.result.findings import FrontEndNotJudged
from opspec.verdict.semantics.translated import GraphExplorer
from opspec_lowering.graph import Graph, Location, Ref, Shape, TensorType
from opspec_lowering.graph.dtypes import DType
from opspec_lowering.graph.errors import suggestion
from opspec_lowering.graph.packing import carrier

# A larger case is tried out only for the sake of its integers or its extents.
_TRIED_ELEMENTS = 1 << 24


def substitute_variables(text: str, file: str, variables: Mapping[str, Any]) -> str:
    """With each `${NAME}` replaced. A list is a shape where an `x` follows it."""

    def value(found: re.Match[str]) -> str:
        before = text[: found.start()].rpartition("\n")[2]
        at = Location(file, text.count("\n", 0, found.start()) + 1, len(before) + 1)
        if found[1] not in variables:
            if "//" in before:
                return found[0]
            raise SpecError(at, f"unknown variable '{found[1]}'{suggestion(found[1], variables)}")
        held = variables[found[1]]
        if isinstance(held, tuple) and found[2]:
            return "".join(f"{_spell(each, at)}x" for each in held)
        return _spell(held, at) + found[2]

    return re.sub(r"\$\{(\w+)\}(x?)", value, text)


def _spell(value: Any, at: Location) -> str:
    match value:
        case DType():
            return value.mlir
        case TensorType():
            return Type(value.dtype.mlir, value.shape).with_element(value.dtype.mlir)
        case bool():
            return str(value).lower()
        case int():
            return str(int(value))
        case float():
            return f"{value:.17e}" if "." not in repr(value) else repr(value)
        case tuple():
            return f"[{', '.join(_spell(each, at) for each in value)}]"
        case str() if re.fullmatch(r"[\w.?+-]*", value):
            return value
    raise SpecError(
        at, f"only numbers, dtypes, words and lists of them go into MLIR, got {value!r}"
    )


def attach_function(program: Program, function: Function, at: Location) -> Program:
    """The program with this function to compile. Its graph stays the reference."""
    boundary, graph = function.boundary, program.graph
    ours = [[carrier(ref.type) for ref in refs] for refs in (graph.inputs, graph.outputs.values())]
    theirs = [boundary.arguments, list(boundary.results.values())]
    if boundary.checks:
        raise SpecError(at, f"@{function.symbol} has checks of its own, so it takes no `graph`")
    if not all(map(_all_fit, ours, theirs)):
        raise SpecError(
            at,
            f"@{function.symbol} does not have the graph's signature\n"
            f"  {function.location}: {_signature(*map(_texts, theirs))}\n"
            f"  the graph: {_signature(*ours)}",
        )
    return _tie_outputs(dataclasses.replace(program, mlir_file=function.record), function)


def _tie_outputs(program: Program, function: Function) -> Program:
    """Says which of the graph's outputs the function leaves in the buffer of an input."""
    boundary, graph = function.boundary, program.graph
    names = dict(zip(boundary.results, graph.outputs, strict=True))
    tied = {names[result]: graph.inputs[place].name for result, place in boundary.in_place.items()}
    graph = dataclasses.replace(graph, in_place={**graph.in_place, **tied})
    return dataclasses.replace(program, graph=graph)


def _all_fit(ours: Sequence[TensorType], theirs: Sequence[Type]) -> bool:
    return len(ours) == len(theirs) and all(map(inputs.fits, ours, theirs))


def _texts(types: Iterable[Type]) -> list[str]:
    return [each.with_element(each.element) for each in types]


def _signature(arguments: Iterable[object], results: Iterable[object]) -> str:
    return f"({', '.join(map(str, arguments))}) -> ({', '.join(map(str, results))})"


def build_program(
    function: Function, given: Mapping[str, Source], seed: int, at: Location
) -> Program:
    """One whose reference is the function's own meaning. `given` are a spec's `inputs`."""
    boundary = function.boundary
    record = dataclasses.replace(function.record, is_reference=True)
    if given and not _all_fit([each.type for each in given.values()], boundary.arguments):
        raise SpecError(
            at,
            f"`inputs` are not the arguments of @{function.symbol}\n"
            f"  {function.location}: ({', '.join(_texts(boundary.arguments))})\n"
            f"  the spec: ({', '.join(str(each.type) for each in given.values())})",
        )
    arguments = {f"arg{n}": type_ for n, type_ in enumerate(boundary.arguments)}
    bare = tuple(n for n in given or arguments if not given or given[n].generator == "default")
    open_extents = () if given else tuple(inputs.list_dynamic_axes(arguments))
    record = dataclasses.replace(record, bare_inputs=bare, open_extents=open_extents)
    if function.command and not given:
        checks = (*record.checks, *read_expected_outputs(function.command, boundary))
        record = dataclasses.replace(record, checks=checks)
        if found := read_inputs(function.command, boundary):
            given = dict(zip(arguments, found, strict=True))
            record = dataclasses.replace(record, quotes_its_inputs=True)
    choose = partial(_choose_inputs, function, record, dict(given), arguments, seed)
    if not has_input_dialect(boundary.module):
        return _build_signature(function, record, seed, *choose(None))
    try:
        return _translate(function, record, seed, choose)
    except SpecError as error:
        converted = FrontEndNotJudged(error.message, location=str(error.location))
    sources, shapes = choose(None)
    if open_extents:  # the interpreter can tell which extents an op ties to a static one
        with contextlib.suppress(SpecError):
            return _translate(function, record, seed, lambda _: (sources, shapes))
    record = dataclasses.replace(record, converted=converted)
    return _build_signature(function, record, seed, sources, shapes)


def _translate(
    function: Function,
    record: UsersMlir,
    seed: int,
    choose: Callable[[Explorer], tuple[inputs.Sources, list[Shape]]],
) -> Program:
    """With a graph that a front end of ours makes of the function. Raises SpecError."""
    is_torch = any(op.name.startswith("torch.") for op in function.boundary.module.root.nested())
    record = dataclasses.replace(record, is_torch=is_torch)

    def build(turns: int) -> Program:
        translate = Translator(function.boundary, turns)
        sources, shapes = choose(GraphExplorer(translate))
        signature = _build_signature(function, record, seed, sources, shapes)
        return dataclasses.replace(signature, translate=translate).with_inputs(sources)

    return build_with_enough_turns(build)


def _build_signature(
    function: Function, record: UsersMlir, seed: int, sources: inputs.Sources, shapes: list[Shape]
) -> Program:
    boundary, outputs = function.boundary, {}
    for (name, type_), shape in zip(boundary.results.items(), shapes, strict=True):
        assert type_.dtype
        outputs[name] = Ref(name, TensorType(type_.dtype, shape))
    refs = tuple(Ref(name, source.type) for name, source in sources.items())
    graph = Graph(refs, (), (), outputs, function.location)
    program = Program(graph, sources, seed=seed, locations=boundary.locations, mlir_file=record)
    return _tie_outputs(program, function)


def _choose_inputs(
    function: Function,
    record: UsersMlir,
    given: inputs.Sources,
    arguments: Mapping[str, Type],
    seed: int,
    explorer: Explorer | None,
) -> tuple[inputs.Sources, list[Shape]]:
    """The inputs, and the results' shapes with them. With no explorer, the interpreter is one."""
    sources, results = (
        given or inputs.make_default_sources(arguments),
        function.boundary.results.values(),
    )
    is_static = all(None not in (each.extents or ()) for each in results)
    largest = max([record.largest, *(each.type.size for each in sources.values())])
    most = limits.MLIR_WEIGHT_ELEMENTS if record.parameters else limits.MLIR_ELEMENTS
    if largest > most:
        limit = f"{most:,} elements"
        raise SpecError(function.location, f"one of its tensors is over the limit of {limit}")
    bare = [each.type.dtype for each in sources.values() if each.generator == "default"]
    is_open = not given and any(None in (each.extents or ()) for each in arguments.values())
    is_cheap = largest <= _TRIED_ELEMENTS or any(dtype.is_integer for dtype in bare)
    if not is_static or is_open or (bare and is_cheap):
        # An explorer that is given has a graph, which widens one weight at a time.
        weights = () if explorer else record.parameters.values()
        held = sum(each.type.size for each in (*sources.values(), *weights))
        if (needed := 12 * held + 32 * max(largest, record.most_live)) > limits.MEMORY.get():
            raise TooLargeError(needed)
        try:
            explorer = explorer or load_function(record)
            if given:
                sources, values, _ = inputs.fit_sources(explorer, sources, seed)
            else:
                sources, values, _ = inputs.choose_extents(explorer, arguments, seed)
            return sources, [y.shape for y in values]
        except SpecError:
            if explorer and (not is_static or is_open):
                raise
            # The compiler may have more to say. If not, the verdict raises this again.
            sources = inputs.zero_integers(sources)
    guessed = inputs.make_default_sources(function.boundary.results)
    return sources, [each.type.shape for each in guessed.values()]
