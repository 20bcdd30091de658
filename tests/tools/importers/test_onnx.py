"""The command, its files and its folding. test_onnx_ops.py has the translations."""

import itertools
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
import yaml
from onnx import numpy_helper

import opspec
from onnx_models import f32, imported, model_of, refusal, run_import, save, save_folder
from opspec.verdict.deriving import derive_criteria

RELU = "(float[3] x) => (float[3] y) { y = Relu(x) }"
RELU_DATA = [f32(-1, 0.1, 2)], [f32(0, 0.1, 2)]


def keys_of(spec):
    return yaml.safe_load(spec.path.read_text())


def conflicts(spec):
    return [derive_criteria(case.program()).conflict for case in spec.cases()]


def test_a_test_folder_becomes_a_short_spec_that_passes(tmp_path):
    spec = imported(save_folder(tmp_path / "test_relu", model_of(RELU), RELU_DATA))
    assert keys_of(spec) == {
        "description": "Imported from test_relu.",
        "tags": ["onnx"],
        "inputs": {"x": "values(f32[3], [-1.0, 0.1, 2.0])"},
        "graph": {"y": "relu(x)"},
        "expect": {"y": "values(f32[3], [0.0, 0.1, 2.0])"},
    }
    assert opspec.load(spec.path).cases()[0].run("cpu").status == "passed"


def test_every_data_set_counts(tmp_path):
    wrong = [f32(1, 2, 3)], [f32(1, 2, 4)]
    spec = imported(save_folder(tmp_path / "m", model_of(RELU), *[RELU_DATA] * 10, wrong))
    assert [bool(each) for each in conflicts(spec)] == [False] * 10 + [True]


def test_data_sets_with_different_graphs_get_a_spec_each(tmp_path):
    model = model_of("(float[6] x, int64[2] s) => (float[a, b] y) { y = Reshape(x, s) }")
    x = np.arange(6, dtype=np.float32)
    sets = [([x, np.array(shape)], [x.reshape(shape)]) for shape in ([2, 3], [3, 2])]
    assert run_import(save_folder(tmp_path / "m", model, *sets), "-o", tmp_path).exit_code == 0
    graphs = [yaml.safe_load((tmp_path / f"m_{n}.yaml").read_text())["graph"] for n in (0, 1)]
    assert graphs == [{"y": "reshape(x, [2, 3])"}, {"y": "reshape(x, [3, 2])"}]


def test_stored_tensors_count_by_their_names_before_their_numbers(tmp_path):
    model = model_of("(float[1] a, float[1] b) => (float[1] y) { y = Sub(a, b) }")
    folder = save_folder(tmp_path / "m", model, ([], [f32(3)]))
    save(folder / "test_data_set_0/input_0.pb", numpy_helper.from_array(f32(2), "b"))
    save(folder / "test_data_set_0/input_1.pb", numpy_helper.from_array(f32(5), "a"))
    assert conflicts(imported(folder)) == [()]


@pytest.mark.parametrize("size", [5, 200])
@pytest.mark.parametrize(
    "dtype", [np.float16, np.float32, np.float64, ml_dtypes.bfloat16, np.uint64, np.int8]
)
def test_stored_tensors_keep_their_values(tmp_path, dtype, size):
    x = np.random.default_rng(0).integers(0, 256, size * np.dtype(dtype).itemsize, np.uint8)
    x = x.view(dtype)
    x[:3] = [-0.0, np.inf, np.nan] if x.dtype.kind not in "iu" else x[:3]
    model = model_of("(float[n] x) => (float[n] y) { y = Identity(x) }")
    model.graph.input[0].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    spec = imported(save_folder(tmp_path / "m", model, ([x], [x])))
    kept = spec.cases()[0].program().inputs["x"]
    numbers = x == x
    assert (kept != kept).tolist() == (~numbers).tolist()
    assert kept[numbers].tobytes() == x[numbers].tobytes()
    assert spec.path.with_suffix(".npz").exists() == (size == 200)


def test_only_shapes_are_folded(tmp_path):
    model = model_of(
        """(float[2] x, int64[2] pads, float fill, float low) => (float[4] y) {
            padded = Pad(x, pads, fill)
            y = Clip(padded, low)
        }"""
    )
    data = [f32(1, 5), np.array([1, 1]), np.float32(7), np.float32(2)], [f32(7, 2, 5, 7)]
    spec = imported(save_folder(tmp_path / "m", model, data))
    assert list(spec.cases()[0].program().inputs) == ["x", "fill", "low"]
    assert "Folded inputs: pads." in keys_of(spec)["description"]
    assert conflicts(spec) == [()]


