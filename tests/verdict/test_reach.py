"""Data is chosen by what arrives at each op, however far that is from an input."""

import dataclasses

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernels
import opspec
from kernels import F32
from opspec.verdict.oracle import Oracle
from support import case_of

WEIGHTS = "constants: {w: 'normal(f32[32, 40], 0, 0.1)'}"
BRANCHES = "define: {doubled(x): x * 2, kept(x): x, peaked(x): softmax(x * 0.1)}"

UNIT = "define: {unit(x): 'x / reduce_l2(x, 1, keepdims=true)'}"
QKV = "q: {0}[16, 16]; k: {0}[16, 16]; v: {0}[16, 16]"
CAUSAL = np.tri(16, dtype=bool)


def case_with(inputs, y, more=""):
    return case_of(f"{more}\ninputs:\n  {inputs.replace('; ', chr(10) + '  ')}\ngraph:\n  y: {y}")


@np.errstate(all="ignore")
def failing_data(case, kernel):
    """The data sets with which the kernel's result is wrong."""
    cases = case.datasets()
    (output,) = case.expected
    verdicts = (c.check({output: kernel(*(c.inputs | c.constants).values())}) for c in cases)
    return [c.data_set for c, v in zip(cases, verdicts, strict=True) if v.status == "wrong_result"]


def no_maximum(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def over_rms(x, epsilon):
    wide = F32(x)
    return (wide / np.sqrt((wide * wide).mean(-1, keepdims=True) + F32(epsilon))).astype(x.dtype)


def one_pass_norm(x):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) / np.sqrt(np.mean(x * x, -1, keepdims=True) - mean * mean + F32(1e-5))


def attend(softmax):
    return lambda x, w: softmax((x @ w) @ (x @ w).T * F32(40**-0.5)) @ x


def norm(x):
    return F32(np.sqrt(np.sum(x.astype(float) ** 2)))


def signed(x):
    return x.view(f"i{x.itemsize}")


def naive_tanh(x):
    return np.expm1(2 * x) / (np.exp(2 * x) + 1)


def masked_softmax(x, mask, peak_of=np.where):
    shifted = x - peak_of(mask, x, -np.inf).max(-1, keepdims=True)
    weights = np.exp(np.where(mask, shifted, -np.inf))
    return weights / weights.sum(-1, keepdims=True)


def rescale_by_tiles(x, mask):
    """As a flash kernel with no guard does: a first tile that is all masked gives -Inf - -Inf."""
    first = np.where(mask, x, -np.inf)[:, :16].max(-1, keepdims=True)
    return masked_softmax(x, mask) * np.exp(first - first)


def lose_last_term(x):
    return F32(x[:, :-1]).sum(-1).astype(x.dtype)


def round_away(x):
    return np.copysign(np.floor(np.abs(x) + x.dtype.type(0.5)), x)


def quantize(rounding):
    return lambda x, s: np.clip(rounding(F32(x) / F32(s)), -127, 127).astype(np.int8)


def to_bf16_away(x):
    return (x.view(np.uint32) + 0x8000 & 0xFFFF0000).view(F32).astype(bfloat16)


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def contrast(softmax, rows=lambda b: b):
    return lambda a, b: softmax(unit(a) @ unit(rows(b)).T * F32(100))


def contrast_in_bf16(log_softmax):
    return lambda a, b: contrast(log_softmax)(F32(a), F32(b)).astype(bfloat16)


def cosine(a, b):
    return (unit(a) * unit(b)).sum(1)


def penalize(penalty):
    """Attention that takes a number off each masked logit."""

    def kernel(q, k, v, m=CAUSAL):
        logits = F32(q) @ F32(k).T / 4 - np.where(m, 0, F32(penalty))
        return (kernels.softmax(logits) @ F32(v)).astype(v.dtype)

    return kernel


def mask_eagerly(q, k, v, fill):
    """Its unscaled scores overflow as f16 does."""
    scores = F32(q) @ F32(k).T
    scores = np.where(np.abs(scores) > 65504, scores * np.inf, scores) * F32(128**-0.5)
    return (kernels.softmax(np.where(CAUSAL, scores, F32(fill))) @ F32(v)).astype(v.dtype)


def huber(x, t, delta):
    d = np.abs(F32(x) - F32(t))
    near = np.minimum(d, delta)
    return np.mean(near * (d - near / 2)).astype(x.dtype)


