"""ONNX Runtime shows that it did what was asked, and each of its calls is watched."""

import ctypes
import dataclasses

import numpy as np
import onnx
import onnxruntime
import pytest

from opspec.backends.onnxruntime import worker
from opspec.backends.poison import POISON_BYTE
from opspec.backends.protocol import CompileTask, Device
from opspec.backends.remote import pack_arrays
from opspec.errors import OpspecError
from opspec.run.options import Options
from opspec.run.runner import Runner
from support import RIGHT, case_of, program_of, target_named

REAL_SESSION = onnxruntime.InferenceSession
CPU = "CPUExecutionProvider"
COPY = "inputs:\n  x: {}[6]\ngraph:\n  y: reshape(x, [2, 3])\n"


def load(text, target=None, fusion="auto"):
    """A worker's handler in this process, what it loaded, and the inputs for it."""
    target, program = target or target_named("onnxruntime"), program_of(text)
    with Runner(Options()) as runner:
        payload = (
            runner.sessions.of(target)
            .compile(CompileTask(program, dataclasses.replace(target, fusion=fusion)))
            .payload()
        )
    handler = worker.Handler(CPU, "1")
    return handler, handler.load(payload), pack_arrays(program.inputs.values())


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("graph_optimisation_level=disable_all", "did you mean 'graph_optimization_level'"),
        ("graph_optimization_level=enable_most", "one of disable_all, .*enable_layout"),
        ("session.disable_prepaking=1", "no session entry 'session.disable_prepaking'"),
        ("disable_prepacking=1", "no session entry"),
        ("session.disable_prepacking=true", "must be 0 or 1"),
        ("provider.device_id=1", "the CPU's provider takes no option"),
    ],
)
def test_a_flag_that_it_would_ignore_is_refused(flag, said):
    with pytest.raises(OpspecError, match=said):
        target_named("onnxruntime", [flag])


def test_its_flags_reach_the_session():
    flags = ["graph_optimization_level=enable_layout", "session.disable_prepacking=1"]
    assert case_of(RIGHT).run("onnxruntime", flags=flags).status == "passed"
    options = load(RIGHT, target_named("onnxruntime", flags))[1][0].get_session_options()
    assert options.graph_optimization_level.name == "ORT_ENABLE_LAYOUT"
    assert options.get_session_config_entry("session.disable_prepacking") == "1"


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """A provider that leaves Shape and Erf to the CPU. Its sessions' options are in `seen`."""
    seen = []

    def open_session(model, options, providers, provider_options, **keywords):
        seen.extend(provider_options)
        try:
            is_strict = options.get_session_config_entry("session.disable_cpu_ep_fallback") == "1"
        except RuntimeError:
            is_strict = False
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "0")
        options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
        session = REAL_SESSION(model, options, providers, **keywords)
        ops = {node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node}
        if is_strict and ops & {"Shape", "Erf"}:
            raise RuntimeError("fallback to CPU EP has been explicitly disabled by the user")
        return session

    monkeypatch.setattr(onnxruntime, "InferenceSession", open_session)
    device = Device("CUDAExecutionProvider", "a GPU", True)
    flags = ("provider.device_id=1",)
    return dataclasses.replace(target_named("onnxruntime"), device=device, flags=flags), seen


@pytest.mark.parametrize("fusion", ["auto", "split"])
@pytest.mark.parametrize("extent", ["3", "dynamic(3)"])
def test_a_provider_may_leave_only_shape_arithmetic_to_the_cpu(gpu, extent, fusion):
    text = f"inputs:\n  x: f32[{extent}, 2, 2]\ngraph:\n  y: OP(reshape(x, [2 * shape(x)[0], 2]))\n"
    target, seen = gpu
    handler, loaded, inputs = load(text.replace("OP", "relu"), target, fusion)
    assert handler.call(loaded, inputs)[0][0][2] == (6, 2)
    assert seen[-1] == {"device_id": "1"}
    with pytest.raises(worker.NoKernel):
        load(text.replace("OP", "erf"), target, fusion)


@pytest.mark.parametrize("stage", ["__init__", "run"])
@pytest.mark.parametrize(
    ("is_lacking", "status"),
    [(lambda level: level != "ORT_DISABLE_ALL", "compile_error"), (bool, "unsupported")],
    ids=["only when optimized", "always"],
)
def test_a_kernel_that_only_the_optimizer_needs_is_its_fault(
    monkeypatch, stage, is_lacking, status
):
    def attempt(self, *arguments, **keywords):
        made = getattr(REAL_SESSION, stage)(self, *arguments, **keywords)
        if is_lacking(self.get_session_options().graph_optimization_level.name):
            raise RuntimeError("NOT_IMPLEMENTED : Failed to find kernel for QuickGelu")
        return made

    lacking = type("Lacking", (REAL_SESSION,), {stage: attempt})
    monkeypatch.setattr(onnxruntime, "InferenceSession", lacking)
    with pytest.raises(Exception, match="QuickGelu") as caught:
        handler, loaded, inputs = load(RIGHT)
        handler.call(loaded, inputs)
    assert caught.value.status == status


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_an_input_that_it_writes_to_comes_back(monkeypatch, dtype):
    handler, loaded, inputs = load(COPY.format(dtype))
    assert handler.call(loaded, inputs)[1] == [None]
    call = worker._Run.call

    def scribble(run):
        ctypes.memset(run._buffers[0].ctypes.data, 0xFF, 1)
        return call(run)

    monkeypatch.setattr(worker._Run, "call", scribble)
    ((data, _, _),) = handler.call(loaded, inputs)[1]
    assert data == b"\xff" + inputs[0][0][1:] != inputs[0][0]


def test_a_bound_output_starts_as_poison(monkeypatch):
    handler, loaded, inputs = load(COPY.format("bf16"))
    monkeypatch.setattr(REAL_SESSION, "run_with_iobinding", lambda *_: None)
    assert handler.call(loaded, inputs)[0][0][0] == bytes([POISON_BYTE]) * 12


def test_what_it_allocates_starts_as_poison(monkeypatch):
    handler, loaded, inputs = load(COPY.format("f32"))
    assert not loaded[0].get_session_options().enable_cpu_mem_arena
    allocate = onnxruntime.OrtValue.ortvalue_from_shape_and_type
    monkeypatch.setattr(REAL_SESSION, "run", lambda *_: [allocate([5000], np.uint8).numpy()])
    assert set(handler.call(loaded, inputs)[0][0][0]) == {POISON_BYTE}
