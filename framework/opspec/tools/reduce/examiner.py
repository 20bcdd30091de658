"""Runs specs that exist only as text, and says when two of them fail in the same way."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from opspec.backends.protocol import Target, Task
from opspec.frontends.yaml.spec import YamlSpec
from opspec.frontends.yaml.writing import format_spec
from opspec.program.case import Case
from opspec.program.program import Program
from opspec.result.gist import gist
from opspec.result.outcome import Outcome
from opspec.run.options import Options
from opspec.run.pool import Runner


class OutOfTime(Exception):
    """The budget ran out."""


@dataclass(frozen=True)
class Symptom:
    """The kind of a failure."""

    status: str
    stage: str
    gist: str = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.status.replace("_", " "), self.gist]))


def symptom_of(outcome: Outcome) -> Symptom | None:
    if not outcome.failed or outcome.status in ("inconclusive", "no_device", "too_large"):
        # These are no faults of a compiler's.
        return None
    if outcome.status in ("wrong_result", "timeout"):
        return Symptom(outcome.status, outcome.stage)
    return Symptom(outcome.status, outcome.stage, gist(outcome.headline))


def case_of(text: str, folder: Path) -> Case:
    return YamlSpec(folder / "spec.yaml", text, file="spec.yaml").cases()[0]


def source_of(program: Program, target: Target) -> str:
    return target.backend.source(Task(program, target, output_buffers=False))


class Examiner(Runner):
    """A runner for which known failures and further data sets play no part."""

    def __init__(self, options: Options) -> None:
        super().__init__(
            dataclasses.replace(options, known_failures=False, data="given", by_folder=None)
        )

    def outcomes(
        self,
        cases: Sequence[Case],
        target: Target,
        deadline: float = math.inf,
        enough: Callable[[Outcome], bool] = lambda _: False,
    ) -> list[Outcome]:
        """In order, up to the first that is `enough`. Raises OutOfTime."""
        try:
            return self.run_until(cases, target, enough, deadline)
        except TimeoutError:
            raise OutOfTime from None

    def without_buffers(self, program: Program, target: Target, folder: Path) -> Outcome:
        """As an ordinary function that returns its results, which is how a report should be."""
        return self.run(case_of(format_spec(program, folder), folder), target, output_buffers=False)
