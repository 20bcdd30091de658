"""4-bit and block-scaled data."""

import ml_dtypes
import numpy as np
import pytest

from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import DTYPES
from opspec_lowering.graph.packing import from_carrier, to_carrier
from support import case_of, error_of, spec_of

SPEC = """inputs:
  a: f4e2m1fn[2, 64]
  s: f8e8m0fnu[2, 2]
  n: i4[2, 6]
graph:
  y: {}
"""


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (
            "scaled_matmul(a, a, s, s, 24)",
            "divide the static last extent of f4e2m1fn[2, 64], got 24",
        ),
        ("scaled_matmul(a, a, s, s, 16)", "shape [2, 4] for blocks of 16 of f4e2m1fn[2, 64]"),
        ("scaled_matmul(n, n, s, s, 3)", "a must be in f4e2m1fn or fp8, got i4[2, 6]"),
        ("scaled_matmul(a, a, s, s, out=i32)", "out must be a float such as f16 or f32, got i32"),
        ("dequantize_linear(n, s, block_size=2)", "scale must have shape [2, 3] for blocks of 2"),
        ("bitcast(n, i32)", "holds whole elements of i32, got i4[2, 6]"),
        ("n + n", "i4 only stores values; use convert or dequantize_linear"),
        ("reduce_sum(convert(n, i8), out=u4)", "u4 only stores values"),
        ("values(i4[2], [7, 8])", "8 is not a value of i4, which holds whole numbers from -8 to 7"),
        ("integers(u4[2], 0, 16)", "16 is not a value of u4"),
        ("full(f4e2m1fn, 7)", "7 is not a value of f4e2m1fn, which holds numbers from -6 to 6"),
        ("full(f4e2m1fn, nan)", "nan is not a value of f4e2m1fn"),
        ("full(f8e8m0fnu, 0)", "0 is not a value of f8e8m0fnu"),
    ],
)
def test_a_broken_rule_is_told_at_its_line(expression, message):
    error = error_of(SPEC.format(expression))
    assert error.startswith("spec.yaml:6:")
    assert message in error


def test_a_packed_axis_cannot_be_dynamic():
    assert "must be static" in error_of("inputs:\n  x: u4[2, dynamic(4)]\ngraph:\n  y: x")


def test_bytes_that_are_still_packed_are_not_loaded_as_4_bit_values(tmp_path):
    np.save(tmp_path / "w.npy", np.array([0x21, 3], np.uint8))
    spec = spec_of("inputs:\n  x: load('w.npy', dtype=u4)\ngraph:\n  y: x", tmp_path / "s.yaml")
    with pytest.raises(Exception, match=r"s.yaml:2:.*33 is not a value of u4"):
        spec.cases()[0].program()


@pytest.mark.parametrize(
    ("values", "carried"), [([1, -2, 7, -8], [0xE1, 0x87]), ([1, -2, 7], [1, 14, 7]), (-1, 15)]
)
def test_the_first_element_is_in_the_low_bits(values, carried):
    array = np.array(values, ml_dtypes.int4)
    assert to_carrier(array).tolist() == carried
    back = from_carrier(np.array(carried, np.uint8), TensorType(DTYPES["i4"], array.shape))
    assert back.tolist() == values


@pytest.mark.parametrize(("old", "new"), [("u8", "i64"), ("f32", "u16"), ("i16", "u32")])
def test_bitcast_between_widths_is_numpys_view(old, new):
    case = case_of(f"inputs:\n  x: {old}[3, 8]\ngraph:\n  y: bitcast(x, {new})")
    assert case.expected["y"].tolist() == case.inputs["x"].view(DTYPES[new].numpy).tolist()


def test_a_released_spec_keeps_the_names_that_became_dtypes():
    case = case_of(
        "sweep: {kind: [int4, other]}\ndefine:\n  u4(x): x & 15\n"
        "inputs:\n  i4: values(u8[1], [0x35])\ngraph:\n  y: u4(i4)"
    )
    assert (case.id, case.expected["y"].tolist()) == ("spec[int4]", [5])


def test_an_export_holds_packed_bytes_and_runs(project):
    project.write("s.yaml", "inputs:\n  x: i4[4, 32]\ngraph:\n  y: convert(convert(x, f32), u4)")
    assert not project.opspec("export", "s.yaml", "-o", "out").ret
    assert {len(path.read_bytes()) for path in project.path.glob("out/**/*put_0.bin")} == {64}
    project.opspec("run", "out").assert_outcomes(passed=1)


def test_rows_that_end_inside_a_byte_are_dequantized_by_the_block():
    inputs = "inputs: {x: 'i4[2, 9]', s: 'f32[2, 3]'}"
    text = f"{inputs}\ngraph:\n  y: dequantize_linear(x, s, block_size=3)"
    assert case_of(text).run("cpu").status == "passed"
