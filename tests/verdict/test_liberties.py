"""A kernel that takes a liberty fails, is told which, and passes once it is allowed."""

import numpy as np
import pytest

import kernels
import opspec
from kernels import F32
from support import case_of, error_of


def by_fft(x, w):
    spectra = [np.fft.rfft2(each, x.shape[2:]) for each in (x, w)]
    product = np.einsum("nchw,kchw->nkhw", spectra[0], spectra[1].conj())
    return np.fft.irfft2(product)[:, :, :-2, :-2]


def flushed(x):
    return np.where(np.abs(x) < np.finfo(x.dtype).smallest_normal, 0, x)


def quick_tanh(x):
    return 1 - 2 / (np.exp(2 * x) + 1)


# The liberty, inputs, the output, and a kernel that takes it.
TAKERS = [
    (
        "tf32",
        "a: f32[16, 256]; b: f32[256, 16]",
        "a @ b",
        lambda a, b: kernels.tf32(a) @ kernels.tf32(b),
    ),
    (
        "narrow",
        "a: f16[32, 64]; b: f16[64, 32]; c: f16[32]",
        "gemm(a, b, c)",
        lambda a, b, c: np.float16(F32(a) @ F32(b)) + c,
    ),
    ("narrow", "x: f16[8, 200]", "cumsum(x, 1)", lambda x: np.cumsum(x, 1, np.float16)),
    (
        "flush",
        "a: uniform(f16[16, 8], -1e-4, 1e-4); b: uniform(f16[8, 16], 50, 100)",
        "a @ b",
        lambda a, b: np.float16(F32(flushed(a)) @ F32(b)),
    ),
    ("fast_math", "x: uniform(f32[500], -0.01, 0.01)", "tanh(x)", quick_tanh),
    (
        "winograd",
        "x: normal(f32[1, 2, 32, 32], 0, 1); w: f32[4, 2, 3, 3]",
        "conv(x * x * x * x * x, w)",
        lambda x, w: by_fft(x * x * x * x * x, w),
    ),
]


def spec_text(inputs, y, more=""):
    return f"{more}\ninputs:\n  {inputs.replace('; ', chr(10) + '  ')}\ngraph:\n  y: {y}"


@pytest.mark.parametrize(("liberty", "inputs", "y", "kernel"), TAKERS, ids=[t[0] for t in TAKERS])
def test_a_failure_names_the_liberty_that_would_excuse_it(liberty, inputs, y, kernel):
    case = case_of(spec_text(inputs, y))
    got = kernel(**case.inputs)
    strict = case.check({"y": got})
    assert not strict.ok
    assert f"note: it would pass with --allow {liberty}:" in str(strict)
    for each in case.datasets():
        assert each.check({"y": kernel(**each.inputs)}, allow=[liberty]).ok, each
    assert case_of(spec_text(inputs, y, f"allow: [{liberty}]")).check({"y": got}).ok
    wrong = case.check({"y": np.roll(got, 1)}, allow=liberty)
    assert not wrong.ok
    assert "would pass" not in str(wrong)


def test_a_liberty_leaves_other_ops_as_strict_as_they_were():
    case = case_of(spec_text("a: f32[64]; b: f32[64]", "a * b"))
    a, b = case.inputs.values()
    assert not case.check({"y": kernels.tf32(a) * b}, allow="tf32,narrow,winograd").ok


def test_a_mistyped_liberty_is_an_error():
    assert "spec.yaml:1:" in error_of(spec_text("x: f32[2]", "x + x", "allow: [tf23]"))
    with pytest.raises(opspec.OpspecError, match=r"unknown liberty 'narow'.*'narrow'"):
        case_of(spec_text("x: f32[2]", "x + x")).check({}, allow=["narow"])


def test_rms_norm_may_round_before_its_weight_as_llama_does():
    case = case_of(spec_text("x: bf16[16, 512]; w: bf16[512]", "rms_norm(x, w)"))
    for each in case.datasets():
        x, w = each.inputs.values()
        normal = F32(x) / np.sqrt(np.mean(F32(x) ** 2, -1, keepdims=True) + F32(1e-5))
        assert each.check({"y": w * normal.astype(x.dtype)}).ok, each


def test_a_liberty_that_leaves_nothing_to_judge_does_not_fail_a_kernel_that_needs_none():
    case = case_of("inputs: {a: 'f8e5m2[8, 256]', b: 'f8e5m2[256, 8]'}\ngraph: {y: a @ b}")
    assert case.check(case.expected, allow=["narrow"]).ok
    wrong = case.check({"y": -case.expected["y"]}, allow=["narrow"])
    assert not wrong.ok and str(wrong).startswith("inconclusive")
