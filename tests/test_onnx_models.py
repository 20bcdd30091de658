"""A user's ONNX model, which the compiler gets as it stands."""

import dataclasses
import json
import re
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import opspec
from onnx_models import f32, model_of, save, save_folder
from opspec.backends.protocol import CompileTask
from opspec.errors import OpspecError, SpecError
from opspec.frontends.onnx.pieces import cut_model
from opspec.frontends.opening import open_spec
from opspec.program import onnx as record
from opspec.run.options import Options
from opspec.run.settings import Settings
from opspec.run.targets import resolve_targets
from opspec.tools.reduce.runner import ProgramRunner
from opspec_lowering.graph import weights
from support import ROOT, code_blocks

W = np.random.default_rng(0).uniform(-1, 1, (128, 128)).astype(np.float32)
NET = """(float[batch, 128] x, float[3] unused) => (float[batch, 128] y) {
    [first] a = MatMul(x, w)
    s = Shape(x)
    b = Reshape(a, s)
    [culprit] c = Softplus(b)
    d = MatMul(c, w)
    y = Add(d, x) }"""
CONFTEST = """
import opspec
from onnx.reference import ReferenceEvaluator

def compiler(model):
    for node in model.graph.node:
        node.op_type = node.op_type.replace("Softplus", "Tanh")
    evaluator = ReferenceEvaluator(model)
    return lambda inputs: evaluator.run(None, inputs)

opspec.define_compiler("mine", compiler)
"""


def save_net(folder, external=False, opset=17):
    folder.mkdir(exist_ok=True)
    path = folder / "net.onnx"
    onnx.save(model_of(NET, opset, w=W), path, save_as_external_data=external, location="net.bin")
    return path


def load_program(path, **dims):
    return open_spec(path, dims={name: [n] for name, n in dims.items()}).cases()[0].program()


def with_value(program, name):
    (ours,) = (ref for ref, own in program.onnx_file.values.items() if own == name)
    (y,) = (y for node in program.graph.nodes for y in node.results if y.name == ours)
    graph = dataclasses.replace(program.graph, outputs={**program.graph.outputs, "extra": y})
    return dataclasses.replace(program, graph=graph), y


def run_program(program, target):
    with ProgramRunner(Options(jobs=1)) as runner:
        return runner.run_program(program, resolve_targets([target], Settings())[0])


def test_the_model_is_the_files_own_bytes_and_its_weights_are_mapped(tmp_path):
    program = load_program(path := save_net(tmp_path))
    own = program.onnx_file
    assert own.is_as_saved(program.graph)
    assert own.build_model(program.graph).SerializeToString() == path.read_bytes()
    assert own.model.ByteSize() < 1000
    assert (program.constants["w"] == W).all()
    assert not program.constants["w"].flags.owndata
    assert {node.scope for node in program.graph.nodes} - {"b"} == {"first", "culprit", "d", "y"}


@pytest.mark.parametrize("place", ["inside", "beside", "behind links"])
def test_a_value_can_be_made_an_output(tmp_path, place):
    path = save_net(tmp_path, external=place != "inside")
    if place == "behind links":  # as in Hugging Face's cache
        for folder in ("blobs", "snapshot"):
            (tmp_path / folder).mkdir()
        for number, name in enumerate(["net.onnx", "net.bin"]):
            blob = (tmp_path / name).rename(tmp_path / "blobs" / str(number))
            (tmp_path / "snapshot" / name).symlink_to(blob)
        path = tmp_path / "snapshot/net.onnx"
    program = load_program(path)
    more, _ = with_value(program, "c")
    assert [each.name for each in more.onnx_file.build_model(more.graph).graph.output] == ["y", "c"]
    assert run_program(more, "onnxruntime")
    assert place != "behind links" or run_program(program, "onnxruntime")


def test_iree_imports_an_added_output_whose_type_the_model_declares(tmp_path):
    model = onnx.shape_inference.infer_shapes(model_of(NET, 17, w=W))
    more, _ = with_value(load_program(save(tmp_path / "m.onnx", model)), "a")
    (target,) = resolve_targets(["cpu"], Settings())
    head = target.backend.source(CompileTask(more, target)).partition("attributes")[0]
    assert head.count("[?,128]") == 3


