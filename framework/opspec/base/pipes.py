"""Talks to a child process, keeps only so much of what it prints, and sees at once if it dies."""

import io
import math
import os
import pickle
import select
import subprocess
import time
from collections.abc import Callable
from typing import Any

from opspec.base.guards import Child

_CHUNK = 1 << 20
_TICK_MS = 50
# A tool's result may be larger than its input, but not without end.
_OUTPUT_BYTES, _OUTPUT_GROWTH = 1 << 30, 4


class TooMuchOutput(Exception):
    def __init__(self, limit: int) -> None:
        super().__init__(f"wrote more than {limit >> 20:,} MiB")


class Log:
    """The start of a stream, which has the first error, and its end, which has the last words."""

    def __init__(self, kept: int = 1 << 20) -> None:
        self._kept = kept
        self.clear()

    def clear(self) -> None:
        self._start, self._end = bytearray(), bytearray()
        self._size = 0

    def add(self, data: bytes) -> None:
        room = self._kept - len(self._start)
        self._start += data[:room]
        self._end += data[room:]
        del self._end[: -self._kept]
        self._size += len(data)

    def __bytes__(self) -> bytes:
        lost = self._size - len(self._start) - len(self._end)
        gap = f"\n[{lost:,} bytes left out]\n".encode() if lost else b""
        return bytes(self._start + gap + self._end)


class Pipes(io.RawIOBase):
    """Writes to the child's stdin and reads its stdout. Meanwhile its stderr goes to `log`.

    A process that the child has started may hold the pipes open. So they count as closed `grace`
    seconds after the child's death. Past `seconds` from now, any wait raises TimeoutError.
    """

    def __init__(
        self,
        child: Child,
        log: Callable[[bytes], object],
        grace: float = 1.0,
        seconds: float = math.inf,
    ) -> None:
        assert child.stdin and child.stdout and child.stderr
        self._child, self._log, self._grace = child, log, grace
        self._in, self._out = child.stdin.fileno(), child.stdout.fileno()
        self._errors: int | None = child.stderr.fileno()
        self._deadline = time.monotonic() + seconds
        self._closes_at = math.inf
        os.set_blocking(self._in, False)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return os.readv(self._out, [buffer]) if self._wait({self._out: select.POLLIN}) else 0

    def write(self, data: Any) -> int:
        """Writes all of the data. Raises BrokenPipeError if the child is dead."""
        left = whole = pickle.PickleBuffer(data).raw()
        while left:
            if not self._wait({self._in: select.POLLOUT}):
                raise BrokenPipeError
            left = left[os.write(self._in, left) :]
        return len(whole)

    def communicate(self, feed: bytes) -> bytes:
        """Gives the child its whole input, and takes its whole output. Raises TooMuchOutput."""
        assert self._child.stdin
        left, output = memoryview(feed), io.BytesIO()
        limit = _OUTPUT_BYTES + _OUTPUT_GROWTH * len(feed)
        wanted = {self._in: select.POLLOUT, self._out: select.POLLIN}
        while wanted and (ready := self._wait(wanted)):
            if self._in in ready:
                try:
                    left = left[os.write(self._in, left) :]
                except BrokenPipeError:  # it wants no more
                    left = left[:0]
                if not left:
                    del wanted[self._in]
                    self._child.stdin.close()
            if self._out in ready and not output.write(os.read(self._out, _CHUNK)):
                del wanted[self._out]
            if output.tell() > limit:
                raise TooMuchOutput(limit)
        self.wait_for_exit()
        return output.getvalue()

    def wait_for_exit(self) -> int:
        """The child's return code, once the rest of its log has been read."""
        self._wait({})
        left = self._deadline - time.monotonic()
        try:
            return self._child.wait(None if left == math.inf else left)
        except subprocess.TimeoutExpired:
            raise TimeoutError from None

    def _wait(self, wanted: dict[int, int]) -> set[int]:
        """Waits for one of these pipes, and gives the ready ones: none if they count as closed."""
        while wanted or self._errors is not None:
            if time.monotonic() > self._deadline:
                raise TimeoutError
            is_closed = time.monotonic() > self._closes_at
            poll = select.poll()
            for pipe, event in wanted.items():
                poll.register(pipe, event)
            if self._errors is not None:
                poll.register(self._errors, select.POLLIN)
            ready = {pipe for pipe, _ in poll.poll(_TICK_MS)}
            if self._errors is not None and self._errors in ready:
                ready.remove(self._errors)
                if data := os.read(self._errors, _CHUNK):
                    self._log(data)
                else:
                    self._errors = None
            if ready or is_closed:
                return ready
            if self._closes_at == math.inf and self._child.poll() is not None:
                self._closes_at = time.monotonic() + self._grace
        return set()