def normalize_backward(floor):
    def kernel(x, dy):
        length = np.linalg.norm(F32(x), axis=1, keepdims=True)
        y = x / np.maximum(length, floor)
        along = np.where(length > floor, (y * dy).sum(1, keepdims=True), 0)
        return ((dy - y * along) / np.maximum(length, floor)).astype(x.dtype)

    return kernel


# Each has inputs, the output, more of the spec, a right kernel and a wrong one.
MISTAKES = {
    **{
        f"ties behind a factor of {factor}": (
            *("x: f32[4, 32]", f"round(x * {factor})", ""),
            lambda x, factor=factor: F32(np.rint(x.astype(float) * factor)),
            lambda x, factor=factor: round_away(x * factor),
        )
        for factor in (4, 10, 4096, 1 / 64)
    },
    "ties toward zero behind a bias": (
        *("x: f16[64]", "round(x * 8 + 3)", ""),
        lambda x: np.rint(F32(x) * 8 + 3),
        lambda x: np.sign(x * 8 + 3) * np.ceil(np.abs(F32(x) * 8 + 3) - 0.5),
    ),
    "ties behind a tensor of scales": (
        "x: f32[4, 32]; s: uniform(f32[4, 1], 0.01, 0.1)",
        *("convert(clip(round(x / s), -127, 127), i8)", ""),
        lambda x, s: np.rint(np.clip(x * (1 / s), -127, 127)).astype(np.int8),
        quantize(round_away),
    ),
    "ties of bf16 behind a sum": (
        *("x: uniform(f32[256], 1, 2)", "convert(x + 1, bf16)", ""),
        lambda x: (x + 1).astype(bfloat16),
        lambda x: to_bf16_away(x + 1),
    ),
    "logits that are large only where two inputs are alike": (
        *("a: f32[8, 128]; b: f32[12, 128]", "softmax(unit(a) @ transpose(unit(b)) * 100)", UNIT),
        contrast(kernels.softmax),
        contrast(no_maximum),
    ),
    "logits that are large only where an input is like the weights": (
        *(
            "a: f32[8, 32]",
            "softmax(unit(a) @ transpose(unit(transpose(w))) * 100)",
            WEIGHTS + "\n" + UNIT,
        ),
        contrast(kernels.softmax, np.transpose),
        contrast(no_maximum, np.transpose),
    ),
    "bf16 logits that are large only where two inputs are alike": (
        "a: bf16[8, 128]; b: bf16[8, 128]",
        *("log_softmax(unit(a) @ transpose(unit(b)) * 100)", UNIT),
        contrast_in_bf16(lambda s: s - np.logaddexp.reduce(s, 1, keepdims=True)),
        contrast_in_bf16(lambda s: s - np.log(np.exp(s).sum(1, keepdims=True))),
    ),
    "no hinge on a cosine": (
        *("a: f32[8, 256]; b: f32[8, 256]", "minimum(reduce_sum(unit(a) * unit(b), 1), 0.7)", UNIT),
        lambda a, b: np.where(cosine(a, b) < 0.7, cosine(a, b), F32(0.7)),
        cosine,
    ),
    "no hinge where inputs are opposite": (
        *(
            "a: f32[8, 256]; b: f32[8, 256]",
            "maximum(reduce_sum(unit(a) * unit(b), 1), -0.7)",
            UNIT,
        ),
        lambda a, b: np.clip(cosine(a, b), -0.7, None),
        cosine,
    ),
    **{
        f"a penalty in place of a mask, in {dtype}": (
            *(QKV.format(dtype) + "; m: bool[16, 16]", "attention(q, k, v, m)", ""),
            penalize(65504),
            penalize(1e4),
        )
        for dtype in ("f32", "f16", "bf16")
    },
    "a finite value in place of a masked logit": (
        *(QKV.format("f32") + "; m: bool[16, 16]", "attention(q, k, v, m)", ""),
        lambda q, k, v, m: kernels.softmax(np.where(m, q @ k.T / 4, F32(-65504))) @ v,
        lambda q, k, v, m: kernels.softmax(np.where(m, q @ k.T / 4, F32(-1e4))) @ v,
    ),
    "a small penalty where f16 scores have no room for a large one": (
        *("q: f16[16, 128]; k: f16[16, 128]; v: f16[16, 8]", "attention(q, k, v, causal=true)", ""),
        lambda q, k, v: mask_eagerly(q, k, v, -65504),
        lambda q, k, v: mask_eagerly(q, k, v, -1e3),
    ),
    "a penalty along the first axis": (
        *("x: f16[32, 4]; m: bool[32, 1]", "reduce_max(where(m, x, -inf), 0)", ""),
        lambda x, m: x.max(0, where=m, initial=-np.inf),
        lambda x, m: (x - F32(1e4) * ~m).max(0),
    ),
    "ties to even in place of a floor": (
        *("x: f32[64]", "floor(x * 4 + 0.5)", ""),
        lambda x: (x * 8 + 1) // 2,
        lambda x: np.rint(x * 4),
    ),
    "ties behind a scale for each channel": (
        "x: f32[4, 32]; s: uniform(f32[32], 0.02, 0.1)",
        *("quantize_linear(x * 2, s, dtype=i8)", ""),
        lambda x, s: np.rint(np.clip(x * 2 / s, -128, 127)).astype(np.int8),
        lambda x, s: np.clip(round_away(x * 2 / s), -128, 127).astype(np.int8),
    ),
    "a penalty in place of a causal mask": (
        *(QKV.format("f32"), "attention(q, k, v, causal=true)", ""),
        penalize(1e6),
        penalize(1e4),
    ),
    "a penalty in place of a mask that is written out": (
        *("x: f32[8, 32]; m: bool[8, 32]", "softmax(where(m, x, -inf))", ""),
        lambda x, m: kernels.softmax(x - F32(1e9) * ~m),
        lambda x, m: kernels.softmax(x - F32(1e4) * ~m),
    ),
    "no guard against 0 / 0": (
        *("x: f32[64]; z: f32[64]", "where(isnan(x / z), 0, x / z)", ""),
        lambda x, z: np.divide(x, z, out=np.zeros_like(x), where=(x != 0) | (z != 0)),
        np.divide,
    ),
    "a guard against Inf that lets NaN through": (
        *("x: f32[64]", "where(isfinite(x), x, 0)", ""),
        lambda x: np.where(x - x == 0, x, 0),
        lambda x: np.where(np.isinf(x), 0, x),
    ),
    "one branch of a loss, behind a bf16 mean": (
        "x: bf16[64]; t: bf16[64]",
        "reduce_mean(huber(abs(x - t)))",
        "define: {huber(d): 'where(d < 5, 0.5 * d * d, 5 * (d - 2.5))'}",
        lambda x, t: huber(x, t, 5),
        lambda x, t: huber(x, t, np.inf),
    ),
    "no floor under a norm, in an f16 gradient": (
        "x: f16[8, 50]; dy: f16[8, 50]",
        *("grad(x / maximum(reduce_l2(x, 1, keepdims=true), 1e-4), x, dy)", ""),
        normalize_backward(F32(1e-4)),
        normalize_backward(0),
    ),
    "a wrong row, behind a clamp on the indices": (
        *("x: f32[1000, 4]; t: i64[32]", "gather(x, clip(t, 0, 999))", ""),
        lambda x, t: x.take(t, 0, mode="clip"),
        lambda x, t: x[np.where((t > 300) & (t < 999), t & 255, t.clip(0, 999))],
    ),
    "a cast that wraps": (
        *("x: f32[64]", "convert(x * 0.1, i8)", ""),
        lambda x: np.clip(x * F32(0.1), -128, 127).astype(np.int8),
        lambda x: (x * F32(0.1)).astype(np.int64).astype(np.int8),
    ),
    "a tile that is wholly masked": (
        *("x: f32[4, 64]; m: bool[4, 64]", "softmax(where(m, x, -inf))", ""),
        masked_softmax,
        rescale_by_tiles,
    ),
    "a maximum over what is masked": (
        *("x: f32[8, 64]; m: bool[8, 64]", "softmax(where(m, x, -inf))", ""),
        masked_softmax,
        lambda x, m: masked_softmax(x, m, lambda _, values, __: values),
    ),
    "no guard against Inf": (
        *("x: f32[64]", "where(isfinite(x), x, 0)", ""),
        lambda x: np.nan_to_num(x, posinf=0, neginf=0),
        lambda x: x,
    ),
    "no guard against NaN": (
        *("x: f16[64]", "where(isnan(x), 0, x)", ""),
        np.nan_to_num,
        lambda x: x,
    ),
    "no upper bound behind a norm": (
        *("x: f32[4, 256]", "clip(layer_norm(x), 0, 6)", ""),
        lambda x: np.clip(kernels.layer_norm(x), 0, 6),
        lambda x: np.maximum(kernels.layer_norm(x), 0),
    ),
    "a lost term under narrow_sums": (
        *("x: bf16[4, 4096]", "reduce_sum(x, axes=1)", "allow: [narrow_sums]"),
        lambda x: np.add.accumulate(x, -1)[:, -1],
        lose_last_term,
    ),
    "a softmax behind a scale": (
        *("x: f32[8, 32]", "softmax(x * 0.125)", ""),
        lambda x: kernels.softmax(x / 8),
        lambda x: no_maximum(x / 8),
    ),
    "a softmax behind weights": (
        *("x: f32[8, 32]", "softmax(x @ w)", WEIGHTS),
        lambda x, w: kernels.softmax(x @ w),
        lambda x, w: no_maximum(x @ w),
    ),
    "a softmax behind a norm and its gain": (
        *("x: f32[8, 32]; g: f32[32]", "softmax(rms_norm(x, g) @ w)", WEIGHTS),
        lambda x, g, w: kernels.softmax(over_rms(x, 1e-5) * g @ w),
        lambda x, g, w: no_maximum(over_rms(x, 1e-5) * g @ w),
    ),
    "a softmax that is written out": (
        "x: f32[8, 32]",
        "shares(exp(x @ w - reduce_max(x @ w, 1, keepdims=true)))",
        WEIGHTS + "\ndefine: {shares(e): 'e / reduce_sum(e, 1, keepdims=true)'}",
        lambda x, w: kernels.softmax(x @ w),
        lambda x, w: no_maximum(x @ w),
    ),
    "attention behind weights": (
        *("x: f32[8, 32]", "attention(x @ w, x @ w, x)", WEIGHTS),
        attend(kernels.softmax),
        attend(no_maximum),
    ),
    "a tanh that overflows": (
        *("x: f32[8, 32]", "tanh(x @ w)", WEIGHTS),
        lambda x, w: np.tanh(x @ w),
        lambda x, w: naive_tanh(x @ w),
    ),
    "no upper bound": (
        *("x: f32[8, 32]", "clip(x @ w, -10, 10)", WEIGHTS),
        lambda x, w: np.clip(x @ w, -10, 10),
        lambda x, w: np.maximum(x @ w, -10),
    ),
    "no lower bound, far away": (
        *("x: f32[64]", "maximum(x + 500, -3000)", ""),
        lambda x: np.maximum(x + 500, -3000),
        lambda x: x + 500,
    ),
    "no floor under a norm": (
        *("x: f32[4, 16]", "x / maximum(reduce_l2(x, 1, keepdims=true), 1e-12)", ""),
        lambda x: F32(x / np.maximum(np.linalg.norm(x.astype(float), axis=1)[:, None], 1e-12)),
        lambda x: F32(x / np.linalg.norm(x.astype(float), axis=1)[:, None]),
    ),
    "a relu that nothing reaches": (
        *("x: f32[64]", "relu(x + 20)", ""),
        lambda x: np.maximum(x + 20, 0),
        lambda x: x + 20,
    ),
    "no epsilon beside a power": (
        *("x: bf16[8, 64]", "x / sqrt(reduce_mean(x ** 2, axes=1, keepdims=true) + 1e-5)", ""),
        lambda x: over_rms(x, 1e-5),
        lambda x: over_rms(x, 0),
    ),
    "a one-pass variance behind a scale": (
        *("x: f32[8, 64]", "layer_norm(x ** 3)", ""),
        lambda x: kernels.layer_norm(x**3),
        lambda x: one_pass_norm(x**3),
    ),
    "an edge on the wrong side": (
        *("x: f32[64]", "where(x > 7.25, x, 0)", ""),
        lambda x: np.where(x > 7.25, x, 0),
        lambda x: np.where(x >= 7.25, x, 0),
    ),
    "a padding token": (
        *("ids: i32[64]", "where(ids == 50256, 0, ids)", ""),
        lambda ids: np.where(ids == 50256, 0, ids),
        lambda ids: ids,
    ),
    "a branch that is not taken": (
        *("x: f32[1024]", "cond(reduce_sum(x * x) > 1, doubled, kept, x)", BRANCHES),
        lambda x: x * 2 if norm(x) > 1 else x,
        lambda x: x * 2,
    ),
    "a branch behind two flags": (
        *("x: f32[8]; a: bool; b: bool", "cond(a & ~b, doubled, kept, x)", BRANCHES),
        lambda x, a, b: x * 2 if a and not b else x,
        lambda x, a, b: x,
    ),
    "a softmax in a branch that is not taken": (
        *("x: f32[4, 32]; n: i32", "cond(n == 3, peaked, kept, x)", BRANCHES),
        lambda x, n: kernels.softmax(x * F32(0.1)) if n == 3 else x,
        lambda x, n: no_maximum(x * F32(0.1)) if n == 3 else x,
    ),
    **{
        f"logits that a mask of {dtype} drowns": (
            *(f"x: f32[8, 32]; mask: {dtype}[8, 32]", "softmax(x + (1.0 - mask) * -1e9)", ""),
            lambda x, mask: kernels.softmax(x + (1 - F32(mask)) * F32(-1e9)),
            lambda x, mask: kernels.softmax(x * F32(1.01) + (1 - F32(mask)) * F32(-1e9)),
        )
        for dtype in ("i32", "f32")
    },
    "an all that is never true": (
        *("x: f32[4, 64]", "reduce_all(x > 0, 1)", ""),
        lambda x: (x > 0).all(1),
        lambda x: np.zeros(4, bool),
    ),
    "a softmax of normal data": (
        *("x: normal(f32[7, 128], 0, 1)", "softmax(x)", ""),
        kernels.softmax,
        no_maximum,
    ),
    "a softmax under a strict pass rule": (
        *("x: f32[7, 128]", "softmax(x)", "tolerance: {f32: {scale: 0.9}}"),
        kernels.softmax,
        no_maximum,
    ),
    "a softmax under an rms rule": (
        *("x: f32[7, 128]", "softmax(x)", "tolerance: {f32: {rms: 1e-6}}"),
        kernels.softmax,
        no_maximum,
    ),
    "a softmax under another dtype's rule": (
        *("x: f32[7, 128]", "softmax(x)", "tolerance: {bf16: {atol: 1e-2, rtol: 1e-2}}"),
        kernels.softmax,
        no_maximum,
    ),
    "ties in a stated range": (
        *("x: uniform(f32[8, 64], 10, 20)", "argmax(x, 1)", ""),
        lambda x: x.argmax(1),
        lambda x: 63 - x[:, ::-1].argmax(1),
    ),
    "no epsilon in a stated range": (
        *("x: uniform(f32[8, 64], -50, 50)", "rms_norm(x)", ""),
        lambda x: over_rms(x, 1e-5),
        lambda x: over_rms(x, 1e-6),
    ),
    "an i64 in 48 bits": (
        *("x: i64[64]", "x + 1", ""),
        lambda x: x + 1,
        lambda x: (x << 16 >> 16) + 1,
    ),
    **{
        f"{dtype} read as signed": (
            *(f"x: {dtype}[64]; z: {dtype}[64]", "maximum(x, z)", ""),
            np.maximum,
            lambda x, z: np.maximum(signed(x), signed(z)).view(x.dtype),
        )
        for dtype in ("u8", "u16", "u32", "u64")
    },
}


