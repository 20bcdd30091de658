"""A run ends whatever a compiler or a user's code does, and leaves the process as it was."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import opspec
from faulty import toolchain
from opspec.backends.iree.toolchain import find_toolchain
from opspec.backends.processes import Processes, _Wait
from opspec.extension.ops.define import _origins
from opspec.reference.registry import REFERENCES
from opspec.run.options import Options
from opspec.run.pipeline import Job
from opspec.run.prepared import PreparedCase
from opspec.run.runner import Runner
from opspec_lowering.ops import OPS
from support import spec_of, target_named

# IREE 3.10 never finishes the last of these for vulkan:rdna3.
COMPILER_HANG = """
inputs:
  x: f32[16, 64, 74]
sweep:
  perm: [[0, 2, 1], [2, 0, 1], [1, 0, 2]]
graph:
  s: reduce_sum(x * x, axes=1, keepdims=true)
  y: transpose(x / s, perm)
"""
OWN = "inputs:\n  x: i32[2]\ngraph:\n  y: own(x)\n"


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_a_compiler_that_hangs_gets_the_whole_timeout_once_and_is_named(
    tmp_path, capsys, monkeypatch
):
    def attend(self, wait, attend=Processes._attend):
        """On a busy machine anything may take 2 s, so only the hang is held to its deadline."""
        with contextlib.suppress(psutil.Error):
            if psutil.Process(wait.child.pid).name() == "sleep":
                attend(self, wait)

    monkeypatch.setattr(Processes, "_attend", attend)
    monkeypatch.setattr("opspec.base.notices._pinned", [])  # by this run, if it has specs too
    compiler = toolchain(tmp_path / "iree") / "iree-compile"
    hang = f"grep -q 'tensor<64x16x74' && echo >> {tmp_path}/hangs && exec sleep 99"
    real = find_toolchain().compiler
    script(compiler, f'[ "$1" = - ] || exec {real} "$@"\n{hang}\nprintf "a module\\0"')
    chain = find_toolchain(str(compiler.parent))
    targets = [target_named("vulkan:rdna3", (), chain)]
    with Runner(Options(jobs=1, timeout=2, cache=False)) as runner:
        cases = spec_of(COMPILER_HANG, "compiler_hang.yaml").cases()
        outcomes = [outcome for (outcome,) in runner.run_all(cases, targets)]
        assert runner.run(cases[2], targets[0]).status == "timeout"
    assert [outcome.status == "timeout" for outcome in outcomes] == [False, False, True]
    assert len((tmp_path / "hangs").read_text()) == 2  # in the batch, briefly, and alone
    said = capsys.readouterr().err
    assert "did not finish 3 cases for vulkan:rdna3 in 0.5 s, so it gets each alone" in said
    assert "compiler_hang[perm1x0x2-vulkan:rdna3] has waited 1 s for iree-compile" in said


@pytest.mark.parametrize(("lenient", "waited"), [(False, 100), (True, 1)])
def test_a_batch_is_not_charged_for_the_time_that_it_waits_for_a_core(monkeypatch, lenient, waited):
    monkeypatch.setattr(psutil.Process, "status", lambda _: psutil.STATUS_RUNNING)
    monkeypatch.setattr(psutil.Process, "cpu_times", lambda _: (0.75, 0.25))
    wait = _Wait(psutil.Process(), "it", "", 9, lenient, _clock=time.monotonic() - 100)
    wait.count()
    assert waited <= wait.waited < waited * 2


def alive(processes):
    living = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living


def assert_no_survivor(arguments, ending, is_ready, **options):
    with psutil.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, **options) as run:
        while not is_ready():
            assert run.poll() is None
            time.sleep(0.05)
        children = run.children(recursive=True)
        run.send_signal(ending)
    limit = time.monotonic() + 30
    while alive(children) and time.monotonic() < limit:
        time.sleep(0.05)
    survivors = alive(children)
    for process in survivors:
        process.kill()
    assert len(children) > 1 and not survivors


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_compiler_and_its_linker_end_with_opspec(project, ending):
    project.write("s.yaml", OWN.replace("own", "abs"))
    compiler = toolchain(project.path / "iree") / "iree-compile"
    script(compiler, '[ "$1" = - ] || exit 0\ntrap "" HUP TERM\nsleep 99 &\ntouch ready\nwait')
    assert_no_survivor(
        ["-m", "opspec", "run", "s.yaml", "--iree=iree"],
        ending,
        (project.path / "ready").exists,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # even under nohup
    )


def test_pip_ends_with_opspec(project):
    project.write("pip.py", "import time\nopen('ready', 'w')\ntime.sleep(99)")
    code = "from opspec.backends.iree.toolchain import find_toolchain; find_toolchain('3.9')"
    environment = os.environ | {"OPSPEC_CACHE_DIR": str(project.path / "cache")}
    environment.pop("PYTHONSAFEPATH", None)  # `-m pip` must find the stand-in
    ready = project.path / "ready"
    assert_no_survivor(["-c", code], signal.SIGKILL, ready.exists, env=environment)


def test_a_paused_worker_ends_with_opspec_though_a_fork_lives_on(project):
    code = """
