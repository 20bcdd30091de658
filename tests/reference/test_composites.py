"""The bounds of norms, attention and products fit other algorithms, and refuse wrong ones."""

import itertools
import re

import numpy as np
import pytest

import opspec
from support import ROOT, case_of, is_not_wrong

F32 = np.float32


def make_case(call, seed=0, **inputs):
    lines = "".join(f"  {name}: {tensor}\n" for name, tensor in inputs.items())
    return case_of(f"inputs:\n{lines}graph:\n  y: {call}", seed)


def is_accepted(subject, y):
    return is_not_wrong(subject.check({"y": np.asarray(y).astype(subject.expected["y"].dtype)}))


def welford(x):
    mean, squares = np.zeros((2, len(x)), F32)
    for count, column in enumerate(x.T, 1):
        step = column - mean
        mean = mean + step / F32(count)
        squares = squares + step * (column - mean)
    return mean[:, None], squares[:, None] / F32(x.shape[1])


def two_pass(x):
    mean = x.cumsum(1)[:, -1:] / F32(x.shape[1])
    return mean, np.square(x - mean).cumsum(1)[:, -1:] / F32(x.shape[1])


@pytest.mark.parametrize("moments", [welford, two_pass])
@pytest.mark.parametrize(
    "x",
    [
        "f32[50, 3]",
        "normal(f32[9, 769], 1000, 1)",
        "integers(f32[200, 7], -3, 3)",
        "normal(bf16[9, 257], 3, 1)",
    ],
)
def test_layer_norm_fits_either_variance_with_the_mean_folded_or_not(moments, x):
    subject = make_case("layer_norm(x)", x=x)
    data = subject.inputs["x"].astype(F32)
    mean, variance = moments(data)
    gain = 1 / np.sqrt(variance + F32(1e-5))
    assert is_accepted(subject, (data - mean) * gain)
    assert is_accepted(subject, data * gain - mean * gain)


@pytest.mark.parametrize("keepdims", [True, False])
@pytest.mark.parametrize("shape", [[128, 4], [20, 700]])
def test_a_mean_that_is_kept_beside_its_variance_may_be_a_running_one(shape, keepdims):
    inputs = f"inputs:\n  x: integers(f32{shape}, -90, 90)\n"
    subject = case_of(
        f"{inputs}graph:\n  m: reduce_mean(x, [1], {str(keepdims).lower()})\n"
        f"  v: reduce_mean(square(x - {'m' if keepdims else 'reshape(m, [-1, 1])'}), [1], true)\n"
        "  y: m * 0.125\noutputs: [y, v]"
    )
    mean, variance = welford(subject.inputs["x"])
    y = mean.reshape(subject.expected["y"].shape) / 8
    assert is_not_wrong(subject.check({"y": y, "v": variance}))
    assert not is_not_wrong(subject.check({"y": y * F32(1.0001), "v": variance}))
    alone = case_of(f"{inputs}graph:\n  y: reduce_mean(x, [1], true)")
    assert not is_accepted(alone, welford(alone.inputs["x"])[0])


def test_layer_norm_refuses_a_cancelling_or_unbiased_variance():
    subject = make_case("layer_norm(x)", x="normal(f32[9, 65], 1000, 1)")
    x = subject.inputs["x"]
    mean = x.mean(1, keepdims=True)
    assert not is_accepted(
        subject, (x - mean) / np.sqrt((x * x).mean(1, keepdims=True) - mean * mean)
    )
    subject = make_case("layer_norm(x)", x="f32[9, 4099]")
    x = subject.inputs["x"]
    centred = x - x.mean(1, keepdims=True)
    assert not is_accepted(subject, centred / np.sqrt(x.var(1, ddof=1, keepdims=True) + 1e-5))


def test_batch_norm_fits_one_multiply_and_add():
    parameters = dict.fromkeys("sb", "f32[64]")
    subject = make_case(
        "batch_norm(x, s, b, m, v)",
        x="normal(f32[99, 64], 50, 1)",
        **parameters,
        m="normal(f32[64], 50, 1)",
        v="uniform(f32[64], 0, 1)",
    )
    x, s, b, m, v = subject.inputs.values()
    gain = s / np.sqrt(v + F32(1e-5))
    assert is_accepted(subject, x * gain + (b - m * gain))
    assert not is_accepted(subject, (x - m) * s / np.sqrt(v) + b)


