"""Models as exporters write them, and the dumps that are cut from them."""

import queue
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from iree.runtime import ParameterIndex
from safetensors.numpy import save_file

import opspec
from faulty import toolchain
from opspec.backends.iree.toolchain import find_toolchain
from opspec.base import notices
from opspec.run.options import make_options

T = "tensor<4xf32>"
PARAMETER = f"""\
util.global private @w = #flow.parameter.named<"model"::"w"> : {T}
func.func @main(%x: {T}) -> {T} {{
  %w = util.global.load @w : {T}
  %y = arith.mulf %w, %x : {T}
  return %y : {T}
}}
"""
STATE = f"""\
util.global private mutable @total = dense<1.0> : {T}
func.func @main(%x: {T}) -> {T} {{
  %old = util.global.load @total : {T}
  %new = stablehlo.add %old, %x : {T}
  util.global.store %new, @total : {T}
  return %old : {T}
}}
"""
MUTABLE = """\
func.func @store(%into: !torch.tensor<[4],f32>, %x: !torch.vtensor<[4],f32>) {
  %y = torch.aten.neg %x : !torch.vtensor<[4],f32> -> !torch.vtensor<[4],f32>
  torch.overwrite.tensor.contents %y overwrites %into
    : !torch.vtensor<[4],f32>, !torch.tensor<[4],f32>
  return
}
"""
OUTPUT_ARGUMENTS = f"""\
// iree-run-module --input=&4xf32 --input=4xf32=2 --input=4xf32=3
func.func @main(%out: !hal.buffer {{iree.abi.output = 1 : index}}, %x: {T},
    %sum: {T} {{iree.abi.output = 2 : index}}) -> ({T}, {T}, {T}) {{
  %a = arith.negf %x : {T}
  %b = arith.mulf %x, %x : {T}
  %c = arith.addf %sum, %x : {T}
  return %a, %b, %c : {T}, {T}, {T}
}}
"""
ASYNC = f"""\
util.func public @f(%view: !hal.buffer_view, %ready: !hal.fence, %done: !hal.fence)
    -> !hal.buffer_view attributes {{iree.abi.model = "coarse-fences", iree.abi.stub}} {{
  %x = hal.tensor.import wait(%ready) => %view : !hal.buffer_view -> {T}
  %y = arith.mulf %x, %x : {T}
  %z = hal.tensor.barrier join(%y : {T}) => %done : !hal.fence
  %out = hal.tensor.export %z : {T} -> !hal.buffer_view
  util.return %out : !hal.buffer_view
}}
"""
VHLO = """\
vhlo.func_v1 @main(%x: !vhlo.tensor_v1<4x!vhlo.f32_v1>) -> (!vhlo.tensor_v1<4x!vhlo.f32_v1>) {
  %y = "vhlo.negate_v1"(%x) : (!vhlo.tensor_v1<4x!vhlo.f32_v1>) -> !vhlo.tensor_v1<4x!vhlo.f32_v1>
  "vhlo.return_v1"(%y) : (!vhlo.tensor_v1<4x!vhlo.f32_v1>) -> ()
} {arg_attrs = #vhlo.array_v1<[]>, res_attrs = #vhlo.array_v1<[]>,
   sym_visibility = #vhlo.string_v1<"public">}
"""
NEGATE = """\
func.func @main(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %y = arith.negf %x : tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}
"""
KERNEL = """\
#layout = #hal.pipeline.layout<constants = 1, bindings = [#hal.pipeline.binding<storage_buffer>]>
!part = memref<2xf32, strided<[1], offset: 1>>
func.func @fill() {
  %bits = hal.interface.constant.load layout(#layout) ordinal(0) : i32
  %x = arith.bitcast %bits : i32 to f32
  %whole = hal.interface.binding.subspan layout(#layout) binding(0) : memref<4xf32>
  %part = memref.subview %whole[1] [2] [1] : memref<4xf32> to !part
  %empty = tensor.empty() : tensor<2xf32>
  %y = linalg.fill ins(%x : f32) outs(%empty : tensor<2xf32>) -> tensor<2xf32>
  iree_codegen.store_to_buffer %y, %part : tensor<2xf32> into !part
  return
}
"""
WEIGHTS = np.float32([1, 2, 3, 4])


