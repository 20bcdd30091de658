"""Child processes that can be timed out one by one or stopped all at once, and never outlive us."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from opspec.backends.failure import Failure, Stage
from opspec.backends.notices import say
from opspec.errors import OpspecError

Child = subprocess.Popen[bytes]

# Each child joins the process group of a guard, which reads a pipe that only we could write to.
# However we end, even by SIGKILL, the pipe closes and the guard kills the group: the child and
# what it started, such as a linker. A group with a stopped worker gets SIGHUP first.
_GUARD = ["/bin/sh", "-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"]
_lifeline = list(os.pipe())
_SILENT_SECONDS = 30.0
_subject = ContextVar("subject", default="")


def _renew_lifeline() -> None:
    """A fork that kept the pipe open would keep our children alive."""
    for end in _lifeline:
        os.close(end)
    _lifeline[:] = os.pipe()


os.register_at_fork(after_in_child=_renew_lifeline)


class Stopped(BaseException):
    """The run is over; no more work is wanted."""


class Processes:
    def __init__(self) -> None:
        self._guards: dict[Child, Child] = {}
        self._lock = threading.Lock()
        self.stopped = False

    def start(self, command: Sequence[str | Path], **options: Any) -> Child:
        with self._lock, contextlib.ExitStack() as on_failure:
            self.check()
            try:
                # Outside our own group, Ctrl-C reaches us alone and is no "crash".
                silent = subprocess.DEVNULL
                guard = subprocess.Popen(
                    _GUARD, stdin=_lifeline[0], stdout=silent, stderr=silent, process_group=0
                )
                on_failure.callback(_kill_group, guard)
                child = subprocess.Popen(command, process_group=guard.pid, **options)
            except OSError as error:
                raise OpspecError(f"cannot start {command[0]}: {error.strerror}") from None
            self._guards[child] = guard
            on_failure.pop_all()
        return child

    def end(self, child: Child) -> None:
        self._kill(child)
        child.wait()
        for pipe in (child.stdin, child.stdout, child.stderr):
            if pipe:
                with contextlib.suppress(OSError):
                    pipe.close()

    def check(self) -> None:
        if self.stopped:
            raise Stopped

    @contextlib.contextmanager
    def deadline(self, child: Child, seconds: float, stage: Stage, who: str) -> Iterator[None]:
        """Kills the child if the block outlasts the limit."""
        finished, expired, subject = threading.Event(), threading.Event(), _subject.get()

        def watch() -> None:
            silent = min(seconds / 2, _SILENT_SECONDS)
            if not finished.wait(silent) and subject:
                say(f"{subject} has waited {silent:g} s for {who}, and gives up at {seconds:g} s")
            if not finished.wait(seconds - silent):
                expired.set()
                self._kill(child)

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            finished.set()
            self.check()
            if expired.is_set():
                raise Failure(
                    "timeout", stage, f"{who} did not finish in {seconds:g} s (--timeout)"
                )

    def run(
        self, command: Sequence[str | Path], seconds: float, stage: Stage, feed: bytes = b""
    ) -> subprocess.CompletedProcess[bytes]:
        pipe = subprocess.PIPE
        child = self.start(command, stdin=pipe, stdout=pipe, stderr=pipe)
        try:
            with self.deadline(child, seconds, stage, Path(command[0]).name):
                output, errors = child.communicate(feed)
        finally:
            self.end(child)
        return subprocess.CompletedProcess(command, child.returncode, output, errors)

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
                _kill_group(guard)
        child.kill()  # it may have left the group


def _kill_group(guard: Child) -> None:
    with contextlib.suppress(OSError):
        os.killpg(guard.pid, signal.SIGKILL)
    guard.wait()


def run_tool(
    command: Sequence[str | Path], seconds: float = 60, feed: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    """For a program that is no part of a case. Raises OpspecError if it cannot start, or hangs."""
    try:
        return Processes().run(command, seconds, "run", feed)
    except Failure:
        raise OpspecError(f"{command[0]} did not finish in {seconds:g} s") from None


@contextlib.contextmanager
def working_on(subject: str) -> Iterator[None]:
    """Names what this thread's children are for, so that a long wait for one is announced."""
    token = _subject.set(subject)
    try:
        yield
    finally:
        _subject.reset(token)


def death(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by {signal.Signals(-code).name if -code < 32 else -code}"
