"""The convolution references, against ONNX Runtime, their adjoints and plain loops."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from opspec.reference.ops import convolution
from random_convolutions import problem
from support import case_of, is_not_wrong


def read_layout(stored, layout, shape):
    """A stored tensor in N, C, spatial order, without the padding of its blocks."""
    outer = "".join(filter(str.isupper, layout))
    letters = outer + "".join(filter(str.islower, layout)).upper()
    order = sorted(range(stored.ndim), key=lambda axis: "NCDHW".index(letters[axis]))
    first = np.prod([n for n, each in zip(stored.shape, letters, strict=True) if each == "N"])
    return stored.transpose(order).reshape(first, -1, *shape[2:])[: shape[0], : shape[1]]


def run_onnx_runtime(p, feeds):
    attributes = {"strides": p.stride, "dilations": p.dilation, "group": p.groups}
    if not isinstance(p.padding, str):
        attributes["pads"] = [side[end] for end in (0, 1) for side in p.padding]
    else:
        attributes["auto_pad"] = p.padding.upper()
    if p.transposed:
        attributes["output_padding"] = p.output_padding
    elif attributes.get("auto_pad", "").startswith("SAME") and max(p.dilation) > 1:
        # It refuses this pair, so it gets the same filter with zeros between the taps.
        spans = [(k - 1) * d + 1 for k, d in zip(p.w[2:], p.dilation, strict=True)]
        spread = np.zeros([*p.w[:2], *spans], np.float32)
        spread[(..., *(slice(None, None, d) for d in attributes.pop("dilations")))] = feeds["w"]
        feeds = feeds | {"w": spread}
    node = helper.make_node("ConvTranspose" if p.transposed else "Conv", feeds, ["y"], **attributes)
    *inputs, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in [*feeds, "y"])
    graph = helper.make_graph([node], "conv", inputs, [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)[0]


def is_comparable(p):
    """Where the stride is over the filter's span, ONNX's `same` would need negative padding.
    ONNX Runtime then shifts or shortens its result; we pad nothing, as ONNX's shape rules do."""
    spans = [(k - 1) * d + 1 for k, d in zip(p.w[2:], p.dilation, strict=True)]
    return p.padding not in ("same_upper", "same_lower") or min(np.subtract(spans, p.stride)) >= 0


@pytest.mark.parametrize("transposed", [False, True])
def test_250_random_convolutions_agree_with_onnx_runtime(transposed):
    problems = [p for seed in range(400) if is_comparable(p := problem(seed, transposed))][:250]
    assert len(problems) == 250
    for number, p in enumerate(problems):
        text = p.spec(bias=number % 2)
        case = case_of(text, seed=number)
        data = case.inputs
        data |= {
            "x": read_layout(data["x"], p.layouts[0], p.x),
            "w": read_layout(data["w"], p.layouts[1], p.w),
        }
        want = run_onnx_runtime(
            p, {k: np.ascontiguousarray(v, np.float32) for k, v in data.items()}
        )
        got = read_layout(case.expected["y"], p.layouts[2], p.y)
        np.testing.assert_allclose(got, want, atol=2e-5, err_msg=text)
        assert np.count_nonzero(case.expected["y"]) == np.count_nonzero(got), "padding must be zero"


def test_the_gradients_are_the_adjoints_of_the_forward_op():
    for seed in range(100):
        p = problem(seed)
        # Data depends on a tensor's name and type alone, so the three cases share theirs.
        forward, data, weights = (case_of(p.spec(each)) for each in ("forward", "data", "weights"))
        given = forward.inputs | data.inputs
        product = np.vdot(forward.expected["y"], given["dy"])
        assert np.vdot(data.expected["y"], given["x"]) == pytest.approx(product, abs=1e-10)
        assert np.vdot(weights.expected["y"], given["w"]) == pytest.approx(product, abs=1e-10)


def test_the_bias_gradient_is_the_adjoint_of_adding_the_bias():
    case = case_of("""
        inputs:
          x: full(f64[2, 3, 4, 1], 0)
          b: f64[5]
          dy: f64[2, 3, 4, 5]
        graph:
          y: conv(x, full(f64[5, 1, 1, 1], 1), b, layout=NHWC)
          db: conv_backward_bias(dy, layout=NHWC)
        outputs: [y, db]
    """)
    given, got = case.inputs, case.expected
    assert np.vdot(got["y"], given["dy"]) == pytest.approx(np.vdot(got["db"], given["b"]))


@pytest.mark.parametrize("direction", ["forward", "data", "weights"])
def test_the_size_of_a_chunk_does_not_change_a_result(direction, monkeypatch):
    texts = [problem(seed).spec(direction, "i32") for seed in range(20)]
    whole = [case_of(text).expected["y"] for text in texts]
    monkeypatch.setattr(convolution, "_PATCH_ELEMENTS", 1)
    for text, want in zip(texts, whole, strict=True):
        np.testing.assert_array_equal(case_of(text).expected["y"], want, text)


def test_same_padding_with_a_stride_over_the_span_adds_zeros_at_the_end():
    case = case_of("""
        inputs:
          x: values(f32[1, 1, 2], [2, 3])
        graph:
          y: conv_transpose(x, full(f32[1, 1, 1], 1), stride=3, padding=same_lower)
    """)
    assert case.expected["y"].tolist() == [[[2, 0, 0, 3, 0, 0]]]


def test_nested_blocks_are_in_open_image_denoises_order():
    case = case_of("""
        inputs:
          w: f32[20, 19, 1, 1]
        graph:
          y: relayout(w, out_layout=NCHW2n8c8n2c)
    """)
    w, stored = case.inputs["w"], case.expected["y"]
    assert stored.shape == (2, 2, 1, 1, 2, 8, 8, 2)
    for o, i in np.ndindex(20, 19):
        (p, r), (q, s) = divmod(o % 16, 8), divmod(i % 16, 2)
        assert stored[o // 16, i // 16, 0, 0, p, q, r, s] == w[o, i, 0, 0]


def test_an_infinite_weight_may_meet_the_zeros_of_a_transposed_convolution():
    case = case_of("""
        inputs:
          x: values(f32[1, 1, 2], [2, 3])
          w: values(f32[1, 2, 1], [inf, 1])
        graph:
          y: conv_transpose(x, w, stride=2)
    """)
    for between in (0, np.nan):
        assert is_not_wrong(case.check({"y": np.float32([[[np.inf, between, np.inf], [2, 0, 3]]])}))
    assert not is_not_wrong(case.check({"y": np.float32([[[np.inf, 0, np.inf], [2, np.nan, 3]]])}))