def test_a_piece_has_only_its_own_nodes(tmp_path):
    program = load_program(save_net(tmp_path, opset=13), batch=2)
    (_, a), (_, c) = with_value(program, "a"), with_value(program, "c")
    piece = cut_model(program, {a.name: np.ones((2, 128), np.float32)}, [c])
    model = piece.onnx_file.build_model(piece.graph)
    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in model.graph.node] == ["Reshape", "Softplus"]
    assert (model.opset_import[0].version, model.graph.node[1].name) == (13, "culprit")
    assert [x.shape for x in piece.inputs.values()] == [(2, 128)]


def test_each_target_gets_the_model_unless_via_says_otherwise(tmp_path):
    program = load_program(save_net(tmp_path))

    def show(name, via=None):
        (target,) = resolve_targets([name], Settings(), via=via)
        return target.backend.source(CompileTask(program, target))

    assert "Softplus" in show("onnxruntime")
    assert '"onnx.Softplus"' in show("cpu")
    assert "opset_version = 17" in show("cpu", "onnx")
    assert "linalg.matmul" in show("cpu", "linalg")


def test_a_large_models_weights_reach_iree_as_parameters(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "MOST_INLINE_BYTES", 1000)
    program = load_program(save_net(tmp_path, external=True), batch=2)
    (target,) = resolve_targets(["cpu"], Settings())
    assert len(target.backend.source(CompileTask(program, target))) < 10_000
    assert run_program(program, "cpu")


def test_a_model_runs_beside_specs_and_is_exported(quick):
    save_net(quick.path)
    quick.write("a.yaml", "inputs: {x: 'f32[3]'}\ngraph: {y: -x}\n")
    options = "--dim", "batch=5", "--data", "given"
    done = quick.opspec(
        "run", "net.onnx", "a.yaml", "--target=cpu,onnxruntime", "--json=r.json", *options
    )
    assert done.status == 0, done.output
    results = json.loads((quick.path / "r.json").read_text())["results"]
    assert {(e["name"], e["status"]) for e in results} == {
        (f"{spec}[{target}]", "passed")
        for spec in ("net", "a")
        for target in ("cpu", "onnxruntime")
    }
    assert {e["name"]: e["via"] for e in results if "via" in e} == {"net[cpu]": "onnx"}
    assert quick.opspec("export", "net.onnx", "-o", "out", *options).status == 0
    assert '"onnx.Softplus"' in next(quick.path.glob("out/**/model.mlir")).read_text()
    assert quick.opspec("run", "out").status == 0


def test_a_fault_is_found_reduced_and_listed(quick):
    save_net(quick.path, external=True, opset=13)
    quick.write("conftest.py", CONFTEST)
    options = "--target=mine", "--dim=batch=4"
    done = quick.opspec("reduce", "net.onnx", "--jobs=1", *options)
    assert "is the Softplus `culprit`" in done.output, done.output
    model = onnx.load(quick.path / "net.reduced.onnx")
    assert [(node.name, node.op_type) for node in model.graph.node] == [("culprit", "Softplus")]
    assert model.opset_import[0].version == 13
    assert load_program(quick.path / "net.reduced.yaml").graph.inputs[0].type.size == 1
    assert quick.opspec("run", "net.reduced.yaml", "--target=mine").status == 1
    save_net(quick.path / "other")
    assert quick.opspec("run", "net.onnx", "--target=mine", "--dim=batch=4,5").status == 1
    assert quick.opspec("known-failures", "update", "--reason=no Softplus").status == 0
    assert "spec: ./net.onnx" in (quick.path / "known-failures.yaml").read_text()
    assert quick.opspec("check", "net.onnx").status == 0
    done = quick.opspec("run", "net.onnx", "--target=mine", "--dim=batch=4,5")
    assert (done.status, "2 xfailed" in done.output) == (0, True), done.output


def test_a_reduction_never_replaces_a_users_model(quick):
    before = save_net(quick.path).read_bytes()
    save(quick.path / "other.onnx", model_of(NET, w=W))
    for output in ("net.yaml", "other.yaml"):
        done = quick.opspec("reduce", "net.onnx", "--dim=batch=1", "-o", output, "--force")
        assert ".onnx is" in done.output
        assert "so it is left alone" in done.output
    assert (quick.path / "net.onnx").read_bytes() == before


