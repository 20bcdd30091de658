"""ONNX Runtime, PyTorch and IREE's front ends."""

import functools
import importlib.util
import runpy
import subprocess
import sys

import pytest

import opspec
from opspec.backends.protocol import CompileTask
from opspec.errors import OpspecError
from opspec.frontends.yaml.spec import YamlSpec
from opspec.run.options import Options
from opspec.run.prepared import PreparedCase
from opspec.run.runner import Runner
from opspec.run.selection import find_spec_files
from opspec.run.settings import Settings
from opspec.run.targets import resolve_targets
from support import (
    RIGHT,
    ROOT,
    WRONG,
    case_of,
    code_blocks,
    needs_extra,
    outcomes_of,
    program_of,
    spec_of,
    target_named,
)

TORCH = pytest.param("torch", marks=needs_extra("torch"))
# Literal values at the edges where these systems' ops mean something else.
EXAMPLES = [path for path in find_spec_files([ROOT / "specs"]) if path.name.startswith("examples")]
LAYER = """
inputs:
  x: f32[dynamic(3), 4]
constants:
  w: f32[4, 2]
  b: f32[2]
graph:
  y: relu(reshape(x, [shape(x)[0], -1]) @ w + b)
"""


def source_of(text, target, via="linalg"):
    (resolved,) = resolve_targets([target], Settings(), via=via)
    return resolved.backend.source(CompileTask(program_of(text), resolved))


@pytest.mark.parametrize("target", ["onnxruntime", TORCH])
def test_the_edges_of_our_ops_hold(target):
    cases = [case for path in EXAMPLES for case in YamlSpec(path).cases()]
    with Runner(Options(jobs=1, data="given")) as runner:
        outcomes = [row[0] for row in runner.run_all(cases, [target_named(target)])]
    assert not [str(each) for each in outcomes if each.failed]
    # BitCast is newer than the lowest ONNX that we allow.
    too_new = sum("cannot write BitCast" in each.message for each in outcomes)
    assert sum(each.status == "passed" for each in outcomes) + too_new > 0.8 * len(outcomes)


def test_onnx_gets_its_own_ops_initializers_and_dynamic_extents():
    source = source_of(LAYER, "onnxruntime")
    assert all(f"make_node('{op}'" in source for op in ("Shape", "MatMul", "Add", "Relu"))
    assert "['x_0', 4]" in source and "'w')" in source.partition("initializer=")[2]


@needs_extra("torch")
def test_pytorch_gets_views_and_dynamic_extents():
    source = source_of(LAYER.replace("@ w", "@ transpose(transpose(w)[:, 0:])"), "torch")
    assert "x.reshape([x.shape[0], -1])" in source and "self.c_w.permute([1, 0])" in source


def test_an_op_is_guarded_only_where_the_data_may_need_it():
    text = "inputs:\n  x: f32[5]\n  i: {}\ngraph:\n  y: gather(x, i)\n"
    assert "Clip" in source_of(text.format("i64[9]"), "onnxruntime")
    assert "Clip" not in source_of(text.format("integers(i64[9], 0, 4)"), "onnxruntime")


@pytest.mark.parametrize("target", ["onnxruntime", TORCH])
def test_names_stay_text(target):
    text = "inputs:\n  torch: f32[2]\n  t1: f32[2]\n  add_1: f32[2]\nconstants:\n  a.b: f32[2]\n"
    text += "graph:\n  y: torch + t1 + add_1 + a.b\noutputs: [y, t1]\n"
    assert case_of(text).run(target).status == "passed"


def test_what_onnx_lacks_is_unsupported():
    outcomes = outcomes_of(
        "inputs:\n  x: f32[3]\ngraph:\n  y: lgamma(x)\n",
        "inputs:\n  x: f64[1, 1, 3]\ngraph:\n  y: conv(x, x)\n",
        RIGHT,
        target="onnxruntime",
        jobs=1,
    )
    no_op, no_kernel, after = outcomes.values()
    assert no_op.status == "unsupported" and "lgamma" in no_op.message
    assert no_kernel.status == "unsupported" and "Conv" in no_kernel.message
    assert after.status == "passed"


@pytest.mark.parametrize(
    ("x", "y", "status"),
    [
        ("full(i32[2, 3], 2000000000)", "reduce_sum(x, 1)", "passed"),
        ("full(i64[2, 3, 2], 9000000000000000001)", "reduce_sum(x, [0, 1])", "passed"),
        ("full(i32[3], 2000000000)", "einsum([x], 'a->')", "unsupported"),
        ("values(f32[2], [0.9, 2.5])", "convert(convert(x, u4), f32)", "passed"),
        ("full(i32, 1)", "one_hot(x, 3)", "passed"),
        ("full(f8e4m3fn[2, 2], 3)", "scaled_matmul(x, x, x, x, block_size=1)", "unsupported"),
        ("f32[1, 1, 2]", "conv_transpose(x, x, output_padding=1, dilation=2)", "unsupported"),
    ],
)
def test_where_onnx_means_something_else_no_result_is_wrong(x, y, status):
    assert case_of(f"inputs:\n  x: {x}\ngraph:\n  y: {y}\n").run("onnxruntime").status == status


def test_a_liberty_is_taken_only_with_the_ops_that_need_it():
    target, text = target_named("onnxruntime"), "inputs:\n  x: f32[3]\ngraph:\n  y: {}(x)\n"
    assert target.liberties(program_of(text.format("sigmoid")).graph) == {"fast_math@sigmoid"}
    assert not target.liberties(program_of(text.format("erf")).graph)


