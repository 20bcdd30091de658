"""How large a sum's partial sums get, in the orders that kernels use.

A kernel's order (sequential, pairwise, tiled, split, atomic) depends on the terms' places and never
on their values. Where the terms' signs are like coin flips, its partial sums are a random walk, far
below the sum of all the terms of one sign. Where the signs follow a pattern, some order may gather
them, so the patterns are looked for.
"""

import math
from collections.abc import Sequence

import numpy as np

from opspec.reference.bounded import MANY, Bounded
from opspec.reference.precision import get_context
from opspec_lowering.graph import Array

# Below this many terms, a walk is not much smaller than the worst case.
LONG = 64
# A walk's largest partial sum, for its root sum of squares, as the error model counts it.
WALK = 1.5
_EXAMINED = 1 << 17  # elements along each axis
# A spectrum's bin is a pattern if it has this many times the mean power. Chance gives e^-24.
_SIGNIFICANT = 24


def estimate_peak(value: Array, worst: Array, norm: Array, operands: Sequence[Bounded]) -> Array:
    """Estimates the partial sum that a sum's roundings go by, as if it grew steadily to that.

    `worst` is the sum of the terms of one sign, `norm` their root sum of squares, and the terms are
    products of the operands. `norm` is overwritten.
    """
    patterned, runs = measure_signs(operands)
    peak = np.asarray(np.abs(value, dtype=norm.dtype))
    if patterned:
        np.maximum(peak, worst * patterned, out=peak)
    peak += norm * (WALK * math.sqrt(runs))
    np.minimum(peak, worst, out=peak)
    # One large term may come first, and then every partial sum is as large as it.
    np.minimum(norm, worst, out=norm)
    norm *= math.sqrt(3)
    return np.asarray(np.maximum(peak, norm, out=peak))


def measure_signs(operands: Sequence[Bounded]) -> tuple[float, float]:
    """Measures the share of a pattern in the signs of products, and the length of their runs."""
    # One random operand settles it, so the cheapest goes first. Blocks share their figures.
    costs = [x.size / count for x, count in zip(operands, get_context().reuse, strict=False)]
    patterned, runs, ordered = 1.0, math.inf, [operands[n] for n in np.argsort(costs)]
    for x in ordered:
        patterned *= x.measure(measure_pattern_share) if patterned else 0
    if patterned == 1:  # that is the worst case already
        return 1.0, 1.0
    for x in ordered:
        runs = min(runs, x.measure(_measure_run_length) if runs > 1 else 1)
    return patterned, runs


def _sample_rows(values: Array, axis: int) -> Array:
    """Gives lines along the axis as rows, each scaled to fit f32. Of many it takes a sample."""
    moved = np.moveaxis(values, axis, -1)[None]
    count, wanted = values.size // moved.shape[-1], max(_EXAMINED // moved.shape[-1], 1)
    if count > wanted:
        chosen = np.sort(np.random.default_rng(0).choice(count, wanted, replace=False))
        moved = moved[np.unravel_index(chosen, moved.shape[:-1])]
    rows = moved.reshape(-1, moved.shape[-1])
    if rows.size > MANY:  # lines of ordinary sizes need no scaling
        narrow = np.asarray(rows, np.float32)
        if 1e-15 < (power := np.einsum("ij,ij->i", narrow, narrow)).min() <= power.max() < 1e15:
            return narrow
    largest = np.abs(rows).max(1, keepdims=True)
    usable = np.isfinite(largest) & (largest > 0)
    scaled = rows / largest if usable.all() else np.where(usable, rows / largest, 0)
    return np.asarray(scaled, np.float32)


def measure_pattern_share(values: Array) -> float:
    """Measures how much of the most regular line is a mean, a trend or a period, from 0 to 1."""
    if not _has_both_signs(values.flat[:64]) and not _has_both_signs(values):
        return 1.0
    views = [
        _sample_rows(values, axis) for axis, extent in enumerate(values.shape) if extent >= LONG
    ]
    if any(1 < extent < LONG for extent in values.shape):  # short axes show only together
        flat = values.reshape(-1) if values.size <= 8 * _EXAMINED else values.flat[: 8 * _EXAMINED]
        views.append(_sample_rows(flat, 0))
    share = 0.0
    for rows in views:
        power = np.abs(np.fft.rfft(rows, norm="ortho"))  # with no norm it works in float64
        total = np.square(power, out=power).sum(1, keepdims=True)
        if (is_strong := power > total * (_SIGNIFICANT / power.shape[1])).any():
            strong = (power * is_strong).sum(1)
            share = max(share, float((strong / np.maximum(total[:, 0], 1e-30)).max()))
    return math.sqrt(share)


def _has_both_signs(values: Array) -> bool:
    """NaN may have either."""
    return not (values.min() >= 0 or values.max() <= 0)


def _measure_run_length(values: Array) -> float:
    """Measures how many neighbouring elements share a sign, where coin flips give 1."""
    length = 1.0
    corner = values[tuple(_slice_corner(values.shape))]
    signs = (corner > 0).view(np.int8) - (corner < 0).view(np.int8)
    for axis, extent in enumerate(signs.shape):
        rows = np.moveaxis(signs, axis, 0)
        pairs = rows[1:] * rows[:-1]
        if count := np.count_nonzero(pairs):
            alike = max(
                abs(2 * np.count_nonzero(pairs > 0) - count) / count - 4 / math.sqrt(count), 0
            )
            length *= min((1 + alike) / (1 - alike), extent)
    return length


def _slice_corner(shape: Sequence[int]) -> list[slice]:
    extents = list(shape)
    while math.prod(extents) > _EXAMINED:
        extents[extents.index(max(extents))] //= 2
    return [slice(extent) for extent in extents]
