"""The back ends at work in this process, and the children and the cache that they share."""

import contextlib
import tempfile
import threading
from pathlib import Path

from opspec.backends.processes import Processes
from opspec.backends.protocol import Backend, Resources, Session, Target
from opspec.base.cache import Cache, find_cache_folder, read_size_cap
from opspec.run.options import Options


class Sessions:
    """One session for each back end, opened when a target first needs it."""

    def __init__(self, options: Options, lent: Path | None = None) -> None:
        """`lent` is the cache's folder, if another process looks after it."""
        self._options = options
        self._cap = read_size_cap()
        self._exits = contextlib.ExitStack()
        self._prunes = options.cache and not lent
        folder = lent or find_cache_folder()
        if not lent and not options.cache:
            folder = Path(self._exits.enter_context(tempfile.TemporaryDirectory()))
        self.resources = Resources(Cache(folder), Processes(), options.timeout, options.jobs)
        self._open: dict[Backend, Session] = {}
        self._lock = threading.Lock()

    def copy_for_fork(self) -> "Sessions":
        """New sessions for a forked process, with the same cache and children of their own."""
        sessions = Sessions(self._options, self.resources.cache.folder)
        sessions.resources.threads = self.resources.threads
        return sessions

    def of(self, target: Target) -> Session:
        with self._lock:
            if target.backend not in self._open:
                self._open[target.backend] = target.backend.session(self.resources)
            return self._open[target.backend]

    def close(self) -> None:
        """Kills every process that the sessions started, and prunes the cache."""
        self.resources.processes.stop()
        for session in list(self._open.values()):
            session.close()
        if self.resources.cache.grew and self._prunes:
            self.resources.cache.prune(self._cap)
        self._exits.close()
