"""Noise of the size of a node's own error, and the spread that it leaves in the samples.

Samples lie side by side on the first axis. They are worked on in pieces that stay in the cache, and
each piece has a seed of its own, so the number of threads changes nothing.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opspec.base.threads import map_on_threads
from opspec.program.rounding import nearest
from opspec.reference.bounded import UNIFORM, Bounded, is_zero
from opspec.reference.precision import has_f64_range
from opspec_lowering.graph import Array
from opspec_lowering.graph.dtypes import DType

# Of a drift: what all elements share, and as much again with each value's sign.
_COMMON = 0.25
_PIECE = 1 << 17  # elements, of all samples together


def add_noise(own: Bounded, samples: Array, seed: int, block: Sequence[int] = ()) -> float:
    """Rounds the first of a float's samples and adds noise to the others, in place.

    Gives the largest magnitude among them, which is infinite if any was not finite. Each
    `block` of a tensor gets its own noise, but for what all elements share.
    """
    rows, value = samples.reshape(len(samples), -1), own.value.reshape(-1)
    draw = _Noise(own, len(rows) - 1, seed, block) if own.error else None

    def disturb(part: slice) -> float:
        piece, exact = rows[:, part], value[part]
        if draw:
            piece[0] = _round_to_dtype(piece[0], own.dtype)
            piece[1:] += draw(exact, part)
        ends = (piece.max(), -piece.min(), exact.max(), -exact.min())
        if all(map(math.isfinite, ends)):
            return float(max(ends))
        # The carried bound accounts for a result that is not finite, or that may not be.
        np.copyto(piece, exact, where=~np.isfinite(piece - exact))
        return math.inf

    return max(map_on_threads(disturb, _cut_columns(rows)))


def estimate_variance(value: Array, samples: Array) -> Array:
    """Gives the mean square of the samples' distances from each element."""
    rows, flat = samples.reshape(len(samples), -1), value.reshape(-1)
    variance = np.empty(value.size)

    def measure(part: slice) -> None:
        errors = np.subtract(rows[:, part], flat[part], dtype=np.float64)
        total = np.einsum("ij,ij->j", errors, errors)
        variance[part] = np.where(np.isfinite(total), total / len(rows), 0)

    map_on_threads(measure, _cut_columns(rows))
    return variance.reshape(value.shape)


def _cut_columns(rows: Array) -> list[slice]:
    width = _PIECE // len(rows)
    return [slice(start, start + width) for start in range(0, rows.shape[1], width)]


def _round_to_dtype(values: Array, dtype: DType) -> Array:
    held = nearest(values, dtype).astype(np.float64)
    is_kept = np.isfinite(held)
    if has_f64_range(dtype):
        is_kept &= np.abs(values) >= dtype.smallest_normal
    return np.where(is_kept, held, values)


class _Noise:
    """Draws the noise of one result, a piece at a time."""

    def __init__(self, own: Bounded, count: int, seed: int, block: Sequence[int]) -> None:
        assert own.error
        self._dtype, self._count, self._seed, self._block = own.dtype, count, seed, block
        self._kind: Any = np.float64 if has_f64_range(own.dtype) else np.float32
        self._scatter, self._drift = (
            np.broadcast_to(part, own.shape).reshape(-1)
            for part in (own.error.scatter, own.error.drift)
        )
        self._random = np.random.default_rng(seed)
        common = self._random.normal(size=(2, count, 1))
        common *= _COMMON / np.sqrt(np.mean(common**2, 1, keepdims=True))
        self._offsets, self._gains = common.astype(self._kind)
        self._factors, self._shifts = self._random.integers(0, 1 << 32, (2, count, 1), np.uint32)

    def __call__(self, value: Array, part: slice) -> Array:
        scatter, drift = (
            np.where(np.isfinite(each[part]), each[part], 0).astype(self._kind, copy=False)
            for each in (self._scatter, self._drift)
        )
        bits = self._random.bit_generator
        if part.start or self._block:
            bits = np.random.PCG64([self._seed, part.start, *self._block])
        size = self._count * value.size
        whole = bits.random_raw(-(-size // 4)).view(np.int16)[:size].reshape(self._count, -1)
        noise: Array = whole.astype(self._kind)
        noise *= 2.0**-15 / UNIFORM
        if is_zero(self._drift):
            noise *= scatter
            return noise
        half = drift * math.sqrt(0.5)
        noise *= half if is_zero(self._scatter) else np.hypot(scatter, half)
        # Equal values round alike, so the other half of a drift is a function of the value.
        keys = nearest(np.abs(value), self._dtype).astype(np.float32).view(np.uint32)
        keys = (keys ^ keys >> 15) * np.uint32(0x9E3779B1)
        hashes = (keys ^ keys >> 15) * (self._factors | 1)
        hashes += self._shifts
        shared = hashes.view(np.int32).astype(self._kind)
        shared *= math.sqrt(0.5) / UNIFORM / 2**31
        shared += self._gains
        shared *= np.copysign(drift, value, dtype=self._kind)
        noise += shared
        noise += np.multiply(drift, self._offsets, out=shared)
        return noise
