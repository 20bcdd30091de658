"""Slips in entries are errors of `check`, and warnings in a run."""

import pytest
from click.testing import CliRunner

from opspec.cli import main

WORDY = """
sweep:
  - {op: [relu, tanh], M: [4, 8], layout: [NCHW]}
  - {K: [1]}
let: {half: 2 * 1}
inputs: {x: f32}
graph: {y: -x}
"""


def check(suite, keys):
    suite.write("b.yaml", WORDY)
    suite.write(
        "c.yaml", "sweep: {N: [1, 2]}\nlet: {shape: '[N, 3]'}\ninputs: {x: f32}\ngraph: {y: -x}"
    )
    suite.write("pyproject.toml", "[tool.opspec.targets.Mine]\nbase = 'cpu'")
    suite.know(keys)
    return CliRunner().invoke(main, ["check", "a.yaml"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("spec: a, where: TT == f16", "2:20: unknown name 'TT'; did you mean 'T'?"),
        ("spec: '*', where: TT == f16", "unknown name 'TT'; did you mean 'T'?"),
        ("spec: a, where: N > 1 and bits(TT) == 16", "unknown name 'TT'; did you mean 'T'?"),
        ("spec: b, where: lay_out == NCHW", "unknown name 'lay_out'; did you mean 'layout'?"),
        ("spec: a, where: T != f61", "2:25: unknown name 'f61'; did you mean 'f16'?"),
        ("spec: [a, b], where: T != f61", "unknown name 'f61'"),
        ("spec: a, where: T == bf16", "T is never bf16"),
        ("spec: a, where: 'N in [1, 7]'", "N is never 7; it is 1, 2, 3"),
        ("spec: a, where: not (4 == N)", "N is never 4"),
        ("spec: a, where: '[T, N] in [[f16, 1], [f32, 9]]'", "N is never 9"),
        ("spec: a, where: M == 4", "unknown name 'M'"),
        ("spec: a, where: relu == 4", "unknown variable 'relu'; the variables are N, T, case"),
        ("spec: b, where: op == tan", "op is never tan; did you mean 'tanh'?"),
        ("spec: b, where: op == 'rleu'", "op is never rleu; did you mean 'relu'?"),
        ("spec: b, where: layout == NHWC", "layout is never NHWC"),
        ("spec: c, where: 'shape == [3, 3]'", "shape is never [3, 3]; it is [1, 3], [2, 3]"),
        ("spec: a, where: \"case == 'a[f16-N4]'\"", "case is never a[f16-N4]"),
        ("spec: '*', where: spec == 'a'", "spec is never a; it is a.yaml, b.yaml, c.yaml"),
        ("spec: a, where: target != 'cpuu'", "unknown target 'cpuu'"),
        ("spec: a, where: N > T", "cannot compute 1 > f32"),
        ("spec: a, target: cpuu", "2:21: unknown target 'cpuu'; did you mean 'cpu'?"),
        ("spec: a, target: [cpu, hip]", "unknown target 'hip'; did you mean 'rocm'?"),
        ("spec: a, target: 'cpu,vulkan'", "write several targets as a list"),
        ("spec: a, target: 'vulcan*'", "no target is named 'vulcan*'"),
        ("spec: a, target: 'vulkan:defualt'", "did you mean 'default'?"),
        ("spec: a, wrong: {z: 1%}", "unknown output 'z'"),
    ],
)
def test_check_names_the_slip_and_its_line(suite, keys, message):
    result = check(suite, keys)
    assert result.exit_code == 1
    assert "known-failures.yaml:2:" in result.stderr and message in result.stderr


@pytest.mark.parametrize(
    "keys",
    [
        "spec: a, where: bits(T) == 16 and N > 7 and N != N + 1 and seed == 9",
        "spec: '*', where: 'op in [relu, tanh] or K == 1 or T == F16 or half == 2'",
        "spec: a, where: \"case == 'a[f16-N2]' and target == 'Mine'\"",
        "spec: a, target: [CPU, mine, 'rocm:gfx9*', '*:gfx942', 'v*', 'vulkan:pascal']",
        "spec: a, wrong: {y with whole: 1%, '*': 2%}",
    ],
)
def test_check_accepts_what_exists_in_any_of_the_specs(suite, keys):
    result = check(suite, keys)
    assert result.exit_code == 0, result.stderr


def test_an_unknown_name_covers_nothing(suite):
    suite.know("spec: a, where: T != f61")
    assert {each.status for each in suite.run("wrong_result").values()} == {"wrong_result"}


def test_a_run_warns_once_of_each_slip(project):
    for name in "ab":
        project.write(f"{name}.yaml", "sweep: {T: [f32]}\ninputs: {x: 'T[4]'}\ngraph: {y: -x}")
    entries = "- {spec: '*', target: cpuu, reason: r}\n- {spec: a, where: T != f61, reason: r}"
    project.write("known-failures.yaml", f"failures:\n{entries}")
    result = project.opspec("run", ".", "--jobs=1")
    result.assert_outcomes(passed=2, warnings=2)
    result.stdout.fnmatch_lines(["*yaml:2: *unknown target 'cpuu'*", "*yaml:3: *name 'f61'*"])


def test_check_reports_a_name_that_fits_no_spec(suite):
    suite.write("sub/conv_bn.yaml")
    suite.know("spec: [a, 'conv_*', conv_nb]")
    result = CliRunner().invoke(main, ["check", "a.yaml"])
    assert result.exit_code == 1
    assert result.output.count("no spec in or below") == 1
    assert "known-failures.yaml:2:24: " in result.output
    assert "named 'conv_nb'; did you mean 'conv_bn'?" in result.output
