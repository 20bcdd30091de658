"""What a failure says."""

import numpy as np
import pytest

from opspec.verdict.deriving import derive_criteria
from opspec.verdict.report import make_prefill
from opspec_lowering.graph.dtypes import F32, I32
from support import case_of, program_of

CONV = """
inputs:
  x: laid_out(f32[2, 3, 9, 11], {layout})
  w: laid_out(f32[96, 3, 3, 3], {layout})
graph:
  y: conv(x, w, padding=1, layout={layout})
"""


@pytest.mark.parametrize(("dtype", "words"), [(F32, "or never written"), (I32, "never written")])
def test_names_a_buffer_that_was_filled_before_the_call(dtype, words):
    criteria = derive_criteria(program_of(f"inputs:\n  x: {dtype}[9]\ngraph:\n  y: x + x"))
    outputs = {"y": np.full(9, make_prefill(dtype))}
    assert words in str(criteria.judge(outputs, prefilled=True))
    assert "buffer" not in str(criteria.judge(outputs))


def doubled(type_):
    return case_of(f"inputs:\n  x: {type_}\ngraph:\n  y: x + x")


def report(case, index, change=lambda part: part + 1):
    y = case.expected["y"].copy()
    y[index] = change(y[index])
    verdict = case.check({"y": y})
    assert not verdict.ok
    return str(verdict).splitlines()


@pytest.mark.parametrize(
    ("layout", "index", "place"),
    [
        ("NCHW", np.s_[..., -1], "all in the last column"),
        ("NCHW", np.s_[:, 32:64], "all in channels 32 to 63"),
        ("NHWC", np.s_[..., 32:64], "all in channels 32 to 63"),
        ("NHWC", np.s_[:, 0], "all in the first row"),
        ("NCHW", np.s_[1, :, :, 8:], "all in the last image and columns 8 to 10 (the last 3)"),
        ("NCHW", np.s_[:, 1::2], "all in channels 1 to 95 in steps of 2"),
        ("NCHW", np.s_[:, [3, 5, 40]], "all in channels 3, 5 and 40"),
        ("NCHW", np.s_[:, :, np.pad(np.zeros((7, 9)), 1, constant_values=1) > 0], "the border"),
        ("NCHW", np.s_[...], "19,008 of 19,008 elements are wrong"),
    ],
)
def test_says_where_the_wrong_elements_are(layout, index, place):
    assert report(case_of(CONV.format(layout=layout)), index)[0].endswith(place)


@pytest.mark.parametrize(
    ("type_", "index", "head"),
    [
        ("f16", (), "y f16: 1 of 1 elements is wrong"),
        (
            "f32[35]",
            np.s_[32:],
            "3 of 35 elements are wrong, all in elements 32 to 34 (the last 3)",
        ),
        ("i32[4, 5]", np.s_[2], "5 of 20 elements are wrong, all in row 2"),
        ("bf16[3, 4, 5]", np.s_[1], "20 of 60 elements are wrong, all in position 1 of axis 0"),
    ],
)
def test_names_the_line_and_the_axes_of_any_output(type_, index, head):
    first = report(doubled(type_), index)[0]
    assert first.startswith("spec.yaml:4:6: y ")
    assert first.endswith(head)


def test_lists_the_worst_five_from_the_worst_down():
    case = doubled("full(f32[7], 2500.375)")
    lines = report(case, np.s_[:], lambda y: y + np.array([1, 7, 0, 5, 2, 3, 4]))
    assert [line.split() for line in lines[1:]] == [
        ["index", "got", "expected", "allowed"],
        ["[1]", "5007.75", "5000.75", "±0.00024"],
        ["[3]", "5005.75", "5000.75", "±0.00024"],
        ["[6]", "5004.75", "5000.75", "±0.00024"],
        ["[5]", "5003.75", "5000.75", "±0.00024"],
        ["[4]", "5002.75", "5000.75", "±0.00024"],
    ]


@pytest.mark.parametrize(
    ("type_", "change", "pattern"),
    [
        ("f32[9]", lambda y: y * np.nan, "each is NaN"),
        ("f32[9]", lambda y: y * 0, "each is zero"),
        ("f32[9]", lambda y: y / 4, "each is 0.25 times what it should be"),
    ],
)
def test_says_what_the_wrong_elements_have_in_common(type_, change, pattern):
    assert report(doubled(type_), np.s_[4:], change)[1].endswith(pattern)


def test_one_unit_in_a_large_integer_is_wrong():
    case = doubled(f"values(i64[2], [{2**61}, 3])")
    assert report(case, 0)[-1].split() == ["[0]", str(2**62 + 1), str(2**62), "exact"]


def test_reports_each_wrong_output_and_no_other():
    case = case_of("inputs: {x: 'f32[4]'}\ngraph: {a: -x, b: x * x, c: x + x}\noutputs: [a, b, c]")
    text = str(case.check(case.expected | {"a": case.inputs["x"], "c": case.inputs["x"]}))
    assert [name for name in "abc" if f": {name} f32[4]" in text] == ["a", "c"]
