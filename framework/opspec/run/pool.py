"""Runs many cases: compiles in batches, overlapped with references and device runs.

Threads are enough here. The compiler and the kernels are other processes, and NumPy lets go of
the interpreter in its long loops.
"""

import contextlib
import itertools
import math
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cache
from typing import Self

from opspec.backends.processes import Stopped
from opspec.backends.protocol import Target
from opspec.base.escapes import as_exception, is_ctrl_c
from opspec.errors import OpspecError
from opspec.run.blas import blas_threads
from opspec.run.known.matching import KnownFailures
from opspec.run.options import Options
from opspec.run.outcome import Outcome
from opspec.run.sessions import Sessions
from opspec.run.trial import Trial
from opspec.spec.loading import SweptCase


@dataclass(eq=False, slots=True)
class Job:
    """A case and its targets. They go together so that the reference is computed once."""

    case: SweptCase
    targets: Sequence[Target]
    outcomes: Future[list[Outcome]] = field(default_factory=Future)
    dtype: str = ""  # of the first output, once the case is traced


_Ready = deque[tuple[Job, Trial]]


class Runner:
    """Use it in a `with` block: on leaving, every process that it started is gone."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.sessions = Sessions(options)
        self._processes = self.sessions.resources.processes
        self._known = cache(lambda version: KnownFailures(version, options.fusion))
        self._share_cores(1)
        self._changed = threading.Condition()
        self._batches: deque[Sequence[Job]] = deque()
        self._ready: list[_Ready] = []  # one for each thread
        self._threads = 0
        self._memory = 0
        self.compiling = 0  # cases in the batches now with the compiler

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.sessions.close()
        with self._changed:
            self._changed.notify_all()

    def known(self, target: Target) -> KnownFailures:
        return self._known(target.backend.version)

    def run(self, case: SweptCase, target: Target) -> Outcome:
        return self.finish(Trial(case, [target], self.options))[0]

    def run_all(
        self, cases: Sequence[SweptCase], targets: Sequence[Target]
    ) -> Iterator[list[Outcome]]:
        """Each case's outcomes, one for each target, in order and as soon as they are known."""
        jobs = [Job(case, targets) for case in cases]
        self.start(jobs)
        return (job.outcomes.result() for job in jobs)

    def start(self, jobs: Sequence[Job]) -> None:
        """Works through the jobs in the background, roughly in order."""
        slots = max(min(self.options.jobs, len(jobs)), 1)
        # A whole number of rounds, so that no core waits for the last batch.
        count = min(math.ceil(len(jobs) / self.options.batch / slots) * slots, len(jobs))
        cuts = [len(jobs) * n // max(count, 1) for n in range(count + 1)]
        with self._changed:
            self._batches += (jobs[start:stop] for start, stop in itertools.pairwise(cuts))
            self._share_cores(max(slots, self._threads))
            while self._threads < slots:
                self._threads += 1
                threading.Thread(target=self._work, daemon=True).start()
            self._changed.notify_all()

    def prepare(self, jobs: Sequence[Job]) -> list[tuple[Job, Trial]]:
        """Traces the jobs and compiles them together. One that raises gets the error instead."""
        prepared: list[tuple[Job, Trial]] = []
        wanted: dict[Target, list[Trial]] = {}
        for job in jobs:
            with _failing([job]):
                trial = Trial(job.case, job.targets, self.options)
                job.dtype = trial.dtype
                for target in job.targets if not trial.settled and len(jobs) > 1 else ():
                    if not self._is_listed(job.case, target):
                        wanted.setdefault(target, []).append(trial)
                prepared.append((job, trial))
        for target, trials in wanted.items():
            self._compile_together(target, trials)
        return prepared

    def _is_listed(self, case: SweptCase, target: Target) -> bool:
        """Then it would spoil a batch, or be compiled again to confirm its failure."""
        try:
            return self.options.known_failures and bool(self.known(target).lists(case, target))
        except OpspecError:  # it will be raised again, as the case's outcome
            return True

    def _compile_together(self, target: Target, trials: Sequence[Trial]) -> None:
        tasks = [trial.task(target) for trial in trials]
        try:
            executables = self.sessions.of(target).compile_together(tasks)
        except (Exception, SystemExit):  # alone, the case that caused it raises it again
            if len(trials) > 1:
                self._compile_together(target, trials[: len(trials) // 2])
                self._compile_together(target, trials[len(trials) // 2 :])
            return
        for trial, executable in zip(trials, executables, strict=True):
            if executable:
                trial.executables[target.name] = executable

    def complete(self, job: Job, trial: Trial) -> None:
        with _failing([job]):
            job.outcomes.set_result(self.finish(trial))

    def finish(self, trial: Trial) -> list[Outcome]:
        with blas_threads(self.sessions.resources.threads):
            outcomes = trial.outcomes(self.sessions)
        if not self.options.known_failures:
            return outcomes
        pairs = zip(trial.targets, outcomes, strict=True)
        return [self.known(target).applied(trial.case, target, each) for target, each in pairs]

    def _share_cores(self, slots: int) -> None:
        self.sessions.resources.threads = max(self.options.jobs // slots, 1)

    def _work(self) -> None:
        own: _Ready = deque()
        with self._changed:
            self._ready.append(own)
        with contextlib.suppress(Stopped):
            while True:
                self._step(own)

    def _step(self, own: _Ready) -> None:
        """A thread runs what it compiled, so that few cases are in flight and few devices load
        the module. Then it takes another batch, and only when there is none, another's cases."""
        with self._changed:
            while (source := self._source(own)) is None:
                self._changed.wait()
            if source:
                job, trial = source.popleft()
                self._memory += trial.memory
                batch: Sequence[Job] = ()
            else:
                batch = self._batches.popleft()
                self.compiling += len(batch)
        if not batch:
            self.complete(job, trial)
        prepared = self.prepare(batch)
        with self._changed:
            own += prepared
            self.compiling -= len(batch)
            self._memory -= 0 if batch else trial.memory
            self._changed.notify_all()

    def _source(self, own: _Ready) -> _Ready | None:
        """Where the next case comes from: empty for a new batch, and None to wait."""
        self._processes.check()
        if not own and self._batches:
            return own
        room = self.options.max_memory - self._memory
        queues = [own] if own else self._ready
        return next((each for each in queues if each and each[0][1].memory <= room), None)


@contextlib.contextmanager
def _failing(jobs: Sequence[Job]) -> Iterator[None]:
    """A fault of ours or of a user's op ends these cases, with its traceback.

    Whatever it is, it must reach their futures: a thread that died of it would be waited for.
    """
    try:
        yield
    except Stopped:
        raise
    except BaseException as error:
        if is_ctrl_c(error):
            raise
        for job in jobs:
            job.outcomes.set_exception(as_exception(error))
