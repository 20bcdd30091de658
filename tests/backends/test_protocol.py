"""A back end that opspec has never heard of."""

import pytest

from opspec.errors import OpspecError
from support import RIGHT, target_named

CONFTEST = """
import pathlib
from opspec.backends import registry
from opspec.backends.failure import Unsupported
from opspec.backends.protocol import Backend, Device, Executable, CallResult, Session, Target
from opspec.backends.workers import WorkerKind, WorkerPool

class Doubler(Backend):
    title = "Doubler"
    version = ""

    @classmethod
    def open(cls, release):
        backend = cls()
        backend.version = release or "1.0"
        return backend

    def target(self, request):
        return Target(request.name, request.kind, "", (), Device("numpy", "NumPy"), self)

    def session(self, resources):
        return Doubling(WorkerPool(WorkerKind(pathlib.Path("handler.py").absolute()), resources))

class Doubling(Session, Executable):
    def __init__(self, workers):
        self.workers = workers

    def compile(self, task):
        if task.case.variables["n"] == 4:
            raise Unsupported("four is too many")
        return self

    def call(self, inputs, fresh=False):
        with self.workers.acquire("twice", lambda: 2, fresh) as worker:
            return CallResult([worker.ask("call", inputs["x"])], inputs)

registry.register("doubler", Doubler)
"""
HANDLER = """
import os

class Handler:
    def __init__(self, threads):
        pass

    def load(self, factor):
        return factor

    def call(self, factor, x):
        return os.abort() if x.size == 2 else x * factor + (x.size == 3)
"""


def test_it_passes_fails_crashes_and_declines_beside_iree(quick):
    quick.write("conftest.py", CONFTEST)
    quick.write("handler.py", HANDLER)
    quick.write("s.yaml", "sweep:\n  n: [1, 2, 3, 4, 5]\n" + RIGHT.replace("[3]", "[n]"))
    output = quick.opspec("run", "s.yaml", "--target=vmvx,doubler@2.5").output
    assert "2 failed, 7 passed, 1 skipped" in output
    assert "2 passed, 1 crash, 1 wrong result, 1 unsupported  (NumPy)" in output
    assert "on doubler@2.5 (NumPy), Doubler 2.5" in output


def test_irees_release_is_chosen_by_its_option():
    with pytest.raises(OpspecError, match="--iree chooses IREE's release"):
        target_named("cpu@3.10")