@pytest.mark.parametrize("name", MISTAKES)
def test_further_data_shows_what_the_given_data_hides(name):
    inputs, y, more, right, wrong = MISTAKES[name]
    case = case_with(inputs, y, more)
    assert not failing_data(case, right)
    failing = failing_data(case, wrong)
    assert failing and "given" not in failing


def test_a_cast_that_its_source_leaves_undefined_gets_only_values_that_fit():
    program = case_with("x: f32[64]", "convert(x * 3, i8)")._program
    program = dataclasses.replace(program, casts_saturate=False)
    further = [each.program for each in Oracle(program).vary_data()]
    assert further
    assert all(np.abs(each.inputs["x"]).max() < 43 for each in further)


@pytest.mark.parametrize(
    ("x", "y", "warning"),
    [
        ("f32[64]", "where(sin(x) > 2, 0, x)", "greater was never true"),
        ("f32[64]", "minimum(tanh(x), 3)", "minimum never gave its bound 3"),
        ("f32[4, 16]", "softmax(tanh(x))", "softmax got no logit that overflows exp"),
        # Data is found for it, but is left out, since its result could not be judged.
        ("f32[1]", "where(x > 9, 1 / (x / 3 * 3 - x), x)", "greater was never true"),
        ("f32[4, 16]", "softmax(clip(x * 0.01, -200, 200))", ""),
        ("uniform(f32[4, 16], 0, 1)", "softmax(maximum(x, -1))", ""),
    ],
)
def test_a_pass_says_what_no_data_reached(x, y, warning):
    outcome = case_with(f"x: {x}", y).run()
    assert outcome.status == "passed"
    said = [each for each in outcome.verdict.warnings if each.startswith("no data")]
    assert [warning in each and "spec.yaml:5:" in each for each in said] == [True] * bool(warning)


