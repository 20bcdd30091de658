"""The failure that is being explained, and what is found out about it."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from opspec.backends.iree.backend import Iree
from opspec.backends.iree.session import emit_mlir
from opspec.backends.protocol import CompileTask, Target
from opspec.backends.weights import list_parameters
from opspec.errors import SpecError
from opspec.mlir import reading
from opspec.mlir.syntax import Module
from opspec.program.case import make_case
from opspec.program.liberties import Liberties
from opspec.program.program import Program
from opspec.result.outcome import Outcome
from opspec.result.symptom import classify_failure
from opspec.run.runner import Runner
from opspec.verdict.oracle import Oracle
from opspec_lowering.graph import Array

MODEL, SCRIPT = "model.mlir", "reproduce.py"
NOT_AGAIN = "It did not fail in the same way when it was run again with only that data."


@dataclass(frozen=True)
class Conclusion:
    """One thing that was found out about a failure."""

    text: str
    files: Mapping[str, str] = field(default_factory=dict)  # the IR or the script that shows it
    command: str = ""  # shows it with the stock tools
    language: str = "sh"  # the command's


def is_mended(outcome: Outcome) -> bool:
    """Whether it ran, and nothing was wrong."""
    return outcome.status in ("passed", "inconclusive")


@dataclass(frozen=True)
class FailingCase:
    """A task that fails, how it does, and a runner to try variants of it with."""

    runner: Runner
    task: CompileTask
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
        return self.runner.options.liberties(self.target, self.program)

    @cached_property
    def oracle(self) -> Oracle:
        return Oracle(self.program)

    def compute_expected(self) -> dict[str, Array]:
        """The right outputs, for a script; none if the failure comes before there are any."""
        if self.outcome.stage == "compile":
            return {}
        expectations = self.oracle.get_criteria(self.allow).expectations
        return {each.name: each.rounded for each in expectations[: len(self.program.graph.outputs)]}

    @cached_property
    def mlir(self) -> str:
        return self.target.backend.source(self.task)

    @cached_property
    def located_mlir(self) -> str:
        """With the lines of the user's file. After another front end, it has only its own."""
        return emit_mlir(self.task, locations=True) if self.task.via == "linalg" else self.mlir

    @property
    def source_name(self) -> str:
        """What to call `located_mlir` where it names no other file."""
        return self.program.mlir_file.file if self.program.mlir_file else MODEL

    def compile_to(self, stage: str, text: str, file: str) -> Module:
        """With the target's compiler and flags. Raises SpecError."""
        flags = (*self.target.flags, f"--compile-to={stage}")
        return self.with_weights(reading.compile_partly(self.compiler, text, file, *flags))

    def with_weights(self, module: Module) -> Module:
        """With the data of the parameters that it names."""
        resources = dataclasses.replace(module.resources, parameters=list_parameters(self.task))
        return dataclasses.replace(module, resources=resources)

    def attempt(self, task: CompileTask) -> Outcome:
        """Runs a variant of the task, with the same data and compiled alone."""
        return self.runner.run(
            make_case(task.program),
            task.target,
            output_buffers=task.output_buffers,
            data="given",
            known_failures=False,
            hints=False,
            layers=self.outcome.is_in_layers,
            by_folder=None,
        )

    def is_same(self, outcome: Outcome) -> bool:
        return classify_failure(outcome) == classify_failure(self.outcome)

    def simplify(self) -> "FailingCase":
        """The same failure in a function that returns its results, if that form fails too."""
        plain = dataclasses.replace(self.task, output_buffers=False)
        if self.target.backend.source(plain) == self.mlir:
            return self
        if self.outcome.status == "timeout" or not self.is_same(self.attempt(plain)):
            return self
        other = dataclasses.replace(self, task=plain)
        vars(other)["oracle"] = self.oracle
        return other

    def command(self, *flags: str) -> str:
        return shlex.join(["iree-compile", MODEL, "-o", "/dev/null", *self.target.flags, *flags])

    def readable(self, module: Module) -> str:
        try:
            return reading.print_module(module, MODEL)[0]
        except SpecError:  # a pass may leave IR that does not verify, and a build may lack iree-opt
            return module.text(locations=False)

    def with_flags(self, flags: Sequence[str]) -> CompileTask:
        return dataclasses.replace(
            self.task, target=dataclasses.replace(self.target, flags=(*flags,))
        )
