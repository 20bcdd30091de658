"""The bound stays flat with depth, and still holds where errors jump, lean or gather."""

import ml_dtypes
import numpy as np
import pytest

import kernels
import opspec
from kernels import F32
from support import ROOT, case_of

TRANSFORMERS = opspec.load(ROOT / "specs/models/transformer.yaml").cases("all")
LAYERS = """
define:
  dense(x, n): x @ normal(T[shape(x)[1], n], 0, shape(x)[1] ** -0.5)
  layer(x): {layer}
  four(x): layer(layer(layer(layer(x))))
let: {{T: {dtype}}}
inputs:
  x: {x}
graph:
  y: four(four(x))
"""


def layers(layer, dtype, x="normal(T[48, 32], 0, 1)", seed=0):
    return case_of(LAYERS.format(layer=layer, dtype=dtype, x=x), seed)


def product(x, w):
    return (F32(x) @ F32(w)).astype(x.dtype)


def median_share(case):
    (y,) = case._oracle.get_criteria().expectations
    return np.median(y.allowed) / np.sqrt(np.mean(y.value**2))


@pytest.mark.parametrize("case", TRANSFORMERS, ids=lambda case: case.id)
def test_twelve_blocks_are_judged_closely(case):
    assert median_share(case) <= {"f32": 1e-4, "f16": 0.03, "bf16": 0.15}[case.variables["T"]]
    right = case.check({"y": kernels.transformer(case)})
    assert (right.ok, right.checked, right.warnings) == (True, 1, ())
    for block in range(12):
        peeked = {"y": kernels.transformer(case, peeking=block)}
        assert not case._oracle.judge(peeked, diagnose=False).ok
    assert not case.check({"y": np.full_like(case.expected["y"], np.nan)}).ok


def test_the_bound_is_the_same_every_time():
    first, second = (layers("layer_norm(x + dense(x, 32))", "f16") for _ in range(2))
    (a,), (b,) = (case._oracle.get_criteria().expectations for case in (first, second))
    assert np.array_equal(a.allowed, b.allowed)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_outlier_channels_do_not_loosen_the_others(dtype):
    sizes = [60 if channel in (3, 17) else 1 for channel in range(32)]
    case = layers(f"x + dense(layer_norm(x) * values(T[32], {sizes}), 32) / 8", dtype)
    x = case.inputs["x"]
    weights = list(case.constants.values())
    for scale, w in zip(weights[::2], weights[1::2], strict=True):
        x = x + product(kernels.layer_norm(x) * scale, w) / x.dtype.type(8)
    assert case.check({"y": x}).ok
    assert not case.check({"y": F32(x) * (1.001 if dtype == "f32" else 1.1)}).ok


@pytest.mark.parametrize("seed", range(3))
def test_a_route_that_may_go_either_way_frees_only_its_own_token(seed):
    case = layers(
        "layer_norm(x + where(argmax(dense(x, 4), 1, keepdims=true) < 2, dense(x, 32), -x / 2))",
        "f16",
        "normal(T[256, 32], 0, 1)",
        seed,
    )
    x, weights = case.inputs["x"], list(case.constants.values())
    for router, expert in zip(weights[::2], weights[1::2], strict=True):
        chosen = product(x, router).argmax(1)[:, None] < 2
        x = kernels.layer_norm(x + np.where(chosen, product(x, expert), -x / 2))
    verdict = case.check({"y": x})
    assert verdict.ok
    assert verdict.checked > 0.7
    assert not case.check({"y": x * np.float16(1.05)}).ok


@pytest.mark.parametrize("seed", range(3))
def test_quantization_between_layers_may_round_either_way(seed):
    case = layers("layer_norm(x + dense(round(x * 32) / 32, 32))", "f32", seed=seed)
    x = wrong = case.inputs["x"]
    for w in case.constants.values():
        x = kernels.layer_norm(x + product(np.rint(x * 32) / 32, w))
        wrong = kernels.layer_norm(wrong + product(np.floor(wrong * 32) / 32, w))
    assert case.check({"y": x}).ok
    assert not case.check({"y": wrong}).ok


def test_small_updates_that_a_large_stream_loses_all_lean_one_way():
    case = layers("x + abs(dense(layer_norm(x), 32)) / 16", "bf16", "uniform(T[48, 32], 64, 96)")
    x = case.inputs["x"]
    for w in case.constants.values():
        x = x + np.abs(product(kernels.layer_norm(x), w)) / ml_dtypes.bfloat16(16)
    assert np.mean(x == case.inputs["x"]) > 0.9
    assert case.check({"y": x}).ok


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_weights_may_undo_an_earlier_layer(dtype):
    case = case_of(f"""
        inputs:
          x: normal({dtype}[64, 8], 0, 1)
          w: normal({dtype}[8, 8192], 0, 0.01)
        graph:
          y: tanh(x) @ w @ transpose(w)
    """)
    x, w = case.inputs.values()
    y = product(product(np.tanh(F32(x)).astype(x.dtype), w), w.T)
    assert case.check({"y": y}).ok
    assert not case.check({"y": F32(y) * 1.1}).ok
