"""A running product passes in the orders that scans take, and has a gradient at zeros."""

import numpy as np
import pytest

from gradient_checks import disagreement_with_differences
from support import case_of, program_of


def scan_by_doubling(x):
    y, reach = x.copy(), 1
    while reach < x.shape[1]:
        y[:, reach:] = y[:, reach:] * y[:, :-reach]
        reach *= 2
    return y


@pytest.mark.parametrize("x", ["f32[4, 300]", "uniform(f32[4, 2000], 0.6, 1.5)"])
def test_any_grouping_of_neighbours_passes_and_a_lost_factor_fails(x):
    case = case_of(f"inputs:\n  x: {x}\ngraph:\n  y: cumprod(x, 1)")
    x = case.inputs["x"]
    assert case.check({"y": x.cumprod(1)}).ok
    assert case.check({"y": scan_by_doubling(x)}).ok
    x[:, 1999 if x.shape[1] > 300 else 32] = 1
    assert case.check({"y": x.cumprod(1)}).status == "wrong_result"


def test_products_in_16_bits_need_the_liberty():
    case = case_of("inputs:\n  x: uniform(f16[4, 64], 0.75, 1.25)\ngraph:\n  y: cumprod(x, 1)")
    y = scan_by_doubling(case.inputs["x"])
    assert y.dtype == np.float16
    assert not case.check({"y": y}).ok
    assert case.check({"y": y}, "narrow_sums").ok


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_the_gradient_is_right_at_zeros(exclusive, reverse):
    program = program_of(f"""
        inputs:
          x: values(f64[4, 4], [0, 2, 3, 5, 2, 3, 5, 0, 2, 0, 3, 0, 2, 0, 0, 3])
        graph:
          y: cumprod(x, 1, {exclusive}, {reverse})
        """)
    assert not disagreement_with_differences(program)
