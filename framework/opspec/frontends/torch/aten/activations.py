"""Activations, each as our op of the same meaning."""

from collections.abc import Callable
from typing import Any

from opspec.frontends.torch.aten.call import Call, Random, Term
from opspec.frontends.torch.aten.table import aten
from opspec_lowering.graph import GradientStep

_PLAIN = {"relu": "relu", "sigmoid": "sigmoid", "silu": "swish", "mish": "mish", "selu": "selu"}
_PLAIN |= {"hardswish": "hard_swish"}


def _apply(op: str) -> Callable[..., Term]:
    return lambda t, x: getattr(t.ops, op)(t.cast(x))


for _name, _op in _PLAIN.items():
    aten(_name)(_apply(_op))


@aten("gelu")
def gelu(t: Call, x: Term, approximate: str) -> Term:
    return t.ops.gelu(x, approximate)


@aten("leaky_relu")
def leaky_relu(t: Call, x: Term, slope: float) -> Term:
    return t.ops.leaky_relu(x, slope)


@aten("_prelu_kernel")
def prelu(t: Call, x: Term, slope: Term) -> Term:
    return t.ops.prelu(x, slope)


@aten("elu")
def elu(t: Call, x: Term, alpha: float, scale: float, input_scale: float) -> Term:
    if input_scale == 1:
        return t.ops.elu(x, alpha) if scale == 1 else t.ops.selu(x, alpha, scale)
    x = t.widen(x)
    return t.ops.where(x > 0, x, t.ops.expm1(t.ops.minimum(x, 0) * input_scale) * alpha) * scale


@aten("celu")
def celu(t: Call, x: Term, alpha: float) -> Term:
    return t.ops.celu(x, alpha)


@aten("hardsigmoid")
def hard_sigmoid(t: Call, x: Term) -> Term:
    return t.ops.hard_sigmoid(x, 1 / 6, 0.5)


@aten("hardtanh")
def hard_tanh(t: Call, x: Term, low: float, high: float) -> Term:
    """Unlike that of `clamp`, its slope is 0 at the bounds."""
    ops, low, high = t.ops, t.cast(low), t.cast(high)
    y = ops.clip(x, low, high)

    def keep_inside() -> Term:
        # The mark lets a kernel take either slope exactly at a bound, as for `clip`.
        with ops.builder.marking(GradientStep("clip", x.dtype)):
            is_inside = ops.logical_and(x > low, x < high)
        return ops.where(is_inside, x, 0)

    return t.with_gradient_of(y, keep_inside)


@aten("softplus")
def softplus(t: Call, x: Term, beta: float, threshold: float) -> Term:
    """Past the threshold it is x. From 20 on, the two differ by less than an ulp of f32."""
    if beta == 1 and threshold >= 20 and t.dtype.bits <= 32:
        return t.ops.softplus(x)
    x = t.widen(x)
    scaled = x * float(beta)
    return t.ops.where(scaled > threshold, x, t.ops.softplus(scaled) / float(beta))


@aten("log_sigmoid", "log_sigmoid_forward")
def log_sigmoid(t: Call, x: Term) -> Term:
    return -t.ops.softplus(-x)


@aten("hardshrink")
def hard_shrink(t: Call, x: Term, limit: float) -> Term:
    return t.ops.where(t.ops.abs(x) <= limit, 0, x)


@aten("softshrink")
def soft_shrink(t: Call, x: Term, limit: float) -> Term:
    return x - t.ops.clip(x, -limit, limit)


@aten("native_dropout")
def dropout(t: Call, x: Term, p: float, is_training: bool | None, *_: Any) -> list[Term]:
    if p and is_training is not False:
        raise Random("dropout")
    return [x, t.full(True, t.results[1].dtype, t.shape)]
