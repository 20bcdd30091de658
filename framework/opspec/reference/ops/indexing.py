"""Ops that choose elements by index. Where an index is in doubt, so is all that it may reach."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opspec.reference.bounded import Bounded, unsure, within
from opspec.reference.ops.arithmetic import maximum, minimum, multiply
from opspec.reference.propagation import moved
from opspec.reference.registry import reference
from opspec.reference.sums import finished, summed
from opspec_lowering.graph import Array, Shape, TensorType
from opspec_lowering.graph.dtypes import DType


def _counted(indices: Array, extents: Array | Shape | int) -> Array:
    """From the front, as i64."""
    whole = np.minimum(indices, np.uint64(2**62)) if indices.dtype == np.uint64 else indices
    whole = whole.astype(np.int64)
    return np.where(whole < 0, whole + extents, whole)


def _clamped(indices: Array, extents: Array | Shape | int) -> Array:
    return np.asarray(np.clip(_counted(indices, extents), 0, np.subtract(extents, 1)))


def _trailing(array: Array, count: int) -> Array:
    return array.reshape(array.shape + (1,) * count)


@reference
def gather(x: Bounded, indices: Bounded, axis: int, **_: str) -> Bounded:
    at = (*[slice(None)] * (axis % x.rank), _clamped(indices.value, x.shape[axis]))
    y = _taken(x, at, (*x.shape[:axis], *indices.shape, *x.shape[axis:][1:]))
    return unsure(y, _trailing(indices.radius > 0, x.rank - len(at)))


@reference
def gather_elements(x: Bounded, indices: Bounded, axis: int, **_: str) -> Bounded:
    at = list(np.indices(indices.shape, sparse=True))
    at[axis] = _clamped(indices.value, x.shape[axis])
    return unsure(_taken(x, tuple(at), indices.shape), indices.radius > 0)


@reference
def gather_nd(x: Bounded, indices: Bounded, batch_dims: int, **_: str) -> Bounded:
    end = batch_dims + indices.shape[-1]
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    rows = _clamped(indices.value, x.shape[batch_dims:end])
    y = _taken(x, (*batch, *np.moveaxis(rows, -1, 0)), indices.shape[:-1] + x.shape[end:])
    return unsure(y, _trailing(np.asarray((indices.radius > 0).any(-1)), x.rank - end))


def _taken(x: Bounded, at: tuple[Any, ...], shape: Shape) -> Bounded:
    if not x.value.size:  # NumPy checks the indices even when the result is empty
        return Bounded(np.empty(shape), x.dtype)
    return moved(lambda a: a[at], x, repeats=True)


@reference
def scatter_elements(
    x: Bounded, indices: Bounded, updates: Bounded, axis: int, reduction: str, **_: str
) -> Bounded:
    at = list(np.indices(indices.shape))
    at[axis] = _counted(indices.value, x.shape[axis])
    doubtful = np.zeros([1 if n == axis % x.rank else e for n, e in enumerate(x.shape)], bool)
    lines = list(np.nonzero(indices.radius > 0))
    lines[axis] = np.zeros_like(lines[axis])
    doubtful[tuple(lines)] = True
    return unsure(_scattered(x, at, updates, reduction), doubtful)


@reference
def scatter_nd(x: Bounded, indices: Bounded, updates: Bounded, reduction: str, **_: str) -> Bounded:
    depth = indices.shape[-1]
    rows = np.moveaxis(_counted(indices.value, x.shape[:depth]), -1, 0)
    at = [_trailing(np.asarray(each), x.rank - depth) for each in rows]
    at += np.indices(x.shape[depth:], sparse=True)
    return unsure(_scattered(x, at, updates, reduction), np.asarray((indices.radius > 0).any()))


def _scattered(x: Bounded, at: Sequence[Array], updates: Bounded, reduction: str) -> Bounded:
    """`at` holds, for each axis of x, where each update goes."""
    at = [np.broadcast_to(each, updates.shape).ravel() for each in at]
    inside = np.all([(i >= 0) & (i < n) for i, n in zip(at, x.shape, strict=True)], axis=0)
    if not inside.any():
        return x
    targets = np.ravel_multi_index([i[inside] for i in at], x.shape)
    order = np.argsort(targets, kind="stable")
    places, starts, counts = np.unique(targets[order], return_index=True, return_counts=True)
    new = moved(lambda a: a.ravel()[inside][order], updates)
    old = moved(lambda a: a.ravel()[places], x)
    if reduction == "none":
        result = moved(lambda a: a[starts + counts - 1], new)
    else:
        # Each place's old value and then its updates, one run after another.
        terms = moved(lambda a, b: np.insert(b.astype(np.result_type(a, b)), starts, a), old, new)
        result = _reduced(terms, starts + np.arange(starts.size), counts + 1, reduction)
    return _written(x, places, result)


def _reduced(terms: Bounded, starts: Array, counts: Array, reduction: str) -> Bounded:
    wide = terms.dtype.working
    if reduction == "add":

        def add(a: Array) -> Array:
            return np.add.reduceat(a, starts, dtype=a.dtype)

        return finished(summed(add, terms, int(counts.max()), wide), terms.dtype)
    combine = {"mul": multiply, "min": minimum, "max": maximum}[reduction]
    held = Bounded(terms.value, wide, terms.error)
    y = _taken(held, (starts,), starts.shape)
    for turn in range(1, counts.max()):
        (active,) = np.nonzero(counts > turn)
        pair = (
            _taken(y, (active,), active.shape),
            _taken(held, (starts[active] + turn,), active.shape),
        )
        y = _written(y, active, combine(*pair))
    if reduction == "mul":
        return finished(y, terms.dtype)
    return Bounded(y.value, terms.dtype, y.error)


def _written(x: Bounded, places: Array, new: Bounded) -> Bounded:
    def write(a: Array, b: Array) -> Array:
        y = np.array(a, np.result_type(a, b))
        y.flat[places] = b
        return y

    return moved(write, x, new)


@reference
def one_hot(indices: Bounded, depth: int, axis: int, dtype: DType) -> Bounded:
    hot = np.moveaxis(np.equal.outer(_counted(indices.value, depth), np.arange(depth)), -1, axis)
    if indices.error is None:
        return Bounded(hot, dtype)
    return Bounded(hot, dtype, within(np.expand_dims(indices.radius > 0, axis) * 1.0))


def _near(k: int, shape: Shape) -> int:
    """A diagonal that is as far outside the matrix as k is, and that NumPy can compute with."""
    return int(max(-shape[-2], min(k, shape[-1])))


@reference
def eye(type: TensorType, k: int) -> Bounded:
    matrix = np.eye(type.shape[-2], type.shape[-1], _near(k, type.shape))
    return Bounded(np.broadcast_to(matrix, type.shape), type.dtype)


@reference
def tril(x: Bounded, k: int) -> Bounded:
    return moved(lambda a: np.tril(a, _near(k, x.shape)), x)


@reference
def triu(x: Bounded, k: int) -> Bounded:
    return moved(lambda a: np.triu(a, _near(k, x.shape)), x)
