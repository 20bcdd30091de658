"""A pass that a small, systematic mistake could hide behind says so."""

import numpy as np
import pytest

import kernels
from kernels import F32
from support import case_of


def truncated(values):
    stored = values.astype(np.float16)
    return (stored.view(np.uint16) - (np.abs(F32(stored)) > np.abs(values))).view(np.float16)


def test_truncation_that_fits_the_tolerance_is_pointed_out():
    case = case_of("""
        inputs:
          a: uniform(f16[8, 32768], 0, 1)
          b: uniform(f16[32768, 8], 0, 0.01)
        graph:
          y: a @ b
    """)
    y = F32(case.inputs["a"]) @ F32(case.inputs["b"])
    rounding, chopping = (case.check({"y": each}) for each in (np.float16(y), truncated(y)))
    assert (rounding.ok, chopping.ok) == (True, True)
    assert "may truncate" not in str(rounding)
    assert "may truncate" in str(chopping)


@pytest.mark.parametrize(
    ("x", "warns"),
    [
        ("uniform(f32[4, 100000], 0.1, 0.9)", True),
        ("uniform(f32[4, 5000], 0, 1)", False),
        ("f32[4, 100000]", False),
    ],
)
@pytest.mark.parametrize("op", ["reduce_sum", "reduce_mean"])
def test_a_sum_that_could_lose_a_term_says_so_unless_exact_data_is_tried(op, x, warns):
    case = case_of(f"inputs:\n  x: {x}\ngraph:\n  y: {op}(x, axes=1)")
    verdict = case.check(case.expected)
    assert verdict.ok
    assert ("could lose one unseen" in str(verdict)) == warns


def test_errors_that_are_large_throughout_are_pointed_out():
    case = case_of("inputs:\n  x: normal(f32[32, 1024], 0, 1)\ngraph:\n  y: layer_norm(x)")
    right = kernels.layer_norm(case.inputs["x"])
    assert case.check({"y": right}).warnings == ()
    (y,) = case._oracle.get_criteria().expectations
    verdict = case.check({"y": y.value + 0.6 * y.allowed})
    assert verdict.ok
    assert "times what roundings usually come to" in str(verdict)
