"""A run is green only if it tested something, and each of its reports says how it ended."""

import re
import xml.etree.ElementTree as xml

import pytest

from support import REJECTED, RIGHT, WRONG

REPORTS = ("--html=page.html", "--junitxml=junit.xml")
PASSING_TEST = "def test_it():\n    assert 1 + 1 == 2\n"
THREE = f"sweep: {{n: [1, 2, 3]}}\n{REJECTED}"
XDIST = ("-p", "xdist", "-n", "1")


def title(project):
    return re.search("<title>opspec: (.*)</title>", (project.path / "page.html").read_text())[1]


def junit_failures(project):
    root = xml.parse(project.path / "junit.xml")
    return [each.get("message") for each in (*root.iter("failure"), *root.iter("error"))]


def before_the_second_test(project, statement):
    project.write("specs/a.yaml", THREE)
    hook = f"def pytest_runtest_setup(item):\n    if 'n2' in item.name:\n        {statement}\n"
    project.write("conftest.py", f"import os, signal, time, pytest\n{hook}")


@pytest.mark.parametrize(
    ("spec", "options", "why"),
    [
        (RIGHT, ["-k", "other"], "every case was deselected by -k"),
        (RIGHT, ["-k", "other", "--shard", "2/2", *XDIST], "every case was deselected by -k"),
        (RIGHT, ["--dtype", "f16"], "no case has the dtype f16"),
        (f"levels: {{no: {{where: 'false'}}}}\n{RIGHT}", ["--level=no"], "'no' selects no case"),
        ("define:\n  twice(x): x + x\n", [], "only definitions"),
        (None, [], "no spec was found in specs"),
    ],
)
def test_a_run_that_tests_nothing_fails_and_says_why(quick, spec, options, why):
    quick.write("specs/a.yaml" if spec else "specs/notes.txt", spec or "")
    ended = quick.opspec("run", "specs", *options, *REPORTS)
    assert ended.status in (1, 5)
    assert why in re.search("^nothing tested: .*", ended.output, re.M)[0]
    assert title(quick) == "nothing tested"
    (failure,) = junit_failures(quick)
    assert why in failure


def test_other_tests_that_pass_do_not_hide_that_no_case_ran(quick):
    quick.write("specs/a.yaml", RIGHT)
    quick.write("test_a.py", PASSING_TEST)
    assert quick.pytest("--opspec-max-memory=8").status == 1
    assert quick.pytest("--opspec-dtype=f16").status == 1
    assert quick.pytest("-k", "test_it").status == 0  # it asks for no spec
    quick.write("conftest.py", "import pytest\ndef pytest_runtest_setup():\n  pytest.skip('why')")
    ended = quick.pytest("specs")
    assert ended.status == 1 and "every case on cpu was skipped: why" in ended.output


def test_testpaths_leaves_out_no_spec_and_hides_no_bad_target(quick):
    quick.write("pyproject.toml", "[tool.pytest.ini_options]\ntestpaths = ['tests']\n")
    quick.write("tests/test_a.py", PASSING_TEST)
    ended = quick.pytest("--opspec-target", "cpuu")
    assert ended.status == 4 and "--opspec-target has no effect here: no spec" in ended.output
    quick.write("specs/a.yaml", REJECTED)
    ended = quick.pytest("--opspec-target", "cpuu")
    assert ended.status == 4 and "did you mean 'cpu'?" in ended.output
    assert " 2 passed in " in quick.pytest().output


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "--target="], "--target needs a value"),
        (["run", "--level", ""], "--level needs a value"),
        (["run", "--collect-only", "--html=page.html"], "--html has no effect"),
        (["run", "--html", "specs/a.yaml"], "is not a run's page, so it is left alone"),
        (["run", "--allow", "tf23"], "did you mean 'tf32'?"),
        (["export", "specs", "-o", "out", "--dtype", ""], "needs a value"),
        (["check", "specs", "-k", "other"], "nothing was checked"),
        (["lower", "specs/a.yaml", "--target", "cpu,vmvx"], "takes one target"),
    ],
)
def test_an_option_without_effect_is_refused(quick, arguments, words):
    spec = quick.write("specs/a.yaml", RIGHT)
    ended = quick.opspec(*arguments)
    assert ended.status and words in ended.output
    assert "Traceback" not in ended.output and "INTERNALERROR" not in ended.output
    assert spec.read_text() == RIGHT


