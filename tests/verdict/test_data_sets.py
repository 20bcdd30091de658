"""Further data sets show the mistakes that default data hides, and raise no alarm of their own."""

import numpy as np
import pytest

import kernels
from kernels import F32
from opspec.reference.registry import REFERENCES
from opspec.verdict.datasets import goals, readers
from opspec_lowering.ops import OPS, Trait
from opspec_lowering.ops.record import Op
from opspec_lowering.ops.tensor import Ops, Tensor
from support import case_of


def case_with(inputs, y, more=""):
    return case_of(f"{more}\ninputs:\n  {inputs.replace('; ', chr(10) + '  ')}\ngraph:\n  y: {y}")


def one_pass_norm(x):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) / np.sqrt(np.mean(x * x, -1, keepdims=True) - mean * mean + F32(1e-5))


def pooled(x, padding):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1)], constant_values=padding)
    return np.lib.stride_tricks.sliding_window_view(padded, 3, -1).max(-1)


def product(a, b):
    return (F32(a) @ F32(b)).astype(a.dtype)


# The data set that shows it: inputs, the output, a right kernel and a wrong one.
MISTAKES = {
    "wide": (
        "x: f32[8, 64]",
        "softmax(x, -1)",
        kernels.softmax,
        lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True),
    ),
    "offset": ("x: f32[8, 64]", "layer_norm(x)", kernels.layer_norm, one_pass_norm),
    "tiny": (
        "x: f16[8, 64]",
        "layer_norm(x)",
        kernels.layer_norm,
        lambda x: kernels.layer_norm(x, epsilon=1e-6),
    ),
    "negative": (
        "x: f32[1, 2, 16]",
        "max_pool(x, 3, 1, padding=1)",
        lambda x: pooled(x, -np.inf),
        lambda x: pooled(x, -100),
    ),
    "ties": (
        "x: f32[8, 64]",
        "argmax(x, 1)",
        lambda x: x.argmax(1),
        lambda x: 63 - x[:, ::-1].argmax(1),
    ),
    "halves": ("x: f32[64]", "round(x)", lambda x: np.rint(x), lambda x: np.floor(x + F32(0.5))),
    "whole": (
        "a: f32[2, 131072]; b: f32[131072, 2]",
        "a @ b",
        product,
        lambda a, b: product(a[:, :-1], b[:-1]),
    ),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_data_set_shows_its_mistake_and_is_named(name):
    inputs, y, right, wrong = MISTAKES[name]
    cases = {each.data_set: each for each in case_with(inputs, y).datasets()}
    for each in cases.values():
        assert each.check({"y": right(**each.inputs)}).ok, each
    with np.errstate(all="ignore"):
        verdict = cases[name].check({"y": wrong(**cases[name].inputs)})
    assert not verdict.ok
    assert str(verdict).startswith(f"with the data set '{name}'")


def test_the_first_is_the_case_itself_and_the_rest_are_seeded():
    case = case_with("x: f32[8, 64]", "layer_norm(x)")
    first, *further = case.datasets()
    assert first is case
    assert [each.data_set for each in further] == ["offset", "tiny"]
    for one, again in zip(further, case.datasets()[1:], strict=True):
        assert np.array_equal(one.inputs["x"], again.inputs["x"])
        assert one.datasets() == [one]


@pytest.mark.parametrize(
    ("inputs", "y", "more"),
    [
        ("x: uniform(f32[8, 64], 0, 1)", "softmax(x, -1)", ""),
        ("x: f32[8]", "x + x", ""),
    ],
    ids=["a range with no room for more", "nothing to show"],
)
def test_some_cases_have_only_their_own_data(inputs, y, more):
    assert len(case_with(inputs, y, more).datasets()) == 1


def test_no_data_set_divides_by_zero_or_writes_one_place_twice():
    for each in case_with("a: i32[64]; b: i32[64]", "(a < b) & (a // b > 0)").datasets()[1:]:
        assert each.inputs["b"].all()
    scatter = case_with(
        "x: f32[4, 16]; at: i32[4, 8]; v: f32[4, 8]", "scatter_elements(x, at, v, 1)"
    )
    (indices,) = scatter.datasets()[1:]
    for line in indices.inputs["at"]:
        assert len(set(line) & set(range(16))) == 8