def online_attention(q, k, v, block=8):
    peak, total, y = F32(-np.inf), F32(0), F32(0)
    for start in range(0, len(k), block):
        keys, values = (each[start : start + block].astype(F32) for each in (k, v))
        scores = q.astype(F32) @ keys.T * F32(q.shape[1] ** -0.5)
        higher = np.maximum(peak, scores.max(1, keepdims=True))
        weights, decay = np.exp(scores - higher), np.exp(peak - higher)
        total = total * decay + weights.sum(1, keepdims=True)
        y, peak = y * decay + weights.astype(q.dtype).astype(F32) @ values, higher
    return y / total


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_attention_fits_an_online_softmax_but_not_a_lost_key(dtype):
    inputs = dict.fromkeys("qkv", f"normal({dtype}[129, 24], 0, 1)")
    subject = make_case("attention(q, k, v)", **inputs)
    q, k, v = subject.inputs.values()
    assert is_accepted(subject, online_attention(q, k, v))
    assert not is_accepted(subject, online_attention(q, k[:-1], v[:-1]))


def test_einsum_fits_any_order_of_three_operands():
    subject = make_case('einsum([a, b, c], "ij,jk,kl")', **dict.fromkeys("abc", "f32[33, 33]"))
    a, b, c = subject.inputs.values()
    assert is_accepted(subject, (a @ b) @ c)
    assert is_accepted(subject, a @ (b @ c))
    assert is_accepted(subject, np.einsum("ij,jk,kl", a, b, c))
    assert not is_accepted(subject, a.astype(np.float16) @ b @ c)


def test_a_product_may_overflow_or_underflow_on_the_way():
    rows = "[[1e30, 1e30, 1e-30, 1e-30], [1e-30, 1e-30, 1e30, 1], [2, 3, 0.1, -5]]"
    subject = make_case("reduce_prod(x, 1)", x=f"values(f32[3, 4], {rows})")
    with np.errstate(all="ignore"):
        for order in itertools.permutations(range(4)):
            assert is_accepted(subject, subject.inputs["x"][:, order].cumprod(1)[:, -1])
    assert not is_accepted(subject, [1, 1e-30, -3.0001])


def test_any_is_certain_if_one_element_is():
    subject = make_case(
        "reduce_any(x * 0.1 > 0.3, 1)", x="values(f32[3, 2], [[3, 9], [3, 0], [0, 1]])"
    )
    accepted = [y for y in itertools.product([0, 1], repeat=3) if is_accepted(subject, y)]
    assert accepted == [(1, 0, 0), (1, 1, 0)]


def test_a_mean_of_shorts_does_not_wrap_its_count():
    subject = make_case("reduce_mean(x, accumulate=i16)", x="full(i16[65536], 0)")
    assert "arith.constant 65536 : i32" in subject.mlir()
    assert make_case("reduce_mean(x)", x="full(i16[65536], -7)").expected["y"] == -7


@pytest.mark.parametrize("family", ["reductions", "products", "norms", "pooling"])
def test_no_shipped_case_passes_with_a_zeroed_or_negated_result(family):
    paths = sorted(set((ROOT / "specs" / family).glob("*.yaml")))
    specs = [opspec.load(path) for path in paths if path.stem != "known-failures"]
    for subject in (each for spec in specs for each in spec.cases(seed=1)):
        right = subject.expected
        verdict = subject.check(right)
        assert verdict.ok, subject.id
        assert all(re.search("empty|unchecked|lose one unseen", w) for w in verdict.warnings), (
            subject.id
        )
        assert verdict.checked > 0.85, subject.id
        for name, y in ((name, y) for name, y in right.items() if y.size):
            for wrong in (np.zeros_like(y), ~y if y.dtype == bool else -y):
                assert not subject.check({**right, name: wrong}).ok, (subject.id, name)
