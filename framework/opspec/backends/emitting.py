"""What the back ends share that are given a graph in another system's own terms."""

import importlib.util
import math
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

from opspec.backends.failure import Unsupported
from opspec.backends.protocol import TargetRequest
from opspec.errors import OpspecError
from opspec.program.data import Source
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
    stretched = {name: _stretch_to_range(program.inputs[name], sources[name]) for name in fixed}
    data = {name: x for name, x in stretched.items() if x is not None} | program.constants
    try:
        return emit(program.graph, data)
    except Inexpressible as lack:
        raise Unsupported(str(lack)) from None


def _stretch_to_range(x: Array, source: Source) -> Array | None:
    """Given integers with the ends of their range and 0 among them, as further data may have.

    An emitter leaves out the guards that the elements do not need. None if they are too few.
    """
    if source.generator not in ("integers", "uniform") or not (x.dtype.kind in "iu" and x.size):
        return x
    (low, high), dtype = source.arguments, source.type.dtype
    high = math.ceil(high) - 1 if source.generator == "uniform" else high
    low, high = max(math.floor(low), dtype.lowest), min(high, dtype.highest)
    if low >= high:
        return x
    distinct, places = np.unique(x, return_inverse=True)  # so that equal elements stay equal
    crosses_zero = low < 0 < high
    if distinct.size < 2 + crosses_zero:
        return None
    distinct[[0, -1]] = low, high
    if crosses_zero and distinct.all():
        distinct[1] = 0
    return distinct[places].reshape(x.shape)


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
