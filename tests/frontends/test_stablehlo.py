"""What StableHLO leaves to the implementation is unchecked, and what we lack is said."""

import numpy as np
import pytest

import opspec

V = "tensor<4xi32>"
SCATTER = """\
  %at = stablehlo.constant dense<[0, 0, 2, 2, -1]> : tensor<5xi32>
  %new = stablehlo.constant dense<[5, 6, 7, 7, 9]> : tensor<5xi32>
  %y = "stablehlo.scatter"(%x, %at, %new) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    stablehlo.return %b : tensor<i32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
    scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
    : (V, tensor<5xi32>, tensor<5xi32>) -> V"""
SORT = """\
  %keys = stablehlo.constant dense<[3, 1, 3, 9]> : V
  %sorted, %y = "stablehlo.sort"(%keys, %x) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>, %c: tensor<i32>, %d: tensor<i32>):
    %less = stablehlo.compare GT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) {is_stable = false} : (V, V) -> (V, V)"""
DIVIDE = """\
  %b = stablehlo.constant dense<[-1, 0, -7, 7]> : V
  %y = stablehlo.divide %x, %b : V"""
CONVERT = """\
  %f = stablehlo.constant dense<[-2.9, 3.0e9, 0x7FC00000, -2147483648.0]> : tensor<4xf32>
  %y = stablehlo.convert %f : (tensor<4xf32>) -> V"""
REDUCE = """\
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %rows = stablehlo.broadcast_in_dim %x, dims = [1] : (V) -> tensor<3x4xi32>
  %y = "stablehlo.reduce"(%rows, %zero) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.xor %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) {dimensions = array<i64: 0>} : (tensor<3x4xi32>, tensor<i32>) -> V"""
MAP = """\
  %y = "stablehlo.map"(%x) ({
  ^bb0(%a: tensor<i32>):
    %b = stablehlo.multiply %a, %a : tensor<i32>
    stablehlo.return %b : tensor<i32>
  }) {dimensions = array<i64: 0>} : (V) -> V"""


@pytest.fixture
def load(tmp_path):
    def write(body):
        x = "  %x = stablehlo.constant dense<[10, 20, 30, 40]> : V"
        text = f"func.func @main() -> V {{\n{x}\n{body}\n  return %y : V\n}}\n"
        (tmp_path / "f.mlir").write_text(text.replace("V", V))
        return opspec.load(tmp_path / "f.mlir").cases()[0]

    return write


@pytest.mark.parametrize(
    ("body", "expected", "why"),
    [
        (SCATTER, [None, 20, 7, 40], "scatter writes to one element more than once"),
        (SORT, [40, None, None, 20], "sort is not stable, and has equal keys"),
        (SORT.replace("false", "true"), [40, 10, 30, 20], ""),
        (DIVIDE, [-10, None, -4, 5], "divide divides by zero"),
        (CONVERT, [-2, None, None, -(2**31)], "convert gets a float that i32 cannot hold"),
        (REDUCE, [10, 20, 30, 40], ""),
        (REDUCE.replace("xor", "subtract"), [None] * 4, "not associative"),
        (MAP, [100, 400, 900, 1600], ""),
    ],
    ids=lambda each: each if isinstance(each, str) and "%" not in each else "",
)
def test_only_what_is_specified_is_judged(load, body, expected, why):
    case, y = load(body), np.int32([-77 if n is None else n for n in expected])
    verdict = case.check({"result0": y})
    assert verdict.status == ("inconclusive" if why else "passed")
    assert why in str(verdict)
    for place in (n for n, each in enumerate(expected) if each is not None):
        wrong = y + np.int32(np.arange(4) == place)
        assert case.check({"result0": wrong}).status == "wrong_result"


def test_a_stored_value_does_not_settle_what_is_left_to_the_implementation(load):
    stored = "\n  %e = stablehlo.constant dense<[-10, -1, -4, 5]> : V"
    case = load(
        f"{DIVIDE}{stored}\n  stablehlo.custom_call @check.expect_eq(%y, %e) : (V, V) -> ()"
    )
    other = np.int32([-10, 0, -4, 5])
    assert case.check({"result0": other, "check0": other}).status == "inconclusive"


def test_an_attribute_that_we_do_not_honour_is_named(load):
    body = """\
  %f = stablehlo.convert %x : (V) -> tensor<4xf32>
  %e = stablehlo.sqrt %f {result_accuracy = #stablehlo.result_accuracy<ulps = 2,
    mode = #stablehlo.result_accuracy_mode<TOLERANCE>>} : tensor<4xf32>
  %y = stablehlo.convert %e : (tensor<4xf32>) -> V"""
    assert "no meaning of its own for its result_accuracy" in load(body).run().message


def test_a_scatter_may_round_after_each_update(tmp_path):
    body = SCATTER.replace("return %b", "return %c").replace(
        "i32>):", "i32>):\n    %c = stablehlo.add %a, %b : tensor<i32>"
    )
    body = body.replace("[0, 0, 2, 2, -1]> : tensor<5xi32", "0> : tensor<5xi64").replace(
        "V, tensor<5xi32", "V, tensor<5xi64"
    )
    body = body.replace("[5, 6, 7, 7, 9]", "0.9")
    x = "%x = stablehlo.constant dense<[2048.0, 1.0, 2.0, 3.0]> : V"
    text = f"func.func @main() -> V {{\n{x}\n{body}\n  return %y : V\n}}\n"
    (tmp_path / "f.mlir").write_text(text.replace("V", V).replace("i32", "f16"))
    (case,) = opspec.load(tmp_path / "f.mlir").cases()
    verdicts = [case.check({"result0": np.float16([n, 1, 2, 3])}).ok for n in (2048, 2052, 2080)]
    assert verdicts == [True, True, False]
