"""MLIR files as users have them."""

import subprocess

import pytest

import opspec
from opspec.backends.iree.toolchain import find_toolchain

DOUBLE = """\
func.func @double(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = arith.addf %x, %x : tensor<3xf32>
  return %y : tensor<3xf32>
}
"""
CHECKED = """\
func.func private @verify(%x: tensor<2xf32>) {
  %y = stablehlo.multiply %x, %x : tensor<2xf32>
  check.expect_almost_eq_const(%y, dense<[2.25, 9.0]> : tensor<2xf32>) : tensor<2xf32>
  return
}
func.func @squares() {
  %x = util.unfoldable_constant dense<[1.5, -3.0]> : tensor<2xf32>
  call @verify(%x) : (tensor<2xf32>) -> ()
  return
}
"""
LOOK_UP = """\
util.func public @f(%a: tensor<?x?xf32>, %b: tensor<7x5xf32>, %row: index)
    -> (tensor<?x5xf32>, f32) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %a, %c0 : tensor<?x?xf32>
  %e = tensor.empty(%m) : tensor<?x5xf32>
  %z = linalg.fill ins(%zero : f32) outs(%e : tensor<?x5xf32>) -> tensor<?x5xf32>
  %r = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<7x5xf32>) outs(%z : tensor<?x5xf32>)
    -> tensor<?x5xf32>
  %x = tensor.extract %r[%row, %row] : tensor<?x5xf32>
  util.return %r, %x : tensor<?x5xf32>, f32
}
"""


def printed(text, flag):
    command = [find_toolchain().compiler.with_name("iree-opt"), flag]
    return subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: f"module @wrapped {{\n{text}}}\n",
        lambda text: "\ufeff" + text.replace("\n", "\r\n").replace("  ", "\xa0 "),
        lambda text: printed(text, "--mlir-print-op-generic"),
        lambda text: printed(text, "--emit-bytecode"),
    ],
)
def test_any_form_of_a_file_means_the_same(cases, saved):
    (case,) = cases(saved(DOUBLE))
    assert case.id == "f[double]"
    assert case.expected["result0"].tolist() == (2 * case.inputs["arg0"]).tolist()
    assert "@main(" in case.mlir()


def test_each_public_function_of_each_part_is_a_case(cases):
    found = cases(f"// RUN: anything\n// -----\n{DOUBLE}// -----\n{CHECKED}{DOUBLE}")
    assert [case.id for case in found] == ["f[double]", "f[squares]", "f[double_2]"]
    assert "stablehlo" not in found[2].mlir()


def test_data_comes_from_the_signature_and_indices_are_in_range(cases):
    (case,) = cases(LOOK_UP)
    assert [array.shape for array in case.inputs.values()] == [(12, 7), (7, 5), ()]
    assert 0 <= case.inputs["arg2"] < 5
    outcome = case.run()
    assert (outcome.status, outcome.verdict.checked) == ("passed", 1), outcome
    assert not case.check({name: 1.001 * y for name, y in case.expected.items()}).ok


def test_a_command_in_the_comments_gives_the_data(cases):
    (case,) = cases(f"// iree-run-module --input='3xf32=[1, 2.5, nan]'\n{DOUBLE}")
    assert str(case.expected["result0"].tolist()) == "[2.0, 5.0, nan]"
    assert [each.data_set for each in case.datasets()] == ["given", "random"]


def test_resources_are_read_and_elided_floats_are_generated(cases):
    text = DOUBLE.replace("  %y", "  %c = arith.constant dense_resource<w> : tensor<3xf32>\n  %y")
    text = text.replace("%x, %x", "%c, %c")
    data = '{-# dialect_resources: {builtin: {w: "0x040000000000803F0000004000004040"}} #-}\n'
    assert cases(text + data)[0].expected["result0"].tolist() == [2, 4, 6]
    assert all(1 <= y <= 2 for y in cases(text)[0].expected["result0"])
    with pytest.raises(opspec.SpecError, match=r"f.mlir:2:8: the data of this .*i32> is elided"):
        cases(text.replace("f32", "i32").replace("addf", "addi"))[0].mlir()


def test_both_the_device_and_the_evaluator_must_meet_a_check(cases):
    (case,) = cases(CHECKED)
    assert case.run().status == "passed"
    assert not case.check({"check0": [2.25, 9.001]}).ok
    (changed,) = cases(CHECKED.replace("9.0", "9.001"))
    assert "f.mlir:3:3: the check's values" in str(changed.check({"check0": [2.25, 9.001]}))


def test_beside_a_graph_the_file_is_compiled_and_the_graph_judges(cases):
    swept = DOUBLE.replace("3xf32", "${shape}x${T}")
    spec = "sweep:\n  n: [2, 3]\nlet:\n  T: f16\n  shape: [n, 4]\n"
    right, wrong = cases(swept, spec + "inputs:\n  x: T[*shape]\ngraph:\n  y: x * n")
    assert "tensor<2x4xf16>" in right.mlir()
    assert (right.run().status, wrong.run().status) == ("passed", "wrong_result")


def test_only_a_file_that_is_named_is_run_and_it_can_be_exported(quick):
    quick.write("specs/f.mlir", DOUBLE)
    assert "no spec" in quick.opspec("check", "specs").output
    assert quick.opspec("export", "specs/f.mlir", "-o", "out").status == 0
    assert opspec.load(quick.path / "out/f-double/spec.yaml").cases()[0].mlir().count("addf") == 1
    ran = quick.opspec("run", "specs/f.mlir", "out/f-double")
    assert (ran.status, "2 passed" in ran.output) == (0, True), ran.output


@pytest.mark.parametrize(
    ("mlir", "spec", "message"),
    [
        ("// nothing\n", None, "f.mlir:1:1: the file has no public function"),
        (f"{DOUBLE}// -----\n\n  oops", None, "f.mlir:7:3: custom op 'oops' is unknown"),
        (b"\n\xff", None, "f.mlir:2:1: the file is not UTF-8"),
        ("module {\n" * 9999, None, "f.mlir:193:1: brackets nest deeper than the limit"),
        (DOUBLE.replace("3x", "99999x99999x"), None, "f.mlir:1:1: one of its tensors is over"),
        (DOUBLE.replace("3x", "${N}x"), "", "f.mlir:1:30: unknown variable 'N'"),
        (DOUBLE, "function: duoble", "s.yaml:2:11: .* did you mean 'double'"),
        (DOUBLE, "inputs:\n  x: f16[3]", r"\(tensor<3xf32>\)\n  the spec: \(f16\[3\]\)"),
        (
            DOUBLE,
            "inputs:\n  x: f32[3]\ngraph:\n  y: x[1:]",
            r"\(tensor<3xf32>\) -> \(tensor<3xf32>\)\n  the graph: \(f32\[3\]\) -> \(f32\[2\]\)",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_is_located(cases, mlir, spec, message):
    with pytest.raises(opspec.SpecError, match=message):
        cases(mlir, spec)[0].mlir()
