"""Limits NumPy's BLAS threads while references are computed, and at no other time.

The limit holds for the whole process, so requests are counted across threads and runners.
"""

import contextlib
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import threadpoolctl


class _Limit:
    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._requests: list[int | None] = []
        self._most: int | None = None
        self._undo = contextlib.ExitStack()

    @contextlib.contextmanager
    def request(self, most: int | None) -> Iterator[None]:
        """Limits the threads within the block. None lifts the limit, whatever others request."""
        try:
            with self._lock:
                self._requests.append(most)
                self._apply()
            yield
        finally:
            with self._lock:
                self._requests.remove(most)
                self._apply()

    def _apply(self) -> None:
        requests = self._requests
        most = None if None in requests else min(filter(None, requests), default=None)
        if most == self._most:
            return
        self._undo.close()
        self._most = most
        if most:
            # threadpoolctl lets only the thread that set OpenBLAS's limit lift it.
            owner = self._undo.enter_context(ThreadPoolExecutor(1))
            limiter = owner.submit(_find_libraries().limit, limits=most).result()
            self._undo.callback(owner.submit, limiter.restore_original_limits)


@cache
def _find_libraries() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


limit_blas_threads = _Limit().request
