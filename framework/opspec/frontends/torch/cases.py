"""A traced function as a case, which runs and is saved as any other is."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from opspec.frontends.torch.exporting import find_module
from opspec.frontends.torch.tracing import trace_program
from opspec.language.names import make_identifier
from opspec.program.case import Case, make_case
from opspec_lowering.graph.dtypes import BF16, F16


def trace_case(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any] | None, grad: bool
) -> Case:
    """Its parameters and buffers are constants. Raises SpecError."""
    traced = trace_program(function, args, kwargs, grad, state_as="constants")
    program, graph = traced.program, traced.program.graph
    in_place = {slot.update: slot.name for slot in traced.arguments.values() if slot.update}
    # Eager code must store in 16 bits what a compiler or a fused kernel may keep in f32.
    casts = (node.results[0].type.dtype for node in graph.nodes if node.op == "convert")
    allow = frozenset({"excess_precision"} if {F16, BF16} & set(casts) else ())
    graph = dataclasses.replace(graph, in_place=in_place)
    module = find_module(function)
    name = getattr(function, "__name__", "traced") if module is None else type(module).__name__
    path = Path(f"{make_identifier(name)}.yaml")
    return make_case(dataclasses.replace(program, graph=graph, allow=allow), path)
