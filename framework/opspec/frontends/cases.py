"""A traced function as a case, which runs and is saved as any other is."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from opspec.frontends.frameworks import find_framework
from opspec.frontends.traced import Traced
from opspec.language.names import make_identifier
from opspec.program.case import Case, make_case
from opspec_lowering.graph import Graph, Node, Ref
from opspec_lowering.graph.dtypes import BF16, F16
from opspec_lowering.graph.pruning import prune


def trace_case(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any] | None, grad: bool
) -> tuple[Case, Graph]:
    """The case, whose constants are the parameters and buffers, and its graph as it is best
    written in a spec. Raises SpecError."""
    if find_framework("opspec.trace", function, args, kwargs) == "jax":
        from opspec.frontends.jax import tracing as jax_tracing

        traced, module = jax_tracing.trace_program(function, args, kwargs, grad), None
    else:
        from opspec.frontends.torch import closures, tracing

        traced = tracing.trace_program(function, args, kwargs, grad, state_as="constants")
        module = closures.find_module(function)
    program, graph = traced.program, traced.program.graph
    in_place = {slot.update: slot.name for slot in traced.arguments.values() if slot.update}
    # Eager code must store in 16 bits what a compiler or a fused kernel may keep in f32.
    casts = (node.results[0].type.dtype for node in graph.nodes if node.op == "convert")
    allow = frozenset({"excess_precision"} if {F16, BF16} & set(casts) else ())
    graph = dataclasses.replace(graph, in_place=in_place)
    name = getattr(function, "__name__", "traced") if module is None else type(module).__name__
    path = Path(f"{make_identifier(name)}.yaml")
    case = make_case(dataclasses.replace(program, graph=graph, allow=allow), path)
    return case, _abridge(traced, graph)


def _abridge(traced: Traced, graph: Graph) -> Graph:
    """With one call of `grad` in place of the backward pass, where that says the same."""
    if not traced.is_one_grad:
        return graph
    refs = {x.name: x for x in (*graph.inputs, *graph.constants)}
    slots = (*traced.arguments.values(), *traced.state.values())
    wanted = {slot.gradient: refs[slot.name] for slot in slots if slot.gradient}
    forward = {name: y for name, y in graph.outputs.items() if name not in wanted}
    ((y, dy),) = traced.cotangents.items()
    gradients = {name: Ref(name, x.type) for name, x in wanted.items()}
    xs = tuple(wanted.values())
    arguments = {"y": forward[y], "x": xs if xs[1:] else xs[0], "dy": refs[dy]}
    call = Node("grad", arguments, tuple(gradients.values()), graph.location)
    nodes = prune(graph.nodes, (y.name for y in forward.values()))
    kept = {*forward.values(), *(x for node in (*nodes, call) for x in node.operands)}
    constants = tuple(x for x in graph.constants if x in kept)
    outputs = {name: (forward | gradients)[name] for name in graph.outputs}
    return dataclasses.replace(graph, constants=constants, nodes=(*nodes, call), outputs=outputs)
