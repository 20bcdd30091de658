"""A case whose program has been built, on its way through all of its targets."""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

from opspec.backends.assumptions import find_broken
from opspec.backends.emitting import find_emission
from opspec.backends.failure import Unsupported
from opspec.backends.processes import announce_waits_for
from opspec.backends.protocol import CompileTask, Executable, Target
from opspec.base.notices import report_step, show_progress
from opspec.errors import SpecError, TooLargeError
from opspec.program import limits
from opspec.program.case import Case
from opspec.program.liberties import Liberties
from opspec.program.onnx import UNFITTING
from opspec.program.program import Program
from opspec.result.findings import TooLarge
from opspec.result.outcome import Outcome, Verdict
from opspec.run.buffers import Tensors
from opspec.run.layered import LayeredRun
from opspec.run.memory import estimate_memory
from opspec.run.options import Options
from opspec.run.references import References
from opspec.run.rejection import judge_rejection
from opspec.run.selection import list_case_dtypes
from opspec.run.sessions import Sessions
from opspec.run.target_run import DataSetCheck, TargetRun
from opspec.verdict.checks import list_checked_outputs
from opspec.verdict.datasets.further import Choose, choose_data_sets
from opspec.verdict.datasets.naming import RESIZED
from opspec.verdict.deriving import Derive, derive, merge_tolerances
from opspec.verdict.hints import Hint
from opspec.verdict.oracle import Oracle
from opspec_lowering.graph import Node
from opspec_lowering.graph.subgraphs import runs
from opspec_lowering.ops import Trait, has_trait


def build_program(case: Case, options: Options) -> Program:
    """A case's program, with the project's tolerances under the spec's. Raises SpecError."""
    token = limits.MEMORY.set(options.max_memory)
    try:
        program = case.program()
    finally:
        limits.MEMORY.reset(token)
    if not (project := options.settings_of(case.spec.path).tolerance):
        return program
    return dataclasses.replace(program, tolerance=merge_tolerances(project, program.tolerance))


def blame_undefined_data(
    task: CompileTask, outcome: Outcome, layered: LayeredRun | None
) -> Outcome:
    """A model may do anything with data on which ONNX does not define it."""
    own, program = task.onnx_file, task.program
    if not (own and outcome.failed and outcome.stage in ("run", "compare")) or program.expect:
        return outcome
    reasons = own.assumptions
    broken = find_broken(program, reasons)
    casts = {each for each in broken if reasons[each].endswith(UNFITTING)}
    if casts and outcome.stage == "compare":  # which has left out the elements that they reach
        if layered and (first := layered.first_wrong):
            # What the device made of one may be out of range as an index of this layer.
            broken |= find_broken(first.program, reasons)
        broken = {each for each in broken if not reasons[each].endswith(UNFITTING)}
    if not (why := next((why for each, why in reasons.items() if each in broken), "")):
        return outcome
    how = "ONNX leaves that undefined; give it other `inputs` in a spec with `onnx:`"
    return Outcome.from_error(SpecError(program.graph.location, f"with this data {why}. {how}"))


def estimate_longest_loop(program: Program) -> int:
    """An estimate of the most terms that go into one element of a node's result."""

    def terms(node: Node) -> float:
        if has_trait(node.op, Trait.ALONG_AXIS):
            return max((int(n) for each in node.operands for n in each.type.shape), default=0)
        if not has_trait(node.op, Trait.PRODUCT, Trait.SUM, Trait.REDUCTION):
            return 0
        sizes = sorted(each.type.size for each in node.operands)[-2:]
        # For a product this is M K * K N / M N.
        ratio: float = math.prod(sizes) / max(node.results[0].type.size, 1)
        return math.sqrt(ratio) if len(sizes) > 1 else ratio

    return round(max((terms(node) for node, _ in runs(program.graph.nodes)), default=0))