def test_a_bug_reports_script_runs(tmp_path):
    program = load_program(save_net(tmp_path, external=True), batch=1)
    (target,) = resolve_targets(["onnxruntime"], Settings())
    expected = opspec.load(tmp_path / "net.onnx", dims={"batch": 1}).cases()[0].expected
    script = target.backend.write_script(CompileTask(program, target), expected)
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert float(re.search(r"y is off by up to (\S+)", said)[1]) < 1e-3


def test_an_op_that_the_import_lacks_is_never_green(quick):
    graph = "(float[3] x) => (float[3] y) { y = Relu(x) z = NonZero(x) }"
    save(quick.path / "m.onnx", model_of(graph))
    done = quick.opspec("run", "m.onnx", "--target=onnxruntime")
    assert (done.status, "NonZero 'z'" in done.output) == (1, True)


def test_a_model_in_a_folder_is_named_but_not_run(quick):
    save(quick.path / "specs/m.onnx", model_of("(float[3] x) => (float[3] y) { y = Relu(x) }"))
    assert "1 ONNX model that no spec names did not run" in quick.opspec("run", "specs").output


def test_stored_data_sets_are_its_cases_and_a_shape_among_them_is_passed(tmp_path):
    model = model_of("(float[n] x, int64[2] s) => (float[] y) { y = Reshape(x, s) }")
    x, shape = f32(1, 2), np.array([2, 1])
    data = ([x, shape], [x.reshape(shape)]), ([x, shape], [-x.reshape(shape)])
    path = save_folder(tmp_path / "test_reshape", model, *data) / "model.onnx"
    good, bad = opspec.load(path).cases()
    assert good.id == "test_reshape[data_set0]"
    assert good.run("onnxruntime")
    assert bad.run("onnxruntime").status == "bad_spec"


def test_no_further_data_set_changes_an_input_that_is_a_shape(tmp_path):
    graph = "(float[2, 3] x, int64[1] n) => (float[] y, int64[] z) { y, z = TopK(x, n) }"
    save(tmp_path / "m.onnx", model_of(graph))
    (tmp_path / "s.yaml").write_text("onnx: m.onnx\ninputs: {n: 'integers(i64[1], 1, 3)'}\n")
    cases = opspec.load(tmp_path / "s.yaml").cases()[0].datasets()
    assert len(cases) > 1
    assert len({int(case.inputs["n"][0]) for case in cases}) == 1


def test_data_on_which_onnx_is_undefined_is_not_the_compilers_fault(tmp_path):
    save(tmp_path / "m.onnx", model_of("(float[4] x, int64[9] i) => (float[9] y) {y=Gather(x,i)}"))
    assert opspec.load(tmp_path / "m.onnx").cases()[0].run("onnxruntime")
    (tmp_path / "s.yaml").write_text("onnx: m.onnx\ninputs: {i: 'integers(i64[9], 4, 9)'}\n")
    outcome = opspec.load(tmp_path / "s.yaml").cases()[0].run("onnxruntime")
    assert outcome.status == "bad_spec"
    assert "Gather 'y' gets an index out of range" in outcome.message


def test_an_undefined_cast_that_is_discarded_excuses_nothing(quick):
    graph = """(float[4] x) => (float[4] y) <float[4] d = {0, 1, 9, 20}, float one = {1}> {
        size = Abs(x) scaled = Mul(d, size) l = Log(SOURCE) c = Cast<to = 7>(l)
        f = Cast<to = 1>(c) is_small = Less(d, one) bucket = Where(is_small, d, f)
        s = Softplus(x) y = Add(s, bucket) }"""
    for source in ("d", "scaled"):
        save(quick.path / f"{source}.onnx", model_of(graph.replace("SOURCE", source)))
    assert len(opspec.load(quick.path / "d.onnx").cases()[0].datasets()) > 1
    quick.write("conftest.py", CONFTEST)
    done = quick.opspec("run", "d.onnx", "scaled.onnx", "--target=mine", "--data=given", "--jobs=1")
    assert "2 wrong result" in done.output, done.output


