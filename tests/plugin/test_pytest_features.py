import xml.etree.ElementTree as xml

import pytest

from support import WRONG

GOOD = """
tags: [quick]
sweep:
  T: [f32, i32]
levels:
  one: {pick: first(1)}
inputs:
  x: T[3, 5]
graph:
  y: x * x
"""


def with_specs(project):
    project.write("specs/good.yaml", GOOD)
    project.write("specs/wrong.yml", WRONG)
    return project


@pytest.fixture
def suite(project):
    return with_specs(project)


def collected(result):
    return [line for line in result.output.splitlines() if "::" in line]


def test_it_claims_its_own_yaml_only(quick):
    suite = with_specs(quick)
    for name in ("ci/other.yaml", "deep/mine.opspec.yaml", "named.yaml", "mine/a.yaml"):
        suite.write(name, WRONG)
    suite.write("specs/known-failures.yaml", "failures: []\n")
    assert collected(suite.pytest("--collect-only", "-q")) == [
        "deep/mine.opspec.yaml::mine[cpu]",
        "specs/good.yaml::good[f32-cpu]",
        "specs/good.yaml::good[i32-cpu]",
        "specs/wrong.yml::wrong[cpu]",
    ]
    others = suite.pytest("--collect-only", "-q", "named.yaml", "mine", "-o", "opspec_paths=mine")
    assert collected(others) == ["named.yaml::named[cpu]", "mine/a.yaml::a[cpu]"]


def test_a_run_without_specs_imports_nothing_heavy(project):
    project.write(
        "test_light.py",
        """
        import sys

        def test_light():
            assert "opspec.plugin" in sys.modules
            assert not {"numpy", "iree", "pydantic", "yaml", "opspec_lowering"} & sys.modules.keys()
        """,
    )
    project.pytest("-p", "no:hypothesispytest").assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        (["-k", "good[i32-cpu]"], ["good[i32-cpu]"]),
        (["-m", "not quick", "--strict-markers"], ["wrong[cpu]"]),
        (["--level", "one", "--target", "vmvx"], ["good[f32-vmvx]", "wrong[vmvx]"]),
        (["--dtype", "I32,f16"], ["good[i32-cpu]"]),
    ],
)
def test_selection(quick, options, ids):
    result = with_specs(quick).opspec("run", "specs", "--collect-only", "-q", *options)
    assert [line.partition("::")[2] for line in collected(result)] == ids


def test_shards_are_even_and_hold_every_case_once(quick):
    quick.write("a.yaml", f"sweep:\n  n: {list(range(11))}\n{WRONG}")
    options = ("run", "a.yaml", "--collect-only", "-q", "--target", "cpu,vmvx", "--shard")
    first, second = (collected(quick.opspec(*options, part)) for part in ("1/2", "2/2"))
    assert (len(first), len(second), len({*first, *second})) == (12, 10, 22)


def test_a_failure_reads_as_a_report_and_last_failed_reruns_it(suite):
    result = suite.pytest("specs")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(
        [
            "wrong result on cpu (*), IREE 3.*",
            "specs/wrong.yml:4:6: y f32[[]7]: 7 of 7 elements are wrong",
            "  index*got*expected*allowed",
            "files: .pytest_cache/d/opspec-failures/wrong-cpu",
            "rerun: opspec run 'specs/wrong.yml::wrong[[]cpu]' --target=cpu",
            "cpu  2 passed, 1 wrong result *",
        ]
    )
    result.stdout.no_fnmatch_line("*Traceback*")
    suite.pytest("specs", "--lf").assert_outcomes(failed=1)
    suite.opspec("run", "specs/wrong.yml::wrong[cpu]", "--target=cpu").assert_outcomes(failed=1)
    suite.opspec("run", ".pytest_cache/d/opspec-failures/wrong-cpu").assert_outcomes(failed=1)


def test_a_bad_spec_stops_no_other_unless_x_says_so(suite):
    suite.write("specs/bad.yaml", "grahp: {}\n")
    result = suite.pytest("specs")
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(["specs/bad.yaml:1:1: unknown key 'grahp'; did you mean 'graph'?"])
    suite.pytest("specs/wrong.yml", "specs/good.yaml", "-x").assert_outcomes(failed=1)


def test_compiled_is_never_a_pass(suite):
    suite.write(
        "pyproject.toml", "[tool.opspec.targets.far]\nbase = 'rocm:gfx90a'\ndevice = 'hip://99'\n"
    )
    options = ("run", "specs/good.yaml", "--target", "cpu,far")
    result = suite.opspec(*options, "--no-require-device", "--junitxml=report.xml")
    assert result.ret == 0
    assert result.parseoutcomes() == {"passed": 2, "compiled": 2}
    cases = xml.parse(suite.path / "report.xml").iter("testcase")
    skipped = [case.get("name") for case in cases if case.find("skipped") is not None]
    assert skipped == ["good[f32-far]", "good[i32-far]"]
    suite.opspec(*options).assert_outcomes(passed=2, failed=2)


def test_expect_error_passes_only_on_a_matching_rejection(project):
    body = "inputs:\n  x: f32[2, n]\ngraph:\n  y: x @ x\n"
    project.write("a.yaml", f"sweep:\n  n: [3, 2, -1]\nexpect_error: inner extents\n{body}")
    result = project.pytest("a.yaml")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["*but it was accepted", "*but it was rejected with: *got -1"])


def test_a_case_over_the_memory_limit_fails_with_the_estimate(project):
    project.write("a.yaml", "inputs:\n  x: f32[4096, 4096]\ngraph:\n  y: relu(x)\n")
    result = project.opspec("run", "a.yaml", "--max-memory", "100MB")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*a.yaml:3: needs about * over --max-memory 100.0 MiB"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--target", "vulcan"], "unknown target 'vulcan'; did you mean 'vulkan'?"),
        (["--level", "onee"], "did you mean 'one'?"),
        (["--shard", "3/2"], "--shard must be I/N"),
        (["--max-memory", "lots"], "--max-memory must be a size"),
        (["--iree", "nowhere"], "there is no iree-compile in"),
    ],
)
def test_a_bad_option_is_a_usage_error(quick, options, words):
    result = with_specs(quick).opspec("run", "specs", *options)
    assert result.status == pytest.ExitCode.USAGE_ERROR
    assert words in result.output and "Traceback" not in result.output
