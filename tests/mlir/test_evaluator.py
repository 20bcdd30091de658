"""What MLIR means, against values worked out by hand or by plain loops."""

import itertools

import numpy as np
import pytest

import opspec
from meanings import evaluation, generic, meaning, tensor
from opspec import SpecError

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("op", "a", "b", "expected"),
    [
        ("divsi", [-7, 7], [2, -2], [-3, -3]),
        ("floordivsi", [-7, 7], [2, 2], [-4, 3]),
        ("ceildivsi", [-7, 7], [2, 2], [-3, 4]),
        ("divui", [-2, 7], [2, -2], [127, 0]),
        ("remsi", [-7, 7], [2, -2], [-1, 1]),
        ("maxui", [-1, 3], [5, 2], [-1, 3]),
        ("shrui", [-128, 8], [7, 1], [1, 4]),
        ("shrsi", [-128, 8], [7, 1], [-1, 4]),
        ("muli", [100, -128], [2, -1], [-56, -128]),
    ],
)
def test_integers_have_no_sign_and_wrap(op, a, b, expected):
    y = meaning(f"%y = arith.{op} %a, %b : !a", "tensor<2xi8>", np.int8(a), np.int8(b))
    assert (y.value.tolist(), y.error) == (expected, None)


def test_an_integer_may_have_any_width():
    body = """%n = arith.trunci %a : !a to tensor<3xi3>
              %s = arith.addi %n, %n : tensor<3xi3>
              %y = arith.extui %s : tensor<3xi3> to !y"""
    assert meaning(body, "tensor<3xi8>", np.int8([3, 5, 9])).value.tolist() == [6, 2, 2]


@pytest.mark.parametrize(
    ("predicate", "expected"),
    {
        "olt": "1000",
        "ult": "1001",
        "one": "1010",
        "ueq": "0101",
        "uge": "0111",
        "uno": "0001",
    }.items(),
)
def test_float_comparisons_know_nan(predicate, expected):
    a, b = np.float32([0, 1, 2, np.nan]), np.float32([1, 1, 1, 1])
    y = meaning(f"%y = arith.cmpf {predicate}, %a, %b : !a", "tensor<4xi1>", a, b)
    assert "".join(str(int(each)) for each in y.value) == expected


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("%y = arith.divsi %a, %b : !a", "arith.divsi divides by zero"),
        ("%s = arith.subi %b, %a : !a\n%y = arith.shli %a, %s : !a", "arith.shli shifts by 32"),
        (
            generic(
                ["(i) -> (i)"] * 2,
                "p",
                "ins(%b : !b) outs(%a : !a)",
                """^bb0(%n: i32, %o: i32):
                %one = arith.constant 1 : i32
                %m = arith.subi %n, %one : i32
                %i = arith.index_cast %m : i32 to index
                %x = tensor.extract %a[%i] : !a
                linalg.yield %x : i32""",
            ),
            "tensor.extract reads out of range",
        ),
    ],
)
def test_poison_leaves_only_its_own_element_open_and_is_named(body, cause):
    made = evaluation(body, "tensor<3xi32>", np.int32([1, 1, 1]), np.int32([2, 0, 3]))
    assert np.isinf(made.outputs["y"].bounded.radius).tolist() == [False, True, False]
    assert [cause in each and each.startswith("-:") for each in made.causes] == [True]


def test_an_accumulator_that_was_never_filled_is_named():
    body = "%e = tensor.empty() : !y\n%y = linalg.matmul ins(%a, %a : !a, !a) outs(%e : !y) -> !y"
    made = evaluation(body, "tensor<2x2xf32>", np.ones((2, 2), np.float32))
    assert np.isinf(made.outputs["y"].bounded.radius).all()
    assert "linalg.matmul reads elements of a tensor.empty" in made.causes[0]


