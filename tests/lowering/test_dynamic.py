import pytest

import opspec
from opspec.backends.iree.compiler import Compiler
from opspec.frontends.yaml.spec import YamlSpec
from opspec.run.options import Options
from opspec.run.runner import Runner
from opspec_lowering.emit.linalg.style import FUSIONS, Style
from opspec_lowering.graph.extents import Dynamic, is_same, quotient
from support import ROOT, assert_passes, error_of, spec_of, target_named

# Besides 1, the sizes meet each other and the static extents, so that a coincidence shows.
SPEC = """
sweep:
  N, M: [[1, 1], [1, 4], [2, 2], [4, 1], [4, 4], [3, 17]]
inputs:
  x: f32[dynamic(N), dynamic(M), 4]
  w: f32[4, 4]
  i: i32[dynamic(N), 2]
graph:
  y: {}
"""


def modules(spec, fusion="auto"):
    return {case.program().mlir(Style(fusion, locations=False)) for case in spec.cases()}


@pytest.mark.parametrize(
    "expression",
    [
        "x + x[:, :, :1] * w[0] + x[:1] + x[:, -1:]",
        "where(x > 0, x, reduce_sum(x, 1, keepdims=true))",
        "x / shape(x)[1]",
        "reduce_mean(x)",
        "softmax(x, 1)",
        "layer_norm(x, w[0])",
        "cumsum(x, 1)",
        "argmax(x, 1)",
        "x @ w",
        "x @ transpose(x, [0, 2, 1])",
        "x[0] @ transpose(x, [0, 2, 1])",
        "x[:, :, 0] @ x[0, :, 0]",
        "einsum([x, x], 'abc,adc->abd')",
        "attention(x, x, x)",
        "attention(x, x, x, causal=true, offset=shape(x)[0], window=3)",
        "rotary_embedding(x, x[..., :2], x[..., 2:], true)",
        "argsort(x, 1)",
        "conv(x, reshape(w, [2, 4, 2]), padding=1, stride=2, layout=NWC, filter_layout=NCW)",
        "conv(x, reshape(w, [4, 4, 1]), padding=same_upper, groups=4, layout=NWC)",
        "conv_transpose(x, reshape(w, [4, 2, 2]), stride=2, layout=NWC, filter_layout=NCW)",
        "avg_pool(x, 3, stride=2, padding=1, layout=NWC)",
        "x[1:, -2:, ::2]",
        "x[-1, ::-2]",
        "x[:2**63, ::-2**63]",
        "x[:shape(x)[1], 2:0:-1]",
        "x[:, :min(shape(x)[0], 2)]",
        "reshape(x, [shape(x)[1], shape(x)[0], 4])",
        "reshape(x, [-1, 2])",
        "reshape(x, [4, -1, shape(x)[0]])",
        "broadcast(w, [shape(x)[0], 4, 4])",
        "concat([x, x[:, :1], x], 1)",
        "concat([x[0], w])",
        "split(x, sizes=[1, shape(x)[0] - 1])[1]",
        "tile(x, [2, 1, shape(x)[0]])",
        "iota(i32[*shape(x)], 1)",
        "tril(x) + eye(f32[shape(x)[1], 4])",
        "pad(x, [[0, shape(x)[1]], [-1, 2], 0])",
        "pad(x, 2, wrap)",
        "gather(x, i, 1)",
        "gather_nd(x, i, 1)",
        "scatter_nd(x, i, x[:, 0])",
        "one_hot(i, shape(x)[1])",
        "resize(x, sizes=[4, 4], axes=[0, 1], coordinate_transformation_mode=align_corners)",
        "resize(x, sizes=shape(x)[0], axes=1, mode=cubic)",
    ],
)
def test_every_size_gives_the_same_module(expression):
    (text,) = modules(spec_of(SPEC.format(expression)))
    assert "tensor<?x?x4xf32>" in text


@pytest.mark.parametrize("fusion", FUSIONS)
def test_the_shipped_spec_has_one_module_a_subject(fusion):
    spec = YamlSpec(ROOT / "specs/language/dynamic.yaml")
    subjects = {case.variables["subject"] for case in spec.cases()}
    assert len(modules(spec, fusion)) == len(subjects) < len(spec.cases())


@pytest.mark.parametrize("batch", [1, 32])
def test_the_module_is_compiled_once_and_runs_at_each_size(monkeypatch, batch):
    compiled, compile_text = [], Compiler.compile

    def counted(self, text, target):
        compiled.append(text)
        return compile_text(self, text, target)

    monkeypatch.setattr(Compiler, "compile", counted)
    cases = spec_of(SPEC.format("x[:, ::-1] * 2")).cases()
    with Runner(Options(cache=False, jobs=1, batch=batch)) as runner:
        statuses = [each[0].status for each in runner.run_all(cases, [target_named("cpu")])]
    assert statuses == ["passed"] * 6
    assert [text.count("func.func") for text in compiled] == [1]


def test_a_barrier_keeps_dynamic_extents():
    assert_passes(SPEC.format("(x + x)[1:] * 2"), fusion="split")


def test_a_dynamic_1_that_broadcasts_gets_a_module_of_its_own():
    spec = spec_of("""
        sweep: {N: [1, 5]}
        inputs: {a: "f32[dynamic(N)]", b: "f32[dynamic(5)]"}
        graph: {y: a + b}
    """)
    assert len(modules(spec)) == 2


def test_a_reshape_leaves_a_dynamic_batch_alone():
    (text,) = modules(spec_of(SPEC.format("reshape(x, [-1, shape(x)[1], 2, 2])")))
    assert "collapse_shape" not in text
    assert "[[0], [1], [2, 3]]" in text


def test_extents_that_share_parts_do_not_grow_with_depth():
    layers = "".join(f"  x{n + 1}: pad(x{n}[:-1], [[0, 1]])\n" for n in range(100))
    (text,) = modules(spec_of(f"inputs: {{x0: 'f32[dynamic(3)]'}}\ngraph:\n{layers}"))
    assert text.count("tensor.dim") == 1


def test_extents_are_the_same_by_formula_and_not_by_value():
    n, m = (Dynamic(3, ("dim", "x", axis)) for axis in (0, 1))
    assert not is_same(n, m)
    assert not is_same(n, 3)
    assert not is_same(n + -1, n + -2)
    assert is_same(n * 1 + 0, n)
    assert is_same(quotient([n * 6, m], [m, 2, 3]), n)


def test_only_an_input_can_be_marked_dynamic():
    message = error_of("graph:\n  y: iota(f32[dynamic(3)])")
    assert "spec.yaml:2:" in message
    assert "dynamic() marks an extent of an input" in message


def test_the_api_gives_plain_shapes():
    case = opspec.load(ROOT / "specs/language/attention_heads.yaml").cases()[0]
    assert [each.shape for each in case.expected.values()] == [(2, 8), (2, 2)]
