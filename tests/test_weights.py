"""A large model's weights: in a file and not in the code, in their own dtype, and never copied."""

import dataclasses
import os
import subprocess
import tracemalloc
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

import opspec
from opspec.backends import weights as weight_files
from opspec.backends.iree.toolchain import find_toolchain
from opspec.backends.protocol import CompileTask
from opspec.backends.workers import Worker
from opspec.cli import main
from opspec.frontends.yaml.scopes import find_scope, list_scopes
from opspec.program import sharing, tensor_files
from opspec.run.options import make_options
from opspec.run.runner import Runner
from opspec.run.settings import Settings
from opspec.tools.export.running import ExportedCase
from opspec.tools.export.writing import export_case

# The third weight's length would put any that follows it out of line.
MODEL = """\
inputs:
  x: f32[2, 16]
constants:
  first.weight: f32[16, 24]
  steps: integers(i8[24, 24], -3, 3)
  odd: f32[67]
  last.weight: f16[24, 67]
  gain: f32[24]
graph:
  h: tanh(x @ first.weight) * gain + reduce_sum(convert(steps, f32), axes=0)
  y: h @ convert(last.weight, f32) + odd
"""


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    monkeypatch.setattr("opspec_lowering.graph.weights.MOST_INLINE_BYTES", 1024)
    monkeypatch.setattr(tensor_files, "MAPPED_BYTES", 1024)
    monkeypatch.setattr(tensor_files, "_CLOCK_TICK_NS", 0)


@pytest.fixture
def load(tmp_path):
    def load(text=MODEL):
        (tmp_path / "model.yaml").write_text(text)
        return opspec.load(tmp_path / "model.yaml").cases()[0]

    return load


def open_runner(target, **options):
    made = make_options(Settings(), target=[target], **options)
    return Runner(made), made.resolve_targets()[0]


@pytest.mark.parametrize(
    ("target", "via"),
    [
        ("cpu", "linalg"),
        ("cpu", "onnx"),
        ("onnxruntime", "linalg"),
        pytest.param("cpu", "torch", marks=pytest.mark.slow),
        pytest.param("torch", "linalg", marks=pytest.mark.slow),
    ],
)
def test_weights_reach_each_system_through_their_file(load, monkeypatch, target, via):
    pytest.importorskip({"cpu": via.replace("linalg", "numpy")}.get(target, target))
    outcome = load().run(target, via=via)
    assert outcome, str(outcome)
    write = weight_files.Weights.write

    def write_wrongly(self, file):
        write(self, file)
        file.seek(self.spans["odd"].start)
        file.write(np.float32(7).tobytes())
        file.flush()

    monkeypatch.setattr(weight_files.Weights, "write", write_wrongly)
    monkeypatch.setattr(weight_files, "_in_use", {})
    assert load().run(target, via=via).status == "wrong_result"


def test_packed_weights_and_bools_keep_their_values(load):
    case = load(
        "inputs:\n  x: f32[32, 32]\nconstants:\n  q: i4[32, 32]\n  mask: bool[32, 32]\n"
        "graph:\n  y: where(mask, x, convert(q, f32))\n"
    )
    assert case.run()


def test_only_a_large_graph_names_its_weights(load, monkeypatch):
    path = str(load()._case.spec.path)

    def lower(*options):
        return CliRunner().invoke(main, ["lower", path, *options]).output

    run = lower("--output-arguments")
    assert run.count("#flow.parameter.named") == 4 and "dense<[" in run
    assert "parameter" not in lower() + lower("--via=onnx") + load().mlir()
    monkeypatch.setattr("opspec_lowering.graph.weights.MOST_INLINE_BYTES", 1 << 20)
    assert "parameter" not in lower("--output-arguments")


@pytest.mark.parametrize("name", ["cpu", "vulkan"])
def test_two_forms_of_a_model_share_one_file_and_a_gpu_holds_one(load, monkeypatch, name):
    program, writes, loads = load()._program, [], []
    write, load_payload = weight_files.Weights.write, Worker.load
    monkeypatch.setattr(weight_files, "_in_use", {})
    monkeypatch.setattr(weight_files.Weights, "write", lambda *a: writes.append(write(*a)))
    monkeypatch.setattr(
        Worker, "load", lambda w, x: (loads.append(len(w.loaded)), load_payload(w, x))
    )
    graph = program.graph
    inner = {**graph.outputs, "inner": graph.nodes[1].results[0]}
    other = dataclasses.replace(program, graph=dataclasses.replace(graph, outputs=inner))
    runner, target = open_runner(name)
    if target.device.is_missing:
        pytest.skip(target.device.description)
    with runner:
        forms = [
            runner.sessions.of(target).compile(CompileTask(p, target)) for p in (program, other)
        ]
        ys = [each.call(program.inputs).outputs[0] for each in forms * 2]
    assert len(writes) == 1 and loads == ([1, 2] if name == "cpu" else [1] * 4)
    np.testing.assert_allclose(ys[1:], [ys[0]] * 3, atol=1e-4)


