"""Compiles, runs and judges one case on one target, be it a spec's or an export's."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opspec.backends.failure import Failure, Stage
from opspec.backends.protocol import Executable, Target
from opspec.errors import SpecError
from opspec.run.options import Options
from opspec.run.outcome import Outcome, over_data_sets
from opspec.verdict.judgement import Verdict
from opspec_lowering.graph import Array

_UNSTEADY = "it passed when compiled alone and run again: the kernel may race, or read stale memory"


@dataclass(frozen=True)
class Exam:
    """One data set, and how the results for it are judged."""

    data_set: str
    inputs: Callable[[], Mapping[str, Array]]
    outputs: Sequence[str]
    # Of the outputs, whether their buffers were marked, and whether to explain a failure.
    verdict: Callable[[Mapping[str, Array], bool, bool], Verdict]
    # A mistake in the spec that shows without a device.
    conflict: Callable[[], str] = str
    in_place: Mapping[str, str] = dataclasses.field(default_factory=dict)  # as the graph has it


class Execution:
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

    @property
    def goes_on(self) -> bool:
        """Whether another data set could say more."""
        return not self._parts or self._parts[-1].stage == "compare"

    def take(self, exam: Exam) -> None:
        start = time.perf_counter()
        outcome = self._confirmed(exam, diagnose=not any(each.failed for each in self._parts))
        self._parts.append(dataclasses.replace(outcome, data_set=exam.data_set))
        self._seconds += time.perf_counter() - start

    def outcome(self, longest_loop: Callable[[], int]) -> Outcome:
        outcome, target = over_data_sets(self._parts), self.target
        message = outcome.message
        if outcome.status == "wrong_result" and (
            remark := target.backend.remark(target, longest_loop())
        ):
            message += f"\nnote: {remark}"
        return dataclasses.replace(outcome, message=message, seconds=self._seconds)

    def _confirmed(self, exam: Exam, diagnose: bool) -> Outcome:
        is_shared = bool(self._executable and self._executable.is_shared)
        outcome = self._attempt(exam, diagnose and not is_shared)
        if not is_shared or not outcome.failed or outcome.status in ("bad_spec", "inconclusive"):
            return outcome
        # A crash may be a neighbour's. A wrong number is not.
        self._executable = None
        alone = self._attempt(exam, diagnose)
        if alone.failed or outcome.status != "wrong_result":
            return alone
        # A kernel that reads stale memory may have found its first run's values there.
        alone = self._attempt(exam, diagnose, fresh=True)
        if alone.status == "wrong_result":
            return alone
        return dataclasses.replace(outcome, message=f"{outcome.message}\n{_UNSTEADY}")

    def _attempt(self, exam: Exam, diagnose: bool, fresh: bool = False) -> Outcome:
        try:
            executable = self._executable = self._executable or self._compile_alone()
            if self.target.device.uri is None:
                return self._only_compiled(exam)
            inputs = exam.inputs()
            returned = executable.call(inputs, fresh)
            outputs = dict(zip(exam.outputs, returned.outputs, strict=True))
            verdict = exam.verdict(outputs, executable.prefills, diagnose)
            if not verdict.ok:
                stage: Stage = "spec" if verdict._failure == "bad_spec" else "compare"
                return Outcome(verdict._failure, stage, verdict._report, verdict)
            if exam.in_place:
                _require_buffers(exam.in_place, inputs, outputs, returned.inputs)
            if self._options.twice:
                _require_equal_bits(outputs, executable.call(inputs, fresh).outputs)
            return Outcome("passed", "compare", "", verdict)
        except Failure as failure:
            return Outcome.of(failure)
        except SpecError as error:
            return Outcome("bad_spec", "spec", str(error))

    def _only_compiled(self, exam: Exam) -> Outcome:
        missing = self.target.device.description
        if conflict := exam.conflict():
            return Outcome("bad_spec", "spec", conflict)
        if self._options.require_device:
            return Outcome("no_device", "run", f"--require-device, but there is {missing}")
        return Outcome("compiled", "compile", f"compiled, not run: {missing}")


def _unequal(a: Array, b: Array) -> str:
    """How many elements differ in their bits; empty if none does."""
    bits = f"u{a.itemsize}"
    count = np.count_nonzero(a.view(bits) != b.view(bits))
    return f"{count:,} of {a.size:,} elements" if count else ""


def _require_buffers(
    in_place: Mapping[str, str],
    inputs: Mapping[str, Array],
    outputs: Mapping[str, Array],
    buffers: Mapping[str, Array],
) -> None:
    """An input's buffer must hold the output that is tied to it, or else its old bits."""
    tied = {x: y for y, x in in_place.items()}
    for x, held in buffers.items():
        if x in tied and (unequal := _unequal(held, outputs[tied[x]])):
            why = f"{tied[x]} is right, but not in the buffer of {x}: {unequal} differ there"
            raise Failure("wrong_result", "compare", why)
        if x not in tied and (unequal := _unequal(held, inputs[x])):
            raise Failure("wrong_result", "compare", f"the call changed {unequal} of the input {x}")


def _require_equal_bits(outputs: Mapping[str, Array], again: Sequence[Array]) -> None:
    for (name, first), second in zip(outputs.items(), again, strict=True):
        if unequal := _unequal(first, second):
            why = f"{name}: {unequal} differ between two runs (--twice)"
            raise Failure("wrong_result", "compare", why)
