import subprocess
import sys

import pytest

from opspec.backends.iree.grouping import build_batch, list_lean_flags, may_share_functions
from opspec.base.cache import digest_bytes
from opspec_lowering.emit.linalg.style import Style
from support import ROOT, spec_of, target_named


def test_a_grouped_case_gets_the_dispatches_that_it_gets_alone():
    """`benchmarks/sameness.py dispatches` with no paths does this for every shipped case."""
    specs = ["specs/first/conv_bn.yaml", "specs/language/dynamic.yaml"]
    command = [sys.executable, "benchmarks/sameness.py", "dispatches", *specs, "--every=9999"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.endswith(" kernels: 0 differ\n") and " 0 kernels" not in done.stdout, done


def test_a_flag_that_could_rewrite_a_signature_keeps_each_case_in_its_own_function():
    for name in ("cpu", "vmvx", "vulkan", "cuda", "rocm"):
        assert may_share_functions(target_named(name).flags), name
    assert may_share_functions(["--iree-opt-level=O3"])
    for flag in (
        "input-demote-f64-to-f32=true",
        "preprocessing-pass-pipeline=x",
        "hal-memoization",
    ):
        assert not may_share_functions([f"--iree-{flag}"])


@pytest.mark.parametrize("name", ["cpu", "vmvx", "vulkan", "cuda", "rocm"])
def test_leaving_out_unused_dialects_changes_no_byte_of_a_batch(name):
    spec = "sweep: {f: [tanh, softmax]}\ninputs: {x: 'f32[8, 8]'}\ngraph: {y: f(x @ x)}"
    cases = spec_of(spec).cases()
    texts = [case.program().mlir(Style(locations=False, output_buffers=True)) for case in cases]
    target = target_named(name)
    keyed = {digest_bytes(text.encode()): text for text in texts}
    batch = build_batch(keyed, target.flags, share_functions=True)

    def module(flags):
        command = [target.backend.toolchain.compiler, "-", *target.flags, *flags]
        text = "".join(batch.pieces).encode()
        return subprocess.run(command, input=text, capture_output=True, check=True).stdout

    lean = list_lean_flags(target.flags)
    assert set(lean) <= set(batch.flags)
    assert module(batch.flags) == module([flag for flag in batch.flags if flag not in lean])
