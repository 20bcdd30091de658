"""The given data, drawn again: for a case's second call, or for elements that it left unchecked."""

from dataclasses import dataclass

from opspec.program.data import Source
from opspec.program.program import Program
from opspec.verdict.datasets.naming import RETRIES
from opspec.verdict.semantics import find_semantics
from opspec_lowering.graph import Array, TensorType
from opspec_lowering.graph.dtypes import F64


@dataclass(frozen=True, repr=False)
class _RedrawnSource(Source):
    data_set: str = ""

    def array(self, name: str, seed: int) -> Array:
        name = f"{name} {self.data_set}"
        drawn = super().array(name, seed)
        if self.generator != "edges":
            return drawn
        order = Source("default", TensorType(F64, (drawn.size,))).array(name, seed).argsort()
        return drawn.reshape(-1)[order].reshape(drawn.shape)


def redraw_sources(program: Program, data_set: str) -> dict[str, Source]:
    """The inputs that can be drawn again as the spec draws them, as another seed would."""
    may_trap = find_semantics(program).may_trap

    def can_redraw(source: Source) -> bool:
        if source.generator == "edges":  # in another order, so that other elements are in doubt
            return data_set in RETRIES
        if source.type.dtype.is_float:
            return source.generator in ("default", "uniform", "normal")
        # Code that was emitted for the given values of other integers may trap on new ones.
        return source.generator == "default" and not may_trap

    sources = {ref.name: program.sources[ref.name] for ref in program.graph.inputs if ref.type.size}
    return {
        name: _RedrawnSource(source.generator, source.type, source.arguments, data_set)
        for name, source in sources.items()
        if can_redraw(source)
    }
