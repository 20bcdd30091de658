"""A run is green only if it judged what it was asked to, and every report shows the account."""

import json
import xml.etree.ElementTree as xml

import pytest

from opspec.result.format import read_results
from support import REJECTED, RIGHT, needs_extra

REPORTS = ("--json=r.json", "--html=r.html", "--junitxml=r.xml")
XDIST = ("-p", "xdist", "-n", "1")
ABSENT = "[tool.opspec.targets]\nabsent = {base = 'rocm:gfx90a', device = 'hip://99'}\n"
KERNELS = "import opspec\n" + "opspec.define_kernel('mine', %r, lambda x: x + x)\n"
SWEEP = "sweep: {n: [1, 2, 3, 4]}\n"


def assert_every_report_says(project, ended, status, words):
    texts = [(project.path / name).read_text() for name in ("r.html", "r.xml")]
    texts = [text.replace("&#39;", "'") for text in texts]
    (run,) = read_results(project.path / "r.json").runs
    assert (ended.status, run.exit_status) == (status, status), ended.output
    texts += [ended.output, "\n".join(run.account.format_lines())]
    assert all(words.lower() in text.lower() for text in texts), texts
    assert bool(list(xml.parse(project.path / "r.xml").iter("failure"))) == bool(status)


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ([], 1, "not judged: absent has no hip://99 device"),
        (["--no-require-device"], 0, "only compiled, and not run: absent"),
        (["--no-require-device", "--require-device"], 1, "with --no-require-device"),
    ],
)
def test_a_missing_device_fails_unless_compiling_will_do(quick, options, status, words):
    quick.write("pyproject.toml", ABSENT)
    quick.write("specs/a.yaml", RIGHT)
    ended = quick.opspec("run", "--target=cpu,absent", *options, *REPORTS)
    assert_every_report_says(quick, ended, status, words)


def test_nothing_hides_a_missing_device(quick):
    quick.write("pyproject.toml", ABSENT)
    quick.write("specs/a.yaml", REJECTED)  # which needs none
    assert quick.opspec("run", "--target=absent").status == 1
    quick.write("specs/a.yaml", RIGHT)
    mark = "def pytest_itemcollected(item):\n    item.add_marker('xfail')\n"
    quick.write("conftest.py", mark)
    assert_every_report_says(
        quick, quick.opspec("run", "--target=absent", *REPORTS), 1, "not judged"
    )


def test_a_target_with_neither_base_nor_device_asks_only_for_compiling(quick):
    flags = "['--iree-hal-target-device=local', '--iree-hal-local-target-device-backends=vmvx']"
    quick.write("pyproject.toml", f"[tool.opspec.targets.bare]\nflags = {flags}\n")
    quick.write("specs/a.yaml", RIGHT)
    ended = quick.opspec("run", "--target=bare", *REPORTS)
    assert_every_report_says(quick, ended, 0, "judged 0 of 1 test; 1 only compiled")
    assert quick.opspec("export", "specs", "--target=bare", "-o", "out").status == 0
    assert quick.opspec("run", "out").status == 0


@pytest.mark.parametrize("options", [(), XDIST])
def test_a_case_that_does_not_fit_fails_beside_one_that_does(quick, options):
    quick.write("specs/a.yaml", "sweep: {n: [8, 80000]}\ninputs:\n  x: f32[n, n]\ngraph: {y: -x}")
    ended = quick.opspec("run", *options, *REPORTS)
    assert_every_report_says(quick, ended, 1, "judged 1 of 2 tests; 1 too large")
    assert "needs about" in ended.output


@needs_extra("onnxruntime")
def test_a_target_that_supports_nothing_fails_the_run_or_else_the_merge(quick):
    quick.write("specs/a.yaml", f"{SWEEP}inputs:\n  x: bf16[n, n]\ngraph:\n  y: x @ x\n")
    words, targets = (
        "nothing tested: every case on onnxruntime was unsupported",
        "--target=onnxruntime",
    )
    assert_every_report_says(quick, quick.opspec("run", targets, *REPORTS), 1, words)
    for shard in (1, 2):
        assert quick.opspec("run", targets, f"--shard={shard}/2", f"--json={shard}").status == 0
    ended = quick.opspec("merge", 1, 2, "--html=m.html")
    assert ended.status == 2 and words in ended.output
    quick.write("specs/b.yaml", RIGHT)
    assert quick.opspec("run", targets).status == 0


