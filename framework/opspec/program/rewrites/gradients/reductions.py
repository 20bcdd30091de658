"""Gradients of reductions, softmax and pooling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from opspec.program.rewrites.gradients.backward import Gradients, converted, filled, reshaped, rule
from opspec.program.rewrites.registry import BuiltInOps, Term, type_of
from opspec_lowering.graph import TensorType
from opspec_lowering.graph.dtypes import I32
from opspec_lowering.graph.extents import larger
from opspec_lowering.graph.windows import Axis, channels_first, layout_for, reordered, walk
from opspec_lowering.linalg.ops.rules import axes_of

Axes = Sequence[int] | None


def _kept(ops: BuiltInOps, reduced: Term, x: Term, axes: Axes) -> Term:
    """As with `keepdims`."""
    gone = axes_of(axes, len(x.shape))
    return reshaped(ops, reduced, [1 if axis in gone else n for axis, n in enumerate(x.shape)])


@rule()
def reduce_sum(ops: BuiltInOps, dz: Term, z: Term, x: Term, axes: Axes, **_: Any) -> Gradients:
    return {"x": _kept(ops, dz, x, axes)}


@rule(wide=True)
def reduce_mean(ops: BuiltInOps, dz: Term, z: Term, x: Term, axes: Axes, **_: Any) -> Gradients:
    count = math.prod(x.shape[axis] for axis in axes_of(axes, len(x.shape)))
    return {"x": _kept(ops, dz, x, axes) / count}


@rule()
def reduce_l1(ops: BuiltInOps, dz: Term, z: Term, x: Term, axes: Axes, **_: Any) -> Gradients:
    return {"x": _kept(ops, dz, x, axes) * ops.sign(x)}


@rule(wide=True)
def reduce_sum_square(
    ops: BuiltInOps, dz: Term, z: Term, x: Term, axes: Axes, **_: Any
) -> Gradients:
    return {"x": 2 * _kept(ops, dz, x, axes) * x}


@rule(wide=True)
def reduce_l2(ops: BuiltInOps, dz: Term, z: Term, x: Term, axes: Axes, **_: Any) -> Gradients:
    return {"x": _kept(ops, ops.where(z == 0, 0, dz / z), x, axes) * x}


@rule(wide=True, forward=True)
def reduce_log_sum(ops: BuiltInOps, x: Term, axes: Axes, keepdims: bool) -> Term:
    return ops.log(ops.reduce_sum(x, axes, keepdims))


@rule(wide=True)
def reduce_log_sum_exp(
    ops: BuiltInOps, dz: Term, z: Term, x: Term, axes: Axes, **_: Any
) -> Gradients:
    total = _kept(ops, ops.reduce_log_sum_exp(x, axes), x, axes)  # z may be narrow
    return {"x": _kept(ops, dz, x, axes) * ops.exp(x - total)}


@rule(wide=True)
def reduce_prod(ops: BuiltInOps, dz: Term, z: Term, x: Term, axes: Axes, **_: Any) -> Gradients:
    """The product of the others, also where some are zero."""
    is_zero = converted(ops, x == 0, x.dtype)
    nonzero = x + is_zero
    others = ops.reduce_prod(nonzero, axes, keepdims=True) / nonzero
    is_live = ops.reduce_sum(is_zero, axes, keepdims=True) == is_zero
    return {"x": ops.where(is_live, _kept(ops, dz, x, axes) * others, 0)}


def _to_the_first(ops: BuiltInOps, dz: Term, keys: Term, axes: Axes) -> Gradients:
    """By place, since a compiler may compute an element twice and get two values."""
    if not type_of(keys).size:
        return {"x": None}
    gone = sorted(axes_of(axes, len(keys.shape)))
    order = [*(axis for axis in range(len(keys.shape)) if axis not in gone), *gone]
    moved = keys if order == sorted(order) else ops.transpose(keys, order)
    outer = len(order) - len(gone)
    lines = reshaped(ops, moved, [*moved.shape[:outer], math.prod(moved.shape[outer:])])
    first = reshaped(ops, ops.hardmax(lines), moved.shape)
    if order != sorted(order):
        first = ops.transpose(first, [order.index(axis) for axis in sorted(order)])
    return {"x": first * _kept(ops, dz, keys, axes)}


@rule()
def reduce_max(ops: BuiltInOps, dz: Term, z: Term, x: Term, axes: Axes, **_: Any) -> Gradients:
    return _to_the_first(ops, dz, x, axes)


@rule()
def reduce_min(ops: BuiltInOps, dz: Term, z: Term, x: Term, axes: Axes, **_: Any) -> Gradients:
    return _to_the_first(ops, dz, -x, axes)


@rule()
def cumsum(
    ops: BuiltInOps, dz: Term, z: Term, axis: int, exclusive: bool, reverse: bool
) -> Gradients:
    return {"x": ops.cumsum(dz, axis, exclusive, not reverse)}


@rule(wide=True)
def softmax(ops: BuiltInOps, dz: Term, z: Term, axis: int) -> Gradients:
    shares = dz * z  # PyTorch's GPU kernel gets these already rounded
    return {"x": shares - z * ops.reduce_sum(shares, axis, keepdims=True)}


@rule(wide=True)
def log_softmax(ops: BuiltInOps, dz: Term, z: Term, axis: int) -> Gradients:
    return {"x": dz - ops.exp(z) * ops.reduce_sum(dz, axis, keepdims=True)}


@dataclass(frozen=True, eq=False)
class _Pooling:
    """Each channel of each sample as an image of its own, [N·C, 1, ...]."""

    ops: BuiltInOps
    x: Term
    layout: str
    written: list[Axis]
    axes: list[Axis]  # with just the padding that the windows reach

    @classmethod
    def of(cls, ops: BuiltInOps, x: Term, z: Term, given: dict[str, Any]) -> "_Pooling":
        layout, window = layout_for(len(x.shape), given["layout"]), given["window"]
        image, outs = (reordered(t.shape, layout, channels_first(layout))[2:] for t in (x, z))
        written = walk(
            image, window, given["padding"], given["stride"] or window, given["dilation"]
        )
        axes = [
            replace(a, after=larger((out - 1) * a.stride + a.span - a.size - a.before, 0))
            for a, out in zip(written, outs, strict=True)
        ]
        return cls(ops, x, layout, written, axes)

    def planes(self, t: Term) -> Term:
        t = self._reordered(t, self.layout, channels_first(self.layout))
        return self.ops.reshape(t, [t.shape[0] * t.shape[1], 1, *t.shape[2:]])

    def ones(self, extents: Sequence[int]) -> Term:
        return filled(self.ops, 1, self.x.dtype, [1, 1, *extents])

    def spread(self, shares: Term, taps: Term = None) -> Term:
        """Each window's share, added to the elements that it covers. In x's layout."""
        taps = self.ones([a.window for a in self.axes]) if taps is None else taps
        shape = reordered(self.x.shape, self.layout, channels_first(self.layout))
        planes = [shares.shape[0], 1, *shape[2:]]
        dx = self.ops.conv_backward_data(shares, taps, planes, **_geometry(self.axes))
        return self._reordered(
            self.ops.reshape(dx, shape), channels_first(self.layout), self.layout
        )

    def _reordered(self, t: Term, old: str, new: str) -> Term:
        return t if old == new else self.ops.transpose(t, [old.index(letter) for letter in new])


def _geometry(axes: Sequence[Axis]) -> dict[str, Any]:
    return {
        "padding": [[a.before, a.after] for a in axes],
        "stride": [a.stride for a in axes],
        "dilation": [a.dilation for a in axes],
    }


@rule(wide=True)
def max_pool(ops: BuiltInOps, dz: Term, z: Term, x: Term, **given: Any) -> Gradients:
    pooling = _Pooling.of(ops, x, z, given)
    axes, count = pooling.axes, len(pooling.axes)
    sides = [[0, 0], [0, 0], *_geometry(axes)["padding"]]
    windows = ops.pad(pooling.planes(x), sides, value=-math.inf)
    for number, a in reversed(list(enumerate(axes))):
        grid = TensorType(I32, (a.window, a.out))
        places = ops.iota(grid, 0) * a.dilation + ops.iota(grid, 1) * a.stride
        windows = ops.gather(windows, places, 2 + number)
    windows = ops.transpose(
        windows, [0, 1, *range(2, 2 + 2 * count, 2), *range(3, 2 + 2 * count, 2)]
    )
    size = math.prod(a.window for a in axes)
    lines = ops.reshape(windows, [windows.shape[0], size, *(a.out for a in axes)])
    identity = ops.eye(TensorType(type_of(x).dtype, (size, size)))
    taps = ops.reshape(identity, [size, 1, *(a.window for a in axes)])
    return {"x": pooling.spread(ops.hardmax(lines, 1) * pooling.planes(dz), taps)}


@rule(wide=True)
def avg_pool(ops: BuiltInOps, dz: Term, z: Term, x: Term, **given: Any) -> Gradients:
    pooling = _Pooling.of(ops, x, z, given)
    counted = pooling.axes
    if given["count_include_pad"]:
        counted = [
            replace(
                a, size=a.before + a.size + w.after, before=0, after=larger(a.after - w.after, 0)
            )
            for a, w in zip(counted, pooling.written, strict=True)
        ]
    count: Term = math.prod(a.window for a in counted)
    if any(a.before or a.after for a in counted):
        image, window = ([getattr(a, name) for a in counted] for name in ("size", "window"))
        count = ops.conv(pooling.ones(image), pooling.ones(window), **_geometry(counted))
        count = ops.getitem(count, [..., *(slice(a.out) for a in pooling.axes)])
        count = ops.maximum(count, 1)
    return {"x": pooling.spread(pooling.planes(dz) / count)}


@rule(wide=True)
def lp_pool(ops: BuiltInOps, dz: Term, z: Term, x: Term, p: int, **given: Any) -> Gradients:
    pooling = _Pooling.of(ops, x, z, given)
    shares = pooling.planes(ops.where(z == 0, 0, dz / ops.pow(z, p - 1)))
    return {"x": pooling.spread(shares) * ops.sign(x) * ops.pow(ops.abs(x), p - 1)}