@pytest.mark.parametrize(
    "graph",
    [
        "(int8[300] a, int8[300] b) => (int8[] y) { y = Div(a, b) }",
        '(uint32[9] a, uint32[9] b) => (uint32[] y) { y = BitShift<direction = "LEFT">(a, b) }',
        "(int32[4, 9] a) => (int32[] y) { y = ReduceProd(a) }",
        "(float[4, 3] a, int64[3] n) => (float[] y) { y = ReverseSequence(a, n) }",
        "(float[4, 3] a, int64[5, 2] i) => (float[] y) { y = GatherND(a, i) }",
        "(float[4] a, float ratio) => (float[] y) { y = Dropout(a, ratio) }",
        "(float[40, 3, 3] a) => (float[] y) { y = Det(a) }",
    ],
)
def test_a_right_kernel_passes_with_all_generated_data(tmp_path, graph):
    for case in opspec.load(save(tmp_path / "m.onnx", model_of(graph))).cases()[0].datasets():
        (y,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, case.inputs)
        assert case.check({"y": y}), case


def test_iree_names_the_op_that_it_does_not_lower(tmp_path):
    graph = "(float[1, 1, 4] x) => (float[] y) { t = Neg(x) y = MaxPool<kernel_shape = [2]>(t) }"
    outcome = opspec.load(save(tmp_path / "m.onnx", model_of(graph, 11))).cases()[0].run()
    assert outcome.status == "unsupported"
    assert "this onnx.MaxPool of opset 11" in outcome.message


def test_iree_names_an_op_that_it_does_not_know_and_not_its_reader(tmp_path):
    graph = "(float[4] x) => (float[4] y) { t = com.microsoft.BiasGelu(x, x) u = Neg(t) y = Neg(u)}"
    model = model_of(graph)
    model.opset_import.add(domain="com.microsoft", version=1)
    outcome = opspec.load(save(tmp_path / "m.onnx", model)).cases()[0].run()
    assert "does not lower this onnx.BiasGelu" in outcome.message


def test_a_stale_entry_for_irees_importer_is_dropped(quick):
    save(quick.path / "m.onnx", model_of("(float[4] x) => (float[4] y) { y = Neg(x) }"))
    quick.write("known-failures.yaml", "failures:\n  - {spec: m, via: onnx, reason: mended}\n")
    assert quick.opspec("run", "m.onnx").status == 1
    assert quick.opspec("known-failures", "update").status == 0
    assert quick.opspec("run", "m.onnx").status == 0


def test_nodes_may_be_out_of_order(tmp_path):
    model = model_of(NET, 17, w=W)
    model.graph.node.reverse()
    program = load_program(save(tmp_path / "m.onnx", model), batch=2)
    assert run_program(program, "onnxruntime")
    onnx.checker.check_model(program.onnx_file.build_model(program.graph))


def test_a_written_out_gelu_may_be_fused(tmp_path):
    graph = "(float[64] x) => (float[64] y) { e = Erf(x) s = Add(e, one) y = Mul(x, s) }"
    save(tmp_path / "m.onnx", model_of(graph, one=np.float32(1)))
    (tmp_path / "s.yaml").write_text("onnx: m.onnx\ninputs: {x: 'uniform(f32[64], -0.1, 0)'}\n")
    (case,) = opspec.load(tmp_path / "s.yaml").cases()
    x, y = case.inputs["x"], case.expected["y"]
    assert case.check({"y": np.float32(y + x * 4e-7)})  # as oneDNN's erf is off
    assert not case.check({"y": np.float32(y + x * 2e-6)})


def test_a_decoders_inputs_are_as_a_tokenizer_would_give_them(tmp_path):
    graph = """(int64[b, sequence_length] input_ids, int64[b, total_sequence_length] attention_mask,
        int64[b, sequence_length] position_ids, float[b, past_sequence_length] past_key)
        => (float[] y) { y = Gather(w, input_ids) }"""
    path = save(tmp_path / "m.onnx", model_of(graph, w=W[:7]))
    inputs = load_program(path, b=2, sequence_length=3, past_sequence_length=2).inputs
    assert inputs["attention_mask"].tolist() == [[1] * 5] * 2
    assert inputs["position_ids"].tolist() == [[2, 3, 4]] * 2
    assert set(inputs["input_ids"].flat) <= set(range(7))
    save(path, model_of(graph.replace("past_key", "other"), w=W))
    mask = load_program(path, b=2, total_sequence_length=4).inputs["attention_mask"]
    assert mask.tolist() == [[1, 1, 1, 1], [1, 1, 1, 0]]