def test_the_tables_that_choose_data_name_only_real_ops():
    named = readers._KEEPING.union(readers._WITH_THRESHOLDS, goals.BY_NAME)
    named = named.union(*(ops for ops, _ in readers._FOR_HIDDEN_OPS.values()))
    assert named - REFERENCES.keys() == {"switch", "loop"}  # only MLIR has these


@pytest.mark.parametrize("traits", [(), (Trait.SOFTMAX,)], ids=["by its formula", "by a trait"])
def test_a_new_composite_gets_data_sets_with_no_table_of_its_own(monkeypatch, traits):
    def picked_loss(ops: Ops, logits: Tensor, labels: Tensor) -> Tensor:
        return -ops.gather_elements(ops.log_softmax(logits), ops.unsqueeze(labels, 1), 1)

    def reference(logits, labels):
        column = REFERENCES["unsqueeze"](labels, (1,))
        picked = REFERENCES["gather_elements"](REFERENCES["log_softmax"](logits, -1), column, 1)
        return REFERENCES["negative"](picked)

    picked_loss.__module__ = "opspec_lowering.ops.losses"
    op = Op("picked_loss", "losses", picked_loss, frozenset(traits), is_composite=True)
    monkeypatch.setitem(OPS, op.name, op)
    monkeypatch.setitem(REFERENCES, op.name, reference)

    def loss(x, t, peak=np.max):
        shifted = x - peak(x, 1, keepdims=True)
        picked = np.take_along_axis(shifted, np.clip(np.where(t < 0, t + 50, t), 0, 49)[:, None], 1)
        return np.log(np.exp(shifted).sum(1, keepdims=True)) - picked

    @np.errstate(all="ignore")
    def fails(kernel):
        return any(not each.check({"y": kernel(**each.inputs)}).ok for each in cases)

    cases = case_with("x: f32[16, 50]; t: i32[16]", "picked_loss(x * 0.5, t)").datasets()
    assert not fails(lambda x, t: loss(x / 2, t))
    assert fails(lambda x, t: loss(x / 2, t, peak=lambda *_, **__: 0))
    assert fails(lambda x, t: loss(x / 2, np.where((t > 16) & (t < 48), t + 1, t)))


@pytest.mark.parametrize("op", ["argmax", "reduce_max"])
def test_a_search_that_skips_the_last_element_fails(op):
    search = {"argmax": np.argmax, "reduce_max": np.max}[op]
    cases = case_with("x: f32[2, 5000]", f"{op}(x, 1)").datasets()
    assert all(each.check({"y": search(each.inputs["x"], 1)}).ok for each in cases)
    assert not all(each.check({"y": search(each.inputs["x"][:, :-1], 1)}).ok for each in cases)


def test_an_exact_sum_may_start_from_a_fraction():
    inputs = "a: f32[8, 512]; b: f32[512, 8]; c: uniform(f32[8], 0, 1)"
    for each in case_with(inputs, "a @ b + c").datasets():
        a, b, y = each.inputs.values()
        for k in range(512):
            y = y + a[:, k, None] * b[k]
        assert each.check({"y": y}).ok, each


@pytest.mark.parametrize(
    ("op", "formula"),
    [
        ("elu", lambda x: np.where(x > 0, x, np.exp(np.minimum(x, 0)) - 1)),
        ("hard_swish", lambda x: x * np.clip(x + 3, 0, 6) / 6),
        ("hard_swish", lambda x: x * np.clip(x * F32(1 / 6) + F32(0.5), 0, 1)),
        ("gelu", kernels.gelu),
    ],
)
def test_the_usual_formulas_pass_with_every_data_set(op, formula):
    for each in case_with("x: f32[4096]", f"{op}(x)").datasets():
        assert each.check({"y": formula(each.inputs["x"])}).ok, each
