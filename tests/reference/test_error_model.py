"""The bound holds for correct devices, and stays well under the signal."""

import numpy as np
import pytest

from emulation import DEVICES
from opspec.frontends.yaml.spec import YamlSpec
from opspec.verdict.deriving import derive_criteria
from opspec_lowering.graph.dtypes import BF16, F16, F32, F64
from support import ROOT, case_of, is_not_wrong, spec_of

CORRELATED = [c for p in sorted(ROOT.glob("specs/correlated/*.yaml")) for c in YamlSpec(p).cases()]
ALL = "f32, f16, bf16"
# name: dtypes, inputs, the output
HARD = {
    "positive_products": (
        ALL,
        "x: uniform(T[5, 2048], 0, 1); w: uniform(T[2048, 5], 0, 1)",
        "matmul(x, w, out=f32)",
    ),
    "absorbed_terms": ("f32", "x: normal(T[4, 30000], 0, 6)", "softmax(x, axis=1)"),
    "absorbed_products": (
        "f32",
        "x: normal(T[4, 20000], 0, 6); w: uniform(T[20000, 2], 0.5, 1)",
        "matmul(exp(x), w)",
    ),
    "partly_constant": (
        "f32",
        "x: uniform(T[24, 20000], -0.3, 1); c: uniform(T[24, 1], 0, 1)",
        "reduce_sum(relu(x) + c, axes=[1])",
    ),
    "nearly_constant": ("f32", "x: normal(T[9, 5000], 0.7, 1e-5)", "reduce_sum(x, [1], out=f32)"),
    "narrow_sum": (
        "f16, bf16",
        "x: uniform(T[64, 60 if T == bf16 else 700], 0, 1)",
        "reduce_sum(x, axes=[1], accumulate=T)",
    ),
    "narrow_matmul": (
        "f16, bf16",
        "x: T[16, 48 if T == bf16 else 256]; w: T[48 if T == bf16 else 256, 16]",
        "matmul(x, w, accumulate=T)",
    ),
    "narrow_positive_matmul": (
        "f16, bf16",
        "x: uniform(T[9, 100 if T == bf16 else 900]); w: uniform(T[100 if T == bf16 else 900, 9])",
        "matmul(x, w, accumulate=T)",
    ),
    "one_constant_again_and_again": (
        "f32, f16",
        "x: uniform(T[16, 64], 64, 65); c: uniform(T[16, 1], 0.1, 0.2)",
        f"reduce_mean(x{' + c' * 40}, axes=[1], out=f32)",
    ),
    "error_of_each_channel": (
        ALL,
        "x: uniform(T[4000, 16], 1, 2); c: uniform(T[16], 0, 0.2); w: T[16, 64]",
        "reduce_mean(matmul(x + c, w), axes=[0], out=f32)",
    ),
    "spread_and_gathered": (
        "f16, bf16",
        "x: T[64, 8]; v: T[8, 8]; w: normal(T[8, 1024], 0, 0.1)",
        "matmul(matmul(matmul(x, v), w), transpose(w), out=f32)",
    ),
    "cancelling_fma": (ALL, "x: T[999]; y: T[999]; z: T[999]", "x * y - z"),
    "fp8_chain": (
        "f8e4m3fn, f8e5m2",
        "x: T[32, 32]; w: normal(T[32, 32], 0, 0.25); v: normal(T[32, 32], 0, 0.25)",
        "matmul(relu(matmul(x, w)), v)",
    ),
}


def make_cases(dtypes, inputs, output, seed=0):
    lines = "".join(f"  {line}\n" for line in inputs.split("; "))
    return spec_of(f"sweep: {{T: [{dtypes}]}}\ninputs:\n{lines}graph:\n  out: {output}\n").cases(
        seed=seed
    )


def assert_no_false_alarm(program):
    criteria = derive_criteria(program)
    for name, device in DEVICES.items():
        verdict = criteria.judge(device.run(program))
        assert is_not_wrong(verdict), f"{name}: {verdict}"
    return criteria


def assert_sound_and_sharp(case):
    criteria = assert_no_false_alarm(case.program())
    assert criteria.checked == 1
    assert all("over a quarter" in w or "lose one unseen" in w for w in criteria.warnings)
    right = {each.name: each.rounded for each in criteria.expectations}
    for name, array in right.items():
        assert not criteria.judge(right | {name: np.zeros_like(array)}).ok
        assert not criteria.judge(right | {name: -array}).ok


@pytest.mark.parametrize("case", CORRELATED, ids=lambda case: case.id)
def test_correlated_specs(case):
    assert_sound_and_sharp(case)


@pytest.mark.parametrize("name", HARD)
def test_roundings_that_lean_one_way(name):
    for case in make_cases(*HARD[name]):
        assert_sound_and_sharp(case)


@pytest.mark.parametrize("bent", ["abs(D)", "D * D", "relu(D)"])
def test_noise_around_zero_does_not_average_away_once_it_has_one_sign(bent):
    noise = "(convert(matmul(x, w), f32) - matmul(x, w, out=f32))"
    output = f"reduce_mean({bent.replace('D', noise)})"
    for case in make_cases("f16, bf16", "x: T[200, 8]; w: T[8, 200]", output):
        assert_no_false_alarm(case.program())


@pytest.mark.parametrize("data", ["uniform(T[3, 6000], 0, 1)", "full(T[3, 6000], 1.5)"])
def test_a_narrow_accumulator_may_stall(data):
    (case,) = make_cases("f16", f"x: {data}", "reduce_sum(x, axes=[1], accumulate=T)")
    assert_no_false_alarm(case.program())