def test_a_bias_may_have_been_in_the_accumulator_of_an_exact_sum():
    x, zeros = np.ones((2, 64), np.float32), np.zeros((2, 2), np.float32)
    body = """%p = linalg.matmul ins(%a, %b : !a, !b) outs(%c : !c) -> !y
              %y = arith.addf %p, %d : !y"""
    w = np.resize(np.float32([1, 1, -1, -1]), (64, 2))
    y = meaning(body, tensor(zeros), x, w, zeros, zeros + np.float32(0.001))
    assert (y.radius >= np.spacing(np.float32(16))).all()


def test_a_named_convolution_is_its_loops():
    x, w, start = (
        RANDOM.integers(-9, 9, shape, np.int32)
        for shape in ((2, 8, 7, 2, 3), (2, 4, 2, 3, 3), (2, 3, 3, 2, 4))
    )
    body = """%y = linalg.conv_2d_nhwgc_gfhwc
        {strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[3, 2]> : tensor<2xi64>}
        ins(%a, %b : !a, !b) outs(%c : !c) -> !y"""
    expected = start.copy()
    for i, j, p, q in itertools.product(range(3), range(3), range(2), range(3)):
        expected[:, i, j] += np.einsum(
            "ngc,gfc->ngf", x[:, 2 * i + 3 * p, j + 2 * q], w[:, :, p, q]
        )
    assert np.array_equal(meaning(body, tensor(start), x, w, start).value, expected)


def test_a_reduction_whose_order_matters_runs_in_order():
    body = generic(
        ["(i) -> (i)", "(i) -> ()"],
        "r",
        "ins(%a : !a) outs(%b : !b)",
        """^bb0(%digit: i32, %total: i32):
        %two = arith.constant 2 : i32
        %shifted = arith.muli %total, %two : i32
        %next = arith.addi %shifted, %digit : i32
        linalg.yield %next : i32""",
    )
    assert meaning(body, "tensor<i32>", np.int32([1, 1, 0, 1]), np.array(1, np.int32)).value == 29


@pytest.mark.parametrize("length", [5, 1001])
def test_a_search_finds_the_first_of_equals(length):
    x = RANDOM.integers(0, 4, (3, length)).astype(np.float32)
    body = """%r:2 = linalg.generic {iterator_types = ["parallel", "reduction"], indexing_maps = [
        affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>]}
        ins(%a : !a) outs(%b, %c : !b, !c) {
      ^bb0(%x: f32, %best: f32, %at: i64):
        %j = linalg.index 1 : index
        %here = arith.index_cast %j : index to i64
        %wins = arith.cmpf ogt, %x, %best : f32
        %top = arith.maximumf %x, %best : f32
        %place = arith.select %wins, %here, %at : i64
        linalg.yield %top, %place : f32, i64
      } -> (!b, !c)
      %y = util.optimization_barrier %r#1 : !c"""
    y = meaning(body, "tensor<3xi64>", x, np.full(3, -1, np.float32), np.zeros(3, np.int64))
    assert y.value.tolist() == x.argmax(1).tolist()


def test_each_element_takes_its_own_turns_of_a_loop():
    body = generic(
        ["(i) -> (i)"],
        "p",
        "outs(%a : !a)",
        """^bb0(%n: i32):
        %zero = arith.constant 0 : i32
        %one = arith.constant 1 : i32
        %sum = scf.for %k = %zero to %n step %one iter_args(%s = %zero) -> i32 : i32 {
          %t = arith.addi %s, %k : i32
          scf.yield %t : i32
        }
        linalg.yield %sum : i32""",
    )
    assert meaning(body, "tensor<4xi32>", np.int32([0, 5, 1, 3])).value.tolist() == [0, 10, 0, 3]


