"""Translations against ONNX Runtime, on forms that ONNX's own node tests leave out."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest

from onnx_models import imported, model_of, save_folder
from opspec.verdict.deriving import derive_criteria

RANDOM = np.random.default_rng(0)


def real(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def whole(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def scale(*shape):
    return np.asarray(RANDOM.uniform(0.01, 0.02, shape), np.float32)


IMAGE = real(2, 4, 7, 6)
GRID = real(2, 3, 5, 2) * 1.7
STEPS = real(4, 3, 2)
LENGTHS = np.array([4, 1, 3], np.int32)
ENDS = np.float32([-np.inf, -1, 1, np.inf])
TOKENS = np.int32([[1, 2, 1, 1, 2, 3, 3], [3, 3, 2, 0, 1, 2, 3]])
GRAMS = (
    "min_gram_length = 1, max_gram_length = 3, max_skip_count = 1, ngram_counts = [0, 2, 6], "
    "pool_int64s = [1, 3, 1, 2, 3, 3, 1, 2, 3], ngram_indexes = [4, 0, 1, 3, 2], "
    "weights = [0.5, 1.5, 2.0, 3.0, 0.25]"
)
NO_FLOATS = np.float32([])
TF_SHIFT = 'coordinate_transformation_mode = "tf_half_pixel_for_nn"'
VALID_CEILING = 'auto_pad = "VALID", ceil_mode = 1'
# The opset, the nodes, and the inputs a, b, c and so on. The outputs are y, y1 and y2.
FORMS = [
    (11, "y = Softmax(a)", [IMAGE]),
    (11, "y = LogSoftmax<axis = 2>(a)", [IMAGE]),
    (11, "y = Hardmax(a)", [IMAGE]),
    (9, "y = Clip<min = -0.3>(a)", [IMAGE]),
    (9, "y = Slice<starts = [1, -3], ends = [9, -1], axes = [3, 1]>(a)", [IMAGE]),
    (9, "y = Pad<pads = [0, 0, 1, 2, 0, 0, 3, 0], value = 1.5>(a)", [IMAGE]),
    (9, "y, y1 = TopK<k = 2, axis = 1>(a)", [IMAGE]),
    (11, "y, y1 = Split<axis = 2, split = [3, 4]>(a)", [IMAGE]),
    (11, "t = ReduceMean<axes = [1, -1]>(a) y = Squeeze<axes = [1]>(t)", [IMAGE]),
    (10, 'y = Resize<mode = "linear">(a, b)', [IMAGE, np.float32([1, 1, 2, 1.5])]),
    (10, "y = Resize(a, b)", [IMAGE, np.float32([1, 1, 0.6, 0.6])]),
    (10, "y = Resize(a, b)", [IMAGE, np.float32([1, 1, 0.6, 1.7])]),
    *(
        (11, f'y = Resize<mode = "linear", {TF_SHIFT}>(a, b, {rest})', [IMAGE, NO_FLOATS, wanted])
        for rest, wanted in (("c", np.float32([1, 1, 1, 1.5])), ("b, c", [2, 4, 3, 9]))
    ),
    *((9, f"y = Clip{bound}(a)", [ENDS]) for bound in ("", "<min = 0.0>", "<max = 0.0>")),
    (9, "y = Clip<min = -1e9>(a)", [ENDS.astype(np.float16)]),
    *(
        (21, f"{head}<kernel_shape = [2, 3], strides = [2, 2], {VALID_CEILING}>(a)", [IMAGE])
        for head in ("y, y1 = MaxPool", "y = AveragePool", "y = LpPool")
    ),
    (7, "y = Upsample<scales = [1.0, 1.0, 2.0, 3.0]>(a)", [IMAGE]),
    (21, "y = Slice(a, b, c, d, e)", [IMAGE, [-99, 4], [-99, -(2**63)], [2, 3], [-1, -2]]),
    *((21, "y = Det(a)", [real(2, 3, size, size)]) for size in (1, 3, 6)),
    (21, "y = Compress<axis = -2>(a, b)", [IMAGE, [False, True, True, False, True]]),
    (21, "y = Compress(a, b)", [IMAGE, [False, False]]),
    *(
        (9, f'y = TfIdfVectorizer<mode = "{mode}", {GRAMS}>(a)', [tokens])
        for mode, tokens in (("TF", TOKENS), ("IDF", TOKENS[0]), ("TFIDF", TOKENS))
    ),
    (
        22,
        "y = DeformConv<group = 2, offset_group = 4, strides = [2, 1], dilations = [1, 2], "
        "pads = [1, 0, 0, 1]>(a, b, c, d, e)",
        [IMAGE, real(6, 2, 3, 2), real(2, 48, 3, 5) * 3, real(6), real(2, 24, 3, 5)],
    ),
    (21, "y = Expand(a, b)", [real(3, 1, 2), [2, 1, 4, 1]]),
    (21, "y = Pow(a, b)", [np.int32([2, 3, 10, 5]), np.float32([5, 4, 0.5, 3])]),
    (21, "y = ReduceL2<keepdims = 0>(a)", [np.int32([3, 4, 5])]),
    (21, "y = LpNormalization<p = 1, axis = 1>(a)", [IMAGE]),
    (18, "y = GroupNormalization<num_groups = 2>(a, b, c)", [IMAGE, real(2), real(2)]),
    (
        21,
        "y = Conv<group = 2, strides = [2, 1], dilations = [1, 2], pads = [0, 1, 2, 3]>(a, b, c)",
        [IMAGE, real(6, 2, 3, 2), real(6)],
    ),
    *(
        (21, f"y = ConvTranspose<strides = [2, 3], {more}>(a, b)", [IMAGE, real(4, 3, 3, 4)])
        for more in (
            "output_shape = [14, 16]",
            'output_shape = [14, 16], auto_pad = "SAME_UPPER"',
            'auto_pad = "SAME_LOWER"',
            'auto_pad = "SAME_UPPER", output_padding = [1, 1]',
            "pads = [1, 0, 2, 1], output_padding = [1, 2]",
        )
    ),
    *(
        (21, f"y, y1 = MaxPool<kernel_shape = [3, 2], strides = [2, 2], {more}>(a)", [IMAGE])
        for more in (
            "pads = [1, 1, 0, 1], ceil_mode = 1",
            "dilations = [1, 2], storage_order = 1",
            'auto_pad = "SAME_LOWER"',
        )
    ),
    (
        21,
        "y = AveragePool<kernel_shape = [2, 3], strides = [2, 2], dilations = [2, 1], "
        "ceil_mode = 1, count_include_pad = 1>(a)",
        [IMAGE],
    ),
    (
        21,
        "y = Col2Im<pads = [1, 0, 0, 1], strides = [2, 1]>(a, b, c)",
        [real(2, 12, 6), [4, 4], [2, 3]],
    ),
    *(
        (
            21,
            f'y = GridSample<mode = "{mode}", padding_mode = "{pad}", align_corners = {on}>(a, b)',
            [IMAGE, GRID],
        )
        for mode, pad, on in [
            ("linear", "reflection", 0),
            ("linear", "reflection", 1),
            ("nearest", "border", 1),
            ("cubic", "zeros", 0),
        ]
    ),
    (
        21,
        "y = QLinearConv<pads = [1, 1, 1, 1]>(a, b, c, d, e, f, g, h, i)",
        [
            *(whole(np.uint8, 1, 2, 5, 5), scale(), np.uint8(120)),
            *(whole(np.uint8, 3, 2, 3, 3), scale(3), np.uint8([130] * 3)),
            *(np.float32(0.1), np.uint8(128), np.int32([500, -900, 0])),
        ],
    ),
    (
        21,
        "y = QLinearMatMul(a, b, c, d, e, f, g, h)",
        [
            *(whole(np.uint8, 4, 5), scale(), np.uint8(120)),
            *(whole(np.uint8, 5, 3), scale(3), np.uint8([120, 130, 140])),
            *(np.float32(0.1), np.uint8(128)),
        ],
    ),
    (
        21,
        'y, y1, y2 = LSTM<hidden_size = 2, direction = "bidirectional">(a, b, c, d, e, f, g, h)',
        [
            *(STEPS, real(2, 8, 2), real(2, 8, 2), real(2, 16)),
            *(LENGTHS, real(2, 3, 2), real(2, 3, 2), real(2, 6)),
        ],
    ),
    *(
        (
            21,
            f"y, y1 = GRU<hidden_size = 2, {more}>(a, b, c, d, e)",
            [STEPS, real(1, 6, 2), real(1, 6, 2), real(1, 12), LENGTHS],
        )
        for more in ("linear_before_reset = 1", 'direction = "reverse", clip = 0.5')
    ),
    (
        21,
        'y = RNN<hidden_size = 2, activations = ["Relu"]>(a, b, c)',
        [STEPS, real(1, 2, 2), real(1, 2, 2)],
    ),
    (
        21,
        """y, y1 = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [2], scan_output_directions = [1],
            body = step (float[4, 2] s, float[4, 2] x) => (float[4, 2] t, float[4, 2] o) {
                t = Sub(x, s) o = Mul(t, x) }>(a, b)""",
        [real(4, 2), STEPS],
    ),
    (
        21,
        """y = If<then_branch = yes () => (float[3] p) { p = Neg(b) },
            else_branch = no () => (float[3] q) { q = Add(b, b) }>(a)""",
        [False, real(3)],
    ),
    (
        21,
        """y = Loop<body = step (int64 i, bool go, float[3] s) => (bool more, float[3] t) {
            t = Add(s, d) top = ReduceMax<keepdims = 0>(t) more = Less(top, e) }>(a, b, c)""",
        [50, True, real(3), np.float32([0.25, 0.5, 0.125]), np.float32(3)],
    ),
    (
        21,
        """y, y1 = Loop<body = step (int64 i, bool go, float[3] s)
            => (bool g, float[3] t, float[3] o) {
            g = Identity(go) f = Cast<to = 1>(i) t = Sin(s) o = Mul(t, f) }>(a, "", b)""",
        [4, real(3)],
    ),
    (  # its state grows, so it is unrolled
        21,
        """y = Loop<body = step (int64 i, bool go, float[N] s) => (bool g, float[M] t) {
            g = Identity(go) t = Concat<axis = 0>(s, b) }>(a, "", b)""",
        [3, real(2)],
    ),
    (26, "y = CumProd<exclusive = 1, reverse = 1>(a, b)", [real(2, 5), 1]),
    (
        13,
        "y, y1 = SoftmaxCrossEntropyLoss<ignore_index = 1>(a, b, c)",
        [real(2, 3, 2), np.int64([[0, 1], [2, 2]]), np.float32([0.5, 1, 2])],
    ),
    (20, "y = DFT<onesided = 1>(a, b)", [real(2, 5, 1), 8]),
]


@pytest.mark.parametrize(
    ("opset", "nodes", "inputs"), FORMS, ids=[re.search(r"= (\w+)", form[1])[1] for form in FORMS]
)
def test_the_reference_agrees_with_onnx_runtime(tmp_path, opset, nodes, inputs):
    feeds = {name: np.asarray(array) for name, array in zip("abcdefghi", inputs, strict=False)}
    model = model_of(f"() => () {{ {nodes} }}", opset)
    for name, array in feeds.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, array.shape))
    model.graph.output.extend(
        map(onnx.helper.make_empty_tensor_value_info, model.graph.node[-1].output)
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    outputs = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    spec = imported(save_folder(tmp_path / "m", model, (feeds.values(), outputs)))
    program = spec.cases()[0].program()
    criteria = derive_criteria(program)
    assert not criteria.conflict
    # Agreement with a bound that allows anything would show nothing.
    for expectation, theirs in zip(criteria.expectations, outputs, strict=False):
        np.testing.assert_allclose(expectation.rounded, theirs, atol=1e-5)


def test_a_long_loop_stays_a_loop_and_its_branch_a_branch(tmp_path):
    model = model_of(
        """(float[2] s0, float[2] w, bool side) => (float[2] y) {
            n = Constant<value = int64 {5000}>() yes = Constant<value = bool {1}>()
            y = Loop<body = step (int64 i, bool go, float[2] s) => (bool g, float[2] t) {
                g = Identity(go)
                t = If<then_branch = a () => (float[2] p) { p = Mul(s, w) },
                    else_branch = b () => (float[2] q) { q = Neg(s) }>(side) }>(n, yes, s0) }""",
        21,
    )
    onnx.save(model, tmp_path / "m.onnx")
    (node,) = [
        n for n in imported(tmp_path / "m.onnx").cases()[0].program().graph.nodes if n.op == "scan"
    ]
    assert [inner.op for inner in node.arguments["body"].nodes] == ["cond"]


def test_the_norm_of_integers_keeps_the_digits_that_f32_lacks(tmp_path):
    model = model_of("(int32[2] x) => (int32[1] y) { y = ReduceL2(x) }")
    x, y = np.int32([300_000_007, 400_000_011]), np.int32([500_000_013])
    assert (y[0] - 1) ** 2.0 < np.square(x, dtype=np.float64).sum() < (y[0] + 1) ** 2.0
    (case,) = imported(save_folder(tmp_path / "norm", model, ([x], [y]))).cases()
    derived = derive_criteria(case.program()).expectations[0]
    assert abs(derived.value[0] - y[0]) <= 1 and derived.allowed.max() <= 1
