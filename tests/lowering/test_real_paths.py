"""The shipped specs reach the kernels that real models do."""

import re
import subprocess

import opspec
from opspec.backends.iree.toolchain import find_toolchain
from support import ROOT, target_named


def compiled_to(phase, spec, target, **variables):
    cases = opspec.load(ROOT / "specs/llm" / spec).cases()
    case = next(each for each in cases if variables.items() <= each.variables.items())
    command = [find_toolchain().compiler, "-", f"--compile-to={phase}", *target_named(target).flags]
    return subprocess.run(
        command, input=case.mlir(), text=True, capture_output=True, check=True
    ).stdout


def test_native_attention_is_one_online_attention_dispatch():
    text = compiled_to(
        "executable-configurations", "prefill.yaml", "rocm:gfx950", lowering="native", kind="causal"
    )
    assert len(re.findall(r"= iree_linalg_ext\.online_attention", text)) == 1
    assert not re.search(r"export public @\w*(matmul|softmax|reduction)", text)
    assert "MFMA" in re.search(r"online_attention.*", text)[0]


def test_mxfp4_uses_the_scaled_matrix_instruction():
    text = compiled_to("executable-configurations", "mx_matmul.yaml", "rocm:gfx950", format="mxfp4")
    assert "MFMA_SCALE" in text


def test_4_bit_weights_are_widened_inside_the_matmul():
    text = compiled_to("flow", "int4_matmul.yaml", "rocm:gfx942", Q="u4", grouped=True)
    assert text.count("flow.dispatch @") == 1
    assert "i4 to i32" in text


def test_a_cache_is_updated_with_no_copy():
    text = compiled_to("stream", "paged_decode.yaml", "cpu", lowering="native")
    cache_bytes = 8 * 8 * 2 * 16 * 2
    assert "scatter_8x8x2x16" in text
    assert "stream.cmd.copy" not in text
    allocated = re.findall(r"stream\.resource\.alloca .*?\{%c(\d+)", text)
    assert allocated
    assert max(map(int, allocated)) < cache_bytes