@pytest.mark.parametrize("length", [1, 2, 7, 33])
def test_a_sort_follows_its_comparator_and_is_stable(length):
    keys, places = RANDOM.integers(0, 5, length, np.int32), np.arange(length, dtype=np.int32)
    body = """%r:2 = "iree_linalg_ext.sort"(%a, %b, %a, %b)
        <{dimension = 0 : i64, is_stable = true, operandSegmentSizes = array<i32: 2, 2>}> ({
      ^bb0(%p: i32, %q: i32, %i: i32, %j: i32):
        %first = arith.cmpi sgt, %p, %q : i32
        iree_linalg_ext.yield %first : i1
      }) : (!a, !b, !a, !b) -> (!a, !b)
      %y = util.optimization_barrier %r#1 : !b"""
    y = meaning(body, tensor(places), keys, places)
    assert y.value.tolist() == np.argsort(-keys, stable=True).tolist()


def test_a_rounding_of_given_data_must_happen_and_a_computed_one_may_not():
    there_and_back = "%n = arith.truncf {} : !a to tensor<1xbf16>\n"
    there_and_back += "%y = arith.extf %n : tensor<1xbf16> to !y"
    x = np.float32([1.001])
    given = meaning(there_and_back.format("%a"), tensor(x), x)
    assert (given.value.tolist(), given.error) == ([1.0], None)
    computed = meaning("%s = arith.addf %a, %a : !a\n" + there_and_back.format("%s"), tensor(x), x)
    assert abs(computed.value - 2) <= computed.radius < 2**-6


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "%z = arith.constant 0 : index\n%p = arith.constant 0.0 : f32\n"
            "%v = vector.broadcast %p : f32 to vector<2xf32>\n"
            "%y = vector.transfer_write %v, %a[%z] : vector<2xf32>, !a",
            ":6:6: the evaluator lacks the op vector.broadcast",
        ),
        (
            "%z = arith.constant 0 : index\n%o = arith.constant 1 : index\n"
            "%n = arith.constant 1000000000 : index\n"
            "%y = scf.for %i = %z to %n step %o iter_args(%x = %a) -> !a { scf.yield %x : !a }",
            ":7:6: scf.for: it is over the evaluator's limit",
        ),
        ("%y = func.call @main(%a) : (!a) -> !a", ":4:6: func.call: calls nest deeper"),
    ],
)
def test_what_cannot_be_evaluated_is_named_with_its_line(body, message):
    with pytest.raises(SpecError, match=message):
        meaning(body, "tensor<2xf32>", np.float32([1, 2]))


def test_a_long_reduction_that_is_not_associative_runs_in_order():
    body = """^bb0(%x: i32, %s: i32):
                %both = arith.andi %s, %x : i32
                %t = arith.xori %s, %both : i32
                linalg.yield %t : i32"""
    text = generic(["(i, j) -> (i, j)", "(i, j) -> (i)"], "pr", "ins(%a : !a) outs(%b : !b)", body)
    x = np.int32(1) << RANDOM.integers(0, 20, (2, 65), np.int32)
    y = meaning(text, "tensor<2xi32>", x, np.int32([-1, -1]))
    assert y.value.tolist() == (~np.bitwise_or.reduce(x, 1)).tolist()


def test_a_nan_does_not_hide_what_follows_it_from_a_search():
    body = """%r:2 = iree_linalg_ext.arg_compare dimension(0) ins(%a : !a) outs(%b, %c : !b, !c) {
              ^bb0(%p: f32, %q: f32):
                %t = arith.cmpf ogt, %p, %q : f32
                iree_linalg_ext.yield %t : i1
              } -> !b, !c
              %y = tensor.cast %r#1 : !c to !y"""
    starts = np.array(-np.inf, np.float32), np.array(0, np.int32)
    assert meaning(body, "tensor<i32>", np.float32([1, 2, np.nan, 9]), *starts).value == 3