def test_a_spec_chooses_extents_and_data(tmp_path):
    save_net(tmp_path)
    text = "onnx: net.onnx\nsweep: {batch: [1, 7]}\ninputs: {unused: 'full(f32[3], 2)'}\n"
    (tmp_path / "s.yaml").write_text(text)
    cases = opspec.load(tmp_path / "s.yaml").cases()
    assert [case.inputs["x"].shape[0] for case in cases] == [1, 7]
    assert cases[0].inputs["unused"].tolist() == [2, 2, 2]
    with pytest.raises(SpecError, match="batch is 1 by the spec's variable, and 3 by --dim"):
        opspec.load(tmp_path / "s.yaml", dims={"batch": 3}).cases()[0].mlir()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("onnx: nett.onnx", r"s.yaml:1:7: there is no file .*nett.onnx"),
        ("onnx: s.yaml", "s.yaml is damaged, or is not an ONNX model"),
        ("onnx: net.onnx\ngraph: {y: 1}", "s.yaml:2:1: a spec with `onnx` has no `graph`"),
        ("onnx: net.onnx\ninputs: {xx: f32}", "s.yaml:2:10: .* has no input 'xx'"),
        ("onnx: net.onnx\ninputs: {x: 'f16[2, 128]'}", r"it is f32\['batch', 128\], but its data"),
        ("onnx: net.onnx\nlet: {batch: f32}", "batch is an extent of the model, got f32"),
        ("onnx: net.onnx\nsweep: {bacth: [7]}", "nothing reads .* 'bacth'.* did you mean 'batch'"),
    ],
)
def test_a_mistake_in_the_spec_is_named(tmp_path, text, message):
    save_net(tmp_path)
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(SpecError, match=message):
        opspec.load(tmp_path / "s.yaml").cases()[0].mlir()


def test_a_misspelt_extent_is_refused(quick):
    path = save_net(quick.path)
    for command in ("run", "check", "lower"):
        done = quick.opspec(command, "net.onnx", "--dim", "bacth=2")
        assert done.status
        assert "no model has the symbolic extent 'bacth'" in done.output
    with pytest.raises(OpspecError, match="expected a name and sizes"):
        opspec.load(path, dims={"batch": -1})


@pytest.mark.parametrize("fits", [True, False])
def test_a_saved_case_needs_nothing_of_the_old_folder(tmp_path, monkeypatch, fits):
    monkeypatch.setattr(record, "_MOST_IN_A_MESSAGE", 1 << 30 if fits else 1000)
    case = opspec.load(save_net(tmp_path, external=True)).cases()[0]
    (tmp_path / "new").mkdir()
    for _ in range(2):
        case.save(tmp_path / "new/s.yaml")
    expected = case.expected["y"]
    (tmp_path / "net.bin").unlink()
    assert (tmp_path / "new/s.onnx.data").exists() != fits
    (saved,) = opspec.load(tmp_path / "new/s.yaml").cases()
    assert (saved.expected["y"] == expected).all()
    (y,) = onnxruntime.InferenceSession(tmp_path / "new/s.onnx").run(None, saved.inputs)
    assert saved.check({"y": y})


def test_the_manuals_spec_gives_its_cases(tmp_path):
    blocks = code_blocks((ROOT / "docs/importing.md").read_text(), "yaml")
    (text,) = (block for block in blocks if block.startswith("onnx:"))
    graph = "(float[batch, 3, h, w] pixel_values) => (float[] y) { y = Relu(pixel_values) }"
    save(tmp_path / "model.onnx", model_of(graph))
    (tmp_path / "s.yaml").write_text(text)
    cases = opspec.load(tmp_path / "s.yaml").cases()
    assert [case.inputs["pixel_values"].shape for case in cases] == [
        (n, 3, 224, 224) for n in (1, 8)
    ]
