"""Where the largest and smallest elements are, and all of them in order."""

from dataclasses import dataclass

import numpy as np

from opspec.reference.bounded import Bounded, make_error, with_flush_error, with_unknown
from opspec.reference.ops.reductions import reverse_order
from opspec.reference.propagation import move_elements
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

    def find_candidates(self, place: int) -> Array:
        return np.asarray((self.earliest <= place) & (place <= self.latest))

    def bound_indices(self, places: int) -> Array:
        """Bounds how far the index at each of the first places may be from the one in `order`."""
        reach = np.zeros(self.order[..., :places].shape)
        doubtful = np.take_along_axis(self.latest > self.earliest, self.order[..., :places], -1)
        for place in np.flatnonzero(doubtful.any(tuple(range(doubtful.ndim - 1)))).tolist():
            gaps = np.abs(np.arange(self.order.shape[-1]) - self.order[..., place, None])
            reach[..., place] = np.max(gaps * self.find_candidates(place), -1)
        return reach

    def bound_all_indices(self) -> Array:
        """Bounds the index at every place in linear time, by its whole chain of near-ties."""
        latest = np.take_along_axis(self.latest, self.order, -1)
        closes = (np.maximum.accumulate(latest, -1) == np.arange(latest.shape[-1])).ravel()
        opens, indices = np.roll(closes, 1), self.order.ravel()
        chain = np.cumsum(opens) - 1
        low, high = (
            pick.reduceat(indices, np.flatnonzero(opens))[chain]
            for pick in (np.minimum, np.maximum)
        )
        return np.asarray(np.maximum(high - indices, indices - low) * 1.0).reshape(latest.shape)


def _argsort(keys: Array, largest: bool) -> Array:
    """Gives the indices that sort the last axis. NaN is the largest, and ties keep their order."""
    if not largest:
        return np.argsort(keys, stable=True)
    return np.asarray(keys.shape[-1] - 1 - np.argsort(keys[..., ::-1], stable=True)[..., ::-1])


def _compute_interval(x: Bounded) -> tuple[Array, Array]:
    """Gives the lowest and highest that each element may be, in an order with NaN on top."""
    radius = x.radius * _RADIUS_ROUNDING if x.dtype.is_float else np.floor(x.radius)
    free = np.isinf(radius)
    return np.where(free, -np.inf, x.value - radius), np.where(free, np.nan, x.value + radius)


def _rank_elements(x: Bounded, largest: bool, stable: bool = True) -> Ranking:
    """Ranks x along its last axis. Unless that is `stable`, equal elements may change places."""
    x = with_flush_error(x)
    order, count = _argsort(x.value, largest), x.shape[-1]
    if x.error is None and stable:
        places = np.argsort(order)
        return Ranking(order, places, places)
    # Sort both ends of every interval together. An element can be no earlier than the elements
    # that close before it opens, and no later than those that open before it closes.
    low, high = _compute_interval(x) if x.error else (x.value, x.value)
    ends = np.stack([high, low] if largest else [low, high], -1 if stable else -2)
    events = _argsort(ends.reshape(*x.shape[:-1], 2 * count), largest)
    closes = np.arange(2 * count) % 2 == 1 if stable else np.arange(2 * count) >= count
    closed, opened = (
        np.take_along_axis(np.cumsum(side[events], -1), np.argsort(events), -1)
        for side in (closes, ~closes)
    )
    return Ranking(order, closed[..., ~closes], opened[..., closes] - 1)


def _move_axis_last(x: Bounded, axis: int) -> Bounded:
    return move_elements(lambda a: np.moveaxis(a, axis, -1), x)


def _with_ties(y: Bounded, reach: Array, ties: Ties) -> Bounded:
    return Bounded(y.value, y.dtype, make_error(reach), ties=ties) if reach.any() else y


@reference
def argmax(
    x: Bounded, axis: int | None, keepdims: bool, select_last_index: bool, **_: str
) -> Bounded:
    shape = np.shape(np.argmax(x.value, axis, keepdims=keepdims))
    rows = move_elements(np.ravel, x) if axis is None else _move_axis_last(x, axis)
    ranking = _rank_elements(
        move_elements(lambda a: a[..., ::-1], rows) if select_last_index else rows, True
    )
    first, earliest, latest = ranking.order[..., 0], ranking.earliest, ranking.latest
    if select_last_index:  # the search ran backwards
        first, earliest, latest = rows.shape[-1] - 1 - first, earliest[..., ::-1], latest[..., ::-1]
    y = Bounded(first.reshape(shape), I64)
    return _with_ties(y, ranking.bound_indices(1).reshape(shape), IndexTies(earliest, latest))


@reference
def argmin(
    x: Bounded, axis: int | None, keepdims: bool, select_last_index: bool, **_: str
) -> Bounded:
    return argmax(reverse_order(x), axis, keepdims, select_last_index)


@reference
def hardmax(x: Bounded, axis: int) -> Bounded:
    ranking = _rank_elements(_move_axis_last(x, axis), largest=True)
    winners = np.arange(x.shape[axis]) == ranking.order[..., :1]
    doubtful = np.moveaxis(ranking.find_candidates(0) & (ranking.latest > 0), -1, axis)
    y = Bounded(np.moveaxis(winners, -1, axis), x.dtype)
    return _with_ties(y, doubtful * 1.0, OneHotTies(doubtful, axis))


@reference
def top_k(x: Bounded, k: int, axis: int, largest: bool, lowering: str = "default") -> list[Bounded]:
    ranking = _rank_elements(_move_axis_last(x, axis), largest, stable=lowering != "native")
    return [
        _take_leading(x, k, axis, largest),
        _take_indices(ranking, ranking.bound_indices(k), axis),
    ]


@reference
def sort(x: Bounded, axis: int, descending: bool) -> Bounded:
    return _take_leading(x, x.shape[axis], axis, descending)


@reference
def argsort(x: Bounded, axis: int, descending: bool) -> Bounded:
    ranking = _rank_elements(_move_axis_last(x, axis), descending)
    return _take_indices(ranking, ranking.bound_all_indices(), axis)


def _take_leading(x: Bounded, k: int, axis: int, largest: bool) -> Bounded:
    """Gives the k largest or smallest values along an axis, in order."""
    rows = with_flush_error(_move_axis_last(x, axis))

    def first(a: Array) -> Array:
        return np.moveaxis(np.sort(a)[..., :: -1 if largest else 1][..., :k], -1, axis)

    values = first(rows.value)
    if not rows.error:
        return Bounded(values, x.dtype)
    low, high = map(first, _compute_interval(rows))
    radius = np.where(np.isfinite(values), np.maximum(high - values, values - low), 0)
    free = np.isnan(low) != np.isnan(high)
    free |= ~np.isfinite(values) & (low < high)
    return with_unknown(Bounded(values, x.dtype, make_error(np.where(free, 0, radius))), free)


def _take_indices(ranking: Ranking, reach: Array, axis: int) -> Bounded:
    """Gives the indices at a ranking's first places, which may each be off by `reach`."""
    indices = Bounded(np.moveaxis(ranking.order[..., : reach.shape[-1]], -1, axis), I64)
    ties = IndexTies(ranking.earliest, ranking.latest, axis)
    return _with_ties(indices, np.moveaxis(reach, -1, axis), ties)
