"""Compiles, runs and judges one case on one target, be it a spec's or an export's.

Every call of a kernel that counts towards a verdict goes through `TargetRun._call`.
"""

import dataclasses
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from opspec.backends.failure import Failure
from opspec.backends.protocol import Executable, Target
from opspec.errors import SpecError
from opspec.program.liberties import Liberties, has_narrow_sums
from opspec.result import findings
from opspec.result.findings import Finding
from opspec.result.outcome import Outcome, Verdict, combine_attempts
from opspec.run.buffers import (
    Tensors,
    find_changed_inputs,
    find_misplaced_outputs,
    find_unequal_bits,
)
from opspec.run.options import Options
from opspec.verdict.datasets.naming import name_data_set
from opspec.verdict.gaps import excuse_gaps, judge_gaps, pool_gaps
from opspec.verdict.hints import Hint
from opspec_lowering.graph import TensorType

_INEXCUSABLE = {findings.NotInPlace, findings.UnequalBits, findings.PassedAlone}
_MOST_REPEATS = 8


@dataclass(frozen=True)
class DataSetCheck:
    """One data set's inputs, and the function that judges the outputs for them."""

    data_set: str
    inputs: Callable[[], Tensors]
    outputs: Sequence[str]
    # Of the outputs, and whether their buffers were marked.
    verdict: Callable[[Tensors, bool], Verdict]
    # A mistake in the spec that shows without a device.
    conflict: Callable[[], Sequence[Finding]] = tuple
    in_place: Mapping[str, str] = dataclasses.field(default_factory=dict)  # as the graph has it
    constants: Callable[[], Tensors] = dict
    may_overwrite: bool = False  # by the liberty `overwrite`
    output_types: Sequence[TensorType] = ()  # if it has other extents than the given data
    # Gives wrong outputs to a hint. An export has no reference to try other liberties with.
    add_to_hint: Callable[[Hint, Tensors], None] = lambda hint, _: hint.give_up()