def test_every_product_may_be_flushed():
    inputs = "x: uniform(T[4, 400], 0, 1e-19); w: uniform(T[400, 4], 0, 1e-19)"
    for case in make_cases("f32, bf16", inputs, "matmul(x, w)"):
        assert_no_false_alarm(case.program())


@pytest.mark.parametrize("dtype", [F64, F32, F16, BF16], ids=str)
def test_a_mask_of_the_lowest_float_keeps_the_bound(dtype):
    inputs = "s: T[4, 16]; m: integers(T[16], 0, 1)"
    masked = f"(s * 0.3 + (1 - m) * {dtype.lowest})"
    shifted = f"{masked} - reduce_max({masked}, axes=[1], keepdims=true)"
    # f16 has no room for a second rounding at its end, so that subtraction may overflow.
    for output in [f"softmax({masked}, axis=1)"] + [f"exp({shifted})"] * (dtype != F16):
        (case,) = make_cases(dtype, inputs, output)
        (y,) = derive_criteria(case.program()).expectations
        assert (y.value == 0).any()
        assert y.allowed.max() < 32 * dtype.epsilon


def test_fifty_residual_layers_keep_a_useful_bound():
    blocks = "".join(
        f"  y{n + 1}: relu(y{n} + matmul(relu(matmul(y{n}, w[{n}]) + b), v[{n}]) * g)\n"
        for n in range(25)
    )
    text = f"""
inputs:
  y0: f32[8, 64]
  w: normal(f32[25, 64, 64], 0, 0.177)
  v: normal(f32[25, 64, 64], 0, 0.177)
  b: uniform(f32[64], -0.1, 0.1)
  g: uniform(f32[64], 0.2, 0.5)
graph:
{blocks}"""
    (y,) = assert_no_false_alarm(spec_of(text).cases()[0].program()).expectations
    assert np.median(y.allowed) < 2e-4 * y.value.std()


def is_accepted(dtype, inputs, output, got):
    case = case_of(f"inputs:\n  x: values({dtype}[{len(inputs)}], {inputs})\ngraph:\n  y: {output}")
    expected = case.expected["y"]
    return is_not_wrong(case.check({"y": np.array(got, expected.dtype).reshape(expected.shape)}))


INF, NAN = np.inf, np.nan


@pytest.mark.parametrize(
    ("dtype", "inputs", "output", "right", "wrong"),
    [
        ("f32", [200], "exp(x)", [INF], [0, NAN, -INF, 3e38]),
        ("f32", [1e30], "x * x", [INF], [0, NAN, 3e38]),
        ("f32", [1e30], "1 / (x * x)", [0], [1, NAN, INF]),
        ("f16", [300], "x * x", [INF], [65504, NAN, -INF]),
        ("f16", [300], "x * x / x", [INF, 300], [NAN, -INF, 310]),
        ("f16", [15], "-(x + 65504)", [-65504], [-INF, NAN]),
        ("f16", [16], "-(x + 65504)", [-INF], []),
        ("f16", [255], "x * x", [65024], [INF]),
        ("f8e4m3fn", [32], "x * x", [NAN], [448, 0]),
        ("f32", [-1], "sqrt(x)", [NAN], [0, INF]),
        ("f32", [2], "sqrt(x)", [2**0.5], [NAN, 1.41422]),
        ("f32", [1e-40], "x * 1e30", [0, 1e-10], [3e-10]),
        ("f32", [1.1e-19], "x * x", [np.float32(1.1e-19) ** 2], [0, 1.22e-38]),
        ("f64", [2.0**-1022], f"x * {1 - 2**-53}", [0, 2.0**-1022], [1e-307]),
        ("f16", [2**-20], "x * 1024", [2**-10], [0]),
        ("bf16", [256], "x + 1 - x", [0, 1], [4]),
        ("f64", [0.1], "x * 10 - 1", [0, 2**-54], [1e-14]),
        ("f32", [0.1], "floor(x * 10)", [0, 1], [3]),
        ("f32", [0.15], "floor(x * 10)", [1], [0, 2]),
        ("f32", [3], "floor(x * 7)", [21], [20]),
        ("f32", [-0.3], "relu(x * 0.7)", [0], [1e-30]),
        ("f32", [1, 2, 3], "reduce_sum(x)", [6], [6.0000005]),
        ("f32", [-3e38, -3e38, INF], "reduce_sum(x)", [INF, NAN], []),
        ("f32", [3e38, 3e38, INF], "reduce_sum(x)", [INF], [NAN]),
        ("f32", [1, NAN], "reduce_max(x * 0.3)", [NAN], [0.3]),
    ],
)
def test_edges(dtype, inputs, output, right, wrong):
    assert [got for got in right + wrong if is_accepted(dtype, inputs, output, got)] == right


def test_a_computed_zero_may_have_either_sign_and_a_given_one_may_not():
    def accepts(expression, result):
        case = case_of(f"inputs:\n  x: values(f32[1], [0])\ngraph:\n  y: {expression}\n")
        return is_not_wrong(case.check({"y": result}))

    negative_zero, minus_pi = np.array([-(2**31)], np.int32), np.array([-np.pi], np.float32)
    assert accepts("bitcast(x @ [[1]], i32)", negative_zero)
    assert not accepts("bitcast(x[::-1], i32)", negative_zero)
    assert accepts("arctan2(relu(x), -1)", minus_pi)
    assert not accepts("arctan2(x, -1)", minus_pi)