def test_a_stated_range_gets_no_infinity():
    case = case_with("x: uniform(f32[64], -1, 1)", "where(isfinite(x), x, 0)")
    assert all(np.isfinite(each.inputs["x"]).all() for each in case.datasets())


def test_data_for_an_f16_gradient_leaves_room_for_the_product_of_two_inputs():
    case = case_of(
        "inputs:\n  x: f16[6, 96]\n  w: f16[96]\n  dy: f16[6, 96]\n"
        "graph:\n  y: rms_norm(x, w)\n  dx: grad(y, x, dy)\noutputs: [dx]"
    )
    (offset,) = (each.inputs for each in case.datasets() if each.data_set == "offset")
    assert np.abs(F32(offset["dy"]) * offset["w"]).max() < np.finfo(np.float16).max


@pytest.mark.parametrize(
    ("x", "low", "high"),
    [
        ("uniform(f32[8, 64], 0.5, 200)", 0.5, 200),
        ("uniform(f16[8, 64], -3, -0.25)", -3, -0.25),
        ("integers(f32[8, 64], -300, 9)", -300, 9),
        ("integers(i32[2, 3], 5, 1000000)", 5, 1000000),
    ],
)
def test_further_data_stays_inside_a_stated_range(x, low, high):
    y = "softmax(convert(x, f32)) + convert(x > 7, f32) + reduce_sum(layer_norm(round(x * 1.0)))"
    _, *further = case_with(f"x: {x}", y).datasets()
    assert further
    for each in (case.inputs["x"] for case in further):
        assert low <= each.min() <= each.max() <= high
        assert "uniform" in x or (each == np.rint(each)).all()


