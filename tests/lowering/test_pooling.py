"""The shape rules of pooling."""

import pytest

from support import error_of

INPUTS = 'inputs: {x: "f32[1, 2, 5, 5]"}'


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("max_pool(x, 6)", "the window spans [6, 6] and the padded input is [5, 5]"),
        (
            "max_pool(x, 7, 2, ceil_mode=true)",
            "the window spans [7, 7] and the padded input is [5, 5]",
        ),
        (
            "max_pool(x, [2, 2, 2])",
            "window needs one value, or one for each of 2 spatial axes, got 3",
        ),
        ("max_pool(x[0, 0], 2)", "needs rank 3 to 5"),
        ("avg_pool(x, 2, 0)", "stride must be at least 1, got [0]"),
        ("avg_pool(convert(x, u8), 2)", "needs a float tensor, got u8[1, 2, 5, 5]"),
        ("lp_pool(x, 2, p=0)", "p must be at least 1, got 0"),
        ("upsample(x, 0)", "scale must be at least 1, got [0]"),
    ],
)
def test_a_broken_rule_is_told_with_its_values(call, message):
    assert message in error_of(f"{INPUTS}\ngraph:\n  y: {call}")
