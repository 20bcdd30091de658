"""Cases in processes of their own, on the stand-in back end."""

import os
import signal
import time

import psutil
import pytest

from faulty import cpu_with
from opspec.errors import OpspecError
from opspec.run.options import Options
from opspec.run.pipeline import Job
from opspec.run.runner import Runner
from support import spec_of

SPEC = "sweep:\n  n: [1, 2, 3, 4, 5, 6]\ninputs:\n  x: i32[n]\ngraph:\n  y: x + x\n"
IN_PROCESSES = Options(jobs=2, batch=4, data="given")


def jobs_with(misdeed, size=3):
    target = cpu_with(lambda program, _: program.inputs["x"].size == size and misdeed())
    return [Job(case, [target]) for case in spec_of(SPEC).cases()]


def ends(jobs, options=IN_PROCESSES):
    with Runner(options) as runner:
        runner.start(jobs)
        return [job.outcomes.exception(60) or job.outcomes.result()[0] for job in jobs]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def assert_only_the_third_crashed(outcomes):
    assert [each.status for each in outcomes] == ["passed"] * 2 + ["crash"] + ["passed"] * 3
    assert outcomes[2].message.endswith("judged this case was killed by SIGKILL")


def test_a_process_that_dies_in_a_case_costs_that_case():
    assert_only_the_third_crashed(ends(jobs_with(die)))


def test_a_process_that_dies_in_a_batch_costs_the_case_that_killed_it(monkeypatch):
    kind = type(spec_of(SPEC).cases()[0])
    trace = kind.program
    monkeypatch.setattr(
        kind, "program", lambda case: die() if case.variables["n"] == 3 else trace(case)
    )
    assert_only_the_third_crashed(ends(jobs_with(bool)))


@pytest.mark.parametrize("error", [ZeroDivisionError, SystemExit, KeyboardInterrupt])
def test_an_error_comes_back_with_its_name_and_its_traceback(error):
    def misdeed():
        raise error("mine")

    jobs = jobs_with(misdeed)
    first, _, third, *_ = ends(jobs)
    assert (first.status, jobs[0].dtype) == ("passed", "i32")
    assert repr(third) == f"{error.__name__}('mine')" and "in misdeed" in third.__notes__[0]


def test_only_more_than_a_batch_gets_processes():
    ours = os.getpid()
    for batch, status in ((6, "passed"), (5, "wrong_result")):
        outcomes = ends(jobs_with(lambda: os.getpid() != ours), Options(jobs=2, batch=batch))
        assert outcomes[2].status == status


def test_no_case_is_waited_for_once_the_keeper_is_gone():
    outcomes = ends(jobs_with(lambda: os.kill(os.getppid(), signal.SIGKILL)))
    assert isinstance(outcomes[2], OpspecError) and "killed by SIGKILL" in str(outcomes[2])


def test_leaving_ends_the_processes_at_once():
    before = set(psutil.Process().children(recursive=True))
    jobs = jobs_with(lambda: time.sleep(999))
    with Runner(IN_PROCESSES) as runner:
        runner.start(jobs)
        jobs[-1].outcomes.result(60)
        started = set(psutil.Process().children(recursive=True)) - before
    assert started and not [each for each in started if each.is_running()]
