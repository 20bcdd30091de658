import os
import random
from pathlib import Path

import pytest
import yaml

from opspec.run.known.entries import read_entries
from opspec.tools.known_failures.mistakes import EntryLinter

BOTH = ["cpu", "vulkan"]


def failing(*parts, status="wrong_result"):
    return lambda test: status if any(part in test for part in parts) else "passed"


def entries(text, *keys):
    return [tuple(each.get(key) for key in keys) for each in yaml.safe_load(text)["failures"]]


def test_a_new_file_reads_as_if_written_by_hand(suite):
    assert suite.settle(failing("f16-N2-v", "f16-N3-v"), targets=BOTH) == (
        "failures:\n"
        "  - spec: a\n"
        "    target: vulkan\n"
        "    device: llvmpipe\n"
        "    iree: '3.14'\n"
        "    where: T == f16 and N in [2, 3]\n"
        "    stage: compare\n"
        "    message: y has another type\n"
        "    reason: new\n"
    )


def test_specs_and_targets_that_fail_alike_share_an_entry(suite):
    suite.write("b.yaml")
    text = suite.settle(failing("f16", status="compile_error"), targets=BOTH)
    assert entries(text, "spec", "target", "where", "message") == [
        (["a", "b"], BOTH, "T == f16", r"op \(x\) needs \d+ <f16>")
    ]


def test_an_entry_covers_no_case_that_did_not_run(suite):
    suite.settle(lambda test: "crash" if "f16-N2" in test else None)
    assert suite.covered("crash") == ["a[f16-N2-cpu]"]


@pytest.mark.parametrize("other", ["cpu:generic", "mine"])
def test_an_entry_leaves_out_a_target_that_shares_its_backend(suite, other):
    text = suite.settle(failing("-cpu]"), targets=["cpu", other])
    assert entries(text, "where") == [("target == 'cpu'",)]


def test_the_seed_and_fusion_that_a_failure_needed_are_kept(suite):
    text = suite.settle("wrong_result", seed=5, fusion="merged")
    assert entries(text, "where", "fusion") == [("seed == 5", "merged")]


def test_the_nearest_file_takes_the_entry_and_tells_namesakes_apart(suite):
    suite.write("sub/a.yaml", "inputs: {x: f32}\ngraph: {y: -x}")
    suite.write("sub/inf.yaml", "inputs: {x: f32}\ngraph: {y: -x}")
    suite.write("known-failures.yaml", "")
    text = suite.settle(failing("a[f", "inf"))
    assert entries(text, "spec") == [(["./a.yaml", "inf"],)]
    assert not Path("sub/known-failures.yaml").exists()


def test_a_bad_spec_never_becomes_an_entry(suite):
    suite.run("bad_spec")
    result = suite.update("--reason", "new")
    assert "not listed: a.yaml::a[f32-N1], as a bad spec takes no entry" in result.output
    assert not suite.file.exists()


def test_additions_need_a_reason(suite):
    suite.run(failing("N1"))
    result = suite.update()
    assert (result.exit_code, suite.file.exists()) == (1, False)
    assert "2 tests failed in the last run; say why with --reason" in result.output


@pytest.mark.parametrize("name", ["a.yaml", "known-failures.yaml"])
def test_a_file_that_changed_since_the_run_is_refused(suite, name):
    suite.know("spec: a")
    suite.run("passed")
    before = suite.file.read_text()
    os.utime(name, (2**33, 2**33))
    assert f"{name} has changed since the last run" in suite.update().output
    assert suite.file.read_text() == before


def test_a_file_that_changed_during_the_run_is_refused(suite):
    suite.know("spec: a, where: N == 1")
    suite.run("passed")
    suite.know("spec: a, where: N == 2")
    os.utime(suite.file, (1, 1))
    assert "has changed since the last run" in suite.update().output


def test_without_a_run_it_says_so(suite):
    assert "no run is recorded" in suite.update("--cache-dir", ".").output