class TargetRun:
    """One case on one target: calls its executable with each data set, and sums up the results."""

    def __init__(
        self,
        target: Target,
        options: Options,
        compile_alone: Callable[[], Executable],
        executable: Executable | None = None,
    ) -> None:
        self.target = target
        self._options = options
        self._compile_alone = compile_alone
        self._executable = executable
        self._parts: list[Outcome] = []
        self._seconds = 0.0
        self._first_outputs: Tensors = {}  # kept until there is a second call
        # For `least_calls`: the first and the latest data set, each with its outputs.
        self._kept: list[tuple[DataSetCheck, Tensors]] = []
        self._calls = Counter[int]()  # by process
        self._hint = Hint()
        if not options.hints:
            self._hint.give_up()
        self.warnings: tuple[str, ...] = ()  # about all of its data sets together
        self.skipped: list[str] = []  # the data sets that its code was not emitted for
        self._wrong_outputs: Tensors = {}  # of the last call

    @property
    def wants_more_data(self) -> bool:
        """Whether another data set could say more."""
        return not self._parts or self._parts[-1].stage == "compare"

    @property
    def needs_second_call(self) -> bool:
        """Whether it has passed on one call, which a kernel that keeps state may do by luck."""
        return self._calls.total() == 1 and self._parts[-1].status == "passed"

    def take(self, check: DataSetCheck) -> None:
        start = time.perf_counter()
        outcome = self._attempt_and_confirm(check)
        self._tell_hint(check, outcome)
        self._parts.append(dataclasses.replace(outcome, data_set=check.data_set))
        self._seconds += time.perf_counter() - start

    def test_hint(self, list_checks: Callable[[Liberties], Iterable[DataSetCheck]]) -> None:
        """Drops a hint of `narrow_sums` that the data sets which only run under it would belie.

        `list_checks` gives those, to be judged with the hint's liberties.
        """
        hinted = frozenset(self._hint.find_least_liberties())
        if has_narrow_sums(hinted) and self.wants_more_data:
            statuses = (self._attempt(check).status for check in list_checks(hinted))
            if any(each not in ("passed", "inconclusive") for each in statuses):
                self._hint.give_up()

    def finish(self, first: DataSetCheck, longest_loop: Callable[[], int]) -> Outcome:
        """The outcome over all data sets. The `first` is run again if a pass needs that.

        A kernel shows its state only to a second call in the same process, and a worker may have
        been replaced between two data sets.
        """
        for _ in range(_MOST_REPEATS):
            has_passed = all(each.status == "passed" for each in _settle_gaps(self._parts))
            if has_passed and max(self._calls.values(), default=0) == 1:
                self._repeat(first, self._first_outputs)
        self._take_turns()
        outcome, target = combine_attempts(_settle_gaps(self._parts)), self.target
        outcome = outcome.with_findings(*self._hint.find_note())
        if outcome and (verdict := outcome.verdict):
            verdict = dataclasses.replace(verdict, warnings=verdict.warnings + self.warnings)
            outcome = dataclasses.replace(outcome, verdict=verdict)
        if outcome.wrong and (remark := target.backend.remark(target, longest_loop())):
            outcome = outcome.with_findings(findings.Remark(remark))
        return dataclasses.replace(outcome, seconds=self._seconds)

    def _tell_hint(self, check: DataSetCheck, outcome: Outcome) -> None:
        """A hint must be true of the whole case, so it hears of every failure."""
        outputs, self._wrong_outputs = self._wrong_outputs, {}
        kinds = set(map(type, outcome.findings))
        is_inconclusive = outputs and not outcome.wrong and not self._parts  # with the given data
        if outcome.stage != "compare" or kinds & _INEXCUSABLE or is_inconclusive:
            self._hint.give_up()
            return
        if findings.ChangedInput in kinds:
            self._hint.add_changed_input()
        if outcome.wrong:
            check.add_to_hint(self._hint, outputs)

    def _take_turns(self) -> None:
        """Calls on two data sets in turn, so that no call's result will do for the next."""
        least = self._executable.least_calls if self._executable else 0
        turns = itertools.cycle(list(self._kept) if self._options.data == "all" else ())
        for check, right in itertools.islice(turns, max(least - self._calls.total(), 0)):
            if all(each.status in ("passed", "inconclusive") for each in self._parts):
                self._repeat(check, right)

    def _repeat(self, check: DataSetCheck, right: Tensors) -> None:
        place = [each.data_set for each in self._parts].index(check.data_set)
        passed = self._parts[place].verdict

        def judge(outputs: Tensors, prefilled: bool) -> Verdict:
            if passed is not None and right and not find_unequal_bits(right, outputs):
                return passed  # which saves deriving the reference again
            return check.verdict(outputs, prefilled)

        self.take(dataclasses.replace(check, verdict=judge))
        again = self._parts.pop()
        context = (findings.SecondCall(),) if again.failed else ()
        # Its layers may have had only a first call, so that they are right says nothing of fusion.
        found = (each for each in again.findings if not isinstance(each, findings.NoWrongLayer))
        self._parts[place] = dataclasses.replace(again, findings=(*context, *found))

    def _attempt_and_confirm(self, check: DataSetCheck) -> Outcome:
        is_shared = bool(self._executable and self._executable.is_shared)
        outcome = self._attempt(check)
        if not is_shared or outcome.status not in ("wrong_result", "crash", "timeout"):
            return outcome
        # A crash may be a neighbour's. A wrong number is not.
        self._executable = None
        alone = self._attempt(check)
        if self._parts and not alone.failed:  # it may fail only from its second call on
            alone = self._attempt(check)
        if alone.failed or outcome.status != "wrong_result":
            return alone
        # A kernel that reads stale memory may have found its first run's values there.
        alone = self._attempt(check, fresh=True)
        if alone.status == "wrong_result":
            return alone
        return outcome.with_findings(findings.PassedAlone())

    def _attempt(self, check: DataSetCheck, fresh: bool = False) -> Outcome:
        try:
            executable = self._executable = self._executable or self._compile_alone()
            if self.target.device.uri is None:
                return self._end_without_device(check)
            outputs, outcome = self._call(executable, check, fresh)
            if outcome.failed or not self._options.twice:
                return outcome
            again, outcome = self._call(executable, check, fresh)
            unequal = tuple(find_unequal_bits(outputs, again))
            return Outcome("wrong_result", "compare", unequal) if unequal else outcome
        except Failure as failure:
            return failure.outcome
        except SpecError as error:
            return Outcome.from_error(error)

    def _call(
        self, executable: Executable, check: DataSetCheck, fresh: bool
    ) -> tuple[Tensors, Outcome]:
        inputs = check.inputs()
        if check.output_types:
            executable = executable.with_output_types(check.output_types)
        returned = executable.call(inputs, fresh)
        if unread := inputs.keys() - returned.inputs.keys():
            raise RuntimeError(f"{self.target.backend} did not read back {', '.join(unread)}")
        outputs = dict(zip(check.outputs, returned.outputs, strict=True))
        self._calls[returned.process] += 1
        self._first_outputs = outputs if self._calls.total() == 1 else {}
        if executable.least_calls:
            self._kept = [*self._kept[:1], (check, outputs)]
        verdict = check.verdict(outputs, executable.prefills)
        self._wrong_outputs = {} if verdict.ok else outputs
        before = {**check.constants(), **inputs}
        return outputs, _judge_buffers(check, verdict, before, returned.inputs, outputs)

    def _end_without_device(self, check: DataSetCheck) -> Outcome:
        if conflict := check.conflict():
            return Outcome("bad_spec", "spec", tuple(conflict))
        device = self.target.device
        if self._options.require_device and device.is_missing:
            return Outcome("no_device", "run", (findings.NoDevice(device.description, True),))
        return Outcome("compiled", "compile", (findings.NoDevice(device.description, False),))


