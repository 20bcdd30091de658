"""ONNX Runtime's own ops: its results pass, and the same with one operand changed fail."""

import numpy as np
import onnx
import onnxruntime
import pytest
from ml_dtypes import int4, uint4
from onnx import helper, numpy_helper

import opspec
from onnx_models import refusal, save, save_folder
from opspec.frontends.onnx.contrib import MICROSOFT, SCHEMAS
from opspec.frontends.onnx.spec import OnnxSpec
from opspec.verdict.deriving import derive_criteria

RANDOM = np.random.default_rng(0)
# As for the target: its logistic is accurate only in absolute terms.
ALLOW = frozenset({"fast_math@sigmoid", "fast_math@swish"})
i32, u8, i8 = np.int32, np.uint8, np.int8


def real(*shape, dtype=np.float32):
    return RANDOM.normal(size=shape).astype(dtype)


def whole(dtype, *shape):
    """An i8 has seven bits, as with `reduce_range`: with eight, AVX2's products saturate."""
    return np.asarray(RANDOM.integers(*((-64, 64) if dtype == i8 else (0, 256)), shape), dtype)


def scale(*shape, dtype=np.float32):
    return np.asarray(RANDOM.uniform(0.01, 0.02, shape), dtype)


def flags(*shape):
    return RANDOM.integers(0, 2, shape, i32)


class Form:
    """One node. An operand that is left out is None, and `outputs` has a flag for each."""

    def __init__(self, op, *operands, outputs="y", **attributes):
        self.op, self.outputs, self.attributes = op, outputs, attributes
        self.operands = [x if x is None else np.asarray(x) for x in operands]

    def replace(self, position, x):
        operands = [*self.operands[:position], x, *self.operands[position + 1 :]]
        return Form(self.op, *operands, outputs=self.outputs, **self.attributes)

    @property
    def feeds(self):
        """NumPy has no 4-bit arrays that ONNX Runtime takes, so those are initializers."""
        given = {f"in{n}": x for n, x in enumerate(self.operands) if x is not None}
        return {name: x for name, x in given.items() if x.dtype not in (int4, uint4)}

    def build(self):
        inputs = ["" if x is None else f"in{n}" for n, x in enumerate(self.operands)]
        outputs = [f"out{n}" if flag == "y" else "" for n, flag in enumerate(self.outputs)]
        domain = MICROSOFT if f"{MICROSOFT}.{self.op}" in SCHEMAS else ""
        node = helper.make_node(self.op, inputs, outputs, domain=domain, **self.attributes)
        held = [
            numpy_helper.from_array(x, name)
            for name, x in zip(inputs, self.operands, strict=True)
            if name and name not in self.feeds
        ]
        return build_model([node], self.feeds, filter(None, outputs), held)

    def run(self):
        return run_model(self.build(), self.feeds)

    def derive(self, folder, outputs):
        """The judge of a list of outputs. It does not know `outputs`, but for their types."""
        save_folder(folder, self.build(), (self.feeds.values(), outputs))
        (case,) = OnnxSpec(folder / "model.onnx", has_data_sets=True).cases()
        program = case.program()
        program.expect.clear()
        criteria = derive_criteria(program, ALLOW)
        return lambda got: criteria.judge(dict(zip(program.graph.outputs, got, strict=True)))


