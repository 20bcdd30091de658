"""The kinds of further data. Each function draws one tensor, in float64 or int64."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from opspec.program.data import Source
from opspec.program.rounding import nearest, spacing
from opspec_lowering.graph import Array, Shape, TensorType
from opspec_lowering.graph.dtypes import DType

Draw = Callable[..., Array]


@dataclass(frozen=True, repr=False)
class DrawnSource(Source):
    """Values that a function draws: `arguments` hold it and its own. `generator` names the set."""

    def array(self, name: str, seed: int) -> Array:
        dtype, shape = self.type.dtype, tuple(map(int, self.type.shape))
        digest = hashlib.sha256(repr((seed, name, self.generator, shape)).encode()).digest()
        draw, *arguments = self.arguments
        values = np.asarray(draw(np.random.default_rng(int.from_bytes(digest)), shape, *arguments))
        if dtype.is_float or dtype.bits < 64:
            # The limits may be beyond the values' own dtype. NumPy 2.0 refuses that if unsigned.
            lowest = 0 if values.dtype.kind == "u" else dtype.lowest
            with np.errstate(over="ignore"):
                values = np.clip(values, lowest, dtype.highest)
        return np.asarray(nearest(np.asarray(values), dtype), order="C")


def make_source(data_set: str, type_: TensorType, draw: Draw, *arguments: Any) -> DrawnSource:
    return DrawnSource(data_set, type_, (draw, *arguments))


def _draw_signs(random: Generator, shape: Shape) -> Array:
    return np.asarray(random.integers(2, size=shape, dtype=np.int8) * np.int8(2) - np.int8(1))


def draw_uniform(random: Generator, shape: Shape, low: float, high: float) -> Array:
    return np.asarray(random.uniform(low, high, shape))


def draw_steps(random: Generator, shape: Shape, low: int, high: int, step: float = 1) -> Array:
    return np.asarray(random.integers(low, high, shape, endpoint=True) * step)


def draw_log_uniform(random: Generator, shape: Shape, smallest: float, largest: float) -> Array:
    """Either sign, and as many in each binade as in any other."""
    sizes = np.exp(random.uniform(math.log(smallest), math.log(largest), shape))
    return np.asarray(sizes * _draw_signs(random, shape))


def draw_heavy_tailed(random: Generator, shape: Shape) -> Array:
    """The largest stands alone, even in a narrow dtype."""
    return np.asarray(random.standard_t(3, shape))


def draw_peaked(
    random: Generator, shape: Shape, axes: tuple[int, ...], margin: float, draw: Draw, *given: Any
) -> Array:
    """The first line along the axes has its extreme at its end, and the second at its start.

    It is `margin` above the rest, or below them if that is negative.
    """
    ends = range(-len(axes), 0)
    values = np.moveaxis(draw(random, shape, *given), axes, ends)
    lines = values.reshape(-1, math.prod(shape[axis] for axis in axes))
    for line, place in zip(lines, (-1, 0), strict=False):
        line[place] = (line.max() if margin > 0 else line.min()) + margin
    return np.moveaxis(lines.reshape(values.shape), ends, axes)


def draw_nearly_constant(random: Generator, shape: Shape, level: float) -> Array:
    """Most are the level, and the rest are 1 away from it."""
    return np.asarray(level + random.choice([-1.0, 0.0, 1.0], shape, p=[1 / 8, 3 / 4, 1 / 8]))


def draw_whole(random: Generator, shape: Shape, largest: int, density: float = 1.0) -> Array:
    """Whole numbers of either sign. With a density of 1 none is zero, so every term counts."""
    values = random.integers(1, largest, shape, np.int8, endpoint=True) * _draw_signs(random, shape)
    if density < 1 and shape:
        kept = random.random(shape, np.float32) < density
        # The ends of a sum are where its terms get lost.
        np.moveaxis(kept, int(np.argmax(shape)), 0)[[0, -1]] = True
        values *= kept
    return np.asarray(values, np.float32)


def draw_few(random: Generator, shape: Shape, density: float) -> Array:
    """Zeros, but for 1 or -1 in this share of the elements and in the corners.

    A sum loses terms at its ends. Whole faces would hold entire sums along the other axes.
    """
    kept = np.asarray(random.random(shape, np.float32) < density)
    kept[np.ix_(*[[0, -1]] * len(shape))] = True
    return np.asarray(_draw_signs(random, shape) * kept, np.float32)


def draw_thinly(random: Generator, shape: Shape, density: float) -> Array:
    """Zeros, but for this share of the elements. Those are between 1 and 2 in size."""
    values = (1 + random.random(shape, np.float32)) * _draw_signs(random, shape)
    return np.asarray(values * (random.random(shape, np.float32) < density), np.float32)


def draw_runs(random: Generator, shape: Shape) -> Array:
    """Each row is true in one run, which is never empty and never all of it.

    The first rows keep their last quarter, all but their last element, and their first quarter.
    """
    length, rows = int(shape[-1]), math.prod(shape[:-1])
    starts = random.integers(0, length, rows)
    ends = starts + np.ceil((length - 1) ** random.random(rows))
    starts[:3] = [length - length // 4, 0, 0][:rows]
    ends[:3] = [length, length - 1, length // 4][:rows]
    positions = np.arange(length)
    kept = (starts[:, None] <= positions) & (positions < ends[:, None])
    return kept.astype(np.int64).reshape(shape)


def draw_cancelling(random: Generator, shape: Shape, largest: int, axes: tuple[int, ...]) -> Array:
    """Whole numbers whose sums over the axes are small, and so exact in a narrow result too."""
    ends = range(-len(axes), 0)
    values = np.moveaxis(draw_whole(random, shape, largest), axes, ends)
    lines = values.reshape(-1, math.prod(shape[axis] for axis in axes))
    pairs = (lines.shape[1] - 1) // 2
    lines[:, pairs : 2 * pairs] = -lines[:, :pairs]
    lines[:, -1] = np.copysign(lines[:, -1], lines[:, 2 * pairs])  # what is left is not zero
    return np.moveaxis(random.permuted(lines, axis=1).reshape(values.shape), ends, axes)


def draw_halves(random: Generator, shape: Shape, low: float, high: float, unit: Array) -> Array:
    """Halves and quarters of the unit, most of them small, from `low` to `high` units."""
    counts = np.floor(draw_log_uniform(random, shape, 1, max(-low, high, 2)))
    parts = random.choice([0.5, 0.5, 0.25, 0.75], shape)
    return np.asarray(np.clip((np.abs(counts) if low >= 0 else counts) + parts, low, high) * unit)


def draw_midpoints(
    random: Generator, shape: Shape, dtype: DType, largest: float, unit: Array
) -> Array:
    """Between neighbouring normal values of a float dtype, most of them exactly halfway."""
    sizes = draw_log_uniform(random, shape, max(2 * dtype.smallest_normal, 2.0**-8), largest)
    step = spacing(sizes, dtype)
    parts = random.choice([0.5, 0.5, 0.25, 0.75], shape)
    return np.asarray((np.floor(sizes / step) + parts) * step * unit)


def draw_repeated_indices(random: Generator, shape: Shape, extents: tuple[int, ...]) -> Array:
    """Indices that repeat and reach both ends. With several extents, each row is a position."""
    count = math.prod(shape) // len(extents)
    pool = random.integers(0, extents, (max(count * 3 // 4, min(count, 2)), len(extents)))
    pool[-1] = np.subtract(extents, 1)
    if len(pool) > 3:
        pool[0] = 0
    return random.permutation(np.resize(pool, (count, len(extents)))).reshape(shape)


def draw_distinct_indices(random: Generator, shape: Shape, extent: int, axis: int) -> Array:
    lines = math.prod(shape) // shape[axis]
    chosen = np.stack([random.choice(extent, shape[axis], replace=False) for _ in range(lines)])
    return np.moveaxis(chosen.reshape(np.moveaxis(np.empty(shape, bool), axis, -1).shape), -1, axis)


def draw_distinct_positions(random: Generator, shape: Shape, extents: tuple[int, ...]) -> Array:
    flat = random.choice(math.prod(extents), math.prod(shape[:-1]), replace=False)
    return np.stack(np.unravel_index(flat, extents), -1).reshape(shape)


def draw_extremes(random: Generator, shape: Shape, low: int, high: int) -> Array:
    """Integers of every size from `low` to `high`, with both ends if there is room for them."""
    wide, size = np.uint64 if low >= 0 else np.int64, math.prod(shape)
    values = random.integers(low, high, size, wide, endpoint=True)
    bits = max(-low, high).bit_length()
    shorter = values >> random.integers(bits, size=size).astype(wide)
    is_shortened = (random.random(size) < 1 / 2) & (shorter >= low) & (shorter <= high)
    values = np.where(is_shortened, shorter, values)
    # As divisors these two are left to `edges`: the lowest over -1 overflows.
    values[(values == 0) | (values == -1)] = high
    ends = np.array([high, low or high], wide)[:size]
    values[random.choice(size, ends.size, replace=False)] = ends
    return values.reshape(shape)
