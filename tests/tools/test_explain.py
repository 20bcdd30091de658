"""`opspec explain`, and `opspec reduce` of an MLIR file, with the real compiler."""

import pytest

from faulty import SWAPS_MAXIMUM, toolchain
from opspec.mlir.reading import parse_module
from opspec.tools.reduce.mlir_moves import drop_statements
from support import code_blocks

HIGH_HALF = """
func.func @high(%x: tensor<4xi32>) -> tensor<4xi32> {
  %wide = arith.extsi %x : tensor<4xi32> to tensor<4xi64>
  %square = arith.muli %wide, %wide : tensor<4xi64>
  %count = arith.constant dense<20> : tensor<4xi64>
  %top = arith.shrui %square, %count : tensor<4xi64>
  %y = arith.trunci %top : tensor<4xi64> to tensor<4xi32>
  return %y : tensor<4xi32>
}
"""
THREE_STEPS = """
func.func @steps(%x: tensor<6xf32>, %z: tensor<6xf32>) -> (tensor<6xf32>, tensor<6xf32>) {
  %sum = arith.addf %x, %z : tensor<6xf32>
  %kept = util.optimization_barrier %sum : tensor<6xf32>
  %y = arith.maximumf %kept, %z : tensor<6xf32>
  return %sum, %y : tensor<6xf32>, tensor<6xf32>
}
"""


@pytest.mark.slow
def test_it_names_the_pass_that_changes_the_meaning_and_the_flag_behind_it(quick):
    quick.write("f.mlir", HIGH_HALF)
    flag = "--iree-input-demote-i64-to-i32"
    ended = quick.opspec("explain", "f.mlir", f"--flag={flag}", "-o", "out")
    assert "The pass `iree-input-conversion-demote-i64-to-i32` is the first" in ended.output
    assert f"It needs the flag `{flag}`: without that it passes." in ended.output
    before, after = ((quick.path / f"out/{name}.mlir").read_text() for name in ("before", "after"))
    assert "4xi64" in before
    assert "4xi64" not in after
    assert "exists; --force" in quick.opspec("explain", "f.mlir", "-o", "out").output


def test_it_names_the_dispatch_where_the_ir_on_tensors_is_right(quick):
    quick.write("f.mlir", THREE_STEPS)
    ended = quick.opspec(
        "explain", "f.mlir", "--iree", toolchain(quick.path / "iree", SWAPS_MAXIMUM)
    )
    assert "The program is right through dispatch creation" in ended.output
    assert "(number 2 of 2) computes wrong values" in ended.output
    assert "arith.maximumf" in code_blocks(ended.output, "mlir")[0]


def test_it_names_the_pass_that_fails_and_keeps_its_input(quick):
    quick.write("s.yaml", "inputs:\n  x: f64[4]\ngraph:\n  y: erf(x)")
    ended = quick.opspec("explain", "s.yaml", "-o", "out")
    assert "The compiler fails in the pass `iree-convert-to-llvm`." in ended.output
    assert "math.erf" in (quick.path / "out/before.mlir").read_text()


@pytest.mark.slow
def test_reducing_an_mlir_file_drops_results_and_ops_and_shrinks_it(quick):
    quick.write("f.mlir", THREE_STEPS)
    ended = quick.opspec(
        "reduce", "f.mlir", "--iree", toolchain(quick.path / "iree", SWAPS_MAXIMUM)
    )
    assert "3 ops, 12 elements -> 1 op, 2 elements" in ended.output
    assert "arith.maximumf" in (quick.path / "f.reduced.mlir").read_text()
    assert "(its only one) computes wrong values" in (quick.path / "f.reduced.md").read_text()
    assert (
        "f.mlir is one of the command's inputs"
        in quick.opspec("reduce", "f.mlir", "-o", "f.yaml").output
    )


TWO_LAYERS = """\
!x = !torch.vtensor<[4,4],f32>
func.func @main(%x: !x, %w: !x) -> !x {
  %one = torch.constant.int 1
  %h = torch.aten.mm %x, %w : !x, !x -> !x
  %g = torch.aten.mm %h, %w : !x, !x -> !x
  %y = torch.aten.sub.Tensor %g, %x, %one : !x, !x, !torch.int -> !x
  return %y : !x
}
"""
# IREE 3.14 takes the maximum of unsigned bytes as if they had a sign.
UNSIGNED_POOL = """\
!x = !torch.vtensor<[1,1,4,4],ui8>
!y = !torch.vtensor<[1,1,3,3],ui8>
func.func @main(%x: !x) -> !y attributes {torch.onnx_meta.opset_version = 19 : si64} {
  %t = torch.operator "onnx.Transpose"(%x) {torch.onnx.perm = [
    0 : si64, 1 : si64, 3 : si64, 2 : si64]} : (!x) -> !x
  %y = torch.operator "onnx.MaxPool"(%t) {torch.onnx.kernel_shape = [2 : si64, 2 : si64]}
    : (!x) -> !y
  return %y : !y
}
"""


@pytest.mark.slow
def test_it_names_the_dispatch_of_a_torch_model_and_its_line(quick):
    quick.write("f.mlir", TWO_LAYERS)
    # The whole model has the op in one dialect, and a dispatch alone in the other.
    faulty = toolchain(quick.path / "iree", r"s/arith.subf/arith.addf/; s/aten.sub/aten.add/")
    ended = quick.opspec("explain", "f.mlir", "--iree", faulty)
    assert "in its first wrong layer, line 5 of f.mlir:" in ended.output
    assert "(its only one) computes wrong values" in ended.output
    assert "It comes from f.mlir:5, f.mlir:6." in ended.output


def test_it_blames_no_dispatch_that_is_right_alone(quick):
    quick.write("f.mlir", THREE_STEPS)
    faulty = toolchain(quick.path / "iree", "s/return %sum, %y/return %y, %sum/")
    ended = quick.opspec("explain", "f.mlir", "--iree", faulty)
    assert "Each dispatch is right when it runs alone" in ended.output


@pytest.mark.slow
def test_it_places_a_fault_of_the_input_conversion(quick):
    pytest.importorskip("onnx")
    quick.write("f.mlir", UNSIGNED_POOL)
    ended = quick.opspec("explain", "f.mlir")
    assert "That is in IREE's input conversion." in ended.output
    assert "The first op whose result changes is `onnx.MaxPool`, at f.mlir:6:8." in ended.output


def test_the_reducer_can_drop_an_assertion_and_what_only_it_reads():
    text = TWO_LAYERS.replace("%w: !x", "%w: !x, %z: !x").replace(
        "  return", '  torch.operator "torch.aten._assert_async"(%z) : (!x) -> ()\n  return'
    )
    (edit,) = drop_statements(parse_module(text, "f.mlir"))
    assert len(edit.module.symbols["main"].body.arguments) == 2
