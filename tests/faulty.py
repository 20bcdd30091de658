"""Stand-ins for a compiler with a fault, so that no test needs an old release."""

import shlex
from dataclasses import dataclass

from opspec.backends.failure import Failure
from opspec.backends.iree.backend import Iree
from opspec.backends.iree.toolchain import find_toolchain
from opspec.backends.protocol import (
    Backend,
    CallResult,
    CompileTask,
    Device,
    Executable,
    Session,
    Target,
    TargetRequest,
)
from opspec.result.outcome import Outcome
from opspec.run.options import Options
from opspec.tools.reduce.runner import ProgramRunner
from opspec.verdict.deriving import derive_criteria


def outcome_saying(status, stage, text):
    return Failure(status, stage, text).outcome


WRONG = outcome_saying("wrong_result", "compare", "some elements are wrong")
# For `toolchain`: the maximum of two floats becomes their minimum.
SWAPS_MAXIMUM = "s/arith.maximumf/arith.minimumf/"


class Pretended(Backend, Session):
    """A back end that compiles nothing, and answers with the reference.

    `fault(program, fusion)` is false, true for a wrong result, or the outcome to fail with.
    """

    title = "IREE"
    version = "3.14.0"
    release_option = "iree"
    source, reproducer, fusions = Iree.source, Iree.reproducer, Iree.fusions

    def __init__(self, fault=lambda *_: False, version=version):
        self.fault, self.version = fault, version
        self.programs = []

    @classmethod
    def open(cls, release):
        return cls(version=release or cls.version)

    def target(self, request):
        return Target(request.name, request.kind, "host", (), Device("pretended", "a CPU"), self)

    def session(self, resources):
        return self

    def compile(self, task):
        self.programs.append(task.program)
        fault = self.fault(task.program, task.target.fusion)
        if isinstance(fault, Outcome) or fault:
            outcome = fault if isinstance(fault, Outcome) else WRONG
            raise Failure(outcome.status, outcome.stage, *outcome.findings)
        return Answers(task)


@dataclass
class Answers(Executable):
    task: CompileTask

    def call(self, inputs, fresh=False):
        program = self.task.program.with_data_set("given", {})
        vars(program)["inputs"] = dict(inputs)
        derived = derive_criteria(program).expectations[: len(program.graph.outputs)]
        outputs = dict(zip(program.graph.outputs, (each.rounded for each in derived), strict=True))
        tied = {x: outputs[y] for y, x in program.graph.in_place.items()}
        return CallResult(list(outputs.values()), {**inputs, **tied})


def cpu_with(fault):
    return Pretended(fault).target(TargetRequest("cpu", "cpu"))


def make_runner():
    return ProgramRunner(Options(jobs=1))


CPU = cpu_with(lambda *_: False)


def nodes(program, op):
    return [node for node in program.graph.nodes if node.op == op]


def toolchain(folder, edit=""):
    """A folder for `--iree`, whose compiler passes the MLIR through `sed` with this script."""
    real = find_toolchain()
    folder.mkdir(parents=True)
    compiler = shlex.quote(str(real.compiler))
    (folder / "iree-compile").write_text(
        f'#!/bin/sh\n[ "$1" = - ] || exec {compiler} "$@"\n'
        f'case "$*" in *--compile-to=*) exec {compiler} "$@";; esac\n'
        f'sed {shlex.quote(edit)} | {compiler} "$@"\n'
    )
    (folder / "iree-compile").chmod(0o755)
    (folder / "iree-run-module").symlink_to(real.runner)
    return folder
