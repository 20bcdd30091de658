"""Runs specs that exist only as text, and says when two of them fail in the same way."""

import contextlib
import dataclasses
import math
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from opspec.backends.protocol import Target, Task
from opspec.frontends.yaml.spec import YamlSpec
from opspec.frontends.yaml.writing import spec_text
from opspec.program.case import Case
from opspec.program.program import Program
from opspec.result.findings import Diagnostic
from opspec.result.gist import gist
from opspec.result.outcome import Outcome
from opspec.run.lane import Job
from opspec.run.options import Options
from opspec.run.pool import Runner
from opspec.run.trial import Trial
from opspec_lowering.linalg.module import Fusion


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


def internal_error(error: BaseException) -> Outcome:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{type(error).__name__} in {frame.name} ({Path(frame.filename).name})"
    trace = "".join(traceback.format_exception(error, limit=-4))
    text = f"an exception in opspec or an op\n{where}\n{trace}".strip()
    return Outcome("crash", "spec", (Diagnostic(text),))


def case_of(text: str, folder: Path) -> Case:
    return YamlSpec(folder / "spec.yaml", text, file="spec.yaml").cases()[0]


@dataclass(frozen=True)
class Setup:
    """All that decides how a program runs."""

    target: Target
    fusion: Fusion

    def source(self, program: Program) -> str:
        return self.target.backend.source(Task(program, self.target, self.fusion, False))


class Examiner:
    """Use it in a `with` block. Known-failure entries and further data sets play no part."""

    def __init__(self, options: Options) -> None:
        self.options = dataclasses.replace(
            options, known_failures=False, data="given", by_folder=None
        )
        self._runners: dict[Fusion, Runner] = {}
        self._exits = contextlib.ExitStack()
        self._threads = ThreadPoolExecutor(options.jobs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._exits.close()

    def outcomes(
        self,
        cases: Sequence[Case],
        setup: Setup,
        deadline: float = math.inf,
        enough: Callable[[Outcome], bool] = lambda _: False,
    ) -> list[Outcome]:
        """In order, up to the first that is `enough` or further. Raises OutOfTime."""
        runner = self.runner(setup.fusion)

        def run(part: Sequence[Case]) -> list[Outcome]:
            jobs = [Job(case, [setup.target]) for case in part]
            trials, done = dict(runner.prepare(jobs)), []
            for job in jobs:
                if job in trials:
                    runner.complete(job, trials.pop(job))
                error = job.outcomes.exception()
                done.append(internal_error(error) if error else job.outcomes.result()[0])
                if enough(done[-1]) or time.monotonic() > deadline:
                    break
            return done

        size = max(math.ceil(len(cases) / self.options.jobs), 1)
        parts = [cases[start : start + size] for start in range(0, len(cases), size)]
        outcomes: list[Outcome] = []
        for future in [self._threads.submit(run, part) for part in parts]:
            try:
                outcomes += future.result(
                    None if deadline == math.inf else deadline - time.monotonic()
                )
            except TimeoutError:
                raise OutOfTime from None
            if enough(outcomes[-1]):
                break
            if time.monotonic() > deadline:
                raise OutOfTime
        return outcomes

    def without_buffers(self, program: Program, setup: Setup, folder: Path) -> Outcome:
        """As an ordinary function that returns its results, which is how a report should be."""
        runner = self.runner(setup.fusion)
        options = dataclasses.replace(runner.options, output_buffers=False)
        case = case_of(spec_text(program, folder), folder)
        return runner.finish(Trial(case, [setup.target], options))[0]

    def runner(self, fusion: Fusion) -> Runner:
        if fusion not in self._runners:
            runner = Runner(dataclasses.replace(self.options, fusion=fusion))
            self._runners[fusion] = self._exits.enter_context(runner)
        return self._runners[fusion]
