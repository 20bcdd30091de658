"""The limit on BLAS threads. It holds for a whole process, so each test has its own."""

import os
import shutil
import subprocess
import sys
import threading

import markupsafe._speedups
import numpy as np
import pytest

from opspec.base.threads import count_cores, map_on_threads, use_threads

SHARES = """
import threadpoolctl
import opspec
from opspec.base.threads import limit_blas_threads
from opspec.run.options import Options
from opspec.run.pipeline import Job
from opspec.run.runner import Runner
from support import spec_of, target_named

def now():
    pools = threadpoolctl.threadpool_info()
    return {each["num_threads"] for each in pools if each["user_api"] == "blas"}

def during_a_run():
    (case,) = spec_of("{inputs: {x: 'i32[2]'}, graph: {y: own(x)}}").cases()
    job = Job(case, [target_named("vmvx")])
    with Runner(Options(jobs=1)) as runner:
        runner.start([job])
        job.outcomes.result(timeout=60)
    return seen[-1]

seen, before = [], now()
assert before == {2}
opspec.define_op("own", lambda ops, x: ops.abs(x), lambda x: seen.append(now()) or abs(x))
assert during_a_run() == {1}
with limit_blas_threads(None):
    assert during_a_run() == before
assert now() == before
"""

WHILE_LIBRARIES_LOAD = """
import _ctypes, ctypes, faulthandler, sys, threading
import numpy
from opspec.base import threads as blas

def load_and_unload():
    while True:
        _ctypes.dlclose(ctypes.CDLL(sys.argv[1])._handle)

faulthandler.dump_traceback_later(60, exit=True)
sys.setswitchinterval(1e-5)
threading.Thread(target=load_and_unload, daemon=True).start()
for _ in range(30):
    blas._find_libraries.cache_clear()
    with blas.limit_blas_threads(1):
        pass
"""


def assert_succeeds(*code_and_arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", *code_and_arguments]
    done = subprocess.run(command, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.skipif(count_cores() < 2, reason="one core leaves nothing to limit")
def test_a_reference_has_its_share_of_threads_unless_someone_needs_them_back(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")  # conftest.py's 1 would hide the limit
    assert_succeeds(SHARES)


def test_the_search_for_blas_does_not_deadlock_with_a_thread_that_loads_a_library(tmp_path):
    """As when one case is judged while the next imports MLIR."""
    assert_succeeds(WHILE_LIBRARIES_LOAD, shutil.copy(markupsafe._speedups.__file__, tmp_path))


def test_calls_on_threads_have_the_callers_context_and_start_no_more_threads():
    together = threading.Barrier(3, timeout=60)

    def call(number):
        together.wait()
        inner = map_on_threads(lambda _: threading.get_ident(), range(4))
        return number, np.geterr()["divide"], set(inner) == {threading.get_ident()}

    with use_threads(3), np.errstate(divide="raise"):
        assert map_on_threads(call, range(6)) == [(n, "raise", True) for n in range(6)]
