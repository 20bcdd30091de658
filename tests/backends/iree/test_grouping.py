import subprocess
import sys

from opspec.backends.iree.grouping import may_share_functions
from support import ROOT, target_named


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
