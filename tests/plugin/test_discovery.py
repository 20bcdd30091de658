"""`run`, `check`, `pytest` and the Python API find the same specs, settings and conftest.py."""

import re

import pytest

from support import REJECTED, WRONG


def test_the_same_specs(quick):
    taken = ["specs/a", "specs/build/b", "specs/dist/c", "elsewhere/d"]
    left = ["specs/.hidden/e", "specs/.f", "specs/node_modules/g", "specs/tool/build/h"]
    for name in (*taken, *left, "specs/env/i"):
        quick.write(f"{name}.yaml", REJECTED)
    quick.write("specs/tool/CMakeLists.txt", "")
    quick.write("specs/env/pyvenv.cfg", "")
    (quick.path / "specs/linked").symlink_to("../elsewhere")
    (quick.path / "specs/dist/loop").symlink_to("..")
    for ended in (
        quick.opspec("check", "specs"),
        quick.opspec("run", "specs", "--collect-only", "-q"),
        quick.pytest("--collect-only", "-q"),
    ):
        assert ended.status == 0
        assert sorted(re.findall(r"^specs/.*?(\w+)\.yaml:", ended.output, re.M)) == list("abcd")


def test_each_spec_has_the_settings_of_its_own_project(quick):
    plain = WRONG.partition("tolerance")[0]
    quick.write("pyproject.toml", "[tool.pytest.ini_options]\n")
    quick.write("specs/outer.yaml", plain)
    quick.write("specs/sub/pyproject.toml", "[tool.opspec.tolerance]\nf32 = {scale = 0}\n")
    quick.write("specs/sub/inner.yaml", plain)
    assert quick.opspec("export", "specs", "-o", "out", "--data=given").status == 0
    for ended in (quick.pytest(), quick.opspec("run", "out")):
        assert re.findall(r"^FAILED .*::(\w+)", ended.output, re.M) == ["inner"]
        assert "1 failed, 1 passed" in ended.output
    code = """
        import opspec
        for name in ("outer", "sub/inner"):
            (case,) = opspec.load(f"specs/{name}.yaml").cases()
            print(case.check(case.expected).ok)
    """
    assert quick.python(code).output.split() == ["True", "False"]


def test_check_reads_the_settings_that_a_run_would(quick):
    quick.write("sub/pyproject.toml", "[tool.opspec]\ntolerence = 1\n")
    quick.write("sub/a.yaml", REJECTED)
    for command in ("check", "run"):
        ended = quick.opspec(command, "sub")
        assert ended.status and "pyproject.toml:2" in ended.output


@pytest.mark.parametrize(("root", "ran"), [("", ["top", "inner"]), ("sub/", ["inner"])])
def test_the_same_conftests_and_each_once(quick, root, ran):
    quick.write(f"{root}pytest.ini", "")
    quick.write("sub/specs/a.yaml", REJECTED)
    for folder, name in {".": "top", "sub/specs": "inner", "sub/other": "beside"}.items():
        quick.write(f"{folder}/conftest.py", f"print('conftest {name}')")
    for ended in (
        quick.opspec("check", "sub/specs"),
        quick.opspec("run", "sub/specs", "-s"),
        quick.python("import opspec; [opspec.load('sub/specs/a.yaml') for _ in 'ab']"),
    ):
        assert (ended.status, re.findall(r"conftest (\w+)", ended.output)) == (0, ran)


def test_a_test_that_loads_a_spec_runs_no_conftest_again(quick):
    quick.write("conftest.py", "print('conftest ran')")
    quick.write("a.yaml", REJECTED)
    quick.write(
        "test_a.py", "import opspec\ndef test_it():\n  assert opspec.load('a.yaml').cases()"
    )
    ended = quick.pytest("-s")
    assert (ended.status, ended.output.count("conftest ran")) == (0, 1)
