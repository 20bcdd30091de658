"""`define_compiler`: anything that takes an ONNX model, as a target."""

import json
import re

import pytest

import opspec
from opspec.backends import registry
from opspec.extension.kernels.registry import KERNELS
from opspec.run.user_code.definitions import DEFINITIONS
from support import code_blocks, needs_extra

pytestmark = needs_extra("onnx")

SPEC = """
inputs:
  x: f32[5, 9]
constants:
  w: f32[9]
graph:
  y: tanh(x * w) + x
"""
COMPILER = """
import os, time
import numpy as np
import opspec
from onnx.reference import ReferenceEvaluator

def compiler(model, fault="none"):
    evaluator, calls = ReferenceEvaluator(model), []
    ops = [node.op_type for node in model.graph.node]
    if fault == "refuses":
        raise opspec.Unsupported("no Tanh here")
    if fault == "slips":
        raise NotImplementedError("in pass 3\\nof 7\\nno such tile")
    if fault == "aborts":
        print("last words")
        os.abort()
    if fault == "hangs":
        time.sleep(600)

    def run(inputs):
        calls.append(None)
        outputs = evaluator.run(None, inputs)
        if fault == "tanh" and "Tanh" in ops:
            return [y * np.float32(1.01) for y in outputs]
        if fault == "stale" and len(calls) > 1:
            return [np.zeros_like(y) for y in outputs]
        if fault == "tires" and len(calls) > 1:
            raise opspec.Unsupported("not this data")
        if fault == "writes":
            inputs["x"][0] = 0
        return outputs

    return run
"""
CONFTEST = f'{COMPILER}\nopspec.define_compiler("mine", compiler, version="2.15.0-dev+g1a2")\n'
RECORDING = """
def record(model):
    open("got.onnx", "wb").write(model.SerializeToString())
    return compiler(model)

opspec.define_compiler("recording", record)
"""
SAVING_TWICE = """
import pathlib, numpy as np, onnx, onnx.parser, opspec

for gain in (1, 2):
    model = onnx.parser.parse_model(
        '<ir_version: 7, opset_import: ["": 13]> g (float[3, 64] x) => (float[3, 64] y)'
        "{ y = MatMul(x, w) }"
    )
    weights = np.random.default_rng(0).random((64, 64), np.float32) * gain
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    whole = model.SerializeToString()
    pathlib.Path("w.bin").unlink(missing_ok=True)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.bin")
    print(opspec.load("m.onnx").cases()[0].run("recording").status)
    assert pathlib.Path("got.onnx").read_bytes() == whole
"""


@pytest.fixture
def own(quick):
    quick.write("conftest.py", CONFTEST)
    quick.write("a.yaml", SPEC)
    return quick


@pytest.fixture
def define(monkeypatch, tmp_path):
    """For compilers that run in this process."""
    monkeypatch.setattr(registry, "_registered", {})
    before = set(DEFINITIONS)

    def outcome(function, spec=SPEC, flags=(), **options):
        (tmp_path / "a.yaml").write_text(spec)
        (case,) = opspec.load(tmp_path / "a.yaml").cases()
        opspec.define_compiler("own", function, **options)
        return case.run("own", flags=flags)

    yield outcome
    for key in set(DEFINITIONS) - before:
        del DEFINITIONS[key]


def then(change):
    """A right compiler, whose outputs are then changed."""
    from onnx.reference import ReferenceEvaluator

    return lambda model: lambda inputs: change(*ReferenceEvaluator(model).run(None, inputs))


def test_each_fault_costs_one_case_of_a_sweep_of_flags(own):
    faults = ["none", "refuses", "slips", "aborts", "tanh", "stale", "tires", "writes"]
    own.write("pyproject.toml", f"[tool.opspec.targets.mine]\nsweep = {{ fault = {faults} }}\n")
    output = own.opspec("run", "a.yaml", "--target=mine", "--jobs=1", "--json=r.json").output
    results = json.loads((own.path / "r.json").read_text())["results"]
    ended = {x["target"][5:]: (x["status"], x.get("stage")) for x in results}
    assert (ended.pop("none")[0], ended.pop("refuses")[0]) == ("passed", "unsupported")
    assert ended == {
        "slips": ("compile_error", "compile"),
        "aborts": ("crash", "compile"),
        "tires": ("crash", "run"),
        **dict.fromkeys(["tanh", "stale", "writes"], ("wrong_result", "compare")),
    }
    assert re.search(
        r"conftest.py:12:1: the compiler raised NotImplementedError.*such tile", output
    )
    for words in ("mine 2.15.0", "last words", "wrote to its input x", "that it had run before"):
        assert words in output


@pytest.mark.slow
def test_a_compiler_that_hangs_times_out(own):
    ended = own.opspec("run", "a.yaml", "--target=mine", "--flag=fault=hangs", "--timeout=2")
    assert ended.status == 1 and "the compiler did not finish" in ended.output


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["--target=minee"], "did you mean 'mine'"),
        (["--target=mine:gpu"], "takes nothing after a colon"),
        (["--target=mine@2"], "has no other releases"),
        (["--target=mine", "--flag=falt=1"], "did you mean 'fault'"),
    ],
)
def test_a_slip_in_the_target_is_refused(own, arguments, error):
    ended = own.opspec("run", "a.yaml", *arguments)
    assert ended.status > 1 and error in ended.output


