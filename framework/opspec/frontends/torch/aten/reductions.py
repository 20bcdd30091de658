"""Sums, extremes, statistics, softmax and sorting."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from opspec.frontends.torch.aten.call import Call, Term
from opspec.frontends.torch.aten.table import aten
from opspec_lowering.graph.dtypes import BOOL, U8

Axes = Sequence[int] | int | None


def _name_axes(x: Term, axes: Axes) -> Axes:
    """As our ops take them: for PyTorch an empty list means all."""
    return None if axes == [] or not x.shape else axes


def _list_axes(x: Term, axes: Axes) -> list[int]:
    axes, rank = _name_axes(x, axes), x.rank
    listed = range(rank) if axes is None else [axes] if isinstance(axes, int) else axes
    return sorted(axis % rank for axis in listed)


def _count_terms(x: Term, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in _list_axes(x, axes))


def _apply_reduction(op: str, on_bools: str = "") -> Callable[..., Term]:
    def reduce(t: Call, x: Term, axes: Axes = None, keep: bool = False, *_: Any) -> Term:
        chosen = on_bools if t.dtype == BOOL else op
        return getattr(t.ops, chosen)(t.cast(x), _name_axes(x, axes), keep)

    return reduce


def _over_all(reduce: Callable[..., Term]) -> Callable[..., Term]:
    return lambda t, x, *_: reduce(t, x)


for _whole, _partial, _reduce in (
    ("sum", "sum.dim_IntList", _apply_reduction("reduce_sum", "reduce_any")),
    ("mean", "mean.dim", _apply_reduction("reduce_mean")),
    ("prod", "prod.dim_int", _apply_reduction("reduce_prod", "reduce_all")),
):
    aten(_whole)(_over_all(_reduce))
    aten(_partial)(_reduce)
aten("logsumexp")(_apply_reduction("reduce_log_sum_exp"))


@aten("any", "any.dim", "any.dims")
def any_(t: Call, x: Term, axes: Axes = None, keep: bool = False) -> Term:
    return t.ops.reduce_any(x, axes if x.shape else None, keep)


@aten("all", "all.dim", "all.dims")
def all_(t: Call, x: Term, axes: Axes = None, keep: bool = False) -> Term:
    return t.ops.reduce_all(x, axes if x.shape else None, keep)


def _find_extreme(t: Call, op: str, x: Term, axes: Axes, keep: bool) -> Term:
    """PyTorch shares the gradient among equal elements, where our op gives all to the first."""
    ops, axes = t.ops, _name_axes(x, axes)
    y = getattr(ops, op)(x, axes, keep)

    def share_evenly() -> Term:
        # An element with an error may differ from itself, so the first winner is found by place.
        every, gone = range(x.rank), _list_axes(x, axes)
        moved = t.transpose(x, [*(n for n in every if n not in gone), *gone])
        lines = moved.reshape([-1, _count_terms(x, axes)])
        keys = t.detach(lines if op == "reduce_max" else -lines)
        wins = ops.maximum(ops.hardmax(keys), t.cast(keys == ops.reduce_max(keys, -1, True)))
        shares = t.widen(wins) / ops.reduce_sum(t.widen(wins), -1, True)
        return ops.reduce_sum(lines * t.cast(t.detach(shares)), -1).reshape(y.shape)

    return t.with_gradient_of(y, share_evenly)


@aten("amax", "max")
def amax(t: Call, x: Term, axes: Axes = None, keep: bool = False) -> Term:
    return _find_extreme(t, "reduce_max", x, axes, keep)


@aten("amin", "min")
def amin(t: Call, x: Term, axes: Axes = None, keep: bool = False) -> Term:
    return _find_extreme(t, "reduce_min", x, axes, keep)


def _as_keys(t: Call, x: Term) -> Term:
    return t.with_an_axis(t.cast(x, U8) if x.dtype == BOOL else x)


@aten("argmax")
def argmax(t: Call, x: Term, axis: int | None, keep: bool) -> Term:
    return t.ops.argmax(_as_keys(t, x), axis, keep)


@aten("argmin")
def argmin(t: Call, x: Term, axis: int | None, keep: bool) -> Term:
    return t.ops.argmin(_as_keys(t, x), axis, keep)


@aten("max.dim")
def max_with_index(t: Call, x: Term, axis: int, keep: bool) -> list[Term]:
    return [t.ops.reduce_max(t.with_an_axis(x), axis, keep), argmax(t, x, axis, keep)]


@aten("min.dim")
def min_with_index(t: Call, x: Term, axis: int, keep: bool) -> list[Term]:
    return [t.ops.reduce_min(t.with_an_axis(x), axis, keep), argmin(t, x, axis, keep)]


def _centre(t: Call, x: Term, axes: Axes, correction: float | None) -> tuple[Term, Term, float]:
    """The deviations, the mean, and the degrees of freedom."""
    x = t.widen(x)
    mean = t.ops.reduce_mean(x, _name_axes(x, axes), True)
    freedom = _count_terms(x, axes) - (1 if correction is None else correction)
    return x - mean, mean, float(max(freedom, 0))


@aten("var.correction", "var_mean.correction")
def variance(t: Call, x: Term, axes: Axes, correction: float | None, keep: bool) -> list[Term]:
    centred, mean, freedom = _centre(t, x, axes, correction)
    return [t.ops.reduce_sum_square(centred, _name_axes(x, axes), keep) / freedom, mean]


@aten("std.correction", "std_mean.correction")
def deviation(t: Call, x: Term, axes: Axes, correction: float | None, keep: bool) -> list[Term]:
    centred, mean, freedom = _centre(t, x, axes, correction)
    return [t.ops.reduce_l2(centred, _name_axes(x, axes), keep) / math.sqrt(freedom), mean]


@aten("linalg_vector_norm")
def vector_norm(t: Call, x: Term, order: float, axes: Axes, keep: bool, *_: Any) -> Term:
    ops, x, axes = t.ops, t.cast(x), _name_axes(x, axes)
    if order in (1, 2):
        return (ops.reduce_l1 if order == 1 else ops.reduce_l2)(x, axes, keep)
    if order == 0:
        return ops.reduce_sum(t.cast(x != 0), axes, keep)
    if math.isinf(order):
        return (amax if order > 0 else amin)(t, ops.abs(x), axes, keep)
    powers = ops.pow(ops.abs(t.widen(x)), float(order))
    return ops.pow(ops.reduce_sum(powers, axes, keep), 1 / order)


@aten("cumsum")
def cumsum(t: Call, x: Term, axis: int, *_: Any) -> Term:
    return t.ops.cumsum(t.with_an_axis(t.cast(x)), axis)


@aten("cumprod")
def cumprod(t: Call, x: Term, axis: int, *_: Any) -> Term:
    return t.ops.cumprod(t.with_an_axis(t.cast(x)), axis)


def _list_prefixes(t: Call, x: Term, axis: int, filler: float) -> Term:
    """For each element a line, on a new last axis, of those up to it and then the filler."""
    x = t.with_an_axis(x)
    axis, length = axis % x.rank, x.shape[axis]
    grid = [length, *[1] * (x.rank - axis - 1), length]
    lines = t.transpose(x, [*(n for n in range(x.rank) if n != axis), axis])
    return t.ops.where(t.iota(grid, -1) <= t.iota(grid, 0), t.ops.unsqueeze(lines, axis), filler)


@aten("logcumsumexp", "_logcumsumexp")
def running_log_sum_exp(t: Call, x: Term, axis: int) -> Term:
    return t.ops.reduce_log_sum_exp(_list_prefixes(t, x, axis, -math.inf), -1)


def _apply_running(find: str, sign: int) -> Callable[..., list[Term]]:
    def run(t: Call, x: Term, axis: int) -> list[Term]:
        """The last of equal elements counts, so a filler that ties stands for the element."""
        keys = _as_keys(t, x)
        ends = keys.dtype.lowest, keys.dtype.highest
        filler = -sign * math.inf if t.dtype.is_float else ends[sign < 0]
        last = getattr(t.ops, find)(_list_prefixes(t, keys, axis, filler), -1, False, True)
        places = t.ops.minimum(last, t.iota(keys.shape, axis))
        return [t.ops.gather_elements(keys, places, axis), places]

    return run


aten("cummax")(_apply_running("argmax", 1))
aten("cummin")(_apply_running("argmin", -1))


@aten("softmax.int", "_softmax")
def softmax(t: Call, x: Term, axis: int, *_: Any) -> Term:
    return t.ops.softmax(t.with_an_axis(t.cast(x)), axis)


@aten("_safe_softmax")
def softmax_or_zeros(t: Call, x: Term, axis: int, *_: Any) -> Term:
    x = t.with_an_axis(t.cast(x))
    is_hidden = t.ops.reduce_all(x == -math.inf, axis, True)
    return t.ops.where(is_hidden, 0, t.ops.softmax(t.ops.where(is_hidden, 0, x), axis))


@aten("log_softmax.int", "_log_softmax")
def log_softmax(t: Call, x: Term, axis: int, *_: Any) -> Term:
    return t.ops.log_softmax(t.with_an_axis(t.cast(x)), axis)


@aten("topk")
def top_k(t: Call, x: Term, k: int, axis: int, largest: bool, *_: Any) -> Term:
    """PyTorch promises no order among equal elements, and nor does the native form of our op."""
    return t.ops.top_k(t.with_an_axis(x), k, axis, largest, lowering="native")


@aten("sort")
def sort(t: Call, x: Term, axis: int, descending: bool) -> list[Term]:
    keys = _as_keys(t, x)
    return [t.ops.sort(keys, axis, descending), t.ops.argsort(keys, axis, descending)]


@aten("sort.stable")
def sort_stably(t: Call, x: Term, stable: bool | None, axis: int, descending: bool) -> list[Term]:
    return sort(t, x, axis, descending)


@aten("kthvalue")
def kth_smallest(t: Call, x: Term, k: int, axis: int, *_: Any) -> list[Term]:
    return [t.along(each, axis, k - 1) for each in top_k(t, x, k, axis, False)]


@aten("median.dim")
def median(t: Call, x: Term, axis: int, *_: Any) -> list[Term]:
    """The lower of the two middle elements, or the first NaN."""
    x = t.with_an_axis(x)
    value, place = (t.along(y, axis, (x.shape[axis] - 1) // 2) for y in sort(t, x, axis, False))
    if not t.dtype.is_float:
        return [value, place]
    has_nan = t.ops.reduce_any(t.ops.isnan(x), axis)
    first = t.ops.argmax(x, axis)
    return [t.ops.where(has_nan, math.nan, value), t.ops.where(has_nan, first, place)]


@aten("_cdist_forward")
def distances(t: Call, a: Term, b: Term, order: float, *_: Any) -> Term:
    return vector_norm(t, t.ops.unsqueeze(a, -2) - t.ops.unsqueeze(b, -3), order, -1, False)
