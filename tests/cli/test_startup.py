import sys

from support import REJECTED, RIGHT


def test_check_imports_nothing_that_only_a_run_needs(project):
    project.write("a.yaml", RIGHT)
    ended = project.pytester.run(sys.executable, "-Ximporttime", "-m", "opspec", "check", "a.yaml")
    imported = [line.rpartition("|")[2].strip() for line in ended.errlines]
    assert ended.ret == 0
    assert "opspec.spec.loading" in imported
    heavy = ("iree", "pytest", "filelock", "PIL", "opspec.reference", "opspec.backends.iree")
    assert [name for name in imported if name.startswith(heavy)] == []


def test_a_clean_run_has_no_warning_about_what_was_imported_early(project):
    project.write("a.yaml", RIGHT)
    project.opspec("run", "a.yaml").assert_outcomes(passed=1, warnings=0)


def test_what_a_run_imports_early_gives_pytest_nothing_to_warn_of(project):
    project.write("a.yaml", REJECTED)
    project.opspec("run", "a.yaml").assert_outcomes(passed=1, warnings=0)
