"""Runs many cases on every core: in processes, or in threads if they are few."""

import contextlib
import contextvars
import threading
from collections.abc import Iterator, Sequence
from typing import Self

from opspec.backends.processes import Stopped
from opspec.backends.protocol import Target
from opspec.program.case import Case
from opspec.result.outcome import Outcome
from opspec.run.forks import Forks
from opspec.run.hosting.hosts import SNAPSHOTS, prepare_run
from opspec.run.lane import Job, Work
from opspec.run.options import Options
from opspec.run.schedule import Schedule
from opspec.run.trial import Trial

# Each holds a context on the GPU. Further cores go to the compiler's own threads.
_PROCESSES_ON_A_GPU = 16
_FEW = 64  # cases, which are not worth a process for each lane


class Runner(Work):
    """Use it in a `with` block: on leaving, every process that it started is gone."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._exits = contextlib.ExitStack()
        self._exits.callback(self.sessions.close)
        self._crew: Threads | Forks | None = None
        self._has_threads = False
        prepare_run(options.timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    @property
    def compiling(self) -> int:
        """How many cases are in the batches now with the compiler."""
        return self._crew.preparing if self._crew else 0

    def run(self, case: Case, target: Target) -> Outcome:
        return self.finish(Trial(case, [target], self.options))[0]

    def run_all(self, cases: Sequence[Case], targets: Sequence[Target]) -> Iterator[list[Outcome]]:
        """Each case's outcomes, one for each target, in order and as soon as they are known."""
        jobs = [Job(case, targets) for case in cases]
        self.start(jobs)
        return (job.outcomes.result() for job in jobs)

    def start(self, jobs: Sequence[Job]) -> None:
        """Works through the jobs in the background, roughly in order."""
        options = self.options
        prepare_run(options.timeout)
        lanes = max(min(options.jobs, len(jobs)), 1)
        # A fork would hold open the pipes of what our threads have started.
        forks = lanes > 1 and len(jobs) > min(options.batch, _FEW) and not self._has_threads
        forks = forks and SNAPSHOTS.allow_forks
        if forks and any(target.device.is_gpu for job in jobs for target in job.targets):
            lanes = min(lanes, _PROCESSES_ON_A_GPU)
        self.sessions.resources.threads = max(options.jobs // lanes, 1)
        schedule = Schedule(len(jobs), options.batch, lanes, options.max_memory)
        self._has_threads |= not forks
        self._crew = (Forks if forks else Threads)(self, jobs, schedule, lanes)
        self._exits.callback(self._crew.stop)


class Threads:
    """For few cases. The compiler and the kernels are other processes in any event."""

    def __init__(self, work: Work, jobs: Sequence[Job], schedule: Schedule, lanes: int) -> None:
        self._work, self._jobs, self._schedule = work, jobs, schedule
        self._trials: dict[Job, Trial] = {}
        self._changed = threading.Condition()
        self._is_stopped = False
        for lane in range(lanes):
            context = contextvars.copy_context()  # it says who has asked for the work
            threading.Thread(target=context.run, args=[self._follow, lane], daemon=True).start()

    @property
    def preparing(self) -> int:
        with self._changed:
            return self._schedule.preparing

    def stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()

    def _follow(self, lane: int) -> None:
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
                ready = self._work.take(step, self._jobs, self._trials)
                with self._changed:
                    schedule.done(lane, ready)
                    self._changed.notify_all()
