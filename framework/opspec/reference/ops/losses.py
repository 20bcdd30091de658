"""Losses, with the roundings of PyTorch's chain of kernels and those of fused ones."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from opspec.reference.bounded import (
    Bounded,
    abs_or_zero,
    make_constant,
    make_error,
    upcast,
    with_error,
    with_unknown,
)
from opspec.reference.ops.arithmetic import add, divide, multiply, negative, subtract
from opspec.reference.ops.conversion import convert
from opspec.reference.ops.reductions import reduce_mean, reduce_sum, split_log_softmax
from opspec.reference.precision import get_precision
from opspec.reference.propagation import move_elements, with_shared_error
from opspec.reference.registry import reference
from opspec.reference.sums import cast_sum, with_storage_error
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import DType


@reference
def cross_entropy(
    x: Bounded,
    labels: Bounded,
    weight: Bounded | None,
    axis: int,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
    rows: Sequence[Bounded] = (),
) -> Bounded | Sequence[Bounded]:
    """The reduction `rows` gives only what is summed, which may come back as `rows`."""
    dtype, wide, classes = x.dtype, x.dtype.working, x.shape[axis]
    counts = (labels.value >= 0) & (labels.value < classes) & (labels.value != ignore_index)
    places = np.where(counts, labels.value, 0).astype(np.intp)
    weights = convert(weight, wide) if weight else Bounded(np.ones(classes), wide)
    own = move_elements(lambda a: np.where(counts, a[places], 0), weights, repeats=True)
    total = reduce_sum(own, None, False)

    def store(y: Bounded) -> Bounded:
        """PyTorch keeps each kernel's result in the dtype of x."""
        return with_storage_error(y, dtype) if dtype.bits == 16 else y

    def reduce(rows: Bounded) -> Bounded:
        rows = with_unknown(
            move_elements(lambda a: np.where(counts, a, 0), rows), labels.radius > 0
        )
        if reduction == "none":
            return rows
        if reduction == "sum":
            return reduce_sum(store(rows), None, False)
        y = reduce_sum(_store_shares(store(rows), total.value, dtype), None, False)
        return divide(store(y), store(total)) if label_smoothing else divide(y, total)

    if not rows:
        scores = move_elements(lambda a: np.moveaxis(a, axis, -1), upcast(x))
        below, log_total = split_log_softmax(scores, -1)
        if not (x.error or weight or label_smoothing):  # no other class has a say any more
            below = move_elements(partial(_take_classes, places), below)
            log_total, places = with_shared_error(log_total), np.zeros_like(places)
        losses = _negate_log_softmax(subtract(below, log_total), scores)
        losses = multiply(store(losses), weights) if weight else losses
        rows = [move_elements(lambda a: _take_classes(places, a)[..., 0], losses)]
        if label_smoothing:
            rows.append(store(_average_classes(store(losses), scores, weights)))
    if reduction == "rows":
        return rows
    y = reduce(rows[0])
    if label_smoothing:
        even = reduce(rows[1])
        parts = (
            store(multiply(store(part), make_constant(share, wide)))
            for part, share in ((y, 1 - label_smoothing), (even, label_smoothing))
        )
        y = add(*parts)
    return cast_sum(y, dtype)


def _take_classes(places: Array, values: Array) -> Array:
    return np.take_along_axis(values, places[..., None], -1)


def _negate_log_softmax(logs: Bounded, scores: Bounded) -> Bounded:
    """A fused kernel takes it as lse - x, where the log-sum-exp is rounded at its own size."""
    y = negative(logs)
    peak = abs_or_zero(scores.value.max(-1, keepdims=True)) + np.log(scores.shape[-1])
    # In base 2, the maximum is rounded on the way there and back too.
    lost = 3 * get_precision(y.dtype).unit_roundoff * peak
    return with_error(y, make_error(np.where(np.isfinite(y.value), lost, 0)))


def _average_classes(losses: Bounded, scores: Bounded, weights: Bounded) -> Bounded:
    """A fused kernel adds up the scores themselves, before it knows their log-sum-exp."""
    y = reduce_mean(losses, (-1,), False)
    scale = Bounded(weights.value / scores.shape[-1], y.dtype)
    terms = multiply(Bounded(abs_or_zero(scores.value), y.dtype), scale)
    lost = reduce_sum(terms, (-1,), False).radius
    return with_error(y, make_error(np.where(np.isfinite(y.value), lost, 0)))


def _store_shares(rows: Bounded, total: Array, dtype: DType) -> Bounded:
    """A fused kernel stores each row's share of the mean, and adds those up."""
    if dtype.bits != 16 or not 0 < abs(total) < np.inf:
        return rows
    divisor = Bounded(total, rows.dtype)
    return multiply(with_storage_error(divide(rows, divisor), dtype), divisor)
