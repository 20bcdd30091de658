"""Where the largest and smallest elements are."""

from dataclasses import dataclass

import numpy as np

from opspec.reference.bounded import Bounded, flushable, unsure, within
from opspec.reference.ops.reductions import mirrored
from opspec.reference.propagation import moved
from opspec.reference.registry import reference
from opspec.reference.ties import IndexTies, OneHotTies, Ties
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import I64

# Radii are held in f32, and two values that round to one lie exactly a radius from it.
_RADIUS_ROUNDING = 1 + 2.0**-20


@dataclass(frozen=True)
class Ranking:
    """The order along the last axis, and the places that each element may take on a device."""

    order: Array
    earliest: Array
    latest: Array

    def candidates(self, place: int) -> Array:
        return np.asarray((self.earliest <= place) & (place <= self.latest))

    def reach(self, places: int) -> Array:
        """How far the index at each of the first places may be from the one in `order`."""
        reach = np.zeros(self.order[..., :places].shape)
        doubtful = np.take_along_axis(self.latest > self.earliest, self.order[..., :places], -1)
        for place in np.flatnonzero(doubtful.any(tuple(range(doubtful.ndim - 1)))).tolist():
            gaps = np.abs(np.arange(self.order.shape[-1]) - self.order[..., place, None])
            reach[..., place] = np.max(gaps * self.candidates(place), -1)
        return reach


def _sorting(keys: Array, largest: bool) -> Array:
    """NaN is the largest, and ties keep their order."""
    if not largest:
        return np.argsort(keys, stable=True)
    return np.asarray(keys.shape[-1] - 1 - np.argsort(keys[..., ::-1], stable=True)[..., ::-1])


def _ends(x: Bounded) -> tuple[Array, Array]:
    """The lowest and highest that each element may be, in an order with NaN on top."""
    radius = x.radius * _RADIUS_ROUNDING if x.dtype.is_float else np.floor(x.radius)
    free = np.isinf(radius)
    return np.where(free, -np.inf, x.value - radius), np.where(free, np.nan, x.value + radius)


def _ranked(x: Bounded, largest: bool) -> Ranking:
    x = flushable(x)
    order = _sorting(x.value, largest)
    if x.error is None:
        places = np.argsort(order)
        return Ranking(order, places, places)
    # Sort both ends of every interval together. An element can be no earlier than the elements
    # that close before it opens, and no later than those that open before it closes.
    low, high = _ends(x)
    ends = np.stack([high, low] if largest else [low, high], -1)
    events = _sorting(ends.reshape(*x.shape[:-1], 2 * x.shape[-1]), largest)
    closed, opened = (
        np.take_along_axis(np.cumsum(events % 2 == side, -1), np.argsort(events), -1)
        for side in (1, 0)
    )
    return Ranking(order, closed[..., 0::2], opened[..., 1::2] - 1)


def _last(x: Bounded, axis: int) -> Bounded:
    return moved(lambda a: np.moveaxis(a, axis, -1), x)


def _chosen(y: Bounded, reach: Array, ties: Ties) -> Bounded:
    return Bounded(y.value, y.dtype, within(reach), admits=ties) if reach.any() else y


@reference
def argmax(x: Bounded, axis: int | None, keepdims: bool, select_last_index: bool) -> Bounded:
    shape = np.shape(np.argmax(x.value, axis, keepdims=keepdims))
    rows = moved(np.ravel, x) if axis is None else _last(x, axis)
    ranking = _ranked(moved(lambda a: a[..., ::-1], rows) if select_last_index else rows, True)
    first, earliest, latest = ranking.order[..., 0], ranking.earliest, ranking.latest
    if select_last_index:  # the search ran backwards
        first, earliest, latest = rows.shape[-1] - 1 - first, earliest[..., ::-1], latest[..., ::-1]
    y = Bounded(first.reshape(shape), I64)
    return _chosen(y, ranking.reach(1).reshape(shape), IndexTies(earliest, latest))


@reference
def argmin(x: Bounded, axis: int | None, keepdims: bool, select_last_index: bool) -> Bounded:
    return argmax(mirrored(x), axis, keepdims, select_last_index)


@reference
def hardmax(x: Bounded, axis: int) -> Bounded:
    ranking = _ranked(_last(x, axis), largest=True)
    winners = np.arange(x.shape[axis]) == ranking.order[..., :1]
    doubtful = np.moveaxis(ranking.candidates(0) & (ranking.latest > 0), -1, axis)
    y = Bounded(np.moveaxis(winners, -1, axis), x.dtype)
    return _chosen(y, doubtful * 1.0, OneHotTies(doubtful, axis))


@reference
def top_k(x: Bounded, k: int, axis: int, largest: bool) -> list[Bounded]:
    rows = flushable(_last(x, axis))
    ranking = _ranked(rows, largest)

    def first(a: Array) -> Array:
        return np.moveaxis(a[..., :k], -1, axis)

    values = Bounded(first(np.take_along_axis(rows.value, ranking.order, -1)), x.dtype)
    if rows.error:
        low, high = (first(np.sort(end)[..., :: -1 if largest else 1]) for end in _ends(rows))
        radius = np.where(
            np.isfinite(values.value), np.maximum(high - values.value, values.value - low), 0
        )
        free = np.isnan(low) != np.isnan(high)
        free |= ~np.isfinite(values.value) & (low < high)
        values = unsure(Bounded(values.value, x.dtype, within(np.where(free, 0, radius))), free)
    indices = Bounded(first(ranking.order), I64)
    ties = IndexTies(ranking.earliest, ranking.latest, axis)
    return [values, _chosen(indices, first(ranking.reach(k)), ties)]
