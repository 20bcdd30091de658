import pytest

from support import error_of

SPEC = """
inputs:
  x: f32[2, 3]
  i: i64[4, 2]
graph:
  y: {}
"""


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("gather(x, x)", "indices must be integers, got f32[2, 3]"),
        ("gather(x, i, 2)", "axis 2 is out of range for rank 2"),
        ("gather(x[:0], i)", "f32[0, 3] has no element for an index to reach"),
        ("scatter_nd(x[:, :0], i[0], 1)", "f32[2, 0] has no element for an index to reach"),
        ("gather_elements(x, i[0])", "indices must have the rank of f32[2, 3], got i64[2]"),
        ("gather_elements(x, i, 1)", "longer than f32[2, 3] only on axis 1, got i64[4, 2]"),
        ("gather_nd(x, transpose(i))", "must be from 1 to 2 for f32[2, 3], got i64[2, 4]"),
        ("gather_nd(x, i, 2)", "batch_dims must be from 0 to 1, got 2"),
        ("gather_nd(x, i, 1)", "the first 1 extents must be equal, got f32[2, 3] and i64[4, 2]"),
        ("gather_nd(x, 0)", "needs at least one axis in each of f32[2, 3] and i32"),
        ("scatter_elements(x, i, x)", "updates must have the shape [4, 2], got f32[2, 3]"),
        ("scatter_nd(x, i, x)", "updates must have the shape [4], got f32[2, 3]"),
        ("scatter_nd(x > 0, i[0], true, add)", "needs a tensor of numbers, got bool[2, 3]"),
        ("one_hot(i, -1)", "depth must not be negative, got -1"),
        ("one_hot(i, 3, 3)", "axis 3 is out of range for rank 3"),
        ("eye(f32[3])", "needs at least two axes, got f32[3]"),
        ("tril(x[0])", "needs at least two axes, got f32[3]"),
    ],
)
def test_a_broken_rule_is_told_with_its_values(expression, message):
    assert message in error_of(SPEC.format(expression))
