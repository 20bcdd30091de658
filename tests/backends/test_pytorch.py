"""PyTorch shows that it compiled, and each of its calls is watched."""

import dataclasses
import os
import shutil

import numpy as np
import pytest

from opspec.backends.failure import Failure
from opspec.backends.poison import POISON_BYTE
from opspec.backends.protocol import CompileTask
from opspec.backends.torch import backend, inductor
from opspec.errors import OpspecError
from opspec.run.options import Options
from opspec.run.runner import Runner
from support import RIGHT, assert_passes, needs_extra, outcomes_of, program_of, target_named

pytestmark = [needs_extra("torch"), pytest.mark.slow]
# On a machine with a GPU: OPSPEC_TEST_DEVICE=cuda
DEVICE = os.environ.get("OPSPEC_TEST_DEVICE", "cpu")
TARGETS = [f"torch:{DEVICE}", f"inductor:{DEVICE}"]
SUM = "inputs:\n  x: u8[{0}]\nconstants:\n  c: u8[{0}]\ngraph:\n  y: x + c\n"
TRAINING = """
inputs:
  x: f32[dynamic(5), 4]
  w: f32[4, 3]
graph:
  h: tanh(reshape(x, [-1, 2, 2]))
  y: reshape(h, [-1, 4]) @ w
  loss: reduce_sum(y * y)
  dh, dw: grad(loss, [h, w])
  new_w: w - 0.125 * dw
outputs: [loss, y, dh, new_w]
in_place: {new_w: w}
"""
# Inductor gets this op as it stands, and allocates the buffer that it leaves unwritten.
UNWRITTEN = """\
@torch.library.custom_op("test::skip{0}", mutates_args=["out"])
def skip(out: torch.Tensor) -> None:
    pass
"""


@pytest.fixture(scope="module")
def runner():
    with Runner(Options()) as shared:
        yield shared


def compile_edited(runner, monkeypatch, name, text, body, head=""):
    """The spec's module, with another body for `forward`."""
    program, target = program_of(text), target_named(name)
    emission = backend.emit_script(program)
    script = emission.code
    source = head + script.source.partition("        t1 =")[0] + f"        {body}\n"
    edited = dataclasses.replace(emission, code=dataclasses.replace(script, source=source))
    monkeypatch.setattr(backend, "emit_script", lambda *_, **__: edited)
    return runner.sessions.of(target).compile(CompileTask(program, target)), program


@pytest.mark.parametrize("name", TARGETS)
def test_a_changed_input_and_a_changed_constant_come_back(runner, monkeypatch, name):
    body = "return [x.add_(1) + self.c_c.add_(2)]"
    executable, program = compile_edited(runner, monkeypatch, name, SUM.format(5), body)
    after = {"x": program.inputs["x"] + 1, "c": program.constants["c"] + 2}
    for _ in range(2):
        np.testing.assert_equal(dict(executable.call(program.inputs).inputs), after)


@pytest.mark.parametrize("size", [5, 3 << 20])
@pytest.mark.parametrize("name", TARGETS)
def test_an_unwritten_output_is_poison_in_every_call(runner, monkeypatch, name, size):
    suffix = f"_{name[0]}{size}"
    body = "y = torch.empty_like(x); skip(y); return [y]"
    text, head = SUM.format(size), UNWRITTEN.format(suffix)
    executable, program = compile_edited(runner, monkeypatch, name, text, body, head)
    for _ in range(3):
        (y,) = executable.call(program.inputs).outputs
        assert y.min() == y.max() == POISON_BYTE


@pytest.mark.parametrize("name", TARGETS)
def test_outputs_go_in_place_beside_views_of_what_they_overwrite(name):
    head = "inputs:\n  a: f32[3, 3]\n  b: f32[3, 3]\ngraph:\n"
    assert_passes(
        head + "  y: cos(a)\n  z: argmax(transpose(y))\noutputs: [y, z]\nin_place: {y: a}\n",
        head + "  y: transpose(b)\n  z: a[:, :]\noutputs: [y, z, a]\nin_place: {y: a, z: b}\n",
        target=name,
        jobs=1,
    )


def test_inductor_compiles_for_several_threads_even_with_one_job(monkeypatch):
    head = "threads = torch.compiler.assume_constant_result(lambda: torch.get_num_threads())\n"
    with Runner(Options(jobs=1)) as runner:
        executable, program = compile_edited(
            runner, monkeypatch, "inductor", RIGHT, "return [x * threads()]", head
        )
        (y,) = executable.call(program.inputs).outputs
    np.testing.assert_equal(y.view(np.int32).ravel(), 2 * program.inputs["x"].ravel())


