"""Runs the programs that the reducer and the fuzzer make."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opspec.backends.protocol import Target
from opspec.program.case import Case, make_case
from opspec.program.program import Program
from opspec.result.outcome import Outcome
from opspec.run.options import Options
from opspec.run.runner import Runner
from opspec_lowering.ops import OPS


def require_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise TimeoutError


class ProgramRunner(Runner):
    """A runner for which known failures and further data sets play no part."""

    def __init__(self, options: Options, layers: bool = False) -> None:
        super().__init__(
            dataclasses.replace(
                options, known_failures=False, data="given", by_folder=None, layers=layers
            )
        )

    def run_program(self, program: Program, target: Target, deadline: float = math.inf) -> Outcome:
        return self.run_programs([program], target, deadline=deadline)[0]

    def run_programs(
        self,
        programs: Sequence[Program],
        target: Target,
        is_enough: Callable[[Outcome], bool] = lambda _: False,
        deadline: float = math.inf,
    ) -> list[Outcome]:
        """The outcomes in order, up to the first that is enough. Raises TimeoutError."""
        require_time(deadline)
        cases = [_CheckedCase(make_case(each).spec, "", 0, each) for each in programs]
        return self.run_until(cases, target, is_enough, deadline)


@dataclass(frozen=True, eq=False, slots=True)
class _CheckedCase(Case):
    """A shape rule that raises does so here, as it would if the program were read from a spec."""

    built: Program

    def program(self) -> Program:
        for node in self.built.graph.nodes:
            OPS[node.op].result_types(node.arguments)
        return self.built
