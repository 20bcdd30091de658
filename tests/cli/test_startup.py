import sys

from support import REJECTED, RIGHT


def imported_among(heavy, project, *arguments):
    ended = project.pytester.run(sys.executable, "-Ximporttime", "-m", "opspec", *arguments)
    imported = [line.rpartition("|")[2].strip() for line in ended.errlines]
    assert ended.ret == 0
    assert "opspec.spec.loading" in imported
    return [name for name in imported if name.startswith(heavy)]


def test_check_imports_nothing_that_only_a_run_needs(project):
    project.write("a.yaml", RIGHT)
    heavy = ("iree", "pytest", "filelock", "PIL", "pydantic.", "numpy.random")
    heavy += ("opspec.reference", "opspec.verdict", "opspec.backends.iree")
    assert imported_among(heavy, project, "check", "a.yaml") == []


def test_a_warm_run_imports_nothing_that_only_a_compile_needs(project):
    project.write("a.yaml", RIGHT)
    project.opspec("run", "a.yaml").assert_outcomes(passed=1, warnings=0)
    heavy = ("iree.", "filelock", "psutil", "PIL", "opspec.mlir")
    assert imported_among(heavy, project, "run", "a.yaml", "-s") == []


def test_what_a_run_imports_early_gives_pytest_nothing_to_warn_of(project):
    project.write("a.yaml", REJECTED)
    project.opspec("run", "a.yaml").assert_outcomes(passed=1, warnings=0)
