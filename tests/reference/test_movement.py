"""The movement references against ONNX's, against plain loops, and against wrong answers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import case_of

TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
COMBINE = {"none": lambda _, b: b, "add": np.add, "mul": np.multiply, "min": min, "max": max}


def make_case(expression, **inputs):
    return case_of(f"inputs: {inputs}\ngraph: {{y: {expression!r}}}")


@settings(max_examples=40)
@given(
    st.sampled_from([0.25, 0.375, 0.75, 1.0, 1.5, 4.0]),
    st.fixed_dictionaries(
        {
            "mode": st.sampled_from(["linear", "cubic"]),
            "coordinate_transformation_mode": st.sampled_from(TRANSFORMS),
            "exclude_outside": st.integers(0, 1),
            "antialias": st.integers(0, 1),
            "cubic_coeff_a": st.sampled_from([-0.75, -0.5]),
        }
    ),
)
def test_resize_agrees_with_onnx(scale, attributes):
    onnx = pytest.importorskip("onnx")
    from onnx.reference import ReferenceEvaluator

    # The extents are even: ONNX's own rounding misses a centre that falls on an element.
    written = ", ".join(f"{name}={value}" for name, value in attributes.items())
    case = make_case(f"resize(x, [{scale}, 0.75], {written})", x="f32[10, 6]")
    node = onnx.helper.make_node("Resize", ["x", "", "scales"], ["y"], **attributes)
    (y,) = ReferenceEvaluator(node).run(None, {**case.inputs, "scales": np.float32([scale, 0.75])})
    verdict = case.check({"y": y})
    assert verdict.ok, str(verdict)
    assert not case.check({"y": y + np.float32(2e-4)}).ok


def test_resize_reads_a_rounded_scale_as_the_fraction_that_it_stands_for():
    x = "values(i32[10], range(10))"
    written = (
        "resize(x, 0.699999988, coordinate_transformation_mode=asymmetric, nearest_mode=floor)"
    )
    assert make_case(written, x=x).expected["y"].tolist() == [0, 1, 2, 4, 5, 7, 8]


def test_resize_spreads_a_nan_only_to_where_it_has_weight():
    written = "resize(x, sizes=5, mode=linear, coordinate_transformation_mode=align_corners)"
    y = make_case(written, x="values(f32[3], [1, 2, nan])").expected["y"]
    np.testing.assert_array_equal(y, [1, 1.5, 2, np.nan, np.nan])


@pytest.mark.parametrize("dtype", ["i8", "f32"])
@pytest.mark.parametrize("reduction", COMBINE)
def test_scatter_is_a_loop_over_its_updates(reduction, dtype):
    case = make_case(
        f"scatter_elements(x, i, u, 1, {reduction})",
        x=f"{dtype}[3, 4]",
        i="integers(i64[2, 9], -6, 6)",
        u=f"{dtype}[2, 9]",
    )
    y, indices, updates = case.inputs.values()
    for (row, column), index in np.ndenumerate(indices):
        if -4 <= index < 4:
            y[row, index] = COMBINE[reduction](y[row, index], updates[row, column])
    assert case.check({"y": y}).ok
    assert not case.check({"y": case.inputs["x"]}).ok


def test_only_an_index_in_doubt_leaves_its_element_open():
    case = make_case(
        "gather(x, convert(at * 10, i32))",
        x="values(f32[4], [5, 6, 7, 8])",
        at="values(f32[2], [0.1, 0.25])",
    )
    assert case.check({"y": np.float32([5, 7])}).ok
    assert case.check({"y": np.float32([6, 7])}).ok
    assert not case.check({"y": np.float32([6, 8])}).ok


@pytest.mark.parametrize(
    "expression",
    [
        "pad(x, [[1, -1], [0, 5]], reflect)",
        "pad(x, 1, value=3)",
        "gather_nd(x, [[1, 2], [0, -1]])",
        "gather(x, 1, -1)",
        "scatter_nd(x, [[1], [1]], x[:2], none)",
        "scatter_nd(x, [[1], [1]], x[:2], add)",
        "scatter_nd(x, [[1], [1]], x[:2], mul)",
        "scatter_nd(x, [[1], [1]], x[:2], max)",
        "resize(x, [2, 0.5], mode=cubic)",
        "tile(triu(x), 2)",
        "space_to_depth(x[None, None], 2)",
    ],
)
def test_an_error_moves_with_its_element(expression):
    tensor = "uniform(f16[4, 4], 1, 2)"
    case = case_of(f"inputs: {{a: '{tensor}'}}\ngraph: {{x: a / 3, y: {expression!r}}}")
    rounded = (case.inputs["a"] / np.float16(3)).tolist()
    stepwise = make_case(expression, x=f"values(f16[4, 4], {rounded})").expected["y"]
    assert case.check({"y": stepwise}).ok
    assert not case.check({"y": stepwise * 1.02}).ok