@pytest.mark.parametrize(
    ("entry", "status", "targets", "left"),
    [
        ("spec: a", "passed", ["cpu"], None),
        ("spec: a, iree: 3.14, target: [cpu, vulkan]", "passed", BOTH, None),
        ("spec: a, stage: compile", "compiled", ["rocm"], None),
        ("spec: a, stage: compare", "compiled", ["rocm"], {}),
        ("spec: a, target: vulkan", "passed", ["cpu"], {}),
        ("spec: a, iree: 3.10", "passed", ["cpu"], {}),
        ("spec: a, iree: '>=3.3'", "passed", ["cpu"], {"iree": ">=3.3,!=3.14.*"}),
        ("spec: a, iree: '>=3.14,<3.15'", "passed", ["cpu"], None),
        ("spec: a, fusion: [auto, split]", "passed", ["cpu"], {"fusion": "split"}),
        ("spec: a, target: [cpu, vulkan]", "passed", ["cpu"], {"target": "vulkan"}),
        ("spec: [a, b]", failing("b["), ["cpu"], {"spec": "b"}),
        ("spec: [a, b]", lambda t: "passed" * ("a[" in t), ["cpu"], {"spec": "b"}),
        ("spec: a", failing("f16"), ["cpu"], {"where": "not (T == f32)"}),
        ("spec: a", failing("vulkan"), BOTH, {"where": "not (target == 'cpu')"}),
        ("spec: a", lambda t: "passed" * ("N1" in t), ["cpu"], {"where": "not (N == 1)"}),
        ("spec: '*'", failing("b["), ["cpu"], {"where": "not (spec == 'a.yaml')"}),
        (
            "spec: a, target: [cpu, cuda], where: N > 1",
            failing("N3"),
            ["cpu"],
            {"where": ["N > 1", "not (target == 'cpu' and N == 2)"]},
        ),
    ],
)
def test_only_what_is_stale_goes(suite, entry, status, targets, left):
    suite.write("b.yaml")
    suite.know(entry)
    (before,) = yaml.safe_load(suite.file.read_text())["failures"]

    def only_named(test):
        return status(test) if "a[" in test or "spec: a" not in entry else None

    text = suite.settle(only_named if callable(status) else status, targets=targets)
    assert yaml.safe_load(text)["failures"] == (None if left is None else [before | left])


LINKED = "--flag=--iree-llvmcpu-link-embedded=false"


@pytest.mark.parametrize(
    ("keys", "run", "why"),
    [
        ("stage: compile", {"options": [LINKED]}, LINKED),
        ("stage: compare", {"options": ["--allow=tf32"]}, "--allow=tf32"),
        ("stage: compare", {"options": ["--data=given"]}, "--data=given"),
        ("stage: compare", {"seed": 3}, "--seed=3"),
        ("where: seed > 1", {"seed": 3}, "--seed=3"),
        ("stage: compare", {"fusion": "split"}, "--fusion=split"),
        ("stage: compile", {"iree": "3.10.0", "options": ["--iree=3.10"]}, "--iree=3.10"),
        ("iree: 3.14", {"options": ["--iree=build/tools"]}, "--iree=build/tools"),
        ("iree: '>=3.14'", {"iree": "unknown"}, "an IREE with no version"),
        ("message: timeout", {"options": ["--timeout=900"]}, "--timeout=900"),
    ],
)
def test_a_pass_under_other_conditions_drops_nothing(suite, keys, run, why):
    suite.know(f"spec: a, {keys}")
    before = suite.file.read_bytes()
    suite.run("passed", **run)
    assert f"known-failures.yaml:2:3: kept, since the run had {why}" in suite.update().stderr
    assert suite.file.read_bytes() == before


@pytest.mark.parametrize(
    ("keys", "run"),
    [
        ("flags: --iree-llvmcpu-link-embedded=false", {"options": [LINKED]}),
        ("stage: compile", {"options": ["--allow=tf32", "--data=given", "--jobs=1"]}),
        ("data: given", {"options": ["--data=given"]}),
        ("where: seed == 3", {"seed": 3}),
        ("fusion: split", {"fusion": "split"}),
        ("iree: 3.10", {"iree": "3.10.0", "options": ["--iree=3.10"]}),
    ],
)
def test_a_pass_under_the_entrys_own_conditions_drops_it(suite, keys, run):
    suite.know(f"spec: a, {keys}")
    assert suite.settle("passed", **run) == "failures:\n"


def test_a_failure_under_a_flag_is_listed_for_that_flag_only(suite):
    suite.settle("compile_error", options=[LINKED])
    assert not suite.covered("compile_error")


