"""The shape rules of the products."""

import pytest

from support import error_of

INPUTS = 'inputs: {a: "f32[2, 3]", stack: "f32[4, 3, 3]", n: "i8[3, 3]"}'


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("matmul(a, a)", "inner extents must be equal, got 3 of f32[2, 3] and 2 of f32[2, 3]"),
        ("matmul(a, a[0, 0])", "needs at least one axis on each side, got f32[2, 3] and f32"),
        ("matmul(stack, stack[:3])", "shapes must broadcast, got [4] and [3]"),
        ("gemm(stack, a)", "needs two matrices, got f32[4, 3, 3] and f32[2, 3]"),
        ("gemm(a, a, a, trans_b=true)", "c must broadcast to [2, 2], got f32[2, 3]"),
        ("gemm(n, n, alpha=0.5)", "alpha must be a whole number that i32 holds, got 0.5"),
        ("matmul_integer(a, n)", "needs matrices of i8 or u8, or stacks of them, got f32[2, 3]"),
        ("matmul_integer(n, n, 0.5)", "a_zero_point must be an integer, got f32"),
        ("matmul_integer(n, n, 0, [1, 2])", "b_zero_point must broadcast to [3, 3], got i32[2]"),
        ("attention(a, a, stack)", "v [..., S, V], got f32[2, 3], f32[2, 3] and f32[4, 3, 3]"),
        ("attention(a, a, a, a)", "mask must broadcast to [2, 2], got f32[2, 3]"),
        ("attention(stack, stack, stack, n)", "mask must be bool or float, got i8[3, 3]"),
        ("attention(stack, stack[:3], stack[:3])", "4 heads of f32[4, 3, 3] must be a multiple of"),
        ("attention(a, a, a, window=0)", "window must be from 1 to 2^28, got 0"),
        ("attention(a, a, a, offset=1)", "offset has no effect without causal or window"),
        ("attention(a, a, a, causal=true, offset=0.5)", "offset must be an integer, got f32"),
        ("attention(a, a, a, softcap=0)", "softcap must be above 0"),
        ("rotary_embedding(a, a, a)", "with 2R up to E, got f32[2, 3], f32[2, 3] and f32[2, 3]"),
        ('einsum([a], "i1")', "equation must be letters and ..."),
        ('einsum([a], "ij,jk")', "the equation has 2 operands, got 1 tensors"),
        ('einsum([a], "ijk")', "'ijk' must name each of the 2 axes of f32[2, 3]"),
        ('einsum([a], "ii")', "'i' must have one extent, got 2 and 3"),
        ('einsum([a], "ij->ik")', "must come from the operands and not repeat, got 'ik'"),
    ],
)
def test_a_broken_rule_is_told_with_its_values(call, message):
    assert message in error_of(f"{INPUTS}\ngraph:\n  y: {call}")