import os, pathlib, time, psutil
from opspec.backends.processes import Processes
from opspec.backends.protocol import Resources
from opspec.backends.workers import WorkerKind, Worker
Worker(WorkerKind(pathlib.Path("unread.py")), Resources(None, Processes(), 1)).pause(True)
ours = psutil.Process().children()
if not os.fork():
    psutil.wait_procs(ours, timeout=60)
    os._exit(0)
pathlib.Path("ready").touch()
time.sleep(99)
"""
    assert_no_survivor(["-c", code], signal.SIGKILL, (project.path / "ready").exists)


@pytest.fixture
def define_own():
    def define(reference=abs, lowering=lambda ops, x: ops.abs(x)):
        opspec.define_op("own", lowering, reference)

    yield define
    for registry in (OPS, REFERENCES, _origins):
        registry.pop("own", None)


def finished(text):
    """The futures of a run in the background."""
    jobs = [Job(case, [target_named("vmvx")]) for case in spec_of(text).cases()]
    with Runner(Options(jobs=1)) as runner:
        runner.start(jobs)
        for job in jobs:
            job.outcomes.exception(timeout=60)
    return [job.outcomes for job in jobs]


def raising(error):
    raise error


@pytest.mark.parametrize("part", ["reference", "lowering"])
@pytest.mark.parametrize(
    ("misdeed", "said"),
    [
        (lambda: pytest.importorskip("absent_module"), "Skipped: could not import 'absent_module'"),
        (lambda: sys.exit(3), "SystemExit: 3"),
        (lambda: raising(KeyboardInterrupt("mine")), "KeyboardInterrupt: mine"),
    ],
)
def test_whatever_a_users_op_raises_fails_its_case_at_its_line(define_own, part, misdeed, said):
    functions = {"reference": lambda x: misdeed(), "lowering": lambda ops, x: misdeed()}
    define_own(**{part: functions[part]})
    ((outcome,),) = [future.result() for future in finished(OWN)]
    assert outcome.failed and said in outcome.message and f"{__file__}:" in outcome.message


@pytest.mark.parametrize("step", ["_build", "task", "outcomes"])
def test_an_exit_at_any_step_of_a_case_spares_the_others(monkeypatch, step):
    real = getattr(PreparedCase, step)

    def exiting(self, *arguments, **options):
        return sys.exit(3) if self.case.variables["n"] == 2 else real(self, *arguments, **options)

    monkeypatch.setattr(PreparedCase, step, exiting)
    first, second = finished("sweep:\n  n: [2, 3]\ninputs:\n  x: i32[n]\ngraph:\n  y: x + x\n")
    assert repr(first.exception()) == "SystemExit('3')"
    assert second.result()[0].status == "passed"


def test_ctrl_c_in_a_users_op_stays_ctrl_c(define_own):
    define_own(lowering=lambda ops, x: raising(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        spec_of(OWN).cases()[0].program()
