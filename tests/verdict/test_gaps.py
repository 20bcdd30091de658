"""A case passes only if, over all of its data sets together, it could have failed."""

import numpy as np
import pytest

from support import case_of, outcomes_of

POLE = "1 / (z / 3 * 3 - z)"
SPECS = {
    "a ninth is unchecked": ("x: f32[80]\n  z: f32[10]", f"concat([x * 2, {POLE}])", ""),
    "a tenth is unchecked": ("x: f32[90]\n  z: f32[10]", f"concat([x * 2, {POLE}])", ""),
    "NaN throughout": ("x: uniform(f32[64], -2, -1)", "log(x)", ""),
    "NaN as expected": ("x: uniform(f32[4], -2, -1)", "log(x)", "expect: {y: 'full(f32[4], nan)'}"),
    "NaN in the given data": ("x: f32[64]", "log(x - 3)", ""),
    "Inf throughout": ("x: uniform(f16[64], 20, 30)", "exp(x)", ""),
    "Inf as expected": ("x: uniform(f16[4], 20, 30)", "exp(x)", "expect: {y: 'full(f16[4], inf)'}"),
    "Inf that is passed on": ("x: values(f32[2], [1, inf])", "reduce_sum(x)", ""),
    "zeros would pass": ("x: uniform(f32[64], 1, 1.5)", "x * x", "tolerance: {f32: {atol: 2.5}}"),
    "zero is right": ("x: uniform(f32[64], 1, 2)", "relu(-x)", ""),
    "subnormals that may be flushed": ("a: edges(f32[41, 1])\n  b: edges(f32[41])", "a / b", ""),
    "other elements each time": ("x: f32[400]", "where(x > 0.6, 1 / (x / 3 * 3 - x), x)", ""),
}
INCONCLUSIVE = {"a ninth is unchecked", "NaN throughout", "Inf throughout", "zeros would pass"}


def text_of(name):
    return "inputs:\n  {}\ngraph:\n  y: {}\n{}".format(*SPECS[name])


@pytest.fixture(scope="module")
def outcomes():
    return dict(zip(SPECS, outcomes_of(*map(text_of, SPECS)).values(), strict=True))


@pytest.mark.parametrize("name", SPECS)
def test_a_run_is_inconclusive_if_no_data_set_could_have_failed(outcomes, name):
    assert outcomes[name].status == ("inconclusive" if name in INCONCLUSIVE else "passed")


def test_the_checked_share_is_that_of_all_data_sets_together(outcomes):
    name = "other elements each time"
    (alone,) = outcomes_of(text_of(name), data="given").values()
    assert alone.status == "inconclusive"
    assert alone.verdict.checked < 0.9 < outcomes[name].verdict.checked


@pytest.mark.parametrize("name", SPECS)
def test_a_check_of_the_given_data_agrees_unless_that_data_proves_nothing(name):
    case = case_of(text_of(name))
    is_blind = name in INCONCLUSIVE or name == "NaN in the given data"
    assert case.check(case.expected).status == ("inconclusive" if is_blind else "passed")


def test_an_unwritten_output_fails_with_the_data_that_was_found_for_it():
    cases = case_of(text_of("NaN in the given data")).datasets()
    verdicts = {c.data_set: c.check({"y": np.full(64, np.nan)}).status for c in cases}
    assert (verdicts["given"], verdicts["finite"]) == ("inconclusive", "wrong_result")
