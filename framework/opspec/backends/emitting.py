"""What the back ends share that are given a graph in another system's own terms."""

import importlib.util
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from opspec.backends.assumptions import find_broken
from opspec.backends.failure import Failure, Unsupported
from opspec.backends.protocol import CompileTask, TargetRequest
from opspec.errors import OpspecError, SpecError
from opspec.program.program import Program
from opspec_lowering.emit.emission import Assumption, Emission, GivenData
from opspec_lowering.graph import Graph
from opspec_lowering.ops.record import Inexpressible

if TYPE_CHECKING:
    import onnx

Code = TypeVar("Code")


class MissingExtra(OpspecError):
    """An optional part of opspec is not installed."""


def require_extra(extra: str, user: str, *modules: str) -> None:
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise MissingExtra(f"{user} needs {module}: pip install 'opspec[{extra}]'")


def emit_graph(
    program: Program, emit: Callable[[Graph, GivenData], Emission[Code]]
) -> Emission[Code]:
    """Emits again, with more guards, until all that the code assumes is true of the given data.

    Raises Unsupported.
    """
    filled = [name for name in program.constants if program.sources[name].generator == "full"]
    broken: set[Assumption] = set()
    while True:
        try:
            emission = emit(program.graph, GivenData(program.constants, filled, broken))
        except Inexpressible as lack:
            raise Unsupported(str(lack)) from None
        if not (found := find_broken(program, emission.assumptions)):
            return emission
        broken |= found


def name_inputs(task: CompileTask, model: "onnx.ModelProto") -> list[str]:
    """The names that the graph's inputs have in the model which the compiler gets."""
    own = task.onnx_file
    return own.name_inputs(task.program.graph) if own else [x.name for x in model.graph.input]


def require_whole_bytes(graph: Graph, system: object) -> None:
    """For a user's model, whose signature is not ours to choose. Raises Unsupported."""
    for ref in (*graph.inputs, *graph.outputs.values()):
        if ref.type.dtype.bits < 8:
            raise Unsupported(f"{system} is given no input or output of {ref.type.dtype}")


def read_key_value_flags(request: TargetRequest) -> tuple[str, ...]:
    """A target's flags, for a system that takes them as KEY=VALUE."""
    flags = (*request.own_flags, *request.run_flags)
    for flag in flags:
        if "=" not in flag or not flag[0].isalpha():
            raise OpspecError(
                f"{request.name} takes flags as KEY=VALUE, got '{flag}'; "
                "give another compiler's flags to a target of your own"
            )
    return flags


def find_emission(task: CompileTask) -> Emission[None]:
    """What the target's code assumes of the data, and which ops it has replaced."""
    if own := task.onnx_file:
        return Emission(None, tuple(own.assumptions), ())
    try:
        found = None if task.program.mlir_file else task.target.backend.emit(task)
    except (Failure, SpecError):  # as its compile will
        found = None
    return Emission(None, found.assumptions, found.replaced) if found else Emission(None, (), ())
