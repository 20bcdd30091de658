"""A child's output is capped, and its death is seen, whoever holds its pipes."""

import os
import re
import sys
import threading

import psutil
import pytest

from opspec.backends.failure import Failure
from opspec.backends.processes import Processes
from opspec.base import pipes
from opspec.base.guards import open_guarded_child
from opspec.base.pipes import Log, Pipes
from support import ROOT


def run(script, feed=b""):
    return Processes().run(["sh", "-c", script], 60, "compile", feed)


def test_a_long_log_keeps_its_two_ends():
    log = run("echo first >&2; head -c 9000000 /dev/zero >&2; echo last >&2").stderr
    assert log.startswith(b"first\n") and log.endswith(b"last\n")
    assert len(log) < 2.1 * 2**20 and b"bytes left out" in log


@pytest.mark.parametrize("size", [0, 1, 4, 5, 8])
def test_a_short_log_is_whole(size):
    log = Log(4)
    for byte in range(size):
        log.add(bytes([byte]))
    assert bytes(log) == bytes(range(size))


def test_input_output_and_log_flow_at_once():
    feed = bytes(range(256)) * 4000
    done = run("tee /dev/stderr", feed)
    assert (done.returncode, done.stdout, done.stderr) == (0, feed, feed)


def test_a_child_need_not_read_its_input():
    assert run("exit 3", bytes(1 << 20)).returncode == 3


def test_endless_output_is_a_crash(monkeypatch):
    monkeypatch.setattr(pipes, "_OUTPUT_BYTES", 1 << 20)
    with pytest.raises(Failure, match="wrote more than 1 MiB") as caught:
        run("yes")
    assert caught.value.status == "crash"


def test_a_death_is_seen_though_another_process_holds_the_pipes():
    assert run("(while echo; do sleep 0.01; done >&2) & kill -ABRT $$").returncode == -6


def test_a_guarded_child_takes_what_it_started_with_it():
    with open_guarded_child(["sh", "-c", "sleep 99 & echo $!; wait"]) as child:
        grandchild = psutil.Process(int(child.stdout.readline()))
        with pytest.raises(TimeoutError):
            Pipes(child, sys.stderr.buffer.write, seconds=0.1).communicate(b"")
    psutil.wait_procs([grandchild], 1)
    assert not grandchild.is_running() or grandchild.status() == psutil.STATUS_ZOMBIE


def test_every_child_is_started_with_a_guard():
    start = re.compile(r"subprocess\.(run|call|check_\w+|Popen)\(|os\.(system|popen|\w*spawn\w*)\(")
    sources = [*(ROOT / "framework").rglob("*.py"), *(ROOT / "lowering").rglob("*.py")]
    assert [each.name for each in sources if start.search(each.read_text())] == ["guards.py"]


def test_a_child_starts_while_another_thread_changes_the_environment():
    names, done = [f"OPSPEC_TEST_{n}" for n in range(30)], threading.Event()

    def change():
        while not done.wait(1e-5):
            os.environ.update(dict.fromkeys(names, "1"))
            for name in names:
                del os.environ[name]

    (thread := threading.Thread(target=change)).start()
    try:
        for _ in range(150):
            with open_guarded_child(["true"]) as child:
                assert child.wait() == 0
    finally:
        done.set()
        thread.join()
