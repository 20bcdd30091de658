"""A deep graph takes one sampled walk, whose short cuts change no verdict."""

import numpy as np
import pytest

import kernels
from opspec.base.threads import use_threads
from opspec.reference import chains, noise, sampling, walks
from opspec.reference.bounded import Bounded, Error
from opspec.reference.evaluation import evaluate
from opspec_lowering.graph.dtypes import F32
from support import case_of

BLOCKS = """
define:
  dense(x): x @ normal(T[32, 32], 0, 0.18)
  block(x, mask): {block}
let: {{T: {dtype}}}
inputs:
  x: normal(T[{rows}, 16, 32], 0, 1)
graph:
  mask: where(iota(i32[16, 16], 1) < iota(i32[16, 16], 0) + {seen}, 0.0, -3.4028234663852886e38)
  y: block(block(block(x, mask), mask), mask)
"""
ATTENTION = "layer_norm(x + softmax(dense(x) @ transpose(x, [0, 2, 1]) + mask) @ dense(x))"
GATED = "x + dense(swish(dense(x * rsqrt(reduce_mean(x * x, -1, keepdims=true)))) * dense(x))"


def make_case(block, dtype="f32", seen=1, rows=2):
    return case_of(BLOCKS.format(block=block, dtype=dtype, seen=seen, rows=rows))


def evaluate_output(case):
    return evaluate(case._program.graph, case.inputs | case.constants, {}).outputs["y"]


def bound(case):
    return evaluate_output(case).bounded


@pytest.fixture
def sampled_walks(monkeypatch):
    made, start = [], walks.Walk.__init__

    def note(walk, sampled, *others, **named):
        made.extend([walk] * sampled)
        start(walk, sampled, *others, **named)

    monkeypatch.setattr(walks.Walk, "__init__", note)
    return made


def test_a_mask_that_may_overflow_takes_no_further_walk(sampled_walks):
    case = make_case(ATTENTION)
    x, weights = case.inputs["x"], list(case.constants.values())
    for query, value in zip(weights[::2], weights[1::2], strict=True):
        scores = np.where(np.tri(16, dtype=bool), x @ query @ x.swapaxes(1, 2), -np.inf)
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        x = kernels.layer_norm(x + powers / powers.sum(-1, keepdims=True) @ (x @ value))
    verdict = case.check({"y": x})
    (walk,) = sampled_walks
    assert len(walk.doubtful) == 3
    assert (verdict.ok, verdict.checked) == (True, 1)
    assert not case.check({"y": x * np.float32(1.001)}).ok


def test_an_overflow_that_reaches_the_output_is_followed_there():
    # The first query sees no key, so it is NaN on a device where the mask overflows.
    y = bound(make_case(ATTENTION, seen=0))
    assert np.isfinite(y.value).all()
    assert np.isinf(y.radius[:, 0]).all()


def test_an_overflow_that_changes_a_value_widens_its_bound():
    case = case_of("""
        define: {dense(x): "tanh(x @ normal(f16[32, 32], 0, 0.3))"}
        inputs: {x: "normal(f16[16, 32], 0, 1)"}
        graph:
          h: dense(dense(dense(dense(x))))
          y: 60000 / (1 + exp(h + 12))
    """)
    y = bound(case)
    overflows = y.value < 0.9
    assert overflows.any()
    assert case.check({"y": np.where(overflows, 0, y.value)}).ok


@pytest.mark.parametrize(
    ("block", "dtype"), [(ATTENTION, "f32"), (GATED, "f32"), (GATED, "bf16")], ids=range(3)
)
def test_bounds_that_are_not_carried_leave_that_of_the_output_as_it_was(monkeypatch, block, dtype):
    case = make_case(block, dtype)
    assert sampling.find_uncarried(case._program.graph.nodes, {"y"})
    quick = bound(case)
    monkeypatch.setattr(sampling, "find_uncarried", lambda *_: {})
    ratios = quick.radius / bound(case).radius
    assert ratios.mean() == pytest.approx(1, abs=0.02)
    assert 2 / 3 < ratios.min() <= ratios.max() < 3 / 2


def test_a_pole_behind_tokens_of_unlike_sizes_is_not_in_doubt():
    case = make_case(GATED.replace("x + ", "x * (1 + 1e4 * (iota(T[16, 1], 0) == 0)) + "))
    y = bound(case)
    assert np.median(y.radius[:, 1:] / np.abs(y.value[:, 1:])) < 1e-4
    assert np.isfinite(y.radius[:, 1:]).all()


@pytest.mark.parametrize("block", [ATTENTION, GATED], ids=range(2))
def test_samples_side_by_side_are_those_that_go_one_by_one(monkeypatch, block):
    case = make_case(block)
    together = bound(case)
    monkeypatch.setattr(sampling, "choose_axis", lambda *_: None)
    np.testing.assert_allclose(together.radius, bound(case).radius, rtol=1e-2)


@pytest.mark.parametrize("most", [1, 8])
def test_the_number_of_threads_changes_no_bound(monkeypatch, most):
    monkeypatch.setattr(noise, "_PIECE", 4096)
    monkeypatch.setattr(chains, "BLOCK", 512)
    monkeypatch.setattr(chains, "_SAMPLED_WHOLE", most)
    case, radii = make_case(GATED, "bf16"), []
    for count in (1, 3):
        with use_threads(count):
            radii.append(bound(case).radius)
    assert np.array_equal(*radii)


@pytest.mark.parametrize("part", ["scatter", "drift"])
def test_noise_is_as_large_as_the_error(part):
    value = np.random.default_rng(0).uniform(1, 2, 20_000)
    sizes = {"scatter": np.zeros(()), "drift": np.zeros(()), part: value * 1e-3}
    own = Bounded(value, F32, Error(value, **sizes))
    samples = np.tile(value, (16, 1))
    noise.add_noise(own, samples, seed=0)
    shares = (samples[1:] / value - 1) * 1e3
    assert 0.98 < np.sqrt(np.mean(shares**2)) < 1.15
    # Only a drift survives a mean over the elements.
    assert (np.sqrt(np.mean(shares.mean(1) ** 2)) > 0.15) == (part == "drift")


@pytest.mark.parametrize(
    ("block", "seen"), [(ATTENTION, 1), (ATTENTION, 0), (GATED, 1)], ids=range(3)
)
def test_vast_tensors_take_their_samples_in_blocks(monkeypatch, block, seen):
    case = make_case(block.replace("layer_norm", "tanh"), seen=seen, rows=8)
    whole = evaluate_output(case)
    monkeypatch.setattr(chains, "BLOCK", 1024)
    monkeypatch.setattr(chains, "_SAMPLED_WHOLE", 1)
    sizes, add_noise = [], sampling.add_noise
    monkeypatch.setattr(
        sampling, "add_noise", lambda y, *rest: sizes.append(y.size) or add_noise(y, *rest)
    )
    cut = evaluate_output(case)
    assert max(sizes) <= 2048 < whole.bounded.size
    is_known = np.isfinite(whole.bounded.radius)
    assert np.array_equal(np.isfinite(cut.bounded.radius), is_known)
    if seen:
        assert np.median(cut.bounded.radius / whole.bounded.radius) == pytest.approx(1, abs=0.15)
        assert cut.typical_share == pytest.approx(whole.typical_share, rel=0.3)
