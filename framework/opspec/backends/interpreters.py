"""Starts the Python of a worker. One may be started early, to load while the run itself does."""

import contextlib
import io
import itertools
import os
import pickle
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from opspec.backends.processes import Processes
from opspec.base.pipes import Log, Pipes
from opspec.errors import OpspecError

# They take most of a worker's start, and every worker needs them.
_COMMON_MODULES = ("numpy", "ml_dtypes")
# pytest and threadpoolctl set these for themselves.
_INCIDENTAL = ("PYTEST_", "KMP_DUPLICATE_LIB_OK")
_LOG_BYTES = 1 << 14
_GRACE_SECONDS = 0.1


class Interpreter:
    """A process of `serving.py` that has not yet been told what to serve."""

    def __init__(self, processes: Processes, environment: Mapping[str, str]) -> None:
        self.processes = processes
        self.surroundings = _surroundings(environment)
        # By path and with -P: it needs nothing from the working folder.
        self.child = processes.start(
            [sys.executable, "-P", Path(__file__).with_name("serving.py")],
            {"OPENBLAS_NUM_THREADS": "1", **os.environ, **environment},
        )
        self.log = Log(_LOG_BYTES)
        self.pipes = Pipes(self.child, self.log.add, _GRACE_SECONDS)
        self._answers = io.BufferedReader(self.pipes)

    def tell(self, order: str | list[str]) -> None:
        """A module to import; or at last a script, and its handler's arguments."""
        with contextlib.suppress(OSError):  # it has died, as the first request will show
            pickle.dump(order, self.pipes)

    def ask(self, request: object) -> Any:
        """Raises OSError, EOFError or UnpicklingError if it has died."""
        pickle.dump(request, self.pipes, protocol=5)
        return pickle.load(self._answers)

    def end(self) -> None:
        self.processes.end(self.child)


def tune_malloc() -> dict[str, str]:
    """Blocks from glibc's per-thread cache would escape `poison.py`."""
    tunables = [os.environ.get("GLIBC_TUNABLES"), "glibc.malloc.tcache_count=0"]
    return {"GLIBC_TUNABLES": ":".join(filter(None, tunables))}


_spares: list[Interpreter] = []


def interpreter(processes: Processes, environment: Mapping[str, str]) -> Interpreter:
    """With these changes to our environment. It is the spare, if a new one would be no other."""
    try:
        spare = _spares.pop()
    except IndexError:
        return Interpreter(processes, environment)
    if spare.surroundings != _surroundings(environment) or spare.child.poll() is not None:
        spare.end()
        return Interpreter(processes, environment)
    processes.adopt(spare.child, spare.processes)
    spare.processes = processes
    return spare


@contextlib.contextmanager
def spare_interpreter() -> Iterator[None]:
    with contextlib.suppress(OpspecError, OSError):  # a run that needs one will say why not
        _spares.append(Interpreter(Processes(), {}))
    preload(*_COMMON_MODULES)
    try:
        yield
    finally:
        _dismiss()


def preload(*modules: str) -> None:
    """Has the spare import them."""
    for spare, module in itertools.product(_spares, modules):
        spare.tell(module)


def _dismiss() -> None:
    with contextlib.suppress(IndexError):
        _spares.pop().end()


os.register_at_fork(before=_dismiss)  # or several processes would take the same one


def _surroundings(environment: Mapping[str, str]) -> object:
    """What a process inherits, and a conftest.py may have changed."""
    variables = {**os.environ, **environment}.items()
    own = {name: value for name, value in variables if not name.startswith(_INCIDENTAL)}
    return own, os.stat(os.curdir).st_ino  # noqa: PTH116
