"""One case on its way through all of its targets."""

import dataclasses
import math
import time
from collections.abc import Mapping, Sequence
from functools import cached_property

from opspec.backends.iree.compiler import Compiler
from opspec.backends.iree.devices import Call, Devices
from opspec.backends.iree.targets import Target
from opspec.base.cache import Module
from opspec.base.sizes import format_size
from opspec.errors import SpecError
from opspec.program.liberties import Liberties
from opspec.program.record import Program
from opspec.reference import kinds
from opspec.run.execution import execute, only_compiled, with_loop_cap_note
from opspec.run.options import Options
from opspec.run.outcome import Failure, Outcome, over_data_sets
from opspec.run.rejection import rejection
from opspec.spec.loading import Case
from opspec.verdict.judgement import Verdict
from opspec.verdict.standards import Judge, layered
from opspec_lowering.graph import Array, Node
from opspec_lowering.linalg.module import Style

# Past these, a case's own compile time outweighs the fixed cost that a batch would share.
_BATCHABLE_CONSTANT_BYTES = 1 << 20
_BATCHABLE_NODES = 64
_UNSTEADY = "it passed when compiled alone and run again: the kernel may race, or read stale memory"
_ALONG_AN_AXIS = (
    kinds.CENTRING | kinds.RANKING | {"rms_norm", "softmax", "log_softmax", "attention", "cumsum"}
)


def program_of(case: Case, options: Options) -> Program:
    """With the project's tolerances under the spec's. Raises SpecError."""
    program = case.program()
    if not (project := options.settings_of(case.spec.path).tolerance):
        return program
    return dataclasses.replace(program, tolerance=layered(project, program.tolerance))


def memory_needed(program: Program) -> int:
    """An estimate of the peak, for the data, the device's copies and the reference."""
    graph = program.graph
    data = sum(2 * ref.type.nbytes + 12 * ref.type.size for ref in graph.inputs)
    data += sum(12 * ref.type.nbytes + 12 * ref.type.size for ref in graph.constants)
    results = sorted(ref.type.size for node in graph.nodes for ref in node.results)
    outputs = sum(3 * ref.type.nbytes for ref in graph.outputs.values())
    return data + outputs + (32 if len(results) == 1 else 48) * sum(results[-3:])


def longest_loop(program: Program) -> int:
    """An estimate of the most terms that go into one element of a node's result."""

    def terms(node: Node) -> float:
        if node.op in _ALONG_AN_AXIS:
            return max((int(n) for each in node.operands for n in each.type.shape), default=0)
        if node.op not in kinds.PRODUCTS | kinds.SUMS and not node.op.startswith("reduce_"):
            return 0
        sizes = sorted(each.type.size for each in node.operands)[-2:]
        # For a product this is M K * K N / M N.
        ratio: float = math.prod(sizes) / max(node.results[0].type.size, 1)
        return math.sqrt(ratio) if len(sizes) > 1 else ratio

    return round(max(map(terms, program.graph.nodes), default=0))


class Trial:
    def __init__(self, case: Case, targets: Sequence[Target], options: Options) -> None:
        self.case = case
        self.targets = targets
        self.modules: dict[str, Module] = {}  # by target; at first, those from a batch
        self.memory = 0
        self.dtype = ""
        self._options = options
        self._functions: dict[Style, str] = {}
        self._outcomes: dict[str, Outcome] = {}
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
    def judge(self) -> Judge:
        return Judge(self.program)

    def call(self, module: Module, program: Program | None = None) -> Call:
        types = [ref.type for ref in self.program.graph.outputs.values()]
        return Call(module, list((program or self.program).inputs.values()), types)

    def alone(self, target: Target, compiler: Compiler) -> Module:
        key = compiler.key(self.function(target), target)
        return compiler.alone(key, lambda: self.function(target, locations=True), target)

    def outcome(self, target: Target, compiler: Compiler, devices: Devices) -> Outcome:
        if not self._outcomes:
            self._outcomes = self._all_outcomes(compiler, devices)
        return self._outcomes[target.name]

    def _all_outcomes(self, compiler: Compiler, devices: Devices) -> dict[str, Outcome]:
        """A data set goes through every target before the next is made, so only one is held."""
        if self.settled:
            return {target.name: self.settled for target in self.targets}
        parts: dict[str, list[Outcome]] = {target.name: [] for target in self.targets}
        seconds = dict.fromkeys(parts, 0.0)

        def run(judge: Judge, targets: Sequence[Target]) -> None:
            for target in targets:
                start = time.perf_counter()
                first_failure = not any(each.failed for each in parts[target.name])
                outcome = self._confirmed(judge, target, compiler, devices, first_failure)
                parts[target.name].append(
                    dataclasses.replace(outcome, data_set=judge.program.data_set)
                )
                seconds[target.name] += time.perf_counter() - start

        def going_on() -> list[Target]:
            return [each for each in self.targets if parts[each.name][-1].stage == "compare"]

        run(self.judge, self.targets)
        if self._options.data == "all" and going_on():
            self.judge = Judge(self.program)  # lets go of the given data's standard
            for judge in self.judge.further([self._allowed(each) for each in going_on()]):
                run(judge, [t for t in going_on() if judge.is_usable(self._allowed(t))])
                if not going_on():
                    break
        turns = longest_loop(self.program)
        return {
            each.name: dataclasses.replace(
                with_loop_cap_note(over_data_sets(parts[each.name]), each.device, turns),
                seconds=seconds[each.name],
            )
            for each in self.targets
        }

    def _allowed(self, target: Target) -> Liberties:
        return self._options.allow | target.allow

    def _confirmed(
        self, judge: Judge, target: Target, compiler: Compiler, devices: Devices, diagnose: bool
    ) -> Outcome:
        module = self.modules.get(target.name)
        batched = bool(module and not module.is_alone)
        outcome = self._attempt(judge, target, compiler, devices, diagnose and not batched)
        if not batched or not outcome.failed or outcome.status in ("bad_spec", "inconclusive"):
            return outcome
        # A crash may be a neighbour's. A wrong number is not.
        del self.modules[target.name]
        alone = self._attempt(judge, target, compiler, devices, diagnose)
        if alone.failed or outcome.status != "wrong_result":
            return alone
        # A kernel that reads stale memory may have found its first run's values there.
        alone = self._attempt(judge, target, compiler, devices, diagnose, in_new_process=True)
        if alone.status == "wrong_result":
            return alone
        return dataclasses.replace(outcome, message=f"{outcome.message}\n{_UNSTEADY}")

    def _attempt(
        self,
        judge: Judge,
        target: Target,
        compiler: Compiler,
        devices: Devices,
        diagnose: bool,
        in_new_process: bool = False,
    ) -> Outcome:
        allow = self._allowed(target)

        def verdict(outputs: Mapping[str, Array]) -> Verdict:
            return judge.verdict(outputs, allow, prefilled=True, diagnose=diagnose)

        try:
            if target.name not in self.modules:
                self.modules[target.name] = self.alone(target, compiler)
            if target.device.uri is None:
                if self.program.expect and (conflict := judge.standard(allow).conflict):
                    return Outcome("bad_spec", "spec", conflict)
                return only_compiled(target.device, self._options)
            call = self.call(self.modules[target.name], judge.program)
            call = dataclasses.replace(call, in_new_process=in_new_process)
            names = list(self.program.graph.outputs)
            return execute(devices, target.device.uri, call, names, verdict, self._options.twice)
        except Failure as failure:
            return failure.outcome
        except SpecError as error:
            return Outcome("bad_spec", "spec", str(error))
