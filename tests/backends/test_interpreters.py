"""The worker's interpreter that `opspec run` starts early."""

import os

import psutil
import pytest

from opspec.backends import interpreters
from opspec.backends.failure import Failure
from opspec.backends.processes import Processes
from opspec.backends.protocol import Resources
from opspec.backends.workers import Service, Workers
from opspec.base.cache import Cache

SCRIPT = """
import os, sys

class Handler:
    def __init__(self, threads):
        assert not os.environ.get("BROKEN"), "no such device"

    def load(self, payload):
        pass

    def facts(self, _):
        return os.getpid(), os.environ.get("COLOUR"), os.getcwd(), "ml_dtypes" in sys.modules
"""


@pytest.fixture
def facts(tmp_path):
    (script := tmp_path / "handler.py").write_text(SCRIPT)
    resources = Resources(Cache(tmp_path), Processes(), 60)

    def ask(**environment):
        workers = Workers(Service(script, environment=environment), resources)
        workers.start_one()
        with workers.holding("key", str) as worker:
            return worker.ask("facts")

    ask.stop = resources.processes.stop
    yield ask
    ask.stop()


@pytest.fixture
def spare():
    with interpreters.spare_interpreter():
        yield interpreters._spares[0].child


def test_the_first_worker_is_the_spare_and_ends_with_its_run(spare, facts):
    interpreters.preload("no_such_module")
    first, second = facts(), facts()
    assert (first[0], first[3]) == (spare.pid, True)
    assert second[0] != spare.pid and not second[3]
    facts.stop()
    assert not psutil.pid_exists(spare.pid)


@pytest.mark.parametrize("change", ["variable", "service", "folder", "death"])
def test_a_spare_that_is_unlike_a_new_process_is_not_used(
    spare, facts, change, monkeypatch, tmp_path
):
    if change == "variable":
        monkeypatch.setenv("COLOUR", "red")
    elif change == "folder":
        monkeypatch.chdir(tmp_path)
    elif change == "death":
        spare.kill()
        spare.wait()
    pid, colour, folder, _ = facts(**{"COLOUR": "red"} if change == "service" else {})
    assert pid != spare.pid and not psutil.pid_exists(spare.pid)
    assert colour == ("red" if change in ("variable", "service") else None)
    assert folder == str(tmp_path.cwd())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_fork_inherits_no_spare(spare):
    if not (pid := os.fork()):
        os._exit(len(interpreters._spares))
    assert os.waitpid(pid, 0)[1] == 0 and not psutil.pid_exists(spare.pid)


def test_a_handler_that_cannot_start_says_why_at_the_first_request(facts):
    with pytest.raises(Failure, match="no such device"):
        facts(BROKEN="1")
