import dataclasses
from random import Random

import numpy as np
import pytest

import opspec
from gradient_checks import disagreement_with_differences, with_gradients
from opspec.frontends.yaml.writing import format_spec
from opspec.tools.fuzz.graphs import GraphDraft
from opspec_lowering.graph.dtypes import F64
from opspec_lowering.ops import OPS
from support import ROOT, case_of, program_of


def drawn(op):
    """Small graphs of this op, with the fuzzer's shapes and attributes, all in f64."""
    for seed in range(40):
        draft = GraphDraft(Random(f"{op} {seed}"), [F64])
        program = draft.grow(OPS[op], 100) and draft.finish()
        tensors = [x for node in draft.nodes for x in (*node.operands, *node.results)]
        is_exact = all(x.type.dtype == F64 or not x.type.dtype.is_float for x in tensors)
        if program and is_exact and with_gradients(program):
            yield program


DIFFERENTIABLE = {name for name, op in OPS.items() if op.is_differentiable}
# These have a formula or a gradient, but no float operand and result in f64.
NOT_OF_FLOATS = {
    *("quantize_linear", "dequantize_linear", "matmul_integer", "eye", "one_hot"),
    *("isfinite", "reduce_any", "reduce_all"),
}


@pytest.mark.parametrize("op", sorted({*DIFFERENTIABLE, "gru"} - NOT_OF_FLOATS))
def test_each_rule_agrees_with_finite_differences(op, tmp_path):
    programs = drawn(op)
    for _ in range(2 if len(OPS[op].parameters) > 3 else 1):
        program = next(programs)
        assert not disagreement_with_differences(program), format_spec(program, tmp_path)


def graph(expression, **inputs):
    return program_of(f"inputs: {inputs}\ngraph:\n  y: {expression}")


@pytest.mark.parametrize(
    ("expression", "shapes"),
    [
        ("einsum([a, b], '...ii,...j->...j')", ([2, 1, 3, 3], [4, 2])),
        ("attention(a, b, b, causal=true, offset=-1, window=2, softcap=2)", ([4, 3, 2], [2, 5, 2])),
        (
            "conv(a, b, [1., 2, 3], layout=NCHW4c, in_channels=3, filter_layout=NCHW)",
            ([1, 1, 3, 3, 4], [3, 3, 2, 2]),
        ),
        ("conv_transpose(a, b, output_padding=2, dilation=3)", ([1, 2, 3], [2, 1, 2])),
        (
            "conv_block(a, 'c', a, b, [1., 2], relu, pool, layout=NCHW2c, channels=1)",
            ([1, 1, 4, 4, 2], [2, 3, 3, 3]),
        ),
        ("avg_pool(a, 3, 2, 1, count_include_pad=true, ceil_mode=true) * b", ([1, 2, 6], [])),
        ("reduce_prod(a * [[0, 1, 1], [0, 0, 1], [1, 1, 1]] + b * 0, 1)", ([3, 3], [])),
        ("scatter_nd(a, [[1], [1], [7], [-1]], b)", ([3, 2], [4, 2])),
        ("scatter_nd(a, [[1], [1], [7], [-1]], b, mul)", ([3, 2], [4, 2])),
        ("scatter_elements(a, [[1, 0], [1, 9]], b, 0, max)", ([3, 2], [2, 2])),
        ("dequantize_linear(convert(a * 9, i8), b, block_size=2)", ([2, 5], [2, 3])),
        ("a[::-2, None, 1:9:3] ** 2 + 2 ** b + abs(b) ** b", ([5, 6], [2])),
        ("grad(reduce_sum(tanh(a @ b)), a)", ([2, 3], [3, 2])),
    ],
)
def test_awkward_arguments(expression, shapes):
    types = (f"f64{shape or ''}" for shape in shapes)
    assert not disagreement_with_differences(
        graph(expression, **dict(zip("ab", types, strict=True)))
    )


def test_the_differences_show_a_rule_that_is_a_thousandth_off(monkeypatch):
    rule = OPS["negative"].gradient
    wrong = dataclasses.replace(rule, function=lambda ops, dz, z: {"x": dz * -1.001})
    monkeypatch.setattr(OPS["negative"], "gradient", wrong)
    assert disagreement_with_differences(graph("-x", x="f64[5]"))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (
            "grad(bitcast(h, bf16), h, 1)",
            "3:6: grad 'y': there is no gradient of bitcast; .* line 3",
        ),
        ("grad(x, x)", r"y must have one element unless dy is given, got f32\[3\]"),
        ("grad(x, x, [1, 2])", r"dy must have the shape of y, f32\[3\]"),
        ("grad(x, h, 1)", "y is not computed from 'h'"),
        ("grad(x * i, i, 1)", r"x must be a float tensor, got i32\[3\]"),
        ("grad(x, 2, 1)", "x must be a tensor of the graph, or a list of them, got 2"),
    ],
)
def test_a_mistake_is_refused_at_its_place(expression, message):
    with pytest.raises(opspec.SpecError, match=message):
        graph(expression, x="f32[3]", h="f16[3]", i="i32[3]")


def test_gradients_of_one_result_share_their_nodes_and_use_the_backward_convolutions():
    program = program_of("""
        inputs: {x: 'f32[1, 2, 4]', w: 'f32[3, 2, 2]'}
        graph:
          loss: reduce_sum(sin(conv(x, w)))
          dx: grad(loss, x)
          dw: grad(loss, w)
        outputs: [dx, dw]
        """)
    ops = [node.op for node in program.graph.nodes]
    assert ops[-2:] == ["conv_backward_data", "conv_backward_weights"]
    assert ops.count("cos") == 1


def test_either_side_of_a_kink_is_right_where_a_rounding_decides():
    case = case_of("""
        inputs: {x: 'values(f32[8], [0.1, 1, 2, 3, 4, 5, -1, -2])'}
        graph: {dx: 'grad(relu(x * 3 - 0.3), x, 1)'}
        """)
    rest = [3, 3, 3, 3, 3, 0, 0]
    assert all(case.check({"dx": np.float32([side, *rest])}).ok for side in (0, 3))
    assert not case.check({"dx": np.float32([3, 0, *rest[1:]])}).ok


def test_each_gradient_of_a_training_step_fails_if_it_is_a_hundredth_too_large():
    (case,) = opspec.load(ROOT / "specs/llm/training_step.yaml").cases()
    right = case.expected
    assert case.check(right).ok
    for name in right:
        assert not case.check(right | {name: right[name] * 1.01}).ok, name