def test_an_entry_stays_behind_an_earlier_failure_and_goes_before_a_later_one(suite):
    suite.know("spec: a, stage: compare")
    assert entries(suite.settle("compile_error"), "stage") == [("compare",), ("compile",)]
    assert entries(suite.settle("wrong_result"), "stage") == [("compare",)]


COMMENTED = """\
# Häuptling 🐛
failures:  # in order
# the first
-   spec: a  # stale
    where: N == 1
    reason: >-  # folded
        one # not a comment

-   spec: a
    where:
      - N == 2  # why 2
    reason: 'two'
    # of the second

# the end
version: 1"""
UPDATED = """\
# Häuptling 🐛
failures:  # in order
# the first
# stale
# folded

-   spec: a
    where: [N == 2, not (T == f32)]  # why 2
    reason: 'two'
    # of the second
- spec: a
  target: cpu
  iree: '3.14'
  where: N == 3
  stage: compare
  message: y has another type
  reason: new

# the end
version: 1"""


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_comments_order_and_line_endings_are_kept(suite, mark, newline):
    suite.file.write_bytes((mark + COMMENTED.replace("\n", newline)).encode())
    assert suite.settle(failing("f16-N2", "N3")) == mark + UPDATED.replace("\n", newline)


@pytest.mark.parametrize(
    "text",
    [
        "# only this",
        "version: 1  # only this",
        "failures:  # only this\n",
        "---\nfailures: []  # only this\nversion: 1\n...\n",
        "failures:\n  - {spec: a, stage: compile, reason: r}  # only this",
    ],
)
def test_an_entry_can_be_added_to_a_file_with_none(suite, text):
    suite.write("known-failures.yaml", text)
    updated = suite.settle("crash")
    assert "# only this" in updated
    assert entries(updated, "stage") == [("run",)]


def test_an_entry_that_others_lean_on_is_left_to_its_author(suite):
    text = "failures:\n- {spec: a, reason: &why r}\n- {spec: b, reason: *why}\n"
    suite.write("known-failures.yaml", text)
    suite.run("passed")
    assert "cannot change these entries without changing others" in suite.update().output
    assert suite.file.read_text() == text


AWKWARD = """
sweep:
  - {T: [f32, f16], op: [relu, "it's", T, "no"], v: [0.0, -0.0, .nan, [1, 2], true]}
  - {N: [1, 2], table: [[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14], []]}
levels: {default: {pick: pairwise}}
inputs: {x: f32}
graph: {y: -x}
"""


@pytest.mark.parametrize("seed", range(12))
def test_any_run_is_green_after_its_update(suite, seed):
    suite.write("b.yaml", AWKWARD)
    draw = random.Random(seed)
    for _ in range(3):
        statuses = ["passed", "passed", "wrong_result", "compile_error", "crash", None]
        parts = ["f16", "N1", "relu", "vulkan", "b[", "nan", "v-0", "v0", "table", "generic", ""]
        rules = [(draw.sample(parts, 2), draw.choice(statuses)) for _ in range(8)]

        def status(test, rules=rules):
            return next((s for some, s in rules if all(p in test for p in some)), "passed")

        targets = draw.sample(["cpu", "cpu:generic", "vulkan"], 2)
        suite.settle(status, targets=targets, level=draw.choice(["default", "all"]))
    if suite.file.exists():
        assert not list(EntryLinter().lint_file(read_entries(suite.file.resolve())))


def test_the_command_reads_what_pytest_recorded(project):
    spec = "sweep: {T: [f32, i32]}\ninputs: {x: 'T[64]'}\ngraph: {y: x * x}\n"
    project.write("specs/a.yaml", spec + "tolerance: {f32: {scale: 0}}")
    project.write("known-failures.yaml", "failures:\n- {spec: a, where: T == i32, reason: old}")
    project.opspec("run", "specs", "--jobs=1").assert_outcomes(failed=2)
    project.opspec("known-failures", "update", "--reason", "too strict").stdout.fnmatch_lines(
        ["known-failures.yaml:2:3: stale in 1 test; dropped (old)", "*added*T == f32*wrong: {y*"]
    )
    project.opspec("run", "specs", "--jobs=1").assert_outcomes(passed=1, xfailed=1)