@pytest.mark.parametrize("options", [(), XDIST])
def test_a_kernel_is_an_error_only_if_the_project_has_no_such_spec(quick, options):
    quick.write("pytest.ini", "")
    quick.write("specs/a.yaml", RIGHT)
    quick.write("more/double.yaml", RIGHT)
    run = ("run", "specs", "--target=mine", *options, *REPORTS)
    quick.write("conftest.py", KERNELS % "a" + KERNELS % "double")
    assert quick.opspec(*run).status == 0
    quick.write("conftest.py", KERNELS % "a" + KERNELS % "duoble")
    words = (
        "mine has a kernel for 'duoble', and the project has no such spec; did you mean 'double'"
    )
    assert_every_report_says(quick, quick.opspec(*run), 1, words)
    assert quick.opspec("run", "specs").status == 0  # that target was not asked for
    assert quick.opspec("bench", "specs", "--target=mine", "--seconds=0.01").status == 1


def test_what_an_option_left_out_is_said(quick):
    quick.write("specs/a.yaml", SWEEP + REJECTED)
    assert_every_report_says(
        quick, quick.opspec("run", "-k", "n1", *REPORTS), 0, "-k left out 3 tests"
    )


def test_mlir_files_that_did_not_run_are_named(quick):
    quick.write("specs/a.yaml", REJECTED)
    quick.write("specs/stray.mlir", "")
    quick.write("specs/named.mlir", "")
    quick.write("specs/b.yaml", f"mlir: named.mlir\n{REJECTED}")
    output = quick.opspec("run", "specs").output
    assert "1 MLIR file that no spec names did not run" in output and "specs/stray.mlir" in output


def test_an_empty_shard_is_green_and_merges(quick):
    quick.write("specs/a.yaml", REJECTED)
    for shard in (1, 2):
        ended = quick.opspec("run", f"--shard={shard}/2", f"--json={shard}", "--html=r.html")
        assert ended.status == 0 and "<h1>Red" not in (quick.path / "r.html").read_text()
    assert quick.opspec("merge", 1, 2, "--json=m.json").status == 0


@pytest.mark.parametrize(
    ("options", "text"), [(["specs/a.yaml"], ""), (["-k", "not n1"], ""), ([], "seed: 2\n")]
)
def test_shards_of_other_cases_or_another_commit_do_not_merge(quick, options, text):
    quick.write("specs/a.yaml", SWEEP + REJECTED)
    quick.write("specs/b.yaml", SWEEP + REJECTED)
    assert quick.opspec("run", "--shard=1/2", "--json=1").status == 0
    quick.write("specs/b.yaml", text + SWEEP + REJECTED)
    assert quick.opspec("run", *options, "--shard=2/2", "--json=2").status == 0
    ended = quick.opspec("merge", 1, 2, "--json=m.json")
    assert ended.status == 2 and "not parts of one run" in ended.output


def test_compare_fails_on_tests_that_vanished_unless_that_is_allowed(quick):
    quick.write("specs/a.yaml", SWEEP + REJECTED)
    quick.opspec("run", "--json=old.json")
    quick.opspec("run", "-k", "n1", "--json=new.json")
    ended = quick.opspec("compare", "old.json", "new.json")
    assert ended.status == 1 and "judged 1 of 4 tests" in ended.output
    assert quick.opspec("compare", "old.json", "new.json", "--allow-vanished").status == 0


@pytest.mark.parametrize(
    ("file", "text", "options"),
    [
        ("notes.txt", "", ["--requre-device"]),
        ("notes.txt", "", ["--opspec-seed=x"]),
        ("conftest.py", "import a_module_that_broke", []),
        ("conftest.py", "import os\nos._exit(0)", []),
        ("conftest.py", "import os\ndef pytest_runtest_setup():\n    os.kill(os.getpid(), 9)", []),
    ],
)
@pytest.mark.parametrize("way", ["run", "pytest"])
def test_a_run_that_dies_however_early_leaves_no_green_report(quick, way, file, text, options):
    def run(*more):
        if way == "run":
            return quick.opspec("run", *REPORTS, *more)
        return quick.pytest("--opspec-json=r.json", "--opspec-html", "r.html", REPORTS[2], *more)

    quick.write("specs/a.yaml", REJECTED)
    assert run().status == 0
    quick.write(file, text)
    run(*options)
    assert read_results(quick.path / "r.json").runs[0].ending.startswith("cut short")
    assert "<h1>Red" in (quick.path / "r.html").read_text()
    assert xml.parse(quick.path / "r.xml").find("testsuite").get("failures") == "1"


