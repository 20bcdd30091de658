"""Reductions over axes, running sums and softmax."""

import math
import operator
from collections.abc import Sequence
from functools import partial

from opspec_lowering.emit.linalg import builder
from opspec_lowering.emit.linalg.builder import (
    Value,
    native,
    select,
)
from opspec_lowering.emit.linalg.ops.shapes import flip_axes
from opspec_lowering.emit.linalg.walker import entry
from opspec_lowering.graph.attributes import Ints
from opspec_lowering.graph.dtypes import BOOL, DType
from opspec_lowering.ops.rules import (
    choose_sum_dtypes,
    normalize_axes,
    normalize_axis,
)


@entry
def reduce_sum(
    x: Value, axes: Ints | None, keepdims: bool, accumulate: DType | None, out: DType | None
) -> Value:
    total, result = choose_sum_dtypes(x.dtype, accumulate, out)
    return builder.cast(add_up(x, normalize_axes(axes, x.rank), total, keepdims), result)


@entry
def reduce_prod(
    x: Value, axes: Ints | None, keepdims: bool, accumulate: DType | None, out: DType | None
) -> Value:
    total, result = choose_sum_dtypes(x.dtype, accumulate, out)
    y = builder.reduce(x, normalize_axes(axes, x.rank), 1, operator.mul, total, keepdims)
    return builder.cast(y, result)


@entry
def reduce_max(x: Value, axes: Ints | None, keepdims: bool) -> Value:
    return builder.cast(_extreme(x, normalize_axes(axes, x.rank), keepdims, largest=True), x.dtype)


@entry
def reduce_min(x: Value, axes: Ints | None, keepdims: bool) -> Value:
    return builder.cast(_extreme(x, normalize_axes(axes, x.rank), keepdims, largest=False), x.dtype)


@entry
def reduce_any(x: Value, axes: Ints | None, keepdims: bool) -> Value:
    return builder.reduce(x, normalize_axes(axes, x.rank), 0, operator.or_, BOOL, keepdims)


@entry
def reduce_all(x: Value, axes: Ints | None, keepdims: bool) -> Value:
    return builder.reduce(x, normalize_axes(axes, x.rank), 1, operator.and_, BOOL, keepdims)


def _scan(
    start: int,
    combine: native.Binary,
    x: Value,
    axis: int,
    exclusive: bool,
    reverse: bool,
    accumulate: DType | None,
    out: DType | None,
) -> Value:
    along = normalize_axis(axis, x.rank)
    total, result = choose_sum_dtypes(x.dtype, accumulate, out)
    backwards = [along] if reverse else []
    terms = flip_axes(builder.cast(x, total), backwards)
    running = native.scan(terms, along, not exclusive, start, combine)
    return builder.cast(flip_axes(running, backwards), result)


entry(partial(_scan, 0, operator.add), "cumsum")
entry(partial(_scan, 1, operator.mul), "cumprod")


@entry
def softmax(x: Value, axis: int = -1, lowering: str = "default") -> Value:
    over = [normalize_axis(axis, x.rank)]
    if lowering == "native":
        return builder.cast(native.softmax(builder.cast(x, x.dtype.working), over[0]), x.dtype)
    powers = _powers(x, _peak(x, over))
    total = add_up(powers, over, powers.dtype, keepdims=True)
    return builder.cast(builder.elementwise(operator.truediv, powers, total), x.dtype)


@entry
def log_softmax(x: Value, axis: int) -> Value:
    over = [normalize_axis(axis, x.rank)]
    peak = _peak(x, over)
    total = add_up(_powers(x, peak), over, peak.dtype, keepdims=True)
    y = builder.elementwise(lambda m, a, s: a.to(m.dtype) - m - s.apply("math.log"), peak, x, total)
    return builder.cast(y, x.dtype)


def masked_softmax(x: Value) -> Value:
    """Softmax along the last axis, with zeros for a row that is all -inf."""
    over = [x.rank - 1]
    peak = builder.elementwise(lambda m: builder.maximum(m, m.dtype.lowest), _peak(x, over))
    powers = _powers(x, peak)
    total = add_up(powers, over, powers.dtype, keepdims=True)
    return builder.elementwise(lambda p, s: p / select(s.equals(0), 1, s), powers, total)


def add_up(x: Value, axes: Sequence[int], total: DType, keepdims: bool) -> Value:
    return builder.reduce(x, axes, 0, operator.add, total, keepdims)


def _extreme(x: Value, axes: Sequence[int], keepdims: bool, largest: bool) -> Value:
    """The maximum or minimum. fp8 comes back as f32."""
    dtype = x.dtype.working if x.dtype.bits == 8 else x.dtype
    low, high = (-math.inf, math.inf) if x.dtype.has_infinity else (x.dtype.lowest, x.dtype.highest)
    if largest:
        return builder.reduce(x, axes, low, builder.maximum, dtype, keepdims)
    return builder.reduce(x, axes, high, builder.minimum, dtype, keepdims)


def _peak(x: Value, axes: Sequence[int]) -> Value:
    return builder.reduce(x, axes, -math.inf, builder.maximum, x.dtype.working, keepdims=True)


def _powers(x: Value, peak: Value) -> Value:
    return builder.elementwise(lambda m, a: (a.to(m.dtype) - m).apply("math.exp"), peak, x)
