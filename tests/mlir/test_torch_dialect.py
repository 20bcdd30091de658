"""The torch dialect means what PyTorch computes, and its ONNX operators what ONNX defines."""

import subprocess
import sys

import numpy as np
import pytest

import opspec
from opspec.frontends.mlir.boundary import adapted
from opspec.frontends.mlir.meaning import Translator
from opspec.frontends.opening import open_spec
from opspec.frontends.torch.aten import TABLE
from opspec.frontends.torch.dialect.composites import ENTRIES
from opspec.mlir.parsing import parse
from opspec.program.liberties import STRICT
from opspec.reference.evaluation import evaluate_values
from opspec.verdict.semantics import find_semantics
from opspec_lowering.graph import Ref, TensorType
from opspec_lowering.graph.dtypes import dtype_of

RANDOM = np.random.default_rng(0)
ELEMENTS = {"float32": ("f32", 6), "int64": ("si64", 4), "bool": ("i1", 11)}


def floats(*shape):
    return RANDOM.uniform(-2, 2, shape).astype(np.float32)


X, Y, IMAGE, V = floats(3, 4), floats(3, 4), floats(2, 4, 5, 6), floats(4)
WHOLE, PLACES = RANDOM.integers(0, 9, (3, 4)), np.array([2, 0])
HEADS, NORM = (
    [floats(1, 2, 5, 8) for _ in range(3)],
    (IMAGE, V, V * 2, V / 2, abs(V), False, 0.1, 0.5),
)
CALLS = [
    *((name, IMAGE, [4, -1, 3]) for name in ("view", "reshape", "_unsafe_view")),
    *((name, X, floats(2, 6)) for name in ("view_as", "reshape_as")),
    ("flatten.using_ints", IMAGE, 1, -2),
    ("unflatten.int", IMAGE, -1, [-1, 2]),
    ("unsqueeze", X, -2),
    ("squeeze.dim", floats(1, 3, 1), -1),
    ("expand", V, [2, -1]),
    ("broadcast_to", V, [2, 4]),
    ("expand_as", V, X),
    ("split.Tensor", X, 3, 1),
    ("split.sizes", X, [1, 2], 0),
    ("chunk", IMAGE, 4, -1),
    ("unbind.int", X, 1),
    ("concat", [X, Y], 1),
    *((name, X) for name in ("t", "mT", "contiguous", "ones_like")),
    *((name, IMAGE, 1, -1) for name in ("transpose.int", "swapaxes", "movedim.int")),
    ("narrow", IMAGE, 2, -3, 2),
    ("tile", X, [2]),
    ("repeat_interleave.self_int", X, 2, 0),
    ("repeat_interleave.self_int", X, 2, None),
    ("pixel_shuffle", floats(1, 8, 2, 3), 2),
    ("diff", WHOLE, 2, -1, WHOLE[:, :1], None),
    ("to.dtype", X * 4, 4),
    ("type_as", WHOLE, X),
    ("arange.start_step", 1, 8, 3),
    ("new_full", X, [2, 3], 1.5),
    ("index.Tensor", X, [None, -PLACES]),
    ("index_put", X, [PLACES], Y[:2], False),
    ("embedding", X, PLACES),
    ("outer", V, X[:, 0]),
    ("linear", IMAGE, floats(3, 6), X[:, 0]),
    ("relu6", X * 5),
    ("threshold", X, 0.5, 7),
    ("clip", X, -1, None),
    *((name, X, Y) for name in ("max.other", "min.other", "tanh_backward", "sigmoid_backward")),
    *((f"__{name}__.Tensor", WHOLE, WHOLE[0]) for name in ("and", "or", "xor")),
    *((f"__{name}__.Scalar", WHOLE, 5) for name in ("and", "or", "xor")),
    *((name, X, Y, V, 0.5) for name in ("addcmul", "addcdiv")),
    ("threshold_backward", X, Y, 0),
    ("lerp.Tensor", X, Y, V),
    ("lerp.Scalar", X, Y, 0.25),
    ("prelu", IMAGE, V),
    ("glu", X, 1),
    *((name, IMAGE, 0.5, False) for name in ("dropout", "feature_dropout")),
    ("_safe_softmax", np.where([[0], [1], [0]], -np.inf, X).astype(np.float32), -1),
    *((f"_{name}_backward_data", X, Y, 1, 6) for name in ("softmax", "log_softmax")),
    *((name, IMAGE, [1, 3], False, True) for name in ("var.dim", "var_mean.dim", "std.dim")),
    ("conv1d", IMAGE[0], floats(2, 5, 3), None, [2], [1], [1], 1),
    ("conv2d", IMAGE, floats(4, 2, 2, 3), V, [2, 1], [1, 0], [1, 2], 2),
    ("conv3d", IMAGE[None], floats(4, 2, 2, 2, 2), V, [1], [1], [2], 1),
    ("conv_transpose1d", IMAGE[0], floats(5, 2, 3), None, [2], [1], [1], 1, [1]),
    ("conv_transpose2d.input", IMAGE, floats(4, 2, 2, 3), V, [2, 2], [1, 0], [1, 0], 2, [1, 2]),
    ("conv_transpose3d.input", IMAGE[None], floats(2, 1, 2, 2, 2), None, [2], [0], [0], 1, [1]),
    ("max_pool2d", IMAGE[0], [3, 3], [2, 2], [1, 1], [1, 1], True),
    ("avg_pool2d", IMAGE, [3, 2], [], [1, 0], True, False),
    ("_adaptive_avg_pool2d", IMAGE, [2, 4]),
    ("_adaptive_avg_pool3d", IMAGE, [2, 2, 3]),
    ("upsample_bilinear2d.vec", IMAGE, None, False, [2.0, 1.5]),
    ("layer_norm", X, [4], V, None, 0.5),
    ("group_norm", IMAGE, 2, V, V / 2, 0.5),
    ("batch_norm", *NORM, False),
    ("native_batch_norm", IMAGE, V, None, None, None, True, 0.1, 0.5),
    ("_scaled_dot_product_flash_attention_for_cpu", *HEADS, 0.0, True, None, 0.5),
]
# PyTorch's Python has no such op, or it takes a device.
UNTRIED = ("hacked_twin", "prim", "tensor.", "to.d", "to.other")


