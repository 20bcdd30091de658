"""The shape rules of the reductions and ranking."""

import pytest

from support import error_of

INPUTS = 'inputs: {x: "f32[2, 3]", whole: "i32[2, 3]"}'


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("reduce_sum(x, 2)", "axis 2 is out of range for rank 2"),
        ("reduce_max(x, [1, -1])", "axes must not repeat, got [1, -1]"),
        ("reduce_sum(x, accumulate=i32)", "f32 cannot accumulate in i32"),
        ("reduce_prod(x, accumulate=f8e5m2)", "f32 cannot accumulate in f8e5m2"),
        ("reduce_mean(whole[:, :0], 1)", "an integer mean needs an element, got i32[2, 0]"),
        ("reduce_l1(x > 0)", "needs a tensor of numbers, got bool[2, 3]"),
        ("reduce_l2(whole)", "needs a float tensor, got i32[2, 3]"),
        ("reduce_log_sum_exp(whole)", "needs a float tensor, got i32[2, 3]"),
        ("log_softmax(x, -3)", "axis -3 is out of range for rank 2"),
        ("cumsum(x[0, 0], 0)", "axis 0 is out of range for rank 0"),
        ("argmax(x[:, :0], 1)", "needs an element along axis 1, got f32[2, 0]"),
        ("top_k(x, 4)", "k must be 0 to 3 for f32[2, 3], got 4"),
        ("top_k(x, -1, axis=0)", "k must be 0 to 2 for f32[2, 3], got -1"),
    ],
)
def test_a_broken_rule_is_told_with_its_values(call, message):
    assert message in error_of(f"{INPUTS}\ngraph:\n  y: {call}")
