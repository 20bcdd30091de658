"""Ops that choose elements by index. Where an index is in doubt, so is all that it may reach."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opspec.reference.bounded import Bounded, make_error, with_unknown
from opspec.reference.ops.arithmetic import maximum, minimum, multiply
from opspec.reference.propagation import move_elements
from opspec.reference.registry import reference
from opspec.reference.sums import cast_sum, compute_sum
from opspec_lowering.graph import Array, Shape, TensorType
from opspec_lowering.graph.dtypes import DType


def _wrap_indices(indices: Array, extents: Array | Shape | int) -> Array:
    """Gives indices as i64, with the negative ones counted from the end."""
    whole = np.minimum(indices, np.uint64(2**62)) if indices.dtype == np.uint64 else indices
    whole = whole.astype(np.int64)
    return np.where(whole < 0, whole + extents, whole)


def _clamp_indices(indices: Array, extents: Array | Shape | int) -> Array:
    return np.asarray(np.clip(_wrap_indices(indices, extents), 0, np.subtract(extents, 1)))


def _append_axes(array: Array, count: int) -> Array:
    return array.reshape(array.shape + (1,) * count)


@reference
def gather(x: Bounded, indices: Bounded, axis: int, **_: str) -> Bounded:
    at = (*[slice(None)] * (axis % x.rank), _clamp_indices(indices.value, x.shape[axis]))
    y = _take_elements(x, at, (*x.shape[:axis], *indices.shape, *x.shape[axis:][1:]))
    return with_unknown(y, _append_axes(indices.radius > 0, x.rank - len(at)))


@reference
def gather_elements(x: Bounded, indices: Bounded, axis: int, **_: str) -> Bounded:
    at = list(np.indices(indices.shape, sparse=True))
    at[axis] = _clamp_indices(indices.value, x.shape[axis])
    return with_unknown(_take_elements(x, tuple(at), indices.shape), indices.radius > 0)


@reference
def gather_nd(x: Bounded, indices: Bounded, batch_dims: int, **_: str) -> Bounded:
    end = batch_dims + indices.shape[-1]
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    rows = _clamp_indices(indices.value, x.shape[batch_dims:end])
    y = _take_elements(x, (*batch, *np.moveaxis(rows, -1, 0)), indices.shape[:-1] + x.shape[end:])
    return with_unknown(y, _append_axes(np.asarray((indices.radius > 0).any(-1)), x.rank - end))


def _take_elements(x: Bounded, at: tuple[Any, ...], shape: Shape) -> Bounded:
    if not x.size:  # NumPy checks the indices even when the result is empty
        return Bounded(np.empty(shape), x.dtype)
    return move_elements(lambda a: a[at], x, repeats=True)


@reference
def scatter_elements(
    x: Bounded, indices: Bounded, updates: Bounded, axis: int, reduction: str, **_: str
) -> Bounded:
    at = list(np.indices(indices.shape))
    at[axis] = _wrap_indices(indices.value, x.shape[axis])
    doubtful = np.zeros([1 if n == axis % x.rank else e for n, e in enumerate(x.shape)], bool)
    lines = list(np.nonzero(indices.radius > 0))
    lines[axis] = np.zeros_like(lines[axis])
    doubtful[tuple(lines)] = True
    return with_unknown(_scatter_updates(x, at, updates, reduction), doubtful)


@reference
def scatter_nd(x: Bounded, indices: Bounded, updates: Bounded, reduction: str, **_: str) -> Bounded:
    depth = indices.shape[-1]
    rows = np.moveaxis(_wrap_indices(indices.value, x.shape[:depth]), -1, 0)
    at = [_append_axes(np.asarray(each), x.rank - depth) for each in rows]
    at += np.indices(x.shape[depth:], sparse=True)
    return with_unknown(
        _scatter_updates(x, at, updates, reduction), np.asarray((indices.radius > 0).any())
    )


def _scatter_updates(x: Bounded, at: Sequence[Array], updates: Bounded, reduction: str) -> Bounded:
    """Scatters updates into x. `at` holds, for each axis of x, where each update goes."""
    at = [np.broadcast_to(each, updates.shape).ravel() for each in at]
    inside = np.all([(i >= 0) & (i < n) for i, n in zip(at, x.shape, strict=True)], axis=0)
    if not inside.any():
        return x
    targets = np.ravel_multi_index([i[inside] for i in at], x.shape)
    order = np.argsort(targets, kind="stable")
    places, starts, counts = np.unique(targets[order], return_index=True, return_counts=True)
    new = move_elements(lambda a: a.ravel()[inside][order], updates)
    old = move_elements(lambda a: a.ravel()[places], x)
    if reduction == "none":
        result = move_elements(lambda a: a[starts + counts - 1], new)
    else:
        # Each place's old value and then its updates, one run after another.
        terms = move_elements(
            lambda a, b: np.insert(b.astype(np.result_type(a, b)), starts, a), old, new
        )
        result = _reduce_runs(terms, starts + np.arange(starts.size), counts + 1, reduction)
    return _write_elements(x, places, result)


def _reduce_runs(terms: Bounded, starts: Array, counts: Array, reduction: str) -> Bounded:
    """Reduces each run of terms, which begins at one of `starts`, to one element."""
    wide = terms.dtype.working
    if reduction == "add":

        def add(a: Array) -> Array:
            return np.add.reduceat(a, starts, dtype=a.dtype)

        return cast_sum(compute_sum(add, terms, int(counts.max()), wide), terms.dtype)
    combine = {"mul": multiply, "min": minimum, "max": maximum}[reduction]
    held = Bounded(terms.value, wide, terms.error)
    y = _take_elements(held, (starts,), starts.shape)
    for turn in range(1, counts.max()):
        (active,) = np.nonzero(counts > turn)
        pair = (
            _take_elements(y, (active,), active.shape),
            _take_elements(held, (starts[active] + turn,), active.shape),
        )
        y = _write_elements(y, active, combine(*pair))
    if reduction == "mul":
        return cast_sum(y, terms.dtype)
    return Bounded(y.value, terms.dtype, y.error)


def _write_elements(x: Bounded, places: Array, new: Bounded) -> Bounded:
    def write(a: Array, b: Array) -> Array:
        y = np.array(a, np.result_type(a, b))
        y.flat[places] = b
        return y

    return move_elements(write, x, new)


@reference
def one_hot(indices: Bounded, depth: int, axis: int, dtype: DType) -> Bounded:
    hot = np.moveaxis(
        np.equal.outer(_wrap_indices(indices.value, depth), np.arange(depth)), -1, axis
    )
    if indices.error is None:
        return Bounded(hot, dtype)
    return Bounded(hot, dtype, make_error(np.expand_dims(indices.radius > 0, axis) * 1.0))


def _clamp_diagonal(k: int, shape: Shape) -> int:
    """Clamps a diagonal's number to just outside the matrix, so that NumPy can compute with it."""
    return int(max(-shape[-2], min(k, shape[-1])))


@reference
def eye(type: TensorType, k: int) -> Bounded:
    matrix = np.eye(type.shape[-2], type.shape[-1], _clamp_diagonal(k, type.shape))
    return Bounded(np.broadcast_to(matrix, type.shape), type.dtype)


@reference
def tril(x: Bounded, k: int) -> Bounded:
    return move_elements(lambda a: np.tril(a, _clamp_diagonal(k, x.shape)), x)


@reference
def triu(x: Bounded, k: int) -> Bounded:
    return move_elements(lambda a: np.triu(a, _clamp_diagonal(k, x.shape)), x)
