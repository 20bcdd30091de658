"""The threads that a reference is computed on: our own, and those of NumPy's BLAS."""

import contextlib
import contextvars
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import threadpoolctl

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_share = contextvars.ContextVar[int | None]("threads", default=None)


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def use_threads(count: int) -> Iterator[None]:
    """Gives the work within the block this share of the cores, where it would take them all."""
    token = _share.set(count)
    try:
        with limit_blas_threads(count) if count < count_cores() else contextlib.nullcontext():
            yield
    finally:
        _share.reset(token)


def map_on_threads(
    function: Callable[[_Item], _Result], items: Sequence[_Item], most: int | None = None
) -> list[_Result]:
    """Calls a function on each item, with up to `most` at a time, and gives the results in order.

    Each call has a copy of the caller's context variables, and one thread for all that it does.
    """
    if len(items) < 2:
        return list(map(function, items))
    context = contextvars.copy_context()
    context.run(_share.set, 1)

    def call(item: _Item) -> _Result:
        return context.copy().run(function, item)

    count = min(_share.get() or count_cores(), len(items), most or len(items))
    if count == 1:
        return list(map(call, items))
    with limit_blas_threads(1), ThreadPoolExecutor(count) as pool:
        return list(pool.map(call, items))  # an exception cancels the calls that have not begun


class _Limit:
    """BLAS has one limit for the whole process, so requests are counted across threads."""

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
