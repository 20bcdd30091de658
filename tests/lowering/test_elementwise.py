import itertools

import pytest

from opspec_lowering.graph.dtypes import DTYPES
from support import case_of, error_of, program_of

INPUTS = """
inputs:
  x: f32[2, 6]
  v: f32[5]
  i: i32[2, 6]
  q: u8[2, 6]
  b: bool[2, 6]
graph:
  y: """


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("x + v", "shapes must broadcast, got [2, 6] and [5]"),
        ("clip(x, max=v)", "shapes must broadcast, got [2, 6] and [5]"),
        ("sin(i)", "needs a float tensor, got i32[2, 6]"),
        ("gelu(i)", "needs a float tensor, got i32[2, 6]"),
        ("b - b", "needs a tensor of numbers, got bool[2, 6]"),
        ("q + 256", "256 is not a value of u8"),
        ("pown(i, i)", "needs a float tensor"),
        ("pown(x, x)", "n must be an integer tensor, got f32[2, 6]"),
        ("x & i", "needs integers or bool, got f32[2, 6]"),
        ("b << b", "needs integers, got bool[2, 6]"),
        ("celu(x, alpha=0)", "alpha must not be 0"),
        ("gelu(x, approximate=erf)", "must be one of none, tanh"),
        ("bitcast(x[:, :3], f64)", "last axis that holds whole elements of f64, got f32[2, 3]"),
        ("bitcast(b, u8)", "bool has no fixed bits"),
        ("quantize_linear(x, v)", "scale must hold one value, or 6 for axis 1 of f32[2, 6]"),
        ("quantize_linear(x, v, axis=2)", "axis 2 is out of range for rank 2"),
        ("quantize_linear(x, x, block_size=4)", "scale must have shape [2, 2] for blocks of 4"),
        ("quantize_linear(x, x, block_size=-1)", "block_size must not be negative, got -1"),
        ("quantize_linear(x, 2, dtype=f16)", "fp8 or an integer of up to 32 bits, got f16"),
        ("quantize_linear(x, 2, 0.5, dtype=u8)", "zero_point must be an integer for u8"),
        ("dequantize_linear(q, 2.0, q)", "zero_point must hold one value, or 6"),
        ("dequantize_linear(q, 2)", "scale must be a float tensor, got i32"),
        (
            "dequantize_linear(q, 2.0, dtype=i32)",
            "dtype must be a float such as f16 or f32, got i32",
        ),
    ],
)
def test_a_broken_rule_is_named(call, message):
    assert message in error_of(INPUTS + call)


@pytest.mark.parametrize(
    ("a", "b", "common"),
    [
        ("f16", "f16", "f16"),
        ("f16", "bf16", "f32"),
        ("i64", "f16", "f32"),
        ("f32", "f64", "f64"),
        ("i8", "u8", "i32"),
        ("i32", "u32", "u32"),
        ("u32", "i64", "i64"),
        ("bool", "i8", "i8"),
    ],
)
def test_operands_promote(a, b, common):
    graph = program_of(f"inputs:\n  a: {a}\n  b: {b}\ngraph:\n  y: a + b").graph
    assert graph.outputs["y"].type.dtype.name == common


def test_every_conversion_lowers_and_has_a_reference():
    pairs = list(itertools.product(DTYPES, DTYPES, ["true", "false"]))
    least = {name: int(name == "f8e8m0fnu") for name in DTYPES}  # it has no zero
    inputs = "".join(f"  x_{name}: values({name}[2], [{least[name]}, 1])\n" for name in DTYPES)
    graph = "".join(f"  y{n}: convert(x_{a}, {b}, {s})\n" for n, (a, b, s) in enumerate(pairs))
    outputs = ", ".join(f"y{n}" for n in range(len(pairs)))
    case = case_of(f"inputs:\n{inputs}graph:\n{graph}outputs: [{outputs}]")
    assert "func.func @main" in case.mlir()
    for (given, wanted, _), y in zip(pairs, case.expected.values(), strict=True):
        first = least[given] or least[wanted] * 2.0**-127
        assert (y.dtype, y.astype(float).tolist()) == (DTYPES[wanted].numpy, [first, 1])


def test_a_float_pow_reaches_iree_bare():
    text = case_of(INPUTS + "x ** x").mlir()
    assert "math.powf" in text
    assert "arith.select" not in text