def _settle_gaps(parts: Sequence[Outcome]) -> list[Outcome]:
    """An output is inconclusive only over all data sets together. The first of them says so."""
    gaps = [each.verdict._gaps for each in parts if each.verdict is not None]
    settled: list[Outcome] = []
    for part in parts:
        if (verdict := part.verdict) is not None and part.status in ("passed", "inconclusive"):
            verdict = excuse_gaps(verdict) if settled else judge_gaps(verdict, pool_gaps(gaps))
            notes = (each for each in part.findings if each.role == "note")
            part = dataclasses.replace(
                part, status=verdict.status, findings=(*verdict.findings, *notes)
            )
        # An outcome travels between processes, and a gap may be as large as its output.
        light = None if verdict is None else dataclasses.replace(verdict, _gaps=())
        settled.append(dataclasses.replace(part, verdict=light))
    return settled


def _judge_buffers(
    check: DataSetCheck, verdict: Verdict, before: Tensors, after: Tensors, outputs: Tensors
) -> Outcome:
    """The verdict on the values, and after it what the call did to its inputs."""
    outcome = Outcome.from_verdict(verdict)
    changed = find_changed_inputs(before, after, check.in_place)
    faults: list[Finding] = [] if check.may_overwrite else [*changed]
    if verdict.status in ("passed", "inconclusive"):
        faults += find_misplaced_outputs(outputs, after, check.in_place)
    if verdict.status == "bad_spec" or not (faults or changed):
        return outcome
    if not faults:
        return outcome.with_findings(findings.Overwrote(tuple(each.input for each in changed)))
    kept = [each for each in verdict.findings if isinstance(each, findings.WrongValues)]
    verdict = dataclasses.replace(verdict, status="wrong_result", findings=(*kept, *faults))
    return Outcome.from_verdict(name_data_set(verdict, check.data_set))
