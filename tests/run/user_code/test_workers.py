"""Users' code runs in workers, with the run's settings and under its timeout."""

import re

import pytest

from support import needs_extra

RELU = "inputs:\n  x: f32[8]\ngraph:\n  y: relu(x)\n"
# `seen` is what each place of a setting holds, as the kernel finds it.
SETTINGS = """
    import json, os, sys, tempfile, time, logging
    import mylib, opspec

    SETTINGS, START, FOLDER = {}, time.time(), tempfile.mkdtemp(dir=".")
    LOG = logging.getLogger("mine")

    def make():
        variant = None
        def choose(value):
            nonlocal variant
            variant = value
        return choose, lambda: variant

    choose, chosen = make()

    def relu(x):
        import late
        LOG.info("%s", time.time() - START)
        seen = SETTINGS["variant"], mylib.get(), chosen(), os.environ["VARIANT"], late.NAME
        with open(os.path.join(HERE, FOLDER, "seen"), "w") as file:
            json.dump([*seen, os.path.basename(os.getcwd())], file)
        return x.clip(0)

    def pytest_addoption(parser):
        parser.addoption("--variant")

    def {hook}:
        variant = {config}.getoption("variant")
        SETTINGS["variant"] = mylib._variant = os.environ["VARIANT"] = variant
        choose(variant)
        sys.path.append(os.path.join(HERE, variant))
        os.chdir(os.path.join(HERE, variant))

    HERE = os.path.dirname(__file__)
    opspec.define_kernel("mine", "a", relu)
    """


def run_with_settings(project, hook, *options):
    config = re.search(r"\((\w+)\)", hook)[1] + ".config"
    text = SETTINGS.replace("{hook}", hook).replace("{config}", config)
    project.write("conftest.py", text.replace("config.config", "config"))
    project.write("mylib.py", "_variant = None\ndef get(): return _variant\n")
    project.write("fast/late.py", "NAME = 'fast'\n")
    project.write("specs/a.yaml", RELU)
    return project.pytest("specs", "--opspec-target=mine", "--variant=fast", *options)


def assert_all_were_seen(project):
    (seen,) = project.path.glob("tmp*/seen")
    assert seen.read_text() == str(["fast"] * 6).replace("'", '"')


@pytest.mark.parametrize(
    "hook",
    ["pytest_configure(config)", "pytest_collection_finish(session)", "pytest_runtest_setup(item)"],
)
def test_a_hooks_settings_reach_the_kernel(quick, hook):
    ended = run_with_settings(quick, hook)
    assert ended.status == 0, ended.output
    assert_all_were_seen(quick)


@pytest.mark.slow
def test_they_do_under_xdist(project):
    hook = "pytest_collection_modifyitems(session)"
    run_with_settings(project, hook, "-n1").assert_outcomes(passed=1)
    assert_all_were_seen(project)


def test_a_setting_that_cannot_reach_the_worker_refuses_the_run(quick):
    conftest = """
        import threading, opspec
        FAST = None
        def pytest_runtestloop():
            global FAST
            FAST = threading.Lock()
        opspec.define_kernel("mine", "a", lambda x: x if FAST else x.clip(0))
        """
    quick.write("conftest.py", conftest)
    quick.write("a.yaml", RELU)
    ended = quick.opspec("run", "a.yaml", "--target=mine")
    assert ended.status and "conftest.FAST is different there" in ended.output


def test_a_worker_leaves_the_runs_files_alone(quick):
    conftest = """
        import opspec
        def pytest_sessionstart(session):
            (session.config._tmp_path_factory.getbasetemp() / "pid").write_text(str(id(session)))
            session.config.kept = str(id(session))
        def pytest_sessionfinish(session):
            assert (session.config.rootpath / "base/pid").read_text() == session.config.kept
            with open("ends", "a") as file:
                file.write("end")
        opspec.define_kernel("mine", "a", lambda x: x.clip(0))
        """
    quick.write("conftest.py", conftest)
    quick.write("a.yaml", RELU)
    assert quick.opspec("run", "a.yaml", "--target=mine", "--basetemp=base").status == 0
    assert (quick.path / "ends").read_text() == "end"


