"""What the back ends share that are given a graph in another system's own terms."""

import importlib.util
from collections.abc import Callable, Mapping
from typing import TypeVar

from opspec.backends.failure import Unsupported
from opspec.backends.protocol import TargetRequest
from opspec.errors import OpspecError
from opspec.program.program import Program
from opspec_lowering.graph import Array, Graph
from opspec_lowering.ops.record import Inexpressible

Emitted = TypeVar("Emitted")


class MissingExtra(OpspecError):
    """An optional part of opspec is not installed."""


def require_extra(extra: str, user: str, *modules: str) -> None:
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise MissingExtra(f"{user} needs {module}: pip install 'opspec[{extra}]'")


def emit_graph(program: Program, emit: Callable[[Graph, Mapping[str, Array]], Emitted]) -> Emitted:
    """Gives a program's graph and fixed data to an emitter. Raises Unsupported."""
    # Further data sets give a bare type, and `normal`, any values of its dtype.
    sources = program.sources
    fixed = (n for n in program.inputs if sources[n].generator not in ("default", "normal"))
    data = {name: program.inputs[name] for name in fixed} | program.constants
    try:
        return emit(program.graph, data)
    except Inexpressible as lack:
        raise Unsupported(str(lack)) from None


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