class Writer:
    """A function of one op, in the generic form."""

    def __init__(self, is_dynamic):
        self.lines, self.inputs, self.is_dynamic = [], {}, is_dynamic

    def spell_type(self, x):
        extents = ",".join("?" if self.is_dynamic else str(n) for n in x.shape)
        return f"!torch.vtensor<[{extents}],{ELEMENTS[x.dtype.name][0]}>"

    def add(self, op, operands, results, attributes=""):
        names = [f"%v{len(self.lines)}_{n}" for n in range(len(results))]
        values, types = (", ".join(pair[n] for pair in operands) for n in (0, 1))
        assigned = f"{', '.join(names)} = " if names else ""
        self.lines.append(
            f'{assigned}"{op}"({values}) {attributes} : ({types}) -> ({", ".join(results)})'
        )
        return list(zip(names, results, strict=True))

    def add_value(self, x):
        if isinstance(x, np.ndarray):
            self.inputs[name := f"arg{len(self.inputs)}"] = x
            return f"%{name}", self.spell_type(x)
        if isinstance(x, list):
            return self.add("torch.prim.ListConstruct", [*map(self.add_value, x)], ["!list"])[0]
        kind = {bool: "bool", int: "int", float: "float", type(None): "none"}[type(x)]
        value = str(x).lower() + {"int": " : i64", "float": " : f64"}.get(kind, "")
        return self.add(f"torch.constant.{kind}", [], [f"!torch.{kind}"], f"{{value = {value}}}")[0]

    def evaluate(self, results):
        self.add("func.return", results, [])
        arguments = ", ".join(f"%{n}: {self.spell_type(x)}" for n, x in self.inputs.items())
        body = "\n".join(self.lines)
        function = f'"func.func"() ({{\n^bb0({arguments}):\n{body}\n}}) {{sym_name = "main"}}'
        module = parse(f'"builtin.module"() ({{\n{function} : () -> ()\n}}) : () -> ()\n', "f")
        refs = tuple(Ref(n, TensorType(dtype_of(x), x.shape)) for n, x in self.inputs.items())
        program = Translator(adapted(module), 1)(refs)
        found = evaluate_values(program.graph, self.inputs | program.constants)
        return [y.value for y in found.values()]


def to_torch(torch, x, kind=""):
    if isinstance(x, list):
        return [to_torch(torch, each) for each in x]
    if kind == "ScalarType":
        return {4: torch.int64, 6: torch.float32}.get(x)
    return torch.tensor(x) if isinstance(x, np.ndarray) else x


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_an_op_gives_what_pytorch_does_with_static_and_dynamic_extents(call):
    torch = pytest.importorskip("torch")
    name, *given = call
    packet, _, overload = name.partition(".")
    op = getattr(getattr(torch.ops.aten, packet), overload or "default")
    schema = op._schema
    given += [each.default_value for each in schema.arguments[len(given) :]]
    pairs = list(zip(schema.arguments, given, strict=True))
    is_given = lambda a, x: not (a.name == "memory_format" and x == 0)  # noqa: E731
    made = op(**{a.name: to_torch(torch, x, str(a.real_type)) for a, x in pairs if is_given(a, x)})
    expected = [y.numpy() for y in (made if isinstance(made, list | tuple) else [made])]
    expected = expected[:1] if "flash" in name else expected
    for is_dynamic in (False, True):
        writer = Writer(is_dynamic)
        operands, types = [*map(writer.add_value, given)], [*map(writer.spell_type, expected)]
        if isinstance(made, list):
            listed = writer.add(f"torch.aten.{name}", operands, ["!torch.list<vtensor>"])
            results = writer.add("torch.prim.ListUnpack", listed, types)
        else:
            results = writer.add(f"torch.aten.{name}", operands, types)
        for got, wanted in zip(writer.evaluate(results), expected, strict=True):
            assert got.shape == wanted.shape
            np.testing.assert_allclose(got, wanted, 1e-4, 1e-5)


