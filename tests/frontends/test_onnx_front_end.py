"""The programs that a model gives. tests/tools/importers has the specs that are printed of them."""

import numpy as np
import onnx
import pytest
import yaml

from onnx_models import f32, imported, model_of, save, save_folder
from opspec.errors import SpecError
from opspec.frontends.onnx.spec import OnnxOptions, OnnxSpec
from opspec.frontends.onnx.table import translate_op
from opspec.frontends.onnx.translation import Translation
from opspec.frontends.onnx.walking import find_scope
from opspec.program.data import Source
from opspec.verdict.deriving import derive_criteria
from opspec_lowering.emit.linalg.module import Style
from opspec_lowering.graph import Location, TensorType
from opspec_lowering.graph.dtypes import F32

WEIGHTS = np.random.default_rng(0).uniform(-1, 1, (1, 12, 3)).astype(np.float32)
MODELS = {
    "symbolic": """(float[n, 12] x) => (float[] y) {
        s = Shape(x) t = Cast<to = 1>(s) u = MatMul(x, w) v = ReduceSum(t) y = Mul(u, v) }""",
    "cell": """(float[4, 2, 3] x) => (float[] y, float[] h, float[] c) {
        y, h, c = LSTM<hidden_size = 3>(x, w, w) }""",
    "loop": """(float[3] x, bool go) => (float[] y) {
        n = Constant<value_int = 3>()
        y = Loop<body = b (int64 i, bool c, float[3] s) => (bool d, float[3] t) {
            t = Add(s, x) m = ReduceMax<keepdims = 0>(t) z = Constant<value_float = 2.0>()
            d = Less(m, z) }>(n, go, x) }""",
}


@pytest.mark.parametrize("name", MODELS)
def test_a_printed_spec_reads_back_as_the_models_own_program(tmp_path, name):
    file = save(tmp_path / "m.onnx", model_of(MODELS[name], w=WEIGHTS))
    printed, own = imported(file).cases(), OnnxSpec(file).cases()
    assert [case.id for case in printed] == [case.id for case in own]
    for a, b in ((one.program(), other.program()) for one, other in zip(printed, own, strict=True)):
        assert a.mlir(Style(locations=False)) == b.mlir(Style(locations=False))
        assert [x.tobytes() for x in a.inputs.values()] == [x.tobytes() for x in b.inputs.values()]


def test_a_cell_is_printed_as_one_op(tmp_path):
    spec = imported(save(tmp_path / "m.onnx", model_of(MODELS["cell"], w=WEIGHTS)))
    assert list(yaml.safe_load(spec.path.read_text())["graph"].values()) == ["lstm(x, w, w)"]


def test_each_data_set_is_a_case_with_its_stored_results(tmp_path):
    model = model_of("(float[2] x) => (float[2] y) { y = Relu(x) }")
    folder = save_folder(tmp_path, model, ([f32(-1, 2)], [f32(0, 2)]), ([f32(3, 4)], [f32(3, 5)]))
    cases = OnnxSpec(folder / "model.onnx", has_data_sets=True).cases()
    assert [bool(derive_criteria(case.program()).conflict) for case in cases] == [False, True]


def test_an_error_names_the_model_and_the_node(tmp_path):
    file = save(tmp_path / "m.onnx", model_of("(float[n] x) => (float[] y) { y = NonZero(x) }"))
    (case,) = OnnxSpec(file, OnnxOptions({"n": [5]})).cases()
    with pytest.raises(SpecError, match=r"m\.onnx:1:1: NonZero 'y': the shape of its result"):
        case.program()


def test_the_table_needs_no_model():
    translation = Translation(Location("model.mlir"))
    x = translation.add_input("x", Source("default", TensorType(F32, (2, 3, 4))))
    axes = translation.add_constant(np.array([1]))
    (old,) = translate_op(translation, "ReduceMax", 13, {"axes": [2], "keepdims": 0}, [x])
    (new,) = translate_op(translation, "ReduceMax", 18, {}, [x, axes])
    assert (old.shape, new.shape) == ((2, 3), (2, 1, 4))


@pytest.mark.parametrize(
    ("name", "metadata", "scope"),
    [
        ("/layers.3/mlp/MatMul", None, "layers.3.mlp"),
        ("/layer1/layer1.0/conv1/Conv", None, "layer1.0.conv1"),
        ("Add_7", None, ""),
        ("node_linear", "['', 'layers.0', 'layers.0.up', 'linear']", "layers.0.up"),
    ],
)
def test_a_nodes_scope_is_its_module(name, metadata, scope):
    node = onnx.helper.make_node("Relu", ["x"], ["y"], name)
    if metadata:
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=metadata)
    assert find_scope(node) == scope


def test_scopes_reach_the_program_and_the_printed_spec(tmp_path):
    model = model_of("(float[2] x) => (float[2] y) { t = Relu(x) y = Neg(t) }")
    first, second = model.graph.node
    first.name = "/layers.3/mlp/Relu"
    first.output[0] = second.input[0] = f"{first.name}_output_0"
    file = save(tmp_path / "m.onnx", model)
    for spec, scopes in (
        (OnnxSpec(file), [first.name, "y"]),
        (imported(file), ["layers_3.mlp", ""]),
    ):
        assert [node.scope for node in spec.cases()[0].program().graph.nodes] == scopes


@pytest.mark.parametrize("also", ["", ", float[] x20"])
def test_a_shape_after_many_layers_is_printed_briefly(tmp_path, also):
    attributes = 'auto_pad = "SAME_UPPER", strides = [2]'
    layers = "".join(f"x{n + 1} = Conv<{attributes}>(x{n}, w)\n" for n in range(20))
    graph = f"(float[1, 1, n] x0) => (int64[3] y{also}) {{ {layers} y = Shape(x20) }}"
    spec = imported(save(tmp_path / "m.onnx", model_of(graph, w=np.ones((1, 1, 3), np.float32))))
    assert len(spec.path.read_text()) < 10_000
