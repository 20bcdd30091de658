from support import REJECTED


def test_what_a_run_imports_early_gives_pytest_nothing_to_warn_of(project):
    project.write("a.yaml", REJECTED)
    project.opspec("run", "a.yaml").assert_outcomes(passed=1, warnings=0)
