"""`opspec explain`, and `opspec reduce` of an MLIR file, with the real compiler."""

import pytest

from faulty import SWAPS_MAXIMUM, toolchain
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