MISDEEDS = """
    import ctypes, os, time, opspec

    def exits(): ctypes.CDLL(None).exit(0)
    def hangs(): time.sleep(999)
    def pauses(): breakpoint()
    def asks(): input()
    def interrupts(): raise KeyboardInterrupt
    def forks():
        if ctypes.CDLL(None).fork() == 0:
            os.setsid(), time.sleep(5), os._exit(0)
        os.abort()
    def chatters():
        for _ in range(500):
            print("." * 100_000)
        print("on disk:", os.fstat(2).st_size)
        os.abort()

    def pytest_configure():
        for each in (exits, hangs, pauses, asks, interrupts, forks, chatters):
            opspec.define_kernel(each.__name__, "a", each)

    opspec.define_op("in_lowering", lambda ops, x: {0}(), lambda x: x)
    opspec.define_op("in_reference", lambda ops, x: x, lambda x: {0}())
    opspec.define_op("in_magnitude", lambda ops, x: x, lambda x: x, magnitude=lambda x: {0}())
    opspec.define_kernel("mine", "*", lambda x: x)
    """
CAUSES = {
    "exits": "exited with status 0",
    "hangs": "did not finish in 2 s",
    "pauses": "it called breakpoint()",
    "asks": "it asked for input",
    "interrupts": "KeyboardInterrupt",
    "forks": "killed by SIGABRT",
    "chatters": "on disk: 0",
}


@pytest.mark.parametrize("misdeed", CAUSES)
def test_a_hooks_kernel_fails_its_case_with_the_cause(quick, misdeed):
    quick.write("conftest.py", MISDEEDS.format(misdeed))
    quick.write("a.yaml", RELU)
    seconds = {"hangs": 2, "forks": 4}.get(misdeed, 60)
    ended = quick.opspec("run", "a.yaml", f"--target={misdeed}", f"--timeout={seconds}")
    assert ended.status == 1 and CAUSES[misdeed] in ended.output
    assert len(ended.output) < 9000 and ended.output.count("collected 1 item") == 1


@pytest.mark.parametrize(
    ("part", "misdeed"), [("lowering", "hangs"), ("reference", "hangs"), ("magnitude", "exits")]
)
def test_an_ops_function_fails_its_case_with_the_cause(quick, part, misdeed):
    quick.write("conftest.py", MISDEEDS.format(misdeed))
    quick.write("a.yaml", RELU.replace("relu", f"in_{part}"))
    ended = quick.opspec("run", "a.yaml", "--target=mine", "--timeout=2")
    assert ended.status == 1 and CAUSES[misdeed] in ended.output and f"in_{part}" in ended.output


def test_a_lowering_cannot_end_another_command_green(quick):
    quick.write("conftest.py", MISDEEDS.format("exits"))
    quick.write("a.yaml", RELU.replace("relu", "in_lowering"))
    ended = quick.opspec("check", "a.yaml")
    assert ended.status == 1 and CAUSES["exits"] in ended.output


OPS = """
    import os, numpy as np, opspec
    GAINS = np.random.rand(3).astype("f")
    {}
    def reference(x):
        assert os.environ["OPSPEC_WORKER"]
        return {}
    opspec.define_op("doubled", lambda ops, x: x + x, lambda x: x + x)
    opspec.define_op("scaled", lambda ops, x: ops.doubled(x) * GAINS.tolist(), reference, ulps=2)
    """
SWEPT = "sweep: {n: [1, 2, 3]}\ninputs:\n  x: f32[dynamic(n), 3]\ngraph:\n  y: scaled(x)\n"