def test_the_square_in_an_exported_layer_norm_runs_on_negative_numbers(tmp_path):
    model = model_of("(float[9] x) => (float[9] y) { y = Pow(x, two) }", two=np.float32(2))
    spec = imported(save(tmp_path / "m.onnx", model))
    assert keys_of(spec)["graph"] == {"y": "x ** 2.0"}
    assert opspec.load(spec.path).cases()[0].run("cpu").status == "passed"


def test_a_shape_that_depends_on_data_is_refused(tmp_path):
    model = model_of("(float[6] x, int64[2] s) => (float[a, b] y) { y = Reshape(x, s) }")
    message = refusal(save(tmp_path / "m.onnx", model))
    assert "Reshape 'y': its shape must be known at import, but 's' depends on data" in message


FLATTENING = """(float[batch, 4, 2] x) => (float[batch, 8] y) {
    shape = Shape(x)
    zero = Constant<value_int = 0>()
    axes = Constant<value_ints = [0]>()
    two = Constant<value_int = 2>()
    four = Constant<value_ints = [4]>()
    first = Gather(shape, zero)
    doubled = Mul(first, two)
    listed = Unsqueeze(doubled, axes)
    wanted = Concat<axis = 0>(listed, four)
    flat = Reshape(x, wanted)
    y = Tanh(flat)
}"""


def test_a_symbolic_extent_is_swept_and_stays_dynamic_through_shape_arithmetic(tmp_path):
    spec = imported(save(tmp_path / "m.onnx", model_of(FLATTENING)))
    keys = keys_of(spec)
    assert keys["sweep"] == {"batch": [2, 3]}
    assert keys["inputs"] == {"x": "f32[dynamic(batch), 4, 2]"}
    assert keys["graph"] == {"flat": "reshape(x, [(shape(x)[0] * 2), 4])", "y": "tanh(flat)"}
    cases = opspec.load(spec.path).cases()
    assert cases[0].mlir() == cases[1].mlir()
    assert [case.run("cpu").status for case in cases] == ["passed"] * 2


def test_dim_fixes_an_extent_and_a_misspelt_one_is_an_error(tmp_path):
    file = save(tmp_path / "m.onnx", model_of(FLATTENING))
    assert "did you mean 'batch'?" in refusal(file, "--dim", "bacth=5")
    assert run_import(file, "-o", tmp_path, "--dim", "batch").exit_code == 2
    keys = keys_of(imported(file, "--dim", "batch=5"))
    assert (keys["inputs"], keys["graph"]["flat"]) == ({"x": "f32[5, 4, 2]"}, "reshape(x, [10, 4])")


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Gather(table, ids)",
        "a = Cast<to = 6>(ids) b = Flatten(a) c = Concat<axis = 1>(b, b) y = Gather(table, c)",
    ],
)
def test_generated_indices_stay_in_range(tmp_path, nodes):
    graph = f"(int64[50] ids) => (float[] y) {{ {nodes} }}"
    model = model_of(graph, table=np.ones((7, 2), np.float32))
    ids = imported(save(tmp_path / "m.onnx", model)).cases()[0].program().inputs["ids"]
    assert set(ids.tolist()) == set(range(7))


def test_a_generated_mask_holds_zeros_and_ones(tmp_path):
    model = model_of("(int64[50] attention_mask) => (int64[50] y) { y = Neg(attention_mask) }")
    inputs = imported(save(tmp_path / "m.onnx", model)).cases()[0].program().inputs
    assert set(inputs["attention_mask"].tolist()) == {0, 1}


