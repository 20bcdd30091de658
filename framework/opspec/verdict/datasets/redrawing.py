"""Inputs for a case's second call, on which a kernel that repeats its last result is wrong."""

from collections.abc import Mapping
from dataclasses import dataclass

from opspec.program.data import Source
from opspec.program.record import Program
from opspec.verdict.datasets.choosing import further_sources
from opspec.verdict.datasets.naming import REDRAWN
from opspec_lowering.graph import Array

_PASS_RULES = {"atol", "rtol", "rms", "scale"}


@dataclass(frozen=True, repr=False)
class _Redrawn(Source):
    def array(self, name: str, seed: int) -> Array:
        return super().array(f"{name} {REDRAWN}", seed)


def redraw_sources(program: Program) -> dict[str, Source]:
    """The inputs that can be drawn again as the spec draws them, as another seed would."""
    if any(rule.given(_PASS_RULES) for rule in program.tolerance.values()):
        return {}  # it was chosen for the given data

    def can_redraw(source: Source) -> bool:
        if source.type.dtype.is_float:
            return source.generator in ("default", "uniform", "normal")
        # A user's MLIR, or code that was emitted for the given values, may trap on others.
        return source.generator == "default" and not program.mlir_file

    sources = {ref.name: program.sources[ref.name] for ref in program.graph.inputs if ref.type.size}
    return {
        name: _Redrawn(source.generator, source.type, source.arguments)
        for name, source in sources.items()
        if can_redraw(source)
    }


def find_sources(program: Program, data_set: str) -> Mapping[str, Source]:
    """The inputs that the further data set of this name replaces."""
    if data_set == REDRAWN:
        return redraw_sources(program)
    return dict(further_sources(program))[data_set]
