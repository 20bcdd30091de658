"""`opspec explain` beyond IREE's own passes, with faults that those releases really have."""

import importlib.metadata
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from opspec.frontends.mlir.boundary import adapted
from opspec.frontends.mlir.meaning import Translator
from opspec.mlir.reading import parse_module
from opspec.program.held import hold_array
from opspec.program.mlir import Parameter

COMPILERS = Path(__file__).parents[2] / "specs/compilers"
DIVIDED = """
inputs: {x: 'f32[4]', d: 'uniform(f32[4], 1, 2)'}
graph: {same: 'barrier(x)', y: '(1 / d) * same'}
"""
ADDED_ZEROS = """
inputs: {x: 'values(f32[4], [-0.25, 0.5, 1.5, 3.5])'}
graph: {y: 'reciprocal(ceil(x) + full(f32[4], 0))'}
"""


def needs(package, release):
    versions = [each.version for each in importlib.metadata.distributions(name=package)]
    has_it = any(each.startswith(f"{release}.") for each in versions)
    return pytest.mark.skipif(not has_it, reason=f"it needs {package} {release}")


on_onnx_runtime = needs("onnxruntime", "1.32")


def explain(quick, spec, *options, target="onnxruntime"):
    ended = quick.opspec("explain", str(spec), "--target", target, "-o", "out", *options)
    assert ended.status == 0, ended.output
    return ended.output


@on_onnx_runtime
def test_it_names_the_optimizer_and_its_script_and_flag_show_that(quick):
    spec = COMPILERS / "transposed_matvec.yaml"
    output = explain(quick, spec)
    assert "Without the optimizer `MatmulTransposeFusion` the fault is gone." in output
    shown = subprocess.check_output([sys.executable, quick.path / "out/reproduce.py"], text=True)
    mended, wrong = map(float, re.findall(r"off by up to (\S+)", shown))
    assert mended < 1e-5 < 0.1 < wrong
    flag = re.search(r"`(--flag=\S+)`", output)[1]
    again = quick.opspec("explain", str(spec), "--target", "onnxruntime", flag)
    assert "shows no fault" in again.output
    misspelt = quick.opspec("explain", str(spec), "--target", "onnxruntime", flag[:-1])
    assert "has no optimizer 'MatmulTransposeFusio'; did you mean" in misspelt.output


@on_onnx_runtime
def test_it_names_rewrite_rules_that_fail_only_together(quick):
    quick.write("s.yaml", DIVIDED)
    output = explain(quick, "s.yaml")
    assert "Without the rewrite rule `DivMulFusion` the fault is gone." in output
    assert "it fails with `EliminateIdentity` and `DivMulFusion` together." in output


@pytest.mark.slow
@on_onnx_runtime
def test_it_says_when_two_optimizers_have_to_go(quick):
    output = explain(quick, COMPILERS / "transposed_blocks.yaml")
    assert "Removing one optimizer does not mend it" in output
    names = re.search(r"--flag=disabled_optimizers=(\S+)`", output)[1].split(",")
    assert sorted(names) == ["TransposeOptimizer", "TransposeOptimizer_CPUExecutionProvider"]


@on_onnx_runtime
def test_it_blames_no_optimizer_for_a_kernels_fault(quick):
    output = explain(quick, COMPILERS / "f64_shrink.yaml")
    assert "The fault stays with all optimizers off" in output
    assert "disabled_optimizers" not in output + (quick.path / "out/reproduce.py").read_text()


@on_onnx_runtime
def test_a_search_that_runs_out_of_time_names_nothing(quick):
    output = explain(quick, COMPILERS / "transposed_matvec.yaml", "--time", "0.001s")
    assert "The time ran out (--time) before the search ended." in output


def save_model(quick, text, **weights):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    onnx.save(model, quick.path / "m.onnx")


@on_onnx_runtime
def test_it_takes_a_model_as_it_stands(quick):
    text = """g (float[n, 4, 4] a) => (float[n, 4] y) {
        t = Transpose<perm=[0, 2, 1]>(a)
        y = MatMul(t, v)
    }"""
    save_model(quick, text, v=np.arange(4, dtype="f"))
    assert "optimizer `MatmulTransposeFusion`" in explain(quick, "m.onnx", "--dim", "n=3")


def test_an_imported_models_parameters_keep_their_data():
    text = """func.func @main() -> tensor<2xf32> {
      %w = flow.tensor.constant #flow.parameter.named<"model"::"w"> : tensor<2xf32>
      return %w : tensor<2xf32>
    }"""
    module, weights = parse_module(text, "m.mlir"), np.array([7, -9], "f")
    given = replace(module.resources, parameters={Parameter("model", "w"): hold_array(weights)})
    program = Translator(adapted(replace(module, resources=given)), 16)(())
    assert [x.tolist() for x in program.constants.values()] == [[7, -9]]


@pytest.mark.slow
@needs("torch", "2.13")
def test_pytorchs_bisector_names_the_pass(quick):
    quick.write("s.yaml", ADDED_ZEROS)
    output = explain(quick, "s.yaml", target="inductor")
    assert "the subsystem `joint_graph_passes`" in output
    assert "`constant_fold_uniform_value`" in output
    written = sorted(path.name for path in (quick.path / "out").iterdir())
    assert written == ["explanation.md", "reproduce.py"]


@needs("torch", "2")
def test_another_target_is_told_what_to_do_instead(quick):

    quick.write("s.yaml", DIVIDED)
    ended = quick.opspec("explain", "s.yaml", "--target", "torch")
    assert ended.status == 1
    assert "`opspec reduce` finds the smallest graph" in ended.output