def test_functions_are_inlined_with_their_attributes_and_defaults(tmp_path):
    model = model_of(
        """(float[2] x) => (float[2] y) {
            once = local.leak(x)
            y = local.leak<slope = 0.25>(once)
        }
        <domain: "local", opset_import: ["" : 21]>
        leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    )
    assert keys_of(imported(save(tmp_path / "m.onnx", model)))["graph"] == {
        "once": "leaky_relu(x, alpha=0.5)",
        "y": "leaky_relu(once, alpha=0.25)",
    }


def test_a_function_that_calls_itself_is_refused(tmp_path):
    model = model_of(
        """(float[2] x) => (float[2] y) { y = local.again(x) }
        <domain: "local", opset_import: ["local" : 1]>
        again (a) => (b) { b = local.again(a) }"""
    )
    assert "calls nest over 16 deep" in refusal(save(tmp_path / "m.onnx", model))


def test_any_onnx_name_becomes_a_name_of_its_own(tmp_path):
    names = ["0", "a/b", "a.b", "a:b", "if", "f32", "NaN", "null", "relu", "é", "x: 'y' #\n", "on"]
    steps = itertools.pairwise(names)
    model = model_of("(float[1] x) => (float[1] y) { y = Identity(x) }")
    del model.graph.node[:]
    model.graph.node.extend(onnx.helper.make_node("Add", [a, names[0]], [b]) for a, b in steps)
    model.graph.input[0].name, model.graph.output[0].name = names[0], names[-1]
    spec = imported(save_folder(tmp_path / "m", model, ([f32(1)], [f32(len(names))])))
    assert len(keys_of(spec)["graph"]) == len(names) - 1
    assert conflicts(spec) == [()]


def test_outputs_may_be_inputs_constants_or_the_same_tensor(tmp_path):
    model = model_of(
        "(float[1] x) => (float[1] x, float[1] w, float[1] a, float[1] b)"
        "{ a = Neg(x) b = Identity(a) }",
        w=f32(4),
    )
    spec = imported(
        save_folder(tmp_path / "m", model, ([f32(1)], [f32(n) for n in (1, 4, -1, -1)]))
    )
    assert len(spec.expect) == 4
    assert conflicts(spec) == [()]


def test_each_missing_op_is_named_and_the_other_models_go_on(tmp_path):
    graph = "(float[3] x) => (float[n] y) { a = NonZero(x) b = Neg(a) y = local.Odd(b) }"
    save(tmp_path / "in/a.onnx", model_of(graph))
    save_folder(tmp_path / "in/deep/b", model_of(RELU), RELU_DATA)
    result = run_import(tmp_path / "in", "-o", tmp_path / "out")
    assert result.exit_code == 1
    assert "a.onnx: not imported: NonZero 'a': the shape of its result depends" in result.stderr
    assert "local.Odd 'y': it is not an op" in result.stderr
    assert "Neg" not in result.stderr
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["b.yaml"]


@pytest.mark.parametrize(
    ("node", "opset", "message"),
    [
        ("Add<broadcast = 1, axis = 0>(x, x)", 6, "its attribute 'axis' is not supported"),
        ("Relu<alpha = 1.0>(x)", 21, "it has no attribute 'alpha'"),
        ("Concat(x, x)", 21, "its attribute 'axis' is missing"),
        ("Softmax<axis = 1.0>(x)", 21, "its 'axis' must be INT"),
        ("Softmax<axis = 4>(x)", 21, "axis 4 is outside a tensor of rank 1"),
        ("Add(x)", 21, "its input B is missing"),
        ("Add(x, whole)", 21, "'x' and 'whole' must have one dtype, got f32 and i64"),
        ("Relu(nothing)", 21, "no earlier node computes its input 'nothing'"),
        ("Cast<to = 8>(x)", 21, "specs have no dtype for STRING"),
        ("Reshape(x, whole)", 21, "the 3 elements of f32[3] do not fit the shape [7]"),
        ("Relu(x)", 999, "it is in opset 999"),
    ],
)
def test_a_node_is_never_misread(tmp_path, node, opset, message):
    model = model_of(f"(float[3] x) => (float[3] y) {{ y = {node} }}", opset, whole=[7])
    assert message in refusal(save(tmp_path / "m.onnx", model))


def test_models_of_one_name_keep_apart(tmp_path):
    for folder, name in (("a", "Net"), ("b", "net")):
        save(tmp_path / folder / f"{name}.onnx", model_of(RELU))
    result = run_import(tmp_path / "a", tmp_path / "b", tmp_path / "a", "-o", tmp_path / "out")
    assert result.exit_code == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"Net.yaml", "net-2.yaml"}


@pytest.mark.parametrize("edited", ["m.yaml", "m.npz"])
def test_nothing_is_overwritten_unasked(tmp_path, edited):
    graph = "(float[99] x) => (float[99] y) { y = Add(x, w) }"
    file = save(tmp_path / "m.onnx", model_of(graph, w=np.arange(99, dtype=np.float32)))
    imported(file)
    imported(file)
    target = tmp_path / "specs" / edited
    target.write_bytes(changed := target.read_bytes() + b"\n")
    result = run_import(file, "-o", target.parent)
    assert (result.exit_code, target.read_bytes()) == (1, changed)
    assert "--force" in result.stderr
    assert imported(file, "--force").cases()[0].program().constants["w"][98] == 98


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.onnx", b"", "model.onnx is not a whole ONNX model"),
        ("model.onnx", b"<html>", "model.onnx is damaged, or is not an ONNX model"),
        ("model.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("test_data_set_0/input_0.pb", b"", "input_0.pb: it holds no tensor"),
        ("test_data_set_0/input_0.pb", b"\x08\x03\x10\x01", "input_0.pb: its data is damaged"),
        ("test_data_set_0/input_0.pb", f32(1, 2), "it is f32[3], but its data is f32[2]"),
        ("test_data_set_0/input_1.pb", f32(1), "has 2 input files, for 1 inputs"),
        ("test_data_set_0/output_0.pb", f32(1), "is f32[3], but test_data_set_0 holds f32[1]"),
        ("test_data_set_0/output_0.pb", None, "test_data_set_0 has no output_0.pb, for 'y'"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, file, content, message):
    folder = save_folder(tmp_path / "m", model_of(RELU), RELU_DATA)
    (folder / file).unlink(missing_ok=True)
    if isinstance(content, bytes):
        (folder / file).write_bytes(content)
    elif content is not None:
        save(folder / file, numpy_helper.from_array(content))
    assert message in refusal(folder)


def test_a_changed_byte_never_gives_a_traceback(tmp_path):
    whole = model_of(FLATTENING, w=f32(1, 2)).SerializeToString()
    random = np.random.default_rng(0)
    for number in range(150):
        spoilt = bytearray(whole)
        spoilt[random.integers(len(whole))] = random.integers(256)
        (tmp_path / f"m{number}.onnx").write_bytes(spoilt)
    result = run_import(tmp_path, "-o", tmp_path / "out")
    assert result.exit_code == 1
    assert "not imported" in result.stdout


def with_external_weight(location):
    model = model_of("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=f32(0, 0))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    return model


def test_external_data_is_read_from_the_models_folder(tmp_path):
    file = save(tmp_path / "m.onnx", with_external_weight("w.bin"))
    assert "its external data, 'w.bin', is missing" in refusal(file)
    (tmp_path / "w.bin").write_bytes(b"short")
    assert "is cut short: it has 5 bytes" in refusal(file)
    f32(3, 4).tofile(tmp_path / "w.bin")
    assert imported(file).cases()[0].program().constants["w"].tolist() == [3, 4]


@pytest.mark.parametrize("location", ["../outside.bin", "{}/outside.bin", "link.bin"])
def test_external_data_cannot_leave_the_models_folder(tmp_path, location):
    f32(3, 4).tofile(tmp_path / "outside.bin")
    file = save(tmp_path / "in/m.onnx", with_external_weight(location.format(tmp_path)))
    (tmp_path / "in/link.bin").symlink_to(tmp_path / "outside.bin")
    assert "is outside the model's folder" in refusal(file)


def test_a_missing_onnx_names_its_install_command(tmp_path):
    script = "import sys; sys.modules['onnx'] = None; from opspec.cli import main; main()"
    command = [sys.executable, "-c", script, "import", "onnx", tmp_path, "-o", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr.split(": ")[-1]) == (1, "pip install onnx\n")


def test_random_weights_make_a_hollow_residual_network_a_real_test(tmp_path):
    """Like the onnx package's light models, it fills each weight with one number."""
    shapes = {"w": [8, 8, 3, 3], "s": [8], "b": [8], "m": [8], "v": [8]}
    shapes = {f"{name}{n}": shape for name, shape in shapes.items() for n in range(2)}
    shapes |= {"dense": [10, 8], "bias": [10]}
    fills = "".join(
        f"{name} = ConstantOfShape<value = float[1] {{0.02}}>({name}_shape)\n" for name in shapes
    )
    blocks = "".join(
        f"""c{n} = Conv<pads = [1, 1, 1, 1]>(x{n}, w{n})
        n{n} = BatchNormalization(c{n}, s{n}, b{n}, m{n}, v{n})
        a{n} = Sum(n{n}, x{n})
        x{n + 1} = Relu(a{n})\n"""
        for n in range(2)
    )
    graph = f"""(float[1, 8, 7, 7] x0) => (float[1, 10] y) {{ {fills} {blocks}
        pooled = AveragePool<kernel_shape = [7, 7]>(x2)
        flat = Flatten(pooled)
        logits = Gemm<transB = 1>(flat, dense, bias)
        y = Softmax(logits) }}"""
    model = model_of(graph, **{f"{name}_shape": shape for name, shape in shapes.items()})
    spec = imported(save(tmp_path / "m.onnx", model), "--random-weights")
    assert keys_of(spec)["inputs"]["w1"] == "normal(f32[8, 8, 3, 3], 0, 0.167)"
    (case,) = opspec.load(spec.path).cases()
    outcome, y = case.run("cpu"), case.expected["y"]
    assert (outcome.status, outcome.verdict.warnings) == ("passed", ())
    for wrong in (np.zeros_like(y), np.full_like(y, 0.1), y * 1.001):
        assert not case.check({"y": wrong}).ok
