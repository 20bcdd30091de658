"""A fused kernel passes against a formula that is written out, and fails if it is 5% too large."""

import numpy as np
import pytest

from kernels import F32, softmax
from support import case_of

ROWS = "axes=1, keepdims=true"
POWERS = f"m: reduce_max(x, {ROWS})", "s: x - m", "e: exp(s)", f"total: reduce_sum(e, {ROWS})"


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def log_sum_exp(x):
    top = x.max(1, keepdims=True)
    return top + np.log(np.exp(x - top).sum(1, keepdims=True))


# Each backward kernel is given a way to round what it saved.
def sigmoid_backward(r, x, dy):
    return dy * r(sigmoid(x)) * (1 - r(sigmoid(x)))


def silu_backward(r, x, dy):
    return dy * sigmoid(x) * (1 + x * (1 - sigmoid(x)))


def tanh_backward(r, x, dy):
    return dy * (1 - r(np.tanh(x)) ** 2)


def softmax_backward(r, x, dy):
    y = r(softmax(x))
    return y * (dy - (dy * y).sum(1, keepdims=True))


def log_softmax_backward(r, x, dy):
    shifted = x - x.max(1, keepdims=True)
    return dy - np.exp(r(shifted - log_sum_exp(shifted))) * dy.sum(1, keepdims=True)


def log_sum_exp_backward(r, x, dy):
    return dy * np.exp(r(x - r(log_sum_exp(x))))


def layer_norm_backward(r, x, dy):
    """As PyTorch's on the CPU, with the mean folded into a constant of each row."""
    mean, reciprocal = x.mean(1, keepdims=True), (x.var(1, keepdims=True) + F32(1e-5)) ** -0.5
    dy_mean = dy.mean(1, keepdims=True)
    slope = (dy_mean * mean - (dy * x).mean(1, keepdims=True)) * reciprocal**3
    return reciprocal * dy + slope * x + (-slope * mean - dy_mean * reciprocal)


BACKWARD = {
    "sigmoid": ("1 / (1 + exp(-x))", sigmoid_backward),
    "silu": ("x / (1 + exp(-x))", silu_backward),
    "tanh": ("2 / (1 + exp(-2 * x)) - 1", tanh_backward),
    "softmax": (*POWERS, "e / total", softmax_backward),
    "log_softmax": (*POWERS, "s - log(total)", log_softmax_backward),
    "log_sum_exp": (*POWERS, "log(total) + m", log_sum_exp_backward),
    "layer_norm": (
        f"d: x - reduce_mean(x, {ROWS})",
        f"d / sqrt(reduce_mean(d * d, {ROWS}) + 1e-5)",
        layer_norm_backward,
    ),
}


def make_case(inputs, *lines):
    """The last line gives the one output."""
    graph = "".join(f"  {line}\n" for line in lines)
    return case_of(f"inputs: {inputs}\ngraph:\n{graph}outputs: [{lines[-1].split(':')[0]}]")


@np.errstate(all="ignore")
def run_kernel(case, kernel, gain=1):
    ((name, expected),) = case.expected.items()
    y = kernel(*map(F32, case.inputs.values()))
    return case.check({name: (y * F32(gain)).astype(expected.dtype)})


def assert_judged_fairly(given, kernel):
    for case in given.datasets():
        verdict = run_kernel(case, kernel)
        assert verdict.ok, f"{case}: {verdict}"
    assert run_kernel(given, kernel, 1.05).status == "wrong_result"


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("name", BACKWARD)
def test_a_backward_kernel_may_work_from_what_it_saved(name, dtype):
    *steps, formula, kernel = BACKWARD[name]
    inputs = {"x": f"{dtype}[8, 50]", "dy": f"{dtype}[8, {1 if name == 'log_sum_exp' else 50}]"}
    case = make_case(inputs, *steps, f"dx: grad({formula}, x, dy)")
    held = case.inputs["x"].dtype
    assert_judged_fairly(case, lambda x, dy: kernel(lambda y: F32(y.astype(held)), x, dy))


@pytest.mark.parametrize(
    "loss",
    ["-reduce_sum(log_softmax(x) * hot, 1)", "reduce_log_sum_exp(x, 1) - reduce_sum(x * hot, 1)"],
)
def test_cross_entropy_may_take_off_its_label_before_it_scales(loss):
    inputs = {"x": "normal(f32[256, 50], 0, 6)", "t": "integers(i32[256], 0, 49)", "dy": "f32[256]"}
    case = make_case(inputs, "hot: one_hot(t, 50, dtype=f32)", f"dx: grad({loss}, x, dy)")
    assert_judged_fairly(
        case, lambda x, t, dy: (softmax(x) - F32(t[:, None] == np.arange(50))) * dy[:, None]
    )


def test_a_backward_kernel_may_save_the_result_after_its_cast():
    inputs = {"x": "bf16[8, 50]", "dy": "bf16[8, 50]"}
    case = make_case(inputs, "dx: grad(convert(softmax(convert(x, f32)), bf16), x, dy)")
    held = case.inputs["x"].dtype
    assert_judged_fairly(case, lambda x, dy: softmax_backward(lambda y: F32(y.astype(held)), x, dy))