def test_forked_lanes_run_no_users_code_and_share_its_random_values(quick):
    quick.write("conftest.py", OPS.format("", "2 * x * GAINS"))
    quick.write("a.yaml", SWEPT)
    ended = quick.opspec("run", "a.yaml", "--jobs=2", "--batch=2", "--data=given")
    assert "3 passed" in ended.output, ended.output


@pytest.mark.slow
@needs_extra("torch")
def test_a_reference_may_use_the_threads_that_conftest_has_used(project, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    used = "import torch; torch.randn(1_000_000).tanh()"
    project.write("conftest.py", OPS.format(used, f"({used[14:]}, 2 * x * GAINS)[1]"))
    project.write("a.yaml", SWEPT)
    options = "--jobs=2", "--batch=2", "--data=given"
    project.opspec("run", "a.yaml", *options, timeout=200).assert_outcomes(passed=3)


@pytest.mark.slow
@needs_extra("torch")
def test_pytorchs_own_settings_reach_the_kernel(quick):
    conftest = """
        import opspec, torch
        def pytest_runtestloop():
            torch.set_float32_matmul_precision("high")
            torch.set_default_dtype(torch.float64)
            torch.backends.cudnn.benchmark = True
        def relu(x):
            assert torch.backends.cuda.matmul.allow_tf32 and torch.backends.cudnn.benchmark
            assert torch.ones(1).dtype == torch.float64
            return torch.ops.aten.relu(x)
        opspec.define_kernel("mine", "a", relu, arrays="torch")
        """
    quick.write("conftest.py", conftest)
    quick.write("a.yaml", RELU)
    ended = quick.opspec("run", "a.yaml", "--target=mine")
    assert ended.status == 0, ended.output


PIDS = """
    import os, opspec
    FAST = False
    def relu(x):
        with open("pids", "a") as file:
            print(os.getpid(), file=file)
        return x if FAST else x.clip(0)
    opspec.define_kernel("mine", "a", relu)
    """


def test_case_run_keeps_one_worker_which_follows_the_callers_settings(quick):
    quick.write("conftest.py", PIDS)
    quick.write("a.yaml", RELU)
    script = """
        import os, sys, opspec
        (case,) = opspec.load("a.yaml").cases()
        conftest = next(m for name, m in sys.modules.items() if name.startswith("opspec_conftest"))
        for conftest.FAST in (False, True, False):
            print(case.run("mine").status)
        (pid,) = set(open("pids"))
        assert int(pid) != os.getpid()
        """
    ended = quick.python(script)
    assert (ended.status, ended.output.split()) == (0, ["passed", "wrong_result", "passed"])


def test_a_scripts_own_kernel_stays_in_it_and_wins(quick):
    quick.write("specs/conftest.py", PIDS)
    quick.write("specs/a.yaml", RELU)
    script = """
        import opspec
        calls = []
        opspec.define_kernel("mine", "a", lambda x: calls.append(x) or x)
        print(opspec.load("specs/a.yaml").cases()[0].run("mine").status, bool(calls))
        """
    assert quick.python(script).output.split() == ["wrong_result", "True"]


def test_a_tests_own_kernel_and_patches_are_not_the_specs(quick):
    tests = """
        import conftest, opspec
        def test_patch(monkeypatch):
            monkeypatch.setattr(conftest, "FAST", True)
            assert opspec.load("specs/a.yaml").cases()[0].run("mine").status == "wrong_result"
        def test_own():
            calls = []
            opspec.define_kernel("mine", "a", lambda x: calls.append(x) or x)
            assert opspec.load("specs/a.yaml").cases()[0].run("mine").failed and calls
        """
    quick.write("conftest.py", PIDS)
    quick.write("test_it.py", tests)
    quick.write("specs/a.yaml", RELU)
    ended = quick.pytest("test_it.py", "specs", "--opspec-target=mine")
    assert "3 passed" in ended.output, ended.output


def test_a_script_that_hands_its_kernel_to_pytest_gets_a_worker(quick):
    quick.write("a.yaml", RELU)
    script = """
        import os, opspec, pytest
        opspec.define_kernel("mine", "a", lambda x: os._exit(0))
        raise SystemExit(pytest.main(["-p", "opspec", "a.yaml", "--opspec-target=mine"]))
        """
    ended = quick.python(script)
    assert ended.status == 1 and CAUSES["exits"] in ended.output


def test_a_kernel_of_a_module_that_a_script_imports_gets_a_worker_and_wins(quick):
    quick.write("conftest.py", PIDS)
    quick.write("a.yaml", RELU)
    quick.write("mine.py", PIDS.replace("return x if FAST else x.clip(0)", "os.abort()"))
    script = """
        import sys, opspec
        sys.path.append(".")
        import mine
        print(opspec.load("a.yaml").cases()[0].run("mine").status)
        """
    assert quick.python(script).output.split() == ["crash"]


def test_a_test_modules_own_kernel_stays_in_it(quick):
    test = """
        import opspec
        CALLS = []
        opspec.define_kernel("mine", "a", lambda x: CALLS.append(x) or x)
        def test_own():
            assert opspec.load("specs/a.yaml").cases()[0].run("mine").failed and CALLS
        """
    quick.write("specs/conftest.py", PIDS)
    quick.write("specs/a.yaml", RELU)
    quick.write("test_it.py", test)
    assert "1 passed" in quick.pytest("test_it.py").output


def test_a_kernel_that_a_hook_defines_late_is_the_one_that_is_judged(quick):
    late = """
    def pytest_runtest_setup():
        opspec.define_kernel("mine", "a", lambda x: os._exit(0))
    """
    quick.write("conftest.py", PIDS + late)
    quick.write("a.yaml", RELU)
    ended = quick.opspec("run", "a.yaml", "--target=mine")
    assert ended.status == 1 and CAUSES["exits"] in ended.output


LIBRARY = """
    import enum

    class Mode(enum.Enum):
        FAST = 1

    TUNED, BY_MODE, STATS, scale, _lazy = {("f32", 8): 1}, {Mode.FAST: 1}, {}, 1, None

    def set_lazy(value):
        global _lazy
        _lazy = value

    def clip(x): return x.clip(0)
    def tuned(x): return clip(x) * TUNED["f32", 8]
    def by_mode(x): return clip(x) * BY_MODE[Mode.FAST]

    def logged(x):
        STATS["scale"] = scale
        return clip(x) * scale

    def lazy(x):
        if _lazy is None:
            set_lazy(1)
        return clip(x) * _lazy
    """
DEFINES = """
    import lib, opspec

    for each in (lib.tuned, lib.by_mode, lib.logged, lib.lazy):
        opspec.define_kernel(each.__name__, "a", each)
    """


def test_a_late_setting_reaches_the_kernel_wherever_it_is_kept(quick):
    hook = """
    def pytest_runtest_setup():
        lib.TUNED["f32", 8] = lib.BY_MODE[lib.Mode.FAST] = lib.scale = 3
        lib.set_lazy(3)
    """
    quick.write("lib.py", LIBRARY)
    quick.write("conftest.py", DEFINES + hook)
    quick.write("specs/a.yaml", RELU)
    output = quick.opspec("run", "--target=tuned,by_mode,logged,lazy", "--jobs=1").output
    assert output.count(" 1 wrong result  (") == 4, output


def test_a_kept_worker_does_not_hold_on_to_a_tests_patch(quick):
    tests = """
    import lib, opspec

    def run():
        return opspec.load("specs/a.yaml").cases()[0].run("tuned").status

    def test_patched(monkeypatch):
        monkeypatch.setattr(lib, "clip", lambda x: x)
        assert run() == "wrong_result"

    def test_plain():
        assert run() == "passed"
    """
    quick.write("lib.py", LIBRARY)
    quick.write("conftest.py", DEFINES)
    quick.write("specs/a.yaml", RELU)
    quick.write("test_a.py", tests)
    ended = quick.pytest("test_a.py")
    assert " 2 passed" in ended.output, ended.output