def test_each_op_that_only_the_dialect_has_is_tried():
    own = {name for name in ENTRIES.keys() - TABLE if not any(part in name for part in UNTRIED)}
    assert own - {call[0] for call in CALLS} == set()


@pytest.fixture
def load(tmp_path):
    def write(text):
        (tmp_path / "f.mlir").write_text(text.replace("!v<", "!torch.vtensor<"))
        return opspec.load(tmp_path / "f.mlir").cases()[0]

    return write


LOOK_UP = """\
func.func @main(%table: !v<[50,4],f32>, %ids: !v<[?],si64>) -> !v<[?],f32> {
  %s = torch.symbolic_int "s0" {min_val = 2, max_val = 20} : !torch.int
  torch.bind_symbolic_shape %ids, [%s], affine_map<()[s0] -> (s0 * 2)> : !v<[?],si64>
  %zero = torch.constant.int 0
  %four = torch.constant.int 4
  %rows = torch.aten.index_select %table, %zero, %ids
    : !v<[50,4],f32>, !torch.int, !v<[?],si64> -> !v<[?,4],f32>
  %count = torch.aten.size.int %ids, %zero : !v<[?],si64>, !torch.int -> !torch.int
  %size = torch.aten.mul.int %count, %four : !torch.int, !torch.int -> !torch.int
  %shape = torch.prim.ListConstruct %size : (!torch.int) -> !torch.list<int>
  %y = torch.aten.view %rows, %shape : !v<[?,4],f32>, !torch.list<int> -> !v<[?],f32>
  return %y : !v<[?],f32>
}
"""
ONNX = """\
func.func @main(%x: !v<[6],{T}>) -> !v<[6],{T}>
    attributes {{torch.onnx_meta.opset_version = 20 : si64}} {{
  {body}
  return %y : !v<[6],{T}>
}}
"""
BRANCH = """\
%top = torch.operator "onnx.ReduceMax"(%x) {torch.onnx.keepdims = 0 : si64}
    : (!v<[6],f32>) -> !v<[],f32>
  %c = torch.operator "onnx.Cast"(%top) {torch.onnx.to = 9 : si64} : (!v<[],f32>) -> !v<[],i1>
  %y = torch.operator "onnx.If"(%c) : (!v<[],i1>) -> !v<[6],f32> {
    %else = torch.operator "onnx.Neg"(%x) : (!v<[6],f32>) -> !v<[6],f32>
    torch.operator_terminator %else : !v<[6],f32>
  }, {
    %then = torch.operator "onnx.Abs"(%x) : (!v<[6],f32>) -> !v<[6],f32>
    torch.operator_terminator %then : !v<[6],f32>
  }"""


def test_data_keeps_indices_in_range_and_the_promises_about_extents(load):
    case = load(LOOK_UP)
    sizes = set()
    for each in case.datasets():
        table, ids = each.inputs.values()
        assert 0 <= ids.min() <= ids.max() < 50
        np.testing.assert_array_equal(each.expected["result0"], table[ids].ravel())
        sizes.add(ids.size)
    assert len(sizes) > 1
    assert sizes <= set(range(4, 41, 2))
    outcome = case.run()
    assert (outcome.status, outcome.message) == ("passed", "")


def test_an_index_out_of_range_leaves_the_result_open(load, tmp_path):
    command = "// iree-run-module --input=50x4xf32=1 --input=4xsi64=0,1,2,50\n"
    load(command + LOOK_UP)
    semantics = find_semantics(open_spec(tmp_path / "f.mlir").cases()[0].program())
    found = semantics.evaluate(STRICT)
    assert np.isinf(found.outputs["result0"].bounded.radius).all()
    assert found.causes[0].endswith(":7:11: torch.aten.index_select gets an index out of range")


def test_the_regions_of_an_onnx_branch_are_its_subgraphs(load):
    pytest.importorskip("onnx")
    case = load(ONNX.format(T="f32", body=BRANCH))
    np.testing.assert_array_equal(case.expected["result0"], abs(case.inputs["arg0"]))
    outcome = case.run()
    assert (outcome.status, outcome.message) == ("passed", "")


def test_an_attribute_that_onnx_lacks_leaves_the_meaning_to_iree(load):
    pytest.importorskip("onnx")
    body = '%y = torch.operator "onnx.Abs"(%x) {torch.onnx.k = 1} : (!v<[6],f32>) -> !v<[6],f32>'
    assert "no attribute 'k'" in load(ONNX.format(T="f32", body=body)).run().message


def test_an_op_of_onnx_runtime_has_its_meaning_without_its_domain(load):
    body = """%y = torch.operator "onnx.QuickGelu"(%x) {torch.onnx.alpha = 2.0 : f32}
      : (!v<[6],f32>) -> !v<[6],f32>"""
    case = load(ONNX.format(T="f32", body=body))
    (x,) = case.inputs.values()
    np.testing.assert_allclose(case.expected["result0"], x / (1 + np.exp(-2 * x)), 1e-5)


def test_it_needs_no_pytorch():
    code = "import sys, opspec.frontends.torch.dialect; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