@pytest.mark.parametrize("target", ["onnxruntime", TORCH])
def test_a_reports_script_needs_only_that_system(target, tmp_path):
    case, resolved = case_of(LAYER), target_named(target)
    task = CompileTask(program_of(LAYER), resolved)
    steps = resolved.backend.reproducer(task, "compare", lambda: {"y": case.expected["y"] + 2}, "")
    (script,) = code_blocks("\n".join(steps), "python")
    assert "opspec" not in script
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert float(done.stdout.split()[6]) == pytest.approx(2), done.stderr


@pytest.mark.slow
def test_three_compilers_share_a_summary_a_page_and_known_failures(quick):
    quick.write("pyproject.toml", '[tool.opspec.targets.imported]\nbase = "cpu"\nvia = "onnx"\n')
    quick.write("wrong.yaml", WRONG)
    run = "run", "wrong.yaml", "--target=vmvx,onnxruntime,imported", "--html=page.html"
    output = quick.opspec(*run).output
    assert "3 failed" in output and "; via onnx; allows narrow, narrow_sums with" in output
    assert "allows fast_math with" in output
    assert "IREE 3.14.0, ONNX Runtime 1." in (quick.path / "page.html").read_text("utf-8")
    assert quick.opspec("known-failures", "update", "--reason=inexact").status == 0
    listed = (quick.path / "known-failures.yaml").read_text()
    assert "release: " in listed and "via: onnx" in listed
    assert "3 xfailed" in quick.opspec(*run).output


def test_targets_share_each_reference(monkeypatch):
    from opspec.reference.registry import REFERENCES

    calls, relu = [], REFERENCES["relu"]
    counting = functools.wraps(relu)(lambda **given: calls.append(1) or relu(**given))
    monkeypatch.setitem(REFERENCES, "relu", counting)
    counts = []
    for names in (["onnxruntime"], ["onnxruntime", "onnxruntime:cpu", "vmvx"]):
        with Runner(options := Options(cache=False)) as runner:
            trial = PreparedCase(
                spec_of(LAYER).cases()[0], resolve_targets(names, Settings()), options
            )
            assert {each.status for each in runner.finish(trial)} == {"passed"}
        counts.append(len(calls))
    assert counts[1] == 2 * counts[0] > 0


@pytest.mark.parametrize("via", ["onnx", TORCH])
@pytest.mark.slow
def test_irees_front_ends_take_several_cases_at_once(via):
    assert "!torch.vtensor<[?,4],f32>" in source_of(LAYER, "cpu", via)
    cases = [spec_of(LAYER.replace("relu", op)).cases()[0] for op in ("relu", "abs")]
    targets = resolve_targets(["cpu"], Settings(), via=via)
    with Runner(Options(jobs=1)) as runner:
        assert [row[0].status for row in runner.run_all(cases, targets)] == ["passed"] * 2


@needs_extra("torch")
@pytest.mark.parametrize(
    ("dtype", "status"), [("f32", "passed"), ("u16", "unsupported")], ids=["listed", "lacking"]
)
def test_what_pytorchs_importer_cannot_take_is_no_compile_error(dtype, status):
    text = f"inputs:\n  x: {dtype}[2]\nconstants:\n  c: {dtype}[3]\ngraph:\n  y: concat([x, c])\n"
    targets = resolve_targets(["cpu"], Settings(), via="torch")
    with Runner(Options(jobs=1)) as runner:
        assert [row[0].status for row in runner.run_all([spec_of(text).cases()[0]], targets)] == [
            status
        ]


@needs_extra("torch")
def test_pytorchs_importer_takes_a_graph_with_no_inputs():
    (case,) = spec_of("constants:\n  c: f32[3]\ngraph:\n  y: c + 1\n").cases()
    targets = resolve_targets(["cpu"], Settings(), via="torch")
    with Runner(Options(jobs=1)) as runner:
        assert [row[0].status for row in runner.run_all([case], targets)] == ["passed"]


def test_an_export_holds_the_front_ends_mlir(quick):
    quick.write("layer.yaml", LAYER)
    assert quick.opspec("export", "layer.yaml", "--via=onnx", "-o", "out").status == 0
    assert '"onnx.MatMul"' in (quick.path / "out/layer/model.mlir").read_text()
    assert "1 passed" in quick.opspec("run", "out").output


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("onnxruntime:migrafx", {}, "has no execution provider 'migrafx'"),
        ("onnxruntime@latest", {}, "is not a release of ONNX Runtime"),
        ("onnxruntime", {"flags": ["--iree-opt-level=O3"]}, "takes flags as KEY=VALUE"),
        ("onnxruntime", {"via": "onnx"}, "--via is for IREE's targets"),
        ("inductor:cu da", {}, "is not a device"),
    ],
)
def test_a_target_that_cannot_run_is_refused(name, options, message):
    with pytest.raises(OpspecError, match=message):
        resolve_targets([name], Settings(), **options)


@pytest.mark.parametrize(
    ("name", "via", "extra"),
    [
        ("inductor", "linalg", "torch"),
        ("onnxruntime", "linalg", "onnxruntime"),
        ("cpu", "torch", "torch"),
    ],
)
def test_a_missing_extra_gives_its_install_line(monkeypatch, name, via, extra):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == extra else find(n))
    with pytest.raises(OpspecError, match=rf"pip install 'opspec\[{extra}\]'"):
        resolve_targets([name], Settings(), via=via)


def test_emitting_and_importing_keeps_the_reference(tmp_path):
    round_trip = runpy.run_path(str(ROOT / "benchmarks/onnx_round_trip.py"))["round_trip"]
    paths = [path for path in EXAMPLES if path.stem == "examples"]
    folders = (tmp_path / path.parent.name for path in paths)
    cases = (opspec.load(path).cases()[0] for path in paths)
    assert set(map(round_trip, cases, folders)) == {"same"}
