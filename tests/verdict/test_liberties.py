"""A kernel that takes a liberty fails, is told which, and passes once it is allowed."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import kernels
import opspec
from kernels import F32
from opspec.backends.protocol import CallResult, Executable
from opspec.frontends.yaml import writing
from opspec.program.liberties import STRICT
from opspec.result.findings import WouldPass
from opspec.run.options import Options
from opspec.run.prepared import make_check
from opspec.run.target_run import TargetRun
from support import case_of, error_of, target_named


def by_fft(x, w):
    spectra = [np.fft.rfft2(each, x.shape[2:]) for each in (x, w)]
    product = np.einsum("nchw,kchw->nkhw", spectra[0], spectra[1].conj())
    return np.fft.irfft2(product)[:, :, :-2, :-2]


def flushed(x):
    return np.where(np.abs(x) < np.finfo(x.dtype).smallest_normal, 0, x)


def quick_tanh(x):
    return 1 - 2 / (np.exp(2 * x) + 1)


def in_chunks(a, b, size):
    total = np.zeros((len(a), b.shape[1]), a.dtype)
    for k in range(0, len(b), size):
        total = (F32(total) + F32(a[:, k : k + size]) @ F32(b[k : k + size])).astype(a.dtype)
    return total


def hopper(a, b):
    """Each block of 32 products and the running sum are cut 13 bits below the largest."""

    def cut(values, largest):
        grid = np.ldexp(1.0, np.frexp(largest)[1] - 14)
        return np.trunc(values / grid) * grid

    a, b, total = np.float64(a), np.float64(b), np.zeros((len(a), 1, b.shape[1]))
    for k in range(0, len(b), 32):
        terms = np.concatenate([a[:, k : k + 32, None] * b[k : k + 32], total], 1)
        total = cut(terms, np.abs(terms).max(1, keepdims=True)).sum(1, keepdims=True)
        total = cut(total, total)
    return F32(total[:, 0])


def toward_zero(x):
    y = np.float16(x)
    return np.where(np.abs(y) > np.abs(x), np.nextafter(y, np.float16(0)), y)


def vulkans_worst_exp(x):
    y = np.exp(np.float64(x))
    return toward_zero(y + (1 + 2 * np.abs(x)) * np.spacing(np.float16(y)))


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
    (
        "narrow",
        "a: bf16[8, 24]; b: bf16[24, 12]; c: bf16[12, 8]",
        "einsum([a, b, c], 'ij,jk,kl->il')",
        lambda a, b, c: (F32((F32(a) @ F32(b)).astype(a.dtype)) @ F32(c)).astype(a.dtype),
    ),
    ("narrow_sums", "x: f16[8, 200]", "cumsum(x, 1)", lambda x: np.cumsum(x, 1, np.float16)),
    ("narrow_sums", "a: bf16[24, 256]; b: bf16[256, 24]", "a @ b", partial(in_chunks, size=1)),
    ("narrow_sums", "a: f16[24, 512]; b: f16[512, 24]", "a @ b", partial(in_chunks, size=128)),
    ("fp8_sums", "a: f8e4m3fn[8, 4096]; b: f8e4m3fn[4096, 8]", "matmul(a, b, out=f32)", hopper),
    (
        "excess_precision",
        "x: f32[16, 64]; w: bf16[64]",
        "convert(x * 3, bf16) * w",
        lambda x, w: (x * 3 * F32(w)).astype(w.dtype),
    ),
    ("fast_math", "x: f32[500]", "convert(x, f16)", toward_zero),
    ("fast_math", "x: uniform(f16[500], -9, 9)", "exp(x)", vulkans_worst_exp),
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
    case = case_of(spec_text("a: bf16[8, 16384]; b: bf16[16384, 8]", "a @ b"))
    assert case.check(case.expected, allow=["narrow_sums"]).ok
    y = case.expected["y"]
    assert case.check({"y": -y}, allow=["narrow_sums"]).status == "wrong_result"
    wrong = case.check({"y": (F32(y) * 1.25).astype(y.dtype)}, allow=["narrow_sums"])
    assert not wrong.ok and str(wrong).startswith("inconclusive")


def test_a_sum_that_is_too_long_for_narrow_sums_passes_if_it_only_rounds_between_chunks():
    case = case_of(spec_text("x: uniform(bf16[2, 20000], 0, 1)", "cumsum(x, 1)"))
    x, parts = case.inputs["x"], []
    for chunk in np.array_split(F32(x), 40, 1):
        carry = F32(parts[-1][:, -1:]) if parts else 0
        parts.append((carry + chunk.cumsum(1)).astype(x.dtype))
    y = np.concatenate(parts, 1)
    assert "--allow narrow_sums:" in str(case.check({"y": y}))
    assert case.check({"y": y}, "narrow_sums").ok
    assert not case.check({"y": y + y}, "narrow_sums").ok


def test_a_convolution_that_rounds_after_each_tap_is_not_taken_for_winograds():
    case = case_of(spec_text("x: f16[1, 16, 40]; w: f16[16, 16, 9]", "conv(x, w)"))
    (x,), w = map(F32, case.inputs.values())
    y = sum(np.float16(w[..., tap] @ x[:, tap : tap + 32]) for tap in range(9))
    assert "--allow narrow_sums:" in str(case.check({"y": y[None]}))


def too_large(case, factor):
    return {name: (np.float64(y) * factor).astype(y.dtype) for name, y in case.expected.items()}


@pytest.mark.parametrize(
    ("liberty", "inputs", "y", "factor"),
    [
        ("narrow", "a: bf16[16, 2048]; b: bf16[2048, 16]", "a @ b", 1.01),
        ("narrow", "a: f8e4m3fn[16, 256]; b: f8e4m3fn[256, 16]", "matmul(a, b, out=bf16)", 1.01),
        (
            "narrow",
            "x: bf16[1, 64, 6, 6]; w: normal(bf16[64, 64, 3, 3], 0, 0.06)",
            "conv(relu(conv(relu(conv(x, w, padding=1)), w, padding=1)), w, padding=1)",
            1.03,
        ),
        ("narrow_sums", "a: bf16[64, 256]; b: bf16[256, 64]", "a @ b", 1.05),
        ("fp8_sums", "a: f8e4m3fn[32, 4096]; b: f8e4m3fn[4096, 32]", "matmul(a, b, out=f32)", 1.02),
    ],
)
def test_a_small_gain_fails_under_a_liberty(liberty, inputs, y, factor):
    case = case_of(spec_text(inputs, y))
    assert case.check(case.expected, liberty).ok
    assert case.check(too_large(case, factor), liberty).status == "wrong_result"


def test_a_gain_that_no_one_element_shows_is_reported_as_one():
    case = case_of(spec_text("a: bf16[64, 256]; b: bf16[256, 64]", "a @ b"))
    report = str(case.check(too_large(case, 0.95), "narrow_sums"))
    assert re.search(r"together they are (4\.9|5\.0)\d% too small, and roundings explain", report)


@pytest.mark.parametrize(
    ("y", "unrounded"),
    [
        ("convert(x, f16)", lambda x: x),
        ("transpose(convert(convert(x, bf16), f32))", lambda x: x),
        ("convert(convert(x, f8e4m3fn), f32) * 3", lambda x: x * 3),
        ("convert(convert(x * 9, i8), f32) * 3", lambda x: x * 27),
        ("convert(convert(x * 2000, bf16), i32)", lambda x: np.int32(x * 2000)),
    ],
)
def test_excess_precision_skips_no_convert_that_is_the_point(y, unrounded):
    case = case_of(spec_text("x: f32[256]", y))
    assert not case.check({"y": unrounded(case.inputs["x"])}, "excess_precision").ok


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize(
    ("y", "formula"),
    [
        ("x / 0.9", lambda x, n: x / n),
        ("x - 0.9", lambda x, n: x - n),
        ("where(x > 0, x, 0.9) * x", lambda x, n: np.where(x > 0, x, n) * x),
        ("grad(x / 0.9, x, x)", lambda x, n: x / n),
    ],
)
def test_a_bare_number_may_be_rounded_or_kept_in_f32(dtype, y, formula):
    case = case_of(spec_text(f"x: {dtype}[1024]", y))
    x = case.inputs["x"]
    verdicts = [
        case.check({"y": formula(F32(x), F32(number)).astype(x.dtype)}).ok
        for number in (0.9, x.dtype.type(0.9), 0.92)
    ]
    assert verdicts == [True, True, False]


@pytest.mark.parametrize(
    ("y", "formula"),
    [
        ("x * 65536", lambda x: x * 65536),
        ("x / 100000", lambda x: x / 100000),
        ("65536 * x * 0.3", lambda x: x * 65536 * 0.3),
        ("65536 * x * 0.3", lambda x: F32(np.float16(x * 65536)) * 0.3),
        ("grad(x * 65536, x, x)", lambda x: x * 65536),
    ],
)
def test_a_bare_number_may_be_beyond_the_range_of_f16(y, formula):
    case = case_of(spec_text("x: uniform(f16[256], -0.5, 0.5)", y))
    right = formula(F32(case.inputs["x"]))
    assert case.expected["y"].dtype == np.float16
    assert case.check({"y": np.float16(right)}).ok
    assert case.check({"y": np.float16(right * 1.02)}).status == "wrong_result"


def test_a_bare_number_is_written_back_as_it_was(tmp_path):
    program = case_of(spec_text("x: bf16[4]", "x / 0.9"))._program
    assert "x / 0.9\n" in writing.format_spec(program, tmp_path)


def test_a_targets_liberty_holds_only_in_the_ops_that_take_it():
    case = case_of("""
        inputs: {x: 'f16[8, 200]'}
        graph: {a: 'cumsum(x, 1)', b: 'reduce_sum(x, 1)'}
        outputs: [a, b]
        """)
    target = replace(target_named("cpu"), allow_with=(("narrow_sums", ("cum*",)),))
    allow, running = target.liberties(case._program.graph), np.cumsum(case.inputs["x"], 1)
    assert case._oracle.judge(case.expected | {"a": running}, allow).ok
    assert not case._oracle.judge({"a": running, "b": running[:, -1]}, allow).ok


def test_code_for_gfx90a_may_flush_in_its_products():
    program = case_of(spec_text("a: f16[4, 4]", "a @ a + a"))._program
    assert target_named("rocm:gfx90a").liberties(program.graph) == {"flush@matmul"}
    assert not target_named("rocm:gfx942").liberties(program.graph)


def hint_of_a_run(case, kernel):
    """With every data set of the case, as a run takes them."""

    class Kernel(Executable):
        def call(self, inputs, fresh=False):
            return CallResult([kernel(**inputs)], inputs)

    execution = TargetRun(target_named("cpu"), Options(), Kernel)
    exams = [make_check(each._oracle, STRICT) for each in case.datasets()]
    for exam in exams:
        execution.take(exam)
    outcome = execution.finish(exams[0], int)
    assert outcome.status == "wrong_result"
    return [list(each.liberties) for each in outcome.findings if isinstance(each, WouldPass)]


def test_a_hint_is_true_of_every_data_set_or_there_is_none():
    case = case_of(spec_text("x: f16[16, 64]", "softmax(x)"))

    def rounding(x, takes_maximum=True):
        powers = np.exp(x - x.max(-1, keepdims=True) * takes_maximum)
        return powers / np.float16(F32(powers).sum(-1, keepdims=True))

    careless = partial(rounding, takes_maximum=False)
    assert hint_of_a_run(case, rounding) == [["narrow"]]
    assert "would pass" in str(case.check({"y": careless(**case.inputs)}))
    with np.errstate(all="ignore"):
        assert hint_of_a_run(case, careless) == []


def test_a_hint_names_two_liberties_if_it_takes_both():
    case = case_of("""
        inputs: {a: 'f32[16, 16]', w: 'bf16[16]'}
        graph: {p: a @ a, q: 'convert(a, bf16) * w'}
        outputs: [p, q]
        """)
    a, w = case.inputs.values()
    got = {"p": kernels.tf32(a) @ kernels.tf32(a), "q": (a * F32(w)).astype(w.dtype)}
    assert "--allow tf32,excess_precision:" in str(case.check(got))


def test_narrow_lets_an_einsum_round_the_sum_over_an_axis_that_one_operand_has():
    text = "inputs:\n  a: f16[3, 64, 9]\n  b: f16[64]\ngraph:\n  y: einsum([a, b], '...jk,j->...j')"
    case = case_of(text)
    a, b = case.inputs.values()
    y = np.float16(F32(a).sum(-1)) * b
    assert not case.check({"y": y}).ok and case.check({"y": y}, allow="narrow").ok
    assert not case.check({"y": y * np.float16(1.004)}, allow="narrow").ok


@pytest.mark.parametrize(
    ("op", "kernel"),
    [("tan", lambda x: np.sin(x) / np.cos(x)), ("softplus", lambda x: np.log(1 + np.exp(x)))],
)
def test_narrow_lets_a_function_round_each_step_of_its_definition(op, kernel):
    case = case_of(f"inputs:\n  x: uniform(f16[4000], -1.4, 1.4)\ngraph:\n  y: {op}(x)")
    y = kernel(case.inputs["x"])
    assert not case.check({"y": y}).ok and case.check({"y": y}, allow="narrow").ok
    assert not case.check({"y": y * np.float16(1.004)}, allow="narrow").ok
