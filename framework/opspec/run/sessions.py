"""The back ends at work in this process, and the children and the cache that they share."""

import contextlib
import tempfile
import threading
from pathlib import Path

from opspec.backends.processes import Processes
from opspec.backends.protocol import Backend, Resources, Session, Target
from opspec.base.cache import Cache, cache_folder, size_cap
from opspec.run.options import Options


class Sessions:
    def __init__(self, options: Options) -> None:
        self._cap = size_cap()
        self._exits = contextlib.ExitStack()
        self._is_kept = options.cache
        scratch = (
            None if options.cache else self._exits.enter_context(tempfile.TemporaryDirectory())
        )
        cache = Cache(Path(scratch or cache_folder()))
        self.resources = Resources(cache, Processes(), options.timeout, options.jobs)
        self._open: dict[Backend, Session] = {}
        self._lock = threading.Lock()

    def of(self, target: Target) -> Session:
        with self._lock:
            if target.backend not in self._open:
                self._open[target.backend] = target.backend.session(self.resources)
            return self._open[target.backend]

    def close(self) -> None:
        """Every process that they started is then gone."""
        self.resources.processes.stop()
        for session in list(self._open.values()):
            session.close()
        if self.resources.cache.grew and self._is_kept:
            self.resources.cache.prune(self._cap)
        self._exits.close()
