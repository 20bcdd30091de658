"""Activations, arithmetic, functions, logic and conversion."""

from opspec_lowering.emit import guards
from opspec_lowering.emit.torch.source import Torch, entry
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import BOOL, F32, F64, DType
from opspec_lowering.ops.record import BUILT_IN, need
from opspec_lowering.ops.rules import keep_nan
from opspec_lowering.ops.tensor import Tensor

_OF_THE_SAME_NAME = (
    *("relu", "sigmoid", "reciprocal", "square", "logical_not"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "erf", "lgamma"),
    *("sin", "cos", "tan", "isnan", "isinf", "isfinite"),
    *("sinh", "cosh", "tanh"),
)
_UNARY = {
    **{name: f"torch.{name}" for name in _OF_THE_SAME_NAME},
    **{"softsign": "F.softsign", "mish": "F.mish", "hard_swish": "F.hardswish"},
    **{f"arc{name}": f"torch.a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"negative": "torch.neg", "invert": "torch.bitwise_not", "barrier": "torch.clone"},
}
_OPERATORS = {
    **{"add": "+", "subtract": "-", "multiply": "*"},
    **{"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"},
    **{"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="},
    **{"equal": "==", "not_equal": "!="},
}
_BINARY = ("maximum", "minimum", "logical_and", "logical_or", "logical_xor")


def _infix(t: Torch, a: Tensor, symbol: str, b: Tensor) -> Tensor:
    left, right = (a, t.scalar(b)) if b.is_literal else (t.scalar(a), b)
    return t.line(f"{t.spell(left)} {symbol} {t.spell(right)}")


def _define_unary(name: str, function: str) -> None:
    entry[name] = lambda t, x: t.python(function, x)


def _define_operator(name: str, symbol: str) -> None:
    entry[name] = lambda t, a, b: _infix(t, a, symbol, b)


def _define_binary(name: str, function: str) -> None:
    entry[name] = lambda t, a, b: t.python(function, a, b)


def _define_rounding(name: str, function: str) -> None:
    entry[name] = lambda t, x: t.python(function, x) if x.dtype.is_float else x


def _define_with_alpha(name: str, function: str) -> None:
    entry[name] = lambda t, x, alpha: t.python(function, x, alpha)


for _define, _ops in (
    (_define_unary, _UNARY),
    (_define_operator, _OPERATORS),
    (_define_binary, {name: f"torch.{name}" for name in _BINARY}),
    (_define_rounding, {name: f"torch.{name}" for name in ("floor", "ceil", "round", "trunc")}),
    (_define_with_alpha, {name: f"F.{name}" for name in ("leaky_relu", "elu", "celu")}),
):
    for _name, _op in _ops.items():
        _define(_name, _op)


@entry
def abs_(t: Torch, x: Tensor) -> Tensor:
    need(x.dtype != BOOL)
    return t.python("torch.abs", x)


@entry
def prelu(t: Torch, x: Tensor, slope: Tensor) -> Tensor:
    is_per_channel = x.rank >= 2 and slope.shape == (x.shape[1], *[1] * (x.rank - 2))
    need(x.dtype.is_float and (is_per_channel or not slope.rank) and slope.is_finite())
    return t.python("F.prelu", x, t.reshape(slope, [-1]))


@entry
def thresholded_relu(t: Torch, x: Tensor, alpha: float) -> Tensor:
    need(_is_held(alpha, x.dtype) and x.has_no_nan())  # it rounds alpha, and keeps NaN
    return t.python("F.threshold", x, alpha, 0.0)


@entry
def shrink(t: Torch, x: Tensor, lambd: float, bias: float) -> Tensor:
    need(x.dtype.is_float and lambd >= 0 and bias in (0, lambd))
    need(_is_held(lambd, x.dtype) and x.has_no_nan())  # likewise
    return t.python("F.softshrink" if bias else "F.hardshrink", x, lambd)


def _is_held(number: float, dtype: DType) -> bool:
    """Whether the dtype holds it as well as the one that our ops compute in."""
    return dtype.bits >= 32 or (
        abs(number) <= dtype.highest and dtype.numpy.type(number).item() == number
    )


@entry
def selu(t: Torch, x: Tensor, alpha: float, gamma: float) -> Tensor:
    usual = BUILT_IN["selu"].parameters
    need((alpha, gamma) == (usual["alpha"].default, usual["gamma"].default))
    return t.python("F.selu", x)


@entry
def gelu(t: Torch, x: Tensor, approximate: str) -> Tensor:
    return t.python("F.gelu", x, approximate=approximate)


@entry
def hard_sigmoid(t: Torch, x: Tensor, alpha: float, beta: float) -> Tensor:
    need((alpha, beta) == (1 / 6, 0.5))
    return t.python("F.hardsigmoid", x)


@entry
def swish(t: Torch, x: Tensor, alpha: float) -> Tensor:
    need(alpha == 1)
    return t.python("F.silu", x)


@entry
def softplus(t: Torch, x: Tensor) -> Tensor:
    # Above the threshold it gives x, and the default of 20 is too soon for f64.
    return t.python("F.softplus", x, threshold=40 if x.dtype == F64 else None)


@entry
def arctan2(t: Torch, y: Tensor, x: Tensor) -> Tensor:
    return t.python("torch.atan2", y, x)


@entry
def divide(t: Torch, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.is_float:
        return _infix(t, a, "/", b)
    return guards.divide_safely(
        a, b, lambda b: t.python("torch.div", a, t.scalar(b), rounding_mode="trunc")
    )


@entry
def floor_divide(t: Torch, a: Tensor, b: Tensor) -> Tensor:
    need(a.is_finite() and b.is_finite())  # it follows Python's `//` there
    return guards.divide_safely(a, b, lambda b: _infix(t, a, "//", b))


@entry
def fmod(t: Torch, a: Tensor, b: Tensor) -> Tensor:
    return guards.divide_safely(a, b, lambda b: t.python("torch.fmod", a, t.scalar(b)), True)


@entry
def mod(t: Torch, a: Tensor, b: Tensor) -> Tensor:
    return guards.divide_safely(a, b, lambda b: t.python("torch.remainder", a, t.scalar(b)), True)


@entry
def pow_(t: Torch, a: Tensor, b: Tensor) -> Tensor:
    is_number = b.is_literal and (a.dtype.is_float or b.is_within(0, 2**31))
    return t.python("torch.pow", a, t.scalar(b) if is_number else b)  # or an integer's would raise


@entry
def pown(t: Torch, x: Tensor, n: Tensor) -> Tensor:
    most = 2 / x.dtype.epsilon  # it converts n to the dtype of x
    need(n.is_within(-most, most))
    return t.python("torch.pow", x, t.scalar(n))


@entry
def sign(t: Torch, x: Tensor) -> Tensor:
    return keep_nan(x, t.python("torch.sign", x))


@entry
def clip(t: Torch, x: Tensor, min: Tensor | None, max: Tensor | None) -> Tensor:
    need(min is not None or max is not None)
    bounds = [None if each is None else t.scalar(each) for each in (min, max)]
    are_numbers = not any(isinstance(each, Tensor) for each in bounds)
    return t.python("torch.clamp", x, *(bounds if are_numbers else (min, max)))


def _shift(t: Torch, x: Tensor, symbol: str, count: Tensor) -> Tensor:
    if count.is_literal:
        return _infix(t, x, symbol, count)
    return t.python(f"torch.bitwise_{'left' if symbol == '<<' else 'right'}_shift", x, count)


@entry
def left_shift(t: Torch, x: Tensor, count: Tensor) -> Tensor:
    return guards.shift_safely(count, lambda n: _shift(t, x, "<<", n))


@entry
def right_shift(t: Torch, x: Tensor, count: Tensor) -> Tensor:
    return guards.shift_safely(count, lambda n: _shift(t, x, ">>", n), x.dtype.is_signed)


@entry
def where(t: Torch, c: Tensor, a: Tensor, b: Tensor) -> Tensor:
    left, right = (a, t.scalar(b)) if b.is_literal else (t.scalar(a), b)
    return t.python("torch.where", c.to(BOOL), left, right)


@entry
def convert(t: Torch, x: Tensor, dtype: DType) -> Tensor:
    def cast(a: Tensor) -> Tensor:
        return t.python(f"{a.value}.to", dtype, type=TensorType(dtype, a.shape))

    if x.dtype.is_float and dtype.is_integer:
        return guards.truncate_safely(x, dtype, cast)
    if dtype.name == "f8e4m3fn" and not x.is_within(-464, 464):
        # Some releases saturate. Ours overflows from halfway to the next value.
        a = x.to(F64 if x.dtype == F64 else F32)
        return cast(t.where(t.abs(a) > 464, float("nan"), a))
    return cast(x)


@entry
def bitcast(t: Torch, x: Tensor, dtype: DType) -> Tensor:
    return t.python(
        f"{x.value}.view" if x.dtype.bits == dtype.bits else f"{x.value}.contiguous().view", dtype
    )
