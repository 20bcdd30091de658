"""Stand-ins for an IREE with a fault, so that no test needs an old release."""

import shlex
import time

from opspec.backends.iree.targets import Device, Target
from opspec.backends.iree.toolchain import find_toolchain
from opspec.run.options import Options
from opspec.run.outcome import Outcome
from opspec.tools.reduce.oracle import OutOfTime, internal_error
from opspec.verdict.standards import standard_for

CPU = Target("cpu", "cpu", "host", (), Device("local-task", "a CPU"))
PASSED = Outcome("passed", "compare")
WRONG = Outcome("wrong_result", "compare", "some elements are wrong")
# For `toolchain`: the maximum of two floats becomes their minimum.
SWAPS_MAXIMUM = "s/arith.maximumf/arith.minimumf/"


class Pretended:
    """An oracle that compiles nothing. `fault(program, fusion)` is true, false or an outcome."""

    def __init__(self, fault):
        self.toolchain = find_toolchain()
        self.options = Options(jobs=1)
        self.programs = []
        self._fault = fault

    def outcomes(self, cases, setup, deadline=float("inf"), enough=lambda _: False):
        if time.monotonic() > deadline:
            raise OutOfTime
        outcomes = []
        for case in cases:
            try:
                self.programs.append(program := case.program())
                standard_for(program)
                outcomes.append(self.without_buffers(program, setup))
            except Exception as error:
                outcomes.append(internal_error(error))
            if enough(outcomes[-1]):
                break
        return outcomes

    def without_buffers(self, program, setup):
        verdict = self._fault(program, setup.fusion)
        return verdict if isinstance(verdict, Outcome) else WRONG if verdict else PASSED


def nodes(program, op):
    return [node for node in program.graph.nodes if node.op == op]


def toolchain(folder, edit=""):
    """A folder for `--iree`, whose compiler passes the MLIR through `sed` with this script."""
    real = find_toolchain()
    folder.mkdir(parents=True)
    compiler = shlex.quote(str(real.compiler))
    (folder / "iree-compile").write_text(
        f'#!/bin/sh\n[ "$1" = - ] || exec {compiler} "$@"\n'
        f'sed {shlex.quote(edit)} | {compiler} "$@"\n'
    )
    (folder / "iree-compile").chmod(0o755)
    (folder / "iree-run-module").symlink_to(real.runner)
    return folder