def test_a_slice_drops_only_static_extents_of_one():
    body = """%n = arith.constant 1 : index
              %s = tensor.extract_slice %a[0, 0, 1] [%n, 4, 1] [1, 1, 1] : !a to tensor<?x4xf32>
              %y = tensor.cast %s : tensor<?x4xf32> to !y"""
    x = np.arange(12, dtype=np.float32).reshape(1, 4, 3)
    assert meaning(body, "tensor<1x4xf32>", x).value.tolist() == [[1, 4, 7, 10]]


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("maximumnumf %a, %b", [1, 2, 1]),
        ("minimumnumf %a, %b", [1, 1, 2**-20]),
        ("flush_denormals %a", [np.nan, 2, 0]),
    ],
)
def test_nan_and_subnormals_may_be_dropped(op, expected):
    a, b = np.float16([np.nan, 2, 2**-20]), np.float16([1, 1, 1])
    y = meaning(f"%y = arith.{op} : !a", "tensor<3xf16>", a, b)
    np.testing.assert_array_equal(y.value, expected)


def test_whole_slices_are_gathered_and_scattered():
    x, places = np.arange(24, dtype=np.float32).reshape(2, 3, 4), np.int32([[1, 3], [0, 2]])
    gather = "%y = tensor.gather %a[%b] gather_dims([0, 2]) : (!a, !b) -> !y"
    rows = x[[1, 0], :, [3, 2]]
    assert meaning(gather, "tensor<2x3xf32>", x, places).value.tolist() == rows.tolist()
    scatter = "%y = tensor.scatter %c into %a[%b] scatter_dims([0, 2]) unique : (!c, !a, !b) -> !y"
    y = meaning(scatter, "tensor<2x3x4xf32>", x, places, -rows[:, None, :, None])
    x[[1, 0], :, [3, 2]] *= -1
    assert y.value.tolist() == x.tolist()


def test_a_parallel_loop_reduces():
    body = """%zero = arith.constant 0 : index
              %two = arith.constant 2 : index
              %five = arith.constant 5 : index
              %start = arith.constant 100 : i32
              %r = scf.parallel (%i) = (%zero) to (%five) step (%two) init (%start) -> i32 {
                %x = tensor.extract %a[%i] : !a
                scf.reduce(%x : i32) {
                ^bb0(%p: i32, %q: i32):
                  %t = arith.addi %p, %q : i32
                  scf.reduce.return %t : i32
                }
              }
              %y = tensor.from_elements %r : !y"""
    assert meaning(body, "tensor<i32>", np.int32([1, 2, 4, 8, 16])).value == 121


QUANTIZED = """\
#maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>,
         affine_map<(i, j) -> (j, i)>]
func.func @quantize(%x: tensor<4x8xf32>, %s: tensor<4xf32>, %z: tensor<4xi8>) -> tensor<8x4xi8> {
  %e = tensor.empty() : tensor<8x4xi8>
  %y = iree_linalg_ext.quantize_affine
    <indexing_maps = #maps, quant_min = 0, quant_max = 200, storage_unsigned, zp_unsigned>
    ins(%x, %s, %z : tensor<4x8xf32>, tensor<4xf32>, tensor<4xi8>)
    outs(%e : tensor<8x4xi8>) -> tensor<8x4xi8>
  return %y : tensor<8x4xi8>
}
func.func @dequantize(%x: tensor<4x8xi8>, %s: tensor<4xf32>, %z: tensor<4xi32>) -> tensor<8x4xf16> {
  %e = tensor.empty() : tensor<8x4xf16>
  %y = iree_linalg_ext.dequantize_affine <indexing_maps = #maps, input_unsigned>
    ins(%x, %s, %z : tensor<4x8xi8>, tensor<4xf32>, tensor<4xi32>)
    outs(%e : tensor<8x4xf16>) -> tensor<8x4xf16>
  return %y : tensor<8x4xf16>
}
"""


def test_affine_quantization_agrees_with_iree(tmp_path):
    (tmp_path / "f.mlir").write_text(QUANTIZED)
    quantize, dequantize = opspec.load(tmp_path / "f.mlir").cases()
    x, scale, zero = dequantize.inputs.values()
    expected = (x.view(np.uint8) - zero[:, None]) * scale[:, None]
    np.testing.assert_allclose(dequantize.expected["result0"], expected.T, 1e-3)
    assert [each.run().status for each in (quantize, dequantize)] == ["passed"] * 2


