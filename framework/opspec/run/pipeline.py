"""The steps that take a job to its outcomes. They are the same in a thread and in a process."""

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cache

from opspec.backends.processes import Stopped
from opspec.backends.protocol import Target
from opspec.base.interrupts import as_exception, is_ctrl_c
from opspec.base.threads import use_threads
from opspec.errors import OpspecError
from opspec.program.case import Case
from opspec.result.outcome import Outcome
from opspec.run.known.matching import KnownFailures
from opspec.run.options import Options
from opspec.run.prepared import PreparedCase
from opspec.run.schedule import Prepare, Step
from opspec.run.sessions import Sessions


@dataclass(eq=False, slots=True)
class Job:
    """A request to run one case on some targets, with a future for the outcomes.

    The targets go together so that the reference is computed once.
    """

    case: Case
    targets: Sequence[Target]
    outcomes: Future[list[Outcome]] = field(default_factory=Future)
    dtype: str = ""  # of the first output, once the case is traced
    dtypes: Sequence[str] = ()
    ops: Sequence[str] = ()
    prepared: PreparedCase | None = None  # from when this process has prepared it until it has run
    is_cancelled: bool = False  # then a thread that has not begun it never will


class Pipeline:
    """Builds, compiles, runs and judges jobs in one process. Threads may share it."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.sessions = Sessions(options)
        self._known = cache(KnownFailures)

    def known(self, target: Target) -> KnownFailures:
        return self._known(target.backend.version)

    def take(self, step: Step, jobs: Sequence[Job]) -> dict[int, int]:
        """Does a step of a schedule. Gives the memory that each case needs which is now ready."""
        if isinstance(step, Prepare):
            self.prepare([jobs[n] for n in step.cases if not jobs[n].is_cancelled])
            return {n: prepared.memory for n in step.cases if (prepared := jobs[n].prepared)}
        if (job := jobs[step.case]).is_cancelled:
            return {}
        if not job.prepared:  # another process prepared it, and left its module in the cache
            self.prepare([job], together=True)
        self.complete(job)
        return {}

    def prepare(self, jobs: Sequence[Job], together: bool = False) -> None:
        """Builds the programs and compiles them together. A job that raises gets the error."""
        targets = dict.fromkeys(target for job in jobs for target in job.targets)
        for target in targets:
            with contextlib.suppress(Exception):  # it will raise again, for each case
                self.sessions.of(target).expect(target)
        for job in jobs:
            with _fail_jobs_on_error(job):
                job.prepared = prepared = PreparedCase(job.case, job.targets, self.options)
                job.dtype, job.dtypes, job.ops = prepared.dtype, prepared.dtypes, prepared.ops
        for target in targets if together or len(jobs) > 1 else ():
            self._compile_together(target, jobs)

    def complete(self, job: Job) -> None:
        """Runs and judges a job that has been prepared and has not run."""
        prepared, job.prepared = job.prepared, None
        if prepared:
            with _fail_jobs_on_error(job):
                job.outcomes.set_result(self.finish(prepared))

    def finish(self, prepared: PreparedCase) -> list[Outcome]:
        with use_threads(self.sessions.resources.threads):
            outcomes = prepared.outcomes(self.sessions)
        if not prepared.options.known_failures:
            return outcomes
        pairs = zip(prepared.targets, outcomes, strict=True)
        return [self.known(target).apply(prepared.case, target, each) for target, each in pairs]

    def _compile_together(self, target: Target, jobs: Sequence[Job]) -> None:
        tasks = {}
        for job in jobs:
            with _fail_jobs_on_error(job):
                prepared = job.prepared if target in job.targets else None
                if prepared and prepared.settled is None and not self._is_listed(job, target):
                    tasks[prepared] = prepared.task(target)
        if not tasks:
            return
        with _fail_jobs_on_error(*(job for job in jobs if job.prepared)):
            executables = self.sessions.of(target).compile_together(list(tasks.values()))
            for prepared, executable in zip(tasks, executables, strict=True):
                if executable:
                    prepared.executables[target.name] = executable

    def _is_listed(self, job: Job, target: Target) -> bool:
        """Whether a known failure covers the case, which would then only spoil a batch."""
        try:
            return self.options.known_failures and bool(self.known(target).find(job.case, target))
        except OpspecError:  # it will be raised again, as the case's outcome
            return True


@contextlib.contextmanager
def _fail_jobs_on_error(*jobs: Job) -> Iterator[None]:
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
            job.prepared = None
            job.outcomes.set_exception(as_exception(error))
