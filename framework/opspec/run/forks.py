"""Lanes as processes, so that tracing, lowering, references and verdicts use every core.

They are forks, which start at once and know the jobs and the user's ops. The run forks one
coordinator, which forks the lanes. It has no threads, so it can safely replace a lane that dies,
and it hands out steps without waiting for the interpreter that pytest is busy in.
"""

import contextlib
import gc
import os
import pickle
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, TypeAlias

from opspec.base.interrupts import make_named_error
from opspec.base.threads import use_threads
from opspec.errors import OpspecError
from opspec.result.findings import Died
from opspec.result.outcome import Outcome
from opspec.result.text import format_death
from opspec.run.pipeline import Job, Pipeline
from opspec.run.schedule import Prepare, Schedule, Step

Channel: TypeAlias = "Connection[Any, Any]"


@dataclass(frozen=True)
class _JobReport:
    """How a job ended, as data that a lane can send to the run."""

    case: int
    dtype: str
    dtypes: Sequence[str]
    ops: Sequence[str]
    outcomes: list[Outcome] | None = None
    error: OpspecError | tuple[str, str, str] | None = None  # or a name, a text and a traceback

    @classmethod
    def of(cls, case: int, job: Job) -> "_JobReport":
        if not (error := job.outcomes.exception()):
            return cls(case, job.dtype, job.dtypes, job.ops, job.outcomes.result())
        if type(error).__module__ == OpspecError.__module__ and isinstance(error, OpspecError):
            return cls(case, job.dtype, job.dtypes, job.ops, error=error)
        trace = "".join(traceback.format_exception(error)).rstrip()
        return cls(
            case, job.dtype, job.dtypes, job.ops, error=(type(error).__name__, str(error), trace)
        )

    def apply_to(self, job: Job) -> None:
        job.dtype, job.dtypes, job.ops = self.dtype, self.dtypes, self.ops
        if self.error is None:
            job.outcomes.set_result(self.outcomes or [])
        elif isinstance(self.error, OpspecError):
            job.outcomes.set_exception(self.error)
        else:
            name, text, trace = self.error
            (error := make_named_error(name, text)).add_note(trace)
            job.outcomes.set_exception(error)


