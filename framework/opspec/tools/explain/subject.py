"""The failure that is being explained, and what is found out about it."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from opspec.backends.iree.backend import Iree
from opspec.backends.iree.session import mlir_of
from opspec.backends.protocol import Target, Task
from opspec.errors import SpecError
from opspec.mlir import reading
from opspec.mlir.syntax import Module
from opspec.program.liberties import Liberties
from opspec.program.program import Program
from opspec.result.outcome import Outcome
from opspec.run.execution import Execution
from opspec.run.pool import Runner
from opspec.run.trial import make_exam
from opspec.tools.reduce.examiner import symptom_of
from opspec.verdict.standards import Judge

MODEL = "model.mlir"


@dataclass(frozen=True)
class Finding:
    text: str
    files: Mapping[str, str] = field(default_factory=dict)  # the IR that shows it, by file name
    command: str = ""  # one of IREE's own that shows it


@dataclass(frozen=True)
class Subject:
    runner: Runner
    task: Task
    outcome: Outcome
    scratch: Path

    @property
    def program(self) -> Program:
        return self.task.program

    @property
    def target(self) -> Target:
        return self.task.target

    @property
    def compiler(self) -> Path:
        assert isinstance(self.target.backend, Iree)
        return self.target.backend.toolchain.require_compiler()

    @property
    def allow(self) -> Liberties:
        return self.runner.options.allow | self.target.liberties(self.judge.program.graph)

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.program)

    @cached_property
    def mlir(self) -> str:
        return mlir_of(self.task)

    def attempt(self, task: Task) -> Outcome:
        """With the same data, and compiled alone."""
        session, exam = self.runner.sessions.of(task.target), make_exam(self.judge, self.allow)
        plain = dataclasses.replace(exam, add_to_hint=lambda hint, _: hint.give_up())
        execution = Execution(task.target, self.runner.options, lambda: session.compile(task))
        execution.take(plain)
        return execution.finish(plain, int)

    def is_same(self, outcome: Outcome) -> bool:
        return symptom_of(outcome) == symptom_of(self.outcome)

    def plainest(self) -> "Subject":
        """As a function that returns its results, if that fails too."""
        plain = dataclasses.replace(self.task, output_buffers=False)
        if plain.takes_output_buffers == self.task.takes_output_buffers:
            return self
        if self.outcome.status == "timeout" or not self.is_same(self.attempt(plain)):
            return self
        other = dataclasses.replace(self, task=plain)
        vars(other)["judge"] = self.judge
        return other

    def command(self, *flags: str) -> str:
        return shlex.join(["iree-compile", MODEL, "-o", "/dev/null", *self.target.flags, *flags])

    def readable(self, module: Module) -> str:
        try:
            return reading.printed(module, MODEL)[0]
        except SpecError:  # a pass may leave IR that does not verify, and a build may lack iree-opt
            return module.text(locations=False)

    def with_flags(self, flags: Sequence[str]) -> Task:
        return dataclasses.replace(
            self.task, target=dataclasses.replace(self.target, flags=(*flags,))
        )
