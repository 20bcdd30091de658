"""Backward kernels that round as real ones do pass, and fail when they are 5% too large."""

import numpy as np
import pytest

from kernels import F32, softmax
from support import case_of


def flash(r, q, k, v, dy):
    """From the saved output and log-sum-exp, with k scaled first as Triton's tutorial has it."""
    scale, swap = F32(q.shape[-1] ** -0.5), np.matrix_transpose
    scores = q @ swap(k) * scale
    top = scores.max(-1, keepdims=True)
    total = top + np.log(np.exp(scores - top).sum(-1, keepdims=True))
    y = r(r(softmax(scores)) @ v)
    weights = np.exp(q @ swap(r(k * scale)) - total)
    d_scores = r(weights * (dy @ swap(v) - (dy * y).sum(-1, keepdims=True)))
    return d_scores @ k * scale, swap(d_scores) @ q * scale, swap(r(weights)) @ dy


def layer_norm(r, x, w, dy):
    mean, reciprocal = r(x.mean(-1, keepdims=True)), r((x.var(-1, keepdims=True) + 1e-5) ** -0.5)
    normal, g = r((x - mean) * reciprocal), r(dy * w)
    along = normal * (g * normal).mean(-1, keepdims=True)
    return (g - g.mean(-1, keepdims=True) - along) * reciprocal, r(dy * normal).sum(0)


def of_softmax(r, x, dy):
    y = r(softmax(x))
    return [r(dy * y) - y * r(dy * y).sum(-1, keepdims=True)]


def of_tanh(r, x, dy):
    return [dy * r(1 - r(r(np.tanh(x)) ** 2))]


# The forward pass, its inputs' shapes, and a backward kernel that is given a way to round.
KERNELS = [
    ("attention(q, k, v)", {name: [2, 40, 24] for name in "qkv"}, flash),
    ("layer_norm(x, w)", {"x": [32, 96], "w": [96]}, layer_norm),
    ("softmax(x)", {"x": [16, 50]}, of_softmax),
    ("tanh(x)", {"x": [500]}, of_tanh),
]


def backward_case(forward, shapes, dtype):
    inputs = {name: f"{dtype}{shape}" for name, shape in shapes.items()}
    names = ", ".join(f"d{name}" for name in shapes)
    of = f"[{', '.join(shapes)}]" if len(shapes) > 1 else "x"
    return case_of(f"""
        inputs: {inputs | {"dy": next(iter(inputs.values()))}}
        graph:
          {names}: grad({forward}, {of}, dy)
        """)


@pytest.mark.parametrize("keeps_f32", [False, True])
@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize(("forward", "shapes", "kernel"), KERNELS, ids=[k[0] for k in KERNELS])
def test_a_kernel_may_round_what_it_saves_and_between_steps(
    forward, shapes, kernel, dtype, keeps_f32
):
    given = backward_case(forward, shapes, dtype)
    held = given.inputs["dy"].dtype

    def results(case):
        stored = F32 if keeps_f32 else lambda x: F32(x.astype(held))
        made = kernel(stored, *map(F32, case.inputs.values()))
        return {f"d{name}": y.astype(held) for name, y in zip(shapes, made, strict=True)}

    for case in given.datasets():
        verdict = case.check(results(case))
        assert verdict.ok, f"{case}: {verdict}"
    right = results(given)
    for name, y in right.items():
        assert given.check(right | {name: (F32(y) * 1.05).astype(held)}).status == "wrong_result"


def test_a_liberty_reaches_inside_a_gradient():
    case = backward_case("rms_norm(x)", {"x": [8, 1024]}, "f16")
    x, dy = map(F32, case.inputs.values())
    squares = np.cumsum(np.float16(x * x), -1)[:, -1:]
    reciprocal = (F32(squares) / 1024 + F32(1e-5)) ** -0.5
    normal = x * reciprocal
    dx = np.float16((dy - normal * (dy * normal).mean(-1, keepdims=True)) * reciprocal)
    assert "--allow narrow_sums:" in str(case.check({"dx": dx}))
    assert case.check({"dx": dx}, "narrow_sums").ok


def test_a_convert_that_the_spec_asks_for_stays_exact():
    case = case_of("inputs: {x: 'f32[256]'}\ngraph: {y: 'convert(grad(x * x, x, 1), f16) * 3'}")
    assert not case.check({"y": np.float16(case.inputs["x"] * 6)}).ok


@pytest.mark.parametrize("rows", [24, 256])
def test_a_small_weight_gradient_shows_a_gain_under_narrow_sums(rows):
    def judge(case, gain):
        x, _, dy = map(F32, case.inputs.values())
        normal = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        terms = (dy * normal * F32(gain)).astype(case.inputs["w"].dtype)
        return case.check({"dw": np.add.accumulate(terms)[-1]}).status

    cases = case_of(f"""
        inputs: {{x: 'bf16[{rows}, 32]', w: 'bf16[32]', dy: 'bf16[{rows}, 32]'}}
        graph: {{dw: 'grad(layer_norm(x, w), w, dy)'}}
        allow: [narrow_sums]
        """).datasets()
    assert {judge(case, 1) for case in cases} == {"passed"}
    assert "wrong_result" in {judge(case, 1.05) for case in cases}
