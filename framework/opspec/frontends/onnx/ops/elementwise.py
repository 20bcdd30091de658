"""Arithmetic, logic, functions, activations and casts."""

import functools
import math
from typing import Any

import numpy as np

from opspec.frontends.onnx.files import read_dtype
from opspec.frontends.onnx.node import OnnxNode, translates
from opspec.language.printing import shorten_number
from opspec.program.rounding import nearest
from opspec_lowering.graph.dtypes import E8M0, F32, FP8, I32
from opspec_lowering.graph.errors import require
from opspec_lowering.ops import OPS
from opspec_lowering.ops.tensor import Tensor

# Ops of two operands. ONNX's Sum, Max and Min take any number.
_BINARY = {"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide", "MatMul": "matmul"}
_BINARY |= {"Sum": "add", "Max": "maximum", "Min": "minimum"}
_BINARY |= {"Equal": "equal", "Less": "less", "Greater": "greater"}
_BINARY |= {"LessOrEqual": "less_equal", "GreaterOrEqual": "greater_equal"}
_SAME_NAME = (
    "Abs Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Gelu IsNaN Log Log1p Mish PRelu Reciprocal "
    "Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh Where"
)
# Ops whose operands and attributes are the same in ONNX and here.
_ALIKE = {
    **{op: op.lower() for op in _SAME_NAME.split()},
    **{f"A{op}": f"arc{op}" for op in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{op: f"logical_{op.lower()}" for op in ("And", "Or", "Xor", "Not")},
    **{f"Bitwise{op}": f"bitwise_{op.lower()}" for op in ("And", "Or", "Xor")},
    "BitwiseNot": "invert",
    "Neg": "negative",
    "HardSigmoid": "hard_sigmoid",
    "HardSwish": "hard_swish",
    "LeakyRelu": "leaky_relu",
    "ThresholdedRelu": "thresholded_relu",
}


@translates(*_BINARY)
def combine_operands(node: OnnxNode) -> Tensor:
    node.ignore("broadcast")  # without `axis`, the rule of the old opsets is NumPy's
    operands: list[Any] = [*node.inputs]
    if node.op in ("Add", "Sub", "Mul", "Div") and node.translation.keeps_model:
        # The reference knows a formula that kernels fuse, such as 1 + erf(x), by its bare numbers.
        a, b = (_read_number(node, x) for x in operands)
        if (a is None) != (b is None) and operands[0].dtype == operands[1].dtype:
            operands = [operands[0], b] if a is None else [a, operands[1]]
    y: Tensor = functools.reduce(getattr(node.ops, _BINARY[node.op]), operands)
    return y


def _read_number(node: OnnxNode, x: Tensor) -> float | None:
    """The value of a float of rank 0 that the model stores."""
    translation = node.translation
    is_stored = x.value.name in translation.builder.sources and translation.is_constant(x)
    return float(translation.fold(x, "")) if is_stored and x.dtype.is_float and not x.rank else None


@translates(*_ALIKE)
def apply_alike_op(node: OnnxNode) -> Tensor:
    op = _ALIKE[node.op]
    attributes = {name: node[name] for name, each in OPS[op].parameters.items() if each.kind}
    if node.op == "PRelu":
        one_slope = node.inputs[1].size == 1
        require(node.version >= 7 or one_slope, "its broadcasting is undefined before opset 7")
    y: Tensor = node.ops.call(op, *node.inputs, **attributes)
    return y


@translates("Mean")
def mean(node: OnnxNode) -> Tensor:
    return functools.reduce(node.ops.add, node.inputs) / len(node.inputs)


@translates("Mod")
def mod(node: OnnxNode) -> Tensor:
    return (node.ops.fmod if node["fmod"] else node.ops.mod)(*node.inputs)


@translates("Pow")
def power(node: OnnxNode) -> Tensor:
    ops, (base, exponent) = node.ops, node.inputs
    if base.dtype.is_float and exponent.dtype.is_integer:
        return ops.pown(base, exponent)
    if (
        base.dtype == exponent.dtype
        and node.translation.is_constant(exponent)
        and not exponent.rank
    ):
        # A bare number, as front ends give it: only then does IREE turn x ** 2 into x * x.
        number = node.translation.fold(exponent, "exponent").astype(base.dtype.numpy)
        return base ** shorten_number(number, base.dtype)
    if base.dtype.is_integer and exponent.dtype.is_float:
        # A float pow may land just under a whole power, which truncation would turn into an error.
        is_whole = ops.equal(exponent, ops.floor(exponent))
        return ops.where(is_whole, base ** exponent.to(base.dtype), (base**exponent).to(base.dtype))
    return (base**exponent).to(base.dtype)


@translates("BitShift")
def bit_shift(node: OnnxNode) -> Tensor:
    shifts = {"LEFT": node.ops.left_shift, "RIGHT": node.ops.right_shift}
    return shifts[node["direction"]](*node.inputs)


@translates("Clip")
def clip(node: OnnxNode) -> Tensor:
    ends = ("min", "max")
    is_old = node.version < 11
    low, high = (
        _read_old_bound(node, e) if is_old else node.find_input(n) for n, e in enumerate(ends, 1)
    )
    return node.x if low is None and high is None else node.ops.clip(node.x, min=low, max=high)


def _read_old_bound(node: OnnxNode, end: str) -> float | None:
    """From opset 6 a bound defaults to the largest f32, which in f16 is Inf and so no bound."""
    bound: float | None = node[end]
    if bound is None or not node.x.dtype.is_float:
        return bound if end in node.attributes else None
    rounded = float(nearest(np.array(bound), node.x.dtype))
    if rounded == (math.inf if end == "max" else -math.inf):
        return None
    return bound if math.isfinite(rounded) else rounded


@translates("IsInf")
def is_inf(node: OnnxNode) -> Tensor:
    ops, x, sides = node.ops, node.x, (node["detect_negative"], node["detect_positive"])
    if all(sides):
        return ops.isinf(x)
    if not any(sides):
        return ops.broadcast(False, x.shape)
    return ops.logical_and(ops.isinf(x), x < 0 if sides[0] else x > 0)


@translates("Cast", "CastLike")
def cast(node: OnnxNode) -> Tensor:
    node.ignore("round_mode")  # it is for f8e8m0fnu alone
    x, dtype = node.x, read_dtype(node["to"]) if node.op == "Cast" else node.inputs[1].dtype
    if dtype == E8M0 != x.dtype:
        return _round_to_power_of_two(node)
    if dtype.is_integer and dtype.bits == 4 and x.dtype.is_float:  # it rounds, and wraps
        return node.ops.round(x.to(F32)).to(I32).to(dtype)
    if node["saturate"] and dtype in FP8 and dtype != x.dtype:
        return node.ops.convert(x, dtype, saturate=True)
    return x.to(dtype)


def _round_to_power_of_two(node: OnnxNode) -> Tensor:
    """`convert` rounds down, so what is to round up is doubled first."""
    ops, mode, x = node.ops, node["round_mode"], node.label("wide", node.x.to(F32))
    require(mode in ("up", "down", "nearest"), f"{mode!r} is not a round_mode")
    if mode != "down":
        below = x.to(E8M0).to(F32)
        rises = x > below if mode == "up" else x >= 1.5 * below
        x = node.label("raised", ops.where(rises, 2 * x, x))
    if node["saturate"]:
        return ops.convert(x, E8M0, saturate=True)
    return ops.convert(ops.where(x > 0, x, math.nan), E8M0)


@translates("BitCast")
def bit_cast(node: OnnxNode) -> Tensor:
    return node.ops.bitcast(node.x, read_dtype(node["to"]))


@translates("Identity", "OptionalGetElement")
def identity(node: OnnxNode) -> Tensor:
    return node.x


@translates("OptionalHasElement")
def has_element(node: OnnxNode) -> Tensor:
    return node.translation.add_constant(np.array(bool(node.inputs)))


@translates("Dropout")
def dropout(node: OnnxNode) -> list[Tensor]:
    node.ignore("seed", "ratio")
    trains = not node["is_test"] if node.version < 7 else node.fold_number("training_mode", False)
    require(not trains or node.fold_number("ratio", 0.5) == 0, "in training its result is random")
    kept = True if node.version >= 10 else node.ops.literal(1, node.x.dtype)
    return [node.x, node.ops.broadcast(kept, node.x.shape)]