def test_an_export_has_its_weights_for_the_stock_tools(load, tmp_path):
    case, folder = load()._case, tmp_path / "export"
    runner, target = open_runner("cpu", data="given")
    with runner:
        export_case(case, [target], runner, folder)
        assert ExportedCase(folder).outcome(target, runner.sessions, runner.options)
    steps = target.backend.reproducer(CompileTask(case.program(), target), "compare", dict, "m")
    assert "--parameters=model=weights.safetensors" in "".join(steps)
    stored = safetensors.numpy.load_file(folder / "weights.safetensors")
    assert stored["odd"].tobytes() == case.program().constants["odd"].tobytes()
    tools = find_toolchain(None)
    path = f"{tools.compiler.parent}:{tools.runner.parent}:{os.environ['PATH']}"
    done = subprocess.run([folder / "run.sh"], env={"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0 and "SUCCESS" in done.stdout, done.stderr


def measure_peak(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", ["npy", "safetensors", "saved"])
def test_a_weight_is_mapped_in_its_own_dtype_and_digested_once(load, tmp_path, monkeypatch, suffix):
    w = np.arange(1 << 21, dtype=np.uint16).view(ml_dtypes.bfloat16).reshape(1024, -1)
    np.save(tmp_path / "w.npy", w)
    safetensors.numpy.save_file({"w": w}, tmp_path / "w.safetensors")
    file = f"w.{suffix.replace('saved', 'npy')}"
    case = load(f"constants:\n  w: load('{file}')\ngraph:\n  y: w[0]\n")
    if suffix == "saved":
        case.save(tmp_path / "saved.yaml")
        assert (tmp_path / "saved.npz").stat().st_size < w.nbytes + 1000
        assert zipfile.ZipFile(tmp_path / "saved.npz").testzip() is None
        case = opspec.load(tmp_path / "saved.yaml").cases()[0]
    digests, digest = [], sharing.digest_afresh
    monkeypatch.setattr(sharing, "digest_afresh", lambda x: digests.append(1) or digest(x))

    def use():
        for _ in range(2):
            weight_files.find_weights(case._case.program()).refer()
        assert case.constants["w"].dtype == w.dtype

    assert measure_peak(use) < w.nbytes // 8 and len(digests) == 1
    assert case.constants["w"].tobytes() == w.tobytes()


def test_a_mapped_file_may_be_saved_over(load, tmp_path):
    np.save(tmp_path / "w.npy", w := np.arange(1 << 15, dtype=np.float32))
    load("constants:\n  w: load('w.npy')\ngraph:\n  y: -w\n").save(tmp_path / "saved.yaml")
    for _ in range(2):
        case = opspec.load(tmp_path / "saved.yaml").cases()[0]
        case.save(tmp_path / "saved.yaml")
        assert np.array_equal(case.constants["w"], w)


def test_the_weights_of_an_8b_model_are_not_read_to_build_its_graph(load, tmp_path):
    header = {"descr": "|V2", "fortran_order": False, "shape": (2_000_000, 4096)}
    with (tmp_path / "w.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.truncate(file.tell() + 2 * 2_000_000 * 4096)  # it is sparse
    case = load("constants:\n  w: load('w.npy')\ngraph:\n  y: w[-1]\n")
    assert measure_peak(lambda: case.constants) < 1 << 22
    assert not case.constants["w"][-1].any()


def test_scopes_give_each_entry_its_own():
    wanted = {
        "h_0.ln_1.add": "h.0.ln_1",
        "h_0.mlp.c_fc.matmul": "h.0.mlp.c_fc",
        "h_0.mlp.add": "h_0.mlp",
        "h_1.add": "h.1",
        "h_1.add.matmul": "h.1.add",
        "t0.relu": "0",
        "norm.add": "norm",
        "out": "head",
    }
    scopes = list_scopes(wanted)
    assert {entry: find_scope(entry, scopes) for entry in wanted} == wanted
    assert len(scopes) == 5


@pytest.mark.slow
def test_a_trace_shares_a_large_modules_memory_and_notices_a_change(tmp_path):
    torch = pytest.importorskip("torch")
    blocks = [torch.nn.Sequential(torch.nn.Linear(128, 128), torch.nn.Tanh()) for _ in range(2)]
    model = torch.nn.ModuleDict({"layers": torch.nn.Sequential(*blocks)})
    model.forward = model.layers.forward
    case = opspec.trace(model, (x := torch.randn(2, 128),))
    weight = blocks[1][0].weight
    assert any(np.shares_memory(w, weight.detach().numpy()) for w in case.constants.values())
    case.save(tmp_path / "model.yaml")
    saved = opspec.load(tmp_path / "model.yaml").cases()[0]
    scopes = [[node.scope for node in each._program.graph.nodes] for each in (case, saved)]
    assert scopes[0] == scopes[1] and scopes[0][-1] == "layers.1.1"
    weight.data *= 1.02
    with pytest.raises(opspec.OpspecError, match=r"weight has changed since \w+ was traced"):
        case.check({"out": model(x)})
    assert not saved.check({"out": model(x)}).ok
