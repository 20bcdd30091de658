"""Child processes that can be timed out one by one or stopped all at once, and never outlive us."""

import contextlib
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from opspec.backends.failure import Failure
from opspec.base.guards import Child, kill_group, reap_child, start_guarded
from opspec.base.notices import print_notice
from opspec.base.pipes import Log, Pipes, TooMuchOutput
from opspec.errors import OpspecError
from opspec.result.findings import TimedOut
from opspec.result.status import Stage

_SILENT_SECONDS = 30.0
_TICK = 0.1
_subject = ContextVar("subject", default="")


class Stopped(BaseException):
    """The run is over; no more work is wanted."""


@dataclass(eq=False)
class _Wait:
    child: Child
    who: str
    subject: str  # empty if there is nothing to announce
    seconds: float
    spares_the_starved: bool  # whether time spent waiting for a core does not count
    waited: float = 0.0
    is_expired: bool = False
    _clock: float = field(default_factory=time.monotonic)
    _worked: float = 0.0

    def count(self) -> None:
        passed, self._clock = (now := time.monotonic()) - self._clock, now
        if self.spares_the_starved:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(self.child.pid)
                before, self._worked = self._worked, sum(process.cpu_times()[:2])
                if process.status() == psutil.STATUS_RUNNING:
                    passed = min(passed, self._worked - before)
        self.waited += passed


class Processes:
    """The children of one runner."""

    def __init__(self) -> None:
        self._guards: dict[Child, Child] = {}
        self._lock = threading.Lock()
        self._waits: set[_Wait] = set()
        self._is_watched = False
        self.stopped = False

    def start(
        self, command: Sequence[str | Path], environment: Mapping[str, str] | None = None
    ) -> Child:
        """Starts a child whose standard streams are pipes, for `Pipes`."""
        with self._lock:
            self.check()
            try:
                child, guard = start_guarded(command, environment)
            except OSError as error:
                raise OpspecError(f"cannot start {command[0]}: {error.strerror}") from None
            self._guards[child] = guard
        return child

    def end(self, child: Child) -> None:
        self._kill(child)
        reap_child(child)

    def check(self) -> None:
        if self.stopped:
            raise Stopped

    @contextlib.contextmanager
    def deadline(
        self, child: Child, seconds: float, stage: Stage, who: str, lenient: bool = False
    ) -> Iterator[None]:
        """Kills the child if the block outlasts the limit. `lenient` allows for a busy machine."""
        wait = _Wait(child, who, _subject.get(), seconds, lenient)
        with self._lock:
            self._waits.add(wait)
            if not self._is_watched:
                self._is_watched = True
                threading.Thread(target=self._watch, daemon=True).start()
        try:
            yield
        finally:
            with self._lock:
                self._waits.remove(wait)
            self.check()
            if wait.is_expired:
                raise Failure("timeout", stage, TimedOut(who, seconds))

    def _watch(self) -> None:
        """One thread for all deadlines, since to start one takes longer than a small kernel."""
        while True:
            time.sleep(_TICK)
            with self._lock:
                waits = list(self._waits)
                self._is_watched = bool(waits)
            if not waits:
                return
            for wait in waits:
                self._attend(wait)

    def _attend(self, wait: _Wait) -> None:
        wait.count()
        waited, silent = wait.waited, min(wait.seconds / 2, _SILENT_SECONDS)
        if waited >= silent and wait.subject:
            limit = f"gives up at {wait.seconds:g} s"
            print_notice(f"{wait.subject} has waited {silent:g} s for {wait.who}, and {limit}")
            wait.subject = ""
        with self._lock:
            if waited < wait.seconds or wait not in self._waits:
                return
            wait.is_expired = True
        self._kill(wait.child)

    def run(
        self,
        command: Sequence[str | Path],
        seconds: float,
        stage: Stage,
        feed: bytes = b"",
        lenient: bool = False,
        environment: Mapping[str, str] | None = None,
        on_log: Callable[[bytes], object] | None = None,
    ) -> subprocess.CompletedProcess[bytes]:
        """Runs a command to its end. Raises Failure.

        Of a long stderr it keeps the two ends, unless `on_log` takes it.
        """
        child, log, who = self.start(command, environment), Log(), Path(command[0]).name
        try:
            with self.deadline(child, seconds, stage, who, lenient):
                output = Pipes(child, on_log or log.add).communicate(feed)
        except TooMuchOutput as error:
            raise Failure("crash", stage, f"{who} {error}") from None
        finally:
            self.end(child)
        return subprocess.CompletedProcess(command, child.returncode, output, bytes(log))

    def stop(self) -> None:
        with self._lock:
            self.stopped = True
            children = list(self._guards)
        for child in children:
            self._kill(child)
            child.wait()

    def _kill(self, child: Child) -> None:
        with self._lock:
            if guard := self._guards.pop(child, None):
                kill_group(guard)
        child.kill()  # it may have left the group


def run_tool(
    command: Sequence[str | Path], seconds: float = 60, feed: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    """Runs a program that is no part of a case. Raises OpspecError if it cannot start, or hangs."""
    try:
        return Processes().run(command, seconds, "run", feed)
    except Failure as failure:
        how = f"in {seconds:g} s" if failure.status == "timeout" else "its output"
        raise OpspecError(f"{command[0]} did not finish {how}") from None


@contextlib.contextmanager
def announce_waits_for(subject: str) -> Iterator[None]:
    """Names what this thread's children are for, so that a long wait for one is announced."""
    token = _subject.set(subject)
    try:
        yield
    finally:
        _subject.reset(token)