class PreparedCase:
    """A case with its program built, and with the executables that a batch compiled for it.

    `settled` is its outcome if that is known without a compiler, as for a bad spec.
    """

    def __init__(self, case: Case, targets: Sequence[Target], options: Options) -> None:
        self.case = case
        self.targets = targets
        self.executables: dict[str, Executable] = {}  # by target: those that a batch gave
        self.layered: dict[str, LayeredRun] = {}  # by target
        self.derive: Derive = derive
        self.memory = 0
        self.dtype = ""
        self.dtypes: list[str] = []
        self.ops: list[str] = []
        self.options = options
        with show_progress(case.id, "building its graph and choosing its data"):
            self.settled = self._build()

    def _build(self) -> Outcome | None:
        try:
            self.program = build_program(self.case, self.options)
        except SpecError as error:
            return judge_rejection(self.case, error)
        except TooLargeError as error:
            return Outcome("too_large", "spec", (TooLarge(error.needed, self.options.max_memory),))
        self.dtype = next(iter(self.program.graph.outputs.values())).type.dtype.name
        self.dtypes = list_case_dtypes(self.case, self.program)
        self.ops = sorted({node.op for node in self.program.graph.nodes})
        if (settled := judge_rejection(self.case, None)) is not None:
            return settled
        needed, limit = estimate_memory(self.program), self.options.max_memory
        if needed > limit:
            return Outcome("too_large", "spec", (TooLarge(needed, limit),))
        self.memory = needed
        return None

    def task(self, target: Target) -> CompileTask:
        return CompileTask(self.program, target, self.options.output_buffers, self.case)

    def outcomes(self, sessions: Sessions) -> list[Outcome]:
        if self.settled is not None:
            return [self.settled] * len(self.targets)
        self._emissions = {each.name: find_emission(self.task(each)) for each in self.targets}
        runs = [self._start_run(target, sessions) for target in self.targets]
        if self.options.layers is not False:
            self.layered = {
                each.name: LayeredRun(
                    self.task(each), bool(self.options.layers), sessions.of(each).compile
                )
                for each in self.targets
            }
        references = self._open_references(sessions)
        deriving = references.derive if references else self.derive
        with show_progress(self.case.id, "starting"):
            self._take_all(runs, deriving, references.choose if references else choose_data_sets)
            report_step("confirming its outcome")
            outcomes = [self._finish(Oracle(self.program, deriving), each) for each in runs]
        if references:
            references.save()
        return outcomes

    def _open_references(self, sessions: Sessions) -> References | None:
        runs = any(target.device.uri for target in self.targets)
        if not (runs and self.options.cache and self.derive is derive):
            return None
        try:
            return References(self.program, sessions.resources.cache)
        except SpecError:  # its data cannot be read, as each outcome will say
            return None

    def _take_all(self, going: Sequence[TargetRun], derive: Derive, choose: Choose) -> None:
        """A data set goes through every target before the next is made, so only one is held."""
        given = Oracle(self.program, derive)
        for run in going:
            self._take(given, run)
        given.drop_criteria()
        given.has_layers = any(each.has_settled_gaps for each in self.layered.values())
        if self.options.data == "all":
            self._take_further(partial(given.vary_data, choose=choose), going)
            for run in going:
                run.warnings = given.warn_of_unreached(
                    self._find_liberties(run.target), run.skipped
                )
                run.test_hint(partial(self._list_hinted_checks, given, run.target))
            self._take_further(
                given.redraw_data, [each for each in going if each.needs_second_call]
            )

    def _take_further(
        self,
        oracles: Callable[[Collection[Liberties]], Iterator[Oracle]],
        going: Sequence[TargetRun],
    ) -> None:
        if not (going := [each for each in going if each.wants_more_data]):
            return
        for oracle in oracles([self._find_liberties(each.target) for each in going]):
            for run in going:
                if not oracle.is_usable(self._find_liberties(run.target)):
                    continue
                if find_broken(oracle.program, self._emissions[run.target.name].assumptions):
                    run.skipped.append(oracle.program.data_set)
                else:
                    self._take(oracle, run)
            if not (going := [each for each in going if each.wants_more_data]):
                break

    def _list_hinted_checks(
        self, given: Oracle, target: Target, hinted: Liberties
    ) -> Iterator[DataSetCheck]:
        allow = self._find_liberties(target) | hinted
        for oracle in given.vary_for_narrow_sums(allow):
            if not find_broken(oracle.program, self._emissions[target.name].assumptions):
                yield make_check(oracle, allow)

    def _start_run(self, target: Target, sessions: Sessions) -> TargetRun:
        def compile_alone() -> Executable:
            if self.program.mlir_file and not target.backend.compiles_mlir:
                raise Unsupported(f"this target of {target.backend.title} takes no MLIR file")
            if target.fusion not in target.backend.fusions(target):
                raise Unsupported(f"--fusion {target.fusion} means nothing on this target")
            report_step(f"compiling for {target.name}")
            executable = sessions.of(target).compile(self.task(target))
            report_step(f"judging {target.name}")
            return executable

        return TargetRun(target, self.options, compile_alone, self.executables.get(target.name))

    def _find_liberties(self, target: Target) -> Liberties:
        return self.options.liberties(target, self.program)

    def _make_check(self, oracle: Oracle, target: Target) -> DataSetCheck:
        allow = self._find_liberties(target)
        check = make_check(oracle, allow)
        if not (layered := self.layered.get(target.name)):
            return check

        def judge(outputs: Tensors, prefilled: bool) -> Verdict:
            return layered.refine(check.verdict(outputs, prefilled), oracle, outputs, allow)

        def add_to_hint(hint: Hint, outputs: Tensors) -> None:
            layered.add_to_hint(hint, oracle, outputs, allow)

        return dataclasses.replace(check, verdict=judge, add_to_hint=add_to_hint)

    def _take(self, oracle: Oracle, run: TargetRun) -> None:
        report_step(f"judging {run.target.name} with the data set {oracle.program.data_set}")
        with announce_waits_for(self.case.id_on(run.target.name)):
            run.take(self._make_check(oracle, run.target))
        report_step(f"deriving the data set that follows {oracle.program.data_set}")

    def _finish(self, given: Oracle, run: TargetRun) -> Outcome:
        check = self._make_check(given, run.target)
        with announce_waits_for(self.case.id_on(run.target.name)):
            outcome = run.finish(check, lambda: estimate_longest_loop(self.program))
        outcome = dataclasses.replace(outcome, replaced=self._emissions[run.target.name].replaced)
        outcome = blame_undefined_data(
            self.task(run.target), outcome, self.layered.get(run.target.name)
        )
        note = self.program.mlir_file and self.program.mlir_file.converted
        if not note or outcome.stage != "compare":
            return outcome
        parts = [part.with_findings(note) for part in outcome.parts[:1]]
        return dataclasses.replace(outcome.with_findings(note), parts=(*parts, *outcome.parts[1:]))


def make_check(oracle: Oracle, allow: Liberties) -> DataSetCheck:
    program = oracle.program
    return DataSetCheck(
        program.data_set,
        lambda: program.inputs,
        list(program.graph.outputs),
        lambda outputs, prefilled: oracle.judge(outputs, allow, prefilled, diagnose=False),
        lambda: (
            oracle.get_criteria(allow).conflict
            if program.expect or list_checked_outputs(program)
            else ()
        ),
        program.graph.in_place,
        lambda: program.constants,
        "overwrite" in allow | program.allow,
        [y.type for y in program.graph.outputs.values()] if program.data_set in RESIZED else (),
        add_to_hint=lambda hint, outputs: hint.add(oracle, outputs, allow),
    )
