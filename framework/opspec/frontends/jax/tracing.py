"""From a JAX function and its arguments to a program."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import source_info_util

import opspec.frontends.stablehlo.ops  # noqa: F401 (registers them)
from opspec.errors import SpecError
from opspec.frontends.jax.calls import FlatCall, is_array, is_float, label_results, list_paths
from opspec.frontends.mlir.meaning import build_with_enough_turns
from opspec.frontends.mlir.translation import Translation
from opspec.frontends.traced import Output, Slot, Traced, name_arguments, require_call
from opspec.frontends.uses import Uses
from opspec.harness.sources import locate_function
from opspec.language.names import UniqueNames, make_dotted_name
from opspec.mlir.parsing import parse
from opspec.mlir.syntax import ENTRY, Module
from opspec.program.data import Source
from opspec.program.held import hold_array
from opspec.program.program import Program
from opspec_lowering.graph import GradientStep, Graph, Location, Node, Ref, TensorType
from opspec_lowering.graph.dtypes import F32, DType, dtype_of
from opspec_lowering.graph.errors import RuleError, require
from opspec_lowering.graph.pruning import prune
from opspec_lowering.graph.subgraphs import bodies

# JAX counts a negative index from the end, and StableHLO then clamps it.
_BEFORE_A_GATHER = ("where", "add", "clip")
# An op's place is then the user's line, even if the function is one of JAX's own.
source_info_util.register_exclusion(str(Path(__file__).parents[2]))


def trace_program(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    grad: bool = False,
) -> Traced:
    """The given data is the arguments' own, and what the function closes over is constant.

    A gradient is JAX's own, so that `stop_gradient` and `custom_vjp` hold. Raises SpecError.
    """
    at = locate_function(function)
    try:
        require_call(function, args, kwargs)
        return _trace(function, args, dict(sorted((kwargs or {}).items())), grad, at)
    except RuleError as error:
        raise SpecError(at, str(error)) from None


def _trace(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], grad: bool, at: Location
) -> Traced:
    call, names, found = FlatCall(args, kwargs), UniqueNames(), dict[str, Any]()

    def claim(label: str) -> str:
        return names.claim(make_dotted_name(label))

    def select(result: Any) -> list[Any]:
        found.update(label_results(result))
        return [y for y in found.values() if is_array(y)]

    def lower(cotangents: Sequence[Any]) -> Any:
        flat = jax.jit(lambda xs, dys: call.apply(function, xs, dys, select), keep_unused=True)
        try:
            return flat.lower([*call.arrays.values()], cotangents)
        except Exception as error:
            why = f"JAX cannot trace it: {type(error).__name__}: {str(error).splitlines()[0]:.300}"
            raise SpecError(locate_function(function, error), why) from error

    labelled = name_arguments(function, args, kwargs)
    labels = [name + path for name, value in labelled for path in list_paths(value)]
    slots = {n: Slot(claim(labels[n]), labels[n], "argument") for n in call.arrays}
    sources: dict[str, Source] = {
        slots[n].name: _hold(labels[n], x) for n, x in call.arrays.items()
    }
    lowered = lower([])
    results = [Output(claim(label)) if is_array(y) else y for label, y in found.items()]
    forward = dict(
        zip((y.name for y in results if isinstance(y, Output)), lowered.out_info, strict=True)
    )
    require(forward, "the function returns no array")
    seeds = {name: y for name, y in forward.items() if grad and is_float(y)}
    cotangents = {name: claim(f"grad {name}") for name in seeds}
    if grad:
        wanted = [n for n, x in call.arrays.items() if is_float(x)]
        require(wanted and seeds, "grad=True, but there is no float among its arguments or results")
        for n in wanted:
            slots[n] = dataclasses.replace(slots[n], gradient=claim(f"grad {slots[n].name}"))
        sources |= {cotangents[name]: Source("default", _to_type(y)) for name, y in seeds.items()}
        lowered = lower([jax.ShapeDtypeStruct(y.shape, y.dtype) for y in seeds.values()])
    text = lowered.compiler_ir().operation.get_asm(
        print_generic_op_form=True, enable_debug_info=True
    )
    outputs = [*forward, *(slot.gradient for slot in slots.values() if slot.gradient)]
    program = _translate(parse(text, at.file), sources, outputs, at)
    program = dataclasses.replace(program, graph=_mark_backward(program.graph, [*forward]))
    arguments = {n: _note_uses(program, slot) for n, slot in slots.items()}
    return Traced(program, arguments, {}, results, tuple(found), cotangents)


def _hold(label: str, x: Any) -> Source:
    try:
        return hold_array(np.asarray(x))
    except RuleError as error:
        raise RuleError(f"{label}: {error}") from None


def _to_type(y: Any) -> TensorType:
    dtype = dtype_of(y)
    if dtype is None:
        raise RuleError(f"{y.dtype} is not one of our dtypes")
    return TensorType(dtype, y.shape)


def _translate(
    module: Module, sources: Mapping[str, Source], outputs: Sequence[str], at: Location
) -> Program:
    def build(turns: int) -> Program:
        inputs = [Ref(name, source.type) for name, source in sources.items()]
        t = Translation(module, inputs, turns, has_wide_sums=True)  # or it inherits narrow_sums
        t.ops.at = at
        made = t.finish(
            dict(zip(outputs, t.call(module.symbols[ENTRY], t.inputs), strict=True)), at
        )
        places = {y: node.location for node in made.graph.nodes for y in node.results}
        locations = {name: places.get(y, at) for name, y in made.graph.outputs.items()}
        return Program(made.graph, {**made.sources, **sources}, locations=locations)

    return build_with_enough_turns(build)


def _mark_backward(graph: Graph, forward: Sequence[str]) -> Graph:
    """A backward kernel may round between its steps in ways that the forward pass does not."""
    kept = set(map(id, prune(graph.nodes, (graph.outputs[name].name for name in forward))))
    halves = (
        x.type.dtype for x in graph.inputs if x.type.dtype.is_float and x.type.dtype.bits == 16
    )
    dtype = next(halves, F32)
    nodes = (node if id(node) in kept else _mark_node(node, dtype) for node in graph.nodes)
    return dataclasses.replace(graph, nodes=tuple(nodes))


def _mark_node(node: Node, dtype: DType) -> Node:
    inner = {
        name: dataclasses.replace(body, nodes=tuple(_mark_node(each, dtype) for each in body.nodes))
        for name, body in bodies(node).items()
    }
    step = GradientStep("the function", dtype)
    return dataclasses.replace(node, arguments={**node.arguments, **inner}, step=step)


def _note_uses(program: Program, slot: Slot) -> Slot:
    x = Ref(slot.name, program.sources[slot.name].type)
    is_index = x.type.dtype.is_integer and Uses(program.graph.nodes).is_only_an_index(
        x, _BEFORE_A_GATHER
    )
    return dataclasses.replace(slot, is_index=is_index)
