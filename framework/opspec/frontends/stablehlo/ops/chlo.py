"""CHLO's functions, which a compiler breaks up into StableHLO's ops."""

import math
from collections.abc import Callable
from functools import partial

from opspec.frontends.mlir.translation import Translation
from opspec.frontends.stablehlo.ops.elementwise import bitcast, call_op, find_integer
from opspec.frontends.stablehlo.table import stablehlo
from opspec_lowering.ops.rules import compute_wide
from opspec_lowering.ops.tensor import Ops, Tensor

_WHOLE = {name: name for name in ("cosh", "erf", "lgamma", "sinh", "square")}
_WHOLE |= {"atan": "arctan", "is_inf": "isinf"}
_FAR = 100  # from here on arcsinh(x) and arccosh(x) are log(2x) in 16 bits, and x² nears overflow


def _arcsin(ops: Ops, x: Tensor) -> Tensor:
    return 2 * ops.arctan2(x, 1 + ops.sqrt((1 - x) * (1 + x)))


def _arcsinh(ops: Ops, x: Tensor) -> Tensor:
    near = ops.minimum(size := abs(x), _FAR)
    y = ops.log1p(near + near * near / (1 + ops.sqrt(near * near + 1)))
    return ops.sign(x) * ops.where(size < _FAR, y, ops.log(ops.maximum(size, _FAR)) + math.log(2))


def _arccosh(ops: Ops, x: Tensor) -> Tensor:
    root = ops.sqrt((near := ops.minimum(x, _FAR)) - 1)
    y = ops.log1p(root * (ops.sqrt(near + 1) + root))
    return ops.where(x < _FAR, y, ops.log(ops.maximum(x, _FAR)) + math.log(2))


# StableHLO's own decompositions round each of these steps to the operand's dtype. That is within
# the budget of our op in f32, but in 16 bits ours would allow one rounding alone.
_STEPS: dict[str, Callable[[Ops, Tensor], Tensor]] = {
    "tan": lambda ops, x: ops.sin(x) / ops.cos(x),
    "arcsin": _arcsin,
    "arccos": lambda ops, x: ops.arctan2(ops.sqrt((1 - x) * (1 + x)), x),
    "arcsinh": _arcsinh,
    "arccosh": _arccosh,
    "arctanh": lambda ops, x: (ops.log1p(x) - ops.log1p(-x)) * 0.5,
}


def _take_steps(name: str, t: Translation, x: Tensor) -> Tensor:
    return _STEPS[name](t.ops, x) if x.dtype.bits == 16 else getattr(t.ops, name)(x)


for _theirs, _ours in _WHOLE.items():
    stablehlo(f"chlo.{_theirs}", is_elementwise=True)(call_op(_ours))
for _ours in _STEPS:
    stablehlo(f"chlo.{_ours.replace('arc', 'a')}", is_elementwise=True)(partial(_take_steps, _ours))
stablehlo("tan", is_elementwise=True)(partial(_take_steps, "tan"))


@stablehlo("chlo.erfc", is_elementwise=True)
def _erfc(t: Translation, x: Tensor) -> Tensor:
    return compute_wide(x, lambda a: 1 - t.ops.erf(a))


@stablehlo("chlo.is_pos_inf", is_elementwise=True)
def _is_pos_inf(t: Translation, x: Tensor) -> Tensor:
    return x == math.inf


@stablehlo("chlo.is_neg_inf", is_elementwise=True)
def _is_neg_inf(t: Translation, x: Tensor) -> Tensor:
    return x == -math.inf


@stablehlo("chlo.next_after", "chlo.broadcast_next_after", is_elementwise=True)
def _next_after(t: Translation, x: Tensor, goal: Tensor) -> Tensor:
    ops, signed = t.ops, find_integer(x.dtype, "i")
    outward = ops.where((goal > x) == (x > 0), 1, -1).to(signed)
    least = x.dtype.smallest_normal * x.dtype.epsilon
    stepped = bitcast(bitcast(x, signed) + outward, x.dtype)
    y = ops.where(x == 0, ops.sign(goal) * least, stepped)
    return ops.where(ops.isnan(x) | ops.isnan(goal), math.nan, ops.where(x == goal, goal, y))


@stablehlo("chlo.constant_like", is_elementwise=True)
def _constant_like(t: Translation, x: Tensor, *, value: float) -> Tensor:
    return t.ops.literal(value, t.get_result_dtype())
