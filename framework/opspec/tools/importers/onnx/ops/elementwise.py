"""Arithmetic, logic, functions, activations and casts."""

import functools
import math
from typing import Any

import numpy as np

from opspec.program.rounding import nearest
from opspec.tools.importers.onnx.errors import require
from opspec.tools.importers.onnx.files import dtype_for
from opspec.tools.importers.onnx.literals import number_text
from opspec.tools.importers.onnx.node import OnnxNode, Term, call, converted, translates
from opspec_lowering.graph.dtypes import E8M0, F32, FP8
from opspec_lowering.ops import OPS

_OPERATORS = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "MatMul": "@", "Sum": "+"}
_OPERATORS |= {"Equal": "==", "Less": "<", "Greater": ">"}
_OPERATORS |= {"LessOrEqual": "<=", "GreaterOrEqual": ">="}
_SAME_NAME = (
    "Abs Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Gelu IsNaN Log Log1p Mish PRelu Reciprocal "
    "Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh Where"
)
# Ops whose operands and attributes are the same in ONNX and in specs.
_CALLS = {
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


@translates(*_OPERATORS)
def operator(node: OnnxNode) -> Term:
    node.ignore("broadcast")  # without `axis`, the rule of the old opsets is NumPy's
    return f" {_OPERATORS[node.op]} ".join(map(str, node.inputs)) if node.inputs[1:] else node.x


@translates(*_CALLS)
def function(node: OnnxNode) -> Term:
    op = _CALLS[node.op]
    attributes = {name: node[name] for name, each in OPS[op].parameters.items() if each.kind}
    if node.op == "PRelu":
        one_slope = node.inputs[1].ref.type.size == 1
        require(node.version >= 7 or one_slope, "its broadcasting is undefined before opset 7")
    return call(op, *node.inputs, **attributes)


@translates("Max", "Min")
def extreme(node: OnnxNode) -> Term:
    op = "maximum" if node.op == "Max" else "minimum"
    terms: list[Term] = [*node.inputs]
    return functools.reduce(lambda a, b: call(op, a, b), terms)


@translates("Mean")
def mean(node: OnnxNode) -> Term:
    return f"({' + '.join(map(str, node.inputs))}) / {len(node.inputs)}"


@translates("Mod")
def mod(node: OnnxNode) -> Term:
    return call("fmod" if node["fmod"] else "mod", *node.inputs)


@translates("Pow")
def power(node: OnnxNode) -> Term:
    base, exponent = node.inputs
    if base.dtype.is_float and exponent.dtype.is_integer:
        return call("pown", base, exponent)
    if base.dtype == exponent.dtype:
        # A bare number, as front ends give it: only then does IREE turn x ** 2 into x * x.
        if exponent.is_constant and exponent.rank == 0:
            return (
                f"{base} ** {number_text(node.fold(exponent, 'exponent').astype(base.dtype.numpy))}"
            )
        return call("pow", base, exponent)
    if base.dtype.is_integer and exponent.dtype.is_float:
        # A float pow may land just under a whole power, which truncation would turn into an error.
        whole = call("pow", base, call("convert", exponent, base.dtype))
        fractional = call("convert", call("pow", base, exponent), base.dtype)
        return f"where({exponent} == floor({exponent}), {whole}, {fractional})"
    return call("convert", call("pow", base, exponent), base.dtype)


@translates("BitShift")
def bit_shift(node: OnnxNode) -> Term:
    return call({"LEFT": "left_shift", "RIGHT": "right_shift"}[node["direction"]], *node.inputs)


@translates("Clip")
def clip(node: OnnxNode) -> Term:
    low, high = (node.optional(1), node.optional(2))
    if node.version < 11:
        low, high = (_old_bound(node, end) for end in ("min", "max"))
    return node.x if low is None and high is None else call("clip", node.x, min=low, max=high)


def _old_bound(node: OnnxNode, end: str) -> Any:
    """From opset 6 a bound defaults to the largest f32, which in f16 is Inf and so no bound."""
    bound = node[end]
    if bound is None or not node.x.dtype.is_float:
        return bound if node.has(end) else None
    rounded = float(nearest(np.array(bound), node.x.dtype))
    if rounded == (math.inf if end == "max" else -math.inf):
        return None
    return bound if math.isfinite(rounded) else rounded


@translates("IsInf")
def is_inf(node: OnnxNode) -> Term:
    sides = node["detect_negative"], node["detect_positive"]
    if all(sides):
        return call("isinf", node.x)
    if not any(sides):
        return call("broadcast", False, node.x.shape)
    return f"logical_and(isinf({node.x}), {node.x} {'<' if sides[0] else '>'} 0)"


@translates("Cast", "CastLike")
def cast(node: OnnxNode) -> Term:
    node.ignore("round_mode")  # it is for f8e8m0fnu alone
    dtype = dtype_for(node["to"]) if node.op == "Cast" else node.inputs[1].dtype
    if dtype == E8M0 != node.x.dtype:
        return _to_power_of_two(node)
    if dtype.is_integer and dtype.bits == 4 and node.x.dtype.is_float:  # it rounds, and wraps
        return f"convert(convert(round(convert({node.x}, f32)), i32), {dtype})"
    if node["saturate"] and dtype in FP8 and dtype != node.x.dtype:
        return call("convert", node.x, dtype, saturate=True)
    return converted(node.x, node.x.dtype, dtype)


def _to_power_of_two(node: OnnxNode) -> Term:
    """`convert` rounds down, so what is to round up is doubled first."""
    mode, x = node["round_mode"], node.let("wide", converted(node.x, node.x.dtype, F32))
    require(mode in ("up", "down", "nearest"), f"{mode!r} is not a round_mode")
    if mode != "down":
        below = f"convert(convert({x}, {E8M0}), f32)"
        rises = f"{x} > {below}" if mode == "up" else f"{x} >= 1.5 * {below}"
        x = node.let("raised", f"where({rises}, 2 * {x}, {x})")
    if node["saturate"]:
        return call("convert", x, E8M0, saturate=True)
    return call("convert", f"where({x} > 0, {x}, nan)", E8M0)


@translates("BitCast")
def bit_cast(node: OnnxNode) -> Term:
    return call("bitcast", node.x, dtype_for(node["to"]))


@translates("Identity", "OptionalGetElement")
def identity(node: OnnxNode) -> Term:
    return node.x


@translates("OptionalHasElement")
def has_element(node: OnnxNode) -> Term:
    return f"full(bool, {'true' if node.inputs else 'false'})"


@translates("Dropout")
def dropout(node: OnnxNode) -> list[Term]:
    node.ignore("seed", "ratio")
    training = not node["is_test"] if node.version < 7 else node.number("training_mode", False)
    require(not training or node.number("ratio", 0.5) == 0, "in training its result is random")
    kept = "true" if node.version >= 10 else f"full({node.x.dtype}, 1)"
    return [node.x, call("broadcast", kept, node.x.shape)]