def compile_for(backend, text, *flags):
    command = [find_toolchain().compiler, "-", f"--iree-hal-target-backends={backend}", *flags]
    return subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout


def require_pass(case, **options):
    outcome = case.run(**options)
    assert outcome.status == "passed", outcome


@pytest.fixture
def weights(tmp_path):
    save_file({"w": WEIGHTS}, tmp_path / "w.safetensors")
    save_file({"v": WEIGHTS}, tmp_path / "other.safetensors")
    save_file({"w": WEIGHTS[:3]}, tmp_path / "short.safetensors")
    (tmp_path / "cut.gguf").write_bytes(b"GGUF\3")
    index = ParameterIndex()
    index.add_buffer("w", WEIGHTS)
    index.create_archive_file(str(tmp_path / "w.irpa"))


def test_parameters_come_from_the_run_the_spec_or_the_comment(cases, weights):
    quoted = "// iree-run-module --parameters=model=w.irpa\n"
    for (case,) in (
        cases(PARAMETER, parameters="model=w.safetensors"),
        cases(PARAMETER, "parameters: {model: w.irpa}"),
        cases(PARAMETER.replace('"model"::', ""), "parameters: w.irpa"),
        cases(quoted + PARAMETER),
    ):
        assert case.expected["result0"] == pytest.approx(WEIGHTS * case.inputs["arg0"])
    require_pass(case)
    require_pass(cases(PARAMETER)[0])  # the same module, with generated weights


def test_parameters_are_loaded_by_a_run_and_are_constants_in_an_export(quick, weights):
    quick.write("f.mlir", PARAMETER)
    assert "parameter.named" in quick.opspec("lower", "f.mlir", "--output-arguments").output
    assert quick.opspec("export", "f.mlir", "--parameters=model=w.irpa", "-o", "out").status == 0
    (case,) = opspec.load(quick.path / "out/f-main/spec.yaml").cases()
    assert case.expected["result0"] == pytest.approx(WEIGHTS * case.inputs["arg0"])
    tools = f"--iree={Path(sys.executable).parent}"
    ran = quick.opspec("run", "f.mlir", "--parameters", "model=w.irpa", "--data=given", tools)
    assert (ran.status, "generated" in ran.output) == (0, False), ran.output


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("w.irpa", "no file is given for the scope 'model', only for ''; write model=FILE"),
        ("model=other.safetensors", "no file has it"),
        ("model=short.safetensors", "has 16 bytes, and its file has 12"),
        ("model=cut.gguf", "is not a whole .gguf file"),
        ("model=gone.irpa", "there is no file gone.irpa"),
    ],
)
def test_a_parameter_that_the_files_lack_is_not_generated(cases, weights, given, message):
    with pytest.raises(opspec.SpecError, match=f"f.mlir:1:1: the parameter model::w: .*{message}"):
        cases(PARAMETER, parameters=given)[0].mlir()


@pytest.mark.parametrize("stage", [None, "flow"])
def test_state_is_judged_and_each_call_starts_from_its_first_value(cases, stage):
    case, opened = cases(compile_for("vmvx", STATE, f"--compile-to={stage}") if stage else STATE)
    assert case.expected["result0"].tolist() == [1] * 4
    assert case.expected["total_stored"] == pytest.approx(1 + case.inputs["arg0"])
    require_pass(case)
    x, total = opened.inputs.values()
    assert opened.id == "f[main_with_state]"
    assert opened.expected["total_stored"] == pytest.approx(total + x)
    require_pass(opened)


def test_a_compiler_that_loses_state_fails_though_that_starts_as_zeros(cases, tmp_path):
    forgets = toolchain(
        tmp_path / "iree", r"s/stablehlo.add [^,]*,\([^:]*\):/stablehlo.convert\1:/"
    )
    found = cases(STATE.replace("1.0", "0.0"))
    statuses = [case.run(iree=str(forgets)).status for case in found]
    assert statuses == ["passed", "wrong_result"]


