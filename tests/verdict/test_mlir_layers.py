"""The layers of a function that another tool has exported."""

import re

import pytest

import opspec
from faulty import toolchain
from opspec.result import findings

SWAPS = "s/stablehlo.maximum/stablehlo.minimum/"


def find_wrong_layer(path, text):
    (path / "f.mlir").write_text(text.lstrip())
    (case,) = opspec.load(path / "f.mlir").cases()
    assert case.run("vmvx", layers=True).status == "passed"
    outcome = case.run("vmvx", iree=str(toolchain(path / "bin", SWAPS)))
    (found,) = (each for each in outcome.findings if isinstance(each, findings.WrongLayer))
    return found


STABLEHLO = """
func.func @main(%x: tensor<4x4xf32>, %w: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = stablehlo.dot %x, %w : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %1 = stablehlo.dot %0, %w : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %2 = stablehlo.maximum %1, %x : tensor<4x4xf32>
  %3 = stablehlo.dot %2, %w : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return %3 : tensor<4x4xf32>
}
"""


def test_an_exported_function_names_the_line_of_its_first_wrong_layer(tmp_path):
    first = find_wrong_layer(tmp_path, STABLEHLO)
    assert (first.number, first.count, first.others) == (2, 3, ())
    assert "f.mlir:3:" in first.location


@pytest.mark.parametrize("place", ["first", "middle", "last"])
def test_reduce_starts_at_the_first_wrong_layer_of_an_exported_function(quick, place):
    ops = [
        "maximum" if each == place else "add"  # which the compiler gets wrong
        for each in ("first", "middle", "last")
    ]
    layers = (
        f"%m{n} = stablehlo.dot %x{n}, %w : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>\n"
        f"%x{n + 1} = stablehlo.{op} %m{n}, %w : tensor<4x4xf32>\n"
        for n, op in enumerate(ops)
    )
    quick.write(
        "f.mlir",
        "func.func @main(%x0: tensor<4x4xf32>, %w: tensor<4x4xf32>) -> tensor<4x4xf32> {\n"
        f"{''.join(layers)}return %x3 : tensor<4x4xf32>\n}}",
    )
    faulty = toolchain(quick.path / "bin", SWAPS)
    options = f"--iree={faulty}", "--target=vmvx", "--data=given"
    output = quick.opspec("reduce", "f.mlir", *options, "--time=0.1s").output
    assert "in its first wrong layer" in output
    reduced = (quick.path / "f.reduced.mlir").read_text()
    assert re.findall(r"stablehlo\.(\w+)", reduced) == ["dot", "maximum"]
    assert quick.opspec("run", "f.reduced.yaml", *options).status == 1


CALLS = """
!t = tensor<4x4xf32>
func.func private @bend(%x: !t, %w: !t) -> !t {
  %0 = stablehlo.maximum %x, %w : !t
  return %0 : !t
}
func.func private @shift(%x: !t, %w: !t) -> !t {
  %0 = stablehlo.add %x, %w : !t
  return %0 : !t
}
func.func private @dense(%x: !t, %w: !t) -> !t {
  %0 = stablehlo.dot %x, %w : (!t, !t) -> !t
  %1 = func.call @shift(%0, %w) : (!t, !t) -> !t
  return %1 : !t
}
func.func private @block(%x: !t, %w: !t) -> !t {
  %0 = func.call @dense(%x, %w) : (!t, !t) -> !t
  %1 = stablehlo.dot %0, %w : (!t, !t) -> !t
  %2 = func.call @bend(%1, %w) : (!t, !t) -> !t
  %3 = func.call @dense(%2, %w) : (!t, !t) -> !t
  return %3 : !t
}
func.func @main(%x: !t, %w: !t) -> !t {
  BODY
  return %0 : !t
}
"""
ONE_CALL = CALLS.replace("BODY", "%0 = func.call @block(%x, %w) : (!t, !t) -> !t")
# As `lax.scan` writes it. The body also reads %w from outside.
LOOP = CALLS.replace(
    "BODY",
    """%zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %two = stablehlo.constant dense<2> : tensor<i32>
  %count, %0 = stablehlo.while(%n = %zero, %h = %x) : tensor<i32>, !t
  cond {
    %going = stablehlo.compare LT, %n, %two : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %going : tensor<i1>
  } do {
    %made = func.call @block(%h, %w) : (!t, !t) -> !t
    %next = stablehlo.add %n, %one : tensor<i32>
    stablehlo.return %next, %made : tensor<i32>, !t
  }""",
)


def test_the_layers_inside_calls_are_judged(tmp_path):
    first = find_wrong_layer(tmp_path, ONE_CALL)
    assert (first.name, first.number, first.count) == ("line 17 of f.mlir", 2, 3)


def test_each_turn_of_a_counted_loop_has_its_layers(tmp_path):
    first = find_wrong_layer(tmp_path, LOOP)
    assert (first.name, first.number, first.count, first.others) == ("turn_0", 2, 6, ("turn_1",))


@pytest.mark.parametrize("text", [ONE_CALL, LOOP], ids=["call", "loop"])
def test_reduce_starts_with_no_other_layer_of_a_call_or_a_loop(quick, text):
    quick.write("f.mlir", text)
    faulty = toolchain(quick.path / "bin", SWAPS)
    options = f"--iree={faulty}", "--target=vmvx", "--data=given", "--time=0.1s"
    quick.opspec("reduce", "f.mlir", *options)
    reduced = (quick.path / "f.reduced.mlir").read_text()
    assert re.findall(r"stablehlo\.(\w+)", reduced) == ["dot", "maximum"]


@pytest.mark.slow
def test_reduce_goes_into_calls_without_layers_too(quick):
    quick.write("f.mlir", ONE_CALL)
    options = f"--iree={toolchain(quick.path / 'bin', SWAPS)}", "--target=vmvx", "--no-layers"
    quick.opspec("reduce", "f.mlir", *options, "--data=given")
    reduced = (quick.path / "f.reduced.mlir").read_text()
    assert re.findall(r"stablehlo\.(\w+)", reduced) == ["maximum"]


CACHE = """
!t = !torch.vtensor<[4,4],f32>
func.func @main(%x: !t, %w: !t, %cache: !torch.tensor<[4,4],f32>) -> !t {
  %h = torch.aten.mm %x, %w : !t, !t -> !t
  torch.overwrite.tensor.contents %h overwrites %cache : !t, !torch.tensor<[4,4],f32>
  %g = torch.aten.mm %h, %w : !t, !t -> !t
  %y = torch.aten.tanh %g : !t -> !t
  return %y : !t
}
"""


@pytest.mark.slow
def test_a_layer_is_explained_without_the_write_to_a_cache_before_it(quick):
    quick.write("f.mlir", CACHE)
    faulty = toolchain(quick.path / "bin", "s/aten.tanh/aten.sin/")
    ended = quick.opspec("explain", "f.mlir", f"--iree={faulty}", "--data=given", "-o", "out")
    assert ended.status == 0
    assert "in its first wrong layer" in ended.output
    assert "overwrite" not in (quick.path / "out/model.mlir").read_text()


def test_a_long_loop_is_not_written_out_and_says_so(tmp_path):
    (tmp_path / "f.mlir").write_text(LOOP.replace("dense<2>", "dense<65>"))
    (case,) = opspec.load(tmp_path / "f.mlir").cases()
    assert "cannot give the values inside it" in case.run("vmvx", layers=True).message
