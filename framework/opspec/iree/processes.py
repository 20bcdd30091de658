"""Child processes that can be timed out one by one, or stopped all at once."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from opspec.errors import OpspecError
from opspec.outcome import Failure, Stage

Child = subprocess.Popen[bytes]


class Stopped(BaseException):
    """The run is over; no more work is wanted."""


class Processes:
    def __init__(self) -> None:
        self._children: set[Child] = set()
        self._lock = threading.Lock()
        self.stopped = False

    def start(self, command: Sequence[str | Path], **options: Any) -> Child:
        with self._lock:
            self.check()
            try:
                # In a session of its own, so that Ctrl-C reaches us alone and is no "crash".
                child = subprocess.Popen(command, start_new_session=True, **options)
            except OSError as error:
                raise OpspecError(f"cannot start {command[0]}: {error.strerror}") from None
            self._children.add(child)
        return child

    def end(self, child: Child) -> None:
        _kill(child)
        child.wait()
        for pipe in (child.stdin, child.stdout, child.stderr):
            if pipe:
                with contextlib.suppress(OSError):
                    pipe.close()
        self._children.discard(child)

    def check(self) -> None:
        if self.stopped:
            raise Stopped

    @contextlib.contextmanager
    def deadline(self, child: Child, seconds: float, stage: Stage, who: str) -> Iterator[None]:
        """Kills the child if the block outlasts the limit."""
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            _kill(child)

        timer = threading.Timer(seconds, expire)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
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
        for child in list(self._children):
            _kill(child)
            child.wait()


def _kill(child: Child) -> None:
    if child.returncode is None:
        with contextlib.suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)  # the linker too


def death(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by {signal.Signals(-code).name if -code < 32 else -code}"