def test_a_reduced_failure_has_a_script_that_shows_it(own):
    ended = own.opspec("reduce", "a.yaml", "--target=mine", "--flag=fault=tanh", "--jobs=1")
    assert ended.status == 0, ended.output
    assert "*" not in (own.path / "a.reduced.yaml").read_text().partition("graph:")[2]
    (script,) = code_blocks((own.path / "a.reduced.md").read_text(), "python")
    shown = own.python(COMPILER + script).output
    assert float(re.search(r"is off by up to (\S+)", shown)[1]) > 1e-4


@pytest.mark.slow
def test_known_failures_go_by_its_release(own):
    run = ("run", "a.yaml", "--target=mine", "--flag=fault=tanh", "--jobs=1")
    assert own.opspec(*run).status == 1
    assert own.opspec("known-failures", "update", "--reason=Its tanh").status == 0
    assert "2.15" in (own.path / "known-failures.yaml").read_text()
    assert own.opspec(*run).status == 0
    own.write("conftest.py", CONFTEST.replace("2.15.0-dev", "2.16"))
    assert own.opspec(*run).status == 1


def test_explain_knows_it_and_points_to_reduce(own):
    ended = own.opspec("explain", "a.yaml", "--target=mine")
    assert ended.status == 1 and "mine is none of them" in ended.output


def test_two_files_cannot_both_define_a_name(own):
    own.write("inner/conftest.py", CONFTEST)
    own.write("inner/b.yaml", SPEC)
    ended = own.opspec("lower", "inner/b.yaml", "--target=mine")
    assert ended.status and "has defined the compiler 'mine' already" in ended.output


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda y: [y[0]], "y should be f32[5, 9], and is f32[9]"),
        (lambda y: [y.astype(float)], "y should be f32[5, 9], and is f64[5, 9]"),
        (lambda y: [y, y], "the outputs are y, and it gave 2"),
        (lambda y: None, "returned None in place of an array"),
        (lambda y: {"z": y}, "returned ['z'], and the outputs are ['y']"),
        (lambda y: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_wrong_return_fails(define, change, cause):
    outcome = define(then(change))
    assert outcome.failed and cause in str(outcome)


def test_a_compiler_must_return_a_function(define):
    assert define(lambda model: None).status == "compile_error"


def test_it_compiles_once_for_all_data_sets(define):
    models = []
    outcome = define(lambda model: models.append(model) or then(lambda y: {"y": y})(model))
    assert outcome and len(outcome.parts) > 1 and len(models) == 1


def test_a_compiler_that_waits_for_its_first_inputs_may_refuse_then(define):
    def run(inputs):
        raise opspec.Unsupported("no such shape")

    assert define(lambda model: run).status == "unsupported"


def test_its_liberties_hold_only_in_the_ops_that_it_names(define):
    spec = "inputs:\n  x: normal(f32[64])\ngraph:\n  y: tanh(x)\n"
    rough = then(lambda y: [y * y.dtype.type(1 + 3e-6)])
    assert not define(rough, spec)
    assert not define(rough, spec, allow={"fast_math": ["exp", "sig*"]})
    assert define(rough, spec, allow={"fast_math": ["tanh"]})
    assert define(rough, spec, allow="fast_math")


def test_it_gets_no_opset_that_it_does_not_read(define):
    seen = []

    def compiler(model):
        seen.append((model.opset_import[0].version, model.graph.node[-1].op_type == "Gelu"))
        raise opspec.Unsupported("only looking")

    for opset in (None, 19):
        define(compiler, "inputs:\n  x: f32[4]\ngraph:\n  y: gelu(x)\n", opset=opset)
    assert seen == [(20, True), (19, False)]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"version": 2.10}, "version must be a text"),
        ({"opset": 17}, "from 19 on"),
        ({"allow": "fastmath"}, "did you mean 'fast_math'"),
        ({"allow": {"fast_math": "tanhh"}}, "did you mean 'tanh'"),
    ],
)
def test_bad_arguments_are_refused(define, options, error):
    with pytest.raises(opspec.OpspecError, match=error):
        define(print, **options)


def test_a_name_is_for_one_kind_of_target(define):
    with pytest.raises(opspec.OpspecError, match="is a compiler's target"):
        opspec.define_compiler("CPU", print)
    opspec.define_compiler("own", print)
    with pytest.raises(opspec.OpspecError, match="taken by the compiler own"):
        opspec.define_kernel("own", "a", print)
    assert not any(each.target == "own" for each in KERNELS)


def test_a_model_arrives_as_it_stands_each_time_that_its_weights_change(quick):
    quick.write("conftest.py", CONFTEST + RECORDING)
    ended = quick.python(SAVING_TWICE)
    assert ended.output.split()[-2:] == ["passed", "passed"], ended.output