def test_values_that_the_spec_wrote_are_kept():
    case = case_with("x: f32[2, 3]; t: values(f32[3], [1, 2, 3])", "softmax(x * t * 0.01)")
    assert len(case.datasets()) > 1
    assert all(each.inputs["t"].tolist() == [1, 2, 3] for each in case.datasets())


def test_with_further_data_the_rule_or_the_derived_tolerance_is_enough():
    def passes(tolerance, factor):
        case = case_with("x: f32[7, 128]", "softmax(x)", f"tolerance: {{f32: {tolerance}}}")
        cases = case.datasets()
        return [c.check({"y": kernels.softmax(c.inputs["x"]) * F32(factor)}).ok for c in cases]

    for too_strict in ("{scale: 0}", "{atol: 0}", "{rms: 0}"):
        assert passes(too_strict, 1) == [False, True, True]
    for loose in ("{scale: 10000}", "{rtol: 1e-3, atol: 1e-30}", "{rms: 1e-3}"):
        assert all(passes(loose, 1.0005))
        assert not any(passes(loose, 3))


@pytest.fixture
def function(tmp_path):
    def load(text):
        (tmp_path / "f.mlir").write_text(text)
        return opspec.load(tmp_path / "f.mlir").cases()[0]

    return load


SOFTMAX = """
  %e = tensor.empty() : tensor<4x64xf32>
  %y = linalg.softmax dimension(1) ins(%s : tensor<4x64xf32>) outs(%e : tensor<4x64xf32>)
    -> tensor<4x64xf32>
"""
WHILE = f"""
func.func @main(%x: tensor<4x64xf32>, %n: tensor<i32>) -> tensor<4x64xf32> {{
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %r:3 = stablehlo.while(%i = %zero, %end = %n, %s = %x)
    : tensor<i32>, tensor<i32>, tensor<4x64xf32>
  cond {{
    %go = stablehlo.compare LT, %i, %end, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  }} do {{
    %j = stablehlo.add %i, %one : tensor<i32>
    {SOFTMAX}
    stablehlo.return %j, %end, %y : tensor<i32>, tensor<i32>, tensor<4x64xf32>
  }}
  return %r#2 : tensor<4x64xf32>
}}"""
MASKED = f"""
func.func @main(%x: tensor<4x64xf32>, %mask: tensor<4x64xi32>) -> tensor<4x64xf32> {{
  %one = arith.constant dense<1.0> : tensor<4x64xf32>
  %low = arith.constant dense<-3.40282347E+38> : tensor<4x64xf32>
  %m = arith.sitofp %mask : tensor<4x64xi32> to tensor<4x64xf32>
  %i = arith.subf %one, %m : tensor<4x64xf32>
  %b = arith.mulf %i, %low : tensor<4x64xf32>
  %s = arith.addf %x, %b : tensor<4x64xf32>
  {SOFTMAX}
  return %y : tensor<4x64xf32>
}}"""
SWITCH = """
func.func @main(%n: index, %x: f32) -> f32 {
  %y = scf.index_switch %n -> f32
  case 2 { %a = arith.negf %x : f32  scf.yield %a : f32 }
  case 70 { %b = arith.addf %x, %x : f32  scf.yield %b : f32 }
  default { scf.yield %x : f32 }
  return %y : f32
}"""
UNSIGNED = """
func.func @main(%a: tensor<64xi32>) -> tensor<64xf32> {
  %y = arith.uitofp %a : tensor<64xi32> to tensor<64xf32>
  return %y : tensor<64xf32>
}"""
MATMUL = """
func.func @main(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>, %c: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %start = arith.negf %c : tensor<?x?xf32>
  %y = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<?x?xf32>) outs(%start : tensor<?x?xf32>)
    -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}"""
