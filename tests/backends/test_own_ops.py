"""ONNX and PyTorch get the op under test, and data on which their definition and ours agree."""

import json
import re

import pytest

from opspec.backends.emitting import emit_graph
from opspec.backends.torch.backend import emit_script
from opspec.frontends.yaml.writing import format_spec
from opspec.tools.reduce.editing import rebuild_program
from opspec_lowering.emit.onnx import NEWEST_OPSET, to_onnx
from opspec_lowering.ops.record import BUILT_IN
from support import case_of, needs_extra, program_of

INPUTS = {
    **dict.fromkeys(("x", "z"), "f32[4, 4]"),
    **{"row": "f32[4]", "pos": "uniform(f32[4], 1, 2)", "half": "f32[1, 4, 2]"},
    **{"image": "f32[1, 4, 6, 6]", "w": "f32[4, 4, 3, 3]", "heads": "f32[1, 2, 4, 4]"},
    **{"p": "bool[4, 4]", "flag": "bool", "i": "i32[4, 4]", "byte": "u8[4, 4]"},
    **{"small": "integers(i32[4, 4], 1, 3)", "count": "integers(u8[4, 4], 0, 7)"},
    **{"at": "integers(i64[4], 0, 3)", "grid": "integers(i64[4, 4], 0, 3)"},
    **{"first": "integers(i64[1, 4], 0, 3)", "rows": "values(i64[4, 1], [2, 0, 3, 1])"},
    **{"rois": "uniform(f32[4, 4], 0, 5)", "zeros": "full(i64[4], 0)", "line": "f32[1, 4]"},
    **{"steps": "f32[3, 2, 4]", **{f"gates{n}": f"f32[1, {4 * n}, 4]" for n in (1, 3, 4)}},
}
POOL = "image, 3, stride=2, padding=1, ceil_mode=true"
# A call, with ONNX's op and PyTorch's function for it. None where that system has no such op.
CALLS = {
    **{
        f"{name}(x)": (name.capitalize(), f"torch.{name}")
        for names in (
            "relu sigmoid reciprocal abs sign exp expm1 log log1p sqrt erf floor ceil round",
            "sin cos tan sinh cosh tanh softmax",
        )
        for name in names.split()
    },
    **{
        f"arc{name}(x)": (f"A{name}", f"torch.a{name}")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    **{
        f"{name}(x)": (name.capitalize(), f"F.{name}")
        for name in ("elu", "selu", "celu", "gelu", "softplus", "softsign", "mish")
    },
    **{
        f"{name}(x)": (None, f"torch.{name}")
        for name in ("square", "exp2", "log2", "log10", "rsqrt", "lgamma", "trunc", "isfinite")
    },
    "leaky_relu(x)": ("LeakyRelu", "F.leaky_relu"),
    "prelu(x, row)": ("PRelu", "F.prelu"),
    "thresholded_relu(x)": ("ThresholdedRelu", "F.threshold"),
    "shrink(x)": ("Shrink", "F.hardshrink"),
    "hard_sigmoid(x, 1 / 6)": ("HardSigmoid", "F.hardsigmoid"),
    "swish(x)": ("Swish", "F.silu"),
    "hard_swish(x)": ("HardSwish", "F.hardswish"),
    "add(x, z)": ("Add", "+"),
    "subtract(x, z)": ("Sub", "-"),
    "multiply(x, z)": ("Mul", "*"),
    "divide(x, z)": ("Div", "/"),
    "divide(i, small)": ("Div", "torch.div"),
    "floor_divide(x, z)": (None, "//"),
    "fmod(i, small)": ("Mod", "torch.fmod"),
    "mod(i, small)": ("Mod", "torch.remainder"),
    "mod(x, z)": ("Mod", "torch.remainder"),
    "pow(small, small)": ("Pow", "torch.pow"),
    "pown(x, small)": ("Pow", "torch.pow"),
    "negative(x)": ("Neg", "torch.neg"),
    "clip(x, 0.1)": ("Clip", "torch.clamp"),
    "maximum(x, z)": ("Max", "torch.maximum"),
    "minimum(x, z)": ("Min", "torch.minimum"),
    "arctan2(x, z)": (None, "torch.atan2"),
    "bitwise_and(i, i)": ("BitwiseAnd", "&"),
    "bitwise_or(i, i)": ("BitwiseOr", "|"),
    "bitwise_xor(i, i)": ("BitwiseXor", "^"),
    "invert(i)": ("BitwiseNot", "torch.bitwise_not"),
    "left_shift(byte, count)": ("BitShift", "torch.bitwise_left_shift"),
    "right_shift(byte, count)": ("BitShift", "torch.bitwise_right_shift"),
    "less(x, z)": ("Less", "<"),
    "less_equal(x, z)": ("LessOrEqual", "<="),
    "greater(x, z)": ("Greater", ">"),
    "greater_equal(x, z)": ("GreaterOrEqual", ">="),
    "equal(x, z)": ("Equal", "=="),
    "not_equal(x, z)": (None, "!="),
    "logical_not(p)": ("Not", "torch.logical_not"),
    "logical_and(p, p)": ("And", "torch.logical_and"),
    "logical_or(p, p)": ("Or", "torch.logical_or"),
    "logical_xor(p, p)": ("Xor", "torch.logical_xor"),
    "isnan(x)": ("IsNaN", "torch.isnan"),
    "isinf(x)": ("IsInf", "torch.isinf"),
    "where(p, x, z)": ("Where", "torch.where"),
    "convert(x, i8)": ("Cast", ".to"),
    "bitcast(x, i32)": ("BitCast", ".view"),
    "quantize_linear(x, 0.1)": ("QuantizeLinear", None),
    "dequantize_linear(byte, 0.1)": ("DequantizeLinear", None),
    "matmul(x, z)": ("MatMul", "@"),
    "gemm(x, z, row, alpha=2)": ("Gemm", "torch.addmm"),
    "matmul_integer(byte, byte)": ("MatMulInteger", None),
    "einsum([x, z], '...i,...i->...')": ("Einsum", "torch.einsum"),
    "attention(heads, heads, heads, p)": ("Attention", "F.scaled_dot_product_attention"),
    "rotary_embedding(heads, half, half)": ("RotaryEmbedding", None),
    "conv(image, w, row, padding=same_upper, dilation=2)": ("Conv", "F.conv2d"),
    "conv_transpose(image, w, stride=2)": ("ConvTranspose", "F.conv_transpose2d"),
    "conv_backward_data(image, w, [1, 4, 8, 8])": (None, "torch.nn.grad.conv2d_input"),
    "conv_backward_weights(image, image, [4, 4, 1, 1])": (None, "torch.nn.grad.conv2d_weight"),
    f"max_pool({POOL})": ("MaxPool", "F.max_pool2d"),
    f"avg_pool({POOL}, count_include_pad=true)": ("AveragePool", "F.avg_pool2d"),
    "lp_pool(image, 2)": ("LpPool", "F.lp_pool2d"),
    "upsample(image, 2)": ("Resize", "F.interpolate"),
    "resize(image, [1.3], mode=linear, axes=[2, 3])": ("Resize", "F.interpolate"),
    "roi_align(image, rois, zeros)": ("RoiAlign", None),
    "batch_norm(image, row, row, row, pos)": ("BatchNormalization", "F.batch_norm"),
    "layer_norm(x, row, row)": ("LayerNormalization", "F.layer_norm"),
    "rms_norm(x, row)": ("RMSNormalization", "F.rms_norm"),
    "instance_norm(image, row, row)": ("InstanceNormalization", "F.instance_norm"),
    "group_norm(image, row, row, 2)": ("GroupNormalization", "F.group_norm"),
    "lrn(x[None], 3)": ("LRN", "F.local_response_norm"),
    "cross_entropy(x, at)": ("SoftmaxCrossEntropyLoss", "F.cross_entropy"),
    "log_softmax(x)": ("LogSoftmax", "torch.log_softmax"),
    "reduce_sum(i, 0)": ("ReduceSum", "torch.sum"),
    "reduce_mean(x, 0)": ("ReduceMean", "torch.mean"),
    "reduce_prod(small, 0)": ("ReduceProd", "torch.prod"),
    "reduce_max(x, 0)": ("ReduceMax", "torch.amax"),
    "reduce_min(x, 0)": ("ReduceMin", "torch.amin"),
    "reduce_any(p, 0)": (None, "torch.any"),
    "reduce_all(p, 0)": (None, "torch.all"),
    "reduce_l1(x, 0)": ("ReduceL1", "torch.linalg.vector_norm"),
    "reduce_l2(x, 0)": ("ReduceL2", "torch.linalg.vector_norm"),
    "reduce_sum_square(x, 0)": ("ReduceSumSquare", None),
    "reduce_log_sum(pos)": ("ReduceLogSum", None),
    "reduce_log_sum_exp(x, 0)": ("ReduceLogSumExp", "torch.logsumexp"),
    "cumsum(x, 0)": ("CumSum", "torch.cumsum"),
    "cumprod(x, 0)": ("CumProd", "torch.cumprod"),
    "argmax(x, 0)": ("ArgMax", "torch.argmax"),
    "argmin(byte, 0)": ("ArgMin", "torch.argmin"),
    "hardmax(x)": ("Hardmax", None),
    "top_k(x, 2)[1]": ("TopK", "torch.topk"),
    "sort(x)": (None, "torch.sort"),
    "argsort(x)": (None, "torch.sort"),
    "gather(x, at)": ("Gather", "torch.index_select"),
    "gather_elements(x, grid)": ("GatherElements", "torch.gather"),
    "gather_nd(x, rows)": ("GatherND", "[]"),
    "scatter_elements(x, first, line)": ("ScatterElements", "torch.scatter"),
    "scatter_elements(x, grid, z, reduction=max)": ("ScatterElements", "torch.scatter_reduce"),
    "scatter_nd(x, rows, z)": ("ScatterND", "torch.index_put"),
    "one_hot(at, 4, dtype=i64)": ("OneHot", "F.one_hot"),
    "eye(f32[3, 4])": ("EyeLike", "torch.eye"),
    "iota(f32[3])": ("Range", "torch.arange"),
    "tril(x)": ("Trilu", "torch.tril"),
    "triu(x)": ("Trilu", "torch.triu"),
    "pad(x, [[1, -1]])": ("Pad", "F.pad"),
    "transpose(x)": ("Transpose", ".permute"),
    "reshape(x, [16])": ("Reshape", ".reshape"),
    "broadcast(row, [2, 4])": ("Expand", ".expand"),
    "unsqueeze(x, 1)": ("Unsqueeze", ".unsqueeze"),
    "squeeze(line)": ("Squeeze", ".squeeze"),
    "flatten(image)": ("Flatten", ".flatten"),
    "flip(x)": ("Slice", "torch.flip"),
    "tile(x, [2, 1])": ("Tile", ".repeat"),
    "depth_to_space(image, 2, mode=crd)": ("DepthToSpace", "F.pixel_shuffle"),
    "space_to_depth(image, 2, mode=crd)": ("SpaceToDepth", "F.pixel_unshuffle"),
    "split(x, 2)[0]": ("Split", "torch.split"),
    "stack([x, z])": (None, "torch.stack"),
    "concat([x, z])": ("Concat", "torch.cat"),
    "getitem(x, [1])": ("Slice", "[]"),
    "barrier(x)": ("Identity", "torch.clone"),
    "scan(add, row, x)": ("Scan", None),
    "cond(flag, exp, abs, [x])": ("If", None),
    "rnn(steps, gates1, gates1)[1]": ("RNN", "torch.rnn_tanh"),
    "gru(steps, gates3, gates3, linear_before_reset=true)[1]": ("GRU", "torch.gru"),
    "lstm(steps, gates4, gates4)[1]": ("LSTM", "torch.lstm"),
    "grad(x * x, x, z)": (None, "torch.func.vjp"),
}
IN_NEITHER = {"activation", "conv_block", "conv_backward_bias", "relayout", "scaled_matmul"}
IN_NEITHER |= {"undefined_where", "as_strided", "matmul_nbits"}
# The calls that an onnx package with an older opset than the newest may not have.
RECENT = ("swish", "expm1", "log1p", "bitcast", "cumprod", "mod(x", "space_to_depth")
# What brings an operand into the shape that the op takes.
SHAPING = {"Squeeze", "Unsqueeze", ".reshape", ".expand", "[]", "torch.cat", "torch.zeros"}


def write_spec(y, **inputs):
    every = INPUTS | inputs
    used = "".join(f"  {name}: {every[name]}\n" for name in every if re.search(rf"\b{name}\b", y))
    return f"inputs:\n{used or '  x: f32'}\ngraph:\n  y: {y}\n"


def list_onnx_ops(emission):
    return [node.op_type for node in emission.code.graph.node]


def list_torch_functions(emission):
    """One for each line of `forward`."""
    lines = re.findall(r"(?m)^ {8}t\d[\w, ]* = (.*)", emission.code.source)
    found = (re.match(r"((?:torch|F)[\w.]+)\(|[\w.]+?(\.\w+)\(|\w+ (\S+) |", x) for x in lines)
    return [each[each.lastindex] if each.lastindex else "[]" for each in found]


def test_every_op_is_listed():
    assert {call.partition("(")[0] for call in CALLS} == BUILT_IN.keys() - IN_NEITHER


@pytest.mark.parametrize("call", CALLS)
def test_an_op_reaches_the_compiler_as_that_one_op(call):
    program, (in_onnx, in_torch) = program_of(write_spec(call)), CALLS[call]
    if in_onnx and (NEWEST_OPSET >= 29 or not call.startswith(RECENT)):
        model = emit_graph(program, to_onnx)
        assert [op for op in list_onnx_ops(model) if op not in SHAPING - {in_onnx}] == [in_onnx]
        assert model.replaced == ()
    if in_torch:
        script = emit_script(program)
        assert set(list_torch_functions(script)) - (SHAPING - {in_torch}) == {in_torch}
        assert script.replaced == ()


@pytest.mark.parametrize(
    ("y", "ops"),
    [
        ("convert(convert(x * 100, i8), f32)", ["Mul", "Cast", "Cast"]),
        ("gather(x, argmax(z, 0))", ["ArgMax", "Gather"]),
        ("reduce_max(where(p, log(pos), -inf), 0)", ["Log", "Where", "ReduceMax"]),
    ],
)
def test_a_computed_operand_needs_no_guard_either(y, ops):
    assert list_onnx_ops(emit_graph(program_of(write_spec(y)), to_onnx)) == ops


@pytest.mark.parametrize(
    ("y", "replaced"),
    [
        ("convert(x * 1000, i8)", "convert"),
        ("gather(x, i)", "gather"),
        ("i / (small - 2)", "divide"),
        ("reduce_max(log(x), 0)", "reduce_max"),
        ("scan(gather, row, stack([at, at + 9]))", "gather"),  # only in its second step
        ("rsqrt(pos)", "rsqrt"),
        ("grad(x * x, x, z)", "grad"),
    ],
)
def test_a_result_names_the_ops_that_were_replaced(y, replaced):
    outcome = case_of(write_spec(y)).run("onnxruntime")
    assert outcome.status == "passed" and set(outcome.replaced) - {"stack"} == {replaced}


def test_the_reports_name_them(quick):
    quick.write("root.yaml", write_spec("rsqrt(pos) + 1"))
    ended = quick.opspec(
        "run", "root.yaml", "--target=onnxruntime", "--json=r.json", "--html=r.html"
    )
    assert "replaced by other ops, or guarded, in 1 of the passes: rsqrt" in ended.output
    assert json.loads((quick.path / "r.json").read_text())["results"][0]["replaced"] == ["rsqrt"]
    assert re.search(r'"replaced": ?\["rsqrt"\]', (quick.path / "r.html").read_text("utf-8"))


@pytest.mark.parametrize(
    ("y", "given"),
    [
        ("convert(wide, i8)", {"wide": "uniform(f32[2], 0, 160)"}),
        ("convert(x * 100, i8)", {}),
        ("reduce_sum(i, 0)", {}),
    ],
)
def test_further_data_keeps_to_what_a_bare_op_defines(y, given):
    case = case_of(write_spec(y, **given))
    bare, ours = case.run("onnxruntime"), case.run("vmvx")
    assert bare.status == "passed" and not bare.replaced
    assert {each.data_set for each in bare.attempts} - {"redrawn"} < {
        x.data_set for x in ours.parts
    }


def test_a_filled_constant_is_made_as_a_user_would():
    text = write_spec("x + full(f32[4], 0) + full(f32[4], -0.0) + uniform(f32[4])")
    script = emit_script(program_of(text)).code
    assert "torch.zeros([4], " in script.source and "torch.full([4], -0.0, " in script.source
    assert len(script.constants) == 1


GRADIENTS = """
inputs:
  x: {}
  w: f32[4, 3]
graph:
  h: x @ w
  loss: reduce_sum(square(reduce_max(h, 0) + reduce_min(x)))
  dh, dx: grad(loss, [h, x])
  dw: grad(reduce_sum(square(dx)), w)
outputs: [dh, dx, dw]
"""


@needs_extra("torch")
@pytest.mark.slow
@pytest.mark.parametrize("x", ["f32[5, 4]", "integers(f32[5, 4], 1, 5)"], ids=["distinct", "ties"])
def test_autograd_gives_our_gradients(x):
    source = emit_script(program_of(GRADIENTS.format(x))).code.source
    assert "torch.func.vjp" in source and ("torch.min(" in source) == x.startswith("integers")
    outcome = case_of(GRADIENTS.format(x)).run("torch")
    assert outcome.status == "passed" and not outcome.replaced, outcome


def test_a_gradient_stays_whole_when_it_is_edited_and_printed(tmp_path):
    program = program_of(GRADIENTS.format("f32[5, 4]"))
    smaller = {"x": program_of(write_spec("x", x="f32[2, 4]")).sources["x"]}
    edited = rebuild_program(program.fold_calls(), sources=smaller)
    assert edited.graph.outputs["dx"].type.shape == (2, 4)
    text = format_spec(edited, tmp_path)
    assert text.count("grad(") == 2 and "gradient_step" not in text
    assert not emit_script(program_of(text)).replaced
