"""The meaning of a user's MLIR function: what the interpreter computes for it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from opspec.mlir.extents import ExtentSearch
from opspec.mlir.interpreter import find_interpreter
from opspec.mlir.machine import Value
from opspec.mlir.syntax import Op
from opspec.program import limits
from opspec.program.data import Source
from opspec.program.liberties import Liberties
from opspec.program.program import Program
from opspec.reference.walks import Evaluation
from opspec.verdict.semantics.protocol import (
    Observation,
    Operand,
    OverflowingWalk,
    Semantics,
    Site,
    Visit,
)
from opspec_lowering.graph import Array, Shape

_OBSERVED_STEPS = 10_000  # for loops. Data that takes more is not worth searching on


class MlirSemantics(Semantics):
    has_hidden_ops = may_trap = True

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        assert program.mlir_file
        self.checks = program.mlir_file.checks
        self.unstated_inputs = program.mlir_file.bare_inputs
        self.has_example_data = program.mlir_file.quotes_its_inputs
        self._open_extents = program.mlir_file.open_extents
        self._output_types = {name: ref.type for name, ref in program.graph.outputs.items()}

    def evaluate(self, allow: Liberties) -> Evaluation:
        program, interpreter = self.program, find_interpreter(self.program)
        return interpreter.evaluate(program.inputs, self._output_types, program.tolerance, allow)

    def observe(self, inputs: Mapping[str, Array], watch: Callable[[Visit], None]) -> Observation:
        def show(
            op: Op, kind: str, operands: Sequence[Value], y: Value, attributes: Mapping[str, float]
        ) -> None:
            result, *given = (Operand(x.array, x.dtype, x.origins) for x in (y, *operands))
            watch(Visit(Site((op, kind), op.location, op.name), kind, given, result, attributes))

        interpreter, types = find_interpreter(self.program), self._output_types
        results, trace = interpreter.explore(inputs, _OBSERVED_STEPS, OverflowingWalk(), show)
        outputs = {
            name: Operand(y.value, y.dtype, frozenset(inputs))
            for name, y in zip(types, results, strict=True)
        }
        fits = all(y.value.shape == types[name].shape for name, y in outputs.items())
        fixed = {name for need in trace.needs if need.fixes_data for name in need.origins}
        return Observation(outputs if fits else {}, trace.undefined, fixed, trace.narrow)

    def find_hidden_readers(self) -> Mapping[str, Collection[str]]:
        _, trace = find_interpreter(self.program).explore(self.program.inputs, limits.MLIR_STEPS)
        return trace.readers

    def vary_extents(self) -> Iterator[tuple[Mapping[str, Source], Mapping[str, Shape]]]:
        if not self._open_extents:
            return
        program, types = self.program, {x.name: x.type for x in self.program.graph.inputs}
        search = ExtentSearch(find_interpreter(program), types, self._open_extents, program.seed)
        for sources, shapes in search.resize():
            yield sources, dict(zip(self._output_types, shapes, strict=True))