def test_each_use_of_a_cast_may_round_its_own_gradient():
    def kernel(x, dy):
        reciprocal = (np.mean(x * x, 1, keepdims=True) + F32(1e-5)) ** -0.5
        through_norm = x * np.mean(dy * x, 1, keepdims=True) * reciprocal**3
        return F32(np.float16(dy * reciprocal) - np.float16(through_norm))

    inputs = {"x": "f16[6, 96]", "dy": "f16[6, 96]"}
    case = make_case(inputs, "dx: grad(convert(rms_norm(convert(x, f32)), f16), x, dy)")
    assert_judged_fairly(case, kernel)


def test_a_flash_kernel_may_take_the_weights_from_the_log_sum_exp():
    def kernel(q, k, v, dy):
        return np.exp((q * F32(0.3)) @ k - log_sum_exp(q @ k * F32(0.3))).T @ dy

    large = "normal(f32[{}], 0, 12)"
    inputs = {"q": large.format("24, 4"), "k": large.format("4, 24")}
    inputs |= {"v": "f32[24, 8]", "dy": "f32[24, 8]"}
    assert_judged_fairly(make_case(inputs, "dv: grad(softmax(q @ k * 0.3) @ v, v, dy)"), kernel)


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize(
    ("formula", "kernel"),
    [
        ("a + b + c", lambda r, a, b, c: a + r(b + c)),
        ("a * b * c", lambda r, a, b, c: a * r(b * c)),
        ("a * c + b * c", lambda r, a, b, c: r(a + b) * c),
    ],
)
def test_sums_and_products_may_be_regrouped(formula, kernel, dtype):
    case = make_case(dict.fromkeys("abc", f"normal({dtype}[4000], 0, 1)"), f"y: {formula}")
    held = case.inputs["a"].dtype
    assert_judged_fairly(case, lambda *abc: kernel(lambda y: F32(y.astype(held)), *abc))


def test_a_difference_may_not_be_multiplied_out():
    inputs = {"a": "uniform(f32[99], 100, 101)", "b": "uniform(f32[99], 100, 101)", "c": "f32[99]"}
    case = make_case(inputs, "y: (a - b) * c")
    assert run_kernel(case, lambda a, b, c: a * c - b * c).status == "wrong_result"


def test_an_epsilon_may_not_be_added_before_a_difference():
    case = make_case({"p": "values(f32[2], [1, 0.5])"}, "y: 1 - p + 1e-9")
    assert run_kernel(case, lambda p: 1 - p + F32(1e-9)).ok
    assert run_kernel(case, lambda p: 1 + F32(1e-9) - p).status == "wrong_result"


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize(
    ("lines", "stable"),
    [
        (["y: log(1 + exp(x))"], lambda x, dy: np.logaddexp(x, 0)),
        (["e: exp(x)", f"y: e / reduce_sum(e, {ROWS})"], lambda x, dy: softmax(x)),
        (
            ["e: exp(x)", f"dx: grad(e / reduce_sum(e, {ROWS}), x, dy)"],
            lambda x, dy: softmax_backward(F32, x, dy),
        ),
        (["dx: grad(x / (1 + exp(-x)), x, dy)"], lambda x, dy: silu_backward(F32, x, dy)),
    ],
)
def test_a_stable_kernel_passes_where_the_bind_to_opmula_overflows(lines, stable, dtype):
    inputs = {"x": f"normal({dtype}[32, 50], 0, 60)", "dy": f"{dtype}[32, 50]"}
    case = make_case(inputs, *lines)
    assert run_kernel(case, stable).ok
    assert not run_kernel(case, stable, 1.05).ok


def test_a_kernel_may_still_overflow_as_it_is_written():
    case = make_case({"x": "values(f32[2], [100, 1])"}, "y: log(1 + exp(x))")
    assert run_kernel(case, lambda x: np.log(1 + np.exp(x))).ok
    assert not run_kernel(case, lambda x: np.log(1 + np.exp(np.minimum(x, 88)))).ok


def test_an_overflow_that_the_graph_asks_about_must_happen():
    case = make_case({"x": "values(f32[2], [1e30, 1])"}, "y: isinf(x * x)")
    assert case.check({"y": np.array([True, False])}).ok
    assert not case.check({"y": np.array([False, False])}).ok


@pytest.mark.parametrize("formula", ["clip(x, 0, 6)", "minimum(maximum(x, 0), 6)"])
def test_either_slope_is_right_exactly_at_a_kink(formula):
    inputs = {"x": f"values(f32[24], {[0, 6, 7, *np.linspace(1, 5, 21).tolist()]})"}
    case = make_case(inputs, f"dx: grad({formula}, x, 1)")
    assert run_kernel(case, lambda x: F32((x > 0) & (x < 6))).ok
    assert run_kernel(case, lambda x: F32((x >= 0) & (x <= 6))).ok
    assert run_kernel(case, lambda x: F32(x > 0)).status == "wrong_result"


def test_a_running_mean_of_whole_numbers_passes_as_a_result():
    case = case_of(
        "inputs: {x: 'integers(f32[8, 1000], 1000, 1001)'}\n"
        "graph: {mean: 'reduce_mean(x, -1, true)', y: x - mean}\n"
        "outputs: [mean, y]"
    )
    x, mean = case.inputs["x"], np.zeros((8, 1), np.float32)
    for n in range(1000):
        mean += (x[:, n : n + 1] - mean) / np.float32(n + 1)
    assert case.check(case.expected | {"mean": mean}).ok
    assert not case.check(case.expected | {"mean": mean * np.float32(1.001)}).ok
