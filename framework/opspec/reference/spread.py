"""From the spread of a tensor's samples to its bound."""

import dataclasses
import math

import numpy as np

from opspec.reference.bounded import ZERO, Bounded, Error, is_zero
from opspec.reference.needs import LEAST_POOLED
from opspec.reference.noise import estimate_variance
from opspec.reference.precision import SIGMAS
from opspec_lowering.graph import Array

# The samples disprove a carried deviation if, pooled, they spread this many times as far.
_DISPROOF = 1.25
# The squares of errors this small are beyond float64, so the samples say nothing of them.
_LEAST_VARIANCE = 1e-290


def _pool_variance(variance: Array) -> Array:
    """Estimates each element's variance from its row's and its column's.

    A few samples say little about one element alone.
    """
    shape = variance.shape
    width = next(
        (
            n
            for axis in reversed(range(len(shape)))
            if (n := math.prod(shape[axis:])) >= LEAST_POOLED
        ),
        variance.size,
    )
    table = variance.reshape(-1, width)
    rows = table.mean(1, keepdims=True)
    # Each row by its own scale, so that one which took a jump does not set the pattern.
    live = rows[:, 0] > 0
    columns = (table[live] / rows[live]).mean(0) if np.count_nonzero(live) >= 4 else np.ones(width)
    return np.asarray(rows * columns).reshape(shape)


def with_spread(y: Bounded, samples: Array) -> Bounded:
    """Bounds y by its samples alone. They do not show which part of an error is shared."""
    variance = estimate_variance(y.value, samples)
    sigma = np.sqrt(np.maximum(variance, _pool_variance(variance)))
    error = Error(SIGMAS * sigma, sigma, sigma)
    return Bounded(y.value, y.dtype, error, accumulator=y.accumulator)


def tighten_bound(y: Bounded, samples: Array, keeps_unknown: bool) -> Bounded:
    """Replaces a carried bound by what the samples show, which is mostly less."""
    assert y.error
    variance = estimate_variance(y.value, samples)
    carried = sum(np.square(part, dtype=np.float64) for part in (y.error.scatter, y.error.drift))
    usable = np.isfinite(carried) & (carried > 0)
    ratio = _pool_variance(np.divide(variance, carried, out=np.zeros(y.shape), where=usable))
    # The carried bound knows which elements have small errors, and the samples how small.
    pooled = np.fmin(_pool_variance(variance), np.where(usable, ratio * carried, np.inf))
    sigma = np.sqrt(np.maximum(variance, pooled))
    # Errors may also be gathered, as by weights that undo an earlier layer's.
    disproved = usable & (ratio > _DISPROOF**2)
    kept = (carried < _LEAST_VARIANCE) | ~np.isfinite(y.value)
    if keeps_unknown:
        kept |= np.isinf(y.radius)
    radius, scatter, drift = (
        np.where(kept, part, np.fmin(part, limit))
        for part, limit in (
            (y.radius, SIGMAS * sigma),
            (y.error.scatter, sigma),
            (y.error.drift, sigma),
        )
    )
    if disproved.any():
        radius = np.where(disproved, np.fmax(y.radius, SIGMAS * sigma), radius)
        drift = np.where(disproved, sigma, drift)
    scatter = ZERO if is_zero(y.error.scatter) else scatter
    return dataclasses.replace(y, error=Error(radius, scatter, drift, y.error.sources))
