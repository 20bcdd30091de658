import json

import jsonschema
import pytest
import yaml
from click.testing import CliRunner

from opspec.cli import main
from opspec.run.discovery import is_spec_file
from support import ROOT

SPEC = """
sweep:
  T: [f16, bf16]
inputs:
  a: T[4, 8]
  b: T[8, 2]
graph:
  c: a @ b
  y: relu(c * 2 + iota(T[2], 0))
"""


@pytest.fixture
def invoke(project):
    project.write("dot.yaml", SPEC)
    return lambda *arguments: CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_check_lists_cases_and_reports_every_bad_spec(invoke, project):
    project.write("a.yaml", SPEC.replace("8, 2", "7, 2"))
    project.write("b.yaml", "graph: 3\n")
    result = invoke("check", ".")
    assert result.exit_code == 1
    assert "dot[f16]\ndot[bf16]\ndot.yaml: 2 points, 0 invalid, 2 chosen\n" in result.stdout
    assert (
        "a.yaml:7:6: matmul 'c': inner extents must be equal, got 8 of f16[4, 8]" in result.stderr
    )
    assert "b.yaml:1:8: graph must be a mapping" in result.stderr


@pytest.mark.parametrize(
    "keyword", ["f16", "dot[f16]", "dot.yaml::dot[f16-cpu]", "dot and not bf16"]
)
def test_lower_prints_one_case_with_its_lines(invoke, keyword):
    text = invoke("lower", "dot.yaml", "-k", keyword).stdout
    assert text.count("func.func @main") == 1
    assert "bf16" not in text
    matmul = next(line for line in text.splitlines() if "linalg.matmul" in line)
    assert 'loc("dot.yaml":7:6)' in matmul


def test_fusion_styles(invoke):
    def counts(fusion):
        text = invoke("lower", "dot.yaml", "-k", "f16", "--fusion", fusion).stdout
        return text.count("linalg.generic"), text.count("util.optimization_barrier")

    assert [counts(fusion) for fusion in ("auto", "split", "merged")] == [(5, 0), (5, 5), (1, 0)]


def test_a_file_name_stays_text_in_the_mlir(invoke, project):
    project.write('a") }\n@main(.yaml', SPEC)
    result = project.opspec("run", ".", "-k", "main and bf16")
    result.assert_outcomes(passed=1, deselected=3)


def test_no_match_lists_the_cases(invoke):
    result = invoke("lower", "dot.yaml", "-k", "f32")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "dot[f16], dot[bf16]" in result.stderr


def test_the_schema_takes_the_shipped_specs_and_no_unknown_key(invoke):
    validator = jsonschema.Draft202012Validator(json.loads(invoke("schema").stdout))
    for path in filter(is_spec_file, (ROOT / "specs").rglob("*")):
        validator.validate(yaml.load(path.read_text(), yaml.CSafeLoader))
    assert not validator.is_valid({"graph": {"y": "x"}, "input": {}})


def test_targets_shows_flags_and_what_is_missing(invoke, project):
    project.write(
        "pyproject.toml",
        "[tool.opspec.targets.o3]\nbase = 'cpu'\nflags = ['--iree-opt-level=O3']\n",
    )
    text = invoke("targets", "o3", "rocm:gfx908").stdout
    assert "o3: runs on " in text and "  --iree-opt-level=O3\n" in text
    assert "rocm:gfx908: compiles only; no " in text


def test_bench_times_only_what_passed_and_compares(invoke, project):
    project.write(
        "wrong.yaml", "inputs:\n  x: f32[7]\ngraph:\n  y: exp(x)\ntolerance:\n  f32: {scale: 0}\n"
    )
    first = invoke("bench", ".", "-k", "wrong or f16", "--seconds", "0.02", "--json", "a.json")
    assert first.exit_code == 1
    assert "not timed: wrong result" in first.stdout
    (timing,) = json.loads((project.path / "a.json").read_text())["results"]
    assert (timing["case"], timing["flops"], timing["bytes"]) == ("dot[f16]", 128, 112)
    second = invoke("bench", "dot.yaml", "-k", "f16", "--seconds", "0.02", "--compare", "a.json")
    assert second.exit_code == 0
    assert "GFLOP/s" in second.stdout and (
        "x slower" in second.stdout or "x faster" in second.stdout
    )
    assert "left alone" in invoke("bench", "dot.yaml", "--json", "dot.yaml").stderr


@pytest.mark.parametrize(
    ("option", "hint"),
    [("--taget=cpu", "did you mean '--target'?"), ("--iree-opt-level=O3", "--flag=--iree-opt")],
)
def test_an_unknown_option_of_run_gets_a_hint(quick, option, hint):
    ended = quick.opspec("run", option)
    assert ended.status == 4 and hint in ended.output


def test_a_test_id_in_place_of_a_path_is_told_how_to_be_written(invoke):
    refused = invoke("lower", "dot.yaml::dot[f16-cpu]")
    assert refused.exit_code == 2
    assert "dot.yaml -k 'dot[f16-cpu]'" in refused.stderr
    assert "// dot[f16]" in invoke("lower", "dot.yaml", "-k", "dot[f16-cpu]").stdout
