"""Each spec in specs/verdict does what its description says."""

import numpy as np
import onnx
import onnxruntime
import pytest

import kernels
import opspec
from support import ROOT


def shipped(name):
    (case,) = opspec.load(ROOT / f"specs/verdict/{name}.yaml").cases()
    return case


def failing_data(case, kernel):
    verdicts = {c.data_set: c.check({"y": kernel(**c.inputs)}) for c in case.datasets()}
    return [name for name, verdict in verdicts.items() if not verdict.ok]


def test_a_gather_that_reads_only_the_end_rows_fails():
    case = shipped("default_indices")
    assert not failing_data(case, lambda table, rows: table[np.clip(rows, 0, 999)])
    ends = failing_data(case, lambda table, rows: table[np.where(rows > 0, 999, 0)])
    assert "indices" in ends


def test_flash_attention_passes_where_the_scores_are_flat():
    assert not failing_data(shipped("flat_attention"), kernels.flash_attention)


def test_a_sum_may_start_from_its_bias():
    def linear(a, b, c):
        terms = a[:, None, :] * b.T
        start = np.broadcast_to(c[:, None], (*terms.shape[:2], 1))
        return kernels.sequential_sum(np.concatenate([start, terms], -1))

    assert not failing_data(shipped("linear_layer"), linear)


def test_a_million_terms_are_judged_closely():
    case = shipped("long_sum")
    assert not failing_data(case, lambda x: kernels.sequential_sum(x))
    assert "given" in failing_data(case, lambda x: x[:-1024].sum())
    assert "given" in failing_data(case, lambda x: x.sum() * np.float32(1.1))
    assert "whole" in failing_data(case, lambda x: x[:-1].sum())


def test_an_overflow_on_the_way_is_followed_to_its_result():
    case = shipped("overflow_on_the_way")
    x = case.inputs["x"]
    with np.errstate(over="ignore"):
        overflows, stepwise = np.isinf(np.exp(-x)), x / (1 + np.exp(-x))
    assert 0.2 < overflows.mean() < 0.25
    for y in (stepwise, case.expected["y"]):  # with the overflow, and fused in f32
        assert case.check({"y": y}).ok
        assert case.check({"y": y}).checked == 1
        for wrong in (np.nan, 1):
            assert not case.check({"y": np.where(overflows, np.float16(wrong), y)}).ok


def test_eight_norms_in_a_row_do_not_loosen_the_bound():
    def norms(x):
        for _ in range(8):
            x = kernels.layer_norm(x)
        return x

    case = shipped("repeated_norm")
    assert not failing_data(case, norms)
    assert "given" in failing_data(case, lambda x: norms(x) * np.float32(1.001))


@pytest.mark.parametrize(("mode", "passes"), [("half_pixel", True), ("align_corners", False)])
def test_resize_may_compute_its_coordinates_in_f32(mode, passes):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 18]>
        resize (float[1, 1, 224, 224] x) => (float[1, 1, 299, 299] y)
        <int64[4] sizes = {{1, 1, 299, 299}}> {{
          y = Resize <mode = "linear", coordinate_transformation_mode = "{mode}"> (x, , , sizes)
        }}""")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    failing = failing_data(shipped("resize_coordinates"), lambda x: session.run(None, {"x": x})[0])
    assert (not failing) == passes
