"""One case on its way through all of its targets."""

import dataclasses
import time
from collections.abc import Sequence
from functools import cached_property

from opspec.errors import SpecError
from opspec.iree.cache import Module
from opspec.iree.compiler import Compiler
from opspec.iree.devices import Call, Devices
from opspec.iree.targets import Target
from opspec.options import Options
from opspec.outcome import Failure, Outcome
from opspec.runner.execution import execute, only_compiled
from opspec.runner.rejection import rejection
from opspec.sizes import format_size
from opspec.spec.loading import Case
from opspec.spec.program import Program
from opspec.standards import layered, standard_for
from opspec.verdict.judgement import Standard
from opspec_lowering.module import Style

# Past these, a case's own compile time outweighs the fixed cost that a batch would share.
_BATCHABLE_CONSTANT_BYTES = 1 << 20
_BATCHABLE_NODES = 64
_UNSTEADY = "it passed when compiled alone and run again: the kernel may race, or read stale memory"


def program_of(case: Case, options: Options) -> Program:
    """With the project's tolerances under the spec's. Raises SpecError."""
    program = case.program()
    if not options.settings.tolerance:
        return program
    return dataclasses.replace(
        program, tolerance=layered(options.settings.tolerance, program.tolerance)
    )


def memory_needed(program: Program) -> int:
    """An estimate of the peak, for the data, the device's copies and the reference."""
    graph = program.graph
    data = sum(2 * ref.type.nbytes + 12 * ref.type.size for ref in graph.inputs)
    data += sum(12 * ref.type.nbytes + 12 * ref.type.size for ref in graph.constants)
    results = sorted(ref.type.size for node in graph.nodes for ref in node.results)
    outputs = sum(3 * ref.type.nbytes for ref in graph.outputs.values())
    return data + outputs + (32 if len(results) == 1 else 48) * sum(results[-3:])


class Trial:
    def __init__(self, case: Case, targets: Sequence[Target], options: Options) -> None:
        self.case = case
        self.targets = targets
        self.modules: dict[str, Module] = {}  # by target, those that came from a batch
        self.memory = 0
        self.dtype = ""
        self._options = options
        self._functions: dict[Style, str] = {}
        self.settled = self._trace()

    def _trace(self) -> Outcome | None:
        try:
            self.program = program_of(self.case, self._options)
        except SpecError as error:
            return rejection(self.case, error)
        self.dtype = next(iter(self.program.graph.outputs.values())).type.dtype.name
        if settled := rejection(self.case, None):
            return settled
        needed, limit = memory_needed(self.program), self._options.max_memory
        if needed > limit:
            why = f"needs about {format_size(needed)}, over --max-memory {format_size(limit)}"
            return Outcome("skipped", "spec", why)
        self.memory = needed
        return None

    @property
    def is_batchable(self) -> bool:
        if self.settled:
            return False
        graph = self.program.graph
        constant_bytes = sum(ref.type.nbytes for ref in graph.constants)
        return constant_bytes <= _BATCHABLE_CONSTANT_BYTES and len(graph.nodes) <= _BATCHABLE_NODES

    def function(self, target: Target, locations: bool = False) -> str:
        style = Style(self._options.fusion, target.fusions, locations, output_buffers=True)
        if style not in self._functions:
            self._functions[style] = self.program.mlir(style)
        return self._functions[style]

    @cached_property
    def standard(self) -> Standard:
        return standard_for(self.program)

    def call(self, module: Module) -> Call:
        types = [ref.type for ref in self.program.graph.outputs.values()]
        return Call(module, list(self.program.inputs.values()), types)

    def alone(self, target: Target, compiler: Compiler) -> Module:
        key = compiler.key(self.function(target), target)
        return compiler.alone(key, lambda: self.function(target, locations=True), target)

    def outcome(self, target: Target, compiler: Compiler, devices: Devices) -> Outcome:
        if self.settled:
            return self.settled
        start = time.perf_counter()
        module = self.modules.get(target.name)
        outcome = self._attempt(module, target, compiler, devices)
        if module and not module.is_alone and outcome.failed and outcome.stage != "spec":
            # A crash may be a neighbour's. A wrong number is not, and the second run of a kernel
            # that reads stale memory can find the first one's values there.
            alone = self._attempt(None, target, compiler, devices)
            if alone.failed or outcome.status != "wrong_result":
                outcome = alone
            else:
                outcome = dataclasses.replace(outcome, message=f"{outcome.message}\n{_UNSTEADY}")
        return dataclasses.replace(outcome, seconds=time.perf_counter() - start)

    def _attempt(
        self, module: Module | None, target: Target, compiler: Compiler, devices: Devices
    ) -> Outcome:
        try:
            module = module or self.alone(target, compiler)
            if target.device.uri is None:
                if self.program.expect and self.standard.conflict:
                    return Outcome("bad_spec", "spec", self.standard.conflict)
                return only_compiled(target.device, self._options)
            names, twice = list(self.program.graph.outputs), self._options.twice
            return execute(
                devices, target.device.uri, self.call(module), names, lambda: self.standard, twice
            )
        except Failure as failure:
            return failure.outcome
        except SpecError as error:
            return Outcome("bad_spec", "spec", str(error))