class ProcessLanes:
    """Starts the lanes' coordinator, and sets each job's future from what that reports."""

    def __init__(
        self, pipeline: Pipeline, jobs: Sequence[Job], schedule: Schedule, lanes: int
    ) -> None:
        self.preparing = 0
        self._cache, self._jobs = pipeline.sessions.resources.cache, jobs
        self._pid, self._channel = _fork(
            lambda run: _Coordinator(pipeline, jobs, schedule, run).coordinate(lanes)
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    @property
    def is_working(self) -> bool:
        return self._listener.is_alive()

    def stop(self) -> None:
        if self._listener.is_alive():
            with contextlib.suppress(OSError):
                self._channel.send(None)
            self._listener.join()
        self._channel.close()

    def _listen(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                self.preparing, grew, news = self._channel.recv()
                self._cache.grew |= grew
                for ended in (each for pickled in news for each in pickle.loads(pickled)):
                    ended.apply_to(self._jobs[ended.case])
        how = format_death(_reap(self._pid))
        for job in self._jobs:
            if not job.outcomes.done():
                job.outcomes.set_exception(OpspecError(f"the run's own process {how}"))


class _Coordinator:
    """The process that forks the lanes, hands out steps, and replaces a lane that dies."""

    def __init__(
        self, pipeline: Pipeline, jobs: Sequence[Job], schedule: Schedule, run: Channel
    ) -> None:
        self._pipeline, self._jobs, self._schedule, self._run = pipeline, jobs, schedule, run
        self._lanes: dict[Channel, tuple[int, int]] = {}  # each one's number and process
        self._idle: list[Channel] = []
        self._news: list[bytes] = []
        self._grew = False

    def coordinate(self, lanes: int) -> None:
        os.setpgid(0, 0)  # Ctrl-C reaches the run alone, and is no case's crash
        gc.freeze()  # else each lane's collector would touch, and so copy, all that it inherits
        try:
            for lane in range(lanes):
                self._start(lane)
            self._hand_out()
            while self._lanes:
                ready = wait([self._run, *self._lanes])
                if self._run in ready:  # it has had enough, or is gone
                    return
                for channel in [each for each in self._lanes if each in ready]:
                    self._receive(channel)
                self._hand_out()
                self._run.send((self._schedule.preparing, self._grew, self._news))
                self._news = []
        except BrokenPipeError:
            pass
        finally:
            self._kill_lanes()

    def _start(self, lane: int) -> None:
        def follow(coordinator: Channel) -> None:
            for channel in (self._run, *self._lanes):
                channel.close()
            _run_lane(self._pipeline, self._jobs, coordinator)

        pid, channel = _fork(follow)
        self._lanes[channel] = lane, pid
        self._idle.append(channel)

    def _receive(self, channel: Channel) -> None:
        try:
            ready, grew, pickled = channel.recv()
        except (EOFError, OSError):
            self._replace_dead_lane(channel)
            return
        self._schedule.done(self._lanes[channel][0], ready)
        self._idle.append(channel)
        self._news.append(pickled)
        self._grew |= grew

    def _replace_dead_lane(self, channel: Channel) -> None:
        lane, pid = self._lanes.pop(channel)
        self._idle = [each for each in self._idle if each is not channel]
        channel.close()
        code = _reap(pid)
        if (case := self._schedule.lost(lane)) is not None:
            died = Died("the process that traced, lowered and judged this case", code)
            outcomes = [Outcome("crash", "spec", (died,))] * len(self._jobs[case].targets)
            self._news.append(pickle.dumps([_JobReport(case, "", (), (), outcomes)]))
        if self._schedule.has_more:
            self._start(lane)

    def _hand_out(self) -> None:
        for channel in list(self._idle):
            step = self._schedule.next(self._lanes[channel][0])
            if step or not self._schedule.has_more:
                self._idle.remove(channel)
                with contextlib.suppress(OSError):  # it has died, as the next wait will show
                    channel.send(step)

    def _kill_lanes(self) -> None:
        """Their children are killed by their guards, whose pipes close with the lanes."""
        for _, pid in self._lanes.values():
            os.kill(pid, signal.SIGKILL)
            _reap(pid)


def _run_lane(pipeline: Pipeline, jobs: Sequence[Job], coordinator: Channel) -> None:
    """Takes steps from the coordinator until there are none."""
    pipeline.sessions = sessions = pipeline.sessions.copy_for_fork()
    batch: Sequence[int] = ()
    with (
        use_threads(sessions.resources.threads),
        contextlib.suppress(EOFError, BrokenPipeError),
    ):
        step: Step | None
        while step := coordinator.recv():
            if isinstance(step, Prepare):
                for number in batch:  # any that are left were taken by other lanes
                    jobs[number].prepared = None
                batch = step.cases
            ready = pipeline.take(step, jobs)
            cases = step.cases if isinstance(step, Prepare) else [step.case]
            ended = [_JobReport.of(n, jobs[n]) for n in cases if jobs[n].outcomes.done()]
            coordinator.send((ready, sessions.resources.cache.grew, pickle.dumps(ended)))
    sessions.close()


def _fork(life: Callable[[Channel], None]) -> tuple[int, Channel]:
    ours, theirs = Pipe()
    _flush()
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork()  # it warns of any thread, even one that only waits
    except OSError as error:
        raise OpspecError(f"cannot start a process: {error.strerror}; try --jobs 1") from None
    if pid:
        theirs.close()
        return pid, ours
    status = 1
    try:
        ours.close()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        life(theirs)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        _flush()
        os._exit(status)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()


def _reap(pid: int) -> int:
    """Waits for it, and gives its exit code."""
    try:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except ChildProcessError:  # the program that we are part of ignores SIGCHLD
        return 0
