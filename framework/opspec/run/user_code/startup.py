"""What this process did to load users' code, so that a worker can do the same.

Every pytest run imports this, so it stays light.
"""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

WORKER_VARIABLE = "OPSPEC_WORKER"
# Each process keeps its own of these, and pytest changes the first with every test.
_OWN_VARIABLES = ("PYTEST_CURRENT_TEST", WORKER_VARIABLE, "OPENBLAS_NUM_THREADS", "GLIBC_TUNABLES")

# Whose code is running: a conftest.py that opspec loads, pytest before its first test, a test
# that is no spec's, or anything else.
Author = Literal["conftest", "pytest", "test", "script"]
_author = ContextVar[Author]("author", default="script")


@dataclass(frozen=True)
class ProcessContext:
    """A process's working folder, environment and `sys.path`."""

    folder: str
    environment: Mapping[str, str]
    path: tuple[str, ...]

    @classmethod
    def capture(cls) -> Self:
        shared = {k: v for k, v in os.environ.copy().items() if k not in _OWN_VARIABLES}
        try:
            folder = str(Path.cwd())
        except FileNotFoundError:
            folder = ""
        return cls(folder, shared, tuple(sys.path))

    def enter(self) -> None:
        with contextlib.suppress(FileNotFoundError):  # a test's folder may be gone by now
            os.chdir(self.folder)
        for name in os.environ.keys() - {*self.environment, *_OWN_VARIABLES}:
            del os.environ[name]
        os.environ.update(self.environment)
        sys.path[:] = self.path


@dataclass(frozen=True)
class PytestStart:
    """How pytest was started, so that a worker can start it in the same way."""

    context: ProcessContext
    arguments: tuple[str, ...]
    plugins: tuple[str, ...]
    xdist_input: Mapping[str, Any] | None  # in an xdist worker, its `workerinput`


PYTEST_STARTS: list[PytestStart] = []  # one run may be inside another
CONFTEST_LOADS: list[tuple[Path, ProcessContext]] = []  # those that opspec ran itself


def current_author() -> Author:
    return _author.get()


@contextlib.contextmanager
def attribute_code_to(author: Author) -> Iterator[None]:
    token = _author.set(author)
    try:
        yield
    finally:
        _author.reset(token)


@dataclass
class Supervision:
    """Stands for a command or a run of specs, during which users' functions run in workers."""

    seconds: float = 300.0  # for one call of a user's function


_supervisions: list[Supervision] = []
_is_callers = ContextVar("is_callers", default=False)


def current_supervision() -> Supervision | None:
    """The supervision in force. None where a script or a test asked for the work."""
    is_exempt = _is_callers.get() or current_author() == "conftest" or is_worker()
    return _supervisions[-1] if _supervisions and not is_exempt else None


@contextlib.contextmanager
def run_user_code_in_workers() -> Iterator[None]:
    """Within the block, users' functions run in workers, whichever thread calls them."""
    _supervisions.append(Supervision())
    try:
        with run_user_code_in_caller(False):
            yield
    finally:
        _supervisions.pop()


@contextlib.contextmanager
def run_user_code_in_caller(is_callers: bool = True) -> Iterator[None]:
    """Within the block, users' ops run in this process, where a debugger can reach them."""
    before = _is_callers.get()
    _is_callers.set(is_callers)
    try:
        yield
    finally:
        _is_callers.set(before)


_worker: list[int] = []


def become_worker() -> None:
    os.environ[WORKER_VARIABLE] = "1"
    _worker.append(os.getpid())


def is_worker() -> bool:
    return bool(_worker)
