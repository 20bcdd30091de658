"""The first pass after which the program means something else."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from opspec.base.notices import report_step
from opspec.errors import SpecError
from opspec.frontends.mlir.meaning import has_input_dialect
from opspec.mlir import reading
from opspec.mlir.interpreter import Interpreter, is_evaluable
from opspec.mlir.parsing import parse
from opspec.mlir.syntax import ENTRY, Module
from opspec.program.rounding import nearest
from opspec.reference.bounded import Bounded
from opspec.tools.explain.conversion import evaluate_input_dialect, find_misread_op
from opspec.tools.explain.dumps import Dump, compile_with_dumps
from opspec.tools.explain.subject import MODEL, Conclusion, FailingCase
from opspec.verdict.comparison import compare
from opspec_lowering.graph import Array
from opspec_lowering.graph.errors import abridged

_AFTER_CHANGES = ("--mlir-print-ir-after-change", "--mlir-print-ir-module-scope")
_COARSER = 32  # times the tolerance, as after a pass that computes in a narrower dtype
_ON_TENSORS = "--compile-to=flow"
_LAST = -1  # the stage that ends there. It needs no dumps, each of which holds all the weights


def make_arguments(failing: FailingCase) -> dict[str, Array]:
    """The inputs, then something for each output buffer."""
    outputs = failing.task.buffered_outputs
    types = {f"buffer of {name}": ref.type for name, ref in outputs.items()}
    buffers = {n: np.zeros(tuple(map(int, t.shape)), t.dtype.numpy) for n, t in types.items()}
    return failing.program.inputs | buffers


@dataclass(frozen=True)
class _Reading:
    results: list[Bounded] | None
    problem: str = ""  # why there are none


class Passes:
    """Stage 0 is the input, and stage n the IR after the nth pass that changed it."""

    def __init__(self, failing: FailingCase) -> None:
        self._failing = failing
        self._readings: dict[int, _Reading] = {}
        self._is_translated = False  # whether a front end of ours can read the input

    @cached_property
    def _dumps(self) -> list[Dump]:
        report_step("printing the IR after each pass")
        flags = ("--mlir-print-ir-after-all", *_AFTER_CHANGES, "--mlir-print-op-generic")
        seconds = self._failing.runner.options.timeout
        return compile_with_dumps(self._failing, seconds, _ON_TENSORS, *flags).dumps

    @cached_property
    def _on_tensors(self) -> Module:
        failing = self._failing
        return failing.compile_to("flow", failing.located_mlir, failing.source_name)

    def finding(self) -> tuple[Conclusion, Module | None]:
        """The pass to blame, if any; and the last IR on tensors, if that is still right."""
        if (first := self._first) is None:
            return Conclusion(f"No stage of the IR can be evaluated: {self._read(0).problem}"), None
        if self._is_wrong(first):
            return self._blame_input(first), None
        if self._read(_LAST).results is not None and not self._is_wrong(_LAST):
            text = (
                "The program is right through dispatch creation, for as long as it is on tensors."
            )
            return Conclusion(text), self._on_tensors
        stages = range(len(self._dumps) + 1)
        last = self._find_readable(stages[::-1])
        assert last is not None
        if self._is_wrong(last):
            return self._blame(*self._bisect_stages(first, last)), None
        why = self._read(last + 1 if last < stages[-1] else _LAST).problem
        why = why or "it could not be printed pass by pass"
        where = f"after the pass `{self._name(last)}`" if last else "as it is given"
        return Conclusion(f"The program is right {where}. Later IR was not evaluated: {why}"), None

    def _bisect_stages(self, right: int, wrong: int) -> tuple[int, int]:
        """A program that has gone wrong is taken to stay so."""
        while True:
            middle = (right + wrong) / 2
            stage = self._find_readable(
                sorted(range(right + 1, wrong), key=lambda n: abs(n - middle))
            )
            if stage is None:
                return right, wrong
            right, wrong = (right, stage) if self._is_wrong(stage) else (stage, wrong)

    def _blame(self, right: int, wrong: int) -> Conclusion:
        failing = self._failing
        names = list(dict.fromkeys(map(self._name, range(right + 1, wrong + 1))))
        if wrong - right > 1:
            listed = abridged([f"`{name}`" for name in names], 8)
            text = f"The program's meaning changes in one of the passes {listed}. "
            text += f"The IR between them was not evaluated ({self._read(right + 1).problem})."
        else:
            text = (
                f"The pass `{names[0]}` is the first after which the program means something else."
            )
            runs = [n for n in range(1, len(self._dumps) + 1) if self._name(n) == names[0]]
            if len(runs) > 1:
                text += f" That is change {runs.index(wrong) + 1} of the {len(runs)} that it makes."
        if self._is_translated and has_input_dialect(self._parse_stage(right)):
            text += " That is in IREE's input conversion." + find_misread_op(failing)
        files = {
            name: failing.readable(self._parse_stage(stage)) if stage else failing.mlir
            for name, stage in (("before.mlir", right), ("after.mlir", wrong))
        }
        printing = [f"--mlir-print-ir-{when}={','.join(names)}" for when in ("before", "after")]
        command = failing.command(
            _ON_TENSORS, "--mlir-disable-threading", *printing, *_AFTER_CHANGES
        )
        return Conclusion(text, files, command)

    def _blame_input(self, stage: int) -> Conclusion:
        failing = self._failing
        if stage == 0 and (self._is_translated or is_evaluable(self._parse_stage(0))):
            return Conclusion("The MLIR itself does not mean what the graph says, before any pass.")
        return Conclusion(
            "The program is already wrong after IREE's input conversion: either the front end is "
            "at fault, or the MLIR does not mean what the graph says.",
            command=failing.command("--compile-to=input").replace(" -o /dev/null", "", 1),
        )

    @cached_property
    def _first(self) -> int | None:
        if self._read(0).results is not None:
            return 0
        return self._find_readable(range(len(self._dumps) + 1))

    def _find_readable(self, stages: Sequence[int]) -> int | None:
        return next((n for n in stages if self._read(n).results is not None), None)

    def _name(self, stage: int) -> str:
        return self._dumps[stage - 1].name

    def _parse_stage(self, stage: int) -> Module:
        if stage == 0:
            return reading.parse_module(self._failing.mlir, MODEL)
        if stage == _LAST:
            return self._on_tensors
        text = self._dumps[stage - 1].text()
        return parse(text, f"the IR after {self._name(stage)}", self._failing.compiler.parent)

    def _read(self, stage: int) -> _Reading:
        if stage not in self._readings:
            report_step(
                f"evaluating the IR after {self._name(stage)}" if stage > 0 else "evaluating the IR"
            )
            try:
                self._readings[stage] = _Reading(self._evaluate(stage))
            except SpecError as error:
                self._readings[stage] = _Reading(None, error.message)
        return self._readings[stage]

    def _evaluate(self, stage: int) -> list[Bounded]:
        failing, program, module = (
            self._failing,
            self._failing.program,
            self._failing.with_weights(self._parse_stage(stage)),
        )
        if ENTRY not in module.symbols:
            raise SpecError(module.root.location, f"it has no function @{ENTRY}")
        if has_input_dialect(module):
            try:
                if stage == 0 or self._is_translated:
                    outputs = evaluate_input_dialect(failing, module).outputs
                    self._is_translated = True
                    return [y.bounded for y in outputs.values()]
            except SpecError:
                # IREE's conversion of the rest would put its fault before the pass that has it.
                if self._is_translated:
                    raise
            module = failing.with_weights(reading.convert_input(module.text(), MODEL))
        types = {name: ref.type for name, ref in program.graph.outputs.items()}
        evaluation = Interpreter(module).evaluate(
            make_arguments(failing), types, program.tolerance, failing.allow | program.allow
        )
        return [y.bounded for y in evaluation.outputs.values()]

    def _is_wrong(self, stage: int) -> bool:
        """Whether no result fits both this IR and the reference, or its roundings have grown."""
        assert self._first is not None
        expectations = self._failing.oracle.get_criteria(self._failing.allow).expectations
        own, original = (self._read(n).results or [] for n in (stage, self._first))
        for expected, y, before in zip(expectations, own, original, strict=False):
            # What a pass has newly made undefined is no excuse.
            slack = np.where(np.isinf(y.radius) & ~np.isinf(before.radius), 0, y.radius)
            loose = replace(
                expected, allowed=expected.allowed + slack, typical_share=None, gain_share=None
            )
            got = y.value if y.dtype.is_float else nearest(y.value, y.dtype)
            beyond = np.abs(got * 1.0) > y.dtype.highest
            got = np.where(beyond, nearest(y.value, y.dtype).astype(got.dtype), got)
            if not compare(replace(loose, admits=None), got).ok:
                return True
            coarser = slack > _COARSER * (expected.allowed + before.radius)
            if y.dtype.is_float and 2 * np.count_nonzero(coarser) > coarser.size:
                return True
        return False