def test_plain_pytest_replaces_only_a_junit_of_specs_before_it_has_started(quick):
    quick.write("specs/a.yaml", REJECTED)
    quick.write("test_a.py", "def test_it():\n    assert 1 + 1 == 2\n")
    assert quick.pytest("specs", "--junitxml=ours.xml").status == 0
    assert quick.pytest("test_a.py", "--junitxml=other.xml").status == 0
    other = (quick.path / "other.xml").read_text()
    quick.write("conftest.py", "import a_module_that_broke")
    quick.pytest("specs", "--junitxml=ours.xml")
    quick.pytest("test_a.py", "--junitxml=other.xml")
    assert 'failures="1"' in (quick.path / "ours.xml").read_text()
    assert (quick.path / "other.xml").read_text() == other and "opspec." not in other


@pytest.mark.parametrize(
    "words", [("merge", "r.json", "--json=old"), ("compare", "r.json", "r.json", "--html=old")]
)
def test_a_mistyped_option_leaves_no_old_report_of_merge_or_compare(quick, words):
    quick.write("specs/a.yaml", REJECTED)
    quick.opspec("run", "--json=r.json")
    assert quick.opspec(*words).status == 0
    assert quick.opspec(*words, "--mistyped").status == 2
    assert not (quick.path / "old").exists() and (quick.path / "r.json").exists()


@pytest.mark.parametrize("family", ["xunit2", "xunit1"])
def test_a_tests_facts_are_where_its_junit_family_allows_them(quick, family):
    quick.write("specs/a.yaml", REJECTED)
    quick.opspec("run", "--junitxml=r.xml", "-o", f"junit_family={family}")
    test = xml.parse(quick.path / "r.xml").find(".//testcase")
    if family == "xunit1":
        assert test.find("properties/property[@name='opspec.outcome']").get("value") == "passed"
    else:
        assert [each.tag for each in test] == ["system-out"]
        assert "opspec.outcome=passed\n" in test[0].text


def test_a_failures_facts_are_fields_of_the_results(quick):
    quick.write("specs/a.yaml", RIGHT)
    kernel = "def k(x):\n    x += 1\n    return x * 0\nopspec.define_kernel('mine', 'a', k)"
    quick.write("conftest.py", f"import opspec\n{kernel}")
    quick.opspec("run", "--target=mine", "--json=r.json")
    (result,) = json.loads((quick.path / "r.json").read_text())["results"]
    values, changed = result["attempts"][0]["findings"]
    assert (values["kind"], values["output"], values["pattern"]) == ("wrong_values", "y", "zero")
    assert (changed["kind"], changed["input"], changed["count"]) == ("changed_input", "x", 3)
    (read,) = read_results(quick.path / "r.json").results
    note = "note: it also fails with the data: extremes"
    assert f"{read.attempts[0].message}\n{note}" == result["message"]


def test_specs_that_are_not_there_are_not_passed_over(quick):
    quick.write("specs/a.yaml", REJECTED)
    quick.write("empty/notes.txt", "")
    ended = quick.opspec("run", "specs", "empty", *REPORTS)
    assert_every_report_says(quick, ended, 1, "no spec was found in empty")
    (quick.path / "specs/.#a.yaml").symlink_to("an editor's lock")
    assert quick.opspec("run").status == 0
    (quick.path / "specs/theirs").symlink_to("../submodule/specs")
    assert_every_report_says(quick, quick.opspec("run", *REPORTS), 1, "specs/theirs is a link to")
    assert quick.pytest("specs").status == 1


def test_a_run_of_the_last_failures_says_so(quick):
    quick.write("specs/a.yaml", REJECTED)
    quick.write("specs/b.yaml", "graph: [")
    quick.opspec("run")
    quick.write("specs/b.yaml", REJECTED)
    assert_every_report_says(quick, quick.opspec("run", "--lf", *REPORTS), 0, "--lf")


def test_the_pages_of_a_run_and_of_a_comparison_do_not_replace_each_other(quick):
    quick.write("specs/a.yaml", REJECTED)
    quick.opspec("run", *REPORTS)
    compare = ("compare", "r.json", "r.json", "--html")
    assert [quick.opspec(*compare, name).status for name in ("r.html", "c.html", "c.html")] == [
        2,
        0,
        0,
    ]
    assert quick.opspec("run", "--html=c.html").status == 4
