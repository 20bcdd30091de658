"""Gradients of normalisations."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

from opspec.program.rewrites.gradients.backward import (
    Gradients,
    converted,
    differentiated,
    reshaped,
    rule,
    sliced,
    unrounded,
)
from opspec.program.rewrites.registry import BuiltInOps, Term
from opspec_lowering.graph.windows import layout_for


def _axis(x: Term, layout: str | None, letter: str) -> int:
    return layout_for(len(x.shape), layout).index(letter) if layout else "NC".index(letter)


def _norm_gradients(
    ops: BuiltInOps,
    dz: Term,
    x: Term,
    axes: Sequence[int],
    epsilon: float,
    affine: Callable[[Term], Term],
    centres: bool = True,
    **parameters: Term,
) -> Gradients:
    """From the mean and the reciprocal deviation, which kernels save in the forward pass.

    `affine` takes the normalised x to the result, and reads the `parameters`.
    """

    def mean(t: Term) -> Term:
        return ops.reduce_mean(t, axes, keepdims=True)

    def centre() -> Term:
        return x - mean(x) if centres else x

    centred = centre()
    with unrounded(ops):
        variance = mean(ops.square(centred)) + epsilon
    reciprocal = ops.rsqrt(variance)
    normal = centred * reciprocal
    given = {name: each for name, each in parameters.items() if each is not None}
    g, *others = differentiated(ops, lambda: affine(normal), [dz], [normal, *given.values()])
    along = normal * mean(g * normal)
    dx = (differentiated(ops, centre, [g], [x])[0] - along) * reciprocal
    return {"x": dx, **dict(zip(given, others, strict=True))}


def _affine(ops: BuiltInOps, y: Term, scale: Term, bias: Term = None) -> Term:
    y = y if scale is None else y * converted(ops, scale, y.dtype)
    return y if bias is None else y + converted(ops, bias, y.dtype)


def _per_channel(ops: BuiltInOps, x: Term, layout: str | None, *parameters: Term) -> list[Term]:
    ones = [1] * (len(x.shape) - 1 - _axis(x, layout, "C"))
    return [
        None if each is None else ops.reshape(converted(ops, each, x.dtype), [*each.shape, *ones])
        for each in parameters
    ]


@rule(wide=True)
def layer_norm(
    ops: BuiltInOps, dz: Term, z: Term, x: Term, scale: Term, bias: Term, axis: int, epsilon: float
) -> Gradients:
    def affine(y: Term) -> Term:
        return _affine(ops, y, scale, bias)

    axes = list(range(len(x.shape)))[axis:]
    return _norm_gradients(ops, dz, x, axes, epsilon, affine, scale=scale, bias=bias)


@rule(wide=True)
def rms_norm(
    ops: BuiltInOps, dz: Term, z: Term, x: Term, scale: Term, axis: int, epsilon: float
) -> Gradients:
    def affine(y: Term) -> Term:
        return _affine(ops, y, scale)

    axes = list(range(len(x.shape)))[axis:]
    return _norm_gradients(ops, dz, x, axes, epsilon, affine, centres=False, scale=scale)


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


@rule(wide=True)
def group_norm(
    ops: BuiltInOps,
    dz: Term,
    z: Term,
    x: Term,
    scale: Term,
    bias: Term,
    groups: int,
    epsilon: float,
    layout: str | None,
) -> Gradients:
    def affine(y: Term) -> Term:
        return _affine(ops, ops.reshape(y, x.shape), *_per_channel(ops, x, layout, scale, bias))

    batch, channel = _axis(x, layout, "N"), _axis(x, layout, "C")
    split = [*x.shape[:channel], groups, x.shape[channel] // groups, *x.shape[channel + 1 :]]
    kept = (channel, batch + 1 if batch > channel else batch)
    axes = [axis for axis in range(len(split)) if axis not in kept]
    grouped = ops.reshape(x, split)
    found = _norm_gradients(ops, dz, grouped, axes, epsilon, affine, scale=scale, bias=bias)
    return {**found, "x": reshaped(ops, found["x"], x.shape)}


@rule(wide=True)
def instance_norm(
    ops: BuiltInOps,
    dz: Term,
    z: Term,
    x: Term,
    scale: Term,
    bias: Term,
    epsilon: float,
    layout: str | None,
) -> Gradients:
    def affine(y: Term) -> Term:
        return _affine(ops, y, *_per_channel(ops, x, layout, scale, bias))

    kept = (_axis(x, layout, "N"), _axis(x, layout, "C"))
    axes = [axis for axis in range(len(x.shape)) if axis not in kept]
    return _norm_gradients(ops, dz, x, axes, epsilon, affine, scale=scale, bias=bias)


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