@pytest.mark.parametrize("stage", [None, "flow"])
def test_an_argument_that_is_overwritten_is_an_output(cases, stage):
    (case,) = cases(compile_for("vmvx", MUTABLE, f"--compile-to={stage}") if stage else MUTABLE)
    assert case.id == "f[store]"
    assert case.expected["arg0_after"].tolist() == (-case.inputs["arg1"]).tolist()
    assert "vmvx" not in case.mlir()
    require_pass(case)
    case.save("saved.yaml")
    assert list(opspec.load("saved.yaml").cases()[0].expected) == ["arg0_after"]


def test_an_output_argument_is_an_input_only_if_it_is_read(cases):
    (case,) = cases(OUTPUT_ARGUMENTS)
    assert [y[0] for y in case.expected.values()] == [-2, 4, 5]
    require_pass(case)


def test_an_argument_that_jax_donates_may_hold_its_result(cases):
    (case,) = cases(
        f"func.func @main(%x: {T} {{tf.aliasing_output = 0 : i32}}) -> {T} {{\n"
        f"  %y = stablehlo.negate %x : {T}\n  return %y : {T}\n}}"
    )
    require_pass(case)


def test_the_functions_of_inner_modules_are_cases_too(cases):
    found = cases(f"{NEGATE}module @a {{\n{PARAMETER}}}\nmodule {{\n{NEGATE}}}\n")
    assert [case.id for case in found] == ["f[main]", "f[main_2]", "f[main_3]"]
    assert ["mulf" in case.mlir() for case in found] == [False, True, False]
    assert found[0].mlir().count("func.func") == 1


def test_an_asynchronous_function_gets_its_fences(cases):
    (case,) = cases(ASYNC)
    assert list(case.inputs) == ["arg0"]
    require_pass(case)


def test_vhlo_is_read_as_stablehlo(cases):
    (case,) = cases(VHLO)
    assert "stablehlo.negate" in case.mlir()


@pytest.mark.parametrize(("rows", "count"), [("?", 2), ("3", 3)])
def test_each_dump_of_a_dispatch_is_a_case(tmp_path, rows, count):
    flag = f"--iree-hal-dump-executable-files-to={tmp_path}"
    compile_for("llvm-cpu", NEGATE.replace("?", rows), flag)
    dumps = sorted(tmp_path.glob("*.mlir"))
    assert len(dumps) == count  # its source, the configured one, and a benchmark if it is static
    for path in dumps:
        (case,) = opspec.load(path).cases()
        assert case.expected["result0"].tolist() == (-case.inputs["arg0"]).tolist()
        assert ("lowering_config" in case.mlir()) == ("lowering_config" in path.read_text())
    require_pass(case)


def test_a_kernel_gets_its_push_constants_and_keeps_what_it_does_not_write(cases):
    (case,) = cases(KERNEL)
    old, scale = case.inputs.values()
    assert case.expected["result0"].tolist() == [old[0], scale, scale, old[3]]
    require_pass(case)


def test_a_case_that_is_too_large_is_not_tried_out_first(cases, monkeypatch):
    monkeypatch.setattr("opspec.mlir.inputs.choose_extents", None)
    monkeypatch.setattr("opspec.api.make_options", partial(make_options, max_memory="100M"))
    (case,) = cases(NEGATE.replace("?", "999999").replace("f32", "i32").replace("negf", "addi %x,"))
    assert case.run().status == "too_large"


def test_a_long_step_is_shown_while_it_lasts(monkeypatch):
    monkeypatch.setattr(notices, "_FIRST_SECONDS", 0.01)
    monkeypatch.setattr(notices, "_NEXT_SECONDS", 0.01)
    monkeypatch.setattr(notices, "print_notice", (lines := queue.Queue()).put)
    with notices.show_progress("f.mlir", "reading"):
        assert lines.get(timeout=30).startswith("f.mlir: reading, after ")
        notices.report_step("compiling")
        assert any("f.mlir: compiling" in lines.get(timeout=30) for _ in range(1000))
        for _ in notices.count_progress("layer", "a"):
            with notices.show_progress("inner", "judging"):
                for node in notices.count_progress("node", (1, 2)):
                    wanted = f"f.mlir: judging, layer 1 of 1, node {node} of 2, after"
                    assert any(wanted in lines.get(timeout=30) for _ in range(1000))
        assert any("f.mlir: judging, after" in lines.get(timeout=30) for _ in range(1000))