def test_an_exponential_reduction_rescales_its_totals():
    body = """%r:2 = iree_linalg_ext.exp_reduction {
                indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>,
                                 affine_map<(i, j) -> (i)>],
                iterator_types = [#iree_linalg_ext.iterator_type<parallel>,
                                  #iree_linalg_ext.iterator_type<reduction>],
                exp_reduced_operands = [1]} ins(%a : !a) outs(%b, %c : !b, !c) {
              ^bb0(%e: f32, %m: f32, %s: f32):
                %t = arith.addf %e, %s : f32
                iree_linalg_ext.yield %m, %t : f32, f32
              } -> !b, !c
              %y = arith.addf %r#0, %r#1 : !y"""
    x, peaks, totals = np.float32([[3, 2], [0, 1]]), np.float32([1, 2]), np.float32([8, 8])
    assert meaning(body, "tensor<2xf32>", x, peaks, totals).value.tolist() == [6.5, 10.75]


@pytest.mark.parametrize(("data", "mask"), [("f32", "i8"), ("f8E4M3FN", "i1")])
def test_attention_takes_a_mask_of_bytes_and_fp8(data, mask, tmp_path):
    maps = ("m, k", "n, k", "n, c", "", "m, n", "m, c")
    listed = ", ".join(f"affine_map<(m, k, n, c) -> ({each})>" for each in maps)
    (tmp_path / "f.mlir").write_text(
        f"""!x = tensor<16x16x{data}>
        !m = tensor<16x16x{mask}>
        !y = tensor<16x16xf32>
        func.func @main(%q: !x, %k: !x, %v: !x, %m: !m) -> !y {{
          %s = arith.constant 0.25 : f32
          %e = tensor.empty() : !y
          %y = iree_linalg_ext.attention <indexing_maps = [{listed}]>
              ins(%q, %k, %v, %s, %m : !x, !x, !x, f32, !m) outs(%e : !y) {{
          ^bb0(%x: f32):
            iree_linalg_ext.yield %x : f32
          }} -> !y
          return %y : !y
        }}"""
    )
    assert opspec.load(tmp_path / "f.mlir").cases()[0].run().status == "passed"


@pytest.mark.parametrize(("config", "base"), [("", 2), ("use_exp2 = false", np.e)])
def test_online_attention_goes_on_from_its_totals(config, base):
    maps = ("m, k", "n, k", "n, c", "", "m, c", "m", "m")
    listed = ", ".join(f"affine_map<(m, k, n, c) -> ({each})>" for each in maps)
    body = f"""%s = arith.constant 0.5 : f32
        %peak = arith.constant dense<1.0> : tensor<3xf32>
        %r:3 = iree_linalg_ext.online_attention
            <indexing_maps = [{listed}], decomposition_config = {{{config}}}>
            ins(%a, %b, %c, %s : !a, !b, !c, f32)
            outs(%d, %peak, %peak : !d, tensor<3xf32>, tensor<3xf32>) {{
        ^bb0(%x: f32):
          iree_linalg_ext.yield %x : f32
        }} -> !d, tensor<3xf32>, tensor<3xf32>
        %flat = tensor.collapse_shape %r#0 [[0, 1]] : !d into tensor<6xf32>
        %y = tensor.concat dim(0) %flat, %r#1, %r#2
            : (tensor<6xf32>, tensor<3xf32>, tensor<3xf32>) -> !y"""
    shapes = (3, 4), (5, 4), (5, 2), (3, 2)
    q, k, v, old = (np.float32(RANDOM.normal(size=shape)) for shape in shapes)
    scores = q @ k.T * 0.5 / np.log(base)
    peak = np.maximum(scores.max(1, keepdims=True), 1)
    weights, kept = base ** (scores - peak), base ** (1 - peak)
    expected = np.concatenate([weights @ v + old * kept, peak, weights.sum(1) + kept.T], None)
    y = meaning(body, "tensor<12xf32>", q, k, v, old)
    np.testing.assert_allclose(y.value, expected, 1e-5, 1e-6)
