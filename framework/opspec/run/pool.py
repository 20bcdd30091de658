"""Runs many cases: compiles in batches, overlapped with references and device runs.

Threads are enough here. The compiler and the kernels are other processes, and NumPy lets go of
the interpreter in its long loops.
"""

import contextlib
import itertools
import math
import tempfile
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from opspec.backends.iree.compiler import Compiler
from opspec.backends.iree.devices import Devices
from opspec.backends.iree.processes import Processes, Stopped, working_on
from opspec.backends.iree.targets import Target
from opspec.backends.iree.toolchain import Toolchain
from opspec.base.cache import Cache, cache_folder, size_cap
from opspec.base.escapes import as_exception, is_ctrl_c
from opspec.errors import OpspecError
from opspec.run.blas import blas_threads
from opspec.run.known.matching import KnownFailures
from opspec.run.options import Options
from opspec.run.outcome import Outcome
from opspec.run.trial import Trial
from opspec.spec.loading import Case


@dataclass(eq=False, slots=True)
class Job:
    """A case and its targets. They go together so that the reference is computed once."""

    case: Case
    targets: Sequence[Target]
    outcomes: Future[list[Outcome]] = field(default_factory=Future)
    dtype: str = ""  # of the first output, once the case is traced


_Ready = deque[tuple[Job, Trial]]


class Runner:
    """Use it in a `with` block: on leaving, every process that it started is gone."""

    def __init__(self, toolchain: Toolchain, options: Options) -> None:
        self.toolchain = toolchain
        self.options = options
        self._cap = size_cap()
        self._exits = contextlib.ExitStack()
        scratch = (
            None if options.cache else self._exits.enter_context(tempfile.TemporaryDirectory())
        )
        self._cache = Cache(Path(scratch or cache_folder()))
        self._processes = Processes()
        self.compiler = Compiler(toolchain, self._cache, self._processes, options.timeout)
        self.devices = Devices(toolchain, self._processes, options.timeout)
        self.known = KnownFailures(toolchain.version, options.fusion)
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
        self._processes.stop()
        with self._changed:
            self._changed.notify_all()
        self.devices.close()
        if self._cache.grew and self.options.cache:
            self._cache.prune(self._cap)
        self._exits.close()

    def run(self, case: Case, target: Target) -> Outcome:
        return self.finish(Trial(case, [target], self.options))[0]

    def run_all(self, cases: Sequence[Case], targets: Sequence[Target]) -> Iterator[list[Outcome]]:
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
        wanted: dict[Target, list[tuple[Trial, str, str]]] = {}
        for job in jobs:
            with _failing([job]):
                trial = Trial(job.case, job.targets, self.options)
                job.dtype = trial.dtype
                for target in job.targets if trial.is_batchable and len(jobs) > 1 else ():
                    with contextlib.suppress(OpspecError):  # it will raise again, alone
                        if self.options.known_failures and self.known.lists(job.case, target):
                            continue  # it would spoil the batch, or be compiled again to confirm
                        text = trial.function(target)
                        entry = trial, self.compiler.key(text, target), text
                        wanted.setdefault(target, []).append(entry)
                prepared.append((job, trial))
        with _failing([job for job, _ in prepared]):
            for target, entries in wanted.items():
                modules = self.compiler.together({key: text for _, key, text in entries}, target)
                for trial, key, _ in entries:
                    if key in modules:
                        trial.modules[target.name] = modules[key]
            return prepared
        return []

    def complete(self, job: Job, trial: Trial) -> None:
        with _failing([job]):
            job.outcomes.set_result(self.finish(trial))

    def finish(self, trial: Trial) -> list[Outcome]:
        outcomes = []
        for target in trial.targets:
            with blas_threads(self._cores_each), working_on(trial.case.id_on(target.name)):
                outcome = trial.outcome(target, self.compiler, self.devices)
            if self.options.known_failures:
                outcome = self.known.applied(trial.case, target, outcome)
            outcomes.append(outcome)
        return outcomes

    def _share_cores(self, slots: int) -> None:
        self._cores_each = max(self.options.jobs // slots, 1)
        self.compiler.threaded = self._cores_each > 1
        self.devices.threads = self._cores_each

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
