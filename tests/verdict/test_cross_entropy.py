"""Cross entropy passes as fused kernels compute it, and fails with their usual mistakes."""

import numpy as np
import pytest

from kernels import F32
from support import case_of, error_of


def fused(x, labels, weight, smoothing, reduction, mistake=""):
    """From each row's log-sum-exp, with the loss and the gradient stored in the dtype of x."""

    def store(a):
        return F32(a).astype(x.dtype).astype(F32)

    scores, weight, even = F32(x), F32(weight), F32(smoothing / x.shape[1])
    counts = (labels >= 0) & (labels < x.shape[1] - (mistake == "no last class"))
    places, rows = np.where(counts, labels, 0), np.arange(len(x))
    top = scores.max(1, keepdims=True) * F32(mistake != "no maximum")
    lse = top + np.log(np.exp(scores - top).sum(1, keepdims=True))
    own = weight[places] * F32(1 - smoothing)
    losses = own * (lse[:, 0] - scores[rows, places])
    losses += even * lse[:, 0] * weight.sum() - (even * scores * weight).sum(1)
    dx = np.exp(scores - lse) * (own + even * weight.sum())[:, None] - even * weight
    dx[rows, places] -= own
    counted = weight[places][counts | (mistake == "counts the holes")]
    total = counted.sum() if reduction == "mean" else F32(1)
    losses = store(np.where(counts, losses / total, 0))
    dx = np.where(counts[:, None], dx / total, 0)
    y = losses if reduction == "none" else losses.sum()
    return {"y": np.asarray(y).astype(x.dtype), "dx": dx.astype(x.dtype)}


def judge(dtype, smoothing, reduction, mistake=""):
    """The verdict on each data set. Only a smoothed loss has weights."""
    options = f"{'w' if smoothing else None}, label_smoothing={smoothing}, reduction={reduction}"
    given = case_of(f"""
        inputs:
          x: {dtype}[24, 100]
          labels: i64[24]
        constants:
          w: uniform({dtype}[100], 0.25, 2)
        graph:
          y: cross_entropy(x, labels, {options})
          dx: grad(y, x, 1)
        outputs: [y, dx]
        """)
    weight = given.constants["w"] if smoothing else np.ones(100)
    with np.errstate(all="ignore"):
        return {
            case.data_set: case.check(
                fused(*case.inputs.values(), weight, smoothing, reduction, mistake)
            )
            for case in given.datasets()[1:]
        }


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize(
    ("smoothing", "reduction"), [(0, "mean"), (0, "none"), (0.1, "mean"), (0.1, "none"), (0, "sum")]
)
def test_a_fused_kernel_passes(dtype, smoothing, reduction):
    verdicts = judge(dtype, smoothing, reduction)
    assert {"indices", "wide", "negative"} <= verdicts.keys()
    assert not [f"{name}: {each}" for name, each in verdicts.items() if not each.ok]


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize(
    ("mistake", "data_set"),
    [("no maximum", "wide"), ("no last class", "indices"), ("counts the holes", "indices")],
)
def test_further_data_shows_a_mistake(dtype, mistake, data_set):
    assert judge(dtype, 0, "mean", mistake)[data_set].status == "wrong_result"


def test_a_mean_in_bf16_that_is_a_hundredth_off_fails():
    case = case_of("""
        inputs: {x: 'bf16[64, 500]', labels: 'integers(i32[64], 0, 499)'}
        graph: {y: 'cross_entropy(x, labels)'}
        """)
    assert case.check({"y": F32(case.expected["y"]) * F32(1.01)}).status == "wrong_result"


def test_a_class_that_is_masked_out_leaves_the_loss_finite():
    case = case_of("""
        inputs: {x: 'values(f32[2, 3], [0, -inf, 0, 1, 1, -inf])'}
        graph: {y: 'cross_entropy(x, [0, 1])', dx: 'grad(y, x)'}
        outputs: [y, dx]
        """)
    dx = F32([[-0.25, 0, 0.25], [0.25, -0.25, 0]])
    assert case.check({"y": F32(np.log(2)), "dx": dx}).ok


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("x, [0, 1, 2]", "labels must be integers of the shape [2], got i32[3]"),
        ("x, x[:, 0]", "labels must be integers of the shape [2], got f32[2]"),
        ("x, [0, 1], x[:, 0]", "weight needs a float for each of the 3 classes of f32[2, 3]"),
        ("x, [0, 1], label_smoothing=2", "label_smoothing must be 0 to 1, got 2"),
        ("x[:, :0], [0, 1]", "classes on axis 1, got f32[2, 0]"),
    ],
)
def test_a_broken_rule_is_told_with_its_values(call, message):
    assert message in error_of(f"inputs:\n  x: f32[2, 3]\ngraph:\n  y: cross_entropy({call})")
