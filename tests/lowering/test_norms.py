"""The shape rules of the norms."""

import pytest

from support import error_of

INPUTS = 'inputs: {x: "f32[2, 6, 5]", c: "f32[6]"}'


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("batch_norm(x, c, c, c, c, layout=NWC)", "mean needs a value for each of the 5 channels"),
        ("batch_norm(x, c, c, c, c, layout=NHWC)", "layout NHWC has 4 axes, the tensor has 3"),
        ("batch_norm(c, c, c, c, c)", "needs a batch and channels, got f32[6]"),
        ("layer_norm(x, c)", "scale must broadcast to [2, 6, 5], got f32[6]"),
        ("layer_norm(x, epsilon=-1)", "epsilon must not be negative, got -1"),
        ("rms_norm(x, axis=3)", "axis 3 is out of range for rank 3"),
        ("rms_norm(convert(x, i8))", "needs a float tensor, got i8[2, 6, 5]"),
        ("instance_norm(x[0])", "needs a batch, channels and a spatial axis, got f32[6, 5]"),
        ("group_norm(x, groups=4)", "groups must divide the 6 channels of f32[2, 6, 5], got 4"),
        ("group_norm(x, groups=0)", "groups must divide the 6 channels of f32[2, 6, 5], got 0"),
        ("lrn(x, 0)", "size must be at least 1, got 0"),
    ],
)
def test_a_broken_rule_is_told_with_its_values(call, message):
    assert message in error_of(f"{INPUTS}\ngraph:\n  y: {call}")
