"""Normalisations, written in simpler ops for their gradients."""

import operator
from collections.abc import Sequence
from functools import reduce

from opspec.program.rewrites.gradients.backward import converted, rule, sliced
from opspec.program.rewrites.registry import BuiltInOps, Term
from opspec_lowering.graph.windows import layout_for


def _axis(x: Term, layout: str | None, letter: str) -> int:
    return layout_for(len(x.shape), layout).index(letter) if layout else "NC".index(letter)


def _over_rms(ops: BuiltInOps, x: Term, axes: Sequence[int], epsilon: float) -> Term:
    return x * ops.rsqrt(ops.reduce_mean(ops.square(x), axes, keepdims=True) + epsilon)


def _standardised(ops: BuiltInOps, x: Term, axes: Sequence[int], epsilon: float) -> Term:
    return _over_rms(ops, x - ops.reduce_mean(x, axes, keepdims=True), axes, epsilon)


def _affine(ops: BuiltInOps, y: Term, scale: Term, bias: Term = None) -> Term:
    y = y if scale is None else y * converted(ops, scale, y.dtype)
    return y if bias is None else y + converted(ops, bias, y.dtype)


def _per_channel(ops: BuiltInOps, x: Term, layout: str | None, *parameters: Term) -> list[Term]:
    ones = [1] * (len(x.shape) - 1 - _axis(x, layout, "C"))
    return [
        None if each is None else ops.reshape(converted(ops, each, x.dtype), [*each.shape, *ones])
        for each in parameters
    ]


@rule(wide=True, forward=True)
def layer_norm(
    ops: BuiltInOps, x: Term, scale: Term, bias: Term, axis: int, epsilon: float
) -> Term:
    axes = list(range(len(x.shape)))[axis:]
    return _affine(ops, _standardised(ops, x, axes, epsilon), scale, bias)


@rule(wide=True, forward=True)
def rms_norm(ops: BuiltInOps, x: Term, scale: Term, axis: int, epsilon: float) -> Term:
    return _affine(ops, _over_rms(ops, x, list(range(len(x.shape)))[axis:], epsilon), scale)


@rule(wide=True, forward=True)
def batch_norm(
    ops: BuiltInOps,
    x: Term,
    scale: Term,
    bias: Term,
    mean: Term,
    variance: Term,
    epsilon: float,
    layout: str | None,
) -> Term:
    scale, bias, mean, variance = _per_channel(ops, x, layout, scale, bias, mean, variance)
    return (x - mean) * ops.rsqrt(variance + epsilon) * scale + bias


@rule(wide=True, forward=True)
def group_norm(
    ops: BuiltInOps,
    x: Term,
    scale: Term,
    bias: Term,
    groups: int,
    epsilon: float,
    layout: str | None,
) -> Term:
    batch, channel = _axis(x, layout, "N"), _axis(x, layout, "C")
    split = [*x.shape[:channel], groups, x.shape[channel] // groups, *x.shape[channel + 1 :]]
    kept = (channel, batch + 1 if batch > channel else batch)
    axes = [axis for axis in range(len(split)) if axis not in kept]
    y = ops.reshape(_standardised(ops, ops.reshape(x, split), axes, epsilon), x.shape)
    return _affine(ops, y, *_per_channel(ops, x, layout, scale, bias))


@rule(wide=True, forward=True)
def instance_norm(
    ops: BuiltInOps, x: Term, scale: Term, bias: Term, epsilon: float, layout: str | None
) -> Term:
    kept = (_axis(x, layout, "N"), _axis(x, layout, "C"))
    y = _standardised(ops, x, [axis for axis in range(len(x.shape)) if axis not in kept], epsilon)
    return _affine(ops, y, *_per_channel(ops, x, layout, scale, bias))


@rule(wide=True, forward=True)
def lrn(
    ops: BuiltInOps, x: Term, size: int, alpha: float, beta: float, bias: float, layout: str | None
) -> Term:
    channel = _axis(x, layout, "C")
    squares = ops.pad(ops.square(x), [[(size - 1) // 2, size // 2]], axes=channel)
    total = reduce(
        operator.add, (sliced(ops, squares, channel, n, x.shape[channel]) for n in range(size))
    )
    return x * ops.pow(bias + alpha / size * total, -beta)
