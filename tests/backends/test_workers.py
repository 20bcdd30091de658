"""The processes that kernels run in."""

import pytest

from opspec.backends.failure import Failure
from opspec.backends.processes import Processes
from opspec.backends.protocol import Resources
from opspec.backends.workers import WorkerKind, WorkerPool
from opspec.base.cache import Cache

BROKEN = """
class Handler:
    def __init__(self, threads):
        raise RuntimeError("no such device")
"""


def test_a_handler_that_cannot_start_says_why_at_the_first_request(tmp_path):
    (script := tmp_path / "handler.py").write_text(BROKEN)
    workers = WorkerPool(WorkerKind(script), Resources(Cache(tmp_path), Processes(), 60))
    workers.start_one()
    with pytest.raises(Failure, match="no such device"), workers.acquire("key", str):
        pass