def test_neither_mere_views_nor_many_models_in_one_worker_are_taken_for_eager():
    views = "sweep:\n  n: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]\ninputs:\n  x: f32[n, 2]\ngraph:\n"
    nothing = "inputs:\n  x: f32[2]\ngraph:\n  y: x\n"
    assert_passes(views + "  y: transpose(x)\n", nothing, target="inductor", jobs=1, data="given")


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("TORCHDYNAMO_DISABLE", "1"),
        ("TORCH_COMPILE_DISABLE", "1"),
        ("TORCH_BISECT_BACKEND", "eager"),
    ],
)
def test_a_switch_that_turns_inductor_off_fails_the_case(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    (outcome,) = outcomes_of(RIGHT, target="inductor", jobs=1).values()
    assert outcome.status == "compile_error"


@pytest.mark.parametrize(
    "head",
    [
        "torch.compiler.set_stance('force_eager')",
        "torch.compiler.set_stance(force_backend='aot_eager')",
        "torch.compiler.set_stance('eager_on_recompile')",
        "torch._dynamo.config.recompile_limit = 0",
        "torch._dynamo.config.suppress_errors = True\n"
        "import torch._inductor.compile_fx as fx; fx.compile_fx = None",
    ],
    ids=["stance", "another back end", "no recompiles", "limit", "suppressed error"],
)
def test_a_setting_that_turns_inductor_off_fails_the_case(monkeypatch, head):
    with Runner(Options()) as runner:
        body = "return [x + 1]"
        executable, program = compile_edited(
            runner, monkeypatch, "inductor", RIGHT, body, f"{head}\n"
        )
        with pytest.raises(Failure) as caught:
            executable.call(program.inputs)
    assert caught.value.status == "compile_error"


def test_autograd_runs_between_the_compiled_forward_and_the_compiled_update():
    script = backend.emit_script(program_of(TRAINING), for_compile=True).code
    forward, *methods = script.source.split("    def ")[2:]
    before, model, update = methods[:3]
    assert script.stages == ["stage1", "stage2", "stage3"]
    assert "tanh" in before and " @ " in model and "w.copy_(" in update
    assert forward.index("stage2") < forward.index("pull_back") < forward.index("stage3")
    assert "maybe_mark_dynamic" in forward and "unshare" in forward and "vjp" not in script.source
    assert script.source.count(" @ ") == 1  # so the outputs are the training forward's


def test_a_module_in_stages_gives_our_gradients(monkeypatch):
    """Run eagerly, which takes no compile."""
    emit = backend.emit_script
    monkeypatch.setattr(backend, "emit_script", lambda p, **_: emit(p, for_compile=True))
    head = "inputs:\n  x: f32[3]\n  dy: f32[3]\nconstants:\n  c: f32[3]\ngraph:\n"
    graphs = [
        "  y: grad(x, x, dy)\n",
        "  y: grad(convert(x > 0, f32) * c, x, dy)\n",
        "  a, b: grad(where(c > 0, x, 0), [x, c], dy)\noutputs: [a, b]\n",
        "  h: sin(x)\n  a, b: grad(h * c, [h, x], h)\noutputs: [h, a, b]\n",
        "  a: grad(x * x * c, x, dy)\n  b: grad(a * a, x, dy)\noutputs: [a, b]\n",
        "  z: x - grad(x * x * c, x, dy)\n  y: grad(sin(z), z, dy)\n",
    ]
    assert_passes(TRAINING, *(head + each for each in graphs), target="torch", jobs=1)


def test_a_compiled_backward_takes_a_constant_seed():
    text = "inputs:\n  x: f32[3]\ngraph:\n  y: grad(sin(x), x, uniform(f32[3]))\n"
    assert_passes(text, target="inductor", jobs=1, data="given")


def test_a_stage_that_is_not_compiled_fails_the_case(monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    (outcome,) = outcomes_of(TRAINING, target="inductor", jobs=1, data="given").values()
    assert outcome.status == "compile_error"


def test_a_mistyped_option_is_refused():
    with pytest.raises(OpspecError, match="max_autotun; did you mean 'max_autotune'"):
        target_named("inductor", ["max_autotun=true"])


def test_a_damaged_cache_is_not_the_compilers_fault_and_is_dropped(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    assert_passes(RIGHT, target="inductor", jobs=1)
    libraries = list(tmp_path.rglob("*main.so"))
    for library in libraries:
        os.truncate(library, 1000)
    assert_passes(RIGHT, target="inductor", jobs=1)
    assert libraries and not any(library.exists() for library in libraries)


@pytest.mark.skipif(not shutil.which("g++"), reason="no C++ compiler")
def test_its_cache_is_for_one_cpp_compiler_and_never_for_a_script(monkeypatch, tmp_path):
    usual, wrapper = inductor._identify_tools(), tmp_path / "c++"
    monkeypatch.setenv("CXX", str(wrapper))
    shutil.copy(shutil.which("true"), wrapper)
    assert usual and inductor._identify_tools() not in (usual, None)
    wrapper.write_text('#!/bin/sh\nexec g++ "$@"\n')
    assert inductor._identify_tools() is None


@pytest.mark.skipif(not shutil.which("g++"), reason="no C++ compiler")
def test_its_cache_is_for_one_width_of_vectors(monkeypatch):
    monkeypatch.delenv("ATEN_CPU_CAPABILITY", raising=False)
    usual = inductor._identify_tools()
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "avx2")
    narrowed = inductor._identify_tools()
    monkeypatch.setattr(inductor, "read_cpu_info", lambda field: "sse2")
    assert len({usual, narrowed, inductor._identify_tools()}) == 3
