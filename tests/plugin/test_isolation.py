"""One case's crash, hang or compile error is its own, however the cases are batched or spread."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import execnet.script
import psutil
import pytest

from opspec.backends.iree.toolchain import find_toolchain
from support import REJECTED

# Ops whose lowerings misbehave. Each reference is the identity.
CONFTEST = """
from opspec.reference import registry as references
from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import Value
from opspec_lowering.emit.linalg.walker import entry
from opspec_lowering.ops.record import primitive
from opspec_lowering.ops.tensor import Tensor
from opspec_lowering.graph.dtypes import F64
from opspec_lowering.graph import TensorType

def op(form):
    def rule(x: Tensor):
        return x.type

    rule.__module__ = "opspec_lowering.ops.faulty"  # only a built-in op has a form of its own
    primitive(name=form.__name__)(rule)
    entry(form)

@op
def wild(x: Value) -> Value:
    return builder.generate(x.type, lambda at, source: source[[(at[0] + 1) * 2**44]], x)

@op
def uncompilable(x: Value) -> Value:
    return builder.elementwise(lambda a: a.to(F64).apply("math.erf").to(x.dtype), x)

@op
def endless(x: Value) -> Value:
    many = builder.barrier(builder.full(TensorType(x.dtype, (2**20,)), 1))
    indexing = lambda loops: [[loops[1]], [loops[2]], [loops[0]]]
    return builder.generic([many, many], [x], 3, indexing, lambda a, b, y: [y * a + b])[0]

for name in ("wild", "uncompilable", "endless"):
    references.register(name, lambda x: x)
"""
MIXED = """
sweep:
  f: [abs, relu, uncompilable, tanh, wild, exp, sigmoid, negative]
inputs:
  x: f32[9]
graph:
  y: f(x)
"""


def statuses(result):
    text = result.stdout.str()
    passed = re.findall(r"^PASSED \S+\[(\w+)-cpu\]", text, re.M)
    failed = re.findall(r"^_+ \w+\[(\w+)-cpu\] _+\n(?:\[gw.*\n)?(\w+)", text, re.M)
    return dict.fromkeys(passed, "PASSED") | dict(failed)


@pytest.fixture
def mixed(project, monkeypatch):
    monkeypatch.setenv("OPSPEC_CACHE_DIR", str(project.path / ".cache"))
    monkeypatch.setenv("COLUMNS", "200")
    project.write("conftest.py", CONFTEST)
    project.write("specs/mixed.yaml", MIXED)
    return project


@pytest.mark.slow
def test_verdicts_are_the_same_batched_cached_unbatched_and_distributed(mixed):
    wanted = {"abs": "PASSED", "uncompilable": "compile", "wild": "crash", "negative": "PASSED"}
    mixed.write("specs/mixed.yaml", re.sub(r"f: .*", f"f: [{', '.join(wanted)}]", MIXED))
    # The second is cached, and in processes.
    for options in ("--jobs=1", "--jobs=2 --batch=2", "--jobs=2 --batch=1 --no-cache", "-n2"):
        result = mixed.opspec("run", "specs", "-rA", "--data=given", *options.split())
        assert statuses(result) == wanted, options
        result.stdout.fnmatch_lines(["specs/mixed.yaml:6:6: error: *math.erf*"])
        result.stdout.fnmatch_lines(["crash in the run stage on cpu*", "*killed by SIGSEGV"])


@pytest.mark.slow
def test_two_socket_workers_with_their_own_caches_compile_nothing_twice(mixed):
    servers, options = [], []
    try:
        for name in "ab":
            with socket.create_server(("127.0.0.1", 0)) as probe:
                address = f"127.0.0.1:{probe.getsockname()[1]}"
            script = Path(execnet.script.__file__).with_name("socketserver.py")
            environment = os.environ | {"OPSPEC_CACHE_DIR": str(mixed.path / f".{name}")}
            command = [sys.executable, "-u", script, address]
            servers.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE))
            servers[-1].stdout.readline()  # it is listening
            options += ["--tx", f"socket={address}//chdir={mixed.path}"]
        selection = ("-k", "not wild and not uncompilable", "--dist", "load")
        mixed.opspec("run", *selection, *options, timeout=240).assert_outcomes(passed=6)
    finally:
        for server in servers:
            server.kill()
            server.communicate()
    first, second = (set(os.listdir(mixed.path / f".{name}" / "entries")) for name in "ab")  # noqa: PTH208
    assert first and second and len(first) + len(second) == len(first | second) == 6


@pytest.mark.slow
def test_a_kernel_that_hangs_times_out_and_the_run_goes_on(mixed):
    mixed.write("specs/mixed.yaml", re.sub(r"f: .*", "f: [endless, abs]", MIXED))
    result = mixed.opspec("run", "specs", "-rA", "--timeout", "6", "--batch", "1")
    assert statuses(result) == {"endless": "timeout", "abs": "PASSED"}
    result.stdout.fnmatch_lines(["timeout in the run stage*", "*did not finish in 6 s*"])


@pytest.mark.parametrize(
    ("misdeed", "report"),
    [("kill -SEGV $$", "crash in the compile stage*"), ("sleep 99", "timeout in the compile*")],
)
@pytest.mark.slow
def test_a_compiler_that_crashes_or_hangs_fails_that_case(mixed, misdeed, report):
    real = find_toolchain()
    script = f"""
        #!/bin/sh
        [ "$1" = - ] || exec {real.compiler} "$@"
        text=$(cat)
        case "$text" in *math.tanh*) {misdeed} ;; esac
        printf '%s\\n' "$text" | {real.compiler} "$@"
        """
    mixed.write("build/iree-compile", script).chmod(0o755)
    (mixed.path / "build/iree-run-module").symlink_to(real.runner)
    options = ("-k", "tanh or relu", "--iree", "build", "--timeout", "5", "--jobs", "1")
    result = mixed.opspec("run", "specs", *options)
    result.assert_outcomes(passed=1, failed=1, deselected=6)
    result.stdout.fnmatch_lines([report])


def test_ctrl_c_leaves_no_process_behind(mixed):
    mixed.write("specs/mixed.yaml", re.sub(r"f: .*", "f: [endless]", MIXED))
    command = [sys.executable, "-m", "opspec", "run", "specs"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c) as run:
        children = []
        while run.poll() is None and not any(map(is_in_a_kernel, children)):
            time.sleep(0.1)
            children = run.children(recursive=True)
        run.send_signal(signal.SIGINT)
        output, _ = run.communicate(timeout=60)
    assert "KeyboardInterrupt" in output
    assert not [child for child in children if child.is_running()]


def heed_ctrl_c():
    """Tests that run as a shell's background job inherit an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def is_in_a_kernel(process):
    try:
        return "serving.py" in " ".join(process.cmdline()) and process.cpu_times().user > 2
    except psutil.Error:
        return False


@pytest.mark.slow
def test_a_test_that_kills_its_xdist_worker_is_reported_once(project):
    hook = "import os\ndef pytest_runtest_call(item):\n    if 'n2' in item.name: os._exit(3)\n"
    project.write("conftest.py", hook)
    project.write("specs/a.yaml", "sweep: {n: [1, 2, 3, 4, 5, 6]}\n" + REJECTED)
    project.write("test_a.py", "import os\ndef test_dies(): os._exit(3)\ndef test_lives(): pass\n")
    project.pytest("-n1", "test_a.py", "specs").assert_outcomes(failed=2, passed=6)