IN_FOURS = """
func.func @main(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %a, %c0 : tensor<?xf32>
  %m = util.assume.int %n<udiv = 4> : index
  %s = arith.addf %a, %b : tensor<?xf32>
  %y = tensor.extract_slice %s[0][%m][1] : tensor<?xf32> to tensor<?xf32>
  return %y : tensor<?xf32>
}"""


def repeated(softmax, most=100):
    def kernel(x, n):
        for _ in range(min(n, most)):
            x = softmax(x)
        return x

    return kernel


def masked(softmax):
    return lambda x, mask: softmax(x + (1 - F32(mask)) * np.finfo(F32).min)


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        (WHILE, repeated(kernels.softmax), repeated(kernels.softmax, most=1)),
        (WHILE, repeated(kernels.softmax), repeated(no_maximum)),
        (MASKED, masked(kernels.softmax), masked(lambda x: kernels.softmax(x) * F32(1.01))),
        (MASKED, masked(kernels.softmax), masked(no_maximum)),
        (SWITCH, lambda n, x: {2: -x, 70: 2 * x}.get(int(n), x), lambda n, x: -x if n == 2 else x),
        (UNSIGNED, lambda a: F32(a.view(np.uint32)), F32),
    ],
    ids=["turns", "in a loop", "mask", "behind a mask", "switch", "top bit"],
)
def test_the_same_holds_for_an_mlir_file(function, text, right, wrong):
    case = function(text)
    assert not failing_data(case, right)
    assert set(failing_data(case, wrong)) - {"given"}


def test_dynamic_extents_differ_from_each_other_and_take_several_sizes(function):
    case = function(MATMUL)
    shapes = [[x.shape for x in each.inputs.values()] for each in case.datasets()]
    sizes = list(dict.fromkeys((m, k, n) for (m, k), (_, n), _ in shapes))
    assert sizes[0] == (12, 12, 12)
    assert [len(set(each)) for each in sizes[1:]] == [3, 3]
    assert not failing_data(case, lambda a, b, c: a @ b - c)
    outcome = case.run()
    assert outcome.status == "passed", outcome
    assert {"extents", "extents_2"} <= {each.data_set for each in outcome.parts}


def test_dynamic_extents_keep_what_the_function_assumes_of_them(function):
    lengths = {tuple(map(len, each.inputs.values())) for each in function(IN_FOURS).datasets()}
    assert len(lengths) == 3
    assert all(a == b and a % 4 == 0 for a, b in lengths)