def build_model(nodes, feeds, outputs, held=(), opset=21):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    outputs = [*map(helper.make_empty_tensor_value_info, outputs)]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    graph = helper.make_graph(nodes, "main", inputs, outputs, held)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def run_model(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def nbits(bits=4, zero=None, length=72, size=32, rows=(2, 3), dtype=np.float32, **more):
    blocks, extra = -(-length // size), [more.pop(name, None) for name in ("groups", "bias")]
    zeros = {
        None: None,
        "packed": whole(u8, 20, -(-blocks * bits // 8)),
        "float": RANDOM.uniform(0, 2**bits - 1, (20, blocks)).astype(dtype),
    }
    operands = real(*rows, length, dtype=dtype), whole(u8, 20, blocks, size * bits // 8)
    operands += scale(20, blocks, dtype=dtype), zeros[zero], *extra
    return Form("MatMulNBits", *operands, K=length, N=20, block_size=size, bits=bits, **more)


def grouped(length, past, lasts, rotary=0, packed=False, extra=(), dtype=np.float32, **more):
    """Four heads of 16 on two of keys. `past` is the cache's length, or None for no cache."""
    batch, total = len(lasts), more.pop("total", max(lasts) + 1)
    qkv = [real(batch, length, heads * 16, dtype=dtype) for heads in (4, 2, 2)]
    qkv = [np.concatenate(qkv, -1), None, None] if packed else qkv
    caches = [None if past is None else real(batch, 2, past, 16, dtype=dtype) for _ in "kv"]
    angles = [real(12, rotary, dtype=dtype) if rotary else None for _ in "cs"]
    operands = *qkv, *caches, i32(lasts), i32(total), *angles, *extra
    heads = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": int(rotary > 0)}
    return Form("GroupQueryAttention", *operands, outputs="yyy", **heads, **more)


def self_attention(*rest, width=24, **more):
    return Form("Attention", X, real(8, width) / 2, real(width), *rest, num_heads=2, **more)


def multi_head(*rest, **more):
    return Form("MultiHeadAttention", X, real(2, 5, 8), real(2, 5, 12), *rest, num_heads=2, **more)


def quantized(dtype, *shape):
    return whole(dtype, *shape), scale(), whole(dtype)


def gather_blocks(data, blocks, zero=None, **more):
    indices = np.int64([[1, -2, 0], [2, 2, 1]])
    return Form("GatherBlockQuantized", data, indices, scale(*blocks), zero, block_size=16, **more)


X, HALF, IMAGE = real(2, 3, 8), real(2, 3, 8, dtype=np.float16), real(2, 4, 6, 5)
IDS, SEGMENTS, PADDED = i32([[3, 0, 6], [1, 1, 5]]), flags(2, 3), i32([[1, 1, 0], [1, 0, 0]])
TABLES = real(7, 8), real(5, 8), real(2, 8), real(8), real(8)
RESULT = np.float32(0.03), u8(101)
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
LEAKY, HARD = {"activation": "LeakyRelu"}, {"activation": "HardSigmoid"}
# The operand that a wrong kernel has 2% off, and the node.
FORMS = [
    (0, Form("Gelu", X)),
    (1, Form("BiasGelu", X, real(8))),
    (0, Form("FastGelu", X)),
    (1, Form("FastGelu", X, real(8))),
    (0, Form("QuickGelu", X)),
    (0, Form("QuickGelu", X, alpha=1.0)),
    (1, Form("FusedMatMul", X, real(8, 5), alpha=0.3)),
    (1, Form("FusedMatMul", real(8), real(2, 5, 8), transB=1)),
    (1, Form("TransposeMatMul", X, real(2, 5, 3), transA=1, transB=1)),
    (
        1,
        Form(
            "FusedMatMul",
            real(5, 2, 3, 4),
            real(5, 2, 3, 6),
            transA=1,
            transBatchA=1,
            transBatchB=1,
        ),
    ),
    (1, Form("FusedMatMul", real(5, 2, 4), real(2, 6, 4), transB=1, transBatchA=1)),
    *(
        (1, Form("FusedGemm", real(4, 3), real(5, 4), real(5), transA=1, transB=1, beta=0.5, **own))
        for own in (
            *({"activation": name} for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign")),
            *(
                {"activation": name, "activation_alpha": 0.3}
                for name in ("LeakyRelu", "Elu", "ThresholdedRelu")
            ),
            {**HARD, "activation_alpha": 0.3, "activation_beta": 0.4},
            {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 1.2},
        )
    ),
    (1, Form("FusedConv", IMAGE, real(6, 2, 3, 2), real(6), group=2, activation="Relu", **WINDOW)),
    (3, Form("FusedConv", IMAGE, real(4, 4, 1, 1), None, IMAGE, **LEAKY, activation_params=[0.2])),
    (
        1,
        Form(
            "FusedConv", IMAGE, real(3, 4, 2, 2), activation="Clip", activation_params=[-1.0, 2.0]
        ),
    ),
    (
        1,
        Form(
            "FusedConv",
            IMAGE,
            real(3, 4, 2, 2),
            **HARD,
            activation_params=[0.1, 0.4],
            dilations=[2, 1],
        ),
    ),
    (1, Form("SimplifiedLayerNormalization", X, real(8), outputs="yy", epsilon=0.1)),
    (1, Form("SimplifiedLayerNormalization", X, real(3, 8), axis=1)),
    (1, Form("SimplifiedLayerNormalization", HALF, HALF[0, 0], stash_type=1)),
    (1, Form("SkipLayerNormalization", X, real(2, 3, 8), real(8))),
    (4, Form("SkipLayerNormalization", X, real(3, 8), real(8), real(8), real(8), outputs="y--y")),
    (1, Form("SkipLayerNormalization", X, real(1, 3, 8), real(8), outputs="yyyy", epsilon=0.1)),
    (2, Form("SkipLayerNormalization", HALF, HALF[::-1], *HALF[0], outputs="y--y")),
    (1, Form("SkipSimplifiedLayerNormalization", X[0], real(3, 8), real(8), outputs="yyyy")),
    (
        3,
        Form(
            "SkipSimplifiedLayerNormalization", X, X[::-1], *X[0, :2], outputs="y--y", epsilon=0.1
        ),
    ),
    (4, Form("EmbedLayerNormalization", IDS, SEGMENTS, *TABLES, PADDED, outputs="yyy")),
    (3, Form("EmbedLayerNormalization", IDS, None, *TABLES[:2], None, *TABLES[3:], outputs="yy")),
    (
        3,
        Form(
            "EmbedLayerNormalization", IDS, SEGMENTS, *TABLES, None, i32([[4, 0, 2]]), outputs="yy"
        ),
    ),
    # Attention, with each kind of mask. Some hide every key of a query.
    *(
        (1, self_attention(mask, unidirectional=causal))
        for causal in (0, 1)
        for mask in (None, i32([2, 0]), i32([3, 2, 1, 0]), 1 - PADDED, flags(2, 3, 3), flags(2, 1))
    ),
    (1, self_attention(i32([2, 1, 0, 3, 6, 0, 3, 6]))),
    (1, self_attention(PADDED, mask_filter_value=-2.0, scale=0.2)),
    (1, self_attention(width=28, qkv_hidden_sizes=[8, 8, 12])),
    (5, self_attention(PADDED, None, real(1, 2, 3, 3))),
    (4, self_attention(flags(2, 7), real(2, 2, 2, 4, 4), outputs="yy", unidirectional=1)),
    (1, multi_head()),
    (3, multi_head(real(28), i32([4, 2]), scale=0.3)),
    (5, multi_head(None, flags(2, 5), real(2, 1, 3, 5), mask_filter_value=-3.0)),
    (1, multi_head(None, flags(2, 3, 5), outputs="yyy")),
    (1, Form("MultiHeadAttention", *real(3, 2, 3, 8), num_heads=2, unidirectional=1)),
    (3, Form("MultiHeadAttention", X, real(2, 2, 5, 4), real(2, 2, 5, 4), real(24), num_heads=2)),
    (
        6,
        Form(
            "MultiHeadAttention",
            X,
            *real(2, 2, 3, 8),
            real(24),
            flags(2, 7),
            None,
            *real(2, 2, 2, 4, 4),
            outputs="yyy",
            num_heads=2,
            unidirectional=1,
        ),
    ),
    (2, Form("RotaryEmbedding", X, np.int64(IDS), *real(2, 7, 2))),
    (3, Form("RotaryEmbedding", X, np.int64([3]), *real(2, 7, 2), interleaved=1)),
    (
        2,
        Form(
            "RotaryEmbedding", X, np.int64(IDS), *real(2, 7, 1), num_heads=2, rotary_embedding_dim=2
        ),
    ),
    (2, Form("RotaryEmbedding", real(2, 4, 3, 6), np.int64(IDS), *real(2, 7, 3))),
    (1, grouped(5, None, [4, 4])),
    (1, grouped(5, 0, [4, 2], rotary=8)),  # a padded prompt
    (1, grouped(5, 9, [4, 4])),  # a prompt for a cache that has room
    (3, grouped(1, 6, [6, 3], rotary=8, rotary_interleaved=1)),
    (4, grouped(1, 9, [5, 2], rotary=8, packed=True, scale=0.4)),
    (3, grouped(3, 4, [6], rotary=8, local_window_size=3, softcap=1.5)),
    (1, grouped(6, 0, [5, 5], local_window_size=2, smooth_softmax=1)),
    (7, grouped(1, 4, [4, 2], rotary=8, extra=[np.int64([[9], [1]])])),
    (7, grouped(3, 0, [2, 2], rotary=8, extra=[np.int64([[4, 5, 6], [0, 2, 9]])])),
    (10, grouped(3, 2, [4], extra=[None, real(1, 4, 3, 5)], softcap=2.0)),
    (11, grouped(1, 4, [4, 3], extra=[None, None, real(4)])),
    (2, grouped(3, 2, [4], causal=0)),
    (2, grouped(1, 6, [6, 3], rotary=8, dtype=np.float16)),
    *((2, nbits(bits, zero)) for bits in (2, 4, 8) for zero in (None, "packed")),
    *((2, nbits(bits, "float")) for bits in (2, 4)),
    (2, nbits(4, "float", 96, groups=RANDOM.permutation(96).astype(i32) % 3)),
    (2, nbits(4, None, 96, groups=RANDOM.permutation(96).astype(i32) % 3)),
    (5, nbits(size=16, rows=(1,), bias=real(20))),
    (2, nbits(zero="packed", dtype=np.float16)),
    *((2, nbits(accuracy_level=level)) for level in (1, 2, 3)),
    *(
        (2, nbits(bits, zero, 256, size, (16,), accuracy_level=4))
        for bits, zero, size in (
            (4, None, 32),
            (4, "packed", 128),
            (8, "packed", 32),
            (2, None, 64),
        )
    ),
    *(
        (
            2,
            Form(
                "MatMulBnb4", X, whole(u8, 20), scale(3), K=8, N=5, block_size=16, quant_type=kind
            ),
        )
        for kind in (0, 1)
    ),
    (2, gather_blocks(whole(u8, 3, 24), (3, 3))),
    (2, gather_blocks(whole(u8, 3, 24), (3, 3), whole(u8, 3, 2))),
    (2, gather_blocks(whole(u8, 3, 12), (3, 3), whole(u8, 3, 1), bits=2)),
    (2, gather_blocks(whole(u8, 3, 40), (3, 3), whole(u8, 3, 3), bits=8)),
    (2, gather_blocks(whole(u8, 3, 40).astype(uint4), (3, 3))),
    (
        2,
        gather_blocks(
            whole(u8, 20, 3).astype(int4),
            (2, 3),
            whole(u8, 2, 3).astype(int4),
            gather_axis=1,
            quantize_axis=0,
        ),
    ),
    (2, gather_blocks(whole(u8, 20, 3).astype(int4), (2, 3), quantize_axis=0)),
    *((0, Form("DynamicQuantizeLinear", x, outputs="yyy")) for x in (X, abs(X), -abs(X))),
    (2, Form("DynamicQuantizeMatMul", X, whole(u8, 8, 5), scale(), whole(u8))),
    (2, Form("DynamicQuantizeMatMul", X, whole(i8, 8, 5), scale(5), None, real(5))),
    (2, Form("DynamicQuantizeMatMul", abs(X), whole(u8, 8, 5), scale(5), whole(u8, 5))),
    # A symmetric range, whose zero point is a tie.
    (2, Form("DynamicQuantizeMatMul", real(8, 256).clip(-3, 3), whole(i8, 256, 9), scale())),
    (2, Form("MatMulIntegerToFloat", whole(u8, 2, 3, 8), whole(i8, 8, 5), scale(), scale(1))),
    (
        3,
        Form(
            "MatMulIntegerToFloat",
            whole(u8, 3, 8),
            whole(u8, 8, 5),
            scale(),
            scale(5),
            u8(99),
            whole(u8, 5),
            real(5),
        ),
    ),
    (
        3,
        Form(
            "QAttention",
            whole(u8, 2, 3, 8),
            whole(i8, 8, 24),
            real(24),
            scale(),
            scale(),
            i32([3, 1]),
            u8(120),
            i8(0),
            num_heads=2,
        ),
    ),
    (
        4,
        Form(
            "QAttention",
            whole(u8, 2, 3, 8),
            whole(u8, 8, 24),
            real(24),
            scale(),
            scale(24),
            flags(2, 5),
            u8(120),
            whole(u8, 24),
            real(2, 2, 2, 2, 4),
            outputs="yy",
            num_heads=2,
            unidirectional=1,
        ),
    ),
    (
        9,
        Form(
            "QEmbedLayerNormalization",
            IDS,
            SEGMENTS,
            *(whole(u8, *x.shape) for x in TABLES),
            PADDED,
            *scale(5),
            *whole(u8, 5),
            outputs="yy",
        ),
    ),
    (1, Form("QuantizeLinear", X, scale(3), np.int16([5, -9, 0]), axis=1)),
    (1, Form("DequantizeLinear", *quantized(u8, 9))),
    # Every pair of operands.
    *(
        (
            4,
            Form(
                op,
                np.arange(256, dtype=u8)[:, None],
                scale(),
                u8(131),
                np.arange(256, dtype=u8),
                scale(),
                u8(77),
                *RESULT,
            ),
        )
        for op in ("QLinearAdd", "QLinearMul")
    ),
    (
        1,
        Form(
            "QLinearAdd",
            whole(i8, 99),
            np.float32(0.25),
            i8(0),
            whole(i8, 99),
            np.float32(0.25),
            i8(0),
            np.float32(0.5),
            i8(3),
        ),
    ),
    (3, Form("QLinearSigmoid", *quantized(u8, 99), np.float32(1 / 256), None)),
    (1, Form("QLinearLeakyRelu", *quantized(i8, 99), scale(), i8(-9), alpha=0.2)),
    *(
        (
            1,
            Form(
                "QLinearSoftmax",
                *quantized(u8, 9, 3, 2),
                np.float32(1 / 256),
                u8(0),
                axis=1,
                opset=opset,
            ),
        )
        for opset in (11, 13)
    ),
    *(
        (
            1,
            Form(
                op,
                whole(u8, 6, 7, 6, 5),
                scale(),
                u8(120),
                np.float32(0.004),
                u8(99),
                channels_last=last,
                **own,
            ),
        )
        for op, own in (("QLinearGlobalAveragePool", {}), ("QLinearAveragePool", WINDOW))
        for last in (0, 1)
    ),
    (0, Form("NhwcMaxPool", whole(u8, 2, 7, 6, 3), **WINDOW)),
    (
        4,
        Form(
            "QLinearConv",
            *quantized(u8, 2, 7, 6, 4),
            whole(i8, 6, 2, 3, 2),
            scale(6),
            np.zeros(6, i8),
            *RESULT,
            i32(range(6)),
            channels_last=1,
            group=2,
            **WINDOW,
        ),
    ),
    (6, Form("QLinearConcat", *RESULT, *quantized(u8, 9, 3), *quantized(u8, 9, 4), axis=-1)),
    (2, Form("QLinearWhere", flags(9, 9) > 0, *quantized(u8, 9, 9), *quantized(u8, 9), *RESULT)),
    (
        4,
        Form(
            "QGemm",
            *quantized(u8, 8, 9),
            whole(i8, 5, 8),
            scale(5),
            np.zeros(5, i8),
            i32(range(5)),
            *RESULT,
            transA=1,
            transB=1,
            alpha=0.7,
        ),
    ),
    (1, Form("QGemm", *quantized(u8, 3, 8), *quantized(u8, 8, 5))),
]


@pytest.mark.parametrize(("position", "form"), FORMS, ids=[form.op for _, form in FORMS])
def test_onnx_runtime_passes_and_fails_with_an_operand_that_is_off(tmp_path, position, form):
    outputs, x = form.run(), form.operands[position]
    judge = form.derive(tmp_path, outputs)
    verdict = judge(outputs)
    assert verdict.status == "passed" and verdict.checked == 1, str(verdict)
    assert judge(form.replace(position, (x * 0.98).astype(x.dtype)).run()).status == "wrong_result"


def unpack_zero_points(form):
    packed = form.operands[3]
    return form.replace(3, np.stack([packed & 15, packed >> 4], -1).reshape(20, -1).astype("f"))


def split_gelu(x):
    value, gate = np.split(x, 2, -1)
    return [value * Form("Gelu", gate).run()[0]]


def normalize_heads(form):
    plain = Form(form.op, *form.operands[:9], outputs="yyy", **form.attributes)
    for n, weight in enumerate(form.operands[14:]):
        heads = form.operands[n].reshape(-1, 16)
        (y,) = Form("SimplifiedLayerNormalization", heads, weight, epsilon=0.1).run()
        plain = plain.replace(n, y.reshape(form.operands[n].shape))
    return plain.run()


NORMALIZED = grouped(1, 4, [4], 8, extra=[*[None] * 5, *real(2, 16)], qk_norm_epsilon=0.1)
REORDERED = nbits(4, "packed", 128, groups=RANDOM.permutation(128).astype(i32) % 4)
QKV, LONGEST, WEIGHTS = real(2, 3, 2, 3, 4), flags(2, 1, 6, 6), real(8, 8)
APART = Form("MultiHeadAttention", *np.moveaxis(QKV, 3, 0).reshape(3, 2, 3, 8), num_heads=2)
MASKED = self_attention(LONGEST[:, 0, 2:5, :5], real(2, 2, 2, 2, 4), outputs="yy")
# A node that the CPU has no right kernel for, and the same result by other means.
ELSEWHERE = [
    (REORDERED, unpack_zero_points(REORDERED).run),  # with g_idx, 1.32 takes every zero point as 8
    (NORMALIZED, lambda: normalize_heads(NORMALIZED)),
    (MASKED.replace(3, LONGEST), MASKED.run),
    (Form("MultiHeadAttention", QKV, num_heads=2), APART.run),
    (Form("MultiHeadAttention", APART.operands[0], QKV[:, :, :, 1:], num_heads=2), APART.run),
    (Form("GemmFastGelu", X, WEIGHTS, X[0, 0]), Form("FastGelu", X @ WEIGHTS, X[0, 0]).run),
    (Form("BiasSplitGelu", X, X[0, 0]), lambda: split_gelu(X + X[0, 0])),
    (Form("BiasAdd", X, X[0, 0], X[::-1]), lambda: [X + X[0, 0] + X[::-1]]),
]


@pytest.mark.parametrize(("form", "compute"), ELSEWHERE, ids=[form.op for form, _ in ELSEWHERE])
def test_a_form_for_gpus_means_what_its_plain_form_does(tmp_path, form, compute):
    outputs = compute()
    judge = form.derive(tmp_path, outputs)
    assert judge(outputs).status == "passed"
    assert judge([y * np.float32(1.02) for y in outputs]).status == "wrong_result"


def test_every_op_is_tested_and_has_the_inputs_and_attributes_of_onnx_runtime():
    forms = [form for _, form in FORMS] + [form for form, _ in ELSEWHERE]
    assert {each.name for each in SCHEMAS.values()} <= {form.op for form in forms}
    registry = onnxruntime.capi.onnxruntime_pybind11_state.get_all_operator_schema()
    theirs = {(each.domain, each.name): each for each in registry}
    for ours in SCHEMAS.values():
        own = theirs[ours.domain, ours.name]
        for a, b in zip(ours.inputs, own.inputs, strict=False):
            assert a.name.lower() == b.name.lower(), ours.name
        for name in ours.attributes.keys() & own.attributes.keys():
            assert ours.attributes[name].type.name == own.attributes[name].type.name
            default = onnx.AttributeProto.FromString(own.attributes[name]._default_value)
            if default.type:
                read = helper.get_attribute_value
                assert read(ours.attributes[name].default_value) == read(default), name


@pytest.mark.parametrize("level", range(5))
def test_activations_may_be_quantized_only_where_the_level_says_so(tmp_path, level):
    form = nbits(length=256, rows=(8,), accuracy_level=level)
    blocks = form.operands[0].reshape(8, -1, 32)
    step = abs(blocks).max(-1, keepdims=True) / 127
    plain = Form(form.op, *form.operands, **form.attributes | {"accuracy_level": 0})
    judge = form.derive(tmp_path, plain.run())

    def run_with_steps(size):
        return plain.replace(0, (np.rint(blocks / size) * size).reshape(8, -1)).run()

    assert judge(plain.run()).ok
    assert judge(run_with_steps(step * 8)).status == "wrong_result"
    if level != 3:  # bf16 has about as many bits
        assert judge(run_with_steps(step)).ok == (level == 4)


@pytest.mark.parametrize("kind", ["outliers", "few values", "one sign"])
def test_quantized_activations_pass_whatever_their_shape(tmp_path, kind):
    x = real(16, 512)
    x = {
        "outliers": np.where(np.arange(512) % 64 == 5, 60 * x, x),
        "few values": np.where(x > 1.5, 1, 0.3).astype("f"),
        "one sign": np.where(np.arange(512) % 32 == 0, 400, abs(x)),
    }[kind]
    form = nbits(length=512, accuracy_level=4).replace(0, x)
    if kind != "outliers":  # weights of one sign, so that errors of one sign add up
        form = form.replace(1, form.operands[1] | 0x88)
    judge = form.derive(tmp_path, form.run())
    assert judge(form.run()).status == "passed"
    assert kind == "one sign" or not judge(form.replace(2, form.operands[2] * 1.02).run()).ok


def test_a_dynamic_quantization_is_in_doubt_only_at_ties(tmp_path):
    """ONNX's own example. -2.5 and 0.5 are 127.5 and 25.5 steps, so the last bit decides."""
    form = Form("DynamicQuantizeLinear", np.float32([0, 2, -3, -2.5, 1.34, 0.5]), outputs="yyy")
    stored = [u8([153, 255, 0, 26, 221, 179]), np.array(5 / 255, "f"), np.array(153, u8)]
    judge = form.derive(tmp_path, stored)
    assert judge(stored).ok and judge(form.run()).ok
    steps = np.eye(6, dtype=u8)
    assert [judge([stored[0] - step, *stored[1:]]).ok for step in steps] == [0, 0, 0, 1, 0, 1]
    assert not any(judge([stored[0] + 2 * step, *stored[1:]]).ok for step in steps)


def test_zeros_are_quantized_with_a_scale_of_one(tmp_path):
    form = Form("DynamicQuantizeLinear", np.zeros(3, "f"), outputs="yyy")
    assert form.derive(tmp_path, form.run())(form.run()).status == "passed"


@pytest.mark.parametrize(
    ("form", "reason"),
    [
        (grouped(1, 4, [4], qk_output=1), "its attribute 'qk_output' is not supported"),
        (grouped(1, 4, [4], k_quant_type="PER_TENSOR"), "attribute 'k_quant_type' is not supp"),
        (grouped(1, 4, [4], extra=[*[None] * 3, scale(1)]), "its input k_scale is not supported"),
        (grouped(1, 4, [4], kv_cache_bit_width=4), "no attribute 'kv_cache_bit_width'"),
        (self_attention(do_rotary=1), "its attribute 'do_rotary' is not supported"),
        (self_attention(None, None, None, i32(0)), "input past_sequence_length is not supported"),
        (multi_head(*[None] * 6, flags(2, 1, 5)), "its input cache_indirection is not supported"),
        (multi_head(outputs="y--y"), "its output 3 is not supported"),
        (multi_head(unidirectional=1), "as many new keys as queries"),
        (nbits(weight_prepacked=1), "its attribute 'weight_prepacked' is not supported"),
        (nbits(accuracy_level=5), "accuracy_level must be from 0 to 4"),
        (nbits(bits=3), "its bits must be 2, 4 or 8"),
        (Form("FusedGemm", X[0], WEIGHTS, activation="ScaledTanh"), "activation 'ScaledTanh'"),
        (Form("FusedConv", IMAGE, IMAGE, **LEAKY), "'LeakyRelu' takes 1 parameters, got 0"),
        (Form("RotaryEmbedding", X, [0], *real(2, 7, 2), scale=2.0), "attribute 'scale'"),
    ],
    ids=lambda each: getattr(each, "op", ""),
)
def test_what_is_not_understood_is_refused_by_name(tmp_path, form, reason):
    assert reason in refusal(save(tmp_path / "m.onnx", form.build()))


@pytest.mark.parametrize(("length", "past"), [(4, 0), (1, 5), (3, 2)])
@pytest.mark.parametrize("has_mask", [False, True])
def test_generated_lengths_are_ones_that_the_op_defines(tmp_path, length, past, has_mask):
    """With a mask, they are computed as in the models of onnxruntime-genai."""
    form = grouped(length, past, [past + length - 1] * (1 if 1 < length < length + past else 2), 8)
    feeds, nodes = form.feeds, [*form.build().graph.node]
    if has_mask:
        feeds["attention_mask"] = np.ones((len(feeds.pop("in5")), feeds.pop("in6")), np.int64)
        nodes[:0] = onnx.parser.parse_graph("""lengths () => () {
            one = Constant<value = int64 {1}>()  axes = Constant<value = int64[1] {1}>()
            count = ReduceSum(attention_mask, axes)  last = Sub(count, one)
            in5 = Cast<to = 6>(last)
            shape = Shape(attention_mask)  total = Gather(shape, one)  in6 = Cast<to = 6>(total)
        }""").node
    model = build_model(nodes, feeds, ["out0", "out1", "out2"])
    (case,) = OnnxSpec(save(tmp_path / "m.onnx", model)).cases()
    program = case.program()
    outputs = run_model(model, feeds | program.inputs)
    verdict = derive_criteria(program).judge(dict(zip(program.graph.outputs, outputs, strict=True)))
    assert verdict.status == "passed"


def test_a_batch_takes_one_token_after_a_past(tmp_path):
    form = grouped(3, 4, [6, 6])
    save_folder(tmp_path / "m", form.build(), (form.feeds.values(), [X] * 3))
    assert "several tokens after a past need a batch of 1" in refusal(tmp_path / "m")


def test_a_decoder_is_tried_on_a_prompt_and_on_a_step(tmp_path):
    model = grouped(1, 4, [4, 4]).build()
    new, past = ["batch", "sequence_length"], ["batch", 2, "past_sequence_length", "width"]
    shapes = [*([*new, width] for width in (64, 32, 32)), past, past, ["batch"], [], [*new, 64]]
    for each, shape in zip([*model.graph.input, model.graph.output[0]], shapes, strict=True):
        code = each.type.tensor_type.elem_type or onnx.TensorProto.FLOAT
        each.CopyFrom(helper.make_tensor_value_info(each.name, code, shape))
    cases = opspec.load(save(tmp_path / "m.onnx", model)).cases()
    assert [case.inputs["in3"].shape for case in cases] == [(2, 2, 0, 16), (3, 2, 32, 16)]
    assert all(case.run("onnxruntime") for case in cases)
