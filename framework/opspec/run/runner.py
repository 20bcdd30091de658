"""Runs many cases on every core: in processes, or in threads if they are few."""

import contextlib
import contextvars
import dataclasses
import math
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, Self

from opspec.backends.processes import Stopped
from opspec.backends.protocol import Target
from opspec.program.case import Case
from opspec.result.findings import Diagnostic
from opspec.result.outcome import Outcome
from opspec.run.forks import ProcessLanes
from opspec.run.options import Options
from opspec.run.pipeline import Job, Pipeline
from opspec.run.prepared import PreparedCase
from opspec.run.schedule import Schedule
from opspec.run.user_code.workers import SNAPSHOTS, prepare_run

# Each holds a context on the GPU. Further cores go to the compiler's own threads.
_PROCESSES_ON_A_GPU = 16
_FEW = 64  # cases, which are not worth a process for each lane


class Runner(Pipeline):
    """Runs cases for pytest, the commands and the API.

    Use it in a `with` block: on leaving, every process that it started is gone.
    """

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._lane_groups: list[ThreadLanes | ProcessLanes] = []
        self._has_threads = False
        prepare_run(options.timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.closing(self.sessions):
            for group in self._lane_groups:
                group.stop()

    @property
    def compiling(self) -> int:
        """How many cases are in the batches now with the compiler."""
        return sum(group.preparing for group in self._lane_groups)

    def run(self, case: Case, target: Target, **changes: Any) -> Outcome:
        """Runs one case in this thread, compiled alone, with these changes to the options."""
        return self.finish(
            PreparedCase(case, [target], dataclasses.replace(self.options, **changes))
        )[0]

    def run_all(self, cases: Sequence[Case], targets: Sequence[Target]) -> Iterator[list[Outcome]]:
        """Runs every case on every target, and gives each case's outcomes in order as they come."""
        jobs = [Job(case, targets) for case in cases]
        self.start(jobs)
        return (job.outcomes.result() for job in jobs)

    def run_until(
        self,
        cases: Sequence[Case],
        target: Target,
        is_enough: Callable[[Outcome], bool] = lambda _: False,
        deadline: float = math.inf,
    ) -> list[Outcome]:
        """Runs cases for a search, and gives their outcomes up to the first that is enough.

        An exception in opspec or an op counts as that case's crash. Raises TimeoutError at the
        deadline, which is a time of `time.monotonic`.
        """
        jobs, outcomes = [Job(case, [target]) for case in cases], []

        def cancel_from(position: int) -> None:
            for job in jobs[position:]:
                job.is_cancelled = True

        def stop_if_enough(position: int, ended: Future[list[Outcome]]) -> None:
            """It is called in the job's own thread, before that can begin another."""
            if is_enough(_read_outcome(ended)):
                cancel_from(position + 1)

        for position, job in enumerate(jobs):
            job.outcomes.add_done_callback(partial(stop_if_enough, position))
        self.start(jobs, may_fork=False)  # threads keep their workers from one call to the next
        try:
            for job in jobs:
                seconds = None if deadline == math.inf else deadline - time.monotonic()
                outcomes.append(_read_outcome(job.outcomes, seconds))
                if is_enough(outcomes[-1]):
                    break
        finally:
            cancel_from(0)
        return outcomes

    def start(self, jobs: Sequence[Job], may_fork: bool = True) -> None:
        """Works through the jobs in the background, roughly in order."""
        options = self.options
        prepare_run(options.timeout)
        lanes = max(min(options.jobs, len(jobs)), 1)
        # A fork would hold open the pipes of what our threads have started.
        forks = lanes > 1 and len(jobs) > min(options.batch, _FEW) and not self._has_threads
        forks = forks and may_fork and SNAPSHOTS.allow_forks
        if forks and any(target.device.is_gpu for job in jobs for target in job.targets):
            lanes = min(lanes, _PROCESSES_ON_A_GPU)
        self.sessions.resources.threads = max(options.jobs // lanes, 1)
        schedule = Schedule(len(jobs), options.batch, lanes, options.max_memory)
        self._has_threads |= not forks
        self._lane_groups = [group for group in self._lane_groups if group.is_working]
        self._lane_groups.append(
            (ProcessLanes if forks else ThreadLanes)(self, jobs, schedule, lanes)
        )


def _read_outcome(outcomes: Future[list[Outcome]], seconds: float | None = None) -> Outcome:
    error = outcomes.exception(seconds)
    return report_exception(error) if error else outcomes.result()[0]


def report_exception(error: BaseException) -> Outcome:
    """A fault of opspec's or of a user's op, as a crash that can be reduced like any other."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{type(error).__name__} in {frame.name} ({Path(frame.filename).name})"
    trace = "".join(traceback.format_exception(error, limit=-4))
    text = f"an exception in opspec or an op\n{where}\n{trace}".strip()
    return Outcome("crash", "spec", (Diagnostic(text),))


class ThreadLanes:
    """Lanes as threads, for few cases. Compilers and kernels are other processes in any event."""

    def __init__(
        self, pipeline: Pipeline, jobs: Sequence[Job], schedule: Schedule, lanes: int
    ) -> None:
        self._pipeline, self._jobs, self._schedule = pipeline, jobs, schedule
        self._changed = threading.Condition()
        self._is_stopped = False
        for lane in range(lanes):
            context = contextvars.copy_context()  # it says who has asked for the work
            threading.Thread(target=context.run, args=[self._run_lane, lane], daemon=True).start()

    @property
    def preparing(self) -> int:
        with self._changed:
            return self._schedule.preparing

    @property
    def is_working(self) -> bool:
        with self._changed:
            return self._schedule.has_more

    def stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()

    def _run_lane(self, lane: int) -> None:
        schedule = self._schedule
        with contextlib.suppress(Stopped):
            while True:
                with self._changed:
                    while not self._is_stopped and schedule.has_more:
                        if step := schedule.next(lane):
                            break
                        self._changed.wait()
                    else:
                        return
                ready = self._pipeline.take(step, self._jobs)
                with self._changed:
                    schedule.done(lane, ready)
                    self._changed.notify_all()