def test_a_spec_of_which_the_level_selects_nothing_is_in_the_summary(quick):
    quick.write("specs/a.yaml", REJECTED)
    quick.write("specs/b.yaml", f"levels: {{few: {{where: n > 3}}}}\n{THREE}")
    ended = quick.opspec("run", "--level=few", *REPORTS)
    line = "specs/b.yaml: 3 points, 0 invalid, 0 ran: the level 'few' selects none"
    assert ended.status == 0 and line in ended.output
    assert line.replace("'", "&#39;") in (quick.path / "page.html").read_text()
    assert (title(quick), junit_failures(quick)) == ("no failures", [])


@pytest.mark.parametrize(
    "stop",
    [
        "raise KeyboardInterrupt",
        "os.kill(os.getpid(), signal.SIGTERM); time.sleep(9)",
        "pytest.exit('enough', returncode=0)",
    ],
)
def test_every_report_says_that_a_run_was_cut_short(quick, stop):
    before_the_second_test(quick, stop)
    ended = quick.opspec("run", *REPORTS)
    assert ended.status == 2
    assert re.search("^cut short: .*; 2 of 3 tests did not run", ended.output, re.M)
    assert title(quick) == "cut short"
    (failure,) = junit_failures(quick)
    assert "2 of 3 tests did not run" in failure


def test_x_cuts_a_run_short_and_adds_no_failure(quick):
    before_the_second_test(quick, "raise ValueError")
    assert quick.opspec("run", "-x", *REPORTS).status == 1
    assert (title(quick), len(junit_failures(quick))) == ("cut short, 1 failed", 1)


def test_a_warning_that_is_made_an_error_is_a_failure_in_every_report(quick):
    quick.write("specs/a.yaml", RIGHT.replace("+", "-"))
    ended = quick.opspec("run", "-W", "error::opspec.errors.WeakPassWarning", *REPORTS)
    assert (ended.status, title(quick), len(junit_failures(quick))) == (1, "1 failed", 1)
    assert "cpu  1 too weak" in ended.output


def test_the_page_is_not_green_if_junit_cannot_be_written(quick):
    quick.write("specs/a.yaml", REJECTED)
    assert quick.opspec("run", "--html=page.html", "--junitxml=/dev/full").status == 4
    assert title(quick) == "no report"


def test_an_inconclusive_case_fails_in_every_report_and_as_an_export(quick):
    quick.write("specs/a.yaml", "inputs:\n  x: bf16[9]\ngraph:\n  y: x + 4096 - 4096\n")
    ended = quick.opspec("run", *REPORTS)
    assert (ended.status, title(quick)) == (1, "1 failed")
    assert "cpu  1 inconclusive" in ended.output
    (failure,) = junit_failures(quick)
    assert failure.startswith("inconclusive on cpu") and "100% of y is unchecked" in failure
    assert quick.opspec("export", "specs", "-o", "out").status == 0
    ended = quick.opspec("run", "out")
    assert ended.status == 1 and "cpu  1 inconclusive" in ended.output
    assert "no fault to reduce" in quick.opspec("reduce", "specs/a.yaml").output


def test_namesakes_keep_their_own_failure_folders_and_edited_ones_stay(quick):
    def folders(*paths):
        output = quick.opspec("run", *paths).output
        return [quick.path / name for name in re.findall("^files: (.*)", output, re.M)]

    quick.write("a/conv.yaml", WRONG)
    quick.write("b/conv.yaml", f"seed: 7\n{WRONG}")
    first, second = folders("a", "b")
    assert ["seed: 7" in (each / "spec.yaml").read_text() for each in (first, second)] == [0, 1]
    (first / "model.mlir").write_text("mine")
    again = folders("a", "b")
    assert again[0] != first and again[1] == second
    assert (first / "model.mlir").read_text() == "mine"


@pytest.mark.skipif(pytest.version_tuple < (8, 4), reason="this pytest cannot be told so")
def test_a_failure_is_printed_once_in_ci_too(project, monkeypatch):
    monkeypatch.setenv("CI", "true")
    project.write("a.yaml", WRONG)
    output = project.opspec("run", "a.yaml").stdout.str()
    assert output.count("7 of 7 elements are wrong") == output.count("rerun: ") == 1
    assert "FAILED a.yaml::a[cpu] - wrong result" in output
